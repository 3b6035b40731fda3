"""Matrix products, Cholesky factors and triangular solves, over any leading axes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ppmh.graph.data import FLOAT, INT, Array, Shape
from ppmh.graph.elementwise import cast, multiply, where
from ppmh.graph.node import Node, Op, as_node
from ppmh.graph.patterns import Pattern, numbered
from ppmh.graph.replay import follows_lengths
from ppmh.graph.views import (
    BROADCAST,
    RESHAPE,
    TRANSPOSE,
    common_shape,
    matrix_transpose,
    moveaxis,
    ravel,
    reshape,
)

_SMALLEST_TILED_PRODUCT = 8
_MATRIX = (-2, -1)


def _check_square(x: Node, purpose: str) -> None:
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise ValueError(f"{purpose} needs a square matrix, but the shape is {x.shape}.")


class _Matmul(Op):
    """The product of two stacks of matrices."""

    mixes, stacks = [(-1,), (-2,)], True

    def __call__(self, *operands: Any, attr: Any = None) -> Node:
        a, b = map(as_node, operands)
        dtype = FLOAT if FLOAT in (a.dtype, b.dtype) else INT
        return self.make((cast(a, dtype), cast(b, dtype)), None)

    def infer(self, inputs: tuple[Node, ...], attr: Any) -> tuple[Shape, np.dtype]:
        a, b = inputs
        if a.shape[-1] != b.shape[-2]:
            raise ValueError(f"Shapes {a.shape} and {b.shape} do not fit in a matrix product.")
        return (*common_shape(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]), a.dtype

    def compute(self, node: Node, *values: Any) -> Any:
        return values[0] @ values[1]

    def pullback(self, node: Node, cotangent: Node, position: int) -> Node:
        a, b = node.inputs
        if position == 0:
            return self(cotangent, matrix_transpose(b))
        return self(matrix_transpose(a), cotangent)

    def simplify(self, node: Node) -> Node | None:
        a, b = node.inputs
        return a * b if a.shape[-1] == 1 else None

    def cost(self, node: Node) -> int:
        return node.size * node.inputs[0].shape[-1]

    def lower(self, node: Node, code: Any, *sources: Any) -> Any:
        a, b = sources
        if min(a.shape[-1], *node.shape[-2:]) >= _SMALLEST_TILED_PRODUCT:
            return code.routine(node, 2, (a.shape[-1], *map(triangle, node.inputs)), sources)
        out = code.result(node)
        code.assign(out[..., None, :], "multiply", [a[..., None], b[..., None, :, :]], "add")
        return out

    def on_rows(self, node: Node) -> Callable[..., Array] | None:
        if (product := as_product(node)) is None:
            return super().on_rows(node)
        k, matrix = int(node.inputs[0].is_constant), product[0].T
        return lambda *x: (x[k].reshape(len(x[k]), -1) @ matrix).reshape(len(x[k]), *node.shape)

    def carry(self, node: Node, position: int, pattern: Pattern) -> Pattern:
        if not node.inputs[1 - position].is_constant:
            return super().carry(node, position, pattern)
        matrix, batch = node.inputs[1 - position].attr, node.shape[:-2]
        sources, targets = numbered(node.inputs[position].shape), numbered(node.shape)
        if position == 0:
            matrix, sources, targets = (np.swapaxes(a, -1, -2) for a in (matrix, sources, targets))
        nonzero = np.broadcast_to(matrix != 0, batch + matrix.shape[-2:])
        pattern.require_room(np.count_nonzero(nonzero) * targets.shape[-1])
        *stack, row, inner = np.nonzero(nonzero)
        sources = np.broadcast_to(sources, batch + sources.shape[-2:])
        return pattern.link(sources[(*stack, inner)], targets[(*stack, row)], node.size)


class _Cholesky(Op):
    """The lower factor, from the lower triangle. Without one, the diagonal holds a NaN or 0."""

    mixes, stacks = [_MATRIX], True

    def infer(self, inputs: tuple[Node, ...], attr: Any) -> tuple[Shape, np.dtype]:
        _check_square(inputs[0], "A Cholesky factor")
        return inputs[0].shape, FLOAT

    def compute(self, node: Node, *values: Any) -> Any:
        (matrices,) = values
        try:
            return np.linalg.cholesky(matrices)
        except np.linalg.LinAlgError:
            if matrices.ndim == 2:
                return np.tril(np.full(matrices.shape, np.nan))
            return np.stack([self.compute(node, matrix) for matrix in matrices])

    def pullback(self, node: Node, cotangent: Node, position: int) -> Node:
        return CHOLESKY_PULLBACK(node, cotangent)


class _CholeskyPullback(Op):
    """From a factor L and its cotangent C, the symmetric S with `tril(2 S L) = tril(C)`.

    That is the cotangent of `L L'`. Solving for it column by column, from the last, takes a
    quarter of the work of the usual formula with two triangular solves.
    """

    mixes = [_MATRIX, _MATRIX]

    def infer(self, inputs: tuple[Node, ...], attr: Any) -> tuple[Shape, np.dtype]:
        return common_shape(*(x.shape for x in inputs)), FLOAT

    def compute(self, node: Node, *values: Any) -> Any:
        factor, cotangent = values
        s = np.zeros(node.shape)
        for j in reversed(range(node.shape[-1])):
            below = slice(j + 1, None)
            for rows in (below, slice(j, j + 1)):  # the diagonal needs the rest of its column
                known = (s[..., rows, below] @ factor[..., below, j, None])[..., 0]
                column = (0.5 * cotangent[..., rows, j] - known) / factor[..., j, j, None]
                s[..., rows, j] = s[..., j, rows] = column
        return s


class _SolveLower(Op):
    """Solves `L x = b` for matrices, or `L' x = b` when `attr` is true."""

    mixes = [_MATRIX, (-2,)]

    def infer(self, inputs: tuple[Node, ...], attr: Any) -> tuple[Shape, np.dtype]:
        factor, b = inputs
        _check_square(factor, "A triangular solve")
        if factor.shape[-1] != b.shape[-2]:
            raise ValueError(f"Shapes {factor.shape} and {b.shape} do not fit in a solve.")
        return common_shape(factor.shape[:-2], b.shape[:-2]) + b.shape[-2:], FLOAT

    def compute(self, node: Node, *values: Any) -> Any:
        factor, b = values
        matrix = np.swapaxes(factor, -1, -2) if node.attr else factor
        size = matrix.shape[-1]
        x = np.zeros(node.shape)
        for row in reversed(range(size)) if node.attr else range(size):
            done = slice(row + 1, None) if node.attr else slice(row)
            known = (matrix[..., row, None, done] @ x[..., done, :])[..., 0, :]
            x[..., row, :] = (b[..., row, :] - known) / matrix[..., row, row, None]
        return x

    def pullback(self, node: Node, cotangent: Node, position: int) -> Node:
        back = self(node.inputs[0], cotangent, attr=not node.attr)
        if position == 1:
            return back
        left, right = (node, back) if node.attr else (back, node)
        return -tril(left @ matrix_transpose(right))


MATMUL = _Matmul("matmul")
CHOLESKY = _Cholesky("cholesky")
CHOLESKY_PULLBACK = _CholeskyPullback("cholesky_pullback")
SOLVE_LOWER = _SolveLower("solve_lower")


def matmul(a: Any, b: Any) -> Node:
    """Multiply matrices or vectors, as `a @ b` does in NumPy."""
    a, b = as_node(a), as_node(b)
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ValueError(
            f"Shapes {a.shape} and {b.shape} do not fit in a matrix product: the last axis of "
            "the first must match the rows of the second."
        )
    product = MATMUL(a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b)
    return product[..., 0 if a.ndim == 1 else slice(None), 0 if b.ndim == 1 else slice(None)]


def dot(a: Any, b: Any) -> Node:
    """Multiply as `numpy.dot` does."""
    a, b = as_node(a), as_node(b)
    if not a.ndim or not b.ndim:
        return a * b
    if b.ndim <= 2:
        return a @ b
    columns = moveaxis(b, -2, 0)
    return reshape(a @ reshape(columns, (len(columns), -1)), a.shape[:-1] + columns.shape[1:])


def outer(a: Any, b: Any) -> Node:
    """Return the matrix of all products of an element of `a` and one of `b`."""
    return ravel(a)[:, None] * ravel(b)


def cholesky(x: Any) -> Node:
    """Return the lower Cholesky factor of a symmetric, positive definite matrix."""
    return CHOLESKY(cast(x, FLOAT))


def solve_triangular(a: Any, b: Any, *, lower: bool = True, transposed: bool = False) -> Node:
    """Solve `a x = b`, or `a' x = b`, for a triangular matrix and a vector or matrix `b`."""
    a, b = cast(a, FLOAT), cast(b, FLOAT)
    factor = a if lower else matrix_transpose(a)
    x = SOLVE_LOWER(factor, b[:, None] if b.ndim == 1 else b, attr=transposed == lower)
    return x[..., 0] if b.ndim == 1 else x


@follows_lengths
def tril(x: Any, k: int = 0) -> Node:
    """Set the elements above the k-th diagonal to zero."""
    x = as_node(x)
    return where(np.tri(x.shape[-2], x.shape[-1], k, dtype=bool), x, 0)


@follows_lengths
def diagonal(x: Any) -> Node:
    """Return the diagonal of the last two axes."""
    x = as_node(x)
    _check_square(x, "A diagonal")
    return reshape(x, (*x.shape[:-2], x.shape[-1] ** 2))[..., :: x.shape[-1] + 1]


@follows_lengths
def diag(x: Any) -> Node:
    """Return a matrix's diagonal, or the diagonal matrix of a vector."""
    x = as_node(x)
    return where(np.eye(len(x), dtype=bool), x, 0) if x.ndim == 1 else diagonal(x)


def as_product(node: Node) -> tuple[Array, Node] | None:
    """Return (matrix, vector) if the node's elements are a constant matrix times a vector."""
    while node.op is RESHAPE:
        node = node.inputs[0]
    if node.op is not MATMUL:
        return None
    a, b = node.inputs
    inner = a.shape[-1]
    if inner and a.is_constant and b.size == inner:
        return a.attr.reshape(-1, inner), ravel(b)
    if inner and b.is_constant and a.size == inner:
        return np.swapaxes(b.attr, -1, -2).reshape(-1, inner), ravel(a)
    return None


def triangle(x: Node, depth: int = 6) -> str | None:
    """Return "lower" or "upper" if the way that x is made shows it to be triangular."""
    if x.ndim < 2 or x.shape[-1] != x.shape[-2] or not depth:
        return None
    if x.op is CHOLESKY:
        return "lower"
    if x.is_constant:
        return None if x.ndim > 2 or np.triu(x.attr, 1).any() else "lower"
    if x.op is where and x.inputs[2] is as_node(0.0):
        return triangle(x.inputs[0], depth - 1) if x.inputs[0].shape == x.shape else None
    sources = [source for source in x.inputs if source.shape[-2:] == x.shape[-2:]]
    if x.op is TRANSPOSE and x.attr[-2:] == (x.ndim - 1, x.ndim - 2):
        return {"lower": "upper", "upper": "lower"}.get(triangle(sources[0], depth - 1) or "")
    if x.op in (RESHAPE, BROADCAST, multiply):
        return next(filter(None, (triangle(source, depth - 1) for source in sources)), None)
    return None
