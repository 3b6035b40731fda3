"""Where unknown indices must be in range: anywhere but in a branch that `switch` passes over."""

import functools
from collections.abc import Iterator, Sequence

from ppmh import math as m
from ppmh.graph import BOOL, Node, as_node, descendants, toposort
from ppmh.graph.indexing import GATHER, SCATTER_ADD
from ppmh.graph.reductions import sum_to_shape

_ALWAYS = as_node(True)


def _takes_unknown_index(node: Node) -> bool:
    return node.op in (GATHER, SCATTER_ADD) and not all(x.is_constant for x in node.inputs[1:])


def index_conditions(outputs: Sequence[Node]) -> Iterator[tuple[Node, Node]]:
    """Yield, for each unknown index, its lookup and where it is in range or of no account."""
    order = toposort(outputs)
    lookups = [node for node in order if _takes_unknown_index(node)]
    masks = _masks(outputs, order, descendants(order, lookups)) if lookups else {}
    for node in lookups:
        lengths = node.inputs[0].shape if node.op is GATHER else node.shape
        for position, (index, length) in enumerate(zip(node.inputs[1:], lengths, strict=False), 1):
            if not index.is_constant:
                inside = (index >= -length) & (index < length)
                counts = _for_input(masks[node], node, position)
                yield node, inside if counts is _ALWAYS else inside | ~counts


def in_range(node: Node) -> Node:
    """Return whether every unknown index that an expression uses is in range."""
    return functools.reduce(m.and_, (x.all() for _, x in index_conditions([node])), _ALWAYS)


def stray_index(name: str) -> IndexError:
    """Return the error for a deterministic that is not `in_range`."""
    return IndexError(
        f"An index in the deterministic {name!r} is out of range for values that the model allows. "
        "To keep those values, say what they pick, with pm.math.clip on the index or with "
        "pm.math.switch. To rule them out, give the index a prior such as pm.Truncated."
    )


def _masks(outputs: Sequence[Node], order: list[Node], wanted: set[Node]) -> dict[Node, Node]:
    """Return, for the wanted nodes, masks that are false only where no output uses an element."""
    masks = dict.fromkeys(outputs, _ALWAYS)
    for node in reversed(order):
        for position, source in enumerate(node.inputs):
            if source in wanted and masks.get(source) is not _ALWAYS:
                mask = _for_input(masks[node], node, position)
                is_first = source not in masks or mask is _ALWAYS
                masks[source] = mask if is_first else masks[source] | mask
    return masks


def _for_input(mask: Node, node: Node, position: int) -> Node:
    """Return which elements of an input go into the masked elements of the node."""
    if (taken := node.op.takes(node, position)) is not None:
        mask &= taken
    if mask is _ALWAYS:
        return mask
    used, shape = (
        node.op.uses(node, m.broadcast_to(mask, node.shape), position),
        node.inputs[position].shape,
    )
    return used if used.dtype == BOOL and used.shape == shape else sum_to_shape(used, shape) > 0
