"""Runs the climber for many points: their heights, their slopes and the peaks above them."""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from typing import Any, NamedTuple

import numpy as np

from ppmh.compiler import Machine
from ppmh.graph import Array, Node
from ppmh.search.climbing import Climber

_VALLEY = 0.5  # the least depth, in log-density, that parts two places
_BETWEEN = np.linspace(0, 1, 9)[1:-1, None]
_TRIAL_WIDTHS = 10.0 ** np.arange(-10, 1)
_ABOVE_A_PEAK = 0.01  # how far a point may rise over a known peak, which is only roughly placed
_MOST_PASSES = 1000
_WORTHWHILE = 3e6  # additions that pay for a thread, or for a smaller machine
_WORKSPACE, _COSTLY_BATCH = 1 << 23, 32  # bytes; calls between chances to show progress


class Peaks(NamedTuple):
    """Where climbs ended. `scales` are rough standard deviations."""

    places: Array
    heights: Array
    scales: Array

    def take(self, rows: Any) -> "Peaks":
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
    return peak, (squares.min(axis=1) < 4 * reach) & (drop > -_ABOVE_A_PEAK) & (drop < reach)
