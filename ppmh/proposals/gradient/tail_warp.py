"""Pulls in long tails, which paths would cross slowly, and softens walls, at which they diverge.

Each side of a coordinate has a bend. With a positive one, `x = centre + sinh(bend w) / bend`: a
tail that falls as a power of x falls exponentially in w. A negative one gives the inverse map: a
log-density that falls exponentially, as it does above a log-scale, falls as a power of w.
That map runs straight far out, or a chain in another mode there could hardly move.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ppmh import math as m
from ppmh.graph import Array, Node, loop
from ppmh.proposals.adaptation import sinh_warp
from ppmh.proposals.adaptation.schedule import Tuner
from ppmh.proposals.base import Block
from ppmh.proposals.gradient import settings

_COLUMNS_IN_CACHE = 4


def _bent(bend: Any, offset: Any, xp: Any, outward: bool) -> Any:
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
    return _bent(bend, offset, np, outward=False), gradient * stretch + turn


def _best_warps(x: Array, g: Array) -> tuple[Array, Array, Array]:
    """Return each column's centre, left bend and right bend."""
    low, centre, high = np.sort(x, axis=0)[[len(x) // 4, len(x) // 2, 3 * len(x) // 4]]
    tried, offsets = np.array([0, *settings.BENDS])[:, None], x - centre
    bends = np.where(high > low, tried / (0.5 * (high - low)), 0.0)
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
    best = np.nan_to_num(scores, nan=np.inf).reshape(-1, len(centre)).argmin(axis=0)
    left, right = (bends[i, range(len(centre))] for i in divmod(best, len(bends)))
    return centre, left, right


class Warp:
    """A bend of 0 leaves a side alone.

    Each map is a loop of `used` passes over a few `columns` each, so it costs nothing if no side is
    warped, and little if few are.
    """

    def __init__(self, block: Block) -> None:
        size = block.size
        self.centre, self.left, self.right = (block.setting(np.zeros(size)) for _ in range(3))
        self.width = math.ceil(size / settings.MOST_WARP_PASSES)
        self.columns = block.setting(np.zeros((math.ceil(size / self.width), self.width), int))
        self.pass_of, self.slot_of = (block.setting(np.zeros(size, int)) for _ in range(2))
        self.used = block.setting(0)

    def _offsets(self, vector: Node, columns: Node) -> tuple[Node, Node]:
        """Return the bends and the offsets from the centre."""
        offset = vector[columns] - self.centre[columns]
        return m.where(offset < 0, self.left[columns], self.right[columns]), offset

    def _replaced(self, vector: Node, new: Callable[[Node], Node]) -> Node:
        """Return the vector with `new(columns)` in the warped columns."""

        def one_pass(index: Node, values: list[Node]) -> list[Node]:
            fresh = new(self.columns[index])[self.slot_of if self.width > 1 else 0]
            return [m.where(self.pass_of == index, fresh, values[0])]

        return loop(self.used, [vector], one_pass)[0]

    def _mapped(self, vector: Node, outward: bool) -> Node:
        def new(columns: Node) -> Node:
            return self.centre[columns] + _bent(*self._offsets(vector, columns), m, outward)

        return self._replaced(vector, new)

    def inward(self, position: Node) -> Node:
        """Return centre + w."""
        return self._mapped(position, outward=False)

    def outward(self, warped: Node) -> Node:
        """Return x."""
        return self._mapped(warped, outward=True)

    def gradient(self, position: Node, gradient: Node) -> Node:
        """Return the gradient in w, from x and the gradient in x."""

        def new(columns: Node) -> Node:
            stretch, turn = _stretch(*self._offsets(position, columns), m)
            return gradient[columns] * stretch + turn

        return self._replaced(gradient, new)

    def stretch(self, position: Node) -> Node:
        """Return dx / dw."""
        ones = m.ones_like(position)
        return self._replaced(ones, lambda at: _stretch(*self._offsets(position, at), m)[0])

    def log_jacobian_change(self, start: Node, end: Node) -> Node:
        """Return log |dx / dw| at the end less that at the start."""

        def one_pass(index: Node, totals: list[Node]) -> list[Node]:
            columns = self.columns[index]
            before, after = (_stretch(*self._offsets(x, columns), m)[0] for x in (start, end))
            is_own = self.pass_of[columns] == index  # the last pass may repeat the first columns
            return [totals[0] + m.sum(m.where(is_own, m.log(after / before), 0.0))]

        return loop(self.used, [0.0], one_pass)[0]

    def _arrange(self, tuner: Tuner) -> None:
        """Deal the warped columns out to passes, before the plain ones."""
        plain = np.logical_and(tuner[self.left] == 0, tuner[self.right] == 0)
        order = np.argsort(plain, kind="stable")
        tuner[self.columns] = np.resize(order, self.columns.shape)
        tuner[self.pass_of], tuner[self.slot_of] = divmod(np.argsort(order), self.width)
        tuner[self.used] = math.ceil(np.sum(~plain) / self.width)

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
        suspect &= variance * g.var(axis=0) > settings.ROOM_FOR_A_WARP
        suspect[self._warped_columns(tuner)] = True  # an earlier fit may have seen a passing drift
        if not len(columns := np.flatnonzero(suspect)):
            return
        fits = np.array([tuner[setting] for setting in (self.centre, self.left, self.right)])
        for some in np.array_split(columns, len(columns) // _COLUMNS_IN_CACHE + 1):
            fits[:, some] = _best_warps(x[:, some], g[:, some])
        tuner[self.centre], tuner[self.left], tuner[self.right] = fits
        self._arrange(tuner)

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
