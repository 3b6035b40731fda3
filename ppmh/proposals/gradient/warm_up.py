"""The warm-up of the Hamiltonian proposal: find the bulk, fit the metric, then the path."""

import math

import numpy as np

from ppmh.graph import Array
from ppmh.proposals.adaptation import statistics
from ppmh.proposals.adaptation.schedule import Schedule, Tuner, Window
from ppmh.proposals.gradient import settings
from ppmh.proposals.gradient.fit_recentring import Recentrer
from ppmh.proposals.gradient.leapfrog import Leapfrog
from ppmh.proposals.gradient.metric import LinearMap, fisher_fit
from ppmh.proposals.gradient.rescue import rescue
from ppmh.proposals.gradient.retries import ALL_STAGES

QUARTER_TURN = math.pi / 2
_EVENLY = np.linspace(-1, 1)


class HamiltonianWarmUp:
    def __init__(self, path: Leapfrog, tuner: Tuner) -> None:
        self.path, self.tuner, self.size = path, tuner, path.block.size
        self.recentrer = Recentrer(tuner, path.recentring_probes)
        self.margin = statistics.level_margin(sum(x.size for x in path.block.target.coordinates))
        self.leaders = np.ones(tuner.chains, bool)  # the rest get scales and a step of their own
        self.best = np.full(tuner.chains, -np.inf)  # each chain's highest level so far
        self.calm = np.zeros(tuner.chains, int)  # windows since that last rose
        self.fit = LinearMap.scaling(np.ones(self.size))
        self.step = float(tuner[path.step])
        self.angles = path.block.target.angles(path.block.coordinates)
        self.walled = False  # whether a path of the last window met a wall
        self.grown_from: tuple[float, int, float] | None = None  # see `_grew_in_vain`

    def run(self) -> Schedule:
        self.tuner[self.path.relax_energy] = True
        yield from self._approach()
        self.tuner[self.path.relax_energy], self.tuner[self.path.gain] = False, settings.GAIN
        self.tuner[self.path.stages] = ALL_STAGES
        yield from self._refine()

    def _length(self, draws: int) -> int:
        """Return the iterations that give this many draws, and more for many unknowns."""
        draws += min(2 * self.size, settings.MOST_EXTRA_DRAWS)
        return math.ceil(draws / self.tuner.chains)

    def _quarter_turn(self) -> float:
        return min(QUARTER_TURN, settings.MOST_FIRST_STEPS * self.step)

    def _set_path(self, duration: float) -> None:
        self.duration = min(duration, self.path.most_steps * self.step)
        beyond = self.duration / QUARTER_TURN - 1
        self.jitter = min(max(beyond, settings.LEAST_JITTER), settings.MOST_JITTER)
        self.tuner[self.path.duration], self.tuner[self.path.jitter] = self.duration, self.jitter
        self.tuner[self.path.step] = self.step

    def _review(self, window: Window) -> None:
        """Rank the chains. All take the leaders' median step, unless they need far less."""
        window["position"] = statistics.unwound(window["position"], self.angles)
        if reflection := self.path.reflection:
            self.walled = bool(self.tuner[reflection.meetings].any())
            self.tuner[reflection.meetings] = 0
        levels = statistics.chain_levels(window["log_density"])
        self.calm = np.where(levels - self.best < self.margin, self.calm + 1, 0)
        self.best = np.maximum(self.best, levels)
        self.leaders = statistics.leading_chains(window["log_density"], self.margin)
        own = statistics.chain_levels(window["log_multiplier"])
        typical = np.sort(own[self.leaders])[(self.leaders.sum() - 1) // 2]
        durations = self.duration * (1 + self.jitter * _EVENLY)
        step = self.path.divided(durations, self.step, np)[1].mean() * np.exp(typical)
        self.step = min(max(step, np.finfo(float).tiny), settings.LARGEST_STEP)
        self.tuner[self.path.log_multiplier] = np.where(own < typical - 1, own - typical, 0.0)

    def _refit(self, window: Window, may_move: bool = True) -> bool:
        """Fit the metric to the leaders. Return whether a lagging chain was rescued."""
        x, g = self.path.warp.applied(self.tuner, window["position"], window["gradient"])
        x, g = x - x.mean(axis=1, keepdims=True), g - g.mean(axis=1, keepdims=True)
        rows = [each[self.leaders].reshape(-1, self.size) for each in (x, g)]
        fit = fisher_fit(rows[0], rows[1], self.fit.diagonal, self.walled)
        self.fit = self.path.metric.install(self.tuner, fit)
        log_volumes = self.path.metric.set_apart(self.tuner, self.fit, x, g, ~self.leaders)
        state = log_volumes, self.leaders, self.calm >= 2
        return may_move and rescue(self.tuner, self.path, window, *state)

    def _correlation(self, draws: Array, accepted: Array) -> float:
        """Return the slowest column's correlation, less what rejections at walls add to it."""
        slowest = statistics.slowest_correlation(draws, errors=1, distances=False)
        usual = min(accepted[self.leaders].mean() / settings.TARGET_ACCEPT, 1.0)
        return max(1 - (1 - slowest) / usual, 0.0) if self.walled and usual else slowest

    def _grew_in_vain(self, draws: Array) -> bool:
        """Undo the path's last growth if the slowest column goes no farther for it."""
        travel = statistics.squared_travel(draws)
        if self.grown_from:
            duration, column, before = self.grown_from
            growth = self.duration / duration
            if growth < settings.CLEAR_GROWTH:
                return False
            if travel[column] < before * growth**settings.WORTH_GROWING:
                self._set_path(duration)
                return True
        column = int(np.nan_to_num(statistics.lag_one_correlations(draws)).argmax())
        self.grown_from = self.duration, column, travel[column]
        return False

    def _approach(self) -> Schedule:
        """Take short paths, refitting often, until no chain's log-density is still rising."""
        tuner, budget = self.tuner, self.tuner.remaining
        length = max(self._length(settings.APPROACH_DRAWS), settings.SHORTEST_WINDOW)
        for number in range(settings.MOST_APPROACH_WINDOWS):
            self._set_path(min(1.0, (2 + number) * self.step))
            if budget is not None and (tuner.remaining or 0) < max(budget / 2, length):
                break
            window = yield length
            moving = window["accepted"].any(axis=1)
            self._review(window)
            if moving[self.leaders].all():  # the new metric will allow a step nearer to 1/2
                self.step = max(self.step, math.sqrt(self.step / 2))
            due = number > settings.PATIENCE and number % settings.PATIENCE == 0
            moved = self._refit(window, may_move=due)
            self.recentrer.refit(self.leaders)
            needed = 1 if self.leaders.all() else settings.PATIENCE
            if self.calm.min() >= needed and number >= 2 and moving.all() and not moved:
                break

    def _refine(self) -> Schedule:
        """Fit the warps and the metric to long paths, which grow until every coordinate mixes."""
        tuner, path = self.tuner, self.path
        length = max(self._length(settings.PATH_DRAWS), 2 * settings.SHORTEST_WINDOW)
        if tuner.remaining is not None:
            length = max(min(tuner.remaining // 4, 2 * length), settings.SHORTEST_WINDOW)
        self._set_path(self._quarter_turn())
        for number in range(settings.MOST_PATH_WINDOWS):
            if tuner.remaining is not None and tuner.remaining < 2 * length:
                break
            window, before = (yield length), self.step
            self._review(window)
            x, g = window["position"][self.leaders], window["gradient"][self.leaders]
            slowest = self._correlation(path.warp.applied(tuner, x, g)[0], window["accepted"])
            rows = x.reshape(-1, self.size).copy()
            rows[:, self.angles] = 0.0  # a warp would suit one winding only
            path.warp.fit(tuner, rows, g.reshape(-1, self.size))
            scales, moved = self.fit.diagonal, self._refit(window)
            slow = number > 0 and slowest > settings.SLOW
            if slow and number > 1 and self.step < settings.STEP_COLLAPSE * before:
                # At a wall or a jump, acceptance limits the path's length whatever the step.
                self._set_path(self.duration * self.step / before)
                break
            if slow and self._grew_in_vain(x):
                break
            # A correlation is the cosine of the angle that a path turns.
            growth = min(settings.WANTED_TURN / math.acos(slowest), 2) if slow else 1.0
            if self.walled:  # the metric follows the draws, and lengthens the path as they spread
                growth /= max(np.median(self.fit.diagonal / scales), 1.0)
            self._set_path(max(growth * self.duration, self._quarter_turn()))
            if number and not slow and not moved:
                break
        while tuner.remaining is not None and tuner.remaining > 2 * length:
            yield length  # a long `tune` must not be held in memory all at once
        window = yield tuner.remaining or length
        self._review(window)
        self._set_path(self.duration)
        if path.reflection:
            tuner[path.reflection.used] = self.walled
        tuner[path.gain] = 0.0
        tuner[path.small_step_share] = min(1 - window["accepted"].mean(), settings.MOST_SMALL_STEPS)
