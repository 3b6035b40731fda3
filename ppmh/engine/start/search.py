"""Gives every chain a point of finite density, or says why there is none.

Most models need one scattered guess. After that, faults in the declared terms are repaired
without calling any black box, and chains that still fail move towards one that succeeded.
"""

import functools
import time
from typing import Any

import numpy as np

from ppmh._errors import StartError
from ppmh.compiler import Machine
from ppmh.engine.plan import REFRESH, START, Plan
from ppmh.engine.start.descent import descend
from ppmh.engine.start.initvals import InitialValues
from ppmh.engine.start.repair import Repair, needs_no_box
from ppmh.graph import FLOAT, Array, evaluate, inputs_of
from ppmh.graph.control import KEY
from ppmh.model.joint import Term, Unknown
from ppmh.proposals.tied.search import Search
from ppmh.proposals.tied.ties import ties_of

_SCATTERS = (1, 0.3, 2, 0.05, 4, 1, 8, 2, 16, 0.5, 32, 4, 100, 8, 300, 1, 1000, 2)
_MOST_REPAIRS = 4  # per try; further chains start near the repaired ones
_SHARES_KEPT = (0.5, 0.1, 0.01, 0.0)  # of the distance to a chain with a valid start
_MOST_CALLS, _FEWEST_TRIES = 64, 3
_PATIENCE_SECONDS = 3.0  # time only decides when to give up, never where a chain starts


class StartSearch:
    def __init__(self, plan: Plan, machine: Machine, rng: np.random.Generator, initvals: Any):
        self.plan, self.machine, self.rng = plan, machine, rng
        self.initial = InitialValues(plan.target, initvals, machine.chains, rng)
        self.pending = np.ones(machine.chains, bool)

    def run(self) -> None:
        initial, start = self.initial, self.plan.start
        for unknown, values in initial.values.items():
            self.machine[start.given[unknown]] = values
            self.machine[start.is_given[unknown]] = initial.given[unknown]
        if start.chain is not None:
            self.machine[start.chain] = np.arange(self.machine.chains)
        began = time.perf_counter()
        self._try(1.0, self.pending)
        if not self._enter_walls():
            self._search(began)
        self.machine[self.plan.live] = False

    def _try(self, scatter: float, chains: Array) -> bool:
        """Place these chains afresh, and return whether all chains now have a start."""
        plan, machine = self.plan, self.machine
        machine[plan.start.scatter] = scatter
        machine[plan.start.pending] = machine[plan.live] = chains
        machine.run(START)
        return self._check()

    def _check(self) -> bool:
        plan, machine = self.plan, self.machine
        log_density = np.empty((machine.chains, 1))
        machine.run(REFRESH, records=[log_density, *[None] * len(plan.probes)])
        self.pending = ~np.isfinite(log_density[:, 0])
        return not self.pending.any()

    def _enter_walls(self) -> bool:
        """Lead chains inside any hard limits, and return whether all now have a start."""
        target, machine = self.plan.target, self.machine
        if (walls := target.walls) is None or not (self.pending.any() or walls.are_finite):
            return not self.pending.any()
        rows, moved = {x: machine[x] for x in target.coordinates}, np.zeros_like(self.pending)
        for chain in np.flatnonzero(self.pending | walls.are_finite).tolist():
            known = {**target.settings, **{x: values[chain] for x, values in rows.items()}}
            free = [u.coordinate for u in self._movable(chain) if u.value.dtype == FLOAT]
            if (inside := descend(walls.excess, known, free)) is None:
                break  # the others would fail as slowly; they can follow a chain that has a start
            for x, value in inside.items():
                moved[chain] |= (rows[x][chain] != value).any()
                rows[x][chain] = value
        for x, values in rows.items():
            machine[x] = values
        machine[self.plan.live] = moved
        return self._check()

    def _search(self, began: float) -> None:
        target = self.plan.target
        noisy = KEY in set(inputs_of(target.boxes))
        stuck = [c for c in np.flatnonzero(self.pending).tolist() if not self._movable(c)]
        first_failure = self._explain(stuck[0] if stuck else int(self.pending.argmax()))
        if stuck and not noisy:
            raise StartError(first_failure)
        for tries, scatter in enumerate(_SCATTERS, 1):
            if self._repair() or (tries > 1 and self._follow_others()):
                return
            spent = tries * self.pending.sum() >= _MOST_CALLS
            spent |= time.perf_counter() - began > _PATIENCE_SECONDS
            if target.boxes and tries >= _FEWEST_TRIES and spent:
                break
            self._forget()
            if self._try(scatter, self.pending):
                return
        raise StartError(first_failure)

    def _movable(self, chain: int) -> list[Unknown]:
        fixed = self.initial.fixed
        unknowns = self.plan.target.unknowns.values()
        return [u for u in unknowns if not (u in fixed and fixed[u][chain])]

    @functools.cached_property
    def _readable(self) -> list[Unknown]:
        unknowns = list(self.plan.target.unknowns.values())
        plain = needs_no_box([unknown.value for unknown in unknowns])
        return [unknown for unknown in unknowns if unknown.value in plain]

    def _values(self, chain: int) -> dict[Unknown, Array]:
        """Return a chain's place as the variables' own values."""
        target, machine, start = self.plan.target, self.machine, self.plan.start
        known = {**target.settings, **{x: machine[x][chain] for x in target.coordinates}}
        values = evaluate([unknown.value for unknown in self._readable], known)
        return {
            u: machine[start.given[u]][chain] if machine[start.is_given[u]][chain] else value
            for u, value in zip(self._readable, values, strict=True)
        }

    def _give(self, chain: int, values: dict[Unknown, Array]) -> None:
        start = self.plan.start
        for unknown in self._movable(chain):
            if unknown in values:
                inputs = {start.given[unknown]: values[unknown], start.is_given[unknown]: True}
                for node, value in inputs.items():
                    rows = self.machine[node]
                    rows[chain] = value
                    self.machine[node] = rows

    def _forget(self) -> None:
        """Leave all but the user's own values to the next guess."""
        for unknown, node in self.plan.start.is_given.items():
            self.machine[node] = self.initial.fixed.get(unknown, False)

    def _failing(self, chain: int) -> list[tuple[Term, float]]:
        totals = []
        for term in self.plan.target.terms:
            slot = self.plan.kernel.layout.cached.get(term.total, term.total)
            totals.append((term, float(slot if slot.is_constant else self.machine[slot][chain])))
        return [(term, total) for term, total in totals if not np.isfinite(total)]

    @functools.cached_property
    def _repairer(self) -> Repair:
        return Repair(self.plan.target, self.rng)

    def _untangled(self, chain: int) -> dict[Unknown, Array]:
        """Return a chain's values, after a search of their own for discrete ones that are tied."""
        target, values = self.plan.target, self._values(chain)
        ties = ties_of(target.model, target.unknowns)
        if ties is None or not ties.found or len(values) < len(target.unknowns):
            return values
        own = {u: ties.joint.unknowns[u.variable.node] for u in values}
        movable = self._movable(chain)
        search = Search(ties, {own[u].coordinate: x for u, x in values.items()}, self.rng)
        found = search.start([own[u] for u in movable])
        return values | {u: found.get(own[u].coordinate, values[u]) for u in movable}

    def _repair(self) -> bool:
        """Mend chains that the declared terms rule out. Raise if that is hopeless."""
        plain = needs_no_box([term.total for term in self.plan.target.terms])
        repaired = np.zeros_like(self.pending)
        for chain in np.flatnonzero(self.pending).tolist()[:_MOST_REPAIRS]:
            if any(term.total in plain for term, _ in self._failing(chain)):
                values, faults = self._repairer.mend(self._untangled(chain), self._movable(chain))
                if faults and self.pending.all() and not repaired.any():
                    raise StartError(self._message(faults, values, chain))
                self._give(chain, values)
                repaired[chain] = not faults
        return bool(repaired.any()) and self._try(1.0, repaired)

    def _follow_others(self) -> bool:
        """Move the chains without a start ever closer to those with one."""
        placed = np.flatnonzero(~self.pending)
        if not len(placed):
            return False
        pairs = {
            chain: (self._values(chain), self._values(placed[chain % len(placed)]))
            for chain in np.flatnonzero(self.pending).tolist()
        }
        for share in _SHARES_KEPT:
            for chain in np.flatnonzero(self.pending).tolist():
                own, other = pairs[chain]
                self._give(chain, {u: _between(own[u], other[u], share) for u in own})
            if self._try(1.0, self.pending):
                return True
        return False

    def _explain(self, chain: int) -> str:
        faults = [f"{term.name!r} is {total}" for term, total in self._failing(chain)]
        return self._message(faults, self._values(chain), chain)

    def _message(self, faults: list[str], values: dict[Unknown, Array], chain: int) -> str:
        with np.printoptions(threshold=8, precision=6):
            place = ", ".join(f"{u.name} = {value}" for u, value in list(values.items())[:12])
        movable = self._movable(chain)
        if len(movable) == len(self.plan.target.unknowns):
            fix = "Check that the model can produce the data, or give a start with `initvals`."
        else:
            fix = "Give starting values at which it is finite."
        searched = ", and no other values that were tried did better" if movable else ""
        listed = " and of ".join(list(dict.fromkeys(faults))[:3])
        return f"No valid start: the log-density of {listed} at {place}{searched}. {fix}"


def _between(own: Array, other: Array, share: float) -> Array:
    if own.dtype != FLOAT or not np.isfinite(own).all():
        return other
    return other + share * (own - other)
