"""Taking products apart, so that constant and scalar factors can leave a sum."""

import functools
from typing import NamedTuple

import numpy as np

from ppmh.graph import elementwise as ew
from ppmh.graph.data import FLOAT
from ppmh.graph.node import Node, as_node
from ppmh.graph.views import BROADCAST

_MOST_PARTS = 16
_LARGEST_OFFSET = 50  # moves the point at which `exp` overflows too little to matter


class Square(NamedTuple):
    """`prod(outer) * (residual * prod(inner)) ** 2`, up to broadcasting."""

    residual: Node
    inner: list[Node]
    outer: list[Node]


def product(nodes: list[Node]) -> Node:
    """Multiply any number of nodes."""
    return functools.reduce(ew.multiply, nodes, as_node(1.0))


def _is_positive_constant(node: Node) -> bool:
    return node.is_constant and bool(np.all((node.attr > 0) & (node.attr < np.inf)))


def factors(node: Node) -> list[Node]:
    """List nodes whose product is this one, up to broadcasting."""
    found: list[Node] = []
    stack = [(node, False)]
    while stack:
        node, inverted = stack.pop()
        opens = node.size > 1 and node.dtype == FLOAT and len(found) + len(stack) < _MOST_PARTS
        if opens and node.op in (ew.multiply, ew.divide):
            first, second = node.inputs
            stack += [(first, inverted), (second, inverted ^ (node.op is ew.divide))]
        elif opens and node.op is ew.negative:
            stack += [(as_node(-1.0), False), (node.inputs[0], inverted)]
        elif opens and node.op is ew.sqrt and (parts := without_positive_data(node.inputs[0])):
            stack += [(ew.sqrt(part), inverted) for part in parts]
        elif node.op is BROADCAST:
            stack.append((node.inputs[0], inverted))
        else:
            found.append(1 / node if inverted else ew.cast(node, FLOAT))
    return found


def without_positive_data(node: Node) -> tuple[Node, Node] | None:
    """Return (data, rest) if the node is an array of positive constants times the rest."""
    if node.op not in (ew.multiply, ew.divide) or node.dtype != FLOAT:
        return None
    first, second = node.inputs
    for data, is_first in ((first, True), (second, False)):
        if data.size > 1 and _is_positive_constant(data):
            second = second if node.op is ew.multiply else 1 / second
            return (first, second) if is_first else (second, first)
    return None


def as_square(core: Node) -> Square | None:
    """Find the square among the factors of a node, and the residual among its root's."""

    def promise(node: Node) -> tuple[bool, int, bool]:
        return not node.is_constant, node.size, node.op in (ew.add, ew.subtract)

    outer = factors(core)
    repeated = {node: None for i, node in enumerate(outer) if node in set(outer[:i])}
    roots = [*(node.inputs[0] for node in outer if node.op is ew.square), *repeated]
    root = max(roots, key=promise, default=None)
    if root is None or root.size == 1 or root.is_constant:
        return None
    for used in [root, root] if root in repeated else [ew.square(root)]:
        del outer[[node is used for node in outer].index(True)]
    *inner, residual = sorted(factors(root), key=promise)
    return Square(residual, inner, outer)


def with_data_outside(core: Node) -> Node | None:
    """Rewrite `log(data * x)` and `exp(data + x)` so that only `x` is inside the function."""
    if core.op is ew.log and (parts := without_positive_data(core.inputs[0])):
        return ew.log(parts[0]) + ew.log(parts[1])
    if core.op is not ew.exp:
        return None
    rest: list[Node] = []
    offset, stack = as_node(0.0), [core.inputs[0]]
    while stack:
        node = stack.pop()
        if node.is_constant:
            offset += node
        elif node.op is ew.add and node.size > 1 and len(rest) + len(stack) < _MOST_PARTS:
            stack += node.inputs[::-1]
        else:
            rest.append(node)
    if offset.size == 1 or not np.all(np.abs(offset.attr) < _LARGEST_OFFSET):
        return None
    return ew.exp(offset) * ew.exp(functools.reduce(ew.add, rest))
