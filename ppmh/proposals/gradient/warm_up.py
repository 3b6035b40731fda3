"""The warm-up of the Hamiltonian proposal: find the bulk, fit the metric, then the path."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from ppmh.graph import Array
from ppmh.proposals.adaptation.schedule import Schedule, Tuner, Window
from ppmh.proposals.adaptation.statistics import (
    chain_levels,
    leading_chains,
    level_margin,
    slowest_correlation,
)
from ppmh.proposals.gradient.fit_recentring import Probes, Recentrer
from ppmh.proposals.gradient.metric import Fit, fisher_fit
from ppmh.proposals.gradient.rescue import Rescue

if TYPE_CHECKING:
    from ppmh.proposals.gradient.hamiltonian import Hamiltonian

LARGEST_STEP = 1.8
QUARTER_TURN = math.pi / 2
_MOST_APPROACH_WINDOWS = 80
_MOST_PATH_WINDOWS = 8
_SHORTEST_WINDOW = 6  # a fit to fewer iterations does more harm than good
_DRAWS = ("position", "gradient")


def _middle(values: Array) -> float:
    return np.sort(values)[(len(values) - 1) // 2]


class HamiltonianWarmUp:
    def __init__(self, proposal: Hamiltonian, tuner: Tuner, probes: Probes) -> None:
        self.proposal, self.tuner, self.recentrer = proposal, tuner, Recentrer(tuner, probes)
        self.target, self.size = proposal.block.target, proposal.block.size
        self.margin = level_margin(sum(x.size for x in self.target.coordinates))
        self.rescue = Rescue(
            tuner, proposal.block, proposal.log_density, proposal.gradient, proposal.per_chain
        )
        self.leaders = np.ones(tuner.chains, bool)  # the chains that the metric is fitted to
        self.apart = ~self.leaders  # those with scales and a step of their own
        self.fit = Fit(np.ones(self.size), np.zeros((self.size, 0)), np.zeros(0))
        self.step, self.duration, self.jitter = 0.5, 0.9, 0.1

    def run(self) -> Schedule:
        budget = self.tuner.remaining
        self._first_guess()
        yield from self._approach(0 if budget is None else budget // 2)
        self.tuner[self.proposal.lenient] = False
        yield from self._refine()

    def _length(self, draws: float, least: int, most: int) -> int:
        """Return the iterations that give this many draws over all chains, within limits."""
        return max(least, min(most, math.ceil(draws / self.tuner.chains)))

    def _set_path(self, step: float, duration: float, jitter: float) -> None:
        tuner, proposal = self.tuner, self.proposal
        self.step, self.duration, self.jitter = step, duration, jitter
        tuner[proposal.step], tuner[proposal.duration] = step, duration
        tuner[proposal.jitter] = jitter

    def _first_guess(self) -> None:
        """Scale each coordinate by how its gradient differs between the starting points."""
        tuner, proposal = self.tuner, self.proposal
        self.recentrer.refit(self.leaders)
        (g,) = tuner.refresh([proposal.gradient])
        x = np.hstack([tuner[x].reshape(tuner.chains, -1) for x in proposal.block.coordinates])
        fit = fisher_fit(x - x[0], g - g[0], self.fit, correlations=False)
        self.fit = proposal.metric.install(tuner, fit)

    def _adopt_steps(self, window: Window) -> tuple[float, Array]:
        """Return the step that suits the leading chains, and each chain's log-ratio to it."""
        history = window["log_multiplier"]
        own = history[:, history.shape[1] // 2 :].mean(axis=1)
        typical = _middle(own[self.leaders])
        durations = (self.duration * (1 + self.jitter * at) for at in (-0.8, -0.4, 0, 0.4, 0.8))
        angles = [min(d / math.ceil(d / self.step), self.step) for d in durations]
        step = sum(angles) / len(angles) * math.exp(max(typical, -300))
        return min(step, LARGEST_STEP), own - typical

    def _rank_chains(self, window: Window) -> Array:
        """Return every chain's recent log-density, and note which chains lag."""
        self.leaders = leading_chains(window["log_density"], self.margin)
        self.apart = ~self.leaders
        return chain_levels(window["log_density"])

    def _refit(self, window: Window, skip: int = 0, correlations: bool = True) -> Array:
        """Fit the metric, and return each chain's log-volume."""
        skip = min(skip, window["position"].shape[1] - 1)  # `tune` may have cut the window short
        x, g = (window[key][:, skip:] for key in _DRAWS)
        x, g = self.proposal.warp.applied(self.tuner, x, g)
        x, g = x - x.mean(axis=1, keepdims=True), g - g.mean(axis=1, keepdims=True)
        pooled_x, pooled_g = x, g
        if self.apart.any():  # no chain may outweigh the rest by moving fast
            weights = np.abs(np.einsum("cdk,cdk->c", x, g))[self.leaders, None, None] ** -0.5
            weights = np.where(weights < np.inf, weights, 0.0) * math.sqrt(x[0].size)
            pooled_x, pooled_g = weights * x[self.leaders], weights * g[self.leaders]
        pooled_x, pooled_g = pooled_x.reshape(-1, self.size), pooled_g.reshape(-1, self.size)
        metric = self.proposal.metric
        self.fit = metric.install(
            self.tuner, fisher_fit(pooled_x, pooled_g, self.fit, correlations)
        )
        return metric.set_apart(self.tuner, self.fit, x, g, self.apart)

    def _approach(self, reserve: int) -> Schedule:
        """Take short paths, refitting often, until no chain's log-density is still rising."""
        tuner, proposal, dense = self.tuner, self.proposal, self.proposal.metric.dense
        length = self._length(max(48, 4 * min(self.size, 100)), 12, 60)
        best, calm = np.full(tuner.chains, -np.inf), np.zeros(tuner.chains, int)
        self._set_path(0.5, 0.9, 0.1)
        tuner[proposal.lenient] = True
        for number in range(_MOST_APPROACH_WINDOWS):
            window = yield length
            if window["accepted"].shape[1] < _SHORTEST_WINDOW:
                break
            levels = self._rank_chains(window)
            step, offsets = self._adopt_steps(window)
            volumes = self._refit(window, length // 4, dense or number >= 2)
            if number < 2 or self.apart.any():
                self.recentrer.refit(self.leaders)
            # A new metric changes the best step by an unknown amount, so lean to a sane one.
            rates = window["accepted"].mean(axis=1)
            step = max(step, math.sqrt(step * 0.5)) if rates.mean() > 0.2 else step
            steps = min(2 + number // 2, 16, math.ceil(1.0 / step))
            self._set_path(step, 0.9 * steps * step, 0.1)
            tuner[proposal.log_multiplier] = np.where(rates < 0.2, np.minimum(offsets, 0), 0.0)
            calm = np.where(levels - best < self.margin, calm + 1, 0)
            best = np.maximum(best, levels)
            moved = self.rescue(window, levels + volumes, self.leaders, calm % 4 == 3)
            done = calm.min() >= (6 if self.apart.any() else 1) and number >= 2
            done = done and rates.min() > 0.2 and not moved
            if done or (tuner.remaining is not None and tuner.remaining <= reserve):
                break

    def _refine(self) -> Schedule:
        """Fit the metric to long paths, then lengthen them until every coordinate mixes."""
        tuner, proposal = self.tuner, self.proposal
        length = self._length(max(400, 8 * min(self.size, 100)), 30, 150)
        if tuner.remaining is not None:
            length = max(1, min(tuner.remaining // 4, 4 * length))
        self.recentrer.refit(self.leaders)
        tuner[proposal.gain] = 0.3
        self._set_path(self.step, min(QUARTER_TURN, 32 * self.step), 0.12)
        stalled, slowest = False, 1.0
        for number in range(_MOST_PATH_WINDOWS):
            window = yield length
            if window["accepted"].shape[1] < _SHORTEST_WINDOW:
                break
            levels = self._rank_chains(window)
            step, offsets = self._adopt_steps(window)
            x, g = (window[key][self.leaders if self.apart.any() else ...] for key in _DRAWS)
            draws, _ = proposal.warp.applied(tuner, x, g)
            slowest, earlier = slowest_correlation(draws), slowest
            # At a hard wall, acceptance depends on the path's length and not on the step.
            stalled |= number > 1 and step < 0.6 * self.step and slowest > earlier - 0.05
            last = number >= 1 and (slowest < 0.6 or stalled)
            proposal.warp.fit(tuner, x.reshape(-1, self.size), g.reshape(-1, self.size))
            volumes = self._refit(window)
            last |= tuner.remaining is not None and tuner.remaining < 2 * length
            duration = max(self.duration, QUARTER_TURN)
            if number and not last and slowest >= 0.6:
                duration *= min(1.8, 1.1 / math.acos(slowest))
            duration = min(duration, 4 * self.duration * step / self.step if stalled else np.inf)
            duration = min(duration, proposal.most_steps / 2 * step)
            jitter = min(0.7, 0.12 + 0.6 * max(duration / QUARTER_TURN - 1, 0))
            self._set_path(step, duration, jitter)
            tuner[proposal.log_multiplier] = np.where(offsets < -1, offsets, 0.0)
            if not self.rescue(window, levels + volumes, self.leaders, self.apart) and last:
                break
        tuner[proposal.gain] = 0.15
        while tuner.remaining is not None and tuner.remaining > 2 * length + _SHORTEST_WINDOW:
            yield length  # a long `tune` must not be held in memory all at once
        window = yield length if tuner.remaining is None else max(tuner.remaining, 1)
        step, offsets = self._adopt_steps(window)
        self._set_path(step, self.duration, self.jitter)
        # A chain in another mode keeps a step of its own.
        tuner[proposal.log_multiplier] = np.where(offsets < -1, offsets, 0.0)
        tuner[proposal.gain] = 0.0
        tuner[proposal.caution] = np.clip(1 - window["accepted"].mean(), 0.02, 0.15)
