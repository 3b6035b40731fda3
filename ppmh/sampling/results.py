"""Draws as the installed ArviZ's inference data."""

import datetime
import functools
import importlib.metadata
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ppmh.graph import Array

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
        own = (dims or {}).get(name) or [
            f"{name}_dim_{i}" for i in range(array.ndim - len(leading))
        ]
        variables[name] = ((*leading, *own), array)
        for dim, length in zip((*leading, *own), array.shape, strict=True):
            labels[dim] = (coords or {}).get(dim, np.arange(length))
    attrs |= {
        "created_at": datetime.datetime.now(datetime.UTC).isoformat(),
        "inference_library": "ppmh",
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
