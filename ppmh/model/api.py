"""What a user calls inside `with model:`."""

from collections.abc import Mapping
from typing import Any

from ppmh import advice
from ppmh.graph import Node
from ppmh.model.data_changes import change
from ppmh.model.dims import Labels, as_dims
from ppmh.model.labels import axes_of
from ppmh.model.model import Model, modelcontext


def Deterministic(name: str, var: Any, model: Model | None = None, dims: Any = None) -> Node:
    """Name an expression, so that results hold its value at every draw."""
    return modelcontext(model).add_deterministic(name, var, dims)


def Potential(name: str, var: Any, model: Model | None = None, dims: Any = None) -> Node:
    """Add the sum of an expression to the model's log-density."""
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
    supplies their names and labels.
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
    """Replace the values of `Data`, by name. A labelled dimension that changes needs `coords`."""
    if not isinstance(new_data, Mapping):
        raise TypeError(f'set_data takes a dict, such as {{"x": values}}, not {new_data!r:.60}.')
    change(modelcontext(model), new_data, coords or {}, {})


def model_to_graphviz(model: Model | None = None, **options: Any) -> Any:
    """Return a `graphviz.Digraph` of the model; see `Model.to_graphviz`."""
    return modelcontext(model).to_graphviz(**options)
