"""Re-centring of correlated vectors: Gaussian processes, and effects that vary together."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ppmh import math as m
from ppmh.graph import Node, as_node
from ppmh.graph.linalg import cholesky, solve_triangular
from ppmh.model.joint import Joint, Unknown
from ppmh.target.recentring.base import Recentring, data_slope


def _white_given_data(base: Node, factor: Node, precision: Any, pull: Any) -> tuple[Node, Node]:
    """For `effect = base + factor w` with w standard normal, return R and R' E[w | data].

    R R' is the precision of w given the data. Each row of `base` is one vector.
    """
    factor = factor[..., None, :, :]
    transposed, weights = m.matrix_transpose(factor), as_node(precision)[..., None]
    root = cholesky(transposed @ (factor * weights) + np.eye(factor.shape[-1]))
    return root, solve_triangular(root, transposed @ (pull - precision * base)[..., None])


class _Correlated(Recentring):
    """Its parts are (rows, base, factor)."""

    def white(
        self, coordinate: Node, parts: list[Node], precision: Node, pull: Node
    ) -> tuple[Node, Node]:
        root, centre = _white_given_data(parts[0], parts[1], precision, pull)
        white = solve_triangular(root, centre + coordinate[..., None], transposed=True)
        return white[..., 0], -m.log(m.diagonal(root))

    def to_white(self, rows: Node, base: Node, factor: Node) -> Node:
        raise NotImplementedError

    def standardised(self, parts: list[Any], precision: Any, pull: Any) -> Any:
        rows, base, factor = map(as_node, parts)
        white = self.to_white(rows, base, factor)
        if not isinstance(precision, Node) and not np.any(precision):
            return white
        root, centre = _white_given_data(base, factor, precision, pull)
        return (m.matrix_transpose(root) @ white[..., None] - centre)[..., 0]


class CentredVectors(_Correlated):
    """The variable is `loc + factor w`, with a triangular factor, and is its own effect."""

    def __init__(
        self, joint: Joint, unknown: Unknown, loc: Node, factor: Node, lower: bool
    ) -> None:
        x, self.loc, self.lower = unknown.coordinate, loc, lower
        rows = x.reshape(-1, x.shape[-1])
        base = m.broadcast_to(loc, x.shape).reshape(rows.shape)
        super().__init__(unknown, [rows, base, factor], rows)
        self.plain_slope = self.arranged(data_slope(joint, unknown, x))

    def arranged(self, array: Node) -> Node:
        return array.reshape(self.effect.shape)

    def restored(
        self, coordinate: Node, parts: list[Node], precision: Node, pull: Node
    ) -> tuple[Node, Node]:
        base, factor = parts
        white, log_jacobian = self.white(coordinate, parts, precision, pull)
        offset = white @ factor.T
        if (centred := self.plain - self.loc) is not self.plain:
            self.shortcuts = {centred: offset.reshape(self.plain.shape)}
        rows = base + offset
        return rows.reshape(self.plain.shape), log_jacobian + m.log(m.diagonal(factor))

    def to_white(self, rows: Node, base: Node, factor: Node) -> Node:
        columns = m.matrix_transpose(rows - base)
        return m.matrix_transpose(solve_triangular(factor, columns, lower=self.lower))


class MultipliedVectors(_Correlated):
    """The variable is white noise. After some `views`, a matrix `product` gives its effect."""

    def __init__(
        self, joint: Joint, unknown: Unknown, scale: float, views: Sequence[Node], product: Node
    ) -> None:
        self.views, self.scale = list(views), scale
        operand = views[-1] if views else unknown.coordinate
        self.by_rows = product.inputs[0] is operand
        factor = product.inputs[1].T if self.by_rows else product.inputs[0]
        effect = self.arranged(product)
        parts = [self.arranged(operand), as_node(np.zeros(effect.shape)), scale * factor]
        super().__init__(unknown, parts, effect)
        self.plain_slope = self.arranged(data_slope(joint, unknown, product))

    def arranged(self, array: Node) -> Node:
        return array if self.by_rows else array.T

    def restored(
        self, coordinate: Node, parts: list[Node], precision: Node, pull: Node
    ) -> tuple[Node, Node]:
        white, log_jacobian = self.white(coordinate, parts, precision, pull)
        value: Any = self.arranged(self.scale * white)
        for view in reversed(self.views):
            value = view.op.pullback(view, value, 0)  # a permutation's transpose undoes it
        return value, log_jacobian + np.log(self.scale)

    def to_white(self, rows: Node, base: Node, factor: Node) -> Node:
        return rows / self.scale
