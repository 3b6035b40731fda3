"""Densities, tails and draws of unnamed distributions."""

import operator
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from ppmh import math as m
from ppmh.distributions.arguments import check_component
from ppmh.distributions.base import Distribution
from ppmh.distributions.custom import CustomDist
from ppmh.graph import FLOAT, Array, Node, as_node, toposort
from ppmh.graph.control import LOOP

_BUILT_IN: WeakValueDictionary[int, Node] = WeakValueDictionary()


def has_users_density(dist: Distribution) -> bool:
    """Return whether the user wrote any of a distribution's formulas."""
    if isinstance(dist, CustomDist):
        is_users = bool(dist.functions["logp"] or dist.functions["logcdf"])
    else:
        is_users = not type(dist).__module__.startswith("ppmh.")
    return is_users or any(map(has_users_density, dist.components()))


def is_built_in(node: Node) -> bool:
    """Return whether `logp`, `logcdf` or `logccdf` made a node, with none of the user's code."""
    return id(node) in _BUILT_IN


def _noted(rv: Distribution, log: Node) -> Node:
    if not has_users_density(rv):
        _BUILT_IN[id(log)] = log
    return log


def _checked(function: str, dist: Any) -> Distribution:
    check_component(function, dist, Distribution)
    dist.check_parameters()
    return dist


def logp(rv: Distribution, value: Any) -> Node:
    """Return the log-density at `value`, as an expression."""
    is_censored = _checked("logp", rv).censoring_limits()
    return _noted(rv, rv.logp(rv.onto_limits(as_node(value)) if is_censored else value))


def logcdf(rv: Distribution, value: Any) -> Node:
    """Return log P(X ≤ value), as an expression."""
    return _noted(rv, _checked("logcdf", rv).logcdf(value))


def logccdf(rv: Distribution, value: Any) -> Node:
    """Return log P(X > value), as an expression."""
    return _noted(rv, _checked("logccdf", rv).logccdf(value))


def icdf(rv: Distribution, value: Any) -> Node:
    """Return the quantile for the probability `value`, as an expression."""
    p = as_node(value)
    quantile = _checked("icdf", rv).quantile(m.log(p), m.log1p(-p))
    if rv.dtype == FLOAT and not rv.has_atoms and any(x.op is LOOP for x in toposort([quantile])):
        quantile = _with_slope(rv, m.stop_gradient(quantile), p)
    quantile = m.clip(quantile, *(getattr(rv.support, end, None) for end in ("lower", "upper")))
    return m.where((p >= 0) & (p <= 1) & rv.valid(), quantile, np.nan)


def _with_slope(rv: Distribution, x: Node, p: Node) -> Node:
    """Bisection has no gradient. Add zero, with the slope that keeps P(X ≤ x) equal to p."""
    excess = m.where(p < 0.5, p - m.exp(rv.logcdf(x)), m.exp(rv.logccdf(x)) - (1 - p))
    zero = (excess - m.stop_gradient(excess)) * m.stop_gradient(m.exp(-rv.logp(x)))
    return x + m.where(m.isfinite(zero), zero, 0.0)


def draw(vars: Any, draws: int = 1, random_seed: Any = None) -> Array | list[Any]:
    """Draw from a distribution, or from each in a list. One draw has no leading axis."""
    if operator.index(draws) < 1:
        raise ValueError(f"draws must be at least 1, not {draws}.")
    rng = np.random.default_rng(random_seed)
    if isinstance(vars, list | tuple):
        return [draw(dist, draws, rng) for dist in vars]
    check_component("draw", vars, Distribution)
    known = _checked("draw", vars.map(lambda node: as_node(node.eval())))
    drawn = known.draw_many(rng, draws, {})
    return drawn[0] if draws == 1 else drawn
