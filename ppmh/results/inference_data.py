"""Draws as the installed ArviZ's inference data."""

import datetime
import functools
import importlib.metadata
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ppmh._errors import warn
from ppmh.graph import Array
from ppmh.model.base import BaseModel
from ppmh.model.dims import Labels
from ppmh.model.imputation import selection
from ppmh.target.target import Target

SAMPLE_DIMS = ("chain", "draw")


@functools.cache
def _has_old_arviz() -> bool:
    return importlib.metadata.version("arviz").startswith("0.")


def _index(dim: str, labels: Any) -> tuple[Any, Any]:
    """Return xarray's index and variable for some labels."""
    import xarray as xr

    coordinates = xr.Coordinates({dim: labels})
    return coordinates.xindexes[dim], coordinates.variables[dim]


@functools.lru_cache(maxsize=128)
def _numbered(dim: str, length: int) -> tuple[Any, Any]:
    return _index(dim, np.arange(length))


def _indexed(dim: str, length: int, labels: Any) -> tuple[Any, Any]:
    # Building indexes is most of the cost of a dataset, and they are immutable, so they are kept.
    if labels is None:
        return _numbered(dim, length)
    if not isinstance(labels, Labels):
        return _index(dim, labels)
    if labels.indexed is None:
        labels.indexed = _index(dim, labels.array)
    return labels.indexed


def dataset(
    arrays: Mapping[str, Array],
    leading: Sequence[str] = SAMPLE_DIMS,
    dims: Mapping[str, Sequence[str | None]] | None = None,
    coords: Mapping[str, Any] | None = None,
    **attrs: Any,
) -> Any:
    """Label arrays without copying them. Axes without a name get ArviZ's `x_dim_0`."""
    import xarray as xr

    variables = {}
    lengths: dict[str, int] = {}
    for name, array in arrays.items():
        named = (dims or {}).get(name) or [None] * (array.ndim - len(leading))
        axes = (*leading, *(dim or f"{name}_dim_{i}" for i, dim in enumerate(named)))
        axes = axes[: array.ndim]  # a density has no axes within one event
        variables[name] = xr.Variable(axes, array)
        lengths.update(zip(axes, array.shape, strict=True))
    pairs = {dim: _indexed(dim, n, (coords or {}).get(dim)) for dim, n in lengths.items()}
    labels = xr.Coordinates(
        {dim: variable for dim, (_, variable) in pairs.items()},
        {dim: index for dim, (index, _) in pairs.items()},
    )
    attrs |= {
        "created_at": datetime.datetime.now(datetime.UTC).isoformat(),
        "inference_library": "ppmh",
        "inference_library_version": sys.modules["ppmh"].__version__,
    }
    return xr.Dataset(
        variables, labels, attrs | {"sample_dims": list(leading)} if leading else attrs
    )


def inference_data(groups: Mapping[str, Any]) -> Any:
    """Return a `DataTree` under ArviZ 1.x, and an `InferenceData` under 0.23."""
    if _has_old_arviz():
        import arviz

        return arviz.InferenceData(**groups)
    import xarray as xr

    tree = xr.DataTree()  # `from_dict` and the constructor would copy and align each group twice
    tree.children = {name: xr.DataTree(group) for name, group in groups.items()}
    return tree


def _group_names(result: Any) -> list[str] | None:
    import xarray as xr

    if isinstance(result, xr.DataTree):
        return list(result.children)
    return result.groups() if type(result).__name__ == "InferenceData" else None


def group_of(result: Any, name: str) -> Any:
    """Return a group of either kind of inference data as a dataset, or None without one."""
    if name not in (_group_names(result) or ()):
        return None
    return result[name].to_dataset() if hasattr(result, "children") else result[name]


def extended(
    result: Any, groups: Mapping[str, Any], extras: Mapping[str, Any] | None = None
) -> Any:
    """Put groups into inference data, and the `extras` that it lacks, and return it."""
    import xarray as xr

    present = _group_names(result)
    if present is None or (isinstance(result, xr.DataTree) and result.has_data):
        raise TypeError(
            f"Cannot add groups to this {type(result).__name__}. Give the whole result of "
            "pm.sample, or extend_inferencedata=False."
        )
    if replaced := [name for name in groups if name in present]:
        warn(f"Replacing the groups {replaced} of the result.", UserWarning)
    lacking = {name: group for name, group in (extras or {}).items() if name not in present}
    if isinstance(result, xr.DataTree):
        for name, group in (*groups.items(), *lacking.items()):
            result[name] = xr.DataTree(group)
    else:
        result.extend(inference_data({**groups, **lacking}), join="right")
    return result


def data_groups(model: BaseModel, target: Target | None = None) -> dict[str, Any]:
    """Return the groups `observed_data` and, if the model has other `Data`, `constant_data`."""
    observed = _observations(model) if target is None else target.observed
    groups = {"observed_data": {name: np.array(x, ndmin=1) for name, x in observed.items()}}
    observations = {variable.observed for variable in model.declared.values()}
    if constant := [node for node in model.data_vars if node not in observations]:
        groups["constant_data"] = {str(node.name): node.get_value() for node in constant}
    if target is None:  # data that a prediction does not use may not have been resized
        groups = {name: _fitting(model, arrays) for name, arrays in groups.items()}
    return {
        name: dataset(arrays, (), model.named_vars_to_dims, model.coords)
        for name, arrays in groups.items()
    }


def _observations(model: BaseModel) -> dict[str, Array]:
    return {
        each.name: each.observed.eval()[... if each.whole is None else selection(each)]
        for each in model.variables.values()
        if each.observed is not None
    }


def _fitting(model: BaseModel, arrays: dict[str, Array]) -> dict[str, Array]:
    def fits(name: str) -> bool:
        lengths = model.dim_lengths(model.named_vars_to_dims.get(name, ()))
        pairs = zip(lengths, arrays[name].shape, strict=False)
        return all(wanted in (None, length) for wanted, length in pairs)

    return {name: array for name, array in arrays.items() if fits(name)}
