"""Mixtures of multivariate Student-t distributions, fitted to draws by EM."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppmh.graph import Array

MOST_FITTED = 4  # components


def most_freedom(size: int) -> int:
    """Return the degrees of freedom of the lightest tails that a component may have."""
    return 2 * min(8 + size, 60)


def log_student(distance: Any, freedom: Any, size: int, xp: Any = np) -> Any:
    """Return the log-density at a squared, whitened distance, without its constant."""
    return -0.5 * (freedom + size) * xp.log(1 + distance / freedom)


def _log_constant(freedom: float, size: int) -> float:
    ratio = math.lgamma((freedom + size) / 2) - math.lgamma(freedom / 2)
    return ratio - size / 2 * math.log(math.pi * freedom)


@dataclass
class Student:
    centre: Array
    factor: Array  # the scale matrix's lower Cholesky factor
    freedom: int  # even
    weight: float = 1.0
    straightened: bool = True  # whether it describes the draws after the map or before

    @functools.cached_property
    def whitening(self) -> Array:
        return np.linalg.inv(self.factor)

    @property
    def log_constant(self) -> float:
        volume = np.log(np.diag(self.factor)).sum()
        return _log_constant(self.freedom, len(self.centre)) - volume

    def distances(self, draws: Array) -> Array:
        white = (draws - self.centre) @ self.whitening.T
        return np.einsum("nk,nk->n", white, white)

    def log_density(self, distances: Array) -> Array:
        return self.log_constant + log_student(distances, self.freedom, len(self.centre))

    def log_weighted(self, draws: Array) -> Array:
        return math.log(self.weight) + self.log_density(self.distances(draws))


def factor_of(rows: Array) -> Array:
    """Return the Cholesky factor of `rows.T @ rows`, however ill-conditioned that is."""
    triangle = np.linalg.qr(rows, mode="r").T
    return triangle * np.sign(np.diag(triangle))


def from_draws(draws: Array, weights: Array, total: float, freedom: int) -> Student:
    """Return the Student-t with the weighted mean, and the weighted squares over `total`."""
    centre = weights @ draws / weights.sum()
    centred = draws - centre
    cov = (centred.T * weights) @ centred / total
    if not np.isfinite(cov).all():  # NumPy would factor it in silence
        raise np.linalg.LinAlgError("The draws have no finite covariance.")
    ridge = np.diag(1e-9 * np.diag(cov) + 1e-18)
    return Student(centre, np.linalg.cholesky(cov + ridge), freedom, total / len(draws))


def _with_best_tails(part: Student, distances: Array, shares: Array) -> tuple[Student, Array]:
    """Choose the degrees of freedom and the scale that suit these distances."""
    size = len(part.centre)
    freedoms = np.array([2, 4, 6, 10, 16, most_freedom(size)])
    logs = np.log(distances + 1e-300)
    bins = np.clip((logs - logs.max()) * (4 + size**0.5) + 63, 0, 63).astype(int)
    mass = np.bincount(bins, shares, 64) + 1e-300
    points, mass = np.bincount(bins, shares * distances, 64) / mass, mass / mass.sum()
    scales = np.ones((len(freedoms), 1))
    for _ in range(4):
        pulls = mass / (freedoms[:, None] + points / scales)
        scales = (pulls @ points / pulls.sum(axis=1) / size)[:, None] + 1e-300
    scores = log_student(points / scales, freedoms[:, None], size) @ mass
    scores += [_log_constant(each, size) for each in freedoms] - size / 2 * np.log(scales[:, 0])
    best = int(scores.argmax())
    scale = float(scales[best, 0])
    tailed = Student(part.centre, part.factor * math.sqrt(scale), int(freedoms[best]), part.weight)
    return tailed, distances / scale


def shares_of(log_densities: Array) -> tuple[Array, Array]:
    """Return each row's share of each column, and the log of each column's total."""
    top = log_densities.max(axis=0)
    shares = np.exp(log_densities - top)
    totals = shares.sum(axis=0)
    return shares / totals, top + np.log(totals)


@dataclass
class Fit:
    parts: list[Student]
    shares: Array  # [part, draw]
    log_densities: Array  # of the draws

    @property
    def parameters(self) -> int:
        size = len(self.parts[0].centre)
        return len(self.parts) * (size * (size + 3) // 2 + 2)


def fit(draws: Array, shares: Array, rounds: int) -> Fit:
    """Improve a soft assignment of draws to components. Those with too few draws are dropped."""
    size = draws.shape[1]
    pulls, freedoms = np.ones_like(shares), np.full(len(shares), most_freedom(size))
    for number in range(rounds):
        totals = shares.sum(axis=1)
        kept = totals >= min(5 * size + 10, totals.max())
        shares, pulls, freedoms = shares[kept], pulls[kept], freedoms[kept]
        parts, rows = [], []
        for k, share in enumerate(shares):
            part = from_draws(draws, share * pulls[k], share.sum(), int(freedoms[k]))
            distances = part.distances(draws)
            if number in (0, rounds - 1):
                part, distances = _with_best_tails(part, distances, share)
            freedoms[k], pulls[k] = part.freedom, (part.freedom + size) / (part.freedom + distances)
            parts.append(part)
            rows.append(math.log(part.weight) + part.log_density(distances))
        shares, log_densities = shares_of(np.array(rows))
    return Fit(parts, shares, log_densities)


def split(draws: Array, fitted: Fit, chains: int) -> Array:
    """Return an assignment with one more component: the least normal one is cut in two.

    The cut is across the direction in which chains disagree or, failing that, the most skewed
    or two-humped one.
    """
    best, shares = -1.0, fitted.shares
    for k, (part, share) in enumerate(zip(fitted.parts, fitted.shares, strict=True)):
        white = (draws - part.centre) @ part.whitening.T
        weights, radii = share / share.sum(), np.einsum("nk,nk->n", white, white)
        by_chain = (white * weights[:, None]).reshape(chains, -1, white.shape[1]).sum(axis=1)
        flattest = np.linalg.eigh((white.T * (weights * radii)) @ white)[1][:, 0]
        directions = np.vstack([by_chain[:8], (weights * radii) @ white, flattest])
        along = directions @ white.T
        along -= (along @ weights)[:, None]
        along /= np.sqrt(np.square(along) @ weights)[:, None] + 1e-300
        squares = np.square(along)
        skews, peaks = (squares * along) @ weights, np.square(squares) @ weights
        # Kurtosis less squared skewness is 3 for a normal, and 1 for two separate humps.
        scores = np.nan_to_num(part.weight * (np.abs(3 - peaks + skews**2) + np.abs(skews)))
        if scores.max() > best:
            best, at = scores.max(), scores.argmax()
            side = along[at] > np.clip(skews[at] / 2, -1, 1)
            shares = np.vstack([np.delete(fitted.shares, k, 0), share * side, share * ~side])
    return shares
