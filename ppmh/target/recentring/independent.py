"""Re-centring of independent elements."""

from typing import Any

import numpy as np

from ppmh import math as m
from ppmh.distributions.formulas import cheap_log
from ppmh.graph import Array, Node, as_node, gradient
from ppmh.model.joint import Joint, Unknown
from ppmh.target.recentring.base import Recentring


def _moments(loc: Any, scale: Any, precision: Any, pull: Any) -> tuple[Any, Any]:
    """Return the mean and the variance of (x - loc) / scale given all else."""
    shrinkage = 1 / (1 + precision * scale**2)
    return scale * shrinkage * (pull - precision * loc), shrinkage


class Independent(Recentring):
    """A centred model has an unknown prior scale, and a non-centred one an unknown gain."""

    by_element = True

    def __init__(self, unknown: Unknown, loc: Node, scale: Node) -> None:
        x = unknown.coordinate
        super().__init__(unknown, [x, loc, scale], x)

    def _white(
        self, coordinate: Node, parts: list[Node], precision: Node, pull: Node
    ) -> tuple[Node, Node]:
        """Return (x - loc) / scale, and the log-Jacobian of x."""
        loc, scale = parts
        mean, variance = _moments(loc, scale, precision, pull)
        self.spread = scale * m.sqrt(variance)
        return mean + m.sqrt(variance) * coordinate, cheap_log(scale) + 0.5 * m.log(variance)

    def _keep(self, white: Node, loc: Node, scale: Node) -> None:
        """Under a tiny scale x rounds to loc, where its prior would make a false peak."""
        if (standard := (self.plain - loc) * (1 / scale)) is not self.plain:
            self.shortcuts = {standard: white}

    def restored(
        self, coordinate: Node, parts: list[Node], precision: Node, pull: Node
    ) -> tuple[Node, Node]:
        white, log_jacobian = self._white(coordinate, parts, precision, pull)
        self._keep(white, *self.plain_parts[1:])
        return parts[0] + parts[1] * white, log_jacobian

    def standardised(self, parts: list[Any], precision: Any, pull: Any) -> Any:
        x, loc, scale = parts
        mean, variance = _moments(loc, scale, precision, pull)
        return ((x - loc) / scale - mean) / np.sqrt(variance)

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

    def __init__(self, unknown: Unknown, loc: Node, scale: Node, matrix: Array) -> None:
        x, self.loc = unknown.coordinate, loc
        self.axes = as_node(np.linalg.eigh(matrix.T @ matrix)[1])
        effect, rotated_loc = x @ self.axes, m.broadcast_to(loc, x.shape) @ self.axes
        Recentring.__init__(self, unknown, [effect, rotated_loc, scale], effect)

    def restored(
        self, coordinate: Node, parts: list[Node], precision: Node, pull: Node
    ) -> tuple[Node, Node]:
        white, log_jacobian = self._white(coordinate, parts, precision, pull)
        if self.loc is not as_node(0.0):  # it costs a second product
            self._keep(self.axes @ white, self.loc, self.plain_parts[2])
        return self.axes @ (parts[0] + parts[1] * white), log_jacobian
