"""A normal distribution from a regression of log-density on position.

Every candidate, accepted or not, says exactly how high the density is at its place. On a nearly
normal posterior that gives the covariance from about as many calls as it has entries, and from
chains that have hardly moved.
"""

import math
from dataclasses import dataclass

import numpy as np

from ppmh.proposals.gradient_free import settings
from ppmh.proposals.gradient_free.history import History
from ppmh.proposals.gradient_free.surrogate import student_mixture as students
from ppmh.proposals.gradient_free.surrogate.student_mixture import StudentComponent
from ppmh.proposals.gradient_free.surrogate.transport import TransportMap


def coefficients(size: int) -> int:
    """Return how many a quadratic has."""
    return (size + 1) * (size + 2) // 2


@dataclass
class QuadraticFit:
    peak: StudentComponent
    is_exact: bool  # whether it matched the log-density at every candidate


def fit_quadratic(history: History, map_: TransportMap) -> QuadraticFit | None:
    """Fit the latest candidates in the mapped coordinates, if there are enough."""
    from scipy.linalg import lapack

    size = history.size
    # The work for products of coordinates grows as the sixth power of their number.
    diagonal = size > settings.MANY
    first, second = np.diag_indices(size) if diagonal else np.triu_indices(size)
    unknowns = 1 + size + len(first)
    rows = math.ceil((2 * unknowns + settings.SPARE_CANDIDATES) / history.leaders.sum())
    heights, points, levels = (
        history.recent[name][history.leaders, -rows:]
        for name in ("candidate_log_density", "candidate", "log_density")
    )
    walls = np.isneginf(heights).mean()
    usable = np.isfinite(heights) & (np.diff(heights, axis=1, prepend=np.nan) != 0)
    # Candidates far below the chains say little about the bulk.
    depths = np.maximum(levels.mean() - heights[usable], 0) / (history.margin + 2 * levels.std())
    roots = 1 / (1 + np.square(depths))
    weights = np.square(roots)
    spare = weights.sum() ** 2 / np.square(weights).sum() - unknowns
    if not spare > 2 * size + 2:
        return None
    points, log_jacobians = map_.forward(points[usable])
    frame = students.from_draws(points, weights, weights.sum(), 2)
    factor = np.diag(np.linalg.norm(frame.factor, axis=1)) if diagonal else frame.factor
    white = students.inverse(factor) @ (points - frame.centre).T
    features = np.vstack([roots, white * roots, (white * roots)[first] * white[second]])
    wanted = (heights[usable] - levels.max() - log_jacobians) * roots
    _, solution, failed = lapack.dposv(features @ features.T, features @ wanted)
    if failed or not np.isfinite(solution).all():
        return None
    squares = np.square(wanted - solution @ features).sum()
    error = math.sqrt(squares / weights.sum() * (1 + unknowns / spare))

    precision = np.zeros((size, size))
    precision[first, second] = -solution[size + 1 :]
    curvatures, axes = np.linalg.eigh(precision + precision.T)
    slopes = axes.T @ solution[1 : size + 1]
    # Curvature that chance could give is not believed, which limits the step to the peak.
    # Nor may it reach far past the points if some met a wall, which it cannot see.
    chance = 2 * error * math.sqrt((1 if diagonal else size) / spare)
    flattest = (np.abs(slopes) + 1 / settings.FURTHEST_PEAK) / settings.FURTHEST_PEAK
    curvatures = np.maximum(curvatures, np.maximum(max(chance, walls), flattest))
    centre = frame.centre + factor @ axes @ (slopes / curvatures)
    factor = students.factor_of((factor @ axes / np.sqrt(curvatures)).T)
    peak = StudentComponent(centre, factor, students.most_freedom(size))
    return QuadraticFit(peak, error < settings.EXACT and not walls)
