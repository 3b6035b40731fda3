"""Pulls in the tails of heavy-tailed coordinates, which paths of bounded length would cut short.

A warped coordinate is `x = centre + width sinh(w)`. A tail that falls as a power of x falls
exponentially in w.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ppmh import math as m
from ppmh.graph import Array, Node, loop
from ppmh.proposals.base import Block, Tuner

_SUSPECT_KURTOSIS = 4.0
_WORTHWHILE_GAIN = 1.3


def _slope(ratio: Any, width: Any, gradient: Any) -> Any:
    """Return the gradient in w, Jacobian included, where `ratio` is sinh(w)."""
    cosh = np.sqrt(1 + ratio * ratio)
    return gradient * width * cosh + ratio / cosh


class Warp:
    """A width of 0 leaves a coordinate alone. With none warped, the work is skipped.

    It sits in loops of no or one pass. Adding the pass's index, 0, keeps it from being hoisted.
    """

    def __init__(self, block: Block) -> None:
        self.centre, self.width = (block.setting(np.zeros(block.size)) for _ in range(2))
        self.used = block.setting(0)

    def _if_used(self, plain: Node, warped: Callable[[Node], Node]) -> Node:
        def once(_: Node, values: list[Node]) -> list[Node]:
            return [m.where(self.width > 0, warped(values[0]), values[0])]

        return loop(self.used, [plain], once)[0]

    def _ratio(self, x: Node) -> Node:
        return (x - self.centre) * (1 / self.width)

    def inward(self, position: Node) -> Node:
        """Return w."""

        def arcsinh(x: Node) -> Node:
            size = abs(ratio := self._ratio(x))
            return m.sign(ratio) * m.log1p(size + size * size / (1 + m.sqrt(1 + size * size)))

        return self._if_used(position, arcsinh)

    def outward(self, warped: Node) -> Node:
        """Return x."""

        def sinh(w: Node) -> Node:
            grown = m.exp(w)
            return self.centre + (0.5 * self.width) * (grown - 1 / grown)

        return self._if_used(warped, sinh)

    def gradient(self, position: Node, gradient: Node) -> Node:
        """Return the gradient in w, from x and the gradient in x."""

        def once(zero: Node, values: list[Node]) -> list[Node]:
            slope = _slope(self._ratio(position + zero), self.width, values[0])
            return [m.where(self.width > 0, slope, values[0])]

        return loop(self.used, [gradient], once)[0]

    def log_jacobian_change(self, start: Node, end: Node) -> Node:
        """Return log |dx / dw| at the end less that at the start."""

        def once(zero: Node, _: list[Node]) -> list[Node]:
            before, after = (1 + m.square(self._ratio(x + zero)) for x in (start, end))
            return [0.5 * m.sum(m.where(self.width > 0, m.log(after / before), 0.0))]

        return loop(self.used, [0.0], once)[0]

    def fit(self, tuner: Tuner, x: Array, g: Array) -> None:
        """Warp the columns of these draws that it brings much closer to normal.

        The measure is var(w) var(gradient), which is 1 for a normal and more for anything else.
        """
        squares = np.square(x - x.mean(axis=0))
        variance = squares.mean(axis=0)
        heavy = np.einsum("ij,ij->j", squares, squares) > _SUSPECT_KURTOSIS * len(x) * variance**2
        (columns,) = np.nonzero(heavy & (tuner[self.width] == 0))
        if not len(columns):
            return
        x, g = x[:, columns], g[:, columns]
        low, centre, high = np.sort(x, axis=0)[[len(x) // 4, len(x) // 2, 3 * len(x) // 4]]
        width = 0.5 * (high - low)
        ratio = (x - centre) / width
        after = np.arcsinh(ratio).var(axis=0) * _slope(ratio, width, g).var(axis=0)
        better = variance[columns] * g.var(axis=0) > _WORTHWHILE_GAIN * after
        for setting, fitted in ((self.centre, centre), (self.width, width)):
            values = tuner[setting]
            values[columns[better]] = fitted[better]
            tuner[setting] = values
        tuner[self.used] = tuner[self.used] or better.any()

    def applied(self, tuner: Tuner, x: Array, g: Array) -> tuple[Array, Array]:
        """Return draws and gradients in w."""
        if not tuner[self.used]:
            return x, g
        width = tuner[self.width]
        ratio = (x - tuner[self.centre]) / width
        return np.where(width > 0, np.arcsinh(ratio), x), np.where(
            width > 0, _slope(ratio, width, g), g
        )
