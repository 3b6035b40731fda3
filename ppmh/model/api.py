"""The functions that users call on a model and on its variables."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ppmh import advice
from ppmh.distributions import Distribution, functions
from ppmh.distributions.mapped import derived
from ppmh.graph import Node, as_node, inputs_of, toposort
from ppmh.graph.elementwise import NAMED
from ppmh.graph.lengths import can_change
from ppmh.graph.replay import follows_lengths
from ppmh.model.data_changes import change
from ppmh.model.dims import Labels, as_dims
from ppmh.model.labels import axes_of
from ppmh.model.model import Model, modelcontext
from ppmh.model.variables import variable_of


def Deterministic(name: str, var: Any, model: Model | None = None, dims: Any = None) -> Node:
    """Name an expression, so that results hold its value at every draw.

    Examples:
        >>> with pm.Model() as model:
        ...     variance = pm.Deterministic("variance", pm.HalfNormal("sigma") ** 2)
        >>> model.deterministics
        [variance]
    """
    return modelcontext(model).add_deterministic(name, var, dims)


def Potential(name: str, var: Any, model: Model | None = None, dims: Any = None) -> Node:
    """Add the sum of an expression to the model's log-density.

    Examples:
        >>> with pm.Model() as model:
        ...     penalty = pm.Potential("penalty", -abs(pm.Flat("x")))
        >>> model.point_logps({"x": 2})["penalty"]
        -2.0
    """
    return modelcontext(model).add_potential(name, var, dims)


def Data(
    name: str,
    value: Any,
    *,
    dims: Any = None,
    coords: Mapping[str, Any] | None = None,
    infer_dims_and_coords: bool = False,
    model: Model | None = None,
    **options: Any,
) -> Node:
    """Name a copy of some data, whose values and lengths `set_data` can change.

    `coords` declares dimensions. With `infer_dims_and_coords`, a pandas or xarray value
    supplies their names and labels. A value that carries the labels of `dims` is matched by them.

    Examples:
        >>> with pm.Model(coords={"site": ["north", "south"]}):
        ...     area = pm.Data("area", [5.0, 2.0], dims="site")
        >>> area.get_value()
        array([5., 2.])
    """
    advice.reject_options("Data", options)
    model = modelcontext(model)
    model.add_coords(coords or {})
    if infer_dims_and_coords and (axes := axes_of(value)):
        dims = [own for own, _ in axes] if dims is None else as_dims(dims)
        by_name = dict(axes) if {own for own, _ in axes} == set(dims) else {}
        for dim, (_, index) in zip(dims, axes, strict=False):
            index = by_name.get(dim, index)
            if dim is None or index is None or dim in (coords or {}):
                continue
            if set(Labels.of(dim, index)) != set(model.coords.get(dim) or [None]):
                model.add_coord(dim, index)
    return model.add_data(name, value, dims)


def set_data(
    new_data: Mapping[str, Any],
    model: Model | None = None,
    *,
    coords: Mapping[str, Any] | None = None,
) -> None:
    """Replace the values of `Data`, by name. A labelled dimension that changes needs `coords`.

    Examples:
        >>> with pm.Model():
        ...     y = pm.Normal("y", pm.Data("x", [0.0, 1.0]))
        ...     pm.set_data({"x": [2.0, 3.0, 4.0]})
        >>> y.shape
        (3,)
    """
    if not isinstance(new_data, Mapping):
        raise TypeError(f'set_data takes a dict, such as {{"x": values}}, not {new_data!r:.60}.')
    change(modelcontext(model), new_data, coords or {}, {})


def model_to_graphviz(model: Model | None = None, **options: Any) -> Any:
    """Return a `graphviz.Digraph` of the model; see `Model.to_graphviz`."""
    return modelcontext(model).to_graphviz(**options)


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
