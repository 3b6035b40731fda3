"""Distributions of known density that cover some points, and stay within their range."""

import numpy as np

from ppmh.graph import Array

_BINS = 32
_WORTH_ROTATING = 30.0  # the condition number of the correlations


class EmpiricalDensity:
    """The very points that were seen, which respects any constraint on whole numbers."""

    def __init__(self, points: Array) -> None:
        self.points = points + 0.0  # -0.0 and 0.0 must be the same bytes
        self._counts: dict[bytes, int] = {}
        for point in self.points:
            self._counts[point.tobytes()] = self._counts.get(point.tobytes(), 0) + 1

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        return rng.choice(self.points, count)

    def log_density(self, rows: Array) -> Array:
        return np.log([self._counts.get(row.tobytes(), 0) for row in rows + 0.0])


class _WholeNumbers:
    """One element's values: exactly those seen if they are few, or else runs between them."""

    def __init__(self, values: Array) -> None:
        self.starts, counts = np.unique(values, return_counts=True)
        self.widths = np.ones(len(counts))
        if len(counts) > _BINS:
            self.starts = np.unique(np.quantile(values, np.arange(_BINS) / _BINS, method="lower"))
            self.widths = np.diff(self.starts, append=values.max() + 1)
            counts = np.bincount(np.searchsorted(self.starts, values, side="right") - 1)
        self.shares = counts / counts.sum()

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        runs = rng.choice(len(self.shares), count, p=self.shares)
        return self.starts[runs] + np.floor(self.widths[runs] * rng.random(count))

    def log_density(self, values: Array) -> Array:
        runs = (np.searchsorted(self.starts, values, side="right") - 1).clip(0)
        offsets = values - self.starts[runs]
        within = (offsets >= 0) & (offsets < self.widths[runs]) & (offsets == np.rint(offsets))
        return np.where(within, np.log(self.shares / self.widths)[runs], -np.inf)


class HistogramDensity:
    """Independent histograms along axes that span the points, such as those of a simplex."""

    def __init__(self, points: Array) -> None:
        self.lower, self.upper = points.min(axis=0), points.max(axis=0)
        self.whole = (points == np.rint(points)).all(axis=0) | (self.lower == self.upper)
        self.columns = {j: _WholeNumbers(points[:, j]) for j in np.flatnonzero(self.whole)}
        reals = points[:, ~self.whole]
        self.origin, self.axes = np.zeros(reals.shape[1]), np.eye(reals.shape[1])
        self.inverse = self.axes
        if reals.shape[1] > 1:
            spread = reals.std(axis=0)
            _, sizes, axes = np.linalg.svd((reals - reals.mean(axis=0)) / spread, False)
            if sizes[0] ** 2 > _WORTH_ROTATING * sizes[-1] ** 2:
                axes = axes[sizes > 1e-7 * sizes[0]]
                self.origin, self.axes = reals.mean(axis=0), axes * spread
                self.inverse = (axes / spread).T
        levels = np.linspace(0, 1, _BINS + 1)
        along = (reals - self.origin) @ self.inverse
        self.edges = [np.unique(np.quantile(x, levels, method="nearest")) for x in along.T]

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        """Return up to `count` rows; fewer only if the range holds little of the histograms."""
        rows = np.empty((0, len(self.whole)))
        for _ in range(20):
            more = np.empty((count, len(self.whole)))
            for j, column in self.columns.items():
                more[:, j] = column.draw(rng, count)
            along = [np.interp(rng.random(count), np.linspace(0, 1, len(e)), e) for e in self.edges]
            more[:, ~self.whole] = self.origin + np.reshape(along, (-1, count)).T @ self.axes
            rows = np.vstack([rows, more[self._inside(more)]])
            if len(rows) >= count:
                break
        return rows[:count]

    def _inside(self, rows: Array) -> Array:
        return ((rows >= self.lower) & (rows <= self.upper)).all(axis=1)

    def log_density(self, rows: Array) -> Array:
        total = np.where(self._inside(rows), 0.0, -np.inf)
        for j, column in self.columns.items():
            total += column.log_density(rows[:, j])
        offsets = rows[:, ~self.whole] - self.origin
        along = offsets @ self.inverse
        widths = (self.upper - self.lower)[~self.whole]
        total[(np.abs(along @ self.axes - offsets) > 1e-5 * widths).any(axis=1)] = -np.inf
        for x, edges in zip(along.T, self.edges, strict=True):
            bins = (np.searchsorted(edges, x) - 1).clip(0, len(edges) - 2)
            within = (x >= edges[0]) & (x <= edges[-1])
            total += np.where(within, -np.log(np.diff(edges))[bins], -np.inf)
        return total


def covering(points: Array, others: Array) -> HistogramDensity | EmpiricalDensity:
    """Return a distribution over `points` that `others`, drawn like them, often fall into."""
    if (points == np.rint(points)).all():
        visited = EmpiricalDensity(points)
        if np.isfinite(visited.log_density(others)).sum() > 0.2 * len(others):
            return visited
    return HistogramDensity(points)
