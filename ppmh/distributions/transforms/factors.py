"""Transforms onto Cholesky factors."""

import numpy as np

from ppmh import math as m
from ppmh.distributions.transforms.base import Transform
from ppmh.distributions.transforms.sums import SUM_TOLERANCE, FixedSum
from ppmh.graph import Node


class CholeskyCovPacked(Transform):
    """The rows of an n by n Cholesky factor, end to end.

    Row i is `sd * (sinh(free), 1)`, normalised, with `log(sd)` in the diagonal's place. Scales
    and correlations thus get separate coordinates, and the tails are light.
    """

    def __init__(self, n: int) -> None:
        self.rows, columns = np.tril_indices(n)
        self.is_diagonal = self.rows == columns
        self.diagonal = np.flatnonzero(self.is_diagonal)
        self.n = n

    def row_norms(self, packed: Node) -> Node:
        """Return the length of each row."""
        return m.sqrt(m.expand_packed_triangular(self.n, m.square(packed)).sum(-1))

    def forward(self, value: Node) -> Node:
        log_sd = m.log(self.row_norms(value))[..., self.rows]
        diagonal = m.exp(m.log(value[..., self.diagonal]))  # NaN unless it is positive
        return m.where(self.is_diagonal, log_sd, m.arcsinh(value / diagonal[..., self.rows]))

    def _direction_and_log_diagonal(self, free: Node) -> tuple[Node, Node]:
        direction = m.where(self.is_diagonal, 1.0, m.sinh(free))
        return direction, free[..., self.diagonal] - m.log(self.row_norms(direction))

    def backward(self, free: Node) -> Node:
        direction, log_diagonal = self._direction_and_log_diagonal(free)
        return direction * m.exp(log_diagonal)[..., self.rows]

    def log_jacobian(self, free: Node) -> Node:
        direction, log_diagonal = self._direction_and_log_diagonal(free)
        log_cosh = m.where(self.is_diagonal, 0.0, 0.5 * m.log1p(m.square(direction)))
        return (log_diagonal * np.arange(1, self.n + 1)).sum(-1) + log_cosh.sum(-1)

    def restriction(self, value: Node) -> Node:
        return m.all(value[..., self.diagonal] > 0, -1)


class CholeskyCorr(FixedSum):
    """The n by n Cholesky factor of a correlation matrix: `CholeskyCovPacked` with unit scales."""

    axes = (-2, -1)

    def __init__(self, n: int) -> None:
        self.n, self.packed, self.below = n, CholeskyCovPacked(n), np.tril_indices(n, -1)

    def forward(self, value: Node) -> Node:
        rows, columns = self.below
        diagonal = m.exp(m.log(value[..., rows, rows]))  # NaN unless it is positive
        return m.arcsinh(value[..., rows, columns] / diagonal)

    def _with_unit_scales(self, free: Node) -> Node:
        is_diagonal = self.packed.is_diagonal
        return m.where(is_diagonal, 0.0, free[..., np.maximum(np.cumsum(~is_diagonal) - 1, 0)])

    def backward(self, free: Node) -> Node:
        packed = self.packed.backward(self._with_unit_scales(free))
        return m.expand_packed_triangular(self.n, packed)

    def log_jacobian(self, free: Node) -> Node:
        log_diagonal = m.log(m.diagonal(self.backward(free)))  # the diagonal is not free
        return self.packed.log_jacobian(self._with_unit_scales(free)) + log_diagonal.sum(-1)

    def restriction(self, value: Node) -> Node:
        is_unit = abs(m.square(value).sum(-1) - 1) <= SUM_TOLERANCE
        is_lower = m.all(m.triu(value, 1) == 0, -1)
        return m.all(is_unit & is_lower & (m.diagonal(value) > 0), -1)
