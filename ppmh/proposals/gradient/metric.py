"""A linear map under which a posterior is nearly N(0, I), fitted to draws and gradients.

The fit minimises the Fisher divergence, as nutpie's does: the map's square is the geometric mean
of the draws' covariance and the inverse of the gradients'. For a Gaussian it is exact as soon as
the draws span the space, whether or not they have converged.
"""

from dataclasses import dataclass

import numpy as np

from ppmh.graph import Array, Node, loop
from ppmh.proposals.adaptation.schedule import Tuner
from ppmh.proposals.base import Block

LARGEST_DENSE = 40
_LARGEST_SEPARATE = 12
_LARGEST_FULL_RANK = 256
_RANK_BEYOND, _DRAWS_BEYOND = 32, 200
_CHUNK = 8  # directions per pass over a vector
_WORTH_A_DIRECTION = np.log(1.3)  # its scale's distance from the diagonal's


@dataclass
class Fit:
    """The map `x = diagonal * (z + U ((scales - 1) * U'z))`, where U is `directions`."""

    diagonal: Array
    directions: Array
    scales: Array

    def _stretched(self, rows: Array, scales: Array) -> Array:
        return rows + (rows @ self.directions * (scales - 1)) @ self.directions.T

    @property
    def matrix(self) -> Array:
        return self.diagonal[:, None] * self._stretched(np.eye(len(self.diagonal)), self.scales)

    @property
    def log_volume(self) -> float:
        return np.log(self.diagonal).sum() + np.log(self.scales).sum()

    def standardised(self, x: Array, g: Array) -> tuple[Array, Array]:
        """Return draws and gradients in the standard coordinates."""
        z = self._stretched(x / self.diagonal, 1 / self.scales)
        return z, self._stretched(g * self.diagonal, self.scales)


class Metric:
    """A fit as settings: one matrix when that is small, else a diagonal and a few directions.

    A chain far from the rest gets a `separate` matrix, or else its `own` further scales.
    """

    def __init__(self, block: Block) -> None:
        self.size = size = block.size
        self.dense = size <= LARGEST_DENSE
        self.separate = size <= _LARGEST_SEPARATE
        self.own = block.setting(np.ones(size), per_chain=True)
        if self.dense:
            self.matrix = block.setting(np.eye(size), per_chain=self.separate)
        else:
            chunks = -(-(size if size <= _LARGEST_FULL_RANK else _RANK_BEYOND) // _CHUNK)
            self.diagonal, self.chunks = block.setting(np.ones(size)), block.setting(0)
            self.directions = block.setting(np.zeros((chunks, size, _CHUNK)))
            self.stretches = block.setting(np.zeros((chunks, _CHUNK)))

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

    def install(self, tuner: Tuner, fit: Fit) -> Fit:
        """Put a fit to use, and return the part of it that was worth its cost."""
        if self.dense:
            tuner[self.matrix] = fit.matrix
            return fit
        room, distances = self.stretches.size, np.abs(np.log(fit.scales))
        order = np.argsort(-distances)[:room]
        kept = order[distances[order] > _WORTH_A_DIRECTION]
        fit = Fit(fit.diagonal, fit.directions[:, kept], fit.scales[kept])
        table, stretches = np.zeros((room, self.size)), np.zeros(room)
        table[: len(kept)], stretches[: len(kept)] = fit.directions.T, fit.scales - 1
        tuner[self.directions] = table.reshape(-1, _CHUNK, self.size).transpose(0, 2, 1)
        tuner[self.stretches] = stretches.reshape(-1, _CHUNK)
        tuner[self.diagonal], tuner[self.chunks] = fit.diagonal, -(-len(kept) // _CHUNK)
        return fit

    def set_apart(self, tuner: Tuner, fit: Fit, x: Array, g: Array, apart: Array) -> Array:
        """Fit some chains to their own centred draws. Return log-volumes, less the common fit's."""
        own, volumes = np.ones((len(x), self.size)), np.zeros(len(x))
        matrices = tuner[self.matrix] if self.separate and apart.any() else None
        for chain in np.flatnonzero(apart):
            if matrices is not None:
                its = fisher_fit(x[chain], g[chain], fit, x.shape[1] > 2 * self.size)
                matrices[chain] = its.matrix
            else:
                own[chain] = fisher_scales(*fit.standardised(x[chain], g[chain]), 1.0)
                its = fit
            volumes[chain] = its.log_volume - fit.log_volume + np.log(own[chain]).sum()
        if matrices is not None:
            tuner[self.matrix] = matrices
        tuner[self.own] = own
        return volumes


def fisher_scales(x: Array, g: Array, fallback: Array | float) -> Array:
    """Return the best scale of each centred column. A flat density leaves only its draws."""
    x_squares, g_squares = (np.einsum("...ij,...ij->...j", rows, rows) for rows in (x, g))
    variances = np.where(g_squares > 0, np.sqrt(x_squares / g_squares), 4 * x_squares / x.shape[-2])
    return np.where((variances > 0) & (variances < np.inf), np.sqrt(variances), fallback)


def fisher_fit(x: Array, g: Array, before: Fit, correlations: bool) -> Fit:
    """Fit rows of centred draws and gradients."""
    diagonal = fisher_scales(x, g, before.diagonal)
    if correlations and len(diagonal) > 1 and len(x) > 1:
        every = len(x) // _DRAWS_BEYOND + 1 if len(diagonal) > _LARGEST_FULL_RANK else 1
        try:
            return Fit(diagonal, *_directions(x[::every] / diagonal, g[::every] * diagonal))
        except np.linalg.LinAlgError:  # no chain moved, or something overflowed
            pass
    return Fit(diagonal, before.directions[:, :0], before.scales[:0])


def _directions(x: Array, g: Array) -> tuple[Array, Array]:
    """Return orthonormal directions and the scale along each.

    Unless draws are plentiful, the scales come from draws that did not choose the directions.
    That shrinks directions of mere chance back to 1.
    """
    count, size = x.shape
    cut = count if count > 30 * size else 3 * count // 4
    level = np.vdot(x[:cut], x[:cut]) / size
    span = None
    if 2 * cut < size:  # work within the span of the rows, which their inner products describe
        span = np.vstack([x[:cut], g[:cut]])
        values, vectors = np.linalg.eigh(span @ span.T)
        present = values > 1e-9 * values[-1]
        mixing = vectors[:, present] / np.sqrt(values[present])
        x, g = (rows @ span.T @ mixing for rows in (x, g))
    shrinkage = 1e-11 if cut > 1.5 * size else 1e-3 if cut > size / 2 else 1.0
    ridge = np.eye(x.shape[1]) * (level * shrinkage)
    root = np.linalg.cholesky(g[:cut].T @ g[:cut] + ridge)
    values, vectors = np.linalg.eigh(root.T @ (x[:cut].T @ x[:cut] + ridge) @ root)
    factor = np.linalg.solve(root.T, vectors * np.abs(values) ** 0.25)
    directions = np.linalg.eigh(factor @ factor.T)[1]
    held_out = slice(cut if cut < count else 0, None)
    scales = fisher_scales(x[held_out] @ directions, g[held_out] @ directions, 1.0)
    if span is None:
        return directions, scales
    best = np.argsort(-np.abs(np.log(scales)))[:_LARGEST_FULL_RANK]
    best = best[np.abs(np.log(scales[best])) > _WORTH_A_DIRECTION]
    return span.T @ (mixing @ directions[:, best]), scales[best]
