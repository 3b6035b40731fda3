"""A result's variables, with a name for each of their elements."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from ppmh.sampling.results import SAMPLE_DIMS


def variables(result: Any, group: str = "posterior") -> dict[str, Any]:
    """Return a group's labelled arrays by name, with chain and draw as their first axes."""
    data: Any = getattr(result, group, result if group == "posterior" else None)
    if not hasattr(data, "data_vars"):
        raise ValueError(
            f"This {type(result).__name__} has no group {group!r}. Pass a result of pm.sample, "
            "and one of its groups."
        )
    found = {
        str(name): array.transpose(*SAMPLE_DIMS, ...)
        for name, array in data.data_vars.items()
        if set(SAMPLE_DIMS) <= set(array.dims)
    }
    if not found:
        raise ValueError(f"The group {group!r} holds no draws. Choose one that does.")
    return found


def element_names(name: str, array: Any) -> Iterator[str]:
    """Name a variable's elements in C order, as ArviZ's summary does: `beta[north, 0]`."""
    if array.ndim == len(SAMPLE_DIMS):
        return iter([name])
    labels = (map(str, array[dim].to_index()) for dim in array.dims[len(SAMPLE_DIMS) :])
    return (f"{name}[{', '.join(label)}]" for label in itertools.product(*labels))


def wanted_names(var_names: str | Sequence[str] | None, available: dict[str, Any]) -> list[str]:
    """Return `var_names` as a list without repeats; None means every variable."""
    if var_names is None:
        return list(available)
    if not (names := [var_names] if isinstance(var_names, str) else list(var_names)):
        raise ValueError(f"`var_names` is empty. Choose from {list(available)!r:.200}.")
    return list(dict.fromkeys(names))


def unknown_name(name: Any, available: dict[str, Any]) -> ValueError:
    return ValueError(f"There are no draws of {name!r}. Choose from {list(available)!r:.200}.")
