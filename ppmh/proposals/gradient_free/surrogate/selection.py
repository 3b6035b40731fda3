"""Chooses the map and the components that best describe the chains' history."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from ppmh.graph import Array
from ppmh.proposals.gradient_free.history import FEW, History
from ppmh.proposals.gradient_free.surrogate import student_mixture as students
from ppmh.proposals.gradient_free.surrogate import transport as straightening
from ppmh.proposals.gradient_free.surrogate.quadratic_fit import Survey, coefficients
from ppmh.proposals.gradient_free.surrogate.student_mixture import Fit, Student
from ppmh.proposals.gradient_free.surrogate.tail_components import MOST_OUTPOSTS, outposts
from ppmh.proposals.gradient_free.surrogate.transport import Straightening
from ppmh.proposals.gradient_free.surrogate.visited_modes import Landmark

_MOST_LANDMARKS = 3
_MOST_SEARCHED = 10_000  # draws, for places that the fit misses
_DEFENCE = 0.04  # the weight of a wide component that no map distorts
_HALO = 0.1  # that of a heavy-tailed one around a ridge, which the map leaves little by little
_CURVED = 0.15  # a gain in mean log-density
_PATCH = 0.12  # that of a component where the others fall short


def most_parts(size: int) -> int:
    """Return the most components that a description can have."""
    return students.MOST_FITTED + _MOST_LANDMARKS + 4 + (MOST_OUTPOSTS if size <= FEW else 0)


@dataclass
class Description:
    """A mixture for `(position - centre) / scale`."""

    centre: Array
    scale: Array
    map: Straightening
    main: list[Student]
    fitted: list[Student]  # those that came from EM, which the next fit starts from
    guards: list[Student] = field(default_factory=list)
    is_exact: bool = False  # whether its normal matched the log-density at every candidate
    is_curved: bool = False  # whether bends or further components gain much

    @property
    def is_final(self) -> bool:
        """An exact fit needs no more draws, unless it has links, which hold only near them."""
        return self.is_exact and not self.map.depth

    @property
    def may_miss_tails(self) -> bool:
        """Whether it follows a curved shape, which may go on unlike it beyond the draws."""
        return self.is_curved and not self.is_exact

    @property
    def parts(self) -> list[Student]:
        parts = self.main + self.guards
        total = sum(part.weight for part in parts)
        return [replace(part, weight=part.weight / total) for part in parts]

    def standardised(self, positions: Array) -> Array:
        return (positions.reshape(-1, len(self.centre)) - self.centre) / self.scale

    def log_density(self, positions: Array) -> Array:
        draws = self.standardised(positions)
        straight, log_jacobians = self.map.forward(draws)
        terms = [
            part.log_weighted(straight) + log_jacobians
            if part.straightened
            else part.log_weighted(draws)
            for part in self.parts
        ]
        return students.shares_of(np.array(terms))[1]

    def log_excess(self, history: History, rows: int = 1000) -> Array:
        """Return the log of the target's density over this one's, at recent draws."""
        return history.draws(rows, "log_density").ravel() - self.log_density(history.draws(rows))


@dataclass
class _Option:
    map: Straightening
    straight: Array
    log_jacobians: Array
    map_parameters: int
    fit: Fit

    def log_densities(self, effective: float) -> Array:
        """Return the draws' log-densities, less what fitting to those same draws has gained."""
        optimism = (1.3 * self.fit.parameters + 2 * self.map_parameters) / effective
        return self.fit.log_densities + self.log_jacobians - optimism

    def score(self, effective: float) -> float:
        # Each component costs time in every transition, so it must earn a little more.
        score = self.log_densities(effective).mean() - 0.01 * len(self.fit.parts)
        return float(score) if np.isfinite(score) else -np.inf


def describe(
    history: History, walk: Array, effective: float, earlier: Description | None, last: bool
) -> Description:
    """Fit the history. `walk` factors the random walk's covariance, which needs fewer draws."""
    size = history.size
    rows = int(min(2000 + 100 * min(size, 50), 200 + 3 * effective))
    chains = history.unpushed(rows)
    positions = chains.reshape(-1, size)
    centre = positions.mean(axis=0)
    scale = np.maximum(positions.std(axis=0), 0.1 * np.sqrt(np.square(walk).sum(axis=1)))
    draws = (positions - centre) / scale
    effective /= 1 + effective / len(draws)  # what thinning leaves
    moved = draws.std(axis=0).all()
    enough = moved and effective > 3 * size + 8

    survey = Survey(history, centre, scale)
    if enough:
        frontier = (history.frontier()[0] - centre) / scale
        maps = straightening.candidates(draws, -centre / scale, effective, frontier)
        singles = [_single(*each, draws) for each in maps]
        labels = _labels(earlier, positions) if earlier and len(earlier.fitted) > 1 else None
        best = _best_option(singles, draws, effective, labels, len(chains))
    else:
        best = _rough_option(Straightening.identity(size), walk / scale[:, None], draws)
    regression = survey.regress(best.map) if len(best.fit.parts) == 1 else None

    # Long before the draws show skew, the log-density shows whether logarithms suit it.
    early = regression and moved and effective < coefficients(size)
    if early and (logs := straightening.logarithms(draws, -centre / scale)):
        logged = survey.regress(logs)
        if logged and regression and logged.error < 0.7 * regression.error:
            correlations = walk / np.linalg.norm(walk, axis=1, keepdims=True)
            best = _single(logs, 0, draws) if enough else _rough_option(logs, correlations, draws)
            regression = logged
    if regression and (polished := survey.polished(regression)) is not regression:
        other = _single(polished.map, best.map_parameters, draws)
        allowance = 2 * best.map_parameters / effective + 0.02  # for the draws' mild objection
        if other.score(effective) > best.score(effective) - allowance:
            best, regression = other, polished
    found = Description(centre, scale, best.map, [], best.fit.parts)
    if enough and size > 1:
        straight = [each for each in singles if not each.map.bent.any()]
        straight.append(_single(Straightening.identity(size), 0, draws))
        gain = best.score(effective) - max(each.score(effective) for each in straight)
        found.is_curved = gain > _CURVED + 3 * size / effective

    share = 0.0
    if regression:
        own = regression.peak.log_weighted(best.straight) + best.log_jacobians
        share = _best_share(own, best.log_densities(effective))
        # Chains that have not yet spread cannot vouch for it, so it is given a trial.
        on_trial = not last and effective < 2 * coefficients(size) + 20
        found.is_exact = survey.is_exact(regression) and (on_trial or share > 0.3)
        share = 1.0 if found.is_exact else min(max(share, 0.3), 0.9) if on_trial else share
        found.main += [replace(regression.peak, weight=share)] if share > 0.05 else []
    for part in found.fitted if share < 0.95 else []:
        doubt = math.sqrt(1 + min(1.0, (size + 4) / (effective * part.weight)) / math.sqrt(size))
        found.main.append(
            replace(part, weight=part.weight * (1 - share), factor=part.factor * doubt)
        )
    if found.may_miss_tails:
        chief = max(found.main, key=lambda part: part.weight)
        found.main.append(replace(chief, weight=_HALO, freedom=2, factor=1.5 * chief.factor))
    found = kept(found, history, walk)
    if enough and not (history.noisy or found.is_exact):
        found.main += _patch(best.straight, found.log_excess(history, rows), effective)
        found.main += _outposts(found, history) if 1 < size <= FEW else []
    return found


def _outposts(found: Description, history: History) -> list[Student]:
    heights = history.draws(_MOST_SEARCHED, "log_density").ravel()
    excess = found.log_excess(history, _MOST_SEARCHED)
    usual, new = np.median(excess), np.diff(heights, prepend=np.nan) != 0
    draws = found.standardised(history.draws(_MOST_SEARCHED))[new]
    return outposts(draws, heights[new] - usual, excess[new] - usual)


def still_holds(found: Description, history: History) -> bool:
    """Return whether an exact fit also matches the log-density where chains have gone since."""
    if found.is_final or not found.is_exact:
        return found.is_exact
    survey = Survey(history, found.centre, found.scale)
    regression = survey.regress(found.map)
    return regression is not None and survey.is_exact(regression)


def kept(found: Description, history: History, walk: Array) -> Description:
    """Return the same fit, with a defence that suits the chains as they are now."""
    centre = found.standardised(history.draws(500)).mean(axis=0)
    factor = walk / found.scale[:, None]
    weight = _DEFENCE if found.is_exact else 2 * _DEFENCE
    defence = Student(centre, 1.1 * factor, 4, weight, straightened=False)
    return replace(found, guards=[defence])


def covering(
    found: Description, landmarks: list[Landmark], current: int, usual: float
) -> Description:
    """Add components at landmarks whose log excess is far above the `usual`.

    The accept rule can then move chains in and out, as often as the mass there requires. The
    first `current` landmarks have chains at them; the rest count only if they may hold mass.
    """
    if not landmarks:
        return found
    places = np.array([each.draws[-1] for each in landmarks])
    heights = np.array([each.log_density for each in landmarks])
    excess, added = heights - found.log_density(places), 0
    for at, landmark in enumerate(landmarks):
        if excess[at] > usual + 3 and added < _MOST_LANDMARKS:
            part = landmark.component(found.centre, found.scale)
            own = heights - part.log_weighted(found.standardised(places))
            if at < current or own[at] > usual - 10:
                found = replace(found, guards=[*found.guards, part])
                excess[own < own[at] + 5 + len(found.centre)] = -np.inf  # it serves these too
                added += 1
    return found


def _patch(straight: Array, log_excess: Array, effective: float) -> list[Student]:
    """Return a component on the draws where the target most exceeds the fit, and chains stick."""
    size = straight.shape[1]
    middle, top = np.quantile(log_excess, [0.5, 0.995])
    if not 0.5 < top - middle < np.inf:
        return []
    for power in (2.0, 1.4, 1.0, 0.7, 0.5):
        weights = np.exp(power * np.minimum(log_excess - top, 0.0))
        if weights.sum() ** 2 / np.square(weights).sum() * effective / len(weights) > 3 * size + 5:
            part = students.from_draws(straight, weights, weights.sum(), 6)
            return [replace(part, weight=_PATCH)]
    return []


def _rough_option(map_: Straightening, factor: Array, draws: Array) -> _Option:
    part = Student(np.zeros(len(factor)), factor, 10)
    straight, log_jacobians = map_.forward(draws)
    fit = Fit([part], np.ones((1, len(draws))), part.log_weighted(straight))
    return _Option(map_, straight, log_jacobians, 0, fit)


def _single(map_: Straightening, parameters: int, draws: Array) -> _Option:
    straight, log_jacobians = map_.forward(draws)
    fit = students.fit(straight, np.ones((1, len(draws))), 2)
    return _Option(map_, straight, log_jacobians, parameters, fit)


def _labels(earlier: Description, positions: Array) -> Array:
    straight = earlier.map.forward(earlier.standardised(positions))[0]
    rows = [part.log_weighted(straight) for part in earlier.fitted]
    return students.shares_of(np.array(rows))[0]


def _best_option(
    singles: list[_Option], draws: Array, effective: float, labels: Array | None, chains: int
) -> _Option:
    def score(option: _Option) -> float:
        return option.score(effective)

    def with_more_parts(option: _Option) -> _Option:
        best = option
        if labels is not None:
            best = max(best, replace(best, fit=students.fit(best.straight, labels, 4)), key=score)
        while len(best.fit.parts) < students.MOST_FITTED:
            shares = students.split(best.straight, best.fit, chains)
            wider = replace(best, fit=students.fit(best.straight, shares, 6))
            if score(wider) <= score(best) or len(wider.fit.parts) <= len(best.fit.parts):
                break
            best = wider
        return best

    size = draws.shape[1]
    best = max(singles, key=score)
    if effective < coefficients(size) and labels is None and not _apart(draws, chains):
        return best
    best = with_more_parts(best)
    if len(best.fit.parts) > 1:  # a map that was fitted across several modes distorts each
        best = max(
            best, with_more_parts(_single(Straightening.identity(size), 0, draws)), key=score
        )
    return best


def _apart(draws: Array, chains: int) -> bool:
    """Return whether chains lie further from each other than they wander."""
    return bool(draws.reshape(chains, -1, draws.shape[1]).var(axis=1).mean(axis=0).min() < 0.2)


def _best_share(first: Array, second: Array) -> float:
    """Return the weight of the first of two densities that makes their mixture likeliest."""
    grid = np.linspace(0.001, 0.999, 12)[:, None]
    own = 1 / (1 + np.exp(np.clip(second - first, -50, 50)))
    return float(grid[np.log(grid * own + (1 - grid) * (1 - own)).sum(axis=1).argmax(), 0])
