"""A normal distribution from a regression of log-density on position.

Every candidate, accepted or not, says exactly how high the density is at its place. On a nearly
normal posterior that gives the covariance from about as many calls as it has entries, and from
chains that have hardly moved.
"""

import math

import numpy as np

from ppmh.graph import Array
from ppmh.proposals.fitting.students import Student, from_draws, most_freedom

LARGEST_SIZE = 64  # the work grows as the sixth power


def coefficients(size: int) -> int:
    return (size + 1) * (size + 2) // 2


def regressed(points: Array, heights: Array, weights: Array, walls: float) -> Student | None:
    """Return the distribution whose log-density best matches these heights, if any is near.

    `walls` is the share of candidates that had no density. The regression cannot see what stopped
    them, so the more there were, the less it may reach beyond the points.
    """
    from scipy.linalg import blas, lapack

    count, size = points.shape
    spare = weights.sum() ** 2 / np.square(weights).sum() - coefficients(size)
    if spare < 0.1 * coefficients(size) + 4:
        return None
    design = from_draws(points, weights, weights.sum(), 2)
    white = design.whitening @ (points - design.centre).T
    roots, upper = np.sqrt(weights), np.triu_indices(size)
    features = np.empty((coefficients(size), count))
    features[0], features[1 : size + 1] = roots, white * roots
    row = size + 1
    for axis in range(size):
        np.multiply(white[axis:], features[1 + axis], out=features[row : row + size - axis])
        row += size - axis
    wanted = (heights - heights.max()) * roots
    gram = blas.dsyrk(1.0, features.T, trans=1)
    gram[np.diag_indices_from(gram)] *= 1 + 1e-11
    _, solution, failed = lapack.dposv(gram, features @ wanted, overwrite_a=True)
    if failed or not np.isfinite(solution).all():
        return None
    error = math.sqrt(np.square(wanted - solution @ features).sum() / weights.sum() * count / spare)

    precision = np.zeros((size, size))
    precision[upper] = -solution[size + 1 :]
    curvatures, axes = np.linalg.eigh(precision + precision.T)
    # Curvature that chance could give is not believed, which also limits the step to the peak.
    doubt = max(2 * error * math.sqrt(size / spare), min(0.5, 5 * walls), 1e-4)
    slopes = axes.T @ solution[1 : size + 1]
    curvatures = np.maximum(curvatures, np.maximum(doubt, np.abs(slopes) / 100))
    centre = design.centre + design.factor @ axes @ (slopes / curvatures)
    triangle = np.linalg.qr((design.factor @ axes / np.sqrt(curvatures)).T, mode="r").T
    return Student(centre, triangle * np.sign(np.diag(triangle)), most_freedom(size))
