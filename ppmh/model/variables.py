"""A named random variable, and the checks on its data."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ppmh import math as m
from ppmh.distributions import Distribution
from ppmh.distributions.transforms import Chain, Transform
from ppmh.graph import FLOAT, Node

DEFAULT: Any = type("Default", (), {"__repr__": lambda _: "default"})()


@dataclass(eq=False)
class RandomVariable:
    """`node` stands for the variable in expressions. It is free unless `observed` is set."""

    name: str
    node: Node
    dist: Distribution
    observed: Node | None = None
    initval: Any = None
    transform: Transform | None = DEFAULT
    default_transform: Transform | None = DEFAULT

    def transform_for(self, dist: Distribution) -> Transform:
        """Return the map from unconstrained coordinates: the support's, then the user's."""
        if dist.dtype != FLOAT or self.transform is None:
            return Transform()
        first = self.default_transform
        first = dist.support.transform() if first is DEFAULT else first or Transform()
        if self.transform is DEFAULT:
            return first
        if type(self.transform) is type(first):  # `transform=log` on a positive variable
            return self.transform
        return Chain([first, self.transform])

    @property
    def has_own_transform(self) -> bool:
        return self.transform is not DEFAULT or self.default_transform is not DEFAULT


def fitted_to_data(name: str, dist: Distribution, data: Node) -> Distribution:
    """Return the distribution in the data's shape; raise if it cannot produce the data."""
    try:
        fitted = dist.with_shape(data.shape, declared=False).with_shape(data.shape)
    except ValueError:
        raise ValueError(
            f"The data of {name!r} has shape {data.shape}, but its parameters have shape "
            f"{dist.parameter_shape + dist.event_shape}. Give both the same shape, for example "
            "with .ravel()."
        ) from None
    if data.is_constant:
        _check_values(name, fitted, data)
    return fitted


def _check_values(name: str, dist: Distribution, data: Node) -> None:
    whole = m.floor(data) == data if dist.dtype != FLOAT and data.dtype == FLOAT else True
    for possible in (m.isfinite(data) & whole, dist.support.contains(data)):
        if possible.is_constant and not possible.attr.all():
            where = tuple(int(i) for i in np.argwhere(~possible.attr)[0])
            raise ValueError(
                f"{name!r} is observed as {data.attr[where]}"
                + (f" at index {where[0] if len(where) == 1 else where}" if where else "")
                + f", which {type(dist).__name__} cannot produce: it must be "
                f"{dist.support.describe()}. Correct the data or choose another distribution."
            )
