"""Many climbs at once: L-BFGS as one compiled pass, with a climb in each lane.

Each pass evaluates one trial point. The first guess at the inverse Hessian is diagonal, and is
updated as Gilbert and Lemaréchal (1989) suggest. Without a gradient it takes finite differences.
"""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np

from ppmh import math as m
from ppmh.compiler import Entry, Machine, Program, lane_width
from ppmh.graph import BOOL, INT, Array, Node, loop, placeholder, substitute
from ppmh.graph.control import KEY
from ppmh.graph.rewrites import cost
from ppmh.search.space import Space

_MEMORY = 6  # the pairs of step and change in slope that L-BFGS keeps
_LEVEL, _COSTLY_LEVEL = 1e-7, 3e-3  # a climb ends when this is all the gain in sight, twice running
_PROBE = 0.03  # a first step of this share of the longest shows the curvature, and is not taken
_DIFFERENCE = 1e-4  # of a coordinate's scale
_LONGEST_STEP = 2.0  # in the reference's scales, or in distances from its centre
_VALLEY = 0.5  # the least depth, in log-density, that parts two places
_BETWEEN = np.linspace(0, 1, 9)[1:-1, None]
_TRIAL_WIDTHS = 10.0 ** np.arange(-10, 1)
_MOST_PASSES = 1000
_WORTHWHILE = 3e6  # additions that pay for a thread, or for a smaller machine
_WORKSPACE, _COSTLY_BATCH = 1 << 23, 32  # bytes; calls between chances to show progress


class State(NamedTuple):
    trial: Node
    trial_height: Node
    trial_slope: Node
    place: Node
    height: Node
    slope: Node
    direction: Node
    length: Node
    steps: Node
    changes: Node
    variance: Node
    level_passes: Node
    probing: Node
    active: Node


class Climber:
    """The compiled pass. Unless `climbing`, it only evaluates the trial points."""

    def __init__(self, space: Space) -> None:
        self.space, size = space, space.size
        vector, memory = (size,), (min(_MEMORY, size + 1), size)
        shapes = [vector, (), vector, vector, (), vector, vector, (), memory, memory, vector]
        reals = [placeholder("climb", shape) for shape in shapes]
        self.state = State(
            *reals,
            placeholder("level", (), INT),
            *(placeholder("flag", (), BOOL) for _ in range(2)),
        )
        self.level = _COSTLY_LEVEL if space.target.boxes else _LEVEL
        self.climbing = placeholder("climbing", (), INT)
        self.centre, self.scale = placeholder("centre", vector), placeholder("scale", vector)

        new = State(*loop(self.climbing, self.state, lambda _, old: self._next(State(*old))))
        height, slope, likeliest = space.at(self.state.trial, self.state.active, space.has_gradient)
        self.density_cost = 3 * cost(*(term.total for term in space.target.terms))  # with its slope
        self.cost = self.density_cost * (1 + sum(2 * each.count for each in space.summed))
        self.cost += 10 * memory[0] * size + 300
        here = {self.state.trial: new.trial, self.state.active: new.active}
        height, slope, *likeliest = substitute([height, slope, *likeliest], here)
        new = new._replace(
            trial_height=m.where(m.isfinite(height), height, -np.inf), trial_slope=slope
        )
        entry = Entry(dict(zip(self.state, new, strict=True)), likeliest)
        shared = [self.climbing, self.centre, self.scale, KEY, *space.held]
        self.program = Program(self.state, shared, [entry], lane_width(8))

    def _differences(self, state: State, wanted: Node) -> Node:
        steps = _DIFFERENCE * m.sqrt(state.variance) + 1e-12 * m.abs(state.trial)

        def differ(axis: Node, slopes: list[Node]) -> list[Node]:
            on_axis = np.arange(self.space.size) == axis
            height = self.space.at(state.trial + m.where(on_axis, steps, 0.0), wanted, False)[0]
            return [m.where(on_axis, (height - state.trial_height) / steps, slopes[0])]

        return loop(self.space.size, [state.slope], differ)[0]

    def _next(self, old: State) -> State:
        """Take the trial point or shorten the step, and choose the next trial point."""
        rise, expected = old.trial_height - old.height, old.length * (old.slope @ old.direction)
        taken = old.active & ~old.probing & (rise > 1e-4 * expected)
        slope = old.trial_slope if self.space.has_gradient else self._differences(old, taken)
        slope = m.where(taken, m.where(m.isfinite(slope), slope, 0.0), old.slope)
        place = m.where(taken, old.trial, old.place)
        step, change = place - old.place, old.slope - slope
        follows = taken & (old.height > -np.inf)
        curved = follows & (step @ change > 0)

        norm = m.sqrt(step @ change)
        steps, changes = (
            m.where(curved, m.concatenate([(new / norm)[None], kept[:-1]]), kept)
            for new, kept in ((step, old.steps), (change, old.changes))
        )
        fitted = _updated_variance(old.variance, steps[0], changes[0])
        # Where the slope steepens, a step could be longer.
        variance = m.where(curved, fitted, m.where(follows, 4.0, 1.0) * old.variance)
        variance = m.where((variance > 0) & (variance < np.inf), variance, old.variance)
        steps, changes = (m.where(follows & ~curved, 0.0, x) for x in (steps, changes))
        direction = _newton_step(slope, steps, changes, variance)

        room = _LONGEST_STEP * (self.scale + m.abs(place - self.centre) / 2)
        longest = m.minimum(1 / m.max(m.abs(direction) / room), 1e3)
        # The peak of the parabola through what the step has shown, in units of that step.
        peak = m.where(rise < expected, 0.5 * expected / (expected - rise), np.inf)
        retry = old.length * m.clip(peak, 0.1, m.where(old.probing, np.inf, 0.5))
        length = m.minimum(m.where(taken, m.where(follows, 1.0, _PROBE * longest), retry), longest)
        is_level = ~(length * (slope @ direction) > self.level * m.where(taken, 1.0, 1e-3))
        level_passes = m.where(is_level, old.level_passes + 1, 0)
        height = m.where(taken, old.trial_height, old.height)
        active = old.active & (level_passes < 2) & (height > -np.inf)
        trial = m.where(active, place + length * direction, place)
        return old._replace(
            trial=trial, place=place, height=height, slope=slope, direction=direction,
            length=length, steps=steps, changes=changes, variance=variance,
            level_passes=level_passes, probing=taken & ~follows, active=active,
        )  # fmt: skip


def _updated_variance(variance: Node, step: Node, change: Node) -> Node:
    """`step @ change` is 1."""
    inverse = (variance @ m.square(change)) / variance
    pull = inverse * step
    return 1 / (inverse + m.square(change) - m.square(pull) / (pull @ step))


def _newton_step(slope: Node, steps: Node, changes: Node, variance: Node) -> Node:
    """The two-loop recursion, for pairs that are scaled so that their products are 1."""
    count = len(steps)

    def back(k: Node, state: list[Node]) -> list[Node]:
        share = steps[k] @ state[0]
        return [state[0] - share * changes[k], m.where(np.arange(count) == k, share, state[1])]

    def forth(k: Node, state: list[Node]) -> list[Node]:
        k = count - 1 - k
        return [state[0] + (shares[k] - changes[k] @ state[0]) * steps[k]]

    rest, shares = loop(count, [slope, np.zeros(count)], back)
    return loop(count, [variance * rest], forth)[0]


class Peaks(NamedTuple):
    """Where climbs ended. `scales` are rough standard deviations."""

    places: Array
    heights: Array
    scales: Array

    def take(self, rows: Array) -> "Peaks":
        return Peaks(*(x[rows] for x in self))

    def joined(self, other: "Peaks") -> "Peaks":
        return Peaks(*map(np.concatenate, zip(self, other, strict=True)))

    @property
    def log_masses(self) -> Array:
        """Laplace's estimates, from the rough scales."""
        return self.heights + np.log(np.sqrt(2 * np.pi) * self.scales).sum(axis=1)


class Landscape:
    """A climber in one run. `spent` counts the evaluations of the density.

    `prepare` gets each new machine, and `on_progress` is called between blocks of work.
    """

    def __init__(
        self,
        climber: Climber,
        shared: Mapping[Node, Array],
        prepare: Callable[[Machine], None],
        on_progress: Callable[[], None],
        pool: Executor | None,
        threads: int,
    ) -> None:
        self.climber, self.shared, self.spent = climber, shared, 0
        self.prepare, self.on_progress, self.pool, self.threads = (
            prepare,
            on_progress,
            pool,
            threads,
        )
        self.valley, self.is_costly = _VALLEY, bool(climber.program.calls)

    def _machine(self, values: Mapping[Node, Array], count: int) -> Machine:
        machine = Machine(self.climber.program, count)
        self.prepare(machine)
        for node, value in (*self.shared.items(), *values.items()):
            machine[node] = value
        return machine

    def _run(self, machine: Machine, passes: int, records: list[Array] | None = None) -> None:
        work = passes * machine.chains * self.climber.cost
        threads = self.threads if work > _WORTHWHILE else 1
        machine.run(0, range(passes), records or (), self.pool, threads)
        self.on_progress()

    def _evaluated(self, points: Array, scales: Array | None = None) -> Machine:
        """With `scales`, the machine is ready to climb from there."""
        state = self.climber.state
        machine = self._machine({state.trial: points, state.active: np.array(True)}, len(points))
        self._run(machine, 1)
        self.spent += len(points)
        if scales is not None:
            machine[self.climber.climbing], machine[state.height] = 1, -np.inf
            machine[state.variance], machine[state.place] = np.square(scales), points
        return machine

    @property
    def batch(self) -> int:
        """The most lanes in one machine."""
        program = self.climber.program
        most = _WORKSPACE * program.width // program.workspace_size
        return max(program.width * self.threads, _COSTLY_BATCH if self.is_costly else most)

    def _in_batches(self, points: Array) -> list[slice]:
        return [slice(at, at + self.batch) for at in range(0, len(points), self.batch)]

    def heights(self, points: Array) -> Array:
        """Return the log-densities, with -inf for any that is not finite."""
        height = self.climber.state.trial_height
        parts = [self._evaluated(points[rows])[height] for rows in self._in_batches(points)]
        return np.concatenate([[], *parts])

    def are_joined(self, firsts: Array, lasts: Array, lower_heights: Array) -> Array:
        """Return whether the line between each pair of points is free of valleys."""
        path = firsts[:, None] + _BETWEEN * (lasts - firsts)[:, None]
        heights = self.heights(path.reshape(-1, firsts.shape[1])).reshape(path.shape[:2])
        return heights.min(axis=1) > lower_heights - self.valley

    def slopes(self, points: Array, scales: Array) -> Array:
        """Return the gradients, or NaN where there is no density."""
        parts, state = [], self.climber.state
        for rows in self._in_batches(points):
            self._run(machine := self._evaluated(points[rows], scales[rows]), 1)
            parts.append(
                np.where(machine[state.height][:, None] > -np.inf, machine[state.slope], np.nan)
            )
        self.spent += len(points) * (self._slope_cost + 1)
        return np.concatenate(parts)

    def likeliest(self, points: Array) -> dict[Node, Array]:
        """Return the likeliest values of the unknowns that are summed out."""
        summed = [each.variable for each in self.climber.space.summed]
        records = [np.empty((len(points), 1, *x.shape), x.dtype) for x in summed]
        if summed:
            self._run(self._evaluated(points), 1, records)
        return {x: values[:, 0] for x, values in zip(summed, records, strict=True)}

    @property
    def _slope_cost(self) -> int:
        return 0 if self.climber.space.has_gradient else self.climber.space.size

    def climb(self, starts: Array, known: Peaks, allowed: float) -> tuple[Peaks, Array]:
        """Climb until `allowed` evaluations are spent. Return the ends, and which are peaks.

        One that comes near a `known` peak is taken to end there, which saves calls.
        """
        state, limit = self.climber.state, self.spent + allowed
        machine = self._evaluated(starts, self.shared[self.climber.scale])
        ends = Peaks(np.empty(starts.shape), np.empty(len(starts)), np.empty(starts.shape))
        rows, done = np.arange(len(starts)), 0  # the climbs that the machine holds
        active, arrivals = np.ones(len(starts), bool), np.full(len(starts), -1)
        is_blind = np.zeros(len(starts), bool)
        while True:
            passes = 1 if self.is_costly else max(8, done // 2)
            before = machine[state.height] if self._slope_cost else 0.0
            self._run(machine, passes)
            self.spent += passes * int(active.sum() if self.is_costly else len(rows))
            active, done = machine[state.active], done + passes
            if self._slope_cost:
                self.spent += self._slope_cost * int((machine[state.height] > before).sum())
            if self.is_costly and len(known.heights):
                peak, arrived = _nearest(machine[state.trial], machine[state.trial_height], known)
                arrivals[rows[arrived & active]] = peak[arrived & active]
                machine[state.active] = active = active & ~arrived
            is_over = not active.any() or done >= _MOST_PASSES or self.spent >= limit
            idle_work = passes * self.climber.cost * (len(rows) - active.sum())
            if is_over or (idle_work > _WORTHWHILE and not self.is_costly):
                is_blind[rows] = ~machine[state.changes][:, 0].any(axis=1)
                now = machine[state.place], machine[state.height], np.sqrt(machine[state.variance])
                for whole, part in zip(ends, now, strict=True):
                    whole[rows] = part
                if is_over:
                    break
                kept = {node: machine[node][active] for node in state}
                rows, active = rows[active], active[active]
                machine = self._machine(kept | {self.climber.climbing: np.array(1)}, len(rows))
        for whole, part in zip(ends, known.take(arrivals[arrivals >= 0]), strict=True):
            whole[arrivals >= 0] = part
        is_peak = ends.heights > -np.inf
        is_peak[rows[active]] = False
        if (is_blind := is_blind & is_peak & (arrivals < 0)).any():
            ends.scales[is_blind] *= self._widths(ends.take(is_blind))[:, None]
        return ends, is_peak

    def _widths(self, peaks: Peaks) -> Array:
        """Return a factor for the scales of peaks whose climbs never saw their curvature."""
        steps = _TRIAL_WIDTHS[:, None] * peaks.scales[:, None] / np.sqrt(peaks.scales.shape[1])
        heights = self.heights((peaks.places[:, None] + steps).reshape(-1, steps.shape[2]))
        drops = peaks.heights[:, None] - heights.reshape(steps.shape[:2])
        last = (drops < self.valley).cumprod(axis=1).sum(axis=1).clip(1) - 1
        seen = drops[np.arange(len(last)), last].clip(0.005 * self.valley, self.valley)
        return np.minimum(_TRIAL_WIDTHS[last] / np.sqrt(2 * seen), 1.0)


def _nearest(points: Array, heights: Array, known: Peaks) -> tuple[Array, Array]:
    """Return each point's nearest peak, and whether it is as near as a draw from there would be."""
    squares = np.square((points[:, None] - known.places) / known.scales).sum(axis=2)
    peak, reach = squares.argmin(axis=1), points.shape[1] + 3
    drop = known.heights[peak] - heights
    return peak, (squares.min(axis=1) < 4 * reach) & (drop > -_COSTLY_LEVEL) & (drop < reach)
