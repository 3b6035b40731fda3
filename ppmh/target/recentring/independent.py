"""Re-centring of independent elements."""

from typing import Any

import numpy as np

from ppmh import math as m
from ppmh.graph import Array, Node, as_node, gradient
from ppmh.model.joint import Joint, Unknown
from ppmh.target.recentring.base import Recentring


def _moments(loc: Any, scale: Any, precision: Any, pull: Any) -> Any:
    """Return the mean and standard deviation of x - loc given all else."""
    shrinkage = 1 / (1 + precision * scale**2)
    return scale**2 * shrinkage * (pull - precision * loc), scale * np.sqrt(shrinkage)


class Independent(Recentring):
    """A centred model has an unknown prior scale, and a non-centred one an unknown gain."""

    by_element = True

    def __init__(self, unknown: Unknown) -> None:
        x, prior = unknown.coordinate, unknown.dist.location_scale()
        assert prior is not None
        super().__init__(unknown, [x, *prior], x)

    def restored(
        self, coordinate: Node, parts: list[Node], precision: Node, pull: Node
    ) -> tuple[Node, Node]:
        mean, self.spread = _moments(*parts, precision, pull)  # type: ignore[call-arg]
        self.offset = mean + self.spread * coordinate
        return parts[0] + self.offset, m.log(self.spread)

    def install(self, stage: dict[Node, Node]) -> Node:
        log_jacobian = super().install(stage)
        # Under a tiny scale x rounds to loc, where its prior would make a false peak.
        if self.plain_parts[0] is self.plain and (loc := self.plain_parts[1]) is not as_node(0.0):
            stage[self.plain - loc] = self.offset
        return log_jacobian

    def standardised(self, parts: list[Any], precision: Any, pull: Any) -> Any:
        mean, spread = _moments(*parts[1:], precision, pull)  # type: ignore[call-arg]
        return (parts[0] - parts[1] - mean) / spread

    def slope(self, joint: Joint, coordinate_slope: Node) -> Node:
        # Taken from the coordinate's slope, this allows for the maps of the levels below.
        own = [t.elements.sum() for t in joint.terms if t.name == self.name]
        (prior_slope,) = gradient(sum(own, as_node(0.0)), [self.coordinate])
        return (coordinate_slope - prior_slope) / self.spread


class Rotated(Independent):
    """Elements with one prior, seen through a known matrix: ridge regression, splines, kernels.

    Along the matrix's singular vectors the data's curvature is nearly diagonal, and a spherical
    prior looks the same.
    """

    def __init__(self, unknown: Unknown, matrix: Array) -> None:
        x, prior = unknown.coordinate, unknown.dist.location_scale()
        assert prior is not None
        self.axes = as_node(np.linalg.eigh(matrix.T @ matrix)[1])
        loc = m.broadcast_to(prior[0], x.shape) @ self.axes
        effect = x @ self.axes
        Recentring.__init__(self, unknown, [effect, loc, prior[1]], effect)

    def restored(
        self, coordinate: Node, parts: list[Node], precision: Node, pull: Node
    ) -> tuple[Node, Node]:
        rotated, log_jacobian = super().restored(coordinate, parts, precision, pull)
        return self.axes @ rotated, log_jacobian
