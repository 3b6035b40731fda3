"""Black boxes whose rows are independent, so that each can be called by itself."""

import copy
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from ppmh import math as m
from ppmh.black_boxes.box import BoxCall, BoxFunction
from ppmh.graph import FLOAT, Array, Node, Shape, call
from ppmh.graph.noise import GAMMA

SHARE_AN_INPUT = (
    "If all rows share that input, give an axis or None for each input, as in over=(0, None)."
)


class RowCall(BoxCall):
    """Applies `inner` to each row: the first axis of the result and of the `split` inputs.

    If it is `selective`, a last argument says which rows to call, and the others are zero.
    """

    by_row = True
    selective = False

    def __init__(self, inner: BoxCall, split: Sequence[bool]) -> None:
        super().__init__(inner.function, inner.names, inner.vectorized, inner.noisy)
        self.inner, self.split = inner, list(split)
        self.has_gradient, self.is_users_gradient = inner.has_gradient, inner.is_users_gradient

    def _identity(self) -> tuple[Any, ...]:
        return *super()._identity(), type(self.inner), self.selective

    def __str__(self) -> str:
        return str(self.inner)

    def with_shape(self, shape: Shape) -> Self:
        sized = super().with_shape(shape)
        sized.inner = self.inner.with_shape(shape[1:])
        return sized

    def with_constants(self, found: dict[int, Node]) -> Self:
        bound = super().with_constants(found)
        shared = {at: node for at, node in found.items() if not self.split[at]}
        bound.inner = self.inner.with_constants(shared)
        return bound

    def require_rows(self, shapes: Sequence[Shape], count: int) -> None:
        """Raise unless the split ones among arguments of these shapes have that many rows."""
        for at, shape in zip(self.varying, shapes, strict=False):
            if self.split[at] and shape[0] != count:
                raise ValueError(
                    f"The {self} has {count} rows, as {self.names[self.split.index(True)]} does, "
                    f"but {self.names[at]} has {shape[0]}. Give each the same number. "
                    + SHARE_AN_INPUT
                )

    def simplify(self, node: Node) -> Node | None:
        self.require_rows([x.shape for x in node.inputs[1:]], self.shape[0])
        return super().simplify(node)

    def gathered(self, arguments: Sequence[Array], chains: Array, rows: Array) -> list[Array]:
        """Return the arguments of `inner`, with an entry for each of these chains and rows."""
        given, gathered = dict(zip(self.varying, arguments, strict=False)), []
        for at in self.inner.varying:
            if at in self.constants:
                gathered.append(self.constants[at][rows])
            else:
                gathered.append(given[at][chains, rows] if self.split[at] else given[at][chains])
        if self.noisy:  # a product of estimates is biased if they share noise
            gathered.append(arguments[len(given)][chains] + rows * GAMMA)
        return gathered

    def __call__(self, *arguments: Array) -> Any:
        results = np.zeros((len(arguments[0]), *self.shape))
        chains, rows = np.nonzero(arguments[-1] if self.selective else np.ones(results.shape[:2]))
        if len(rows):
            results[chains, rows] = self.inner(*self.gathered(arguments, chains, rows))
        return list(results)

    def pullback(self, node: Node, cotangent: Node, position: int) -> Node | None:
        if not (self.has_gradient and isinstance(self.inner, BoxFunction)):
            return None
        needed, *arguments = node.inputs
        inputs = zip(self.varying, arguments, strict=False)
        shapes = {at: x.shape[self.split[at] :] for at, x in inputs if x.dtype == FLOAT}
        gradient = copy.copy(self)
        gradient.inner = inner = self.inner.gradient(shapes)
        gradient.function, gradient.shape = inner.function, (self.shape[0], *inner.shape)
        gradient.has_gradient, gradient.is_users_gradient = False, inner.is_users_gradient
        jacobians = call(gradient, *arguments, needed=needed & m.isfinite(node).all())
        at = self.varying[position]
        parts = jacobians[:, :, inner.columns[at]] * cotangent.reshape(self.shape[0], -1, 1)
        return m.sum(parts, 1 if self.split[at] else (0, 1)).reshape(arguments[position].shape)


def rows_of(box: Node) -> Shape:
    """Return the shape of the flags that say which parts of a call to repeat."""
    return box.shape[: getattr(box.attr, "by_row", False)]


def inputs_by_row(box: Node) -> list[tuple[Node, bool]]:
    """Return a call's arguments without its key, and whether each has a row per row of the call."""
    callback, arguments = box.attr, box.inputs[1:]
    if not isinstance(callback, BoxCall):
        return [(x, False) for x in arguments]
    inputs = zip(callback.varying, arguments, strict=False)
    return [(x, isinstance(callback, RowCall) and callback.split[at]) for at, x in inputs]


def where_rows(flags: Node, chosen: Node, other: Node) -> Node:
    return m.where(flags.reshape(flags.shape + (1,) * (chosen.ndim - flags.ndim)), chosen, other)


def called_again(box: Node, arguments: Sequence[Node], wanted: Node, before: Node) -> Node:
    """Return a box's value, which is as it was `before` in the rows that are not `wanted`."""
    callback = box.attr
    if isinstance(callback, RowCall):
        callback, arguments = copy.copy(callback), [*arguments, wanted]
        callback.selective = True
    return where_rows(wanted, call(callback, *arguments, needed=wanted.any()), before)
