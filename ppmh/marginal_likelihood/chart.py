"""Scores: real coordinates in which each element of the posterior is near a standard normal.

An integer gets the interval of scores that has its probability, so that one continuous
reference serves all unknowns.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from ppmh.graph import Array
from ppmh.graph.elementwise import LOG_ROOT_TWO_PI
from ppmh.proposals.gradient_free import settings
from ppmh.proposals.gradient_free.surrogate.transport import best_warps, warp_offset
from ppmh.proposals.jumps.modes import wrapped

_MOST_CELLS = 32  # of an integer; with more values, neighbours share a cell
_ARCS = 16  # of a circle, of which the emptiest takes the cut
_COLUMNS = 256  # whose warps are compared at once


class _Cells:
    """A density for one integer plus uniform noise, which is level within each cell."""

    def __init__(self, values: Array) -> None:
        from scipy.special import ndtr

        seen = np.unique(values)
        if len(seen) > _MOST_CELLS:
            seen = np.quantile(values, ndtr(np.linspace(-4, 4, _MOST_CELLS // 2)), method="nearest")
        self.edges = np.union1d(seen - 0.5, seen + 0.5)
        counts = np.histogram(values, self.edges)[0] + 0.1
        self.shares = np.append(0.0, np.cumsum(counts) / counts.sum())
        self.log_densities = np.log(np.diff(self.shares) / np.diff(self.edges))

    def scores(self, values: Array, noise: Array) -> Array:
        from scipy.special import ndtri

        return ndtri(np.interp(values + noise - 0.5, self.edges, self.shares, np.nan, np.nan))

    def values(self, scores: Array) -> tuple[Array, Array]:
        from scipy.special import ndtr

        shares = ndtr(scores)
        cells = np.searchsorted(self.shares[1:-1], shares)
        values = np.rint(np.interp(shares, self.shares, self.edges))
        return values, -0.5 * np.square(scores) - LOG_ROOT_TWO_PI - self.log_densities[cells]


@dataclass(frozen=True)
class Chart:
    """The map from scores to the integrand's vectors. It covers only the draws' surroundings."""

    periodic: Array
    lowest: Array
    highest: Array
    anchor: Array
    bent: Array  # the indices of the coordinates that are warped
    bends: Array
    cells: list[_Cells]

    @classmethod
    def around(cls, vectors: Array, periodic: Array) -> "Chart":
        """Return a chart that leaves the real coordinates their shape."""
        reals = vectors[:, : len(periodic)]
        # Further points could only upset a simulator.
        reach = settings.REACH * np.ptp(reals, axis=0)
        lowest, highest = reals.min(axis=0) - reach, reals.max(axis=0) + reach
        for axis in np.flatnonzero(periodic):
            counts, edges = np.histogram(reals[:, axis], _ARCS, (-math.pi, math.pi))
            crowding = sum(
                np.roll(counts, k) * 0.5 ** abs(k) for k in range(-_ARCS // 2, _ARCS // 2)
            )
            cut = edges[np.argmin(crowding)] + math.pi / _ARCS
            lowest[axis], highest[axis] = cut, cut + math.tau
        cells = list(map(_Cells, vectors[:, len(periodic) :].T))
        anchor = np.where(periodic, lowest + math.pi, reals.mean(axis=0))
        return cls(periodic, lowest, highest, anchor, np.zeros(0, int), np.zeros(0), cells)

    def straightened(self, scores: Array, effective: float) -> "Chart":
        """Return a chart that also takes out the skew and the tails of these scores."""
        reals = scores[:, : len(self.periodic)]
        groups = np.array_split(reals, reals.shape[1] // _COLUMNS + 1, axis=1)
        fits = zip(*(best_warps(group, effective) for group in groups), strict=True)
        anchor, bends, is_bent = map(np.concatenate, fits)
        anchor = self.anchor + np.where(is_bent, anchor, 0.0)
        return replace(self, anchor=anchor, bent=np.flatnonzero(is_bent), bends=bends[is_bent])

    def scores(self, vectors: Array, noise: Array) -> Array:
        """`noise` is uniform, for each integer. Scores are NaN beyond the chart."""
        size, middle = len(self.periodic), (self.lowest + self.highest) / 2
        reals = vectors[:, :size]
        reals = np.where(self.periodic, middle + wrapped(reals - middle, self.periodic), reals)
        scores = np.where(
            (reals > self.lowest) & (reals < self.highest), reals - self.anchor, np.nan
        )
        scores[:, self.bent] = warp_offset(scores[:, self.bent], self.bends, np)[0]
        columns = zip(self.cells, vectors[:, size:].T, noise.T, strict=True)
        return np.column_stack([scores, *(cells.scores(x, u) for cells, x, u in columns)])

    def vectors(self, scores: Array) -> tuple[Array, Array]:
        """Return the vectors and the log-Jacobian, which is -inf beyond the chart."""
        size, vectors = len(self.periodic), scores.copy()
        vectors[:, self.bent], log_slopes = warp_offset(scores[:, self.bent], -self.bends, np)
        reals = vectors[:, :size]
        reals += self.anchor
        log_jacobian = log_slopes.sum(axis=1)
        for axis, cells in enumerate(self.cells, size):
            vectors[:, axis], log_slope = cells.values(scores[:, axis])
            log_jacobian += log_slope
        within = ((reals > self.lowest) & (reals < self.highest)).all(axis=1)
        return vectors, np.where(within & np.isfinite(log_jacobian), log_jacobian, -np.inf)

    def pulled(self, scores: Array, slopes: Array) -> Array:
        """Return the gradient in the scores, Jacobian included, from that in the reals."""
        result = np.hstack([slopes, -scores[:, len(self.periodic) :]])
        size, is_sinh = np.abs(self.bends), self.bends > 0
        w = size * scores[:, self.bent]
        stretch = np.where(is_sinh, np.cosh(w), 1 / np.hypot(1, w))
        own = size * np.where(is_sinh, np.tanh(w), -w / (1 + w * w))
        result[:, self.bent] = stretch * slopes[:, self.bent] + own
        return result
