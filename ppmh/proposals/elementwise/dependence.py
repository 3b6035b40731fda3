"""Which parts of a density depend on which rows of a variable."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ppmh import math as m
from ppmh.graph import (
    BOOL,
    FLOAT,
    Node,
    Shape,
    as_node,
    descendants,
    placeholder,
    substitute,
    toposort,
)
from ppmh.graph import elementwise as ew
from ppmh.graph.reductions import SUM
from ppmh.graph.sparsity import dependence
from ppmh.graph.views import RESHAPE


def by_row(flags: Node, ndim: int) -> Node:
    """Give an array with one entry per row the trailing axes to broadcast over the rows."""
    return m.reshape(flags, flags.shape + (1,) * (ndim - flags.ndim))


def row_dependence(outputs: Sequence[Node], variable: Node, rows: Shape) -> list[Any]:
    """Return patterns of dependence with one column per row. `rows` is the leading shape."""
    if rows == variable.shape:
        return dependence(outputs, variable)
    # Tracing a shift of each row keeps the patterns small, however long the rows are.
    shift = placeholder("shift", rows, variable.dtype)
    base = placeholder("base", variable.shape, variable.dtype)
    return dependence(substitute(outputs, {variable: base + by_row(shift, base.ndim)}), shift)


def as_guard(node: Node) -> Node:
    """Return the usual ways to write a hard condition as a `guard`, and other nodes as they are."""
    if node.op is ew.where:
        condition, *branches = node.inputs
        for holds, (kept, lost) in ((condition, branches), (~condition, branches[::-1])):
            if lost.is_constant and (lost.attr == -np.inf).all():
                return m.broadcast_to(m.guard(holds, kept), node.shape)
    if node.op is ew.log:
        inner = node.inputs[0]
        while inner.op is ew.CAST and inner.dtype != BOOL:
            inner = inner.inputs[0]
        if inner.dtype == BOOL:
            return m.guard(inner, 0.0)
    return node


def summands(terms: Sequence[Node], *variables: Node) -> Iterator[Node]:
    """Yield arrays whose total is that of the terms, apart from what the variables leave alone.

    A term that its author has summed, as potentials often are, would seem to couple all rows.
    """
    changing = descendants(toposort(terms), variables)
    stack = [(term, as_node(1.0)) for term in reversed(terms)]
    while stack:
        node, factor = stack.pop()
        if node not in changing:
            continue
        node = as_guard(node) if node.size == 1 else node
        changing.update([node, *(x for x in node.inputs if not changing.isdisjoint(x.inputs))])
        op = node.op if node.size == 1 or node.op in (SUM, RESHAPE) else None
        op = None if node.dtype == BOOL else op  # sums of booleans saturate
        first, last = (node.inputs[0], node.inputs[-1]) if node.inputs else (node, node)
        if op in (SUM, RESHAPE) or (op is ew.CAST and node.dtype == FLOAT):
            stack.append((first, factor))
        elif op is ew.negative:
            stack.append((first, -factor))
        elif op in (ew.add, ew.subtract):
            stack += [(last, factor if op is ew.add else -factor), (first, factor)]
        elif op in (ew.multiply, ew.divide) and last not in changing:
            stack.append((first, op(factor, last.reshape(()))))
        elif op is ew.multiply and first not in changing:
            stack.append((last, factor * first.reshape(())))
        elif op is ew.guard:
            stack.append((last, factor))
            yield from (m.guard(x, 0.0) for x in _conjuncts(first, changing))
        else:
            yield factor * node


def _conjuncts(condition: Node, changing: set[Node]) -> Iterator[Node]:
    """Undo the `&` and `all` that made one condition of many, and drop the fixed ones."""
    stack = [condition]
    while stack:
        node = inner = stack.pop()
        if node not in changing:
            continue
        while inner.inputs and inner.size == 1:
            inner = inner.inputs[0]
        if node.op is ew.bitwise_and and node.size == 1:
            stack += node.inputs
        elif inner.op is ew.CAST and m.all(each := ~m.cast(inner.inputs[0], BOOL)) is node:
            yield each
        else:
            yield node
