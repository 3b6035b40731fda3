"""Mixtures of multivariate Student-t distributions, fitted to draws by EM."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ppmh.graph import Array
from ppmh.proposals.gradient_free import settings


def most_freedom(size: int) -> int:
    """Return the degrees of freedom of the lightest tails that a component may have."""
    return 2 * min(settings.LIGHTEST + size, settings.MANY)


def log_student(distance: Any, freedom: Any, size: int, xp: Any = np) -> Any:
    """Return the log-density at a squared, whitened distance, without its constant."""
    return -0.5 * (freedom + size) * xp.log(1 + distance / freedom)


def log_constant(freedom: float, size: int) -> float:
    ratio = math.lgamma((freedom + size) / 2) - math.lgamma(freedom / 2)
    return ratio - size / 2 * math.log(math.pi * freedom)


def inverse(factor: Array) -> Array:
    """Invert a covariance's factor, whose rows may be in very different units."""
    units = np.abs(factor).max(axis=1)
    return np.linalg.inv(factor / units[:, None]) / units


@dataclass
class StudentComponent:
    centre: Array
    factor: Array  # the scale matrix's lower Cholesky factor
    freedom: int  # even
    weight: float = 1.0
    mapped: bool = True  # whether it describes the draws after the transport map or before

    @functools.cached_property
    def whitening(self) -> Array:
        return inverse(self.factor)

    @property
    def log_constant(self) -> float:
        """Its weight is included."""
        volume = np.log(np.diag(self.factor)).sum()
        return math.log(self.weight) + log_constant(self.freedom, len(self.centre)) - volume

    def distances(self, draws: Array) -> Array:
        white = (draws - self.centre) @ self.whitening.T
        return np.einsum("nk,nk->n", white, white)

    def log_weighted(self, draws: Array) -> Array:
        return self.log_constant + log_student(self.distances(draws), self.freedom, draws.shape[1])


def factor_of(rows: Array) -> Array:
    """Return the Cholesky factor of `rows.T @ rows`, however ill-conditioned that is."""
    triangle = np.linalg.qr(rows, mode="r").T
    return triangle * np.sign(np.diag(triangle))


def from_draws(draws: Array, weights: Array, total: float, freedom: int) -> StudentComponent:
    """Return the Student-t with the weighted mean, and the weighted squares over `total`."""
    centre = weights @ draws / weights.sum()
    centred = draws - centre
    cov = (centred.T * weights) @ centred / total
    if not np.isfinite(cov).all():  # NumPy would factor it in silence
        raise np.linalg.LinAlgError("The draws have no finite covariance.")
    factor = np.linalg.cholesky(cov + settings.JITTER * np.diag(np.diag(cov) + settings.JITTER))
    return StudentComponent(centre, factor, freedom, total / len(draws))


def _with_best_tails(part: StudentComponent, draws: Array, shares: Array) -> StudentComponent:
    """Choose the degrees of freedom and the scale that suit the draws."""
    size, distances, mass = draws.shape[1], part.distances(draws), shares / shares.sum()
    most = most_freedom(size)
    freedoms = np.append(2 ** np.arange(1, int(math.log2(most - 1)) + 1), most)[:, None]
    scales = np.ones(freedoms.shape)
    for _ in range(settings.EM_ROUNDS // 2):
        pulls = mass / (freedoms + distances / scales)
        scales = (pulls @ distances / pulls.sum(axis=1) / size)[:, None]
    scores = log_student(distances / scales, freedoms, size) @ mass
    scores += [log_constant(x, size) for x in freedoms.flat] - size / 2 * np.log(scales[:, 0])
    best = scores.argmax()
    return replace(part, factor=part.factor * np.sqrt(scales[best]), freedom=int(freedoms[best, 0]))


def shares_of(log_densities: Array) -> tuple[Array, Array]:
    """Return each row's share of each column, and the log of each column's total."""
    top = log_densities.max(axis=0)
    shares = np.exp(log_densities - top)
    totals = shares.sum(axis=0)
    return shares / totals, top + np.log(totals)


def fit(draws: Array, shares: Array, rounds: int) -> list[StudentComponent]:
    """Improve a soft assignment of draws to components. Those with too few draws are dropped."""
    size, pulls = draws.shape[1], np.ones_like(shares)
    for _ in range(rounds):
        totals = shares.sum(axis=1)
        if not np.isfinite(totals).all():
            raise np.linalg.LinAlgError("A component has shrunk onto one repeated draw.")
        kept = totals >= min(settings.NEIGHBOURS * (size + 2), totals.max())
        parts = [
            _with_best_tails(from_draws(draws, share * pull, share.sum(), 2), draws, share)
            for share, pull in zip(shares[kept], pulls[kept], strict=True)
        ]
        pulls = np.array([(x.freedom + size) / (x.freedom + x.distances(draws)) for x in parts])
        shares = shares_of(np.array([part.log_weighted(draws) for part in parts]))[0]
    return parts


def split(draws: Array, parts: list[StudentComponent], chains: int) -> Array:
    """Return an assignment with one more component: the least normal one is cut in two.

    The cut is across the direction in which chains disagree or, failing that, the most skewed
    or two-humped one.
    """
    before = shares_of(np.array([part.log_weighted(draws) for part in parts]))[0]
    best, after = -1.0, before
    for k, (part, share) in enumerate(zip(parts, before, strict=True)):
        white = (draws - part.centre) @ part.whitening.T
        weights, radii = share / share.sum(), np.einsum("nk,nk->n", white, white)
        by_chain = (white * weights[:, None]).reshape(chains, -1, white.shape[1]).sum(axis=1)
        apart = by_chain[np.square(by_chain).sum(axis=1).argmax()]
        flattest = np.linalg.eigh((white.T * (weights * radii)) @ white)[1][:, 0]
        along = np.vstack([apart, (weights * radii) @ white, flattest]) @ white.T
        along -= (along @ weights)[:, None]
        along /= np.sqrt(np.square(along) @ weights)[:, None]
        squares = np.square(along)
        skews, peaks = (squares * along) @ weights, np.square(squares) @ weights
        # Kurtosis less squared skewness is 3 for a normal, and 1 for two separate humps.
        scores = np.nan_to_num(part.weight * (np.abs(3 - peaks + skews**2) + np.abs(skews)))
        if scores.max() > best:
            best, at = scores.max(), scores.argmax()
            side = along[at] > np.clip(skews[at] / 2, -1, 1)
            after = np.vstack([np.delete(before, k, 0), share * side, share * ~side])
    return after
