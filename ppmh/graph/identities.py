"""Local identities that make element-wise expressions cheaper or more accurate."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ppmh.graph import elementwise as ew
from ppmh.graph.chances import log_complement, stable_log, summed_axes
from ppmh.graph.data import BOOL
from ppmh.graph.node import Node, as_node


def _identity(op: ew.Elementwise) -> Callable[[ew.Identity], None]:
    return partial(setattr, op, "identity")


def _is(node: Node, number: float) -> bool:
    return node.is_constant and node.size == 1 and node.attr.item() == number


def _is_scalar_constant(node: Node) -> bool:
    return node.is_constant and not node.shape


@_identity(ew.add)
def _add(x: Node, y: Node) -> Node | None:
    for first, second in ((x, y), (y, x)):
        if _is(second, 0):
            return first
        if second.op is ew.negative:
            return first - second.inputs[0]
    return None


@_identity(ew.subtract)
def _subtract(x: Node, y: Node) -> Node | None:
    if _is(y, 0):
        return x
    if _is(x, 0):
        return -y
    if _is(x, 1) and y.op in (ew.sigmoid, ew.ndtr):
        return y.op(-y.inputs[0])
    return x + y.inputs[0] if y.op is ew.negative else None


@_identity(ew.multiply)
def _multiply(x: Node, y: Node) -> Node | None:
    for first, second in ((x, y), (y, x)):
        if _is(second, 1):
            return first
        if _is(second, -1):
            return -first
        if second.is_constant and first.op is ew.negative:
            return first.inputs[0] * -second
    return None


@_identity(ew.divide)
def _divide(x: Node, y: Node) -> Node | None:
    if _is(y, 1):
        return x
    if y.op is ew.add:  # the logistic function, which as written would overflow
        for one, odds in (y.inputs, y.inputs[::-1]):
            if _is(one, 1) and odds.op is ew.exp and (x is odds or _is(x, 1)):
                return ew.sigmoid(odds.inputs[0] if x is odds else -odds.inputs[0])
    if x.op is ew.exp and x.size > 1 and (axes := summed_axes(x, y)):  # softmax, likewise
        (logits,) = x.inputs
        if logits.op is not ew.subtract or logits.inputs[1].op is not ew.stop_gradient:
            shifted = ew.exp(logits - ew.stop_gradient(logits.max(axes, keepdims=True)))
            return shifted / shifted.sum(axes, keepdims=True)
    return y.inputs[1] if _is(x, 1) and y.op is ew.divide and _is(y.inputs[0], 1) else None


@_identity(ew.negative)
def _negative(x: Node) -> Node | None:
    return x.inputs[0] if x.op is ew.negative else None


@_identity(ew.power)
def _power(x: Node, y: Node) -> Node | None:
    if x.is_constant and np.all((x.attr > 0) & (x.attr < np.inf) & (x.attr != 1)):
        return ew.constant_power(x, y, ew.log(x))
    if not _is_scalar_constant(y):
        return None
    exponent = y.attr.item()
    if exponent == 0:
        return as_node(1.0)
    if exponent in (-0.5, -1, -2, -3, -4):
        return 1 / x**-exponent
    if exponent in (2, 4):
        return ew.square(x ** (exponent / 2))
    if exponent == 3:
        return ew.square(x) * x
    return x if exponent == 1 else ew.sqrt(x) if exponent == 0.5 else None


@_identity(ew.log)
def _log(x: Node) -> Node | None:
    if x.op is ew.exp:
        return x.inputs[0]
    if x.op is ew.sqrt:
        return 0.5 * ew.log(x.inputs[0])
    if (stable := stable_log(x)) is not None:
        return stable
    return -ew.log(x.inputs[1]) if x.op is ew.divide and _is(x.inputs[0], 1) else None


@_identity(ew.log1p)
def _log1p(x: Node) -> Node | None:
    return ew.softplus(x.inputs[0]) if x.op is ew.exp else stable_log(x, 1.0)


_identity(ew.log1mexp)(partial(log_complement, partly=True))


@_identity(ew.where)
def _where(condition: Node, x: Node, y: Node) -> Node | None:
    if _is_scalar_constant(condition):
        return x if condition.attr else y
    return x if x is y else None


@_identity(ew.guard)
def _guard(valid: Node, x: Node) -> Node | None:
    return x if _is(valid, True) else None


def _logical(neutral: bool, x: Node, y: Node) -> Node | None:
    for first, second in ((x, y), (y, x)):
        if second.dtype == BOOL and _is_scalar_constant(second):
            return first if second.attr == neutral else second
    return x if x is y else None


_identity(ew.bitwise_and)(partial(_logical, True))
_identity(ew.bitwise_or)(partial(_logical, False))
