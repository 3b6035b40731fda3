"""Densities and tails of unnamed distributions, named variables and expressions of one."""

from collections.abc import Callable, Sequence
from typing import Any

from ppmh.distributions import Distribution, functions
from ppmh.distributions.mapped import derived
from ppmh.graph import Node, as_node, inputs_of, toposort
from ppmh.graph.elementwise import NAMED
from ppmh.graph.lengths import can_change
from ppmh.graph.replay import follows_lengths
from ppmh.model.variables import variable_of


def distribution_for(rv: Any) -> Distribution:
    """Return the distribution of a variable, or of an expression's last declared variable."""
    while isinstance(rv, Node) and rv.op is NAMED:
        (rv,) = rv.inputs
    if not isinstance(rv, Node):
        return rv
    found = [variable for node in inputs_of([rv]) if (variable := variable_of(node))]
    parents = set(toposort(node for variable in found for node in variable.dist.nodes()))
    last = [variable for variable in found if variable.node not in parents]
    if len(last) != 1:
        raise TypeError(
            f"{rv!r} depends on the variables {[variable.node for variable in last]}. A density "
            "needs a distribution, a variable, or a monotone expression of one variable."
        )
    return derived(rv, {last[0].node: last[0].dist})


@follows_lengths
def _measured(
    function: Callable[..., Node], dist: Distribution, parameters: Sequence[Any], value: Any
) -> Node:
    present = dict(zip(dist.nodes(), map(as_node, parameters), strict=True))
    changed = dist.map(present.__getitem__)
    if can_change(dist.written_shape) or can_change([*dist.nodes()]):
        changed.declared_shape = None  # the parameters and the value now give the shape
    return function(changed, value)


def _measure(function: Callable[..., Node], rv: Any, value: Any) -> Node:
    dist = distribution_for(rv)
    if not isinstance(dist, Distribution) or not can_change([value, *dist.nodes()]):
        return function(dist, value)
    return _measured(function, dist, [*dist.nodes()], value)


def logp(rv: Any, value: Any) -> Node:
    """Return the log-density at `value`, as an expression."""
    return _measure(functions.logp, rv, value)


def logcdf(rv: Any, value: Any) -> Node:
    """Return log P(X ≤ value), as an expression."""
    return _measure(functions.logcdf, rv, value)


def logccdf(rv: Any, value: Any) -> Node:
    """Return log P(X > value), as an expression."""
    return _measure(functions.logccdf, rv, value)


def icdf(rv: Any, value: Any) -> Node:
    """Return the quantile for the probability `value`, as an expression."""
    return _measure(functions.icdf, rv, value)
