"""Chooses the map and the components that best describe the chains' history."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ppmh.graph import Array
from ppmh.proposals.fitting import quadratic, straightening, students
from ppmh.proposals.fitting.straightening import Straightening
from ppmh.proposals.fitting.students import Fit, Student
from ppmh.proposals.history import History

MOST_STRAYS = 3
MOST_PARTS = students.MOST_FITTED + MOST_STRAYS + 2
_DEFENCE = 0.04  # the weight of a wide component that no map distorts
_STRAY = 0.05


@dataclass
class Description:
    """A mixture for `(position - centre) / scale`."""

    centre: Array
    scale: Array
    map: Straightening
    parts: list[Student]
    fitted: list[Student]  # those that came from EM, which the next fit starts from


@dataclass
class _Option:
    map: Straightening
    straight: Array
    log_jacobians: Array
    map_parameters: int
    fit: Fit

    def log_densities(self, effective: float) -> Array:
        """Return the draws' log-densities, less what fitting to those same draws has gained."""
        optimism = (self.fit.parameters + 2 * self.map_parameters) / effective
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
    chains = history.draws(int(min(max(1500, 60 * size), 200 + 4 * effective)))
    positions = chains.reshape(-1, size)
    centre = positions.mean(axis=0)
    scale = np.maximum(positions.std(axis=0), 0.1 * np.sqrt(np.square(walk).sum(axis=1)))
    draws = (positions - centre) / scale
    rough = Student(np.zeros(size), walk / scale[:, None], 4, straightened=False)

    if effective < 3 * size + 8 or not draws.std(axis=0).all():
        best = _rough_option(rough, draws)
        fitted: list[Student] = []
    else:
        rough = students.from_draws(draws, np.ones(len(draws)), len(draws), 4)
        labels = None
        if earlier is not None and len(earlier.fitted) > 1:
            labels = _labels(earlier, positions)
        best = _best_option(draws, -centre / scale, effective, labels, len(chains))
        fitted = best.fit.parts

    share, peak = 0.0, None
    if size <= quadratic.LARGEST_SIZE and len(fitted) < 2:
        peak = _regressed(history, best.map, centre, scale)
    if peak is not None:
        own = peak.log_density(peak.distances(best.straight)) + best.log_jacobians
        share = _best_share(own, best.log_densities(effective))
        # Chains that have not yet spread cannot vouch for it, so it is given a trial.
        if not last and effective < 2 * quadratic.coefficients(size) + 20:
            share = min(max(share, 0.3), 0.9)
    parts = [replace(peak, weight=share)] if peak is not None and share > 0.05 else []
    for part in best.fit.parts if share < 0.95 else []:
        doubt = math.sqrt(1 + min(1.0, (size + 4) / (effective * part.weight)) / math.sqrt(size))
        parts.append(replace(part, weight=part.weight * (1 - share), factor=part.factor * doubt))
    parts.append(replace(rough, weight=_DEFENCE, factor=1.2 * rough.factor, straightened=False))
    parts += _strays(history, centre, scale, walk)
    total = sum(part.weight for part in parts)
    parts = [replace(part, weight=part.weight / total) for part in parts]
    return Description(centre, scale, best.map, parts, fitted)


def _rough_option(rough: Student, draws: Array) -> _Option:
    part = Student(rough.centre, rough.factor, 10)
    fit = Fit([part], np.ones((1, len(draws))), part.log_density(part.distances(draws)))
    return _Option(Straightening.identity(draws.shape[1]), draws, np.zeros(len(draws)), 0, fit)


def _labels(earlier: Description, positions: Array) -> Array:
    straight = earlier.map.forward((positions - earlier.centre) / earlier.scale)[0]
    rows = [math.log(x.weight) + x.log_density(x.distances(straight)) for x in earlier.fitted]
    return students.shares_of(np.array(rows))[0]


def _best_option(
    draws: Array, zero: Array, effective: float, labels: Array | None, chains: int
) -> _Option:
    def score(option: _Option) -> float:
        return option.score(effective)

    def option_for(map_: Straightening, count: int) -> _Option:
        straight, log_jacobians = map_.forward(draws)
        fit = students.fit(straight, np.ones((1, len(draws))), 2)
        return _Option(map_, straight, log_jacobians, count, fit)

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
    maps = straightening.candidates(draws, zero, effective)
    best = max((option_for(*each) for each in maps), key=score)
    if effective < quadratic.coefficients(size) and labels is None and not _apart(draws, chains):
        return best
    best = with_more_parts(best)
    if len(best.fit.parts) > 1:  # a map that was fitted across several modes distorts each
        best = max(best, with_more_parts(option_for(Straightening.identity(size), 0)), key=score)
    return best


def _apart(draws: Array, chains: int) -> bool:
    """Return whether chains lie further from each other than they wander."""
    return bool(draws.reshape(chains, -1, draws.shape[1]).var(axis=1).mean(axis=0).min() < 0.2)


def _regressed(
    history: History, map_: Straightening, centre: Array, scale: Array
) -> Student | None:
    size, recent = history.size, history.recent
    wanted = quadratic.coefficients(size) * (6 if size < 16 else 2) + 200
    rows = math.ceil(1.2 * wanted / history.leaders.sum())
    heights = recent["candidate_log_density"][history.leaders, -rows:]
    fresh = np.diff(heights, axis=1, prepend=np.nan) != 0
    usable = np.isfinite(heights) & fresh
    if usable.sum() < 1.1 * quadratic.coefficients(size) + 4:
        return None
    points = recent["candidate"][history.leaders, -rows:][usable]
    straight, log_jacobians = map_.forward((points - centre) / scale)
    levels = recent["log_density"][history.leaders, -rows:]
    depths = np.maximum(levels.mean() - heights[usable], 0) / (history.margin + 2 * levels.std())
    walls = float(np.isneginf(heights).mean())
    weights = 1 / (1 + np.square(depths)) ** 2
    return quadratic.regressed(straight, heights[usable] - log_jacobians, weights, walls)


def _best_share(first: Array, second: Array) -> float:
    """Return the weight of the first of two densities that makes their mixture likeliest."""
    grid = np.linspace(0.001, 0.999, 12)[:, None]
    own = 1 / (1 + np.exp(np.clip(second - first, -50, 50)))
    return float(grid[np.log(grid * own + (1 - grid) * (1 - own)).sum(axis=1).argmax(), 0])


def _strays(history: History, centre: Array, scale: Array, walk: Array) -> list[Student]:
    """Return a component around each lagging chain.

    With it the accept rule can move that chain to the others, and them to it, as often as the
    masses of their modes require.
    """
    size, parts = history.size, []
    for chain in np.flatnonzero(~history.leaders)[:MOST_STRAYS]:
        draws = (history.recent["position"][chain] - centre) / scale
        draws = draws[len(draws) // 2 :]
        step = walk / scale[:, None] * math.exp(history.latest["log_scale"][chain, -1])
        centred = draws - draws.mean(axis=0)
        rows = np.vstack([centred / math.sqrt(len(draws)), 0.3 * math.sqrt(size) * step.T])
        triangle = np.linalg.qr(rows, mode="r").T
        factor = triangle * np.sign(np.diag(triangle))
        parts.append(Student(draws.mean(axis=0), factor, 6, _STRAY, straightened=False))
    return parts
