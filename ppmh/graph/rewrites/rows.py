"""An array expression seen as a table, with one row per element.

A *flat* expression is a vector made by element-wise operations from scalars and four kinds of
column: constants, look-ups `vector[constant]`, products `constant @ vector`, and opaque vectors.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ppmh.graph import elementwise as ew
from ppmh.graph.data import Array
from ppmh.graph.indexing import GATHER
from ppmh.graph.linalg import MATMUL, as_product
from ppmh.graph.node import Node, trusted_constant
from ppmh.graph.patterns import numbered
from ppmh.graph.reductions import MAX, SUM
from ppmh.graph.rewrites.grouping import Groups, distinct_rows
from ppmh.graph.views import BROADCAST, RESHAPE, View, broadcast_to, ravel, reshape

_LONGEST_UNROLLED = 16  # sums along axes up to this long are written out
_MOST_REARRANGEMENTS = 200  # bounds the work on graphs that read one node in many ways

Positions = Array | None  # flat indices into a node; None is all of them, in order
Picks = tuple[list[tuple[Node, Positions]], Callable[..., Node]]


def constant(values: Any) -> Node:
    """Wrap an array that this package made."""
    return trusted_constant(np.asarray(values, order="C"))


def look_up(vector: Node, positions: Positions) -> Node:
    """Return these elements of a vector."""
    if positions is None or (
        len(positions) == vector.size and np.array_equal(positions, np.arange(vector.size))
    ):
        return vector
    return GATHER(vector, constant(positions))


def origins(node: Node) -> Array | None:
    """Return where in its flattened first input each element lies, if the node only moves them."""
    indices = node.inputs[1:]
    if not (isinstance(node.op, View) or node.op is GATHER):
        return None
    if not all(index.is_constant for index in indices):
        return None
    places = numbered(node.inputs[0].shape)
    return np.ravel(node.op.compute(node, places, *(index.attr for index in indices)))


def _at(values: Array, positions: Positions) -> Array:
    return values if positions is None else values[positions]


class Rows:
    """Picks and groups the rows of expressions. Equal requests share their result."""

    def __init__(self) -> None:
        self._picked: dict[tuple[Node, int, int], tuple[Node, Positions]] = {}
        self._groups: dict[frozenset[Node], Groups | None] = {}
        self._rearrangements = 0

    def pick(self, root: Node, positions: Positions = None) -> Node:
        """Return some elements of a node as a flat expression that computes no others."""
        picked, size = self._picked, root.size
        stack: list[tuple[Node, Positions, Picks | None]] = [(root, positions, None)]
        while stack:
            node, at, plan = stack.pop()
            if (node, id(at), size) in picked:
                continue
            if plan is None:
                plan = self._plan(node, at, size)
                stack.append((node, at, plan))
                stack.extend((source, where, None) for source, where in plan[0])
            else:
                parts = [picked[source, id(where), size][0] for source, where in plan[0]]
                picked[node, id(at), size] = plan[1](*parts), at  # holding `at` keeps its id
        length = size if positions is None else len(positions)
        return broadcast_to(picked[root, id(positions), size][0], (length,))

    def _plan(self, node: Node, at: Positions, rows: int) -> Picks:
        """Return the picks that this one needs, and the function that joins them."""
        if node.size == 1:
            return [], lambda: reshape(node, ())
        if node.is_constant:
            whole = at is None and node.ndim == 1
            return [], lambda: node if whole else constant(_at(node.attr.ravel(), at))
        if node.op is RESHAPE:
            return [(node.inputs[0], at)], lambda part: part
        is_shared = 2 * node.size <= rows  # computed once and read by many rows
        if not is_shared and self._rearrangements < _MOST_REARRANGEMENTS:
            plan = self._open(node, at)
            if plan is not None:
                return plan
        return [], lambda: look_up(ravel(node), at)

    def _open(self, node: Node, at: Positions) -> Picks | None:
        def read(source: Node, places: Array) -> tuple[Node, Positions]:
            self._rearrangements += 1
            return source, _at(places.ravel(), at)

        def spread(source: Node) -> tuple[Node, Positions]:
            if source.size in (1, node.size):
                return source, at
            return read(source, np.broadcast_to(numbered(source.shape), node.shape))

        if isinstance(node.op, ew.Elementwise):
            return list(map(spread, node.inputs)), lambda *parts: node.op.make(parts, node.attr)
        if node.op is BROADCAST:
            return [spread(node.inputs[0])], lambda part: part
        if (places := origins(node)) is not None:
            return [read(node.inputs[0], places)], lambda part: part
        if (product := as_product(node)) is not None:
            if at is None:
                return None
            return [], lambda: constant(product[0][at]) @ product[1]
        if node.op is MATMUL and 0 < node.inputs[0].shape[-1] <= _LONGEST_UNROLLED:
            a, b = node.inputs
            left, right = numbered(a.shape), numbered(b.shape)
            reads = [
                read(source, np.broadcast_to(places, node.shape))
                for k in range(a.shape[-1])
                for source, places in ((a, left[..., k, None]), (b, right[..., k, None, :]))
            ]
            return reads, _sum_of_pairs
        if node.op in (SUM, MAX) and 0 < node.inputs[0].size <= _LONGEST_UNROLLED * node.size:
            (source,) = node.inputs
            combine = ew.add if node.op is SUM else ew.maximum
            layers = np.moveaxis(numbered(source.shape), node.attr, range(len(node.attr)))
            reads = [read(source, layer) for layer in layers.reshape(-1, node.size)]
            return reads, lambda *parts: functools.reduce(combine, parts)
        return None

    def groups(self, flat: Node) -> Groups | None:
        """Group the rows in which a flat expression is sure to be equal, if enough of them are."""
        tables = {}
        for column in _columns(flat):
            if column.is_constant:
                tables[column] = [column.attr]
            elif column.op is GATHER and all(index.is_constant for index in column.inputs[1:]):
                tables[column.inputs[1]] = [column.inputs[1].attr]
                if len(column.inputs) > 2 or column.inputs[1].shape != flat.shape:
                    return None
            elif (product := as_product(column)) is not None:
                tables[column] = list(product[0].T)
            else:
                return None
        if (key := frozenset(tables)) not in self._groups:
            columns = [values for table in tables.values() for values in table]
            self._groups[key] = distinct_rows(columns, flat.size)
        return self._groups[key]


def _sum_of_pairs(*parts: Node) -> Node:
    return functools.reduce(ew.add, map(ew.multiply, parts[::2], parts[1::2]))


def _columns(flat: Node) -> Iterator[Node]:
    stack, seen = [flat], {flat}
    while stack:
        node = ew.compact(stack.pop())
        if node.size == 1:
            continue
        if isinstance(node.op, ew.Elementwise):
            for source in node.inputs:
                if source not in seen:
                    seen.add(source)
                    stack.append(source)
        else:
            yield node
