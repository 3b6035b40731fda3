"""Small components where the fit falls furthest short, which is often the end of a thin tail."""

import math
from dataclasses import replace

import numpy as np

from ppmh.graph import Array
from ppmh.proposals.gradient_free.surrogate.student_mixture import Student, factor_of, from_draws

MOST_OUTPOSTS = 10
_WEIGHT = 0.03
_TOLERATED = 1.0  # log excess


def outposts(draws: Array, log_target: Array, log_excess: Array) -> list[Student]:
    """Put a component on the worst served draw, shaped like its neighbours, and repeat.

    No map applies to these components, since it is often what fails there.
    The draws are distinct. The target is scaled so that its usual log excess over the fit is 0.
    """
    count, size = draws.shape
    neighbours, parts = 4 * size + 4, list[Student]()
    if count <= 3 * neighbours:
        return parts
    whole = from_draws(draws, np.ones(count), count, 4)
    while len(parts) < MOST_OUTPOSTS and log_excess.max() > _TOLERATED:
        worst = log_excess.argmax()
        part = replace(whole, centre=draws[worst], weight=_WEIGHT, straightened=False)
        for _ in range(2):  # the second time, nearness is measured along the ridge
            near = np.argpartition(part.distances(draws), neighbours)[:neighbours]
            offsets = (draws[near] - part.centre) / math.sqrt(neighbours)
            part = replace(part, factor=factor_of(np.vstack([offsets, 1e-3 * whole.factor.T])))
        parts.append(part)
        log_excess = -np.logaddexp(-log_excess, part.log_weighted(draws) - log_target)
        log_excess[worst] = 0.0
    return parts
