"""Less common functions of NumPy and PyMC, composed from the primitive operations."""

import functools
import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ppmh.graph import elementwise as ew
from ppmh.graph import reductions
from ppmh.graph.data import FLOAT
from ppmh.graph.indexing import concatenate, take
from ppmh.graph.linalg import diagonal, outer
from ppmh.graph.node import Node, as_node, numpy_name
from ppmh.graph.replay import follows_lengths
from ppmh.graph.views import as_shape, broadcast_to, common_shape, moveaxis, ravel, transpose


def arcsinh(x: Any) -> Node:
    """Return the inverse hyperbolic sine."""
    x = as_node(x)
    size = ew.where(x < 0, -x, x)  # unlike `abs`, this has slope 1 at 0
    near = ew.log1p(size + ew.square(size) / (1 + ew.sqrt(1 + ew.square(size))))
    result = ew.where(size > 1e8, ew.log(size) + math.log(2), near)
    return ew.where(x < 0, -result, result)


def arccosh(x: Any) -> Node:
    """Return the inverse hyperbolic cosine."""
    return 2 * arcsinh(ew.sqrt(0.5 * (as_node(x) - 1)))


def erfcinv(x: Any) -> Node:
    """Return the inverse of `erfc`."""
    return -math.sqrt(0.5) * ew.ndtri(0.5 * as_node(x))


def i0(x: Any) -> Node:
    """Return the modified Bessel function of order 0."""
    return ew.i0e(x) * ew.exp(ew.absolute(x))


def i1(x: Any) -> Node:
    """Return the modified Bessel function of order 1."""
    return ew.i1e(x) * ew.exp(ew.absolute(x))


def full(shape: Any, fill_value: Any) -> Node:
    """Return an array of this shape that repeats a value."""
    return broadcast_to(fill_value, shape)


def full_like(x: Any, fill_value: Any) -> Node:
    """Return a value, repeated in the shape and dtype of `x`."""
    return ew.where(True, ew.cast(fill_value, as_node(x).dtype), x)


def zeros_like(x: Any) -> Node:
    """Return zeros in the shape of `x`."""
    return full_like(x, 0)


def ones_like(x: Any) -> Node:
    """Return ones in the shape of `x`."""
    return full_like(x, 1)


@follows_lengths
def linspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True) -> Node:
    """Return evenly spaced numbers along a new first axis."""
    step = (ew.cast(stop, FLOAT) - start) / max(num - endpoint, 1)
    places = np.arange(num).reshape(-1, *[1] * step.ndim)
    return ew.where(places == max(num - endpoint, 1), stop, start + places * step)


def broadcast_arrays(*arrays: Any) -> list[Node]:
    """Give all arrays their common shape."""
    shape = common_shape(*(as_node(array).shape for array in arrays))
    return [broadcast_to(array, shape) for array in arrays]


def swapaxes(x: Any, axis1: int, axis2: int) -> Node:
    """Exchange two axes."""
    order = list(range(as_node(x).ndim))
    order[axis1], order[axis2] = order[axis2], order[axis1]
    return transpose(x, order)


@follows_lengths
def repeat(x: Any, repeats: Any, axis: int | None = None) -> Node:
    """Repeat each element a known number of times."""
    length = as_node(x).size if axis is None else as_node(x).shape[axis]
    return take(x, np.repeat(np.arange(length), np.asarray(repeats)), axis)


@follows_lengths
def tile(x: Any, reps: Any) -> Node:
    """Repeat the whole array a known number of times along each axis."""
    x = as_node(x)
    return take(x, np.tile(np.arange(x.size).reshape(x.shape), as_shape(reps)))


def _rows(x: Any, axis: int | None) -> Node:
    return ravel(x) if axis is None else moveaxis(x, axis, -1)


def _back(rows: Node, axis: int | None) -> Node:
    return rows if axis is None else moveaxis(rows, -1, axis)


@follows_lengths
def cumprod(x: Any, axis: int | None = None) -> Node:
    """Return the running product along an axis, by default of all elements."""
    rows, span = _rows(x, axis), 1
    while span < rows.shape[-1]:  # each pass doubles the number of factors in every product
        rows = concatenate([rows[..., :span], rows[..., span:] * rows[..., :-span]], -1)
        span *= 2
    return _back(rows, axis)


@follows_lengths
def argmax(x: Any, axis: int | None = None) -> Node:
    """Return the index of the first largest element."""
    rows = _rows(x, axis)
    largest, length = rows == reductions.max(rows, -1, keepdims=True), rows.shape[-1]
    return reductions.min(ew.where(largest, np.arange(length), length - 1), -1)


def argmin(x: Any, axis: int | None = None) -> Node:
    """Return the index of the first smallest element."""
    return argmax(-as_node(x), axis)


@follows_lengths
def argsort(x: Any, axis: int | None = -1) -> Node:
    """Return the indices that sort an axis. Unknown values are compared pair by pair."""
    rows = _rows(x, axis)
    if rows.is_constant:
        return _back(as_node(np.argsort(rows.attr, kind="stable")), axis)
    place, mine, other = np.arange(rows.shape[-1]), rows[..., None], rows[..., None, :]
    rank = ((other < mine) | ((other == mine) & (place < place[:, None]))).sum(-1)
    return _back(((rank[..., None, :] == place[:, None]) * place).sum(-1), axis)


@follows_lengths
def sort(x: Any, axis: int | None = -1) -> Node:
    """Return the elements in increasing order along an axis."""
    rows = _rows(x, axis)
    return _back(rows[(*np.indices(rows.shape, sparse=True)[:-1], argsort(rows))], axis)


@numpy_name("norm")
def _numpy_norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Node:
    size = abs(ew.cast(x, FLOAT))
    axes = tuple(range(size.ndim)) if axis is None else normalize_axis_tuple(axis, size.ndim)
    if ord is None or (ord == "fro" and len(axes) == 2):
        return ew.sqrt(reductions.sum(ew.square(x * 1.0), axes, keepdims))
    extreme = reductions.max if ord in (1, np.inf) else reductions.min
    if len(axes) == 2 and ord in (1, -1, np.inf, -np.inf):
        return extreme(size.sum(axes[abs(ord) == np.inf], keepdims=True), axes, keepdims)
    if len(axes) != 1:
        raise ValueError(f"norm with ord={ord} needs one axis, not {len(axes)}. Give `axis`.")
    if abs(ord) == np.inf:
        return extreme(size, axes, keepdims)
    return (size**ord).sum(axes, keepdims) ** (1 / ord) if ord else (size > 0).sum(axes, keepdims)


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Node:
    """Return the norm of a vector or of each matrix; by default the root of the sum of squares."""
    x = as_node(x)
    return _numpy_norm(x, ord, (-2, -1) if axis is None and x.ndim > 2 else axis, keepdims)


@numpy_name("diagonal")
def _numpy_diagonal(x: Any) -> Node:
    return diagonal(moveaxis(x, (0, 1), (-2, -1)))


def trace(x: Any) -> Node:
    """Return the sum of a square matrix's diagonal."""
    return _numpy_diagonal(x).sum(-1)


@follows_lengths
def triu(x: Any, k: int = 0) -> Node:
    """Set the elements below the k-th diagonal to zero."""
    x = as_node(x)
    return ew.where(np.tri(x.shape[-2], x.shape[-1], k - 1, dtype=bool), 0, x)


@follows_lengths
def kron(a: Any, b: Any) -> Node:
    """Return the Kronecker product."""
    a, b = as_node(a), as_node(b)
    first, second = (np.arange(x.size).reshape(x.shape) for x in (a, b))
    left = take(a, np.kron(first, np.ones_like(second)))
    return left * take(b, np.kron(np.ones_like(first), second))


def kronecker(*matrices: Any) -> Node:
    """Return the Kronecker product of any number of matrices."""
    return functools.reduce(kron, matrices)


def flat_outer(a: Any, b: Any) -> Node:
    """Return `outer(a, b)` as a vector."""
    return ravel(outer(a, b))


@follows_lengths
def block_diag(*matrices: Any) -> Node:
    """Return the matrix with these blocks along its diagonal."""
    blocks = [ew.cast(matrix, FLOAT) for matrix in matrices]
    bands = [
        [block if j == i else np.zeros((len(block), b.shape[1])) for j, b in enumerate(blocks)]
        for i, block in enumerate(blocks)
    ]
    return concatenate([concatenate(band, 1) for band in bands])


def expand_packed_triangular(
    n: int, packed: Any, lower: bool = True, diagonal_only: bool = False
) -> Node:
    """Return the n by n triangular matrix whose rows lie end to end in the last axis."""
    packed = as_node(packed)
    rows, columns = np.tril_indices(n) if lower else np.triu_indices(n)
    if packed.shape[-1:] != rows.shape:
        raise ValueError(
            f"A packed {n} by {n} triangle has length {len(rows)}, not {packed.shape}."
        )
    if diagonal_only:
        return packed[..., np.flatnonzero(rows == columns)]
    places = np.zeros((n, n), int)
    places[rows, columns] = np.arange(len(rows))
    return ew.where(
        np.tri(n, dtype=bool) if lower else np.tri(n, dtype=bool).T, packed[..., places], 0.0
    )
