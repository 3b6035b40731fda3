"""Everything about a run that does not depend on its seed or length, compiled."""

import gc
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from ppmh import math as m
from ppmh.compiler import Entry, Program, lane_width
from ppmh.engine.cache import description
from ppmh.engine.scatter import Start
from ppmh.graph import BOOL, INT, Node, Noise, as_node, placeholder, toposort
from ppmh.graph.control import CALL, KEY
from ppmh.graph.folds import noting
from ppmh.kernel.build import kernel_on, target_for
from ppmh.kernel.kernel import SUMMED_STATS, Kernel, probes
from ppmh.kernel.ladder import Temperatures, checked_temperatures
from ppmh.kernel.step import Assignment, aimed_at, assign
from ppmh.model import Model
from ppmh.model.index_guards import in_range
from ppmh.model.reuse import reused
from ppmh.proposals.base import flatten
from ppmh.proposals.jumps.mode_jump import ModeJump
from ppmh.proposals.jumps.modes import Modes
from ppmh.proposals.steps.moves import ElementWalk
from ppmh.proposals.structured.switching import Switching
from ppmh.search.climbing import Climber
from ppmh.search.space import Space
from ppmh.target.point import Point
from ppmh.target.target import Target

START, REFRESH, ADVANCE = range(3)  # the program's entries


@contextmanager
def _building() -> Iterator[None]:
    """A large graph is many objects and no garbage: collecting would double its cost."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        with noting(None):  # the engine's own constants need no history
            yield
    finally:
        if was_on:
            gc.enable()


class Plan:
    """A kernel and a start, as a program with three entries.

    START places the chains. REFRESH recomputes cached values, and black boxes where `live`.
    ADVANCE makes `sweeps` transitions and records `outputs`, then `stats`, then `watched`.
    With `pausing` it leaves the iteration open, and the next pass goes on with it.
    With `auto_thin`, warm-up chooses how many transitions to make per draw.
    """

    def __init__(
        self,
        kernel: Kernel,
        width: int,
        auto_thin: bool = False,
        var_names: Collection[str] | None = None,
        stats: Mapping[str, Node] | None = None,
    ) -> None:
        self.kernel, self.target, self.width = kernel, kernel.layout.target, width
        self.auto_thin, self.probes = auto_thin, probes(kernel)
        self.stats = dict(stats or {})
        self.settings = settings = kernel.settings.copy()
        self.key, self.live = placeholder("key", (), INT), placeholder("live", (), BOOL)
        self.common_key, self.iteration, self.made = (settings.add(0) for _ in range(3))
        self.recording, self.pausing = settings.add(False), settings.add(False)
        self.sweeps, self.start = settings.add(1), Start(self.target, settings)
        noise = Noise(self.key, Noise(self.common_key)).fork(self.iteration)
        refresh, advance = kernel.refresh(noise, self.live), self._advance(noise, var_names)
        start = Entry(self.start.coordinates(noise) | {self.iteration: self.iteration + 1})
        self.entries = [start, refresh, advance]
        state = dict.fromkeys([*kernel.layout.inputs.values(), *settings.per_chain])
        self.varying = [*state, self.key, self.live, *kernel.accept_counts, *self.start.inputs]
        self.varying += self.strayed.values()

    @cached_property
    def program(self) -> Program:
        """The compiled entries. Until it is first used, a subclass may add to them."""
        with _building():
            return Program(self.varying, list(self.settings.shared), self.entries, self.width)

    def _advance(self, noise: Noise, var_names: Collection[str] | None) -> Entry:
        kernel = self.kernel
        transition = kernel.advance(noise, self.sweeps, self.made)
        point, updates = transition.point, dict(transition.updates)
        updates[self.iteration] = self.iteration + m.where(self.pausing, 0, 1)
        sums = dict(zip(kernel.accept_counts, transition.accept_counts, strict=True))
        sums |= {x: updates[x] for name, x in kernel.layout.stats.items() if name in SUMMED_STATS}
        for slot, value in (sums | {self.made: self.made + self.sweeps}).items():
            updates[slot] = m.where(self.pausing, value, m.cast(0, slot.dtype))

        self.outputs, strays = self._outputs(point.given({KEY: noise.key()}), var_names)
        self.strayed = {name: placeholder("strayed", (), BOOL) for name in strays}
        updates |= {x: x | strays[name] for name, x in self.strayed.items()}
        self.stats, self.stat_axes = self.stats | dict(transition.stats), transition.stat_axes
        self.watched = dict(transition.watched)
        if self.auto_thin:
            self.watched["thin/position"] = flatten([point[x] for x in self.target.coordinates])
        records = [*self.outputs.values(), *self.stats.values(), *self.watched.values()]
        self.records = list(dict.fromkeys(records))
        return Entry(updates, self.records)

    def _outputs(self, point: Point, names: Collection[str] | None) -> tuple[dict[str, Node], ...]:
        """Return the values that a draw stores, and which of them have an index out of range.

        Black boxes that only they use wait for a draw.
        """
        target = self.target
        stored = (x for x in target.model.unobserved_RVs if names is None or x.name in names)
        nodes = {str(node.name): target.resolve(node) for node in stored}
        # The indices of an automatic one are those of a density, which keeps them in range.
        computed = {node.name for node in target.model.deterministics} - target.model.automatic
        needed = self.recording & ~self.pausing
        boxes = set(self.kernel.layout.boxes)
        for node in toposort(nodes.values(), boxes):
            if node.op is CALL and node not in boxes:
                arguments = (point[argument] for argument in node.inputs[1:])
                point = point.given({node: CALL(needed, *arguments, attr=node.attr)})
        values = {name: point[node] for name, node in nodes.items()}
        values = {name: m.cast(x, INT) if x.dtype == BOOL else x for name, x in values.items()}
        checks = {name: in_range(node) for name, node in nodes.items() if name in computed}
        return values, {k: needed & ~point[x] for k, x in checks.items() if not x.is_constant}


class ModelPlan(Plan):
    """The plan of `sample`, which can search for modes and add jumps between them."""

    def __init__(
        self,
        target: Target,
        steps: Sequence[Assignment],
        temperatures: Temperatures,
        width: int,
        var_names: Collection[str] | None,
        modes: Modes | None = None,
    ) -> None:
        self._parts, self.modes = (target, steps, temperatures, width, var_names), modes
        self.is_default = all(each.is_default for each in steps)
        if modes:
            space = self.space
            moving = {*space.coordinates, *(each.variable for each in space.summed)}
            variables = [node for node, u in target.unknowns.items() if u.coordinate in moving]
            steps = [*steps, Assignment(variables, ModeJump(modes), True)]
        # Users' steps are taken as given. Calls are dear, and worth repeating only to change mode.
        auto_thin = self.is_default and bool(modes or not target.boxes)
        stats = {"mode": as_node(0)} if self.is_default else {}
        super().__init__(kernel_on(target, steps, temperatures), width, auto_thin, var_names, stats)

    @cached_property
    def space(self) -> Space:
        """Sub-models have jumps of their own, so the search need not take them for modes."""
        target, steps = self._parts[:2]
        switching = (each for each in steps if isinstance(each.proposal, Switching))
        return Space(target, {x for each in switching for x in each.variables})

    @cached_property
    def climber(self) -> Climber | None:
        """The search's program, unless the graph rules out a second mode or the moves find them."""
        # The peaks of independent rows combine in countless ways, and their walk jumps among each.
        walks = (each for each in self.kernel.proposals if isinstance(each, ElementWalk))
        if any(each.rows.count < math.prod(each.rows.shape) for each in walks):
            return None
        with _building():
            return None if self.space.has_one_mode else Climber(self.space)

    @_building()
    def with_jumps(self, modes: Modes) -> "ModelPlan":
        return ModelPlan(*self._parts, modes)


def plan_for(
    model: Model,
    step: Any,
    chains: int,
    temperatures: Any = None,
    target_accept: float | None = None,
    var_names: Collection[str] | None = None,
) -> ModelPlan:
    """Return a plan. The model keeps its default one and the latest other, until it changes."""
    width, temperatures = lane_width(chains), checked_temperatures(temperatures)
    steps = None if step is None else assign(model, step)

    @_building()
    def build() -> ModelPlan:
        chosen = aimed_at(target_accept, steps or assign(model, None))
        return ModelPlan(target_for(model, chosen), chosen, temperatures, width, var_names)

    is_default = step is None and target_accept is None and not temperatures
    options = width, temperatures, target_accept, var_names, description(steps or ())
    return reused(model, (Plan, is_default and width), options, build)
