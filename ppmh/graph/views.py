"""Operations that rearrange elements without computing any: slices, reshapes, broadcasts."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.stride_tricks import as_strided

from ppmh.graph.data import Array, Shape
from ppmh.graph.lengths import Length, can_change, plain_shape
from ppmh.graph.node import Moving, Node, as_node, numpy_name
from ppmh.graph.patterns import Pattern, numbered
from ppmh.graph.replay import follows_lengths, lengths_in, present_shape


def common_shape(*shapes: Shape) -> Shape:
    """Return the shape that these broadcast to."""
    distinct = set(shapes) - {()}
    if len(distinct) <= 1:
        return distinct.pop() if distinct else ()
    try:
        return np.broadcast_shapes(*map(plain_shape, distinct))
    except ValueError:
        listed = " and ".join(str(shape) for shape in shapes if shape)
        raise ValueError(
            f"Shapes {listed} do not fit together. Their last axes must have equal lengths or "
            "length 1; add an axis with x[:, None]."
        ) from None


def as_shape(shape: Any) -> Shape:
    """Return a length or a sequence of lengths as a tuple of ints, which stay as they are."""
    if can_change(shape):
        for n in lengths_in(shape):
            operator.index(Length(present_shape(n)[0], "positive", n))  # tells the model
    return present_shape(shape)


class View(Moving):
    """An operation that NumPy does by changing strides; `arrange(array, attr)` does it."""

    price = 0

    def __init__(self, name: str, arrange: Callable[[Array, Any], Array]) -> None:
        super().__init__(name)
        self.arrange = arrange

    def infer(self, inputs: tuple[Node, ...], attr: Any) -> tuple[Shape, np.dtype]:
        (x,) = inputs
        return self.arrange(np.broadcast_to(False, x.shape), attr).shape, x.dtype

    def compute(self, node: Node, *values: Any) -> Any:
        return self.arrange(np.asarray(values[0]), node.attr)

    def lower(self, node: Node, code: Any, *sources: Any) -> Any:
        return sources[0].viewed(lambda array: self.arrange(array, node.attr))

    def on_rows(self, node: Node) -> Callable[..., Array]:
        def arrange_all(rows: Array) -> Array:
            one = self.arrange(rows[0, ...], node.attr)
            return as_strided(one, (len(rows), *one.shape), (rows.strides[0], *one.strides))

        return arrange_all

    def carry(self, node: Node, position: int, pattern: Pattern) -> Pattern:
        return pattern.read(self.compute(node, numbered(node.inputs[0].shape)))


class _Broadcast(View):
    def pullback(self, node: Node, cotangent: Node, position: int) -> Node:
        return cotangent  # the gradient pass sums every cotangent down to its input's shape

    def simplify(self, node: Node) -> Node | None:
        (x,) = node.inputs
        if x.shape == node.shape:
            return x
        return broadcast_to(x.inputs[0], node.shape) if x.op is self else None


class _Reshape(View):
    def pullback(self, node: Node, cotangent: Node, position: int) -> Node:
        return reshape(cotangent, node.inputs[0].shape)

    def lower(self, node: Node, code: Any, *sources: Any) -> Any:
        return code.reshaped(sources[0], node.shape)

    def on_rows(self, node: Node) -> Callable[..., Array]:
        return lambda rows: rows.reshape(len(rows), *node.shape)

    def simplify(self, node: Node) -> Node | None:
        (x,) = node.inputs
        if x.shape == node.shape:
            return x
        if x.op is BROADCAST and not x.inputs[0].shape:
            return broadcast_to(x.inputs[0], node.shape)
        return reshape(x.inputs[0], node.shape) if x.op is self else None


class _Transpose(View):
    def pullback(self, node: Node, cotangent: Node, position: int) -> Node:
        return transpose(cotangent, np.argsort(node.attr))

    def simplify(self, node: Node) -> Node | None:
        (x,) = node.inputs
        moved = [axis for axis in node.attr if x.shape[axis] != 1]
        if moved == sorted(moved):
            return reshape(x, node.shape)
        if x.op is self:
            return transpose(x.inputs[0], [x.attr[axis] for axis in node.attr])
        return None


def slice_key(attr: tuple[Any, ...]) -> tuple[Any, ...]:
    """Return the NumPy key of a SLICE node, whose attr holds slices as hashable triples."""
    return (*(slice(*part) if isinstance(part, tuple) else part for part in attr), ...)


class _Slice(View):
    def pullback(self, node: Node, cotangent: Node, position: int) -> Node:
        return EMBED(cotangent, attr=(node.attr, node.inputs[0].shape))

    def simplify(self, node: Node) -> Node | None:
        (x,) = node.inputs
        reverses = any(isinstance(part, tuple) and (part[2] or 1) < 0 for part in node.attr)
        if x.size == node.size and not reverses:
            return reshape(x, node.shape)
        if x.op is BROADCAST and not x.inputs[0].shape:
            return broadcast_to(x.inputs[0], node.shape)
        return None


class _Embed(Moving):
    """The transpose of a slice: zeros with the input written where the slice would read."""

    def infer(self, inputs: tuple[Node, ...], attr: Any) -> tuple[Shape, np.dtype]:
        return attr[1], inputs[0].dtype

    def compute(self, node: Node, *values: Any) -> Any:
        result = np.zeros(node.shape, node.dtype)
        result[slice_key(node.attr[0])] = values[0]
        return result

    def pullback(self, node: Node, cotangent: Node, position: int) -> Node:
        return SLICE(cotangent, attr=node.attr[0])

    def lower(self, node: Node, code: Any, *sources: Any) -> Any:
        out = code.result(node)
        code.assign(out[slice_key(node.attr[0])], None, sources, "add")
        return out

    def carry(self, node: Node, position: int, pattern: Pattern) -> Pattern:
        targets = numbered(node.shape)[slice_key(node.attr[0])]
        return pattern.link(np.arange(targets.size), targets, node.size)


BROADCAST = _Broadcast("broadcast_to", np.broadcast_to)
RESHAPE = _Reshape("reshape", np.reshape)
TRANSPOSE = _Transpose("transpose", np.transpose)
SLICE = _Slice("slice", lambda array, attr: array[slice_key(attr)])
EMBED = _Embed("embed")


@follows_lengths
def broadcast_to(x: Any, shape: Any) -> Node:
    """Repeat `x` along new or unit axes until it has this shape."""
    x, shape = as_node(x), as_shape(shape)
    if x.shape == shape:
        return x
    if common_shape(x.shape, shape) != shape:
        raise ValueError(f"Shape {x.shape} does not fit into shape {shape}.")
    return BROADCAST(x, attr=shape)


@follows_lengths
def reshape(x: Any, shape: Any) -> Node:
    """Give `x` another shape of the same size; one length may be -1."""
    return RESHAPE(x, attr=as_shape(shape))


def ravel(x: Any) -> Node:
    """Return all elements as a vector."""
    return RESHAPE(x, attr=(-1,))


def transpose(x: Any, axes: Any = None) -> Node:
    """Permute the axes; by default reverse them."""
    x = as_node(x)
    order = reversed(range(x.ndim)) if axes is None else normalize_axis_tuple(tuple(axes), x.ndim)
    return TRANSPOSE(x, attr=tuple(map(int, order)))


def moveaxis(x: Any, source: Any, destination: Any) -> Node:
    """Move axes to new positions, keeping the order of the rest."""
    x = as_node(x)
    labelled = np.broadcast_to(False, tuple(range(x.ndim)))
    return transpose(x, np.moveaxis(labelled, source, destination).shape)


def matrix_transpose(x: Any) -> Node:
    """Swap the last two axes."""
    return moveaxis(x, -1, -2)


_WHOLE = (None, None, None)


def expand_dims(x: Any, axis: Any) -> Node:
    """Insert axes of length 1."""
    x = as_node(x)
    ndim = x.ndim + np.size(axis)
    new = normalize_axis_tuple(axis, ndim)
    return SLICE(x, attr=tuple(None if index in new else _WHOLE for index in range(ndim)))


def squeeze(x: Any, axis: Any = None) -> Node:
    """Remove axes of length 1."""
    x = as_node(x)
    units = [index for index, length in enumerate(x.shape) if length == 1]
    gone = units if axis is None else normalize_axis_tuple(axis, x.ndim)
    if not set(gone) <= set(units):
        raise ValueError(f"Cannot squeeze axis {axis} of shape {x.shape}: its length is not 1.")
    return SLICE(x, attr=tuple(0 if index in gone else _WHOLE for index in range(x.ndim)))


numpy_name("shape")(lambda x: x.shape)
numpy_name("ndim")(lambda x: x.ndim)
numpy_name("size")(lambda x, axis=None: x.size if axis is None else x.shape[axis])
