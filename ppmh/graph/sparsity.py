"""Which elements of an expression can depend on which elements of an input; see `patterns`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ppmh.graph.data import INT, Array
from ppmh.graph.node import Node
from ppmh.graph.patterns import Pattern, TooDense
from ppmh.graph.traverse import toposort

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_ENTRIES_PER_ELEMENT = 32
_FREE_ENTRIES = 10_000


def dependence(outputs: Sequence[Node], variable: Node) -> list[csr_array | None]:
    """Return each output's pattern of dependence on a variable; None means treat it as dense."""
    from scipy import sparse

    order = toposort(outputs, {variable})
    most = _ENTRIES_PER_ELEMENT * max(node.size for node in [variable, *order]) + _FREE_ENTRIES
    found = {variable: sparse.eye_array(variable.size, dtype=bool, format="csr")}
    carry_through([node for node in order if node is not variable], found, most)
    return [found.get(x, sparse.csr_array((x.size, variable.size), dtype=bool)) for x in outputs]


def carry_through(order: Sequence[Node], found: dict[Node, csr_array | None], most: int) -> None:
    """Add the patterns of sorted nodes to those found for their inputs."""
    for node in order:
        used = {i: Pattern(found[x], most) for i, x in enumerate(node.inputs) if x in found}
        if used and node.size:
            found[node] = None
            if all(pattern.rows is not None for pattern in used.values()):
                with contextlib.suppress(TooDense):
                    found[node] = node.op.depends(node, used).rows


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
