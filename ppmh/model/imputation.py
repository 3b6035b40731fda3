"""Observations with gaps, as a free variable for the gaps and an observed one for the rest."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ppmh import math as m
from ppmh.distributions import Distribution, Flat
from ppmh.distributions.supports import REAL, Arrays
from ppmh.graph import FLOAT, Array, Node, as_node
from ppmh.graph.rewrites.rows import Rows
from ppmh.model.variables import RandomVariable, new_variable


class ImputationWarning(UserWarning):
    """Some observations are missing, and will be sampled as unknowns."""


def gaps_in(data: Node) -> Array | None:
    """Return where constant observations are missing, or None if they are complete."""
    gaps = np.isnan(data.attr) if data.dtype == FLOAT else None
    return np.asarray(gaps) if gaps is not None and gaps.any() else None


def missing_events(gaps: Array, dist: Distribution) -> Array | None:
    """Return which events are wholly missing, or None if some are missing in part."""
    axes = tuple(range(gaps.ndim - len(dist.event_shape), gaps.ndim))
    missing = np.asarray(gaps.all(axes))
    return missing if np.array_equal(missing, gaps.any(axes)) else None


def selection(part: RandomVariable) -> Array:
    """Return the mask that picks a part out of its whole: of events if it can, else of elements."""
    whole = part.whole
    assert whole is not None and whole.gaps is not None
    events = missing_events(whole.gaps, whole.dist)
    missing = whole.gaps if events is None else events
    return missing if part.observed is None else np.asarray(~missing)


def split(whole: RandomVariable) -> list[RandomVariable]:
    """Return the parts of a variable with gaps, under PyMC's names; the free one comes first."""
    gaps, dist = whole.gaps, whole.dist
    if gaps is None:
        return []
    events = missing_events(gaps, dist)
    if events is None and not (isinstance(dist.support, Arrays) and dist.support.elements is REAL):
        raise ValueError(
            f"{whole.name!r} is missing part of one {type(dist).__name__} value, at index "
            f"{tuple(np.argwhere(gaps)[0].tolist())}. Only unconstrained real values can be "
            "imputed in part: mark the whole value as missing, or leave it out."
        )
    missing = gaps if events is None else events
    count, rest = int(missing.sum()), gaps.shape[missing.ndim :]
    prior = Flat.dist(shape=count) if events is None else dist  # see `distribution_of`
    parts = [new_variable(f"{whole.name}_unobserved", (count, *rest), prior, whole=whole)]
    if count < missing.size:
        name, shape = f"{whole.name}_observed", (missing.size - count, *rest)
        parts.append(new_variable(name, shape, dist, observed=whole.observed, whole=whole))
    return parts


def distribution_of(part: RandomVariable, dist: Distribution) -> Distribution:
    """Return a part's distribution, given the whole one's.

    Where events are missing in part, the observed part keeps the whole density and the free
    part is flat.
    """
    mask = selection(part)
    if mask.ndim > len(dist.batch_shape):
        return dist if part.observed is not None else Flat.dist(shape=part.node.shape)
    return events_at(dist, mask)


def events_at(dist: Distribution, mask: Array) -> Distribution:
    """Return the distribution of the events that a mask of the batch's shape picks, in a row."""
    places = np.nonzero(mask) if mask.ndim else ()

    def rows(value: Any, inner: int) -> Any:
        own = value.shape[: max(value.ndim - inner, 0)]
        if all(length == 1 for length in own):
            return value[(0,) * len(own)]
        if own == mask.shape == value.shape and not value.is_constant:
            return Rows().pick(value, np.flatnonzero(mask))  # computes no other rows
        pairs = zip(places[len(places) - len(own) :], own, strict=True)
        return value[tuple(0 if length == 1 else index for index, length in pairs)]

    return dist.rearrange(rows).with_shape((int(mask.sum()), *dist.event_shape))


def parted(whole: RandomVariable, value: Node) -> dict[Node, Node]:
    """Return the value of a variable, and those of its parts if its gaps still fit its shape."""
    fits = whole.gaps is not None and whole.gaps.shape == value.shape
    masks = {part.node: selection(part) for part in whole.parts if fits}
    return {whole.node: value} | {x: value[at if at.ndim else None] for x, at in masks.items()}


def joined(whole: RandomVariable, values: Sequence[Node]) -> Node:
    """Return the whole variable, given the values of its parts."""
    missing = selection(whole.parts[0])
    order = np.argsort(np.argsort(~missing.ravel(), kind="stable"))
    return m.concatenate(values)[as_node(order.reshape(missing.shape))]
