"""Replacing a model's data and labels: all of it, or none if some does not fit."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from ppmh.graph import Array, Node, as_array, as_node, inputs_of, placeholder
from ppmh.graph.lengths import can_change
from ppmh.model.base import BaseModel
from ppmh.model.dims import Labels
from ppmh.model.imputation import gaps_in
from ppmh.model.labels import Coords, Misordered, aligned, axes_of
from ppmh.model.resolver import Resolver

Sizes = Mapping[str, tuple[int, Labels | None]]


def change(
    model: BaseModel, data: Mapping[Any, Any], coords: Mapping[str, Any], lengths: Mapping[str, int]
) -> None:
    """Give `Data` new values, and dimensions new labels or lengths."""
    model.just_frozen.clear()  # lengths that were read to make the new values bind nothing
    labels = {dim: Labels.of(dim, values) for dim, values in coords.items()}
    arrays = dict(_replacement(model, *item, model.coords | labels) for item in data.items())
    sizes = _sizes(model, arrays, labels, lengths)
    old_arrays = {node: node.attr.default for node in arrays}
    old_sizes = {dim: (model.dim_lengths(dim)[0] or 0, model.coords[dim]) for dim in sizes}
    old_dimensions = dict(model.dim_lengths)
    try:
        _apply(model, arrays, sizes)
    except ValueError:
        _apply(model, old_arrays, old_sizes)
        model.dim_lengths.update(old_dimensions)
        raise


def _replacement(model: BaseModel, key: Any, value: Any, coords: Coords) -> tuple[Node, Array]:
    node = key if isinstance(key, Node) else model[key]
    if node not in model.data_vars:
        raise TypeError(
            f"{key!r} is not changeable. Declare it with pm.Data; this model's data are "
            f"{model.data_vars}."
        )
    dims = model.named_vars_to_dims.get(str(node.name), (None,) * node.ndim)
    if len(axes_of(value)) == len(dims):
        value = aligned(repr(node.name), value, dims, coords)
    if None in dims:  # an axis without a dimension cannot be matched
        misordered = Misordered()
        misordered.note(coords, value)
        misordered.check(str(node.name), tuple(coords))
    array = data_array(str(node.name), value)
    if array.ndim != node.ndim:
        raise ValueError(
            f"{node.name!r} has shape {node.shape}, and the new value has shape {array.shape}. "
            "Lengths can change, but the number of axes cannot."
        )
    with np.errstate(invalid="ignore"):
        same_kind = array.astype(node.dtype, copy=False)
    return node, same_kind if np.array_equal(same_kind, array, equal_nan=True) else array


def data_array(name: str, value: Any) -> Array:
    """Return a private copy of the value of some `Data`."""
    try:
        return as_array(value)
    except (TypeError, ValueError) as error:
        raise type(error)(f"Cannot use the value of {name!r}. {error}") from None


def _sizes(
    model: BaseModel,
    arrays: Mapping[Node, Array],
    labels: Mapping[str, Labels],
    given: Mapping[str, int],
) -> Sizes:
    """Return the new length and labels of every dimension that this change touches."""
    for dim in (*labels, *given):
        if dim not in model.coords:
            raise ValueError(
                f"The model has no dimension {dim!r}, only {list(model.coords)}. Declare it "
                "with model.add_coord."
            )
    claims = [(dim, len(values), "its labels") for dim, values in labels.items()]
    claims += [(dim, length, "set_dim") for dim, length in given.items()]
    for node, array in arrays.items():
        dims = model.named_vars_to_dims.get(str(node.name), ())
        claims += [(d, n, repr(node.name)) for d, n in zip(dims, array.shape, strict=False) if d]
    found: dict[str, tuple[int, str]] = {}
    for dim, length, source in claims:
        first, first_source = found.setdefault(dim, (length, source))
        if first != length:
            raise ValueError(
                f"The dimension {dim!r} gets length {first} from {first_source}, but {length} "
                f"from {source}. Make them agree."
            )
        if (old := labels.get(dim, model.coords[dim])) is not None and len(old) != length:
            raise ValueError(
                f"{source} changes the length of {dim!r} from {len(old)} to {length}, so it "
                f"needs new labels. Give coords={{{dim!r}: ...}}."
            )
    return {dim: (n, labels.get(dim, model.coords[dim])) for dim, (n, _) in found.items()}


def _apply(model: BaseModel, arrays: Mapping[Node, Array], sizes: Sizes) -> None:
    for node, array in arrays.items():
        node.attr.default, node.dtype = array, array.dtype
    for dim, (length, labels) in sizes.items():
        model.dim_lengths.declare(dim, length, labels)

    # Data may arrive over several calls, so what does not fit yet is reported when it is used.
    resolve, not_yet = Resolver(), contextlib.suppress(ValueError, IndexError)
    for variable in model.declared.values():
        shape = variable.node.shape
        with not_yet:
            shape = resolve.unconditioned(variable).dist.shape
        resolve.bind(variable, placeholder(variable.name, shape, variable.node.dtype))
        if can_change(variable.observed):
            gaps = variable.gaps
            with not_yet:
                gaps = gaps_in(resolve(as_node(variable.observed)))
            model.impute(variable, gaps)
    for node in model.named_vars.values():
        with not_yet:
            resolve(node)
    for frozen in model.frozen_lengths:
        now = was = frozen.value
        with not_yet:
            now = int(resolve(frozen.expression()))
        if now != was:
            sources = [x for x in inputs_of([frozen.expression()]) if can_change(x)]
            raise ValueError(
                f"A length of {sources} would change from {was} to {now}, but the model holds "
                "it as a plain number, from len(), NumPy, a loop, a mask or `steps`. "
                "Use x.shape[0] with pm.math or `dims` there, or declare the model again."
            )
    for node, resolved in resolve.memo.items():
        if can_change(node):
            node.dtype = resolved.dtype
            node.resize(resolved.shape)
