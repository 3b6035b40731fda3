"""Pieces of formulas that several families share."""

import math
from typing import Any

import numpy as np

from ppmh import math as m
from ppmh.distributions.signs import is_positive
from ppmh.distributions.transforms import is_bounded
from ppmh.graph import INT, Node, Shape, as_node
from ppmh.graph.indexing import CONCATENATE, GATHER

LOG_TWO = math.log(2)


def cheap_log(x: Any) -> Node:
    """Return `log(x)`, taken before any step that only repeats elements or exponentiates."""
    x = as_node(x)
    if x.op is GATHER and x.inputs[0].size < x.size and is_positive(x.inputs[0]):
        return GATHER(cheap_log(x.inputs[0]), *x.inputs[1:])
    if x.op is m.where and all(y.size < x.size and is_positive(y) for y in x.inputs[1:]):
        return m.where(x.inputs[0], *map(cheap_log, x.inputs[1:]))
    if x.op.name == "multiply" and all(
        is_positive(y) and (y.is_constant or y.op is m.exp or y.size < x.size) for y in x.inputs
    ):
        return cheap_log(x.inputs[0]) + cheap_log(x.inputs[1])
    return m.log(x)


def log_chance(p: Node) -> Node:
    """Return `log(p)`, with a gradient of zero where `p` is."""
    log = m.log(p)  # which may be finite where p rounds to zero
    return log if is_positive(p) else m.where(log > -np.inf, log, -np.inf)


def log_power(base: Any, exponent: Any) -> Node:
    """Return `log(base ** exponent)`, which is 0 for 0 ** 0."""
    base = as_node(base)
    # exp(offset + ...) is zero in a row whose offset is log(0), as for no exposure.
    is_safe = is_positive(base) and (base.size <= 1 or is_bounded(base).is_constant)
    return exponent * cheap_log(base) if is_safe else m.xlogy(exponent, base)


def log_complement_power(p: Any, exponent: Any) -> Node:
    """Return `log((1 - p) ** exponent)`, accurately for small `p`."""
    p = as_node(p)
    return exponent * m.log1p(-p) if p.op is m.sigmoid else m.xlog1py(exponent, -p)


def log_choose(n: Any, k: Any) -> Node:
    """Return the logarithm of the binomial coefficient."""
    return m.gammaln(n + 1) - m.gammaln(k + 1) - m.gammaln(n - k + 1)


def log_total(terms: list[Node]) -> Node:
    """Return `log(sum(exp(term)))` over a short list, element by element."""
    if len(terms) <= 2:
        return m.logaddexp(*terms) if len(terms) == 2 else terms[0]
    largest = terms[0]
    for term in terms[1:]:
        largest = m.maximum(largest, term)
    shift = m.stop_gradient(m.where(m.isfinite(largest), largest, 0.0))
    return shift + m.log(sum(m.exp(term - shift) for term in terms))


def columns(x: Node) -> list[Node]:
    """Split the last axis. What was stacked comes back as it was written."""
    stacked = x.op is CONCATENATE and x.attr == x.ndim - 1
    if stacked and all(part.shape[-1] == 1 for part in x.inputs):
        return [part[..., 0] for part in x.inputs]
    return [x[..., k] for k in range(x.shape[-1])]


def pick(table: Any, index: Any) -> Node:
    """Return the element `index` of each row of `table`. Indices out of range are clipped."""
    table, index = as_node(table), as_node(index)
    if index.is_constant:
        index = as_node(np.nan_to_num(index.attr).clip(0, table.shape[-1] - 1))
    return table[(*np.indices(table.shape[:-1], sparse=True), m.cast(index, INT))]


def log_gamma_draw(rng: Any, shape: Any, size: Shape) -> Any:
    """Draw the logarithm of a gamma variable, which stays finite for tiny shapes."""
    return np.log(rng.standard_gamma(shape + 1, size)) - rng.standard_exponential(size) / shape


def category_draw(rng: Any, p: Any, size: Shape) -> Any:
    """Draw an index with the probabilities in the last axis of `p`."""
    cumulative = np.cumsum(p, axis=-1)
    level = rng.random(size) * cumulative[..., -1]
    if isinstance(cumulative, np.ndarray) and isinstance(level, np.ndarray):
        if cumulative.ndim == 1:
            return np.searchsorted(cumulative[:-1], level, side="right")
        index = np.zeros(size, INT)
        for k in range(cumulative.shape[-1] - 1):  # needs no array of every row by every class
            index += cumulative[..., k] <= level
        return index
    return np.sum(cumulative[..., :-1] <= np.expand_dims(level, -1), axis=-1)


def inverse_logit(x: Any) -> Any:
    """Return the logistic function of a node as a node, and of an array as an array."""
    return m.sigmoid(x) if isinstance(x, Node) else m.sigmoid.function(x)
