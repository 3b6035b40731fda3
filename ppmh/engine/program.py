"""Everything about a run that does not depend on its seed or length, compiled."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ppmh import math as m
from ppmh.compiler import Entry, Program, lane_width
from ppmh.engine.cache import description
from ppmh.engine.start.scatter import Start
from ppmh.graph import BOOL, INT, Node, Noise, as_node, placeholder, toposort
from ppmh.graph.control import CALL, KEY, LIVE
from ppmh.kernel.hot_walk import for_rungs
from ppmh.kernel.nan_watch import NanLog
from ppmh.kernel.replica_exchange import Rungs
from ppmh.kernel.step import Assignment, aimed_at, assign
from ppmh.kernel.sweep import transition, watched
from ppmh.kernel.temperatures import Ladder, Temperatures, checked_temperatures, first_betas
from ppmh.model import Model
from ppmh.proposals.base import Block, flatten
from ppmh.target.point import Point
from ppmh.target.target import Target
from ppmh.target.tempering import TemperedPath

START, REFRESH, ADVANCE = range(3)  # the program's entries


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A large graph is many objects and no garbage: collecting would double its cost."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


class Plan:
    """The target, the bound proposals, and a program with three entries.

    START places the chains. REFRESH recomputes cached values, and black boxes where `live`.
    ADVANCE makes `sweeps` transitions and records `outputs`, then `stats`, then `watched`.
    With `pausing` it leaves the iteration open, and the next pass goes on with it.
    """

    @_collector_paused()
    def __init__(
        self,
        model: Model,
        assignments: Sequence[Assignment],
        width: int,
        temperatures: Temperatures = False,
    ) -> None:
        self.target = target = _target(model, assignments, may_recentre=not temperatures)
        path = TemperedPath(target) if temperatures else None
        self.key, self.live = placeholder("key", (), INT), placeholder("live", (), BOOL)
        self.common_key, self.iteration = target.setting(0), target.setting(0)
        self.sweeps, self.tuning = target.setting(1), target.setting(True)
        self.recording = target.setting(False)
        self.pausing, self.made = target.setting(False), target.setting(0)
        self.noise = Noise(self.key, Noise(self.common_key)).fork(self.iteration)
        self.start, self.nans = Start(target), NanLog(target)
        own_inputs = {*target.settings, *target.memories}

        self.proposals = []
        for each in assignments:
            block = Block(target, [target.unknowns[node] for node in each.variables])
            proposal = for_rungs(each.proposal, block) if path else each.proposal
            self.proposals.append(proposal.bind(block))
        # A box's gradient is state, as its value is: no refresh or rejection computes it again.
        boxes, coordinates = set(target.boxes), set(target.coordinates)
        target.boxes += [
            x for x in toposort(target.cached, boxes) if x.op is CALL and x not in boxes
        ]
        # Only the default may take several transitions per draw; users' steps are taken as given.
        self.paced = all(each.is_default for each in assignments) and not target.boxes
        self.tallies = [placeholder("tally") for _ in self.proposals]
        self.held = {
            node: placeholder("held", node.shape, node.dtype)
            for node in (*target.boxes, *target.cached)
            if node not in coordinates
        }
        self.probes = list(dict.fromkeys(x for p in self.proposals for x in p.probes()))
        self.rungs: Rungs | None = None
        if path:
            betas = first_betas(temperatures, sum(x.size for x in coordinates))
            self.rungs = Rungs(target, path, betas, own_inputs, self.held)
            self.tallies.append(placeholder("tally", (len(betas) - 1,)))

        refresh, advance = self._refresh(), self._advance()
        if self.rungs:
            refresh = self.rungs.refresh(refresh, self.live)
            ladder = Ladder(self.rungs, self.proposals, keeps_ends=isinstance(temperatures, tuple))
            self.proposals = ladder.stand_ins()
        counted = {self.iteration: self.iteration + 1}
        entries = [Entry(self.start.coordinates(self.noise) | counted), refresh, advance]
        varying = [*target.coordinates, *target.memories, *self.held.values(), self.key, self.live]
        self.program = Program(
            [*varying, *self.tallies, *self.start.inputs], list(target.settings), entries, width
        )

    def _refresh(self) -> Entry:
        point = Point(self.target, {LIVE: self.live, KEY: self.noise.key()})
        for box in self.target.boxes:
            point = point.given({box: m.where(self.live, point[box], self.held[box])})
        updates = {slot: point[node] for node, slot in self.held.items()}
        return Entry(updates, [point.log_density, *(point[node] for node in self.probes)])

    def _transition(self) -> tuple[Point, list[Node], dict[Node, Node]]:
        """Return the next point, the tallies, and the new values of the chains' inputs."""
        target, rungs = self.target, self.rungs

        def sweep(point: Point, noise: Noise, sweeps: Any = 1, *paused: Any) -> Any:
            return transition(self.proposals, point, noise, sweeps, self.tuning, self.nans, *paused)

        rest = self.noise, self.sweeps, self.made, self.tallies
        if rungs:
            point, totals = rungs.transition(self.proposals, sweep, *rest)
            return point, totals, rungs.updates
        point, totals = sweep(Point(target, {LIVE: as_node(True), **self.held}), *rest)
        updates = {node: point[node] for node in (*target.coordinates, *target.memories)}
        return point, totals, updates | {slot: point[node] for node, slot in self.held.items()}

    def _advance(self) -> Entry:
        target = self.target
        point, totals, updates = self._transition()
        made = self.made + self.sweeps
        rates = [total / made for total in totals[: len(self.proposals)]]
        updates[self.iteration] = self.iteration + m.where(self.pausing, 0, 1)
        for slot, value in zip((self.made, *self.tallies), (made, *totals), strict=True):
            updates[slot] = m.where(self.pausing, value, 0)

        self.outputs = self._outputs(point.given({KEY: self.noise.key()}))
        own_terms = (point[t.total] for t in target.terms if t.role in ("prior", "likelihood"))
        accepted = m.stack(rates) if len(rates) > 1 else rates[0]
        self.stats = {"lp": sum(own_terms, as_node(0.0)), "accepted": accepted}
        self.stat_axes: dict[str, dict[str, list[Any]]] = {}  # their names and labels
        if len(rates) > 1:
            labels = [f"{n}: {proposal.block}" for n, proposal in enumerate(self.proposals)]
            self.stat_axes["accepted"] = {"step": labels}
        if self.rungs:
            self._report_ladder(self.rungs, point, totals[-1] / made)
        else:
            self.watched = watched(self.proposals, point, rates)
        if self.paced:
            self.watched["pace/position"] = flatten([point[x] for x in target.coordinates])
        records = [*self.outputs.values(), *self.stats.values(), *self.watched.values()]
        self.records = list(dict.fromkeys(records))
        return Entry(updates, self.records)

    def _report_ladder(self, rungs: Rungs, cold: Point, swap_rates: Node) -> None:
        numbers = list(range(rungs.count))
        self.stats |= {"swap_rate": swap_rates, "temperature": 1 / rungs.betas}
        self.stat_axes |= {"swap_rate": {"pair": numbers[:-1]}, "temperature": {"rung": numbers}}
        own = {"swap_rate": swap_rates, "position": cold[rungs.path.position()]}
        self.watched = {f"0/{name}": node for name, node in (rungs.watched | own).items()}

    def _outputs(self, point: Point) -> dict[str, Node]:
        """Return the values that a draw stores. Black boxes that only they use wait for a draw."""
        target = self.target
        nodes = {unknown.name: unknown.value for unknown in target.unknowns.values()}
        nodes |= {str(node.name): target.resolve(node) for node in target.model.deterministics}
        needed = self.recording & ~self.pausing
        boxes = set(target.boxes)
        for node in toposort(nodes.values(), boxes):
            if node.op is CALL and node not in boxes:
                arguments = (point[argument] for argument in node.inputs[1:])
                point = point.given({node: CALL(needed, *arguments, attr=node.attr)})
        values = {name: point[node] for name, node in nodes.items()}
        return {name: m.cast(x, INT) if x.dtype == BOOL else x for name, x in values.items()}


def _target(model: Model, assignments: Sequence[Assignment], may_recentre: bool) -> Target:
    unconstrained = {
        x for each in assignments if each.proposal.unconstrained for x in each.variables
    }
    fixed = {x for each in assignments if not each.proposal.recentres for x in each.variables}
    recentrable = [node for node in model.free_RVs if node in unconstrained and node not in fixed]
    # Rungs swap coordinates, which must therefore mean the same on each.
    return Target(model, unconstrained, recentrable if may_recentre else ())


def plan_for(
    model: Model,
    step: Any,
    chains: int,
    temperatures: Any = None,
    target_accept: float | None = None,
) -> Plan:
    """Return a plan. The model keeps its default one and the latest other, until it changes."""
    width, temperatures = lane_width(chains), checked_temperatures(temperatures)
    if step is None and target_accept is None and not temperatures:
        if (Plan, width) not in model.compiled:
            model.compiled[Plan, width] = Plan(model, assign(model, None), width)
        return model.compiled[Plan, width]
    assignments = aimed_at(target_accept, assign(model, step))
    wanted = width, temperatures, description(assignments)
    key, plan = model.compiled.get(Plan, (None, None))
    if key != wanted:
        plan = Plan(model, assignments, width, temperatures)
        model.compiled[Plan] = wanted, plan
    return plan
