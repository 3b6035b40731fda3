"""The logarithm of a gamma variable: its density, and a map that makes it nearly N(0, 1).

Its left tail has the width `1 / shape` and its right tail ends at a wall, so no straight map
serves an unknown or a tiny shape. The logit of a beta variable is the difference of two.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ppmh import math as m
from ppmh.graph import Node, as_node
from ppmh.graph.control import loop_while
from ppmh.graph.elementwise import LOG_ROOT_TWO_PI

_STIRLING_FROM = 1e4  # shapes at which one term of the series is exact
_LAST_STEP, _ROUNDING = 1e-6, 1e-14  # of the inverse, whose error is then that step's square
_MOST_STEPS = 750  # it takes about five, and one more for each factor e that a shape is below 1


def log_density(shape: Node, offset: Node) -> Node:
    """Return the log-density of `offset = log(G / shape)`. Nothing cancels at any shape."""
    excess = m.maximum(m.expm1(offset) - offset, 0.0)  # which no rewrite can take apart
    return log_peak(shape) - shape * excess


def log_peak(shape: Node) -> Node:
    """Return the greatest log-density."""
    log = m.log(shape)
    stirling = 0.5 * log - LOG_ROOT_TWO_PI - 1 / (12 * shape)
    return m.where(shape < _STIRLING_FROM, shape * (log - 1) - m.gammaln(shape), stirling)


@dataclass(frozen=True)
class Curve:
    """The rising function `centre + linear z + left log Φ(z) - right log Φ(-z)`."""

    centre: Node
    linear: Node
    left: Node
    right: Node | None = None

    @classmethod
    def of_gamma(cls, shape: Any) -> "Curve":
        """Approximate the quantile of log G at Φ(z).

        The form is exact for tiny and for huge shapes. The constants minimise the Kullback-Leibler
        divergence between them, which stays near 0.001.
        """
        shape = as_node(shape)
        less = (1 / 3) / (shape + 0.2)
        return cls(m.log(shape + 0.54) - less, 1 / (m.sqrt(shape + 0.25) + 0.58), 1 / shape - less)

    @classmethod
    def of_beta(cls, alpha: Any, beta: Any) -> "Curve":
        """Approximate the quantile of the logit at Φ(z)."""
        first, second = cls.of_gamma(alpha), cls.of_gamma(beta)
        linear = m.sqrt(m.square(first.linear) + m.square(second.linear))
        return cls(first.centre - second.centre, linear, first.left, second.left)

    def at(self, z: Node) -> tuple[Node, Node]:
        """Return the value and the slope."""
        value, slope = self.centre + self.linear * z, self.linear
        log_bell = -0.5 * m.square(z) - LOG_ROOT_TWO_PI
        for sign, weight in ((1, self.left), (-1, self.right)):
            if weight is not None:
                log_tail = m.log_ndtr(sign * z)
                value += sign * weight * log_tail
                slope += weight * m.exp(log_bell - log_tail)
        return value, slope

    def inverse(self, value: Node) -> Node:
        """Newton's method converges from anywhere, as the curve steepens only towards its ends."""

        def improve(_: Node, state: list[Node]) -> list[Node]:
            reached, slope = self.at(z := state[1])
            step = (value - reached) / slope
            is_far = abs(step) > _LAST_STEP + _ROUNDING * abs(value) / slope
            return [is_far.any(), z + step / m.maximum(abs(step) / (1 + abs(z)), 1.0)]

        return loop_while(_MOST_STEPS, [True, np.zeros(value.shape)], improve)[1]
