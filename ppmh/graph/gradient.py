"""Reverse-mode differentiation, from graph to graph."""

import functools
from collections.abc import Sequence

import numpy as np

from ppmh.graph import elementwise as ew
from ppmh.graph.data import FLOAT
from ppmh.graph.indexing import concatenate, scatter_add
from ppmh.graph.node import Node, as_node
from ppmh.graph.reductions import sum_to_shape
from ppmh.graph.traverse import descendants, toposort
from ppmh.graph.views import EMBED, ravel, slice_key

Parts = list[Node]  # the terms of a sum

_FEW_SLICES = 16
_BRANCHES = {ew.where, ew.maximum, ew.minimum}
_FINITE_SLOPE = {ew.add, ew.subtract, ew.negative, ew.guard, ew.sigmoid, ew.softplus, *_BRANCHES}


def gradient(output: Node, inputs: Sequence[Node]) -> list[Node]:
    """Return the derivative of the sum of `output` by each input, which may be any node.

    A branch that `where` does not take adds nothing, even if its own derivative is NaN.
    An operation without a derivative raises NotImplementedError; `stop_gradient` hides it.
    """
    parts = pulled_back([(output, as_node(np.ones(output.shape)))], inputs, set())
    return [total(parts[x]) if x in parts else as_node(np.zeros(x.shape)) for x in inputs]


def pulled_back(
    seeds: Sequence[tuple[Node, Node]], inputs: Sequence[Node], in_branch: set[Node]
) -> dict[Node, Parts]:
    """Return the terms of the inputs' cotangents, given some nodes' cotangents.

    `in_branch` has the nodes that a branch may pass over. Those that go into them are added to it.
    """
    leaves = set(inputs)
    order = toposort((node for node, _ in seeds), leaves)
    active = descendants(order, inputs)
    parts: dict[Node, Parts] = {}
    picked: dict[Node, dict[Node, Node]] = {}
    for node, cotangent in seeds:
        parts.setdefault(node, []).append(cotangent)
    for node in reversed(order):
        if node in leaves or not (node in parts or node in picked):
            continue
        wanted = [i for i, x in enumerate(node.inputs) if x in active and x.dtype == FLOAT]
        if node.op.bundles:
            found = node.op.pullbacks(node, picked.pop(node), wanted, in_branch)
            for position, whole in found.items():
                parts.setdefault(node.inputs[position], []).append(whole)
            continue
        cotangent = total(parts.pop(node))
        for position in wanted:
            source = node.inputs[position]
            if source.op.bundles:
                picked.setdefault(source, {})[node] = cotangent
                continue
            if (part := node.op.pullback(node, cotangent, position)) is None:
                continue
            if node in in_branch or node.op in _BRANCHES:
                in_branch.add(source)
                if _can_be_infinite(node, position):
                    part = ew.where(cotangent == 0, 0.0, part)
            parts.setdefault(source, []).append(_summed(part, source))
    return parts


def total(parts: Parts) -> Node:
    """Add cotangents. Many slices share one array, or a loop over `x[i]` would be quadratic."""
    slices = [part for part in parts if part.op is EMBED]
    if len(slices) > _FEW_SLICES:
        shape, size = slices[0].shape, slices[0].size
        places = np.arange(size).reshape(shape)
        indices = np.concatenate([np.ravel(places[slice_key(x.attr[0])]) for x in slices])
        values = concatenate([ravel(part.inputs[0]) for part in slices])
        together = scatter_add(values, [indices], (size,)).reshape(shape)
        parts = [together, *(part for part in parts if part.op is not EMBED)]
    return functools.reduce(ew.add, parts)


def _can_be_infinite(node: Node, position: int) -> bool:
    if node.op is ew.multiply and (factor := node.inputs[1 - position]).is_constant:
        return not np.isfinite(factor.attr).all()
    return isinstance(node.op, ew.Elementwise) and node.op not in _FINITE_SLOPE


def _summed(part: Node, source: Node) -> Node:
    """Sum a cotangent down to its input's shape, keeping shared factors out of the sum."""
    if part.shape != source.shape and part.op is ew.negative:
        return -_summed(part.inputs[0], source)
    if part.size > source.size and part.op is ew.multiply:
        for factor, rest in (part.inputs, part.inputs[::-1]):
            if rest.shape == part.shape and factor.shape in ((), source.shape):
                return factor * sum_to_shape(rest, source.shape)
    return sum_to_shape(part, source.shape)
