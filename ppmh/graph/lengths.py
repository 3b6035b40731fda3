"""Lengths that may yet change: numbers that remember where they came from."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np

from ppmh.graph.registry import FUNCTIONS

# While a model is open: the lengths that were turned into plain numbers, and so cannot follow.
FROZEN: ContextVar[list[Length] | None] = ContextVar("frozen", default=None)

_WHOLE = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
}


def _apply(name: str, *operands: Any) -> Any:
    if name in _WHOLE and all(isinstance(x, Length | int | np.integer) for x in operands):
        return Length(_WHOLE[name](*plain_shape(operands)), name, *operands)
    return FUNCTIONS[name](*operands)


def _arithmetic(name: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    def apply(*operands: Any) -> Any:
        are_numbers = all(isinstance(x, Length | int | float | np.number) for x in operands)
        return _apply(name, *operands) if are_numbers else NotImplemented

    return apply, lambda self, other: apply(other, self)


def _comparison(compare: Callable[[Any, Any], bool]) -> Callable[[Length, Any], Any]:
    def apply(self: Length, other: Any) -> Any:
        if isinstance(other, Length):
            return compare(self.value, other.value)
        is_number = isinstance(other, int | float | np.number)
        return compare(self.value, other) if is_number else NotImplemented

    return apply


class Length:
    """A length whose arithmetic gives another `Length`, or an expression if it is not whole.

    It is no subclass of int, since Python and NumPy would then read its value unseen.
    """

    __slots__ = ("function", "operands", "value")

    def __init__(self, value: int, function: str, *operands: Any) -> None:
        self.value, self.function, self.operands = value, function, operands

    def expression(self) -> Any:
        """Return the node that has this length's value, whatever the data becomes."""
        return FUNCTIONS[self.function](*self.operands)

    def eval(self) -> Any:
        return np.array(self.value)

    __add__, __radd__ = _arithmetic("add")
    __sub__, __rsub__ = _arithmetic("subtract")
    __mul__, __rmul__ = _arithmetic("multiply")
    __floordiv__, __rfloordiv__ = _arithmetic("floor_divide")
    __mod__, __rmod__ = _arithmetic("remainder")
    __truediv__, __rtruediv__ = _arithmetic("divide")
    __pow__, __rpow__ = _arithmetic("power")
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)  # type: ignore[assignment]
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)

    def __neg__(self) -> Any:
        return 0 - self

    def __hash__(self) -> int:
        return hash(self.value)

    def __bool__(self) -> bool:
        return bool(self.value)

    def __repr__(self) -> str:
        return repr(self.value)

    def __format__(self, style: str) -> str:
        return format(self.value, style)

    def __index__(self) -> int:
        """Return an ordinary int, and let the open model know that it relies on this value."""
        if (frozen := FROZEN.get()) is not None:
            frozen.append(self)
        return self.value

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(operator.index(self), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method == "__call__" and not options and ufunc.__name__ in FUNCTIONS:
            return _apply(ufunc.__name__, *inputs)
        plain = (operator.index(x) if isinstance(x, Length) else x for x in inputs)
        return getattr(ufunc, method)(*plain, **options)


class Lengths(tuple):
    """The shape of a node that descends from changeable data."""

    @classmethod
    def of(cls, node: Any, shape: Iterable[Any]) -> Lengths:
        return cls(Length(n, "count", node, axis) for axis, n in enumerate(plain_shape(shape)))

    def eval(self) -> Any:
        return np.array(plain_shape(self), int)


def plain_shape(shape: Iterable[Any]) -> tuple[int, ...]:
    """Return lengths as ordinary ints, for a use that does not outlast a change of data."""
    return tuple([n.value if type(n) is Length else operator.index(n) for n in shape])


@contextlib.contextmanager
def unwatched() -> Iterator[None]:
    """Let lengths be read freely, by code that runs again when they change."""
    token = FROZEN.set(None)
    try:
        yield
    finally:
        FROZEN.reset(token)


def can_change(value: Any) -> bool:
    """Return whether a node, a length, or any in a list or slice descends from changeable data."""
    if isinstance(value, slice):
        value = (value.start, value.stop, value.step)
    if isinstance(value, tuple | list):
        return any(map(can_change, value))
    return isinstance(value, Length) or type(getattr(value, "shape", None)) is Lengths
