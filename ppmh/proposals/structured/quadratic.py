"""A normal density of coefficients, of which any few can be integrated out and exchanged."""

from typing import NamedTuple

import numpy as np

from ppmh import math as m
from ppmh.graph import Node
from ppmh.graph.linalg import solve_triangular


class Quadratic(NamedTuple):
    """The log-density `linear @ x - x @ precision @ x / 2`, plus `heights` where x is live."""

    linear: Node
    shared: Node  # the precision is `scale * shared + diag(own)`
    scale: Node
    own: Node
    heights: Node

    def rows(self, index: Node) -> Node:
        is_own = index[..., None] == np.arange(len(self.own))
        return self.scale * self.shared[index] + m.where(is_own, self.own, 0.0)

    def times(self, x: Node) -> Node:
        return self.scale * (self.shared @ x) + self.own * x

    @property
    def diagonal(self) -> Node:
        return self.scale * m.diagonal(self.shared) + self.own

    def at(self, x: Node, live: Node) -> Node:
        return m.sum(x * (self.linear - 0.5 * self.times(x)) + m.where(live, self.heights, 0.0))


class Swept(NamedTuple):
    """The quadratic once the coefficients in some slots are integrated out (Goodnight, 1979)."""

    members: Node  # by slot; -1 if it is empty
    values: Node
    means: Node
    covariance: Node
    regression: Node  # of each coefficient's column on the members'
    curvature: Node  # by coefficient: the precision that is left to it,
    score: Node  # and its slope at zero
    live: Node

    def emptied(self, slot: Node) -> "Swept":
        member, row = self.members[slot], self.regression[slot]
        precision = m.where(member < 0, 0.0, 1 / self.covariance[slot, slot])
        along = self.covariance[slot] * precision
        return Swept(
            m.where(np.arange(len(along)) == slot, -1, self.members),
            self.values - along * self.values[slot],
            self.means - along * self.means[slot],
            self.covariance - along[:, None] * self.covariance[slot],
            self.regression - along[:, None] * row,
            self.curvature + precision * m.square(row),
            self.score + precision * self.means[slot] * row,
            self.live & (np.arange(len(row)) != member),
        )

    def filled(self, slot: Node, member: Node, rows: Node, normal: Node) -> "Swept":
        """Put a coefficient in an empty slot, given its row of the precision, and draw it."""
        variance = m.where(member < 0, 0.0, 1 / self.curvature[member])
        mean, is_slot = variance * self.score[member], np.arange(len(self.members)) == slot
        crossed = m.where(self.members < 0, 0.0, rows[self.members])
        left = rows - crossed @ self.regression
        along = m.where(is_slot, 1.0, -self.regression[:, member])
        return Swept(
            m.where(is_slot, member, self.members),
            self.values + along * (mean + m.sqrt(variance) * normal),
            self.means + along * mean,
            self.covariance + (variance * along)[:, None] * along,
            self.regression + (variance * along)[:, None] * left,
            self.curvature - variance * m.square(left),
            self.score - mean * left,
            self.live | (np.arange(len(left)) == member),
        )


def sweep(quadratic: Quadratic, members: Node, x: Node, live: Node) -> tuple[Swept, Node]:
    """Return the members integrated out, and the other coefficients, which stay as they are."""
    is_filled, identity = members >= 0, np.eye(len(members))
    others = m.where(m.scatter_add(is_filled + 0.0, [members], x.shape) > 0, 0.0, x)
    linear = quadratic.linear - quadratic.times(others)
    rows = m.where(is_filled[:, None], quadratic.rows(members), 0.0)
    both = is_filled[:, None] & is_filled
    root = solve_triangular(m.cholesky(m.where(both, rows[:, members], identity)), identity)
    root = m.where(both, root, 0.0)
    whitened, half = root @ rows, root @ linear[members]
    swept = Swept(
        members,
        m.where(is_filled, x[members], 0.0),
        half @ root,
        root.T @ root,
        root.T @ whitened,
        quadratic.diagonal - m.square(whitened).sum(0),
        linear - half @ whitened,
        live,
    )
    return swept, others
