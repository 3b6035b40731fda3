"""The first moves from a rough start: along one axis at a time, to find each axis's scale."""

import math
from collections.abc import Generator

import numpy as np

from ppmh import math as m
from ppmh.graph import Array, Node, Noise
from ppmh.proposals.adaptation.schedule import Tuner, Window
from ppmh.proposals.base import Block
from ppmh.proposals.gradient_free import settings


class ScaleSearch:
    """Strides that grow while they go well, and turn and shrink when they do not.

    They keep their direction, so they are not reversible: only warm-up uses them.
    """

    def __init__(self, block: Block) -> None:
        self.block, size = block, block.size
        self.active, self.learning = block.setting(False), block.setting(False)
        self.tolerance = block.setting(2.0)  # the fall in log-density that a good stride may cause
        self.axis = block.setting(0, per_chain=True)
        self.strides = block.setting(np.ones(size), per_chain=True)
        self.failed = block.setting(np.zeros(size, bool), per_chain=True)

    def step(self, noise: Noise) -> Node:
        on_axis = self.axis == np.arange(self.block.size)
        return m.where(
            on_axis, self.strides * noise.uniform(settings.BACK_OFF, 1 / settings.BACK_OFF), 0.0
        )

    def learn(self, change: Node) -> dict[Node, Node]:
        """Return the next strides, given the candidate's change in log-density."""
        on_axis = (self.axis == np.arange(self.block.size)) & self.learning
        failed = ~(change > -self.tolerance)
        # On a parabola, this factor would make the change as large as the tolerance.
        ideal = m.where(m.isfinite(change), m.sqrt(self.tolerance / m.abs(change)), 0.0)
        ideal = m.clip(ideal, 1 / settings.STRIDE_FACTOR, settings.STRIDE_FACTOR)
        shrink = m.where(self.failed, m.minimum(ideal, 0.5), settings.BACK_OFF)
        grow = m.maximum(ideal, m.where(change > 0, 2.0, 1 / settings.BACK_OFF))
        factor = m.where(failed, shrink, grow) * m.where(change > 0, 1.0, -1.0)
        return {
            self.strides: m.where(on_axis, self.strides * factor, self.strides),
            self.failed: m.where(on_axis, failed, self.failed),
            self.axis: m.where(self.axis + 1 < self.block.size, self.axis + 1, 0),
        }

    def _listen(self, tuner: Tuner, strides: Array) -> Generator[int, Window, tuple[float, Window]]:
        """Take steps of almost no length, and return the noise that they show."""
        tuner[self.active], tuner[self.learning] = True, False
        tuner[self.strides] = settings.NO_LENGTH * strides
        window = yield settings.LEAST_SWEEPS
        return _noise_level(window["change"]), window

    def run(self, tuner: Tuner) -> Generator[int, Window, tuple[Array, float]]:
        """Return each chain's scale on each axis, and the sd of the log-density's noise."""
        try:
            return (yield from self._sweep(tuner))
        finally:  # also if warm-up is cut short
            tuner[self.active] = tuner[self.learning] = False

    def _sweep(self, tuner: Tuner) -> Generator[int, Window, tuple[Array, float]]:
        size = self.block.size
        start = np.hstack([tuner[x].reshape(tuner.chains, -1) for x in self.block.coordinates])
        strides = settings.FIRST_STRIDE * np.where(start == 0, 1.0, np.abs(start))
        first = strides = strides * tuner.rng.choice([-1.0, 1.0], strides.shape)
        sweeps = settings.MOST_SWEEPS
        if tuner.remaining is not None:
            sweeps = min(sweeps, max(tuner.remaining - 2 * settings.FIRST_WINDOW, 0) // (2 * size))
        if not sweeps:
            return np.abs(strides), 0.0

        noise, window = yield from self._listen(tuner, strides)
        tuner[self.learning], tuner[self.strides] = True, strides
        tuner[self.tolerance] = tolerance = 2 + noise * (2 + min(noise, settings.MOST_NOISE))
        grew, shrank = np.zeros((2, size), bool)
        level = window["log_density"][:, -1]
        for number in range(sweeps):
            before, level = level, (yield size)["log_density"][:, -1]
            earlier, strides = strides, tuner[self.strides].copy()
            factors = np.abs(strides / earlier)
            grew |= (factors > 1).mean(axis=0) >= 0.5
            shrank |= (factors < 1).mean(axis=0) >= 0.5
            steady = (
                np.abs(np.median(np.log(factors), axis=0)) < math.log(settings.STRIDE_FACTOR) / 2
            )
            climbing = (level - before).max() > size + 2 * tolerance
            found = (grew & shrank).all() and steady.mean() > 1 - settings.SLOWEST
            if found and not climbing and number + 1 >= settings.LEAST_SWEEPS:
                break
        if noise:  # it may be less here, or the start may just have been on a bound
            noise, _ = yield from self._listen(tuner, np.maximum(np.abs(strides), np.abs(first)))
        return np.abs(strides) / math.sqrt(2 * tolerance), noise


def _noise_level(changes: Array) -> float:
    """Return the sd of the log-density, from its changes over steps of almost no length."""
    finite = changes[np.isfinite(changes)]
    noise = math.sqrt(np.square(finite).sum() / max(2 * finite.size, 1))
    noise = max(noise, 1 - finite.size / changes.size)  # an estimate can be zero
    return noise if noise > settings.SILENT else 0.0
