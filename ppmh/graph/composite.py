"""Functions built from the primitive operations."""

import math
from typing import Any

import numpy as np

from ppmh.graph import elementwise as ew
from ppmh.graph import reductions
from ppmh.graph.data import BOOL, FLOAT
from ppmh.graph.indexing import concatenate, stack
from ppmh.graph.node import Node, as_node, numpy_name
from ppmh.graph.views import moveaxis, squeeze


def isnan(x: Any) -> Node:
    """Return where `x` is NaN."""
    return ew.not_equal(x, x)


def isfinite(x: Any) -> Node:
    """Return where `x` is neither infinite nor NaN."""
    return ew.absolute(x) < np.inf


def isinf(x: Any) -> Node:
    """Return where `x` is infinite."""
    return ew.absolute(x) == np.inf


def logical_and(x: Any, y: Any) -> Node:
    """Return where both are true."""
    return ew.cast(x, BOOL) & ew.cast(y, BOOL)


def logical_or(x: Any, y: Any) -> Node:
    """Return where either is true."""
    return ew.cast(x, BOOL) | ew.cast(y, BOOL)


def logical_not(x: Any) -> Node:
    """Return where `x` is false."""
    return ~ew.cast(x, BOOL)


@numpy_name("clip")
def _numpy_clip(x: Any, lower: Any, upper: Any) -> Node:
    x = as_node(x) if lower is None else ew.maximum(x, lower)
    return x if upper is None else ew.minimum(x, upper)


@numpy_name("clip_method")
def clip(x: Any, lower: Any, upper: Any) -> Node:
    """Return `lower` where x is below it, and otherwise at most `upper`. None is no limit."""
    if lower is None or upper is None or ew.less_equal(lower, upper).all() is as_node(True):
        return _numpy_clip(x, lower, upper)
    return ew.where(ew.less(x, lower), lower, ew.minimum(x, upper))


def xlogy(x: Any, y: Any) -> Node:
    """Return `x * log(y)`, which is 0 where `x` is."""
    return ew.where(ew.equal(x, 0), 0.0, x * ew.log(y))


def xlog1py(x: Any, y: Any) -> Node:
    """Return `x * log(1 + y)`, which is 0 where `x` is."""
    return ew.where(ew.equal(x, 0), 0.0, x * ew.log1p(y))


def logit(p: Any) -> Node:
    """Return the log-odds of a probability."""
    return ew.log(p) - ew.log1p(-as_node(p))


def log_rising(a: Any, k: Any) -> Node:
    """Return `gammaln(a + k) - gammaln(a)`, by Stirling's series where the two would cancel."""
    a, k = ew.cast(a, FLOAT), as_node(k)
    series = (a - 0.5) * ew.log1p(k / a) + k * (ew.log(a + k) - 1) + (1 / (a + k) - 1 / a) / 12
    return ew.where(a > 1e4, series, ew.gammaln(a + k) - ew.gammaln(a))


def betaln(a: Any, b: Any) -> Node:
    """Return the logarithm of the beta function."""
    in_order = ew.less(a, b)
    smaller, larger = ew.where(in_order, a, b), ew.where(in_order, b, a)
    return ew.gammaln(smaller) - log_rising(larger, smaller)


def logaddexp(x: Any, y: Any) -> Node:
    """Return `log(exp(x) + exp(y))` without overflow."""
    high, low = ew.maximum(x, y), ew.minimum(y, x)  # at a tie, each takes its first argument
    return high + ew.softplus(ew.where(isinf(high), -np.inf, low - high))


def logdiffexp(x: Any, y: Any) -> Node:
    """Return `log(exp(x) - exp(y))` without overflow."""
    return x + ew.log1mexp(ew.where(ew.equal(y, -np.inf), -np.inf, ew.subtract(y, x)))


def logsumexp(x: Any, axis: Any = None, keepdims: bool = False) -> Node:
    """Return `log(sum(exp(x)))` without overflow."""
    x = ew.cast(x, FLOAT)
    largest = ew.stop_gradient(reductions.max(x, axis, keepdims=True))
    shift = ew.where(isfinite(largest), largest, 0.0)
    total = shift + ew.log(reductions.sum(ew.exp(x - shift), axis, keepdims=True))
    return total if keepdims else squeeze(total, tuple(range(x.ndim)) if axis is None else axis)


def log_softmax(x: Any, axis: Any = None) -> Node:
    """Return the logarithm of `softmax`."""
    return x - logsumexp(x, axis, keepdims=True)


def softmax(x: Any, axis: Any = None) -> Node:
    """Return `exp(x)`, scaled to sum to 1 along an axis, by default over all elements."""
    return ew.exp(log_softmax(x, axis))


def diff(x: Any, n: int = 1, axis: int = -1) -> Node:
    """Return the n-th differences along an axis."""
    result = moveaxis(x, axis, -1)
    for _ in range(n):
        result = result[..., 1:] - result[..., :-1]
    return moveaxis(result, -1, axis)


def column_stack(columns: Any) -> Node:
    """Join vectors and matrices side by side."""
    nodes = map(as_node, columns)
    return concatenate([stack([x], 1) if x.ndim == 1 else x for x in nodes], 1)


def snapped(x: Node) -> Node:
    """Return x, made whole where it misses a whole number only by its own rounding."""
    miss = ew.rint(x) - x
    return x + ew.stop_gradient(ew.where(abs(miss) <= 2.0**-51 * abs(x), miss, 0.0))


def log2(x: Any) -> Node:
    """Return the logarithm to base 2, which is exact for powers of 2."""
    return snapped(ew.log(x) / math.log(2))


def log10(x: Any) -> Node:
    """Return the logarithm to base 10, which is exact for powers of 10."""
    return snapped(ew.log(x) / math.log(10))


def arctanh(x: Any) -> Node:
    """Return the inverse hyperbolic tangent."""
    return 0.5 * (ew.log1p(x) - ew.log1p(-as_node(x)))


numpy_name("reciprocal")(lambda x: 1 / x)
numpy_name("exp2")(lambda x: 2.0**x)
numpy_name("hypot")(lambda x, y: ew.sqrt(ew.square(1.0 * x) + ew.square(1.0 * y)))
