"""The modes of a posterior, as a mixture of Student-t components."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ppmh.graph import Array


def wrapped(offsets: Any, periodic: Array) -> Any:
    """Bring the elements that are angles into [-π, π]. This takes arrays and expressions."""
    return (
        offsets - periodic * math.tau * np.rint(offsets / math.tau) if periodic.any() else offsets
    )


def freedom_for(size: int) -> int:
    """Return degrees of freedom that reach past a skewed mode, and waste little on a normal one."""
    return 4 + min(size, 60)


@dataclass(frozen=True)
class Modes:
    """Components over the coordinates of `search.Space`, with the heaviest first.

    A curved mode may take several components, so each has the `label` of its mode.
    """

    centres: Array
    factors: Array  # of the scale matrices; in very many dimensions, only their diagonals
    weights: Array  # the estimated shares of the posterior
    labels: Array
    periodic: Array  # which coordinates are angles
    is_complete: bool = True  # false if modes of weight were still turning up as the search ended

    @property
    def count(self) -> int:
        return int(self.labels.max()) + 1

    @cached_property
    def whitenings(self) -> Array:
        if self.factors.ndim == 2:
            return 1 / self.factors
        units = np.abs(self.factors).max(axis=2, keepdims=True)  # which may differ by 1e20
        return np.linalg.inv(self.factors / units) / units.mT

    @cached_property
    def log_volumes(self) -> Array:
        diagonals = self.factors if self.factors.ndim == 2 else np.diagonal(self.factors, 0, 1, 2)
        return np.log(np.abs(diagonals)).sum(axis=1)

    def placed(self, white: Array) -> Array:
        """Return the points for standardised ones, both shaped (component, row, coordinate)."""
        steps = white * self.factors[:, None] if self.factors.ndim == 2 else white @ self.factors.mT
        return self.centres[:, None] + steps

    def draw(self, rng: np.random.Generator, each: int) -> Array:
        """Return this many draws from every component."""
        (count, size), freedom = self.centres.shape, freedom_for(self.centres.shape[1])
        widths = np.sqrt(freedom / rng.chisquare(freedom, (count, each, 1)))
        return self.placed(widths * rng.standard_normal((count, each, size))).reshape(-1, size)

    def distances(self, points: Array) -> Array:
        """Return the squared, standardised distance of each point from each component."""
        rows = []
        for centre, whitening in zip(self.centres, self.whitenings, strict=True):
            offsets = wrapped(points - centre, self.periodic)
            white = offsets * whitening if whitening.ndim == 1 else offsets @ whitening.T
            rows.append(np.einsum("nk,nk->n", white, white))
        return np.array(rows)

    def log_densities(self, points: Array) -> Array:
        """Return each component's log-density at each point, without its weight."""
        size, freedom = points.shape[1], freedom_for(points.shape[1])
        constant = math.lgamma((freedom + size) / 2) - math.lgamma(freedom / 2)
        constant -= size / 2 * math.log(math.pi * freedom)
        kernels = -0.5 * (freedom + size) * np.log1p(self.distances(points) / freedom)
        return constant - self.log_volumes[:, None] + kernels
