"""Lengths that may yet change, as ints that remember where they came from."""

from __future__ import annotations

import operator
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np

from ppmh.graph.registry import FUNCTIONS

# While a model is open: the lengths that were turned into plain numbers, and so cannot follow.
FROZEN: ContextVar[list[Length] | None] = ContextVar("frozen", default=None)


def _arithmetic(name: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    def apply(left: Any, right: Any) -> Any:
        if all(isinstance(x, int | np.integer) for x in (left, right)) and name in _WHOLE:
            value = _WHOLE[name](operator.index(left), operator.index(right))
            return Length.of(value, name, left, right)
        if all(isinstance(x, int | float | np.number) for x in (left, right)):
            return FUNCTIONS[name](left, right)
        return NotImplemented

    return apply, lambda self, other: apply(other, self)


_WHOLE = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
}


class Length(int):
    """A length whose arithmetic gives another `Length`, or an expression if it is not whole."""

    function: str
    operands: tuple[Any, ...]

    @classmethod
    def of(cls, value: int, function: str, *operands: Any) -> Length:
        length = cls(value)
        length.function, length.operands = function, operands
        return length

    def expression(self) -> Any:
        """Return the node that has this length's value, whatever the data becomes."""
        return FUNCTIONS[self.function](*self.operands)

    def eval(self) -> Any:
        return np.array(operator.index(self))

    __add__, __radd__ = _arithmetic("add")
    __sub__, __rsub__ = _arithmetic("subtract")
    __mul__, __rmul__ = _arithmetic("multiply")
    __floordiv__, __rfloordiv__ = _arithmetic("floor_divide")
    __mod__, __rmod__ = _arithmetic("remainder")
    __truediv__, __rtruediv__ = _arithmetic("divide")
    __pow__, __rpow__ = _arithmetic("power")

    def __neg__(self) -> Any:
        return 0 - self

    def __int__(self) -> int:
        return freeze(self)

    def __float__(self) -> float:
        return float(freeze(self))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or options or ufunc.__name__ not in FUNCTIONS:
            plain = (freeze(x) if isinstance(x, Length) else x for x in inputs)
            return getattr(ufunc, method)(*plain, **options)
        if ufunc.__name__ in _WHOLE and all(isinstance(x, int | np.integer) for x in inputs):
            return _arithmetic(ufunc.__name__)[0](*inputs)
        return FUNCTIONS[ufunc.__name__](*inputs)


class Lengths(tuple):
    """The shape of a node that descends from changeable data."""

    @classmethod
    def of(cls, node: Any, shape: tuple[int, ...]) -> Lengths:
        return cls(Length.of(n, "count", node, axis) for axis, n in enumerate(shape))

    def eval(self) -> Any:
        return np.array(plain_shape(self), int)


def plain_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return lengths as ordinary ints."""
    return tuple(map(operator.index, shape))


def freeze(length: int) -> int:
    """Return an ordinary int, and let the open model know that it relies on this value."""
    if isinstance(length, Length) and (frozen := FROZEN.get()) is not None:
        frozen.append(length)
    return operator.index(length)


def can_change(value: Any) -> bool:
    """Return whether a node, a length, or any in a list or slice descends from changeable data."""
    if isinstance(value, slice):
        value = (value.start, value.stop, value.step)
    if isinstance(value, tuple | list):
        return any(map(can_change, value))
    return isinstance(value, Length) or type(getattr(value, "shape", None)) is Lengths
