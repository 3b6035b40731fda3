"""Putting pandas and xarray values in the order of a variable's dimensions and labels."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ppmh.distributions import Distribution
from ppmh.graph import Array, Node
from ppmh.model.dims import Dims, Labels, as_dims, label_array

Coords = Mapping[str, Labels | None]
Axis = tuple[Any, Any]  # a name and a pandas index; either may be None


def axes_of(value: Any) -> list[Axis]:
    """Return the axes of a Series, DataFrame or DataArray, and none for anything else."""
    if hasattr(value, "indexes") and hasattr(value, "shape"):
        return [(dim, value.indexes.get(dim)) for dim in value.dims]
    return [(index.name, index) for index in value.axes] if hasattr(value, "iloc") else []


def _counts_rows(array: Array) -> bool:
    return array.dtype.kind in "iu" and np.array_equal(array, np.arange(len(array)))


def _places(axis: Axis, dim: str | None, coords: Coords) -> Array | None:
    """Return where each of an axis's labels stands in a dimension, with -1 for nowhere.

    Return None if the axis has no labels of that dimension.
    """
    (name, index), labels = axis, coords.get(dim or "")
    if index is None or not labels:
        return None
    import pandas as pd

    own = label_array(index)
    if name != dim and isinstance(index, pd.RangeIndex) and _counts_rows(own):
        return None
    places = pd.Index(labels.array).get_indexer(
        own.astype(str) if labels.array.dtype.kind == "U" else own
    )
    if name != dim and _counts_rows(labels.array) and not _is_permutation(places, labels):
        return None  # the row numbers that a filtered table keeps
    return places if (places >= 0).any() else None


def _is_permutation(places: Array, labels: Any) -> bool:
    return np.array_equal(np.sort(places), np.arange(len(labels)))


def _order(what: str, axis: Axis, dim: Any, coords: Coords) -> Array | None:
    """Return the indices that put an axis in a dimension's order, or None to leave it."""
    if (places := _places(axis, dim, coords)) is None:
        return None
    labels: Any = coords[dim]
    if not _is_permutation(places, labels):
        lacking = labels.array[np.setdiff1d(np.arange(len(labels)), places)]
        raise ValueError(
            f"The labels of {what} match those of {dim!r} only in part: it lacks "
            f"{lacking[:5].tolist()}, and has {list(axis[1][places < 0][:5])} besides, among "
            f"{len(places)} for {len(labels)}. To go by label, select each once with .loc, or "
            f"give {dim!r} these labels as `coords`. To go by position, use .to_numpy()."
        )
    if _counts_rows(places):
        return None
    if axis[0] != dim and _counts_rows(labels.array):
        raise ValueError(
            f"The index of {what} holds the numbers of {dim!r} in another order, which may be "
            f"labels or old row numbers. To go by label, use .rename_axis({dim!r}) or "
            ".sort_index(). To go by position, use .to_numpy()."
        )
    return np.argsort(places)


def _fit(axis: Axis, dim: str | None, coords: Coords) -> float:
    """Return how surely an axis lies along a dimension: 2 by name, else the share of labels."""
    if dim is not None and axis[0] == dim:
        return 2.0
    labels, places = coords.get(dim or ""), _places(axis, dim, coords)
    if not labels or places is None or len(places) != len(labels):
        return 0.0
    return float(np.mean(places >= 0))


def _slots(axes: list[Axis], dims: Dims, coords: Coords) -> list[int]:
    """Return each axis's place among `dims`. Those that nothing marks broadcast as in NumPy."""
    offset = len(dims) - len(axes)
    fits = [
        (_fit(axis, dim, coords), slot == number + offset, number, slot)
        for number, axis in enumerate(axes)
        for slot, dim in enumerate(dims)
    ]
    slots: dict[int, int] = {}
    for fit, _, number, slot in sorted(fits, reverse=True):
        if fit and number not in slots and slot not in slots.values():
            slots[number] = slot
    free = [slot for slot in range(len(dims)) if slot not in slots.values()][offset:]
    return [slots[number] if number in slots else free.pop(0) for number in range(len(axes))]


def aligned(what: str, value: Any, dims: Dims, coords: Coords, movable: bool = True) -> Any:
    """Return a labelled value so that it broadcasts to `dims`, and any other value as it is."""
    axes = axes_of(value)
    if not 0 < len(axes) <= len(dims):
        return value
    slots = _slots(axes, dims, coords)
    orders = [_order(what, x, dims[slot], coords) for x, slot in zip(axes, slots, strict=True)]
    # xarray wraps the result of `array * expression`, which was computed by position.
    is_expression = hasattr(value, "indexes") and isinstance(value.data, Node)
    in_place = slots == list(range(len(dims) - len(axes), len(dims)))
    if in_place and all(order is None for order in orders):
        is_matched = any(_fit(x, dims[slot], coords) for x, slot in zip(axes, slots, strict=True))
        return np.asarray(value) if is_matched and not is_expression else value
    if is_expression or not movable:
        raise ValueError(_out_of_order(what, dims))
    array = np.asarray(value)
    for number, order in enumerate(orders):
        array = array if order is None else array.take(order, number)
    absent = [slot - min(slots) for slot in range(min(slots), len(dims)) if slot not in slots]
    return np.expand_dims(array.transpose(np.argsort(slots)), tuple(absent))


def _out_of_order(what: str, dims: Any) -> str:
    return (
        f"The labels of {what} are not in the order of {dims!r}, and it cannot be reordered "
        "there. To go by label, put it in that order first, or declare it as pm.Data with `dims`. "
        "To go by position, use .to_numpy()."
    )


def _own_dims(axes: list[Axis], dims: Dims, coords: Coords) -> Dims:
    """Return the dimensions of a multivariate family's parameter, as far as its labels tell."""
    found = [dims[slot] for slot in _slots(axes, dims, coords)] if len(axes) <= len(dims) else []
    if found and all(_fit(x, dim, coords) for x, dim in zip(axes, found, strict=True)):
        places = list(map(dims.index, found))
        return dims[min(places) : max(places) + 1]
    best = [max((_fit(x, dim, coords), slot) for slot, dim in enumerate(dims)) for x in axes]
    marked = sorted(slot for fit, slot in best if fit)  # a covariance has one dimension twice
    return tuple(dims[marked.pop(0)] if fit else None for fit, _ in best)


def matched_arguments(
    family: Any, name: str, args: Sequence[Any], kwargs: Mapping[str, Any], coords: Coords
) -> tuple[Any, dict[str, Any]]:
    """Return a variable's arguments, with the labelled ones in the order of its `dims`."""
    if kwargs.get("dims") is None or not any(map(axes_of, (*args, *kwargs.values()))):
        return args, dict(kwargs)
    dims = as_dims(kwargs["dims"])
    is_scalar = family.event_shape is Distribution.event_shape

    def match(key: str, value: Any) -> Any:
        if key in ("observed", "initval"):
            own = dims
        elif is_scalar:
            own = dims + (None,) * getattr(family.parameters.get(key), "event_ndim", 0)
        else:
            own = _own_dims(axes_of(value), dims, coords)
        # A triangular factor in another order is no longer triangular.
        return aligned(f"`{key}` of {name!r}", value, own, coords, movable="chol" not in key)

    keys = list(inspect.signature(family.configure).parameters)[1:]
    positional = [match(keys[min(n, len(keys) - 1)], value) for n, value in enumerate(args)]
    return positional, {key: match(key, value) for key, value in kwargs.items()}


class Misordered(dict[str, str]):
    """The dimensions whose labels some value had in another order, when taken by position."""

    def note(self, coords: Coords, value: Any) -> None:
        """Look at a value that goes into an expression, where nothing matches its labels."""
        for axis in axes_of(value):
            for dim, labels in coords.items():
                if not labels or axis[1] is None or len(axis[1]) != len(labels):
                    continue
                is_label = axis[0] == dim or not _counts_rows(labels.array)
                places = _places(axis, dim, coords) if is_label else None
                if places is None or _counts_rows(places) or not _is_permutation(places, labels):
                    continue
                name = None if hasattr(value, "columns") else value.name
                self[dim] = f"a {type(value).__name__}" if name is None else repr(str(name))

    def check(self, name: str, dims: Dims) -> None:
        """Raise, once, if something along these dimensions could mix the two orders."""
        for dim in dims:
            if dim is not None and dim in self:
                raise ValueError(f"{name!r} is ambiguous. {_out_of_order(self.pop(dim), dim)}")
