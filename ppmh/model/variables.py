"""A named random variable, its shape as data changes, and the checks on its observations."""

from __future__ import annotations

import copy
import itertools
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ppmh import math as m
from ppmh.distributions import Distribution
from ppmh.distributions.transforms import (
    Chain,
    Transform,
)
from ppmh.distributions.transforms.sums import FixedSum
from ppmh.graph import FLOAT, Array, Node, Shape, as_node
from ppmh.graph.lengths import plain_shape
from ppmh.graph.node import INPUT, Symbol
from ppmh.model.dims import Dimensions

DEFAULT: Any = Ellipsis  # an option that was not given; unlike `object()`, it survives pickling


@dataclass(eq=False)
class Sizing:
    """How a variable's shape follows changeable data."""

    sources: list[Node | str | None]  # by axis: an expression, a dimension, or neither
    dimensions: Dimensions
    first: Shape  # the shape when declared
    first_natural: Shape  # the lengths that the parameters then fixed, with 1 for the rest

    def lengths(self) -> list[Node | None]:
        """Return the expression for each axis's length, where it has one."""
        return [self.dimensions[x] if isinstance(x, str) else x for x in self.sources]

    def shape(self, lengths: list[int | None], dist: Distribution, data: Node | None) -> Shape:
        """Return the present shape: from the sources' lengths, or parameters, or observations."""
        natural, shape = natural_shape(dist, len(self.first)), []
        for axis, given in enumerate(lengths):
            if given is not None:
                shape.append(given)
            elif natural[axis] != 1 or self.first_natural[axis] != 1:
                shape.append(natural[axis])
            else:
                shape.append((self.first if data is None else data.shape)[axis])
        return tuple(shape)


def natural_shape(dist: Distribution, ndim: int) -> Shape:
    """Return the lengths that the parameters insist on, with 1 for axes that they leave open."""
    event = (
        (1,) * len(dist.event_shape) if getattr(dist, "is_stretchy", False) else dist.event_shape
    )
    shape = plain_shape(dist.parameter_shape + event)
    return (1,) * (ndim - len(shape)) + shape


@dataclass(eq=False)
class RandomVariable:
    """`node` stands for the variable in expressions. It is free unless `observed` is set.

    If the observations have `gaps`, a model holds the variable's `parts` in its place.
    """

    name: str
    node: Node
    dist: Distribution
    observed: Node | None = None
    initval: Any = None
    transform: Transform | None = DEFAULT
    default_transform: Transform | None = DEFAULT
    sizing: Sizing | None = None
    gaps: Array | None = None
    parts: list[RandomVariable] = field(default_factory=list)
    whole: RandomVariable | None = None
    number: int = field(default_factory=itertools.count().__next__)  # in the order declared

    def __post_init__(self) -> None:
        if isinstance(self.initval, np.ndarray):
            self.initval = self.initval.copy()  # as with data, later edits must not reach it
        for transform in (self.transform, self.default_transform):
            if not (transform is None or transform is DEFAULT or isinstance(transform, Transform)):
                raise TypeError(
                    f"The transform of {self.name!r} is {transform!r}. Give one from "
                    "pm.distributions.transforms, or None."
                )

    def transform_for(self, dist: Distribution) -> Transform:
        """Return the map from unconstrained coordinates onto the values that it may take."""
        if dist.dtype != FLOAT:
            return Transform()
        own, first, further = dist.support.transform(), self.default_transform, self.transform
        if isinstance(first, Transform):
            return Chain([first, further]) if isinstance(further, Transform) else first
        if isinstance(further, Transform):
            return own.narrowed(further)
        # These hold a constraint that no untransformed move would keep.
        keeps_a_sum = isinstance(own, FixedSum)
        return own if keeps_a_sum or not self.has_own_transform else Transform()

    @property
    def has_own_transform(self) -> bool:
        return self.transform is not DEFAULT or self.default_transform is not DEFAULT

    @property
    def has_user_code(self) -> bool:
        """Whether a user wrote part of the distribution or of a transform."""
        return self.dist.has_user_code or any(
            map(_is_users, (self.transform, self.default_transform))
        )

    def expressions(self) -> list[Node]:
        """Return what the variable's distribution and transforms are computed from."""
        found = list(self.dist.nodes())
        for transform in (self.transform, self.default_transform):
            map_bounds(transform, found.append)
        return found

    def length_sources(self) -> list[Node]:
        """Return the expressions, besides its parameters, that the variable's shape follows."""
        if self.sizing is None:
            return []
        return [node for node in self.sizing.lengths() if node is not None] + [
            as_node(length) for length in _written_lengths(self.dist)
        ]


def _is_users(transform: Any) -> bool:
    parts = transform.transforms if type(transform) is Chain else ()
    is_ours = not isinstance(transform, Transform) or type(transform).__module__.startswith("ppmh.")
    return not is_ours or any(map(_is_users, parts))


def _written_lengths(dist: Distribution) -> list[Any]:
    return [n for part in dist.components() for n in (*part.written_shape, *_written_lengths(part))]


def map_bounds(transform: Any, change: Any) -> Any:
    """Return a transform with `change` applied to the expressions in it."""
    if isinstance(transform, Chain):
        return Chain([map_bounds(part, change) for part in transform.transforms])
    if not isinstance(transform, Transform):
        return transform
    changed = copy.copy(transform)
    vars(changed).update({k: change(x) for k, x in vars(transform).items() if isinstance(x, Node)})
    return changed


@dataclass(eq=False)
class VariableSymbol(Symbol):
    """Leads from a variable's node back to its declaration."""

    variable: RandomVariable | None = None


def new_variable(name: str, shape: Shape, dist: Distribution, **options: Any) -> RandomVariable:
    """Return a variable with a node of its own."""
    node = Node(INPUT, (), VariableSymbol(name), plain_shape(shape), dist.dtype, resizable=True)
    node.attr.variable = variable = RandomVariable(name, node, dist, **options)
    if variable.sizing is not None:
        node.resize(node.shape)
    return variable


def variable_of(node: Any) -> RandomVariable | None:
    """Return the declaration of a named random variable, and None for anything else."""
    is_variable = isinstance(node, Node) and isinstance(node.attr, VariableSymbol)
    return node.attr.variable if is_variable else None


def fitted_to_data(name: str, dist: Distribution, shape: Shape) -> Distribution:
    """Return the distribution in the data's shape; raise if its parameters do not fit that."""
    try:
        return dist.with_shape(shape)
    except ValueError:
        raise ValueError(
            f"The data of {name!r} has shape {shape}, but its parameters have shape "
            f"{dist.parameter_shape + dist.event_shape}. Give both the same shape, for example "
            "with .ravel()."
        ) from None


def check_observations(name: str, dist: Distribution, data: Node, gaps: Array | None) -> None:
    """Raise if the distribution cannot produce some value outside the gaps."""
    whole = m.floor(data) == data if dist.dtype != FLOAT and data.dtype == FLOAT else True
    for possible in (m.isfinite(data) & whole, dist.support.contains(data)):
        if not possible.is_constant or possible.attr.all():
            continue
        wrong = ~possible.attr
        if gaps is not None:
            wrong = wrong & ~gaps.any(tuple(range(wrong.ndim, gaps.ndim)))
        if wrong.any():
            where = tuple(int(i) for i in np.argwhere(wrong)[0])
            raise ValueError(
                f"{name!r} is observed as {data.attr[where]}"
                + (f" at index {where[0] if len(where) == 1 else where}" if where else "")
                + f", which {type(dist).__name__} cannot produce: it must be "
                f"{dist.support.describe()}. Correct the data or choose another distribution."
            )
