"""`BlackBox`: from what the user declares to an expression."""

from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any, Literal

from ppmh import math as m
from ppmh.black_boxes.box import BoxCall, BoxFunction
from ppmh.black_boxes.rows import SHARE_AN_INPUT, RowCall
from ppmh.graph import Array, Callback, Node, as_node, call
from ppmh.graph.lengths import can_change
from ppmh.graph.noise import own_key
from ppmh.graph.replay import lengths_in, present_shape


class _ResizingBox(Callback):
    """A box whose shape follows changeable data. Its last arguments are the lengths."""

    def __init__(self, box: BoxCall) -> None:
        self.box, self.shape = box, box.shape
        self.has_gradient, self.noisy, self.by_row = box.has_gradient, box.noisy, box.by_row

    def __str__(self) -> str:
        return str(self.box)

    def _sized(self, lengths: Sequence[Any]) -> BoxCall:
        return self.box.with_shape(present_shape(lengths))

    def __call__(self, *rows: Array) -> Any:
        axes = len(self.shape)
        return self._sized([length[0] for length in rows[-axes:]])(*rows[:-axes])

    def rebuild(self, inputs: tuple[Node, ...]) -> Node:
        (needed, *arguments), lengths = inputs[: -len(self.shape)], inputs[-len(self.shape) :]
        if not all(length.is_constant for length in lengths):
            return super().rebuild(inputs)
        return call(self._sized(lengths), *arguments, needed=needed)


def BlackBox(
    fn: Callable[..., Any],
    *inputs: Any,
    shape: Any = (),
    over: int | Sequence[int | None] | None = None,
    grad: Callable[..., Any] | Literal["finite"] | None = None,
    rng: bool = False,
    vectorized: bool = False,
) -> Node:
    """Return `fn(*inputs)` as an expression. It is not called where the prior is zero.

    Args:
        fn: Any function of NumPy values.
        *inputs: Variables, expressions or data.
        shape: The shape of the result. That of some `Data`, `x.shape`, follows `set_data`.
        over: The axis along which rows, such as subjects, are independent. `fn` and `grad` then
            take one row, without that axis, and `shape` is that of all rows' results. Scalars are
            shared. To share an array, give an axis or None for each input: `over=(0, None)`.
        grad: Takes the same arguments and returns the derivative by each input, of shape
            `shape + input.shape`; a tuple if there are several. Data and integers need none.
            "finite" takes numerical derivatives, at a call per element of the inputs.
        rng: Whether to pass a NumPy generator as `rng=`, so that noise repeats with the seed.
        vectorized: Whether every argument and result has a first axis with an entry per call.

    Examples:
        >>> import numpy as np, ppmh as pm
        >>> with pm.Model():
        ...     rate = pm.Exponential("rate", 1)
        ...     curve = pm.BlackBox(lambda r: np.exp(-r * np.arange(3)), rate, shape=3)
        ...     y = pm.Normal("y", curve, 0.05, observed=[1.0, 0.6, 0.37])
        ...     result = pm.sample(random_seed=1, quiet=True)
        >>> round(float(result.posterior["rate"].mean()), 1)
        0.5
    """
    if not callable(fn) or not inputs:
        raise TypeError("BlackBox takes a function, then at least one input: BlackBox(fn, x).")
    if not (grad is None or callable(grad) or (isinstance(grad, str) and grad == "finite")):
        raise TypeError(
            f'`grad` is {grad!r:.60}. It must be a function of the same arguments, or "finite".'
        )
    if not isinstance(rng, bool):
        raise TypeError(
            f"`rng` is {rng!r:.60}. Pass rng=True, and the function gets a generator as `rng=`; "
            "`random_seed` seeds it."
        )
    if rng and isinstance(grad, str):
        raise ValueError(
            'A noisy box has no use for grad="finite": noise would decide every path. Leave it out.'
        )
    nodes = [as_node(each) for each in inputs]
    names = [node.name or f"input {number}" for number, node in enumerate(nodes, 1)]
    function = BoxFunction(fn, names, vectorized, noisy=rng)
    function.grad, function.has_gradient = grad, grad is not None
    key = [own_key(nodes)] if rng else []
    if over is None:
        return _called(function, [*nodes, *key], lengths_in(shape))
    axes = _axes(over, nodes, names)
    nodes = [x if at is None else m.moveaxis(x, at, 0) for x, at in zip(nodes, axes, strict=True)]
    box = RowCall(function, [at is not None for at in axes])
    axis, count = next(at for at in axes if at is not None), nodes[box.split.index(True)].shape[0]
    box.require_rows([x.shape for x in nodes], *present_shape([count]))
    if not (lengths := list(lengths_in(shape))):
        return _called(box, [*nodes, *key], [count])
    if not -len(lengths) <= axis < len(lengths) or (
        present_shape([lengths.pop(axis)]) != present_shape([count])
    ):
        raise ValueError(
            f"`shape` is {present_shape(shape)}, but the inputs have {count} rows on axis {axis}. "
            "With `over`, give the shape of all rows' results together, that axis included."
        )
    return m.moveaxis(_called(box, [*nodes, *key], [count, *lengths]), 0, axis)


def _called(box: BoxCall, arguments: Sequence[Node], lengths: Sequence[Any]) -> Node:
    box = box.with_shape(present_shape(lengths))
    if can_change(lengths):
        return call(_ResizingBox(box), *arguments, *lengths)
    return call(box, *arguments)


def _axes(over: Any, nodes: Sequence[Node], names: Sequence[str]) -> list[int | None]:
    """Return the axis of each input that counts the rows, or None if all rows share the input."""
    is_list = isinstance(over, list | tuple)
    axes = list(over) if is_list else [over if node.ndim else None for node in nodes]
    if len(axes) != len(nodes) or any(
        isinstance(x, bool) or not isinstance(x, Integral | None)
        for x in (axes if is_list else [over])
    ):
        raise TypeError(
            f"`over` is {over!r:.60}. Give the number of an axis, or an axis or None for each of "
            f"the {len(nodes)} inputs."
        )
    for node, name, axis in zip(nodes, names, axes, strict=True):
        if axis is not None and not -node.ndim <= axis < node.ndim:
            raise ValueError(
                f"`over` names axis {axis}, but {name} has shape {node.shape}. {SHARE_AN_INPUT}"
            )
    if all(axis is None for axis in axes):
        raise ValueError(
            f"`over` is {over!r}, which gives no input any rows. Leave it out, or pass an array "
            "with a row for each call."
        )
    return axes
