"""Pulls in long tails, which paths would cross slowly, and softens walls, at which they diverge.

Each side of a coordinate has a bend. With a positive one, `x = centre + sinh(bend w) / bend`: a
tail that falls as a power of x falls exponentially in w. A negative one gives the inverse map: a
log-density that falls exponentially, as it does above a log-scale, falls as a power of w.
That map runs straight far out, or a chain in another mode there could hardly move.
"""

import math
from typing import Any

import numpy as np

from ppmh import math as m
from ppmh.graph import Array, Node, as_node, loop
from ppmh.proposals.adaptation import sinh_warp
from ppmh.proposals.adaptation.schedule import Tuner
from ppmh.proposals.base import Block
from ppmh.proposals.gradient import settings


def _bent(offset: Any, bend: Any, xp: Any, outward: bool) -> Any:
    """Return x - centre from w, or else w from x - centre."""
    size, grows = xp.abs(bend), bend > 0 if outward else bend < 0
    distance, last = size * xp.abs(offset), settings.LAST_SOFTENED
    end, rate = (math.sinh(last), 1 / math.cosh(last)) if outward else (last, math.cosh(last))
    near = xp.where(bend < 0, xp.minimum(distance, end), distance)
    curved = xp.where(grows, sinh_warp.outward(near, 1.0, xp), sinh_warp.inward(near, 1.0, xp))
    return xp.where(bend == 0, offset, xp.sign(offset) * (curved + rate * (distance - near)) / size)


def _stretch(bend: Any, offset: Any, xp: Any) -> tuple[Any, Any]:
    """Return dx / dw, and the derivative of its logarithm in w."""
    last = settings.LAST_SOFTENED
    near = xp.minimum(xp.maximum(-bend * offset, -last), last)
    sinh = xp.where(bend > 0, bend * offset, sinh_warp.outward(near, 1.0, xp))
    cosh = xp.sqrt(1 + sinh * sinh)
    inverse = 1 / cosh
    turn = bend * sinh * inverse * xp.where(bend > 0, 1.0, inverse * (xp.abs(near) < last))
    return xp.where(bend > 0, cosh, inverse), turn


def _applied(bend: Array, offset: Array, gradient: Array) -> tuple[Array, Array]:
    """Return w and the gradient in it, Jacobian included."""
    stretch, turn = _stretch(bend, offset, np)
    return _bent(offset, bend, np, outward=False), gradient * stretch + turn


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

    def _mapped(self, vector: Node, outward: bool) -> Node:
        def once(_: Node, values: list[Node]) -> list[Node]:
            offset = values[0] - self.centre
            return [self.centre + _bent(offset, self._bend(offset), m, outward)]

        return loop(self.used, [vector], once)[0]

    def inward(self, position: Node) -> Node:
        """Return centre + w."""
        return self._mapped(position, outward=False)

    def outward(self, warped: Node) -> Node:
        """Return x."""
        return self._mapped(warped, outward=True)

    def _stretch_at(self, position: Node, zero: Node) -> tuple[Node, Node]:
        offset = position - (self.centre + zero)
        return _stretch(self._bend(offset), offset, m)

    def gradient(self, position: Node, gradient: Node) -> Node:
        """Return the gradient in w, from x and the gradient in x."""

        def once(zero: Node, values: list[Node]) -> list[Node]:
            stretch, turn = self._stretch_at(position, zero)
            return [values[0] * stretch + turn]

        return loop(self.used, [gradient], once)[0]

    def stretch(self, position: Node) -> Node:
        """Return dx / dw."""
        return self._stretch_at(position, as_node(0))[0]

    def log_jacobian_change(self, start: Node, end: Node) -> Node:
        """Return log |dx / dw| at the end less that at the start."""

        def once(zero: Node, _: list[Node]) -> list[Node]:
            before, after = (self._stretch_at(x, zero)[0] for x in (start, end))
            return [m.sum(m.log(after / before))]

        return loop(self.used, [0.0], once)[0]

    def fit(self, tuner: Tuner, x: Array, g: Array) -> None:
        """Warp the columns of these draws that it brings much closer to normal.

        The measure is var(w) var(gradient), which is 1 for a normal and more for anything else.
        """
        offsets = x - x.mean(axis=0)
        squares = np.square(offsets)
        variance = squares.mean(axis=0)
        skew, kurtosis = (np.einsum("ij,ij->j", squares, y) / len(x) for y in (offsets, squares))
        least, most = settings.NORMAL_KURTOSIS
        suspect = (kurtosis < least * variance**2) | (kurtosis > most * variance**2)
        suspect |= np.abs(skew) > settings.SUSPECT_SKEW * variance**1.5
        suspect[self._warped_columns(tuner)] = True  # an earlier fit may have seen a passing drift
        if not len(columns := np.flatnonzero(suspect)):
            return
        x, g = x[:, columns], g[:, columns]
        low, centre, high = np.sort(x, axis=0)[[len(x) // 4, len(x) // 2, 3 * len(x) // 4]]
        tried = np.array([0, *settings.BENDS])[:, None]
        bends, offsets = tried / (0.5 * (high - low)), x - centre
        bends[:, high == low] = 0.0
        sides = np.stack([offsets < 0, offsets >= 0]) / len(x)

        def variances(values: Array) -> Array:
            """Return the variance for each pair of a left and a right bend."""
            first, second = (np.einsum("bij,sij->sbj", y, sides) for y in (values, values**2))
            return second[0, :, None] + second[1] - (first[0, :, None] + first[1]) ** 2

        scores = np.multiply(*map(variances, _applied(bends[:, None], offsets, g)))
        # Few draws seldom show the wall that a tail's stretch would steepen.
        price = 1 + settings.PRICE_OF_A_STRETCH * np.maximum(tried, 0.0)
        scores *= price[:, None] * price
        scores[0, 0] /= settings.WORTH_A_WARP
        best = np.nan_to_num(scores, nan=np.inf).reshape(-1, len(columns)).argmin(axis=0)
        left, right = (bends[i, range(len(columns))] for i in divmod(best, len(bends)))
        for setting, fitted in ((self.centre, centre), (self.left, left), (self.right, right)):
            values = tuner[setting]
            values[columns] = fitted
            tuner[setting] = values
        tuner[self.used] = len(self._warped_columns(tuner)) > 0

    def _warped_columns(self, tuner: Tuner) -> Array:
        return np.flatnonzero(np.logical_or(tuner[self.left], tuner[self.right]))

    def applied(self, tuner: Tuner, x: Array, g: Array) -> tuple[Array, Array]:
        """Return draws and gradients in the warped coordinates."""
        if not tuner[self.used]:
            return x, g
        columns = self._warped_columns(tuner)
        centre, left, right = (tuner[s][columns] for s in (self.centre, self.left, self.right))
        x, g, offset = x.copy(), g.copy(), x[..., columns] - centre
        bend = np.where(offset < 0, left, right)
        w, g[..., columns] = _applied(bend, offset, g[..., columns])
        x[..., columns] = centre + w
        return x, g
