"""Named dimensions: their lengths, which may change, and their labels."""

import collections
import datetime
import numbers
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from ppmh.graph import INT, Array, Node, Shape, as_node
from ppmh.graph.lengths import can_change
from ppmh.graph.node import INPUT, changeable
from ppmh.graph.replay import present_shape

RESERVED = ("chain", "draw")
Dims = tuple[str | None, ...]


def check_label(kind: str, name: Any) -> None:
    """Raise unless results can hold a variable or dimension of this name."""
    if not isinstance(name, str):
        raise TypeError(f"The name of a {kind} must be a string, not {name!r}.")
    if not name or name in RESERVED or "/" in name:
        raise ValueError(
            f"{name!r} cannot name a {kind}: results need a name that is not empty, "
            "'chain' or 'draw', and has no '/'."
        )


def as_dims(dims: Any) -> Dims:
    """Return one name or a sequence of names as a tuple. None leaves an axis unnamed."""
    names = (dims,) if isinstance(dims, str) else dims
    if not isinstance(names, Sequence):
        raise TypeError(f"`dims` is {dims!r}. Give a name, or a tuple with one name per axis.")
    for name in names:
        if name is not None:
            check_label("dimension", name)
            if names.count(name) > 1:
                raise ValueError(f"`dims` repeats {name!r}. Give each axis its own dimension.")
    return tuple(names)


class Labels(tuple):
    """A dimension's labels, as PyMC's tuple. `array` holds the same in their own dtype."""

    array: Any
    indexed: Any = None  # xarray's index of them, once a result has needed it

    @classmethod
    def of(cls, dim: str, values: Any) -> Self:
        """Copy labels from any container."""
        if isinstance(values, str | set) or not np.iterable(values):
            raise TypeError(f"The labels of {dim!r} are {values!r:.80}. Give a list or an array.")
        items: Any = values if hasattr(values, "__array__") else list(values)
        array = np.array(items, object if isinstance(items, list) else None)
        if array.ndim != 1 or (array.dtype == object and any(map(np.ndim, array[:1]))):
            raise ValueError(f"The labels of {dim!r} are not a flat list. Join each into a string.")
        if (place := _first_gap(array)) is not None:
            raise ValueError(
                f"Label {place} of {dim!r} is {array[place]}, which names nothing. Drop that row, "
                "or give it a label such as 'unknown'."
            )
        array = label_array(items)
        labels = cls(array if array.dtype.kind in "mM" else array.tolist())
        if len(set(labels)) < len(labels):
            ((label, count),) = collections.Counter(labels).most_common(1)
            raise ValueError(
                f"The labels of {dim!r} repeat: {label!r} stands {count} times. For one element "
                "per distinct label, use `labels, codes = np.unique(column, return_inverse=True)` "
                f"and index by the codes. For one per row, number them: range({len(labels)})."
            )
        labels.array = array
        return labels


def _first_gap(array: Array) -> np.integer | None:
    if array.dtype == object:
        import pandas as pd

        return next(iter(np.flatnonzero(pd.isna(array))), None)
    return next(iter(np.flatnonzero(array != array)), None)


def label_array(items: Any) -> Array:
    """Return a copy of a list, array or index of labels, as results hold them."""
    if getattr(getattr(items, "dtype", None), "tz", None) is not None:
        items = items.to_numpy("datetime64[ns]")  # as UTC, since netCDF has no time zones
    array = np.array(items, object if isinstance(items, list) else None)
    return _storable(array.tolist()) if array.dtype == object else array


def _storable(labels: list[Any]) -> Any:
    """Return labels as numbers, times or else strings, which is what netCDF can hold."""
    if all(isinstance(label, numbers.Real | np.bool_) for label in labels):
        return np.array(labels)
    if all(isinstance(label, datetime.date | np.datetime64) for label in labels):
        import pandas as pd

        return pd.to_datetime(labels, utc=True).tz_localize(None).to_numpy()
    return np.array([str(label) for label in labels])


class Dimensions(dict[str, Node]):
    """Each dimension's length as an expression, under its name. `labels` holds the coords."""

    def __init__(self) -> None:
        self.labels: dict[str, Labels | None] = {}
        self.axes: set[str] = set()  # every axis's name in results, such as `x_dim_0`

    def __call__(self, dims: Any) -> tuple[int | None, ...]:
        """Return the present lengths, with None for dimensions that are not declared."""
        return tuple(
            present_shape(self[dim])[0] if dim and dim in self else None for dim in as_dims(dims)
        )

    def add(self, dim: str, labels: Labels | None, length: Any) -> None:
        """Add a dimension. Adding one again is allowed if nothing about it changes."""
        if labels is None and length is None:
            raise ValueError(f"The dimension {dim!r} needs labels or a `length`.")
        size = len(labels or ()) if length is None else present_shape(length)[0]
        if size < 0 or (labels is not None and len(labels) != size):
            raise ValueError(f"The dimension {dim!r} cannot have length {size}. Check `length`.")
        old = self.labels.get(dim)
        differs = (
            labels is not None and old is not None and list(map(str, old)) != [*map(str, labels)]
        )
        if differs or self(dim)[0] not in (None, size):
            raise ValueError(
                f"The dimension {dim!r} is already declared, with other labels or another "
                "length. To change it, use pm.set_data(..., coords=) or model.set_dim."
            )
        self.declare(dim, size, old if labels is None else labels)
        if labels is None and old is None and can_change(length):
            self[dim] = as_node(length)

    def declare(self, dim: str, length: int, labels: Labels | None = None) -> None:
        """Set a dimension's length and labels."""
        if dim not in self or self[dim].op is not INPUT or self[dim].name != dim:
            self[dim] = changeable(dim, np.array(length, INT))
        self[dim].attr.default = np.array(length, INT)
        self.labels[dim] = labels

    def adopt(self, node: Node, dims: Dims, axes: Sequence[str]) -> None:
        """Let the dimensions that are not declared have the lengths of a node's axes."""
        self.axes.update(axes)
        for dim, length in zip(dims, node.shape, strict=True):
            if dim is not None and dim not in self:
                self.declare(dim, present_shape(length)[0])
                if can_change(node) and node.attr.default is None:
                    self[dim] = as_node(length)

    def check(self, name: str, dims: Dims, shape: Shape) -> None:
        """Raise unless the dimensions have the lengths of a variable's axes."""
        if len(dims) != len(shape):
            raise ValueError(
                f"{name!r} has shape {shape}, but dims={dims}. Give one dimension per axis."
            )
        for dim, known, length in zip(dims, self(dims), shape, strict=True):
            if known not in (None, length):
                raise ValueError(
                    f"{name!r} has length {length} along {dim!r}, but that dimension has length "
                    f"{known}. Make them agree; pm.set_data takes new labels as `coords=`."
                )
