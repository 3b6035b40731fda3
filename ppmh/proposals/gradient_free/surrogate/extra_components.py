"""Components for the places that the main fit serves badly, where chains would stick.

The excess at a place is the log of the target's density over the fit's, less its median.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from ppmh.graph import Array
from ppmh.proposals.gradient_free import settings
from ppmh.proposals.gradient_free.history import History
from ppmh.proposals.gradient_free.surrogate import student_mixture as students
from ppmh.proposals.gradient_free.surrogate.student_mixture import StudentComponent


def _unmapped(centre: Array, rows: Array) -> StudentComponent:
    """The transport map does not apply to these, since it is often what fails there."""
    factor = students.factor_of(rows)
    return StudentComponent(centre, factor, settings.TAIL_FREEDOM, settings.LOCAL_WEIGHT, False)


@dataclass
class VisitedMode:
    """Where one chain was in one window, kept so that a fit to later draws cannot lose a mode."""

    component: StudentComponent
    position: Array  # its last
    log_density: float
    iteration: int


def visited_modes(history: History, walk: Array) -> list[VisitedMode]:
    """Return the places of the latest window. `walk` factors the random walk's covariance."""
    if history.size > settings.MANY:
        return []
    found, latest = [], history.latest
    for chain, positions in enumerate(latest["position"]):
        height, log_scale = latest["log_density"][chain, -1], latest["log_scale"][chain, -1]
        draws = positions[len(positions) // 2 :]
        spread = (draws - draws.mean(axis=0)) / math.sqrt(len(draws))
        step = walk.T * np.exp(log_scale) * math.sqrt(history.size) / 2
        part = _unmapped(draws.mean(axis=0), np.vstack([spread, step]))
        found.append(VisitedMode(part, draws[-1].copy(), height, history.iterations))
    return found


def mode_components(
    modes: list[VisitedMode], log_target: Array, excess: Array, now: int
) -> list[StudentComponent]:
    """Cover the newest places of high excess, so that the accept rule weighs each mode."""
    places, parts = np.array([mode.position for mode in modes]), list[StudentComponent]()
    for at, mode in enumerate(modes):
        if excess[at] > settings.MODE_EXCESS and len(parts) < settings.MOST_MODES:
            own = log_target - mode.component.log_weighted(places)
            if mode.iteration == now or own[at] > -settings.NEGLIGIBLE:
                parts.append(mode.component)
                served = own < own[at] + settings.MODE_EXCESS + places.shape[1]
                excess = np.where(served, -np.inf, excess)
    return parts


def tail_components(
    draws: Array, log_target: Array, excess: Array, tips: Array
) -> list[StudentComponent]:
    """Put a component on each tip, then on the worst served draw, again and again.

    Each is shaped like its neighbours, as in the incremental mixture of Raftery and Bao (2010).
    """
    count, size = draws.shape
    neighbours, parts = settings.NEIGHBOURS * (size + 1), list[StudentComponent]()
    whole = _unmapped(draws[0], (draws - draws.mean(axis=0)) / math.sqrt(count))
    for k in range(settings.MOST_TAILS if count > 2 * neighbours else 0):
        if k >= len(tips) and not excess.max() > settings.TOLERATED_EXCESS:
            break
        part = replace(whole, centre=tips[k] if k < len(tips) else draws[excess.argmax()])
        for _ in range(2):  # the second time, nearness is measured along the ridge
            near = np.argpartition(part.distances(draws), (0, neighbours))[:neighbours]
            part = _unmapped(part.centre, (draws[near] - part.centre) / math.sqrt(neighbours))
        parts.append(part)
        excess = -np.logaddexp(-excess, part.log_weighted(draws) - log_target)
        excess[near[0]] = 0.0
    return parts


def patch(mapped: Array, log_ratios: Array, effective: float) -> StudentComponent:
    """Fit the draws again, weighted by as high a power of target over fit as leaves enough."""
    needed = min(settings.DRAWS_PER_UNKNOWN * (mapped.shape[1] + 2) / effective, 0.5)
    weights = np.exp(log_ratios - log_ratios.max()) + settings.JITTER
    while weights.mean() ** 2 < needed * np.square(weights).mean():
        weights = np.sqrt(weights)
    part = students.from_draws(mapped, weights, weights.sum(), settings.TAIL_FREEDOM)
    return replace(part, weight=settings.PATCH)
