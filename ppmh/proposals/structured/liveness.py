"""Which elements of the continuous unknowns matter, given the values of the discrete ones."""

from collections.abc import Collection

import numpy as np

from ppmh import math as m
from ppmh.graph import FLOAT, Node, as_node, descendants, toposort
from ppmh.graph import elementwise as ew
from ppmh.graph.indexing import GATHER
from ppmh.graph.linalg import MATMUL
from ppmh.graph.node import Moving
from ppmh.graph.reductions import sum_to_shape
from ppmh.model.joint import Role
from ppmh.target.target import Target

_ALL = as_node(True)


def live_elements(target: Target, indicators: Collection[Node]) -> dict[Node, Node]:
    """Return where each continuous coordinate is live, if these indicators decide that.

    An element is off where only its own prior holds it: a zero multiplies it, a `switch` takes the
    other branch, or an index passes it over. The target is one on the variables' own values.
    """
    roots = [term.elements for term in target.terms if term.role is Role.LIKELIHOOD]
    roots += [node for unknown in target.unknowns.values() for node in unknown.dist.nodes()]
    order, reals = toposort(roots), [x for x in target.coordinates if x.dtype == FLOAT]
    others = descendants(order, set(target.coordinates) - set(indicators))
    discrete = descendants(order, indicators)
    deciding = discrete - others
    nonzero: dict[Node, Node] = {}
    for node in order:
        if node in deciding:
            nonzero[node] = node != 0
        elif node in discrete and node.op is ew.multiply:
            nonzero[node] = nonzero.get(node.inputs[0], _ALL) & nonzero.get(node.inputs[1], _ALL)

    def used(node: Node, mask: Node, position: int) -> Node:
        op, other = node.op, node.inputs[-1 if position == 0 else 0]
        if op is ew.multiply:
            return mask & nonzero.get(other, _ALL)
        if op is ew.where and position and other in deciding:
            return mask & op.takes(node, position)
        if op is MATMUL and other in nonzero:
            ones = [m.broadcast_to(nonzero.get(x, _ALL), x.shape) + 0.0 for x in node.inputs]
            spread = m.broadcast_to(mask, node.shape) + 0.0
            return spread @ ones[1].mT if position == 0 else ones[0].mT @ spread
        if isinstance(op, Moving) and (op is GATHER or node.inputs[position].size < 2**16):
            if all(x.dtype == FLOAT or x not in others for x in node.inputs):
                return op.uses(node, m.broadcast_to(mask, node.shape), position)
            return mask.any()
        return _ALL if mask is _ALL else op.uses(node, m.broadcast_to(mask, node.shape), position)

    masks = dict.fromkeys(roots, _ALL)
    for node in reversed(order):
        for position, source in enumerate(node.inputs if node in masks else ()):
            if source in others and masks.get(source) is not _ALL:
                mask = used(node, masks[node], position)
                if mask is not _ALL:
                    mask = sum_to_shape(mask + 0.0, source.shape) > 0
                mask = mask | masks.get(source, False)
                masks[source] = _ALL if mask.is_constant and np.all(mask.attr) else mask
    return {
        x: m.broadcast_to(masks[x], x.shape) for x in reals if not masks.get(x, _ALL).is_constant
    }
