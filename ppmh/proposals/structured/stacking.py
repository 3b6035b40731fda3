"""Expressions at many known values of one variable, as a single graph with one more axis."""

from collections.abc import Sequence

import numpy as np

from ppmh import math as m
from ppmh.graph import Array, Node, as_node, toposort
from ppmh.graph.elementwise import Elementwise
from ppmh.graph.indexing import GATHER
from ppmh.graph.patterns import numbered
from ppmh.graph.reductions import Reduction
from ppmh.graph.views import RESHAPE, View


def stacked(outputs: Sequence[Node], variable: Node, values: Array) -> list[Node]:
    """Return each output at every row of `values`, along a new first axis."""
    rows = {variable: as_node(values.reshape(-1, *variable.shape))}
    bundles: dict[Node, list[Node]] = {}  # a scan or loop, once for each row
    for node in toposort(outputs):
        if node.inputs and node.inputs[0] in bundles:
            rows[node] = m.stack([node.op.rebuild(node, (x,)) for x in bundles[node.inputs[0]]])
        elif any(source in rows for source in node.inputs):
            if node.op.bundles:
                bundles[node] = _row_by_row(node, rows, len(values))
            else:
                rows[node] = _on_rows(node, rows, len(values))
    return [m.broadcast_to(rows.get(x, x), (len(values), *x.shape)) for x in outputs]


def _on_rows(node: Node, rows: dict[Node, Node], count: int) -> Node:
    op, first = node.op, node.inputs[0]

    def aligned(x: Node, ndim: int) -> Node:
        return m.reshape(rows[x], (count, *[1] * (ndim - x.ndim), *x.shape)) if x in rows else x

    if isinstance(op, Elementwise):
        return op(*(aligned(x, node.ndim) for x in node.inputs), attr=node.attr)
    if isinstance(op, Reduction):
        return op(rows[first], attr=tuple(axis + 1 for axis in node.attr))
    if op is RESHAPE:
        return m.reshape(rows[first], (count, *node.shape))
    if isinstance(op, View):
        return m.reshape(rows[first], (count, -1))[:, op.compute(node, numbered(first.shape))]
    if op is GATHER:
        ndim = max(index.ndim for index in node.inputs[1:])
        indices = [aligned(index, ndim) for index in node.inputs[1:]]
        # A value outside the support may index out of range, which only an unknown index may do.
        indices = [
            m.clip(m.where(x < 0, x + n, x), 0, n - 1) if x.is_constant else x
            for x, n in zip(indices, first.shape, strict=False)
        ]
        if first in rows:
            return GATHER(rows[first], np.arange(count).reshape(-1, *[1] * ndim), *indices)
        return GATHER(first, *indices)
    return m.stack(_row_by_row(node, rows, count))


def _row_by_row(node: Node, rows: dict[Node, Node], count: int) -> list[Node]:
    each = (tuple(rows[x][n] if x in rows else x for x in node.inputs) for n in range(count))
    return [node.op.rebuild(node, inputs) for inputs in each]
