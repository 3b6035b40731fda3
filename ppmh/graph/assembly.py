"""NumPy's functions that create, join and reorder arrays."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ppmh.graph import elementwise as ew
from ppmh.graph import reductions
from ppmh.graph.composite import snapped
from ppmh.graph.indexing import concatenate, take
from ppmh.graph.lengths import can_change
from ppmh.graph.node import Node, as_node, numpy_name
from ppmh.graph.replay import follows_lengths
from ppmh.graph.views import expand_dims, ravel


@follows_lengths
def zeros(shape: Any, dtype: Any = float) -> Any:
    """Return zeros in a shape, which may be that of changeable data."""
    return np.zeros(shape, dtype)


@follows_lengths
def ones(shape: Any, dtype: Any = float) -> Any:
    """Return ones in a shape, which may be that of changeable data."""
    return np.ones(shape, dtype)


@follows_lengths
def eye(n: Any, m: Any = None, k: int = 0, dtype: Any = float) -> Any:
    """Return an identity matrix, whose size may be a length of changeable data."""
    return np.eye(n, m, k, dtype)


@follows_lengths
def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    """Return a range, whose ends may be lengths of changeable data."""
    return np.arange(start, stop, step, dtype=dtype)


def _at_least(ndim: int, x: Any) -> Node:
    return expand_dims(x, tuple(range(ndim - as_node(x).ndim)))


def hstack(arrays: Sequence[Any]) -> Node:
    """Join vectors end to end, or matrices side by side."""
    nodes = [_at_least(1, x) for x in arrays]
    return concatenate(nodes, min(nodes[0].ndim - 1, 1))


def vstack(arrays: Sequence[Any]) -> Node:
    """Join rows."""
    return concatenate([_at_least(2, x) for x in arrays])


def append(x: Any, values: Any, axis: int | None = None) -> Node:
    """Join two arrays along an axis; by default, all their elements."""
    return concatenate([ravel(x), ravel(values)] if axis is None else [x, values], axis or 0)


def flip(x: Node, axis: Any = None) -> Node:
    """Reverse some axes, by default all."""
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim)
    return x[tuple(slice(None, None, -1 if i in axes else 1) for i in range(x.ndim))]


@follows_lengths
def roll(x: Node, shift: Any, axis: Any = None) -> Node:
    """Move elements along, and bring those that fall off the end back at the start."""
    return take(x, np.roll(np.arange(x.size).reshape(x.shape), shift, axis))


def average(x: Any, axis: Any = None, weights: Any = None) -> Node:
    """Return a mean, with weights of the same shape or along the one axis."""
    if weights is None:
        return reductions.mean(x, axis)
    x, weights = as_node(x), ew.cast(weights, float)
    if weights.ndim < x.ndim:
        weights = expand_dims(weights, tuple(i for i in range(x.ndim) if i != axis % x.ndim))
    return reductions.sum(x * weights, axis) / reductions.sum(weights, axis)


def astype(x: Node, dtype: Any) -> Node:
    """Convert to a dtype, also if changeable integers become fractions later."""
    converted = ew.cast(x, dtype)
    return _late_cast(x, dtype) if converted is x and can_change(x) else converted


@follows_lengths
def _late_cast(x: Any, dtype: Any) -> Node:
    return ew.cast(x, dtype)


@numpy_name("around")
def round(x: Any, decimals: int = 0) -> Node:
    """Round to some decimals; a half goes to the even neighbour."""
    x, scale = as_node(x), 10.0 ** abs(decimals)
    if decimals < 0:
        return ew.rint(x / scale) * scale
    return ew.rint(x * scale) / scale if x.dtype == float else x


numpy_name("atleast_1d")(lambda x: _at_least(1, x))
numpy_name("atleast_2d")(lambda x: _at_least(2, x))
numpy_name("deg2rad", "radians")(lambda x: x * (math.pi / 180))
numpy_name("rad2deg", "degrees")(lambda x: x * (180 / math.pi))
numpy_name("cbrt")(lambda x: snapped(ew.sign(x) * ew.absolute(x) ** (1 / 3)))
numpy_name("copy")(lambda x: x)
