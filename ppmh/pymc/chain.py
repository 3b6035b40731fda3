"""One chain of ppmh's transitions that starts from, and returns, the points of `pymc.sample`."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ppmh import math as m
from ppmh.compiler import Entry
from ppmh.engine.chains import Chains
from ppmh.engine.plan import ADVANCE, REFRESH, Plan
from ppmh.engine.warm_up import WarmUp
from ppmh.graph import Array, Node, as_node, inputs_of, placeholder, substitute, toposort
from ppmh.graph.traverse import substitute_into
from ppmh.kernel.kernel import Kernel
from ppmh.pymc.transforms import exact
from ppmh.pymc.translation import Translation

PyMCPoint = dict[str, Array]


def _then(first: Mapping[Node, Node], entry: Entry) -> Entry:
    """Return one pass that makes these updates and then runs the entry."""
    outputs = substitute(entry.outputs, first)
    updates = dict(zip(entry.updates, outputs, strict=False))
    return Entry({**first, **updates}, outputs[len(updates) :])


class PointAdapter(Plan):
    """A kernel that moves only some variables, with two more entries that speak PyMC's points.

    `resume` goes on from the chain's state. `reload` first takes the state from `inputs`, and
    recomputes what was cached. Both record the acceptance rate and the new values in `moved`,
    end to end, and then what the proposals watch.
    """

    def __init__(self, source: Any, translation: Translation, kernel: Kernel) -> None:
        super().__init__(kernel, 1)
        target = self.target
        moving = {u.variable.node: u for each in kernel.proposals for u in each.block.unknowns}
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
            if moving.keys() & inputs_of([free]):
                outputs[name] = target.resolve(free)
        self.moved = {name: node.shape for name, node in outputs.items()}

        advance = self.entries[ADVANCE]
        moved = substitute(outputs.values(), advance.updates)
        packed = m.concatenate([m.ravel(x) + 0.0 for x in (m.mean(self.stats["accepted"]), *moved)])
        resume = Entry(advance.updates, [packed, *self.watched.values()])
        refreshed = self._refreshed(unknown.coordinate for unknown in moving.values())
        self.resume, self.reload = len(self.entries), len(self.entries) + 1
        self.entries += [resume, _then(self._loaded(values), _then(refreshed, resume))]
        self.varying += self.inputs.values()

    def _loaded(self, values: Mapping[Node, Node]) -> dict[Node, Node]:
        """Return the coordinates at which the variables have these values."""
        known: dict[Node, Node] = {}
        for unknown in self.target.parents_first(self.target.unknowns.values()):
            own, coordinate = self.target.inverse(unknown)
            known[own] = values[unknown.variable.node]
            (known[unknown.coordinate],) = substitute_into([coordinate], known)
        return {x: known[x] for x in self.target.coordinates}

    def _refreshed(self, moving: Iterable[Node]) -> dict[Node, Node]:
        """Return fresh values for the cached expressions that these coordinates' moves use."""
        layout = self.kernel.layout
        used = set(toposort(layout.dependents.of(self.target.mask(moving))))
        slots = [slot for node, slot in layout.cached.items() if node in used]
        fresh = [self.entries[REFRESH].updates[slot] for slot in slots]
        return dict(zip(slots, substitute(fresh, {self.live: as_node(True)}), strict=True))


class Chain:
    """The state of one chain. `tune` is the length of warm-up, if it is known."""

    def __init__(self, plan: PointAdapter, rng: np.random.Generator, tune: int | None) -> None:
        self.plan, self._recorded = plan, plan.entries[plan.resume].records
        self.tuner = Chains(plan, 1, 1, np.random.SeedSequence(rng.integers(2**63, size=2)))
        # The first iteration brings the chain's start, which warm-up needs.
        self._warm_up = WarmUp(self.tuner, None if tune is None else max(tune - 1, 0))
        self.tuning = True
        self._inputs = dict.fromkeys(plan.inputs, b"")  # what the machine's inputs hold
        self._state: dict[str, bytes] | None = None  # the point that its coordinates stand for
        self._records = [self.tuner.empty(node, 1) for node in self._recorded]
        self._unwatched = [self._records[0], *[None] * len(plan.watched)]
        self._packed = self._records[0][0, 0]
        ends = np.cumsum([1, *(np.prod(shape, dtype=int) for shape in plan.moved.values())])
        self._outputs = {
            name: self._packed[start:end].reshape(shape)
            for (name, shape), start, end in zip(plan.moved.items(), ends, ends[1:], strict=False)
        }

    def step(self, point: PyMCPoint) -> tuple[PyMCPoint, float]:
        """Make one transition. Return the next point, and the share of proposals accepted."""
        plan, machine = self.plan, self.tuner.machine
        # By value, since other steps move variables and PyMC overwrites arrays in place.
        now = {name: point[name].tobytes() for name in self._inputs}
        if stale := now != self._state:
            for name, node in plan.inputs.items():
                if now[name] != self._inputs[name]:
                    machine[node], self._inputs[name] = point[name], now[name]
        records = self._records if self.tuning else self._unwatched
        machine.run(plan.reload if stale else plan.resume, records=records)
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
                for node, row in zip(self._recorded[1:], self._records[1:], strict=True):
                    window.records[node][:, window.filled] = row[:, 0]
            window.filled += 1
        if window.filled == window.length:
            warm_up.adapt()
            self.tuning, self._state = not warm_up.finished, None  # it may have moved the chain

    def stop_tuning(self) -> None:
        self._warm_up.cut_short()
        self.tuning = self.tuner[self.plan.kernel.tuning] = False
