"""Chooses the transport map and the components that best describe the chains' history."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ppmh.graph import Array
from ppmh.proposals.gradient_free import settings
from ppmh.proposals.gradient_free.history import History
from ppmh.proposals.gradient_free.surrogate import extra_components as extra
from ppmh.proposals.gradient_free.surrogate import student_mixture as students
from ppmh.proposals.gradient_free.surrogate.quadratic_fit import (
    QuadraticFit,
    coefficients,
    fit_quadratic,
)
from ppmh.proposals.gradient_free.surrogate.student_mixture import StudentComponent
from ppmh.proposals.gradient_free.surrogate.transport import TransportMap, candidate_maps


def most_parts(size: int) -> int:
    """Return the most components that a fit can have, with the patch and the defence."""
    local = settings.MOST_TAILS * (size <= settings.FEW) + settings.MOST_MODES
    return settings.MOST_FITTED + 2 + local


@dataclass
class SurrogateFit:
    """A mixture, whose weights need not sum to 1, and the draws that it was fitted to."""

    map: TransportMap
    parts: list[StudentComponent]
    draws: Array
    heights: Array  # the target's log-density at each
    image: tuple[Array, Array]  # `map.forward(draws)`
    map_parameters: int = 0
    is_exact: bool = False  # whether it matched the log-density at every candidate
    gain: float = 0.0  # in mean log-density, over one plain component

    def log_density(self, positions: Array) -> Array:
        mapped, jacobians = self.image if positions is self.draws else self.map.forward(positions)
        terms = [
            x.log_weighted(mapped) + jacobians if x.mapped else x.log_weighted(positions)
            for x in self.parts
        ]
        return students.shares_of(np.array(terms))[1] - math.log(sum(x.weight for x in self.parts))

    def log_ratios(self) -> Array:
        """Return the log of the target's density over this one's, at the draws."""
        return self.heights - self.log_density(self.draws)

    def excess(self, positions: Array, heights: Array) -> tuple[Array, Array]:
        """Return the target's log-density in this one's units, and how much higher it is."""
        log_target = heights - np.median(self.log_ratios())
        return log_target, log_target - self.log_density(positions)

    def fair_log_densities(self, effective: float) -> Array:
        """Return the draws' log-densities, less what fitting to those same draws has gained."""
        parameters = self.map_parameters + len(self.parts) * coefficients(self.draws.shape[1])
        return self.log_density(self.draws) - settings.OPTIMISM * parameters / effective


def fit_surrogate(
    history: History, walk: Array, effective: float, modes: list[extra.VisitedMode], last: bool
) -> SurrogateFit:
    """Fit the history. `walk` factors the random walk's covariance, which needs fewer draws."""
    size, (outermost, tips) = history.size, history.ends()
    draws, heights = history.draws().reshape(-1, size), history.draws("log_density").ravel()
    effective /= 1 + effective / len(draws)  # what thinning leaves
    centre, scale = draws.mean(axis=0), np.linalg.norm(walk, axis=1)
    plain = TransportMap.standardising(centre, scale)
    rough = StudentComponent(np.zeros(size), walk / scale[:, None], students.most_freedom(1))
    fit = SurrogateFit(plain, [rough], draws, heights, plain.forward(draws))
    enough = np.ptp(draws, axis=0).all() and effective > settings.DRAWS_PER_UNKNOWN * (size + 2)
    quadratic = fit_quadratic(history, plain)
    if enough and not (quadratic and quadratic.is_exact):  # a map could only spoil that
        fit = _best_fit(fit, outermost, history.leaders.sum(), effective)
        quadratic = fit_quadratic(history, fit.map) if len(fit.parts) == 1 else None
    if quadratic:
        on_trial = not last and effective < 2 * coefficients(size)
        _blend(fit, quadratic, effective, settings.TRIAL_WEIGHT if on_trial else 0.0)
    # A defensive component (Hesterberg, 1995) bounds the harm of a wrong map.
    fit.parts.append(StudentComponent(centre, walk, settings.TAIL_FREEDOM, settings.DEFENCE, False))
    curved = fit.gain > settings.CURVED
    history.follow(tips if curved and not (last or history.noisy) else tips[:0])
    if enough and not (history.noisy or fit.is_exact):  # with noise, an excess is only luck
        fit.parts.append(extra.patch(fit.image[0], fit.log_ratios(), effective))
        if size <= settings.FEW:
            points, levels = history.distinct()
            fit.parts += extra.tail_components(points, *fit.excess(points, levels), history.tips)
    if modes:
        places = np.array([x.position for x in modes]), np.array([x.log_density for x in modes])
        fit.parts += extra.mode_components(modes, *fit.excess(*places), history.iterations)
    return fit


def _best_fit(rough: SurrogateFit, outermost: Array, chains: int, effective: float) -> SurrogateFit:
    """Choose a map, and add components while they pay."""

    def score(fit: SurrogateFit) -> float:
        mean = np.nan_to_num(fit.fair_log_densities(effective).mean(), nan=-np.inf)
        return float(mean) - settings.COMPONENT_PRICE * len(fit.parts)

    def grown(fit: SurrogateFit) -> SurrogateFit:
        for _ in range(1, settings.MOST_FITTED):
            shares = students.split(fit.image[0], fit.parts, chains)
            try:
                wider = replace(fit, parts=students.fit(fit.image[0], shares, settings.EM_ROUNDS))
            except np.linalg.LinAlgError:
                break
            if score(wider) <= score(fit):
                break
            fit = wider
        return fit

    singles = []
    for map_, parameters in candidate_maps(rough.draws, outermost, effective):
        image = map_.forward(rough.draws)
        parts = students.fit(image[0], np.ones((1, len(rough.draws))), 2)
        singles.append(SurrogateFit(map_, parts, rough.draws, rough.heights, image, parameters))
    best = max(singles, key=score)
    # A map that was fitted across several modes distorts each, so the plain one competes too.
    best = max(map(grown, [best] if best is singles[0] else [best, singles[0]]), key=score)
    return replace(best, gain=score(best) - score(singles[0]))


def _blend(fit: SurrogateFit, quadratic: QuadraticFit, effective: float, least: float) -> None:
    """Give the regression's normal the weight that makes the draws likeliest."""
    own = replace(fit, parts=[quadratic.peak]).log_density(fit.draws)
    first, second = students.shares_of(np.array([own, fit.fair_log_densities(effective)]))[0]
    grid = np.linspace(least, 1, settings.QUANTILES)
    share = grid[np.log(np.outer(grid, first) + np.outer(1 - grid, second)).sum(axis=1).argmax()]
    fit.is_exact = quadratic.is_exact and share >= settings.TRIAL_WEIGHT
    share = 1.0 if fit.is_exact else share
    pairs = (quadratic.peak, share), (fit.parts[0], 1 - share)
    fit.parts = [replace(part, weight=weight) for part, weight in pairs if weight]
