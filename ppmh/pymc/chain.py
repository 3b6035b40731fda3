"""One chain of ppmh's transitions that starts from, and returns, the points of `pymc.sample`."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ppmh import math as m
from ppmh.compiler import Entry, Program
from ppmh.engine.chains import Chains
from ppmh.engine.program import ADVANCE, REFRESH, START, Plan
from ppmh.engine.warm_up import WarmUp
from ppmh.graph import Array, Node, as_node, inputs_of, placeholder, substitute, toposort
from ppmh.kernel.step import Assignment
from ppmh.pymc.transforms import exact
from ppmh.pymc.translation import Translation

Point = dict[str, Array]


def _then(first: Mapping[Node, Node], entry: Entry) -> Entry:
    """Return one pass that makes these updates and then runs the entry."""
    outputs = substitute(entry.outputs, first)
    updates = dict(zip(entry.updates, outputs, strict=False))
    return Entry({**first, **updates}, outputs[len(updates) :])


class Exchange:
    """A plan that moves only some variables, with two more entries that speak PyMC's points.

    `resume` goes on from the chain's state. `reload` first takes the state from `inputs`, and
    recomputes what was cached. Both record the acceptance rate and the new values in `outputs`,
    end to end, and then what the proposals watch.
    """

    def __init__(self, source: Any, translation: Translation, moves: list[Assignment]) -> None:
        for move in moves:  # each point must give the coordinates, whatever warm-up has learned
            move.proposal = copy.copy(move.proposal)
            move.proposal.recentres = False
        self.plan = plan = Plan(translation.model, moves, 1)
        target, program = plan.target, plan.program
        moving = {node for move in moves for node in move.variables}
        self.inputs: dict[str, Node] = {}
        values: dict[Node, Node] = {}
        outputs: dict[str, Node] = {}
        for node in translation.model.free_RVs:
            rv = source.named_vars[node.name]
            name = source.rvs_to_values[rv].name
            transform = exact(source.rvs_to_transforms[rv], rv, node.shape, translation.expressions)
            free = transform.forward(node)
            self.inputs[name] = placeholder(name, free.shape, node.dtype)
            (values[node],) = substitute([transform.backward(self.inputs[name])], values)
            # Another variable keeps its value, so its coordinate changes if its bounds do.
            if moving.intersection(inputs_of([free])):
                outputs[name] = target.resolve(free)
        self.outputs = {name: node.shape for name, node in outputs.items()}

        advance = program.entries[ADVANCE]
        moved = substitute(outputs.values(), advance.updates)
        rate = m.mean(plan.stats["accepted"])
        packed = m.concatenate([m.ravel(x) + 0.0 for x in (rate, *moved)])
        resume = Entry(advance.updates, [packed, *plan.watched.values()])
        coordinates = [target.unknowns[node].coordinate for node in moving]
        reload = _then(self._loaded(values), _then(self._refreshed(coordinates), resume))
        self.records = resume.records
        self.resume, self.reload = len(program.entries), len(program.entries) + 1
        varying = [x for x, tensor in program.inputs.items() if tensor.buffer.varying]
        shared = [x for x, tensor in program.inputs.items() if not tensor.buffer.varying]
        entries = [*program.entries, resume, reload]
        plan.program = Program([*varying, *self.inputs.values()], shared, entries, 1)

    def _loaded(self, values: Mapping[Node, Node]) -> dict[Node, Node]:
        """Return the coordinates at which the variables have these values."""
        plan, given = self.plan, {self.plan.start.pending: as_node(True)}
        for node, unknown in plan.target.unknowns.items():
            given[plan.start.given[unknown]] = values[node]
            given[plan.start.is_given[unknown]] = as_node(True)
        placed = plan.program.entries[START].updates
        coordinates = plan.target.coordinates
        loaded = substitute([placed[x] for x in coordinates], given)
        return dict(zip(coordinates, loaded, strict=True))

    def _refreshed(self, moving: Iterable[Node]) -> dict[Node, Node]:
        """Return fresh values for the cached expressions that these coordinates' moves use."""
        plan, mine = self.plan, self.plan.target.mask(moving)
        used = set(toposort(x for x in plan.held if plan.target.mask([x]) & mine))
        slots = [slot for node, slot in plan.held.items() if node in used]
        fresh = [plan.program.entries[REFRESH].updates[slot] for slot in slots]
        return dict(zip(slots, substitute(fresh, {plan.live: as_node(True)}), strict=True))


class Chain:
    """The state of one chain. `tune` is the length of warm-up, if it is known."""

    def __init__(self, exchange: Exchange, rng: np.random.Generator, tune: int | None) -> None:
        self.exchange, plan = exchange, exchange.plan
        self.tuner = Chains(plan, 1, 1, np.random.SeedSequence(rng.integers(2**63, size=2)))
        # The first iteration brings the chain's start, which warm-up needs.
        self._warm_up = WarmUp(self.tuner, None if tune is None else max(tune - 1, 0))
        self.tuning = True
        self._inputs = dict.fromkeys(exchange.inputs, b"")  # what the machine's inputs hold
        self._state: dict[str, bytes] | None = None  # the point that its coordinates stand for
        self._records = [self.tuner.empty(node, 1) for node in exchange.records]
        self._unwatched = [self._records[0], *[None] * len(plan.watched)]
        self._packed = self._records[0][0, 0]
        ends = np.cumsum([1, *(np.prod(shape, dtype=int) for shape in exchange.outputs.values())])
        self._outputs = {
            name: self._packed[start:end].reshape(shape)
            for (name, shape), start, end in zip(
                exchange.outputs.items(), ends, ends[1:], strict=False
            )
        }

    def step(self, point: Point) -> tuple[Point, float]:
        """Make one transition. Return the next point, and the share of proposals accepted."""
        exchange, machine = self.exchange, self.tuner.machine
        # By value, since other steps move variables and PyMC overwrites arrays in place.
        now = {name: point[name].tobytes() for name in self._inputs}
        if stale := now != self._state:
            for name, node in exchange.inputs.items():
                if now[name] != self._inputs[name]:
                    machine[node], self._inputs[name] = point[name], now[name]
        records = self._records if self.tuning else self._unwatched
        machine.run(exchange.reload if stale else exchange.resume, records=records)
        accepted, self._state = float(self._packed[0]), now
        if accepted and np.isfinite(self._packed).all():
            point = point.copy()
            for name, value in self._outputs.items():
                point[name] = new = value.astype(point[name].dtype)
                now[name] = new.tobytes()
        elif accepted:  # PyMC's coordinates cannot hold this value, so the chain stays
            accepted, self._state = 0.0, None
        if self.tuning:
            self._adapt()
        return point, accepted

    def _adapt(self) -> None:
        """Count one iteration of warm-up, and hand each finished window to the proposals."""
        warm_up, window = self._warm_up, self._warm_up.window
        if window.length:  # the first window is empty: it only starts the proposals' warm-ups
            if warm_up.adapts:
                for node, row in zip(self.exchange.records[1:], self._records[1:], strict=True):
                    window.records[node][:, window.filled] = row[:, 0]
            window.filled += 1
        if window.filled == window.length:
            warm_up.adapt()
            self.tuning, self._state = not warm_up.finished, None  # it may have moved the chain

    def stop_tuning(self) -> None:
        self._warm_up.cut_short()
        self.tuning = self.tuner[self.exchange.plan.tuning] = False
