"""What a user calls inside `with model:`."""

from collections.abc import Mapping
from typing import Any

from ppmh import advice
from ppmh.graph import Node
from ppmh.model.data_changes import change
from ppmh.model.dims import as_dims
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
    if infer_dims_and_coords:
        dims, coords = _own_labels(value, dims, coords or {})
    model.add_coords(coords or {})
    return model.add_data(name, value, dims)


def _own_labels(value: Any, dims: Any, coords: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    if hasattr(value, "indexes"):
        axes = [(dim, value.indexes.get(dim)) for dim in value.dims]
    else:
        axes = [(index.name, index) for index in getattr(value, "axes", ())]
    if not axes:
        return dims, dict(coords)
    names = [name for name, _ in axes] if dims is None else as_dims(dims)
    pairs = zip(names, axes, strict=False)
    found = {dim: index for dim, (_, index) in pairs if dim is not None and index is not None}
    return names, found | dict(coords)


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
