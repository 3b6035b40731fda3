"""A linear map under which a posterior is nearly N(0, I), fitted to draws and gradients.

The fit minimises the Fisher divergence, as nutpie's does: the map's square is the geometric mean
of the draws' covariance and the inverse of the gradients'. For a Gaussian it is exact as soon as
the draws span the space, whether or not they have converged.
"""

import math
from dataclasses import dataclass

import numpy as np

from ppmh.graph import Array, Node, loop
from ppmh.proposals.adaptation.schedule import Tuner
from ppmh.proposals.base import Block
from ppmh.proposals.gradient import settings


@dataclass
class LinearMap:
    """The map `x = diagonal * (z + U ((scales - 1) * U'z))`, where U is `directions`."""

    diagonal: Array
    directions: Array
    scales: Array

    @classmethod
    def scaling(cls, diagonal: Array) -> "LinearMap":
        return cls(diagonal, np.zeros((len(diagonal), 0)), np.zeros(0))

    def _stretched(self, rows: Array, scales: Array) -> Array:
        return rows + (rows @ self.directions * (scales - 1)) @ self.directions.T

    @property
    def matrix(self) -> Array:
        return self.diagonal[:, None] * self._stretched(np.eye(len(self.diagonal)), self.scales)

    def standardised(self, x: Array, g: Array) -> tuple[Array, Array]:
        """Return draws and gradients in the standard coordinates."""
        z = self._stretched(x / self.diagonal, 1 / self.scales)
        return z, self._stretched(g * self.diagonal, self.scales)


class Metric:
    """A fit as settings: one matrix when that is small, else a diagonal and a few directions.

    A chain far from the rest gets its `own` further scales.
    """

    def __init__(self, block: Block) -> None:
        self.size = size = block.size
        self.dense = size <= settings.LARGEST_DENSE
        self.own = block.setting(np.ones(size), per_chain=True)
        if self.dense:
            self.matrix = block.setting(np.eye(size))
        else:
            rank = size if size <= settings.LARGEST_FULL_RANK else settings.MOST_DIRECTIONS
            chunks = math.ceil(rank / settings.CHUNK)
            self.diagonal, self.chunks = block.setting(np.ones(size)), block.setting(0)
            self.directions = block.setting(np.zeros((chunks, size, settings.CHUNK)))
            self.stretches = block.setting(np.zeros((chunks, settings.CHUNK)))

    def _stretched(self, vector: Node) -> Node:
        def add_chunk(chunk: Node, totals: list[Node]) -> list[Node]:
            directions = self.directions[chunk]
            return [totals[0] + directions @ (self.stretches[chunk] * (vector @ directions))]

        return loop(self.chunks, [vector], add_chunk)[0]

    def push(self, velocity: Node) -> Node:
        """Map a velocity from standard to the block's coordinates."""
        return self.matrix @ velocity if self.dense else self.diagonal * self._stretched(velocity)

    def pull(self, gradient: Node) -> Node:
        """Map a gradient from the block's to standard coordinates."""
        return gradient @ self.matrix if self.dense else self._stretched(self.diagonal * gradient)

    def install(self, tuner: Tuner, fit: LinearMap) -> LinearMap:
        """Put a fit to use, and return the part of it that was worth its cost."""
        if self.dense:
            tuner[self.matrix] = fit.matrix
            return fit
        room = self.stretches.size
        kept = _worth_keeping(fit.scales)[:room]
        fit = LinearMap(fit.diagonal, fit.directions[:, kept], fit.scales[kept])
        table, stretches = np.zeros((room, self.size)), np.zeros(room)
        table[: len(kept)], stretches[: len(kept)] = fit.directions.T, fit.scales - 1
        tuner[self.directions] = table.reshape(-1, settings.CHUNK, self.size).transpose(0, 2, 1)
        tuner[self.stretches] = stretches.reshape(-1, settings.CHUNK)
        tuner[self.diagonal] = fit.diagonal
        tuner[self.chunks] = math.ceil(len(kept) / settings.CHUNK)
        return fit

    def set_apart(self, tuner: Tuner, fit: LinearMap, x: Array, g: Array, apart: Array) -> Array:
        """Fit some chains to their own centred draws. Return log-volumes, less the common fit's."""
        own = np.ones((len(x), self.size))
        if apart.any():
            own[apart] = fisher_scales(*fit.standardised(x[apart], g[apart]), 1.0)
        tuner[self.own] = own
        return np.log(own).sum(axis=1)


def _worth_keeping(scales: Array) -> Array:
    """Return the directions whose scales are far from 1, the farthest first."""
    distances = np.abs(np.log(scales))
    return np.argsort(-distances)[: np.sum(distances > np.log(settings.WORTH_A_DIRECTION))]


def fisher_scales(x: Array, g: Array, fallback: Array | float, walled: bool = False) -> Array:
    """Return the best scale of each centred column. A flat density leaves only its draws.

    Gradients miss the push of a wall. With it, no scale would exceed the draws' (Cramér-Rao).
    """
    x_squares, g_squares = (np.einsum("...ij,...ij->...j", rows, rows) for rows in (x, g))
    variances = np.where(g_squares > 0, np.sqrt(x_squares / g_squares), 4 * x_squares / x.shape[-2])
    variances = np.minimum(variances, x_squares / x.shape[-2]) if walled else variances
    return np.where((variances > 0) & (variances < np.inf), np.sqrt(variances), fallback)


def fisher_fit(x: Array, g: Array, fallback: Array, walled: bool = False) -> LinearMap:
    """Fit rows of centred draws and gradients. A column that never moved keeps its `fallback`."""
    diagonal = fisher_scales(x, g, fallback, walled)
    most = settings.LARGEST_FULL_RANK  # the cost is cubic in the fewer of rows and columns
    every = len(x) // most + 1 if len(diagonal) > most else 1
    try:
        rows = x[::every] / diagonal, g[::every] * diagonal
        return LinearMap(diagonal, *_directions(*rows, walled))
    except np.linalg.LinAlgError:  # no chain moved, or something overflowed
        return LinearMap.scaling(diagonal)


def _directions(x: Array, g: Array, walled: bool) -> tuple[Array, Array]:
    """Return orthonormal directions and the scale along each.

    The scales come from draws that did not choose the directions, so those of chance are near 1.
    """
    count, size = x.shape
    cut = int((1 - settings.HELD_OUT) * count)
    level = np.vdot(x[:cut], x[:cut]) / size
    span = None
    if 2 * cut < size:  # work within the span of the rows, which their inner products describe
        span = np.vstack([x[:cut], g[:cut]])
        values, vectors = np.linalg.eigh(span @ span.T)
        present = values > settings.ROUNDING * values[-1]
        mixing = vectors[:, present] / np.sqrt(values[present])
        x, g = (rows @ span.T @ mixing for rows in (x, g))
    shrinkage = settings.ROUNDING if cut > size else 1.0  # few draws leave directions unseen
    ridge = np.eye(x.shape[1]) * (level * shrinkage)
    of_draws, of_gradients = (rows[:cut].T @ rows[:cut] + ridge for rows in (x, g))
    if walled and cut > 2 * size:  # only the draws show a direction that walls make narrow
        of_gradients += cut**2 * np.linalg.inv(of_draws)
    root = np.linalg.cholesky(of_gradients)
    values, vectors = np.linalg.eigh(root.T @ of_draws @ root)
    factor = np.linalg.solve(root.T, vectors * np.abs(values) ** 0.25)
    directions = np.linalg.eigh(factor @ factor.T)[1]
    scales = fisher_scales(x[cut:] @ directions, g[cut:] @ directions, 1.0, walled)
    if span is None:
        return directions, scales
    best = _worth_keeping(scales)[: settings.LARGEST_FULL_RANK]
    return span.T @ (mixing @ directions[:, best]), scales[best]
