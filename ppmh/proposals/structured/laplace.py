"""Modes and curvatures during warm-up, from a run's compiled density and gradient."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np

from ppmh.graph import Array, Node
from ppmh.proposals.adaptation.schedule import Tuner

_MOST_ITERATIONS = 60
_HALVINGS = 48
_RATES = (0.5,) * 20 + (0.2,) * 10
_NEARLY_NORMAL = 0.2  # in a fit's own standard deviations
_RELATIVE_STEP = 1e-5  # of a finite difference


class Surface:
    """A log-density over some coordinates. `probes` are its value and its gradient."""

    def __init__(self, tuner: Tuner, coordinates: Sequence[Node], probes: Sequence[Node]) -> None:
        self.tuner, self.coordinates, self.probes = tuner, coordinates, probes

    @contextmanager
    def borrowing(self, everything: Sequence[Node]) -> Iterator[Array]:
        """Put all chains where the first is, yield its position, and then put them back."""
        tuner = self.tuner
        saved = {x: np.array(tuner[x]) for x in everything}
        try:
            self.place({x: values[:1] for x, values in saved.items()})
            yield np.hstack([saved[x][0].ravel() for x in self.coordinates])
        finally:
            self.place(saved)
            tuner.refresh()

    def place(self, values: Mapping[Node, Array]) -> None:
        for node, rows in values.items():
            self.tuner[node] = np.resize(rows, (self.tuner.chains, *node.shape))

    def __call__(self, rows: Array) -> tuple[Array, Array]:
        ends, results = np.cumsum([x.size for x in self.coordinates])[:-1], []
        for first in range(0, len(rows), self.tuner.chains):
            parts = np.split(rows[first : first + self.tuner.chains], ends, axis=1)
            self.place(dict(zip(self.coordinates, parts, strict=True)))
            results.append([np.array(x) for x in self.tuner.refresh(self.probes)])
        values, gradients = (np.concatenate(x)[: len(rows)] for x in zip(*results, strict=True))
        return np.where(np.isfinite(values), values, -np.inf), gradients

    def curvature(self, position: Array, free: Array) -> Array:
        """Return the negative Hessian of the free coordinates, with no negative eigenvalue."""
        steps = _RELATIVE_STEP * np.maximum(np.abs(position[free]), 1e-2)
        rows = np.vstack([position, position + steps[:, None] * np.eye(len(position))[free]])
        gradients = self(rows)[1][:, free]
        matrix = np.nan_to_num((gradients[0] - gradients[1:]) / steps[:, None], posinf=0, neginf=0)
        return matrix_power(0.5 * (matrix + matrix.T), 1.0, 0.0)

    def mode(self, position: Array, free: Array, ridge: Array | float = 0.0) -> Array:
        """Climb by Newton's method. `ridge` is the precision of a pull towards the start."""
        start = position

        def pulled(rows: Array) -> tuple[Array, Array]:
            (values, gradients), away = self(rows), rows - start
            return values - 0.5 * (ridge * away**2).sum(1), gradients - ridge * away

        for _ in range(_MOST_ITERATIONS if free.any() else 0):
            (height,), (slope,) = pulled(position[None])
            matrix = self.curvature(position, free) + np.diag((ridge + 0 * start)[free])
            step = np.zeros(len(position))
            step[free] = matrix_power(matrix, -1.0) @ slope[free]
            if not step @ slope > 1e-4:
                break
            for lengths in np.split(2.0 ** (1 - np.arange(_HALVINGS)), _HALVINGS // 4):
                heights = pulled(rows := position + lengths[:, None] * step)[0]
                if heights.max() > height:
                    position = rows[heights.argmax()]
                    break
            else:
                break
        return position

    def spread(self, position: Array, free: Array, covariance: Array) -> tuple[Array, Array]:
        """Move a normal fit towards the mass, which a skewed or curved density has off its mode.

        These are natural-gradient steps of a variational fit (Khan and Rue, 2023).
        """
        size, position = int(free.sum()), position.copy()
        root, identity = matrix_power(covariance, 0.5), np.eye(size)
        for rate in _RATES if size else ():
            turn = np.linalg.qr(self.tuner.rng.normal(size=(size, size)))[0]
            points, rows = (
                np.sqrt(size) * np.vstack([turn, -turn]),
                np.tile(position, (2 * size, 1)),
            )
            rows[:, free] += points @ root.T
            slopes = np.nan_to_num(self(rows)[1][:, free] @ root).clip(-1e100, 1e100)
            precision, slope = -slopes.T @ points / len(points), slopes.mean(axis=0)
            if max(np.abs(precision - identity).max(), np.abs(slope).max()) < _NEARLY_NORMAL:
                break
            values, vectors = np.linalg.eigh(precision + precision.T)
            shrink = vectors / np.sqrt(1 + rate * (np.maximum(values / 2, 0.0) - 1))
            step = rate * shrink.T @ slope
            root = root @ (vectors / np.sqrt(1 + rate * (np.clip(values / 2, 0.0, 16.0) - 1)))
            position[free] += root @ step / max(np.abs(step).max(), 1.0)
        return position, root @ root.T


def matrix_power(matrix: Array, power: float, least: float = 1e-10) -> Array:
    """Return a symmetric matrix (1), its inverse (-1), or a root of either (±1/2).

    The eigenvalues are those of its correlations, so units do not matter. Each counts by its size.
    """
    scales = np.sqrt(np.abs(np.diag(matrix)))
    safe = np.where(scales > 0, scales, 1.0)
    values, vectors = np.linalg.eigh(matrix / safe / safe[:, None])
    inner = (vectors * np.maximum(np.abs(values), least) ** power) @ vectors.T
    outer = safe ** np.sign(power)
    return outer[:, None] * inner * (outer if abs(power) == 1 else 1.0)
