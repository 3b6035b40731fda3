"""Indexing by integer arrays, its transpose, and joining arrays."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ppmh.graph.data import BOOL, FLOAT, INT, Array, Shape
from ppmh.graph.elementwise import cast
from ppmh.graph.lengths import can_change, plain_shape
from ppmh.graph.node import Moving, Node, as_node
from ppmh.graph.patterns import Pattern, numbered, without
from ppmh.graph.replay import follows_lengths, present_value
from ppmh.graph.views import (
    SLICE,
    View,
    as_shape,
    broadcast_to,
    common_shape,
    expand_dims,
    moveaxis,
    ravel,
)


def _clamped(indices: Sequence[Array], shape: Shape) -> tuple[Array, ...]:
    pairs = zip(indices, plain_shape(shape), strict=False)
    return tuple(np.clip(np.where(i < 0, i + n, i), 0, n - 1) for i, n in pairs)


def _check_indices(indices: Sequence[Node], shape: Shape) -> None:
    for index, length in zip(indices, plain_shape(shape), strict=False):
        if index.size and not length:
            raise IndexError("Cannot index into an axis of length 0.")
        if index.is_constant:
            outside = (index.attr < -length) | (index.attr >= length)
            if outside.any():
                raise IndexError(
                    f"Index {index.attr[outside].flat[0]} is out of range for an axis of length "
                    f"{length}. Indices run from 0 to {length - 1}."
                )


def refuse_negative_codes(index: Node, name: str) -> None:
    """Raise if a known array of indices has a negative one, which may well mark a gap."""
    if index.is_constant and index.shape and (negative := index.attr < 0).any():
        raise IndexError(
            f"The index array into {name} holds {index.attr[negative][0]}, in "
            f"{negative.sum()} of {index.size} places. pandas codes a missing category as -1, "
            "which would pick the last element. Leave those rows out, or give them a category of "
            "their own. To count from the end, write `index % length`."
        )


def is_selection(count: int, length: int) -> bool:
    """Whether indices that a user wrote out, as in `x[[0, -1]]`, are too few to be codes.

    A column's codes name each category at least once, and a missing one besides.
    """
    return count <= length


def _rebuilt_indices(node: Node, inputs: tuple[Node, ...], name: str) -> list[Node]:
    """Return a lookup's new indices. Those that `Data` has just filled in are checked."""
    indices = [*map(_as_index, inputs[1:])]
    for old, new in zip(node.inputs[1:], indices, strict=True):
        if old.resizable:
            refuse_negative_codes(new, name)
    return indices


def written_name(table: Node) -> str:
    """Return what a user would call an array that is indexed."""
    while isinstance(table.op, View):
        table = table.inputs[0]
    return table.name or f"an array of shape {table.shape}"


def _places(node: Node, table: Shape) -> tuple[Array, list[int]]:
    """Return where a lookup falls in its table, once the axes of unknown indices are folded."""
    key = tuple(i.attr if i.is_constant else np.zeros(i.shape, INT) for i in node.inputs[1:])
    unknown = [axis for axis, index in enumerate(node.inputs[1:]) if not index.is_constant]
    return numbered(without(table, unknown))[key], unknown


def _whole_axes(node: Node, table: Shape) -> int:
    return len(table) - len(node.inputs[1:])


class _Gather(Moving):
    """`x[i, j, ...]` on the leading axes. An unknown index is clamped, so no read strays."""

    def infer(self, inputs: tuple[Node, ...], attr: Any) -> tuple[Shape, np.dtype]:
        x, *indices = inputs
        _check_indices(indices, x.shape)
        return common_shape(*(index.shape for index in indices)) + x.shape[len(indices) :], x.dtype

    def compute(self, node: Node, *values: Any) -> Any:
        return values[0][_clamped(values[1:], node.inputs[0].shape)]

    def pullback(self, node: Node, cotangent: Node, position: int) -> Node:
        x, *indices = node.inputs
        return SCATTER_ADD(broadcast_to(cotangent, node.shape), *indices, attr=x.shape)

    def cost(self, node: Node) -> int:
        return 2 * node.size

    def lower(self, node: Node, code: Any, *sources: Any) -> Any:
        return code.assign(code.result(node), None, [sources[0].looked_up(sources[1:])])

    def on_rows(self, node: Node) -> Callable[..., Array] | None:
        table = node.inputs[0].shape
        places, unknown = _places(node, table)
        if not unknown:
            return lambda x, *_: np.take(x.reshape(len(x), -1), places, axis=1)
        ndim = node.ndim - _whole_axes(node, table)

        def look_up(x: Array, *indices: Array) -> Array:
            arrays = [np.arange(len(x)), *_clamped(indices, table)]
            return x[tuple(i[(slice(None), *[None] * (ndim + 1 - i.ndim))] for i in arrays)]

        return look_up

    def carry(self, node: Node, position: int, pattern: Pattern) -> Pattern:
        shape = node.inputs[position].shape
        if position:
            return pattern.spread(
                shape + (1,) * _whole_axes(node, node.inputs[0].shape), node.shape
            )
        places, unknown = _places(node, shape)
        return pattern.fold(shape, unknown).read(places)

    def uses(self, node: Node, mask: Node, position: int) -> Node:
        rest = tuple(range(-_whole_axes(node, node.inputs[0].shape), 0))
        return mask.any(rest) if position else super().uses(node, mask, position)

    def rebuild(self, node: Node, inputs: tuple[Node, ...]) -> Node:
        return self(inputs[0], *_rebuilt_indices(node, inputs, written_name(node.inputs[0])))


class _ScatterAdd(Moving):
    def infer(self, inputs: tuple[Node, ...], attr: Any) -> tuple[Shape, np.dtype]:
        _check_indices(inputs[1:], attr)
        return attr, inputs[0].dtype

    def compute(self, node: Node, *values: Any) -> Any:
        result = np.zeros(node.shape, node.dtype)
        np.add.at(result, _clamped(values[1:], node.shape), values[0])
        return result

    def pullback(self, node: Node, cotangent: Node, position: int) -> Node:
        return GATHER(cotangent, *node.inputs[1:])

    def lower(self, node: Node, code: Any, *sources: Any) -> Any:
        out = code.result(node)
        code.assign(out.looked_up(sources[1:]), None, sources[:1], "add")
        return out

    def carry(self, node: Node, position: int, pattern: Pattern) -> Pattern:
        places, unknown = _places(node, node.shape)
        shape, folded = node.inputs[position].shape, without(node.shape, unknown)
        if position:
            pattern = pattern.spread(shape + (1,) * _whole_axes(node, node.shape), places.shape)
        added = pattern.link(np.arange(places.size), places, math.prod(folded))
        return added.spread(folded, node.shape)

    def uses(self, node: Node, mask: Node, position: int) -> Node:
        return mask.any() if position else super().uses(node, mask, position)

    def rebuild(self, node: Node, inputs: tuple[Node, ...]) -> Node:
        return self(inputs[0], *_rebuilt_indices(node, inputs, "scatter_add"), attr=node.attr)


class _Concatenate(Moving):
    def infer(self, inputs: tuple[Node, ...], attr: Any) -> tuple[Shape, np.dtype]:
        others = {node.shape[:attr] + node.shape[attr + 1 :] for node in inputs}
        if len(others) > 1 or len({node.ndim for node in inputs}) > 1:
            shapes = ", ".join(dict.fromkeys(str(node.shape) for node in inputs))
            raise ValueError(f"Cannot join shapes {shapes} along axis {attr}.")
        rest, length = others.pop(), sum(node.shape[attr] for node in inputs)
        return (*rest[:attr], length, *rest[attr:]), inputs[0].dtype

    def compute(self, node: Node, *values: Any) -> Any:
        return np.concatenate(values, node.attr)

    def pullback(self, node: Node, cotangent: Node, position: int) -> Node:
        axis = node.attr
        start = sum(part.shape[axis] for part in node.inputs[:position])
        stop = start + node.inputs[position].shape[axis]
        return cotangent[(*[slice(None)] * axis, slice(start, stop))]

    def lower(self, node: Node, code: Any, *sources: Any) -> Any:
        out, start = code.result(node), 0
        for part in sources:
            code.assign(replace(out, shape=part.shape, offset=start), None, [part])
            start += part.shape[node.attr] * out.strides[node.attr]
        return out

    def on_rows(self, node: Node) -> Callable[..., Array]:
        def join(*parts: Array) -> Array:
            rows = max(map(len, parts))
            whole = [np.broadcast_to(x, (rows, *x.shape[1:])) for x in parts]
            return np.concatenate(whole, node.attr + 1)

        return join

    def depends(self, node: Node, patterns: dict[int, Pattern]) -> Pattern:
        from scipy import sparse

        ends = np.cumsum([source.shape[node.attr] for source in node.inputs])
        places = np.split(numbered(node.shape), ends[:-1], node.attr)
        targets = np.concatenate([places[position].ravel() for position in patterns])
        rows = sparse.vstack([pattern.rows for pattern in patterns.values()], format="csr")
        return replace(patterns[min(patterns)], rows=rows).link(
            np.arange(len(targets)), targets, node.size
        )

    def simplify(self, node: Node) -> Node | None:
        return node.inputs[0] if len(node.inputs) == 1 else None

    def rebuild(self, node: Node, inputs: tuple[Node, ...]) -> Node:
        return concatenate(inputs, node.attr)


GATHER = _Gather("gather")
SCATTER_ADD = _ScatterAdd("scatter_add")
CONCATENATE = _Concatenate("concatenate")


@follows_lengths
def scatter_add(values: Any, indices: Sequence[Any], shape: Shape) -> Node:
    """Return zeros of this shape with `values` added at `indices` of the leading axes."""
    nodes = [_as_index(index) for index in indices]
    for index in nodes:
        refuse_negative_codes(index, "scatter_add")
    spread = common_shape(*(index.shape for index in nodes)) + shape[len(nodes) :]
    return SCATTER_ADD(broadcast_to(values, spread), *nodes, attr=shape)


def concatenate(arrays: Sequence[Any], axis: int = 0) -> Node:
    """Join arrays along an existing axis."""
    nodes = [as_node(array) for array in arrays]
    dtype = np.result_type(*{node.dtype for node in nodes})
    axis = normalize_axis_index(axis, nodes[0].ndim)
    return CONCATENATE(*(cast(node, dtype) for node in nodes), attr=axis)


def stack(arrays: Sequence[Any], axis: int = 0) -> Node:
    """Join arrays of one shape along a new axis."""
    return concatenate([expand_dims(array, axis) for array in arrays], axis)


def _as_index(part: Any) -> Node:
    index = as_node(part)
    if index.dtype != FLOAT:
        return index
    if not index.is_constant:
        raise IndexError(f"{index!r} holds floats and cannot be an index. Use .astype(int).")
    fractional = ~np.isfinite(index.attr) | (index.attr != np.rint(index.attr))
    if fractional.any():
        raise IndexError(f"Index {index.attr[fractional].flat[0]} is not a whole number.")
    return cast(index, INT)


def _hashable(part: slice) -> tuple[int | None, ...]:
    bounds = (part.start, part.stop, part.step)
    if any(isinstance(bound, Node) and not bound.is_constant for bound in bounds):
        raise IndexError(
            "A slice's ends must be known numbers. To split at an unknown k, use "
            "pm.math.switch(np.arange(n) < k, before, after)."
        )
    return tuple(None if bound is None else operator.index(np.asarray(bound)) for bound in bounds)


def _slice(x: Node, key: Sequence[Any]) -> Node:
    for part, length in zip((p for p in key if p is not None), x.shape, strict=False):
        if isinstance(part, int) and not -length <= part < length:
            raise IndexError(f"Index {part} is out of range for {x!r:.40}, of shape {x.shape}.")
    return SLICE(x, attr=tuple(_hashable(p) if isinstance(p, slice) else p for p in key))


@follows_lengths
def _following_slice(x: Node, key: Sequence[Any]) -> Node:
    return _slice(x, key)


def _is_changeable_mask(part: Any) -> bool:
    is_mask = isinstance(part, Node) and part.dtype == BOOL and can_change(part)
    return is_mask and present_value(part) is not None


@follows_lengths
def _masked(x: Node, key: Any) -> Node:
    return getitem(x, key)


def _parts(x: Node, key: Any) -> list[Any]:
    """Return the key with masks as indices. Each part is None, ..., a slice, an int or a node."""
    parts: list[Any] = []
    masks, lists = [], []
    for part in key if isinstance(key, tuple) else (key,):
        if part is None or part is Ellipsis or isinstance(part, slice):
            parts.append(part)
        elif (index := _as_index(part)).dtype != BOOL:
            if isinstance(part, list | tuple | range):
                lists.append(len(parts))
            else:
                refuse_negative_codes(index, written_name(x))
            parts.append(int(index) if index.is_constant and not index.shape else index)
        elif index.is_constant and index.shape:
            masks.append((len(parts), index.shape))
            parts.extend(map(as_node, np.nonzero(index.attr)))
        else:
            raise IndexError(f"Cannot select by the condition {index!r}. Use pm.math.switch.")
    used = [part is not None and part is not Ellipsis for part in parts]
    if sum(used) > x.ndim:
        raise IndexError(f"{x!r} has shape {x.shape}, too few axes for {sum(used)} indices.")

    def axis_at(start: int) -> int:
        skipped = any(part is Ellipsis for part in parts[:start]) * (x.ndim - sum(used))
        return sum(used[:start]) + skipped

    for start in lists:
        if not is_selection(parts[start].size, plain_shape(x.shape)[axis_at(start)]):
            refuse_negative_codes(parts[start], written_name(x))
    for start, shape in masks:
        axis = axis_at(start)
        if as_shape(x.shape[axis : axis + len(shape)]) != shape:
            raise IndexError(f"A mask of shape {shape} does not fit {x!r}, of shape {x.shape}.")
    return parts


def getitem(x: Any, key: Any) -> Node:
    """Index as NumPy does. Index arrays may be unknowns."""
    x = as_node(x)
    if any(_is_changeable_mask(part) for part in (key if isinstance(key, tuple) else (key,))):
        return _masked(x, key)
    parts = _parts(x, key)
    advanced = any(isinstance(part, Node) for part in parts)
    spots = [i for i, part in enumerate(parts) if advanced and isinstance(part, Node | int)]
    skipped = x.ndim - sum(part is not None and part is not Ellipsis for part in parts)
    basic: list[Any] = []
    axes = []
    for spot, part in enumerate(parts):
        if spot in spots:
            axes.append(len(basic))
            part = slice(None)
        basic.extend([slice(None)] * skipped if part is Ellipsis else [part])
    sliced = _following_slice(x, basic) if can_change(basic) else _slice(x, basic)
    if not advanced:
        return sliced
    picked = GATHER(moveaxis(sliced, axes, range(len(axes))), *(parts[spot] for spot in spots))
    if spots[-1] - spots[0] >= len(spots):
        return picked  # NumPy puts the axes of separated index arrays first
    new = range(picked.ndim - sliced.ndim + len(axes))
    return moveaxis(picked, new, [axes[0] + axis for axis in new])


def take(x: Any, indices: Any, axis: int | None = None) -> Node:
    """Pick elements along one axis. This also looks up an unknown index in a NumPy array."""
    x = ravel(x) if axis is None else as_node(x)
    return getitem(x, (*[slice(None)] * normalize_axis_index(axis or 0, x.ndim), indices))
