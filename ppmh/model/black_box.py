"""Expressions that any Python function computes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ppmh.graph import FLOAT, Array, Callback, Node, Shape, as_node, call
from ppmh.graph.views import as_shape


class BoxFunction(Callback):
    """Calls a user's function chain by chain, or once with a row per chain."""

    def __init__(self, function: Callable[..., Any], shape: Shape, vectorized: bool) -> None:
        self.function, self.shape, self.vectorized = function, shape, vectorized

    def __call__(self, *rows: Array) -> Any:
        if self.vectorized:
            results = self.function(*rows)
        else:
            results = [self.function(*row) for row in zip(*rows, strict=True)]
        values, wanted = np.asarray(results, FLOAT), (len(rows[0]), *self.shape)
        if values.shape == wanted:
            return values
        if np.squeeze(values).shape != tuple(n for n in wanted if n != 1):
            got, needed = (
                (values.shape, wanted) if self.vectorized else (values.shape[1:], self.shape)
            )
            raise ValueError(
                f"The black box {getattr(self.function, '__name__', self.function)} returned "
                f"shape {got}, not {needed}. Return that shape, or declare yours with `shape=`."
            )
        return values.reshape(wanted)


def BlackBox(
    fn: Callable[..., Any], *inputs: Any, shape: Any = (), vectorized: bool = False
) -> Node:
    """Return `fn(*inputs)` as an expression; `fn` gets NumPy values and returns this shape.

    It is not called at points that the rest of the model rules out. With `vectorized`, every
    argument and the result have a leading axis with one row per chain.
    """
    if not callable(fn) or not inputs:
        raise TypeError("BlackBox takes a function, then at least one input: BlackBox(fn, x).")
    return call(BoxFunction(fn, as_shape(shape), vectorized), *map(as_node, inputs))
