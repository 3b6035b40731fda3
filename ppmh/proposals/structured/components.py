"""The connected components of a graph whose edges differ from chain to chain."""

from typing import Any

import numpy as np

from ppmh.compiler.frame import Slab
from ppmh.compiler.values import Value
from ppmh.graph import INT, Node, Op, Shape


class _Components(Op):
    """The least member of each vertex's component, given the edges' two ends and which are there.

    `attr` is the number of vertices, and that of edges.
    """

    mixes = [(-1,)] * 3

    def infer(self, inputs: tuple[Node, ...], attr: Any) -> tuple[Shape, np.dtype]:
        return attr[:1], INT

    def compute(self, node: Node, *values: Any) -> Any:
        from scipy import sparse

        first, second, present = values
        edges = np.ones(present.sum()), (first[present], second[present])
        graph = sparse.coo_array(edges, shape=node.shape * 2)
        labels = sparse.csgraph.connected_components(graph, directed=False)[1]
        return np.unique(labels, return_index=True)[1][labels]

    def emit(self, _: Shape, attr: Any, *slabs: Slab) -> None:
        """Union-find, one chain at a time. A parent is always less than its child."""
        out = slabs[-1]
        with out.counting(0, max(out.lanes, 1)) as lane:
            first, second, present, parents = (_lane(slab, lane) for slab in slabs)
            with out.counting(0, attr[0]) as vertex:
                parents[vertex] = vertex
            with out.counting(0, attr[1]) as edge, out.memory.builder.if_then(present[edge].raw):
                a, b = _root(parents, first[edge]), _root(parents, second[edge])
                parents[(a < b).choose(b, a)] = (a < b).choose(a, b)
            with out.counting(0, attr[0]) as vertex:
                parents[vertex] = parents[parents[vertex]]


def _lane(slab: Slab, lane: Value) -> Slab:
    """Return one chain's elements of a vector, as scalars."""
    lanes = slab.memory.lanes
    start = slab.start * lanes + lane if lanes else slab.start
    return Slab(slab.memory.scalars(), start, (slab.strides[0] * max(lanes, 1),), 0)


def _root(parents: Slab, vertex: Value) -> Value:
    """Emit a walk to the root, which halves the path on its way."""
    builder, at = parents.memory.builder, parents.totals(1)
    walking, done = builder.append_basic_block(), builder.append_basic_block()
    at[0] = vertex
    builder.branch(walking)
    builder.position_at_end(walking)
    here = at[0]
    parents[here] = at[0] = above = parents[parents[here]]
    builder.cbranch(parents[above].differs(above).raw, walking, done)
    builder.position_at_end(done)
    return at[0]


components = _Components("components")
