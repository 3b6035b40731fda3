"""Draws as the installed ArviZ's inference data."""

import datetime
import functools
import importlib.metadata
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ppmh.graph import Array
from ppmh.model import Model
from ppmh.model.target import Target

SAMPLE_DIMS = ("chain", "draw")


@functools.cache
def _version(package: str) -> str:
    return importlib.metadata.version(package)


def dataset(
    arrays: Mapping[str, Array],
    leading: Sequence[str] = SAMPLE_DIMS,
    dims: Mapping[str, Sequence[str]] | None = None,
    coords: Mapping[str, Any] | None = None,
    **attrs: Any,
) -> Any:
    """Label arrays without copying them. Axes without a name get ArviZ's `x_dim_0`."""
    import xarray as xr

    variables, labels = {}, {}
    for name, array in arrays.items():
        named = (dims or {}).get(name) or [None] * (array.ndim - len(leading))
        own = [dim or f"{name}_dim_{i}" for i, dim in enumerate(named)]
        variables[name] = ((*leading, *own), array)
        for dim, length in zip((*leading, *own), array.shape, strict=True):
            given = (coords or {}).get(dim)
            labels[dim] = np.arange(length) if given is None else getattr(given, "array", given)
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
    if _version("arviz").startswith("0."):
        import arviz

        return arviz.InferenceData(**groups)
    import xarray as xr

    return xr.DataTree.from_dict(dict(groups))


def data_groups(model: Model, target: Target) -> dict[str, Any]:
    """Return the groups `observed_data` and, if the model has other `Data`, `constant_data`."""
    observations = {variable.observed for variable in model.variables.values()}
    constant = {str(x.name): x.attr.default for x in model.data_vars if x not in observations}
    groups = {"observed_data": target.observed} | ({"constant_data": constant} if constant else {})
    return {
        group: dataset(
            {name: np.array(value, ndmin=1) for name, value in arrays.items()},
            (),
            model.named_vars_to_dims,
            model.coords,
        )
        for group, arrays in groups.items()
    }
