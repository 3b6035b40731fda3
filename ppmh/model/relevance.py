"""Which elements of an expression count: those of a branch that `switch` passes over do not."""

from collections.abc import Callable, Container, Sequence

from ppmh import math as m
from ppmh.graph import Node, Shape, as_node, descendants, toposort
from ppmh.graph.elementwise import Elementwise
from ppmh.graph.reductions import sum_to_shape


def any_within(mask: Node, spread: Shape, shape: Shape) -> Node:
    """Return where any element of a mask is true, undoing a broadcast from `shape` to `spread`."""
    if not mask.ndim or spread == shape:
        return mask
    return sum_to_shape(m.broadcast_to(m.where(mask, 1, 0), spread), shape) > 0


def relevance(
    outputs: Sequence[Node],
    sources: Sequence[Node],
    resolve: Callable[[Node], Node],
    stop: Container[Node],
) -> dict[Node, Node]:
    """Return, for each source, a mask that is false only where no output depends on it."""
    order, always = toposort(outputs, stop), as_node(True)
    between = descendants(order, sources)
    masks = dict.fromkeys(outputs, always)
    for node in reversed(order):
        for position, source in enumerate(() if node in stop else node.inputs):
            if source not in between or masks.get(source) is always:
                continue
            mask = masks[node]
            if node.op.name == "where" and position:
                chosen = resolve(node.inputs[0]) != 0
                mask &= chosen if position == 1 else ~chosen
            if mask.ndim and isinstance(node.op, Elementwise):
                mask = any_within(mask, resolve(node).shape, resolve(source).shape)
            elif mask.ndim and node.op.name == "transpose":  # as indexing ends with
                mask = as_node(node.op.pullback(node, m.broadcast_to(mask, resolve(node).shape), 0))
            elif mask.ndim:
                mask = mask.any()
            masks[source] = masks[source] | mask if source in masks else mask
    return masks
