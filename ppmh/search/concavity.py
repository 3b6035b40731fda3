"""Proves from the graph that a log-density is concave, and so has one mode.

The rules are those of disciplined convex programming (Grant, Boyd and Ye, 2006). An operation
without a rule proves nothing, which only costs a search.
"""

import enum
from collections.abc import Collection, Iterable

import numpy as np

from ppmh.graph import Node, descendants, toposort
from ppmh.graph.views import View


class Known(enum.Flag):
    """What holds for every element of an expression, as a function of the variables."""

    NOTHING = 0
    CONVEX = enum.auto()
    CONCAVE = enum.auto()
    MONOTONE = enum.auto()  # in one affine expression
    MONOMIAL = enum.auto()  # a constant times the exponential of an affine expression
    CONVEX_SET = enum.auto()  # where it is true
    CURVED = CONVEX | CONCAVE
    AFFINE = CONVEX | CONCAVE | MONOTONE
    FIXED = AFFINE | MONOMIAL | CONVEX_SET


_MOVES = {"gather", "concatenate", "embed", "named"}
_SUMS = {"add", "sum", "cumsum", "scatter_add"}
_RISING = {"exp": Known.CONVEX, "softplus": Known.CONVEX, "log": Known.CONCAVE}
_RISING |= {"log1p": Known.CONCAVE, "sqrt": Known.CONCAVE, "log_ndtr": Known.CONCAVE}
_RISING |= {"sigmoid": Known.NOTHING}


def _negated(x: Known) -> Known:
    flipped = x & Known.CURVED not in (Known.CURVED, Known.NOTHING)
    return x ^ Known.CURVED if flipped else x


def _summed(*parts: Known) -> Known:
    curvature = Known.CURVED
    for part in parts:
        curvature &= part
    return Known.AFFINE if curvature == Known.CURVED else curvature


def _scaled(x: Known, factor: Node) -> Known:
    if _is_all(factor, 0):
        return Known.FIXED
    if factor.is_constant and (factor.attr >= 0).all():
        return x
    if factor.is_constant and (factor.attr <= 0).all():
        return _negated(x)
    return x if Known.AFFINE in x else x & ~Known.CURVED


def _product(node: Node, first: Known, second: Known) -> Known:
    if second == Known.FIXED:
        return _scaled(first, node.inputs[1])
    if first == Known.FIXED and node.op.name != "divide":
        return _scaled(second, node.inputs[0])
    return Known.MONOMIAL | Known.MONOTONE if Known.MONOMIAL in first & second else Known.NOTHING


def _is_above(high: Known, low: Known) -> Known:
    one_sided = Known.FIXED in (high, low) and Known.MONOTONE in high & low
    convex = one_sided or (Known.CONCAVE in high and Known.CONVEX in low)
    return Known.CONVEX_SET if convex else Known.NOTHING


def _is_all(node: Node, value: float) -> bool:
    return node.is_constant and bool((node.attr == value).all())


def _rule(node: Node, inputs: list[Known]) -> Known:
    name, first, last = node.op.name, inputs[0], inputs[-1]
    if isinstance(node.op, View) or name in _MOVES:
        return first if name != "concatenate" and name != "embed" else _summed(*inputs)
    if name in _SUMS or name == "subtract":
        terms = [first, _negated(last)] if name == "subtract" else inputs
        shifted = len(terms) == 2 and name != "scatter_add" and Known.FIXED in inputs
        return _summed(*terms) | (first & last & Known.MONOTONE if shifted else Known.NOTHING)
    if name == "negative":
        return _negated(first)
    if name in ("multiply", "divide"):
        return _product(node, first, last)
    if name == "matmul":
        return _summed(_product(node, first, last))
    if name == "solve_lower":
        return Known.AFFINE if first == Known.FIXED and Known.AFFINE in last else Known.NOTHING
    if name in ("square", "absolute"):
        is_convex = Known.AFFINE in first or Known.MONOMIAL in first
        return Known.CONVEX | first & Known.MONOMIAL if is_convex else Known.NOTHING
    if name in _RISING:
        monomial = name == "exp" and Known.AFFINE in first
        known = first & (_RISING[name] | Known.MONOTONE)
        return known | Known.MONOMIAL if monomial else known
    if name.startswith(("greater", "less")):
        return _is_above(*inputs[:: 1 if name.startswith("greater") else -1])
    if name == "not_equal" and _is_all(node.inputs[1], np.inf):
        return Known.CONVEX_SET
    if name == "bitwise_and":
        return first & last & Known.CONVEX_SET
    if name == "guard" or (name == "where" and _is_all(node.inputs[2], -np.inf)):
        return inputs[1] & Known.CONCAVE if Known.CONVEX_SET in first else Known.NOTHING
    return _summed(*inputs[1:]) if name == "where" and first == Known.FIXED else Known.NOTHING


def is_concave(totals: Iterable[Node], variables: Collection[Node]) -> bool:
    """Return whether each of these expressions is surely concave in the variables."""
    totals = list(totals)
    order = toposort(totals)
    varying, known = descendants(order, variables), dict.fromkeys(variables, Known.AFFINE)
    for node in order:
        if node not in varying:
            known[node] = Known.FIXED
        elif node.inputs:
            known[node] = _rule(node, [known[source] for source in node.inputs])
    return all(Known.CONCAVE in known[total] for total in totals)
