"""A mixture of Student-t distributions for each of many groups, all fitted and used at once."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ppmh import math as m
from ppmh.graph import Array, Node, Noise
from ppmh.proposals.blockwise import settings
from ppmh.proposals.gradient_free.surrogate.student_mixture import (
    log_student,
    most_freedom,
    shares_of,
)

_PARTS = settings.FITTED_PARTS + 2  # with one for all the draws, and a wide one


def times(matrices: Node, vectors: Node) -> Node:
    return m.sum(matrices * vectors[..., None, :], -1)


@dataclass(frozen=True)
class Mixtures:
    """The fields are arrays or settings, whose first axes are the component and the group."""

    centres: Any
    factors: Any
    whitenings: Any
    log_constants: Any  # weights included
    cumulative: Any  # the weights before each component

    @classmethod
    def of(cls, weights: Array, centres: Array, factors: Array) -> "Mixtures":
        log_constants = np.log(weights) - _log_volumes(factors)
        return cls(
            centres, factors, np.linalg.inv(factors), log_constants, weights.cumsum(0) - weights
        )

    @classmethod
    def unit(cls, count: int, size: int) -> "Mixtures":
        factors = np.tile(np.eye(size), (_PARTS, count, 1, 1))
        return cls.of(np.full((_PARTS, count), 1 / _PARTS), 0 * factors[..., 0], factors)

    def log_density(self, positions: Node) -> Node:
        """Up to a constant."""
        size = positions.shape[-1]
        distances = m.sum(m.square(times(self.whitenings, positions - self.centres)), -1)
        return m.logsumexp(
            self.log_constants + log_student(distances, most_freedom(size), size, m), axis=0
        )

    def leap(self, positions: Node, noise: Noise) -> tuple[Node, Node]:
        """Return an independent draw for each group, and its Hastings term."""
        count, size = positions.shape
        half = most_freedom(size) // 2
        width = m.sqrt(-half / m.log(m.prod(noise.random((half, count)), 0)))  # of a chi-squared
        each = self.centres + times(
            self.factors, width[:, None] * noise.standard_normal((count, size))
        )
        part = m.sum(m.where(noise.random(count) > self.cumulative[1:], 1, 0), 0)
        drawn = m.sum(m.where((part == np.arange(_PARTS)[:, None])[..., None], each, 0.0), 0)
        return drawn, self.log_density(positions) - self.log_density(drawn)


def _log_volumes(factors: Array) -> Array:
    return np.log(np.diagonal(factors, axis1=-2, axis2=-1)).sum(-1)


def factors_of(covariances: Array) -> Array:
    jitter = 1 + settings.JITTER * np.eye(covariances.shape[-1])
    return np.linalg.cholesky(covariances * jitter)


def fit_mixtures(
    draws: Array, walks: Array, effective: Array, rng: np.random.Generator
) -> Mixtures:
    """Fit draws shaped (group, element, draw). `walks` factors a guess at each covariance."""
    count, size, length = draws.shape
    centre = draws.mean(axis=-1)
    centred = draws - centre[..., None]
    trust = (effective / (effective + size + 2))[:, None, None]
    cov = trust * centred @ centred.mT / length + (1 - trust) * walks @ walks.mT
    factor = factors_of(cov)
    white = np.linalg.inv(factor) @ centred
    weights, centres, factors, gains = _by_em(white, effective, rng)
    parameters = (settings.FITTED_PARTS - 1) * (size + 1) * (size + 2) / 2
    share = np.where(gains > parameters / effective, settings.FITTED_SHARE, 0.0)
    plain = [1 - share - settings.WIDE_SHARE, np.full(count, settings.WIDE_SHARE)]
    return Mixtures.of(
        np.vstack([plain, share * weights]),
        np.concatenate([[centre, centre], centre + (factor @ centres)[..., 0]]),
        np.concatenate([[factor, settings.WIDTH * factor], factor @ factors]),
    )


def _by_em(white: Array, effective: Array, rng: np.random.Generator) -> tuple[Array, ...]:
    """Return normal components' weights, centres and factors, and their gain over N(0, I)."""
    count, size, length = white.shape
    distances = [np.square(white).sum(axis=1)]
    for _ in range(settings.FITTED_PARTS):  # seeds far apart (Arthur and Vassilvitskii, 2007)
        chosen = (np.min(distances, axis=0) / rng.standard_exponential((count, length))).argmax(1)
        distances.append(np.square(white - white[np.arange(count), :, chosen, None]).sum(axis=1))
    shares = shares_of(-np.array(distances[1:]))[0]
    prior = (length / effective)[
        :, None, None
    ]  # one effective draw keeps a component from collapsing
    for _ in range(settings.EM_ROUNDS):
        totals = shares.sum(axis=-1)[..., None, None] + prior
        centres = white @ shares[..., None] / totals
        offsets = white - centres
        factors = factors_of(
            ((offsets * shares[:, :, None]) @ offsets.mT + prior * np.eye(size)) / totals
        )
        weights = totals[..., 0, 0] / totals.sum(axis=0)[..., 0, 0]
        squares = np.square(np.linalg.inv(factors) @ offsets).sum(axis=2)
        shares, log_densities = shares_of(
            (np.log(weights) - _log_volumes(factors))[..., None] - squares / 2
        )
    return weights, centres, factors, (log_densities + distances[0] / 2).mean(axis=-1)
