"""A result's variables, with a name for each of their elements."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ppmh._validation import listed_names
from ppmh.graph import Array
from ppmh.results.inference_data import SAMPLE_DIMS


def variables(result: Any, group: str = "posterior") -> dict[str, Any]:
    """Return a group's labelled arrays by name, with chain and draw as their first axes."""
    data: Any = getattr(result, group, result if group == "posterior" else None)
    if not getattr(data, "data_vars", None):
        raise ValueError(
            f"This {type(result).__name__} has no group {group!r}. Pass a result of pm.sample, or "
            "one group of any result, such as result.prior."
        )
    found = {}
    for name, array in data.data_vars.items():
        if "chain" in array.coords and not array["chain"].ndim:  # after .sel(chain=0)
            array = array.expand_dims("chain")
        if set(SAMPLE_DIMS) <= set(array.dims):
            found[str(name)] = array.transpose(*SAMPLE_DIMS, ...)
    if not found:
        raise ValueError(
            f"None of {list(data.data_vars)!r:.200} has the dimensions chain and draw. Choose a "
            "group of draws, or use az.extract(..., combined=False)."
        )
    return found


def element_names(name: str, axes: Sequence[Iterable[Any]]) -> Iterator[str]:
    """Name elements in C order from each axis's labels, as ArviZ does: `beta[north, 0]`."""
    if not axes:
        return iter([name])
    return (f"{name}[{', '.join(x)}]" for x in itertools.product(*(map(str, x) for x in axes)))


def _names(name: str, array: Any) -> Iterator[str]:
    return element_names(name, [array[dim].to_index() for dim in array.dims[len(SAMPLE_DIMS) :]])


class Columns(NamedTuple):
    """Some elements' names, and their draws shaped (chain, draw, ...)."""

    names: Iterator[str]
    values: Array


def _named(name: str, available: dict[str, Any]) -> Columns:
    if name in available:
        return Columns(_names(name, available[name]), available[name].values)
    for whole, array in available.items():
        if name.startswith(whole + "["):
            indices = np.ndindex(array.shape[len(SAMPLE_DIMS) :])
            for element, index in zip(_names(whole, array), indices, strict=True):
                if element == name:
                    return Columns(iter([name]), array.values[:, :, *index])
    raise ValueError(f"There are no draws of {name!r}. Choose from {list(available)!r:.200}.")


def chosen_columns(available: dict[str, Any], var_names: Any) -> list[Columns]:
    """Return the draws of each variable or element that is named; None means every variable."""
    names = list(available) if var_names is None else listed_names(var_names)
    if not names:
        raise ValueError(f"`var_names` is empty. Choose from {list(available)!r:.200}.")
    return [_named(name, available) for name in names]
