"""Re-centring of independent elements, whose effect is `shift + factor x`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ppmh import math as m
from ppmh.graph import Array, Node, as_node, gradient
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

    by_element = True

    def __init__(self, target: Target, unknown: Unknown, shift: Node, factor: Node) -> None:
        x, prior = unknown.coordinate, unknown.dist.location_scale()
        assert prior is not None
        super().__init__(target, unknown, [x, *prior, shift, factor], shift + factor * x)

    def restored(
        self, coordinate: Node, parts: list[Node], precision: Node, pull: Node
    ) -> tuple[Node, Node]:
        mean, self.spread = _moments(*parts, precision, pull)  # type: ignore[call-arg]
        return mean + self.spread * coordinate, m.log(self.spread)

    def standardised(self, parts: list[Any], precision: Any, pull: Any) -> Any:
        mean, spread = _moments(*parts[1:], precision, pull)  # type: ignore[call-arg]
        return (parts[0] - mean) / spread

    def slope(self, coordinate_slope: Node) -> Node:
        # Taken from the coordinate's slope, this allows for the maps of the levels below.
        own = [t.elements.sum() for t in self.target.terms if t.name == self.unknown.name]
        (prior_slope,) = gradient(sum(own, as_node(0.0)), [self.unknown.coordinate])
        return (coordinate_slope - prior_slope) / (self.spread * self.parts[-1])


class Rotated(Independent):
    """Elements with one prior, seen through a known matrix: ridge regression, splines, kernels.

    Along the matrix's singular vectors the data's curvature is nearly diagonal, and a spherical
    prior looks the same.
    """

    def __init__(self, target: Target, unknown: Unknown, factor: Node, matrix: Array) -> None:
        x, prior = unknown.coordinate, unknown.dist.location_scale()
        assert prior is not None
        self.axes = as_node(np.linalg.eigh(matrix.T @ matrix)[1])
        loc = m.broadcast_to(prior[0], x.shape) @ self.axes
        parts = [x @ self.axes, loc, prior[1], as_node(0.0), factor]
        Recentring.__init__(self, target, unknown, parts, factor * parts[0])

    def restored(
        self, coordinate: Node, parts: list[Node], precision: Node, pull: Node
    ) -> tuple[Node, Node]:
        rotated, log_jacobian = super().restored(coordinate, parts, precision, pull)
        return self.axes @ rotated, log_jacobian
