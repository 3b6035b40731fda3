"""A linear map under which a posterior is nearly N(0, I), fitted to draws and gradients.

The fit minimises the Fisher divergence: the map's square is the geometric mean of the draws'
covariance and the inverse of the gradients' (Seyboldt, Carlson and Carpenter, "Preconditioning
Hamiltonian Monte Carlo by minimizing Fisher divergence"). For a Gaussian it is exact as soon as
the draws span the space, whether or not they have converged.
"""

import numpy as np

from ppmh.graph import Array, Node, loop
from ppmh.proposals.base import Block, Tuner

LARGEST_DENSE = 40
_LARGEST_FULL_RANK = 256
_RANK_BEYOND = 32
_CHUNK = 8  # directions per pass over a vector
_WORTH_A_DIRECTION = np.log(1.35)  # its scale's distance from the diagonal's


class Metric:
    """`x = diagonal * (z + U ((scales - 1) * U'z))`, stored as one matrix when that is small."""

    def __init__(self, block: Block) -> None:
        self.size = size = block.size
        self.dense = size <= LARGEST_DENSE
        self.diagonal = block.setting(np.ones(size))
        if self.dense:
            self.matrix = block.setting(np.eye(size))
        else:
            chunks = -(-(size if size <= _LARGEST_FULL_RANK else _RANK_BEYOND) // _CHUNK)
            self.chunks = block.setting(0)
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

    def fit(self, tuner: Tuner, draws: Array, gradients: Array, correlations: bool = True) -> None:
        """Fit to arrays shaped (chain, draw, size). Chains may sit in different modes."""
        x = (draws - draws.mean(axis=1, keepdims=True)).reshape(-1, self.size)
        g = (gradients - gradients.mean(axis=1, keepdims=True)).reshape(-1, self.size)
        tuner[self.diagonal] = diagonal = _scales(x, g, tuner[self.diagonal])
        directions, scales = np.zeros((self.size, 0)), np.zeros(0)
        if correlations and self.size > 1:
            directions, scales = _directions(x / diagonal, g * diagonal)
        if self.dense:
            stretch = (directions * (scales - 1)) @ directions.T + np.eye(self.size)
            tuner[self.matrix] = diagonal[:, None] * stretch
            return
        room = self.stretches.size
        order = np.argsort(-np.abs(np.log(scales)))[:room]
        kept = order[np.abs(np.log(scales[order])) > _WORTH_A_DIRECTION]
        table, stretches = np.zeros((room, self.size)), np.zeros(room)
        table[: len(kept)], stretches[: len(kept)] = directions[:, kept].T, scales[kept] - 1
        tuner[self.directions] = table.reshape(-1, _CHUNK, self.size).transpose(0, 2, 1)
        tuner[self.stretches] = stretches.reshape(-1, _CHUNK)
        tuner[self.chunks] = -(-len(kept) // _CHUNK)


def _scales(x: Array, g: Array, fallback: Array | float) -> Array:
    """Return the best scale of each centred column. A flat density leaves only its draws."""
    x_size, g_size = np.sqrt(np.einsum("ij,ij->j", x, x)), np.sqrt(np.einsum("ij,ij->j", g, g))
    scales = np.where(g_size > 0, np.sqrt(x_size / g_size), 2 * x_size / np.sqrt(len(x)))
    return np.where(np.isfinite(scales) & (scales > 0), scales, fallback)


def _directions(x: Array, g: Array) -> tuple[Array, Array]:
    """Return orthonormal directions and the scale along each.

    Unless draws are plentiful, the scales come from draws that did not choose the directions.
    That shrinks directions of mere chance back to 1.
    """
    count, size = x.shape
    if size > _LARGEST_FULL_RANK:
        every = -(-count // _LARGEST_FULL_RANK)
        x, g = x[::every], g[::every]
        count = len(x)
    cut = count if count > 30 * size else 2 * count // 3
    train_x, train_g, basis = x[:cut], g[:cut], None
    if 2 * cut < size:
        basis = np.linalg.qr(np.vstack([train_x, train_g]).T)[0]
        train_x, train_g = train_x @ basis, train_g @ basis
    x_cov, g_cov = train_x.T @ train_x, train_g.T @ train_g
    level = np.median(np.einsum("ij,ij->j", x[:cut], x[:cut]))
    ridge = np.eye(len(x_cov)) * (
        level * (1e-10 if cut > 1.5 * size else 1e-3 if cut > size / 2 else 1.0)
    )
    try:
        root = np.linalg.cholesky(g_cov + ridge)
        values, vectors = np.linalg.eigh(root.T @ (x_cov + ridge) @ root)
        factor = np.linalg.solve(root.T, vectors * np.abs(values) ** 0.25)
        directions = np.linalg.eigh(factor @ factor.T)[1]
    except np.linalg.LinAlgError:  # no chain moved, or something overflowed
        return np.zeros((size, 0)), np.zeros(0)
    directions = directions if basis is None else basis @ directions
    held_out = slice(cut if cut < count else 0, None)
    return directions, _scales(x[held_out] @ directions, g[held_out] @ directions, 1.0)
