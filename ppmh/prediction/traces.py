"""Reading draws from inference data, a dataset or a list of points."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ppmh.graph import FLOAT, Array, Node, Shape, as_array
from ppmh.model import Model
from ppmh.results.inference_data import SAMPLE_DIMS, dataset, group_of


def picked(array: Array, places: Sequence[Array], fill: Any) -> Array:
    """Index an array's last axes by places, with `fill` where a place is -1."""
    for axis, index in enumerate(places, array.ndim - len(places)):
        if (index < 0).any():
            blank = np.full((*array.shape[:axis], 1, *array.shape[axis + 1 :]), fill)
            array = np.concatenate([array, blank], axis)
        array = array.take(index, axis)
    return array


def _kind(labels: Array) -> str:
    return {"i": "f", "u": "f", "U": "O", "T": "O"}.get(labels.dtype.kind, labels.dtype.kind)


class Axis:
    """For each present label of an axis, its place among the fitted ones, or -1 if it is new."""

    def __init__(self, dim: str | None, now: Array, then: Array) -> None:
        self.dim, self.now, self.then = dim, now, then
        self.is_unchanged = _kind(now) == _kind(then) and np.array_equal(now, then)
        self.places = np.arange(len(now)) if self.is_unchanged else self._matched()
        self.has_new = not self.is_unchanged and bool((self.places < 0).any())

    def _matched(self) -> Array:
        import pandas as pd

        now, then = self.now, self.then
        if _kind(now) != _kind(then):  # one new name among numbers makes strings of them all
            now, then = now.astype(str), then.astype(str)
        elif now.dtype.kind == then.dtype.kind == "f":  # a longer grid may round differently
            now, then = np.char.mod("%.14g", now), np.char.mod("%.14g", then)
        if not (index := pd.Index(then)).is_unique:
            raise ValueError(f"The trace repeats labels of {self.dim!r}. Give each place its own.")
        return index.get_indexer(now)

    @property
    def has_lost(self) -> bool:
        return bool((self.places >= 0).sum() < len(self.then))

    @property
    def is_in_place(self) -> bool:
        """Whether the axis was at most cut or extended at its end."""
        shared = min(len(self.now), len(self.then))
        return np.array_equal(self.places[:shared], np.arange(shared))

    @property
    def is_named(self) -> bool:
        """Whether the fitted labels say more than the positions do."""
        return _kind(self.then) != "f" or not np.array_equal(self.then, np.arange(len(self.then)))

    @property
    def is_of_another_kind(self) -> bool:
        return _kind(self.now) != _kind(self.then) and bool((self.places < 0).all())

    def continued(self) -> tuple[Array, Array]:
        """Return places for all fitted times and then the new, and the present times among them."""
        new, last = np.flatnonzero(self.places < 0), len(self.then) - 1
        if len(new) and (new[0] + len(new) < len(self.now) or self.places[new[0] - 1] != last):
            new = new[np.argsort(self.now[new])]
            if not self._follows(self.now[new[0]]):
                raise ValueError(
                    f"A series can only go on from its fitted end, {self.then[-1]}, but "
                    f"{self.dim!r} has the new label {self.now[new[0]]}. List the fitted times, "
                    "and then every later one."
                )
        times = self.places.copy()
        times[new] = last + 1 + np.arange(len(new))
        return np.r_[np.arange(last + 1), np.full(len(new), -1)], times

    def _follows(self, label: Any) -> bool:
        """Return whether a label is the next after the fitted end, judging by their spacing."""
        if _kind(self.now) != _kind(self.then) or _kind(self.now) == "O" or len(self.then) < 2:
            return False
        spacing, end = np.diff(self.then), self.then[-1]
        is_rising = (self.then[1:] > self.then[:-1]).all()
        return bool(is_rising and label > end and 2 * (label - end) < 3 * spacing.max())


class Trace:
    """Draws by name, as rows."""

    def __init__(self, source: Any, sample_dims: Sequence[str] | None, model: Model) -> None:
        import xarray as xr

        self.source, self.model, self.declared_dims = source, model, model.named_vars_to_dims
        self.dims = (
            (sample_dims,) if isinstance(sample_dims, str) else tuple(sample_dims or SAMPLE_DIMS)
        )
        points = [source] if isinstance(source, dict) else source
        if isinstance(points, list) and points and all(isinstance(x, Mapping) for x in points):
            columns = {name: as_array([[point[name] for point in points]]) for name in points[0]}
            draws = dataset(columns)
        elif (draws := group_of(source, "posterior")) is None:
            draws = source.to_dataset() if isinstance(source, xr.DataTree) else source
        if not isinstance(draws, xr.Dataset) or not draws.data_vars:
            raise TypeError(
                f"Found no posterior in this {type(source).__name__}. Give the result of "
                "pm.sample, one of its groups such as idata.prior, or a list of points."
            )
        if any(dim not in draws.dims for dim in self.dims):
            raise ValueError(
                f"The trace has the dimensions {list(draws.dims)}, not {list(self.dims)}. Name "
                "those that run over draws with `sample_dims`."
            )
        self.draws = draws
        self.shape = tuple(draws.sizes[dim] for dim in self.dims)
        self.rows = math.prod(self.shape)

    def __contains__(self, node: Node) -> bool:
        return node.name in self.draws.data_vars

    def _own_dims(self, name: str, stored: Any) -> list[Any]:
        own = [dim for dim in stored.dims if dim not in self.dims]
        declared = self.declared_dims.get(name, ())
        return list(declared) if set(declared) == set(own) else own  # a trace may be transposed

    def __getitem__(self, node: Node) -> Array:
        stored = self.draws.variables[node.name]
        own = self._own_dims(str(node.name), stored)
        if stored.dims != (*self.dims, *own):
            sizes = self.draws.sizes
            stored = stored.set_dims({dim: sizes[dim] for dim in (*self.dims, *own)})
        values = stored.values.reshape(self.rows, *stored.shape[len(self.dims) :])
        if node.dtype != FLOAT and values.dtype.kind == "f" and (values != np.rint(values)).any():
            raise ValueError(f"{node!r} is an integer in the model, but not in the trace.")
        return values.astype(node.dtype, copy=False)

    def _group(self, name: str) -> Mapping[str, Any]:
        group = group_of(self.source, name)
        return {} if group is None else group.variables

    @functools.cached_property
    def observed(self) -> Mapping[str, Any]:
        """The observations that were fitted, if the source records them."""
        return self._group("observed_data")

    @functools.cached_property
    def constant(self) -> Mapping[str, Any]:
        """The other `Data` of the fit, if the source records it."""
        return self._group("constant_data")

    @functools.cached_property
    def changed_data(self) -> set[Node]:
        """The model's `Data` that the trace records with other values or lengths."""
        return {
            node
            for node in self.model.data_vars
            if (then := self.constant.get(str(node.name))) is not None
            and not np.array_equal(then.values, node.attr.default, equal_nan=True)
        }

    @functools.cached_property
    def revised_data(self) -> set[Node]:
        """The `Data` that has changed under a fitted label, and not only gained or lost labels."""
        revised = set()
        for node in self.changed_data:
            now, then = node.attr.default, self.constant[str(node.name)].values
            places = [axis.places for axis in self.axes(node, then.shape, now.shape)]
            shared = picked(np.ones(then.shape, bool), places, False)
            if now.ndim != then.ndim or not np.array_equal(
                picked(then, places, 0)[shared], now[shared], equal_nan=True
            ):
                revised.add(node)
        return revised

    def labels(self, dim: str) -> Array | None:
        """Return the labels that a dimension had in the fit."""
        if dim in self.draws.variables:
            return self.draws.variables[dim].values
        then = self.observed.get(dim, self.constant.get(dim))
        return None if then is None else then.values

    def axes(self, node: Node, fitted: Shape, present: Shape) -> list[Axis]:
        """Match each axis by its labels where model and trace both have them, else by position."""
        if len(fitted) != len(present):
            return []
        name, axes = str(node.name), []
        dims = old_dims = self.declared_dims.get(name) or [None] * len(present)
        if node in self:
            old_dims = self._own_dims(name, self.draws.variables[name])
        for dim, old, was, length in zip(dims, old_dims, fitted, present, strict=True):
            now = self.model.coords.get(str(dim))
            then = None if now is None or f"{name}_dim_" in str(old) else self.labels(str(old))
            if now is None or then is None or (len(now), len(then)) != (length, was):
                axes.append(Axis(dim, np.arange(length), np.arange(was)))
            else:
                axes.append(Axis(dim, now.array, then))
        return axes

    def unflattened(self, arrays: Mapping[str, Array]) -> dict[str, Array]:
        """Give rows the trace's leading axes."""
        return {name: x.reshape(self.shape + x.shape[1:]) for name, x in arrays.items()}

    def labelled(self, arrays: Mapping[str, Array]) -> Any:
        """Return rows as a dataset, with the trace's labels for chains and draws."""
        own = {dim: self.draws.indexes[dim] for dim in self.dims if dim in self.draws.indexes}
        return dataset(
            self.unflattened(arrays), self.dims, self.declared_dims, self.model.coords | own
        )
