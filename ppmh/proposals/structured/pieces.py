"""A density as a sum of arrays, whose elements each depend on few elements of one variable."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ppmh import math as m
from ppmh.graph import BOOL, FLOAT, Array, Node, as_node, descendants, toposort
from ppmh.graph import elementwise as ew
from ppmh.graph.indexing import CONCATENATE
from ppmh.graph.linalg import MATMUL, as_product
from ppmh.graph.reductions import SUM, sum_to_shape
from ppmh.graph.sparsity import dependence
from ppmh.graph.views import BROADCAST, View, common_shape


class Piece(NamedTuple):
    values: Node  # a vector
    links: Any  # its pattern of dependence on the variable, or None if that is dense

    @property
    def width(self) -> float:
        return _width(self.links)

    def ends(self, places: Array) -> tuple[Array, Array]:
        """Return the least and greatest place that each element depends on; 0 if it has none."""
        used = np.diff(self.links.indptr) > 0
        first, last = np.zeros((2, len(used)), int)
        for end, fold in ((first, np.minimum), (last, np.maximum)):
            end[used] = fold.reduceat(places[self.links.indices], self.links.indptr[:-1][used])
        return first, last


class _Product(NamedTuple):
    """The sum of `factor * node`. An element of the factor depends on at most `width` others."""

    node: Node
    factor: Node
    width: float = 0


def _width(links: Any) -> float:
    return math.inf if links is None else np.diff(links.indptr).max(initial=0)


def pieces(terms: Sequence[Node], variable: Node) -> list[Piece]:
    """Return pieces with the terms' total. Sums are multiplied out until only pairs are left."""
    order = toposort(terms)
    changing = list(descendants(order, [variable]))
    widths = dict(zip(changing, map(_width, dependence(changing, variable)), strict=True))
    stack = [_Product(term, as_node(1.0)) for term in reversed(terms)]
    found, room = [], 4 * len(order)  # shared sums could otherwise double at every level
    while stack:
        node, factor, width = stack.pop()
        if node not in widths:
            widths[node] = _width(dependence([node], variable)[0])
        factor = m.broadcast_to(factor, common_shape(factor.shape, node.shape))
        factor = factor if width else sum_to_shape(factor, node.shape)
        is_wide = widths[node] > 1 and width + widths[node] > 2 and (room := room - 1) > 0
        if parts := is_wide and _opened(_Product(node, factor, width), widths):
            stack += reversed(parts)
        elif factor.size:
            found.append(m.ravel(factor * node))
    return [*map(Piece, found, dependence(found, variable))]


def _opened(product: _Product, widths: dict[Node, float]) -> list[_Product]:
    """Return products with the same total, or none if the last operation is not linear."""
    node, factor, width = product
    op, first, last = node.op, node.inputs[0], node.inputs[-1]
    if node.dtype == BOOL:
        return []
    if op is BROADCAST or (op is ew.CAST and node.dtype == FLOAT):
        return [_Product(first, factor, width)]
    if op is ew.negative:
        return [_Product(first, -factor, width)]
    if op in (ew.add, ew.subtract):
        signed = factor if op is ew.add else -factor
        return [_Product(first, factor, width), _Product(last, signed, width)]
    if op is ew.multiply:
        other, wider = sorted(node.inputs, key=lambda x: widths.get(x, 0))
        return [_Product(wider, factor * other, width + widths.get(other, 0))]
    if op is ew.divide and not widths.get(last):
        return [_Product(first, factor / last, width)]
    if op is ew.guard and not width:
        guards = [_Product(m.where(x, 0.0, -np.inf), as_node(1.0)) for x in _conditions(first)]
        return [_Product(last, factor), *guards]
    if factor.shape != node.shape:
        return []
    if op in (SUM, CONCATENATE) or (isinstance(op, View) and first.size == node.size):
        factors = (as_node(op.pullback(node, factor, n)) for n in range(len(node.inputs)))
        return [_Product(x, each, width) for x, each in zip(node.inputs, factors, strict=True)]
    if (operands := as_product(node)) is not None:
        matrix, vector = operands
        rows, columns = np.nonzero(matrix)
        return [_Product(vector[columns], m.ravel(factor)[rows] * matrix[rows, columns], width)]
    if op is MATMUL and node.size == 1:
        other, wider = sorted(node.inputs, key=lambda x: widths.get(x, 0))
        scaled = m.ravel(factor) * m.ravel(other)
        return [_Product(m.ravel(wider), scaled, width + widths.get(other, 0))]
    return []


def _conditions(condition: Node) -> Iterator[Node]:
    """Undo the `&` and `all` that made one condition of many."""
    stack = [condition]
    while stack:
        node = inner = stack.pop()
        if node.op is ew.bitwise_and or node.op is BROADCAST:
            stack += node.inputs
            continue
        for _ in range(2):  # `all` is ~(count > 0)
            inner = inner.inputs[0] if inner.inputs else inner
        if inner.op is SUM and node is ~(inner > 0) and inner.inputs[0].op is ew.CAST:
            (failed,) = inner.inputs[0].inputs
            if failed.dtype == BOOL:
                stack.append(failed.inputs[0] if failed.op is ew.invert else ~failed)
                continue
        yield node
