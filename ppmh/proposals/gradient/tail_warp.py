"""Pulls in long tails, which paths of bounded length would cross slowly or cut short.

A warped coordinate is `x = centre + sinh(bend w) / bend`, with a bend for each side. A tail that
falls as a power of x falls exponentially in w. The long left tail of a log-scale shortens too.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ppmh import math as m
from ppmh.graph import Array, Node, loop
from ppmh.proposals.adaptation import sinh_warp
from ppmh.proposals.adaptation.schedule import Tuner
from ppmh.proposals.base import Block
from ppmh.proposals.gradient import settings


def _inward(bend: Array, offset: Array) -> Array:
    return np.where(bend > 0, sinh_warp.inward(offset, bend, np), offset)


def _slope(bend: Any, offset: Any, gradient: Any) -> Any:
    """Return the gradient in w, Jacobian included."""
    sinh = bend * offset
    cosh = np.sqrt(1 + sinh * sinh)
    return gradient * cosh + bend * sinh / cosh


class Warp:
    """A bend of 0 leaves a side alone.

    Each map is a loop of `used` passes, 0 or 1, so that it costs nothing if no side is warped.
    Adding the loop's index, which is 0, stops the compiler from moving the work out of the loop.
    """

    def __init__(self, block: Block) -> None:
        self.centre, self.left, self.right = (block.setting(np.zeros(block.size)) for _ in range(3))
        self.used = block.setting(0)

    def _bend(self, offset: Node) -> Node:
        return m.where(offset < 0, self.left, self.right)

    def _mapped(self, vector: Node, function: Callable[..., Node]) -> Node:
        def once(_: Node, values: list[Node]) -> list[Node]:
            offset = values[0] - self.centre
            bend = self._bend(offset)
            moved = self.centre + function(offset, bend, m)
            return [m.where(bend > 0, moved, values[0])]

        return loop(self.used, [vector], once)[0]

    def inward(self, position: Node) -> Node:
        """Return centre + w."""
        return self._mapped(position, sinh_warp.inward)

    def outward(self, warped: Node) -> Node:
        """Return x."""
        return self._mapped(warped, sinh_warp.outward)

    def gradient(self, position: Node, gradient: Node) -> Node:
        """Return the gradient in w, from x and the gradient in x."""

        def once(zero: Node, values: list[Node]) -> list[Node]:
            offset = position - (self.centre + zero)
            return [_slope(self._bend(offset), offset, values[0])]

        return loop(self.used, [gradient], once)[0]

    def log_jacobian_change(self, start: Node, end: Node) -> Node:
        """Return log |dx / dw| at the end less that at the start."""

        def once(zero: Node, _: list[Node]) -> list[Node]:
            offsets = (x - (self.centre + zero) for x in (start, end))
            before, after = (1 + m.square(self._bend(offset) * offset) for offset in offsets)
            return [0.5 * m.sum(m.log(after / before))]

        return loop(self.used, [0.0], once)[0]

    def fit(self, tuner: Tuner, x: Array, g: Array) -> None:
        """Warp the columns of these draws that it brings much closer to normal.

        The measure is var(w) var(gradient), which is 1 for a normal and more for anything else.
        """
        offsets = x - x.mean(axis=0)
        squares = np.square(offsets)
        variance = squares.mean(axis=0)
        skew, kurtosis = (np.einsum("ij,ij->j", squares, y) / len(x) for y in (offsets, squares))
        suspect = (kurtosis > settings.SUSPECT_KURTOSIS * variance**2) | (
            np.abs(skew) > settings.SUSPECT_SKEW * variance**1.5
        )
        if not len(columns := np.flatnonzero(suspect)):
            return
        x, g = x[:, columns], g[:, columns]
        low, centre, high = np.sort(x, axis=0)[[len(x) // 4, len(x) // 2, 3 * len(x) // 4]]
        bends, offsets = np.array([0, *settings.BENDS])[:, None] / (0.5 * (high - low)), x - centre
        sides = np.stack([offsets < 0, offsets >= 0]) / len(x)

        def variances(values: Array) -> Array:
            """Return the variance for each pair of a left and a right bend."""
            first, second = (np.einsum("bij,sij->sbj", y, sides) for y in (values, values**2))
            return second[0, :, None] + second[1] - (first[0, :, None] + first[1]) ** 2

        each = bends[:, None]
        scores = variances(_inward(each, offsets)) * variances(_slope(each, offsets, g))
        scores[0, 0] /= settings.WORTH_A_WARP
        best = np.nan_to_num(scores, nan=np.inf).reshape(-1, len(columns)).argmin(axis=0)
        left, right = (bends[i, range(len(columns))] for i in divmod(best, len(bends)))
        for setting, fitted in ((self.centre, centre), (self.left, left), (self.right, right)):
            values = tuner[setting]
            values[columns] = fitted
            tuner[setting] = values
        tuner[self.used] = (tuner[self.left] + tuner[self.right]).any()

    def applied(self, tuner: Tuner, x: Array, g: Array) -> tuple[Array, Array]:
        """Return draws and gradients in the warped coordinates."""
        if not tuner[self.used]:
            return x, g
        columns = np.flatnonzero(tuner[self.left] + tuner[self.right])
        centre, left, right = (tuner[s][columns] for s in (self.centre, self.left, self.right))
        x, g, offset = x.copy(), g.copy(), x[..., columns] - centre
        bend = np.where(offset < 0, left, right)
        x[..., columns] = centre + _inward(bend, offset)
        g[..., columns] = _slope(bend, offset, g[..., columns])
        return x, g
