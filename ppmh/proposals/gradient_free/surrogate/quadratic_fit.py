"""A normal distribution, and better links, from a regression of log-density on position.

Every candidate, accepted or not, says exactly how high the density is at its place. On a nearly
normal posterior that gives the covariance from about as many calls as it has entries, and from
chains that have hardly moved.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ppmh.graph import Array
from ppmh.proposals.gradient_free.history import MANY, History
from ppmh.proposals.gradient_free.surrogate.student_mixture import (
    Student,
    factor_of,
    from_draws,
    most_freedom,
)
from ppmh.proposals.gradient_free.surrogate.transport import Straightening

_LARGEST_POLISHED = 24
_MOST_POLISHED = 48  # parameters of the map
_NUDGE = 1e-6


def coefficients(size: int) -> int:
    return (size + 1) * (size + 2) // 2


@dataclass
class Regression:
    map: Straightening
    peak: Student
    error: float  # the sd of the log-density about the fit
    extra: Array  # the coefficients of any further features


class Survey:
    """The latest candidates, standardised, and the log-density at each."""

    def __init__(self, history: History, centre: Array, scale: Array) -> None:
        self.size = size = history.size
        # The work for products of coordinates grows as the sixth power of their number.
        self.diagonal = size > MANY
        self.terms = 2 * size + 1 if self.diagonal else coefficients(size)
        wanted = self.terms * (6 if size < 16 or self.diagonal else 2) + 300
        rows = math.ceil(1.2 * wanted / history.leaders.sum())
        heights, points, levels = (
            history.recent[name][history.leaders, -rows:]
            for name in ("candidate_log_density", "candidate", "log_density")
        )
        usable = np.isfinite(heights) & (np.diff(heights, axis=1, prepend=np.nan) != 0)
        outer, outer_heights = history.frontier(of_candidates=True)
        new = ~np.isin(outer_heights, heights[usable])
        self.points = (np.vstack([points[usable], outer[new]]) - centre) / scale
        self.heights = np.concatenate([heights[usable], outer_heights[new]])
        # Candidates far below the chains say little about the bulk.
        depths = np.maximum(levels.mean() - self.heights, 0) / (history.margin + 2 * levels.std())
        self.weights = 1 / (1 + np.square(depths)) ** 2
        self.walls = float(np.isneginf(heights).mean())

    def is_exact(self, regression: Regression) -> bool:
        return regression.error < 0.02 and self.walls == 0

    def regress(self, map_: Straightening, extra: Array | None = None) -> Regression | None:
        """Fit a quadratic in the straightened coordinates, and any extra rows of features."""
        from scipy.linalg import blas, lapack

        weights, size, count = self.weights, self.size, len(self.weights)
        extra = np.empty((0, count)) if extra is None else extra
        unknowns = self.terms + len(extra)
        spare = weights.sum() ** 2 / np.square(weights).sum() - unknowns
        if not spare > 0.1 * unknowns + 4:
            return None
        points, log_jacobians = map_.forward(self.points)
        design = from_draws(points, weights, weights.sum(), 2)
        if self.diagonal:
            design = Student(design.centre, np.diag(np.linalg.norm(design.factor, axis=1)), 2)
        white, roots = design.whitening @ (points - design.centre).T, np.sqrt(weights)
        features = np.empty((unknowns, count))
        features[0], features[1 : size + 1] = roots, white * roots
        row = size + 1
        for axis in range(size):
            partners = white[axis : axis + 1 if self.diagonal else size]
            np.multiply(partners, features[1 + axis], out=features[row : row + len(partners)])
            row += len(partners)
        features[row:] = extra * roots
        wanted = (self.heights - self.heights.max() - log_jacobians) * roots
        gram = blas.dsyrk(1.0, features.T, trans=1)
        gram[np.diag_indices_from(gram)] *= 1 + 1e-10
        _, solution, failed = lapack.dposv(gram, features @ wanted, overwrite_a=True)
        if failed or not np.isfinite(solution).all():
            return None
        squares = np.square(wanted - solution @ features).sum()
        error = math.sqrt(squares / weights.sum() * (1 + unknowns / spare))

        precision = np.zeros((size, size))
        precision[np.diag_indices(size) if self.diagonal else np.triu_indices(size)] = -solution[
            size + 1 : row
        ]
        curvatures, axes = np.linalg.eigh(precision + precision.T)
        slopes = axes.T @ solution[1 : size + 1]
        # Curvature that chance could give is not believed, which limits the step to the peak.
        # Nor may it reach far past the points if some met a wall, which it cannot see.
        chance = 2 * error * math.sqrt((1 if self.diagonal else size) / spare)
        doubt = max(chance, min(0.5, 5 * self.walls), 1e-4)
        curvatures = np.maximum(curvatures, np.maximum(doubt, np.abs(slopes) / 100))
        centre = design.centre + design.factor @ axes @ (slopes / curvatures)
        factor = factor_of((design.factor @ axes / np.sqrt(curvatures)).T)
        return Regression(map_, Student(centre, factor, most_freedom(size)), error, solution[row:])

    def polished(self, first: Regression) -> Regression:
        """Improve the map's links by Gauss-Newton steps.

        A bend that was fitted to a few hundred draws misses the ridge just beyond them.
        """
        entries, best = list(_entries(first.map))[:_MOST_POLISHED], first
        for _ in range(5 if entries and self.size <= _LARGEST_POLISHED else 0):
            base = self._log_normal(best.map, best.peak)
            nudged = (_changed(best.map, [entry], [_NUDGE]) for entry in entries)
            slopes = np.array([self._log_normal(each, best.peak) - base for each in nudged])
            step = self.regress(best.map, slopes / _NUDGE)
            better = step and self.regress(_changed(best.map, entries, step.extra.tolist()))
            if not better or better.error > 0.9 * best.error:
                break
            best = better
            if best.error < 0.001:
                break
        return best

    def _log_normal(self, map_: Straightening, peak: Student) -> Array:
        straight, log_jacobians = map_.forward(self.points)
        return log_jacobians - 0.5 * peak.distances(straight)


Entry = tuple[str, int, int]


def _entries(map_: Straightening) -> Iterator[Entry]:
    """Yield the links, then the directions of the bends' parents."""
    for name in ("bends", "funnels"):
        yield from ((name, parent, child) for parent, child in np.argwhere(getattr(map_, name)))
    for parent in np.flatnonzero(map_.bent.any(axis=1)).tolist():
        yield from (("turn", row, parent) for row in range(len(map_.turn)) if row != parent)


def _changed(map_: Straightening, entries: list[Entry], amounts: list[float]) -> Straightening:
    new = {
        "bends": map_.bends.copy(),
        "funnels": map_.funnels.copy(),
        "turn": np.eye(len(map_.turn)),
    }
    for (name, row, column), amount in zip(entries, amounts, strict=True):
        new[name][row, column] += amount
    return replace(map_, bends=new["bends"], funnels=new["funnels"]).turned(new["turn"])
