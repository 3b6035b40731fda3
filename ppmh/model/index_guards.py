"""Where unknown indices must be in range: anywhere but in a branch that `switch` passes over."""

import functools
from collections.abc import Iterator, Sequence

from ppmh import math as m
from ppmh.graph import BOOL, Node, as_node, descendants, toposort
from ppmh.graph.indexing import GATHER, SCATTER_ADD
from ppmh.graph.reductions import sum_to_shape
from ppmh.graph.scans import HISTORY, LAST, SCAN, along, stand_in

Conditions = list[tuple[Node, Node]]

_ALWAYS = as_node(True)


def _takes_unknown_index(node: Node) -> bool:
    return node.op in (GATHER, SCATTER_ADD) and not all(x.is_constant for x in node.inputs[1:])


def _looks_up(node: Node) -> bool:
    return any(map(_looks_up, node.attr.order())) if node.op is SCAN else _takes_unknown_index(node)


def index_conditions(outputs: Sequence[Node]) -> Conditions:
    """Return, for each unknown index, its lookup and where it is in range or of no account."""
    return _conditions(dict.fromkeys(outputs, _ALWAYS), [])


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


def _conditions(masks: dict[Node, Node], watched: Sequence[Node]) -> Conditions:
    """Return the conditions of the nodes in `masks`, and add masks for the `watched` inputs.

    A mask is false only where no output uses an element.
    """
    order = toposort(masks)
    wanted = descendants(order, [*watched, *filter(_looks_up, order)])
    picks: dict[Node, dict[Node, Node]] = {}
    found: Conditions = []
    for node in reversed([node for node in order if node in wanted]):
        positions = [i for i, x in enumerate(node.inputs) if x in wanted]
        if node.op in (LAST, HISTORY):
            picks.setdefault(node.inputs[0], {})[node] = masks[node]
            continue
        if node.op is SCAN:
            inner, used = _through_scan(node, picks[node], positions)
            found += reversed(inner)
        else:
            found += reversed(list(_own_conditions(node, masks[node])))
            used = {i: _for_input(masks[node], node, i) for i in positions}
        for position, mask in used.items():
            _add(masks, node.inputs[position], mask)
    return found[::-1]


def _add(masks: dict[Node, Node], node: Node, mask: Node) -> None:
    if masks.get(node) is not _ALWAYS:
        masks[node] = mask if node not in masks or mask is _ALWAYS else masks[node] | mask


def _own_conditions(node: Node, mask: Node) -> Iterator[tuple[Node, Node]]:
    if _takes_unknown_index(node):
        lengths = node.inputs[0].shape if node.op is GATHER else node.shape
        for position, (index, length) in enumerate(zip(node.inputs[1:], lengths, strict=False), 1):
            if not index.is_constant:
                inside = (index >= -length) & (index < length)
                counts = _for_input(mask, node, position)
                yield node, inside if counts is _ALWAYS else inside | ~counts


def _through_scan(
    node: Node, picks: dict[Node, Node], positions: Sequence[int]
) -> tuple[Conditions, dict[int, Node]]:
    """Return the conditions in a scan's step, and masks for some inputs. Every state counts."""
    step, series = node.attr, {}
    masks = dict.fromkeys(step.roots[: len(step.carried)], _ALWAYS)
    for pick, mask in picks.items():
        if pick.op is HISTORY:
            if mask is not _ALWAYS:
                whole = m.broadcast_to(mask, pick.shape)
                series[mask := stand_in(whole, 1)] = whole
            _add(masks, step.outputs[pick.attr], mask)
    watched = {i: step.parameters[i - 1] for i in positions if i > len(step.carried)}
    inner = _conditions(masks, list(watched.values()))

    def at_each_step(x: Node) -> Node:
        return along(node, [x], series=series)[1][0]

    used = dict.fromkeys(positions, _ALWAYS)
    for position, x in watched.items():
        if (mask := masks.get(x, as_node(False))) is not _ALWAYS:
            mask = at_each_step(m.broadcast_to(mask, x.shape))
            used[position] = mask if position <= len(step.variables) else mask.any(0)
    return [(lookup, at_each_step(inside)) for lookup, inside in inner], used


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
