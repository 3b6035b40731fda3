"""Solves, inverses and determinants of general square matrices, by Gauss-Jordan elimination."""

from typing import Any

import numpy as np

from ppmh.graph import elementwise as ew
from ppmh.graph import linalg
from ppmh.graph.data import FLOAT
from ppmh.graph.derived import argmax
from ppmh.graph.indexing import concatenate, stack
from ppmh.graph.node import Node, as_node, numpy_name
from ppmh.graph.views import broadcast_to, common_shape


def _eliminate(a: Any, b: Node | None = None) -> tuple[Node, Node]:
    """Return the solution of `a x = b`, and pivots whose product is the determinant."""
    a = ew.cast(a, FLOAT)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2] or (b is not None and b.shape[-2] != a.shape[-1]):
        shapes = a.shape if b is None else f"{a.shape} and {b.shape}"
        raise ValueError(f"Expected a square matrix and a right side that fits, not {shapes}.")
    if b is not None:
        batch = common_shape(a.shape[:-2], b.shape[:-2])
        a = concatenate([broadcast_to(x, batch + x.shape[-2:]) for x in (a, b)], -1)
    place, pivots = np.arange(a.shape[-2])[:, None], []
    for k in range(len(place)):
        size = ew.where(place >= k, abs(a[..., :1]), -1.0)
        best = argmax(size, -2)[..., None]
        row = ew.where(place == best, a, 0.0).sum(-2, keepdims=True)
        a = ew.where(place == best, a[..., k : k + 1, :], a)
        pivot = row[..., :1]
        scaled = (
            ew.where(pivot == 0, 0.0, row[..., 1:] / pivot) if b is None else row[..., 1:] / pivot
        )
        a = ew.where(place == k, scaled, a[..., 1:] - a[..., :1] * scaled)
        pivots.append(ew.where(best == k, pivot, -pivot)[..., 0, 0])
    return a, stack(pivots, -1)


def solve_triangular(a: Any, b: Any, *, lower: bool, trans: int | str = 0) -> Node:
    """Solve `a x = b`, or `a' x = b`. `lower` has no default, as the wrong one fails silently."""
    return linalg.solve_triangular(a, b, lower=lower, transposed=trans not in (0, "N"))


def cho_solve(c_and_lower: tuple[Any, bool], b: Any) -> Node:
    """Solve `a x = b`, given a Cholesky factor of `a` and whether it is the lower one."""
    factor, lower = c_and_lower
    half = solve_triangular(factor, b, lower=lower, trans=not lower)
    return solve_triangular(factor, half, lower=lower, trans=lower)


def solve(a: Any, b: Any, *, assume_a: str = "gen") -> Node:
    """Solve `a x = b`. For a large positive definite `a`, `assume_a="pos"` is much faster."""
    b = as_node(b)
    if assume_a in ("pos", "positive definite"):
        return cho_solve((linalg.cholesky(a), True), b)
    return _eliminate(a, b[:, None])[0][..., 0] if b.ndim == 1 else _eliminate(a, b)[0]


@numpy_name("inv")
def matrix_inverse(x: Any) -> Node:
    """Return the inverse of a square matrix."""
    return solve(x, np.eye(as_node(x).shape[-1]))


def det(x: Any) -> Node:
    """Return the determinant."""
    return _eliminate(x)[1].prod(-1)


def slogdet(x: Any) -> tuple[Node, Node]:
    """Return the determinant's sign, and the logarithm of its size."""
    pivots = _eliminate(x)[1]
    return ew.sign(pivots).prod(-1), ew.log(abs(pivots)).sum(-1)


def logdet(x: Any) -> Node:
    """Return the logarithm of the determinant's size."""
    return slogdet(x)[1]
