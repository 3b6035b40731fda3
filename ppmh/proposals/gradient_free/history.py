"""What the chains did lately in warm-up, and how much that says about the posterior."""

import math

import numpy as np

from ppmh.graph import Array
from ppmh.proposals.adaptation import statistics
from ppmh.proposals.adaptation.schedule import Tuner, Window
from ppmh.proposals.gradient_free import settings


class History:
    """Holds the recent windows, and sets the length of the next."""

    def __init__(self, tuner: Tuner, size: int, noise: float) -> None:
        self.tuner, self.size, self.noisy = tuner, size, noise > 0
        self.length: float = settings.FIRST_WINDOW * max(1, (size + 2) / min(tuner.chains, 4))
        if tuner.remaining is not None:  # a short warm-up still has several refits
            self.length = max(min(self.length, tuner.remaining / 8), settings.FIRST_WINDOW)
        self.margin = statistics.level_margin(size) + min(noise, settings.MOST_NOISE)
        self.iterations = self.calm = 0  # all, and those since the log-density last rose
        self.recent: Window = {}
        self._every = 1  # iterations per row of `recent`
        self._most_rows = max(settings.MOST_NUMBERS // (tuner.chains * size), int(2 * self.length))
        self.latest: Window = {}
        self.leaders = np.ones(tuner.chains, bool)
        self.tips = np.empty((0, size))  # ends of a thin tail that chains are still extending
        self._ends, self._advanced = np.full((2, 2 * size), -np.inf)  # how far, and when
        self._records = np.full(tuner.chains, -np.inf)

    def next_length(self) -> int:
        wanted, remaining = int(self.length), self.tuner.remaining
        return remaining if remaining and remaining < settings.GROWTH * wanted else wanted

    def follow(self, tips: Array) -> None:
        """Keep windows short, and warm-up going, while there are tips."""
        self.tips = tips
        if len(tips):
            short = settings.FIRST_WINDOW + settings.SPREADING_CALLS / self.tuner.chains
            self.length = min(self.length, short)

    def add(self, window: Window) -> None:
        length = window["position"].shape[1]
        levels = statistics.chain_levels(window["log_density"])
        rising = (levels > self._records + self.margin).any()
        self._records = np.maximum(self._records, levels)
        self.leaders = statistics.leading_chains(window["log_density"], self.margin)
        self.iterations += length
        self.calm = 0 if rising else self.calm + length
        self.length = min(self.length * (1 if rising else settings.GROWTH), self._most_rows)
        # The approach to the bulk is forgotten as soon as it is over.
        kept = max(min(settings.KEPT * self.iterations, self.calm), settings.KEPT * length)
        self.latest, rows = window, math.ceil(kept / self._every)
        thinning = 2 if rows > 2 * self._most_rows else 1
        for name, new in window.items():
            parts = [self.recent.get(name, new[:, :0]), new[:, :: self._every]]
            self.recent[name] = np.concatenate(parts, axis=1)[:, -rows::thinning]
        self._every *= thinning

    def ends(self) -> tuple[Array, Array]:
        """Return the outermost recent draws, and the tips that still advance at a high density.

        Chains follow a thin, curved tail only a little beyond the fit, so it takes many refits.
        """
        if self.size > settings.FEW:
            return self.tips, self.tips
        points, heights = self.distinct()
        both = np.hstack([points, -points])
        further = both.max(axis=0) > self._ends + settings.ADVANCE * both.std(axis=0)
        self._ends[further], self._advanced[further] = both.max(axis=0)[further], self.iterations
        rows = np.argsort(both, axis=0)[-settings.OUTERMOST :]
        high = heights[rows].mean(axis=0) > self.draws("log_density").mean() - settings.TAIL_DROP
        tips = rows[-1, high & (self._advanced > settings.LATELY * self.iterations)]
        return points[np.unique(rows)], points[np.unique(tips)]

    def draws(self, name: str = "position") -> Array:
        """Return a record of the leading chains as (chain, draw, ...), thinned evenly."""
        positions, (least, each) = self.recent[name], settings.FIT_ROWS
        most = max(least, each * min(self.size, settings.MANY))
        every = math.ceil(self.leaders.sum() * positions.shape[1] / most)
        return positions[self.leaders, ::-every][:, ::-1]

    def distinct(self) -> tuple[Array, Array]:
        """Return the leading chains' recent positions without repeats, and their log-densities."""
        heights = self.recent["log_density"][self.leaders]
        new = np.diff(heights, prepend=np.nan) != 0
        return self.recent["position"][self.leaders][new], heights[new]
