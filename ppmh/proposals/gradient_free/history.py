"""What the chains did lately in warm-up, and how much that says about the posterior."""

import math

import numpy as np

from ppmh.graph import Array
from ppmh.proposals.adaptation.schedule import Tuner, Window

_OUTERMOST = 15  # points at each end of each axis
_UNDONE = 0.7  # of a push; the rest leaves the fit's tails on the safe side
_KEPT = 0.6  # the newest share of warm-up that fits use
_MOST_NUMBERS = 1_000_000  # in one record, beyond which it is thinned
FEW = 12  # dimensions, up to which warm-up can afford to trace curved tails
MANY = 64  # dimensions, beyond which warm-up cannot afford to learn much of how they interact


class History:
    """Holds the recent windows, and sets the length of the next."""

    def __init__(self, tuner: Tuner, size: int, noise: float) -> None:
        self.tuner, self.size, self.noisy = tuner, size, noise > 0
        self.length = max(12.0, 3 * size, (40 + 12 * size) / tuner.chains)
        if tuner.remaining is not None:
            self.length = max(min(self.length, tuner.remaining / 8), 12.0)
        # How far a settled chain's log-density wanders.
        self.margin = 2 * math.sqrt(size / 2) + 2 + min(noise, 3.0)
        self.iterations = self.calm = 0  # all, and those since the log-density last rose
        self.recent: Window = {}
        self._every = 1  # iterations per row of `recent`
        self._most_rows = max(_MOST_NUMBERS // (tuner.chains * size), 10 * size, 200)
        self.latest: Window = {}
        self.leaders = np.ones(tuner.chains, bool)
        self._records = np.full(tuner.chains, -np.inf)

    def next_length(self) -> int:
        wanted, remaining = int(self.length), self.tuner.remaining
        return remaining if remaining is not None and remaining < 1.6 * wanted else wanted

    def add(self, window: Window) -> None:
        length = window["position"].shape[1]
        late = window["log_density"][:, length // 2 :]
        levels = np.minimum(late.mean(axis=1), late.max(axis=1))  # a huge mean can round upwards
        rising = (levels > self._records + self.margin).any()
        self._records = np.maximum(self._records, levels)
        self.leaders = late.max(axis=1) >= levels.max() - 2 * self.margin
        self.iterations += length
        self.calm = 0 if rising else self.calm + length
        self.length = min(self.length * (1.1 if rising else 1.4), self._most_rows)
        # The approach to the bulk is forgotten as soon as it is over.
        kept = max(min(int(_KEPT * self.iterations), self.calm), length * 3 // 4, 1)
        self.latest, rows = window, math.ceil(kept / self._every)
        thinning = 2 if rows > 2 * self._most_rows else 1
        for name, new in window.items():
            parts = [self.recent.get(name, new[:, :0]), new[:, :: self._every]]
            self.recent[name] = np.concatenate(parts, axis=1)[:, -rows::thinning]
        self._every *= thinning

    def draws(self, most: int, name: str = "position") -> Array:
        """Return a record of the leading chains as (chain, draw, ...), thinned evenly."""
        positions = self.recent[name]
        every = math.ceil(self.leaders.sum() * positions.shape[1] / most)
        return positions[self.leaders, ::-every][:, ::-1]

    def unpushed(self, most: int) -> Array:
        """Return `draws`, resampled within each chain to undo most of any push into the tails."""
        if not self.recent["lift"].any():
            return self.draws(most)
        positions, count = self.recent["position"][self.leaders], self.draws(most).shape[1]
        totals = np.exp(-_UNDONE * self.recent["lift"][self.leaders]).cumsum(axis=1)
        marks = (np.arange(count) + 0.5) / count
        pairs = zip(positions, totals, strict=True)
        return np.array(
            [chain[np.searchsorted(total, marks * total[-1])] for chain, total in pairs]
        )

    def frontier(self, of_candidates: bool = False) -> tuple[Array, Array]:
        """Return the outermost recent points of fair density, and their log-densities.

        Thinning drops most of them, yet they alone show how a tail goes on.
        """
        if self.size > FEW:
            return np.empty((0, self.size)), np.empty(0)
        recent = {name: values[self.leaders] for name, values in self.recent.items()}
        points = recent["candidate" if of_candidates else "position"].reshape(-1, self.size)
        heights = recent["candidate_log_density" if of_candidates else "log_density"]
        heights, first = np.unique(heights, return_index=True)
        fair = np.isfinite(heights) & (heights > np.median(recent["log_density"]) - 3 * self.margin)
        points, heights = points[first[fair]], heights[fair]
        order = np.argsort(points, axis=0)
        rows = np.unique([order[:_OUTERMOST], order[-_OUTERMOST:]])
        return points[rows], heights[rows]

    def effective_sizes(self, whitening: Array) -> Array:
        """Return how many independent draws the leaders have made, along each whitened axis."""
        draws = self.draws(max(4000, 200 * min(self.size, MANY)))
        chains, length, _ = draws.shape
        batches = max(3, 16 // chains)
        if length < 2 * batches:
            return np.ones(self.size)
        centred = (draws - draws.mean(axis=1, keepdims=True)) @ whitening.T
        variance = np.einsum("cdk,cdk->k", centred, centred) / (chains * length)
        jumps = np.diff(centred, axis=1)
        travel = np.einsum("cdk,cdk->k", jumps, jumps) / (chains * (length - 1))
        each = length // batches
        means = centred[:, : each * batches].reshape(chains, batches, each, -1).mean(axis=2)
        by_batches = each * np.square(means).sum(axis=(0, 1)) / (chains * (batches - 1))
        times = np.maximum(4 * variance / travel - 1, by_batches / variance)
        return np.fmax(chains * length / np.maximum(times, 1.0), 1.0)
