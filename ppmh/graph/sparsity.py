"""Which elements of an expression can depend on which elements of an input.

A pattern is a boolean sparse matrix with a row per element of the expression and a column per
element of the input, both flattened. It may hold more than is needed, never less, except that a
constant factor of zero counts as no dependence even though it would pass on a NaN.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ppmh.graph import elementwise as ew
from ppmh.graph.data import INT, Array, Shape
from ppmh.graph.indexing import CONCATENATE, GATHER, SCATTER_ADD
from ppmh.graph.linalg import CHOLESKY, CHOLESKY_PULLBACK, MATMUL, SOLVE_LOWER
from ppmh.graph.node import Node, Op
from ppmh.graph.reductions import CUMSUM, Reduction
from ppmh.graph.traverse import toposort
from ppmh.graph.views import EMBED, View, slice_key

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_ENTRIES_PER_ELEMENT = 32
_FREE_ENTRIES = 10_000


class _TooDense(Exception):
    """A pattern would outgrow the graph."""


def dependence(outputs: Sequence[Node], variable: Node) -> list[csr_array | None]:
    """Return each output's pattern of dependence on a variable; None means treat it as dense."""
    from scipy import sparse

    order = toposort(outputs, {variable})
    largest = max(node.size for node in [variable, *order])
    tracer = _Tracer(_ENTRIES_PER_ELEMENT * largest + _FREE_ENTRIES)
    patterns = {variable: sparse.eye_array(variable.size, dtype=bool, format="csr")}
    for node in order:
        used = {i: patterns[source] for i, source in enumerate(node.inputs) if source in patterns}
        if node is variable or not used or not node.size:
            continue
        try:
            patterns[node] = tracer.pattern(node, used)
        except _TooDense:
            patterns[node] = None
    return [
        patterns[node]
        if node in patterns
        else sparse.csr_array((node.size, variable.size), dtype=bool)
        for node in outputs
    ]


def _numbered(shape: Shape) -> Array:
    return np.arange(math.prod(shape), dtype=INT).reshape(shape)


def _without(shape: Shape, axes: Sequence[int]) -> Shape:
    """Return the shape with these axes at length 1."""
    gone = {axis % len(shape) for axis in axes}
    return tuple(1 if axis in gone else length for axis, length in enumerate(shape))


def _known_indices(indices: Sequence[Node]) -> tuple[tuple[Array, ...], list[int]]:
    """Return a key that has 0 for each unknown index, and the axes of those."""
    key = tuple(i.attr if i.is_constant else np.zeros(i.shape, INT) for i in indices)
    return key, [axis for axis, index in enumerate(indices) if not index.is_constant]


class _Tracer:
    """Carries patterns through operations, up to a number of entries."""

    def __init__(self, most: int) -> None:
        self.most = most

    def pattern(self, node: Node, used: dict[int, csr_array | None]) -> csr_array:
        """Return a node's pattern, given those of the inputs that have one."""
        from scipy import sparse

        if any(pattern is None for pattern in used.values()):
            raise _TooDense
        if node.op is CONCATENATE:
            starts = np.cumsum([0, *(source.shape[node.attr] for source in node.inputs)])
            places = np.split(_numbered(node.shape), starts[1:-1], node.attr)
            stacked = sparse.vstack(list(used.values()), format="csr")
            targets = np.concatenate([places[position].ravel() for position in used])
            return self._link(stacked, np.arange(len(targets)), targets, node.size)
        first, *others = (self._through(node, *item) for item in used.items())
        union = sum(others, start=first)
        if union.nnz > self.most:
            raise _TooDense
        return union

    def _through(self, node: Node, position: int, pattern: csr_array) -> csr_array:
        op, shape = node.op, node.inputs[position].shape
        if isinstance(op, ew.Elementwise):
            return self._spread(pattern, shape, node.shape, _where_read(node, position))
        if isinstance(op, View):
            return self._read(pattern, op.compute(node, _numbered(shape)))
        if isinstance(op, Reduction):
            return self._fold(pattern, shape, node.attr)
        if op is EMBED:
            targets = _numbered(node.shape)[slice_key(node.attr[0])]
            return self._link(pattern, _numbered(shape), targets, node.size)
        if op in (GATHER, SCATTER_ADD):
            return self._indexed(node, position, pattern)
        if op is MATMUL and node.inputs[1 - position].is_constant:
            return self._times_constant(node, position, pattern)
        mixed: dict[Op, list[tuple[int, ...]]] = {
            CUMSUM: [(-1,)],
            MATMUL: [(-1,), (-2,)],
            CHOLESKY: [(-2, -1)],
            CHOLESKY_PULLBACK: [(-2, -1), (-2, -1)],
            SOLVE_LOWER: [(-2, -1), (-2,)],
        }
        if op not in mixed:
            raise _TooDense
        axes = mixed[op][position]
        return self._spread(self._fold(pattern, shape, axes), _without(shape, axes), node.shape)

    def _indexed(self, node: Node, position: int, pattern: csr_array) -> csr_array:
        """An unknown index may reach any place along its axis."""
        source, *indices = node.inputs
        table, listed = (source, node) if node.op is GATHER else (node, source)
        key, unknown = _known_indices(indices)
        folded = _without(table.shape, unknown)
        places = _numbered(folded)[key]
        if position:
            trailing = (1,) * (table.ndim - len(indices))
            pattern = self._spread(pattern, node.inputs[position].shape + trailing, listed.shape)
        if node.op is SCATTER_ADD:
            added = self._link(pattern, _numbered(listed.shape), places, math.prod(folded))
            return self._spread(added, folded, node.shape)
        return (
            pattern if position else self._read(self._fold(pattern, table.shape, unknown), places)
        )

    def _times_constant(self, node: Node, position: int, pattern: csr_array) -> csr_array:
        matrix, batch = node.inputs[1 - position].attr, node.shape[:-2]
        sources, targets = _numbered(node.inputs[position].shape), _numbered(node.shape)
        if position == 0:
            matrix, sources, targets = (np.swapaxes(a, -1, -2) for a in (matrix, sources, targets))
        nonzero = np.broadcast_to(matrix != 0, batch + matrix.shape[-2:])
        if np.count_nonzero(nonzero) * targets.shape[-1] > self.most:
            raise _TooDense
        *stack, row, inner = np.nonzero(nonzero)
        sources = np.broadcast_to(sources, batch + sources.shape[-2:])
        return self._link(pattern, sources[(*stack, inner)], targets[(*stack, row)], node.size)

    def _link(self, pattern: csr_array, sources: Array, targets: Array, size: int) -> csr_array:
        """Give each target row the entries of its source rows."""
        from scipy import sparse

        sources, targets = np.ravel(sources), np.ravel(targets)
        if np.diff(pattern.indptr)[sources].sum() > self.most:
            raise _TooDense
        links = (np.ones(len(sources), bool), (targets, sources))
        return sparse.csr_array(links, shape=(size, pattern.shape[0])) @ pattern

    def _read(self, pattern: csr_array, sources: Array) -> csr_array:
        return self._link(pattern, sources, np.arange(np.size(sources)), np.size(sources))

    def _spread(self, pattern: csr_array, old: Shape, new: Shape, read: Any = True) -> csr_array:
        """Broadcast from one shape to another, leaving out the elements that are not read."""
        if old == new and np.all(read):
            return pattern
        targets = np.flatnonzero(np.broadcast_to(read, new))
        sources = np.broadcast_to(_numbered(old), new).ravel()[targets]
        return self._link(pattern, sources, targets, math.prod(new))

    def _fold(self, pattern: csr_array, shape: Shape, axes: Sequence[int]) -> csr_array:
        """Join the rows that differ only along these axes."""
        if not axes:
            return pattern
        kept = _numbered(_without(shape, axes))
        return self._link(pattern, _numbered(shape), np.broadcast_to(kept, shape), kept.size)


def _where_read(node: Node, position: int) -> Any:
    """Return where an element-wise operation's result can depend on one input."""
    if node.op is ew.multiply and (factor := node.inputs[1 - position]).is_constant:
        return factor.attr != 0
    if node.op is ew.where and (condition := node.inputs[0]).is_constant:
        return condition.attr if position == 1 else ~condition.attr
    return True


def colouring(patterns: Sequence[csr_array | None], size: int) -> Array:
    """Colour the input's elements from 0, so that no row holds two elements of one colour."""
    from scipy import sparse

    known = [pattern for pattern in patterns if pattern is not None]
    if len(known) < len(patterns):
        return np.arange(size)
    shared = [rows[np.flatnonzero(np.diff(rows.indptr) > 1)] for rows in known]
    if not any(rows.nnz for rows in shared):
        return np.zeros(size, INT)
    rows = sparse.vstack(shared, format="csr")
    widest = np.diff(rows.indptr).max()
    if widest == size:
        return np.arange(size)
    colourings = []
    for order in _orders(rows):
        colourings.append(_greedy(rows, order))
        if colourings[-1].max() + 1 == widest:
            break
    return min(colourings, key=np.max)


def _orders(rows: csr_array) -> Iterator[Array]:
    """Yield the natural order, which suits grids, then breadth first, which suits trees."""
    from scipy import sparse

    size = rows.shape[1]
    yield np.arange(size)
    graph = sparse.block_array([[None, rows.T], [rows, None]], format="csr")
    order = sparse.csgraph.reverse_cuthill_mckee(graph, symmetric_mode=True)[::-1]
    yield order[order < size]


def _greedy(rows: csr_array, order: Array) -> Array:
    columns = rows.tocsc()
    starts, members = columns.indptr.tolist(), columns.indices.tolist()
    taken = [0] * rows.shape[0]  # bit c is set once the row holds an element of colour c
    colours = [0] * len(order)
    for element in order.tolist():
        own = members[starts[element] : starts[element + 1]]
        used = 0
        for row in own:
            used |= taken[row]
        free = ~used & (used + 1)
        for row in own:
            taken[row] |= free
        colours[element] = free.bit_length() - 1
    return np.array(colours, INT)
