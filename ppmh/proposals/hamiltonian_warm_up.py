"""The warm-up of the Hamiltonian proposal: find the bulk, fit the metric, then the path."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from ppmh.graph import Array
from ppmh.proposals.base import Tuner, WarmUp, Window
from ppmh.proposals.mixing import slowest_correlation
from ppmh.proposals.recentre import Probes, recentre

if TYPE_CHECKING:
    from ppmh.proposals.hamiltonian import Hamiltonian

LARGEST_STEP = 1.8
QUARTER_TURN = math.pi / 2
_MOST_APPROACH_WINDOWS = 60
_MOST_PATH_WINDOWS = 8


class HamiltonianWarmUp:
    def __init__(self, proposal: Hamiltonian, tuner: Tuner, probes: Probes) -> None:
        self.proposal, self.tuner, self.probes = proposal, tuner, probes
        self.size = proposal.block.size
        self.noise_level = math.sqrt(self.size / 2)  # of the log-density at equilibrium
        self.leaders = np.ones(tuner.chains, bool)
        self.step, self.duration, self.jitter = 0.5, 0.5, 0.1

    def run(self) -> WarmUp:
        budget = self.tuner.remaining
        self._first_guess()
        yield from self._approach(0 if budget is None else budget // 2)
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
        recentre(tuner, self.probes, self.leaders)
        (gradients,) = tuner.refresh([proposal.gradient])
        starts = [tuner[x].reshape(tuner.chains, -1) for x in proposal.block.coordinates]
        proposal.metric.fit(tuner, np.hstack(starts)[None], gradients[None], correlations=False)

    def _adopt_steps(self, window: Window) -> tuple[float, Array]:
        """Return the step that suits the leading chains, and each chain's log-ratio to it."""
        history = window["log_multiplier"]
        own = history[:, history.shape[1] // 2 :].mean(axis=1)
        typical = np.sort(own[self.leaders])[(self.leaders.sum() - 1) // 2]
        counts = [
            math.ceil(self.duration * (1 + self.jitter * at) / self.step) for at in (-0.5, 0.5)
        ]
        used = min(self.step, 2 * self.duration / sum(counts))
        return min(used * math.exp(max(typical, -300)), LARGEST_STEP), own - typical

    def _follow_leaders(self, window: Window) -> Array:
        """Mark the chains that do not lag, and return every chain's recent log-density."""
        history = window["log_density"]
        levels = history[:, history.shape[1] // 2 :].mean(axis=1)
        middle = np.sort(levels)[len(levels) // 2]
        self.leaders = levels >= middle - 3 * self.noise_level - 3
        return levels

    def _fit(self, window: Window, skip: int = 0, correlations: bool = True) -> None:
        draws, gradients = (window[key][self.leaders, skip:] for key in ("position", "gradient"))
        self.proposal.metric.fit(self.tuner, draws, gradients, correlations)

    def _approach(self, reserve: int) -> WarmUp:
        """Take short paths, refitting often, until no chain's log-density is still rising."""
        tuner, proposal = self.tuner, self.proposal
        length = self._length(max(48, 4 * min(self.size, 100)), 12, 60)
        levels, calm = np.full(tuner.chains, -np.inf), 0
        self._set_path(0.5, 0.9, 0.1)
        for number in range(_MOST_APPROACH_WINDOWS):
            window = yield length
            before, levels = levels, self._follow_leaders(window)
            step, offsets = self._adopt_steps(window)
            self._fit(window, length // 4, proposal.metric.dense or number % 3 == 2)
            if proposal.metric.dense or number % 3 != 2:
                recentre(tuner, self.probes, self.leaders)
            # A new metric changes the best step by an unknown amount, so restart from a sane one.
            step = math.sqrt(step * 0.5) if window["accepted"].mean() > 0.2 else step
            steps = min(2 + number // 2, 16, math.ceil(QUARTER_TURN / step))
            self._set_path(step, 0.9 * steps * step, 0.1)
            tuner[proposal.log_multiplier] = np.where(self.leaders, 0.0, offsets)
            rising = (levels - before > 2 * self.noise_level + 2).any()
            moving = (window["accepted"].mean(axis=1) > 0.2).all()
            calm = calm + 1 if moving and not rising else 0
            patience = 2 if self.leaders.all() else 8
            if calm >= patience or (tuner.remaining is not None and tuner.remaining <= reserve):
                break

    def _refine(self) -> WarmUp:
        """Fit the metric to long paths, then lengthen them until every coordinate mixes."""
        tuner, proposal = self.tuner, self.proposal
        length = self._length(max(400, 8 * min(self.size, 100)), 30, 150)
        if tuner.remaining is not None:
            length = max(1, min(tuner.remaining // 4, 4 * length))
        tuner[proposal.gain] = 0.3
        self._set_path(self.step, min(QUARTER_TURN, 32 * self.step), 0.12)
        stalled, slowest = False, 1.0
        for number in range(_MOST_PATH_WINDOWS):
            window = yield length
            self._follow_leaders(window)
            step, offsets = self._adopt_steps(window)
            slowest, earlier = slowest_correlation(window["position"][self.leaders]), slowest
            # At a hard wall, acceptance depends on the path's length and not on the step.
            stalled = stalled or (
                number > 1 and step < 0.6 * self.step and slowest > earlier - 0.05
            )
            last = number >= 1 and (slowest < 0.6 or stalled)
            last |= tuner.remaining is not None and tuner.remaining < 2 * length
            self._fit(window)
            duration = max(self.duration, QUARTER_TURN)
            if number and not last:
                duration *= min(1.8, 1.1 / math.acos(slowest))
            duration = min(duration, 4 * self.duration * step / self.step if stalled else np.inf)
            duration = min(duration, proposal.most_steps / 2 * step)
            self._set_path(
                step, duration, min(0.7, 0.12 + 0.6 * max(duration / QUARTER_TURN - 1, 0))
            )
            tuner[proposal.log_multiplier] = np.where(offsets < -1, offsets, 0.0)
            if last:
                break
        tuner[proposal.gain] = 0.15
        window = yield length if tuner.remaining is None else max(tuner.remaining, 1)
        step, offsets = self._adopt_steps(window)
        self._set_path(step, self.duration, self.jitter)
        # A chain in another mode keeps a step of its own.
        tuner[proposal.log_multiplier] = np.where(offsets < -1, offsets, 0.0)
        tuner[proposal.gain] = 0.0
        tuner[proposal.caution] = np.clip(1 - window["accepted"].mean(), 0.02, 0.15)
