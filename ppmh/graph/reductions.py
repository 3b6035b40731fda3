"""Sums, products and maxima along axes, and running sums."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ppmh.graph.data import BOOL, FLOAT, INT, Array, Shape
from ppmh.graph.elementwise import Elementwise, add, cast, compact, maximum, multiply, where
from ppmh.graph.node import Moving, Node, Op, as_node, numpy_name
from ppmh.graph.patterns import Pattern
from ppmh.graph.views import broadcast_to, expand_dims, moveaxis, ravel, reshape


def _axes(x: Node, axis: Any) -> tuple[int, ...]:
    return tuple(range(x.ndim) if axis is None else sorted(normalize_axis_tuple(axis, x.ndim)))


def _numeric(x: Any) -> Node:
    x = as_node(x)
    return cast(x, INT) if x.dtype == BOOL else x


class Reduction(Op):
    """Folds the axes in `attr` with `combine`, starting from `neutral`."""

    def __init__(self, name: str, combine: Elementwise, neutral: float) -> None:
        super().__init__(name)
        self.combine, self.neutral = combine, neutral

    def infer(self, inputs: tuple[Node, ...], attr: Any) -> tuple[Shape, np.dtype]:
        (x,) = inputs
        if self.combine is maximum and any(x.shape[axis] == 0 for axis in attr):
            raise ValueError(f"An empty array, of shape {x.shape}, has no largest element.")
        return tuple(n for axis, n in enumerate(x.shape) if axis not in attr), x.dtype

    def compute(self, node: Node, *values: Any) -> Any:
        return self.combine.function.reduce(values[0], node.attr)

    def simplify(self, node: Node) -> Node | None:
        (x,) = node.inputs
        if all(x.shape[axis] == 1 for axis in node.attr):
            return reshape(x, node.shape)
        if not x.size and node.size:
            return broadcast_to(cast(self.neutral, x.dtype), node.shape)
        if self.combine is not add or (core := compact(x)) is x or not x.size:
            return None
        core = reshape(core, (1,) * (x.ndim - core.ndim) + core.shape)
        copies = math.prod(x.shape[axis] // core.shape[axis] for axis in node.attr)
        return broadcast_to(copies * self(core, attr=node.attr), node.shape)

    def pullback(self, node: Node, cotangent: Node, position: int) -> Node:
        (x,) = node.inputs
        spread = broadcast_to(expand_dims(cotangent, node.attr), x.shape)
        if self.combine is add:
            return spread
        if self.combine is maximum:
            largest = x == expand_dims(node, node.attr)
            return where(largest, spread / sum(largest, node.attr, keepdims=True), 0.0)
        nonzero = where(x == 0, 1.0, x)
        no_other_zero = sum(x == 0, node.attr, keepdims=True) == (x == 0)
        return where(no_other_zero, spread * prod(nonzero, node.attr, keepdims=True) / nonzero, 0.0)

    def lower(self, node: Node, code: Any, *sources: Any) -> Any:
        out = code.result(node)
        kept = out.viewed(lambda array: np.expand_dims(array, node.attr))
        code.assign(kept, None, sources, self.combine.name, self.neutral)
        return out

    def on_rows(self, node: Node) -> Callable[..., Array]:
        return lambda x: self.combine.function.reduce(x, tuple(axis + 1 for axis in node.attr))

    def carry(self, node: Node, position: int, pattern: Pattern) -> Pattern:
        return pattern.fold(node.inputs[0].shape, node.attr)

    def uses(self, node: Node, mask: Node, position: int) -> Node:
        return expand_dims(mask, node.attr)

    def along(self, x: Any, axis: Any, keepdims: bool) -> Node:
        if not isinstance(keepdims, bool | np.bool_):  # NumPy has `dtype` in this place
            raise TypeError(f"`keepdims` is {keepdims!r}. Give True or False; there is no dtype.")
        x = _numeric(x)
        axes = _axes(x, axis)
        result = self(x, attr=axes)
        return expand_dims(result, axes) if keepdims else result


class _Cumsum(Moving):
    """The running sum along the last axis."""

    mixes, stacks = [(-1,)], True

    def compute(self, node: Node, *values: Any) -> Any:
        return np.cumsum(values[0], axis=-1)

    def pullback(self, node: Node, cotangent: Node, position: int) -> Node:
        return self(cotangent[..., ::-1])[..., ::-1]

    def emit(self, shape: Shape, _: Any, x: Any, out: Any) -> None:
        out[0] = x[0]
        with out.counting(1, shape[0]) as i:
            out[i] = out[i - 1] + x[i]


class _Count(Op):
    """The number of elements along some axes, which follows a resizable input."""

    def infer(self, inputs: tuple[Node, ...], attr: Any) -> tuple[Shape, np.dtype]:
        return (), INT

    def compute(self, node: Node, *values: Any) -> Any:
        return math.prod(np.shape(values[0])[axis] for axis in node.attr)

    def pullback(self, node: Node, cotangent: Node, position: int) -> None:
        return None

    def simplify(self, node: Node) -> Node:
        return as_node(math.prod(node.inputs[0].shape[axis] for axis in node.attr))


SUM = Reduction("sum", add, 0.0)
PROD = Reduction("prod", multiply, 1.0)
MAX = Reduction("max", maximum, -np.inf)
CUMSUM = _Cumsum("cumsum")
COUNT = _Count("count")


def sum(x: Any, axis: Any = None, keepdims: bool = False) -> Node:
    """Add elements along some axes, by default all."""
    return SUM.along(x, axis, keepdims)


def prod(x: Any, axis: Any = None, keepdims: bool = False) -> Node:
    """Multiply elements along some axes, by default all."""
    return PROD.along(x, axis, keepdims)


@numpy_name("amax")
def max(x: Any, axis: Any = None, keepdims: bool = False) -> Node:
    """Return the largest element along some axes, by default all."""
    return MAX.along(x, axis, keepdims)


@numpy_name("amin")
def min(x: Any, axis: Any = None, keepdims: bool = False) -> Node:
    """Return the smallest element along some axes, by default all."""
    return -max(-as_node(x), axis, keepdims)


@numpy_name("any")
def any_true(x: Any, axis: Any = None, keepdims: bool = False) -> Node:
    """Return whether any element is true."""
    x = cast(x, BOOL)
    return sum(x, axis, keepdims) > 0 if x.shape else x


@numpy_name("all")
def all_true(x: Any, axis: Any = None, keepdims: bool = False) -> Node:
    """Return whether every element is true."""
    return ~any_true(~cast(x, BOOL), axis, keepdims)


def count(x: Any, axis: Any = None) -> Node:
    """Return the number of elements along some axes, by default all."""
    x = as_node(x)
    return COUNT(x, attr=_axes(x, axis))


def mean(x: Any, axis: Any = None, keepdims: bool = False) -> Node:
    """Average along some axes, by default all."""
    return sum(cast(x, FLOAT), axis, keepdims) / count(x, axis)


def var(x: Any, axis: Any = None, ddof: int = 0, keepdims: bool = False) -> Node:
    """Return the variance along some axes, by default all."""
    return sum((x - mean(x, axis, True)) ** 2, axis, keepdims) / (count(x, axis) - ddof)


def std(x: Any, axis: Any = None, ddof: int = 0, keepdims: bool = False) -> Node:
    """Return the standard deviation along some axes, by default all."""
    return var(x, axis, ddof, keepdims) ** 0.5


def cumsum(x: Any, axis: int | None = None) -> Node:
    """Return the running sum along an axis, by default of all elements."""
    if axis is None:
        return CUMSUM(ravel(_numeric(x)))
    return moveaxis(CUMSUM(moveaxis(_numeric(x), axis, -1)), -1, axis)


def sum_to_shape(x: Node, shape: Shape) -> Node:
    """Undo broadcasting: add up the axes that `shape` lacks or holds once."""
    if x.shape == shape:
        return x
    x = broadcast_to(x, np.broadcast_shapes(x.shape, shape))
    padded = (1,) * (x.ndim - len(shape)) + shape
    return reshape(sum(x, tuple(i for i, n in enumerate(padded) if n != x.shape[i])), shape)
