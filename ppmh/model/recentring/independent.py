"""Re-centring of independent elements, whose effect is `shift + factor x`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ppmh import math as m
from ppmh.graph import Node, as_node, gradient
from ppmh.model.recentring.base import Recentring

if TYPE_CHECKING:
    from ppmh.model.target import Target, Unknown


def _moments(loc: Any, scale: Any, shift: Any, factor: Any, precision: Any, pull: Any) -> Any:
    """Return the mean and standard deviation of x given all else."""
    reach = scale * factor
    shrinkage = 1 / (1 + precision * reach**2)
    mean = loc + (scale * reach) * shrinkage * (pull - precision * (shift + factor * loc))
    return mean, scale * np.sqrt(shrinkage)


class Independent(Recentring):
    """A centred model has an unknown prior scale, and a non-centred one an unknown factor."""

    def __init__(self, target: Target, unknown: Unknown, shift: Node, factor: Node) -> None:
        x, prior = unknown.coordinate, unknown.dist.location_scale()
        assert prior is not None
        super().__init__(target, unknown, [x, *prior, shift, factor], shift + factor * x)

    def restored(self, coordinate: Node, parts: list[Node]) -> tuple[Node, Node]:
        mean, self.spread = _moments(*parts, self.precision, self.pull)  # type: ignore[call-arg]
        return mean + self.spread * coordinate, m.log(self.spread)

    def standardised(self, parts: list[Any], precision: Any, pull: Any) -> Any:
        mean, spread = _moments(*parts[1:], precision, pull)  # type: ignore[call-arg]
        return (parts[0] - mean) / spread

    def slope(self, coordinate_slope: Node) -> Node:
        # Taken from the coordinate's slope, this allows for the maps of the levels below.
        own = [t.elements.sum() for t in self.target.terms if t.name == self.unknown.name]
        (prior_slope,) = gradient(sum(own, as_node(0.0)), [self.unknown.coordinate])
        return (coordinate_slope - prior_slope) / (self.spread * self.parts[-1])
