"""An invertible map that takes the skew, the bends and the funnels out of standardised draws.

Each coordinate is first warped by an inverse hyperbolic sine (Johnson, 1949), which spans the
identity, the logarithm near a bound and heavy tails. It is then shifted by the squares of other
coordinates and scaled by their exponentials. Those links form no cycle, so they can be undone.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ppmh import math as m
from ppmh.graph import Array, Node, loop

_FAR = 4.0  # beyond this many sds, bends go straight on and funnels stop widening
_UNWARPED = 1e3  # a softness that leaves a coordinate as it is


@dataclass(frozen=True)
class Straightening:
    """The fields are arrays, with `xp=numpy`, or settings of the transition, with `ppmh.math`."""

    anchor: Any
    softness: Any
    centre: Any
    spread: Any
    bends: Any  # [parent, child]
    funnels: Any
    depth: Any  # the longest path of links

    @classmethod
    def identity(cls, size: int) -> "Straightening":
        zeros, links = np.zeros(size), np.zeros((size, size))
        return cls(zeros, zeros + _UNWARPED, zeros, zeros + 1 / _UNWARPED, links, links, 0)

    def _warp(self, y: Any, xp: Any) -> tuple[Any, Any]:
        ratio = (y - self.anchor) / self.softness
        size, root = xp.abs(ratio), xp.sqrt(1 + xp.square(ratio))
        warped = xp.sign(ratio) * xp.log(size + root)
        log_slopes = -xp.log(root * (self.softness * self.spread))
        return (warped - self.centre) / self.spread, log_slopes.sum(axis=-1)

    def _links(self, warped: Any, xp: Any) -> tuple[Any, Any]:
        near = xp.clip(warped, -_FAR, _FAR)
        return (_square(warped, near) @ self.bends), near @ self.funnels

    def forward(self, y: Any, xp: Any = np) -> tuple[Any, Any]:
        """Return the straightened values, and the log of the Jacobian's determinant."""
        warped, log_jacobian = self._warp(y, xp)

        def linked(*_: Any) -> list[Any]:
            shift, log_scale = self._links(warped, xp)
            return [(warped - shift) * xp.exp(-log_scale), log_jacobian - log_scale.sum(axis=-1)]

        if xp is np:
            straight, total = linked() if self.depth else (warped, log_jacobian)
        else:
            straight, total = loop(m.minimum(self.depth, 1), [warped, log_jacobian], linked)
        return straight, total

    def backward(self, straight: Node) -> Node:
        def one_generation(_: Node, state: list[Node]) -> list[Node]:
            shift, log_scale = self._links(state[0], m)
            return [straight * m.exp(log_scale) + shift]

        (warped,) = loop(self.depth, [straight], one_generation)
        grown = m.exp(self.centre + self.spread * warped)
        return self.anchor + self.softness * (grown - 1 / grown) / 2


def _square(values: Any, near: Any) -> Any:
    return near * (2 * values - near) - 1


def candidates(draws: Array, zero: Array, effective: float) -> list[tuple[Straightening, int]]:
    """Return maps that may suit standardised draws, each with its number of parameters.

    `zero` is where the original coordinates are zero.
    """
    size = draws.shape[1]
    plain = Straightening.identity(size)
    anchor, softness = _best_warps(draws, effective)
    skewed = softness < _UNWARPED
    found = [_linked(plain, draws, effective)]
    unlinked = ~((found[0][0].bends != 0) | (found[0][0].funnels != 0)).any(axis=0)
    gap = np.maximum(draws.min(axis=0) - zero, zero - draws.max(axis=0))
    signed = (gap > 0) & (gap < 30)
    options = [(skewed, np.zeros(size, bool)), (skewed & ~signed, signed)]
    options.append((skewed & unlinked, np.zeros(size, bool)))
    seen = {(bytes(size), bytes(size))}
    for fitted, logged in options:
        if (key := (fitted.tobytes(), logged.tobytes())) in seen:
            continue
        seen.add(key)
        anchors = np.select([logged, fitted], [zero, anchor], 0.0)
        softnesses = np.select([logged, fitted], [0.2 * gap, softness], _UNWARPED)
        warped = np.arcsinh((draws - anchors) / softnesses)
        warp = replace(
            plain,
            anchor=anchors,
            softness=softnesses,
            centre=warped.mean(axis=0),
            spread=warped.std(axis=0),
        )
        linked, count = _linked(warp, draws, effective)
        found.append((linked, count + 2 * int(fitted.sum())))
    return found


def _best_warps(draws: Array, effective: float) -> tuple[Array, Array]:
    """Return the anchor and softness that make each coordinate most nearly normal."""
    ordered = np.sort(draws, axis=0)
    # Quantiles that crowd towards the ends stand in for the draws.
    edges = (1 - np.cos(np.linspace(0, np.pi, 33))) / 2
    points = ordered[((edges[1:] + edges[:-1]) / 2 * len(draws)).astype(int)]
    weights, width = np.diff(edges), np.maximum(points[20] - points[11], 1e-9)
    gaps = np.geomspace(0.01, 6, 9)[:, None] * width
    softs = np.geomspace(0.2, 3, 5)[:, None] * width
    inner = [np.broadcast_to(points[at], softs.shape) for at in (5, 10, 15, 21, 26)]
    anchors = np.vstack([0 * width, ordered[0] - gaps, ordered[-1] + gaps, *inner])
    softnesses = np.vstack([0 * width + _UNWARPED, gaps / 2, gaps / 2, *[softs] * len(inner)])
    ratios = (points[:, None] - anchors) / softnesses
    warped = np.arcsinh(ratios)
    variances = np.tensordot(weights, np.square(warped - np.tensordot(weights, warped, 1)), 1)
    log_slopes = -0.5 * np.tensordot(weights, np.log1p(np.square(ratios)), 1) - np.log(softnesses)
    scores = np.nan_to_num(log_slopes - 0.5 * np.log(variances), nan=-np.inf)
    scores[0] += 3 / effective
    best = scores.argmax(axis=0)[None]
    return np.take_along_axis(anchors, best, 0)[0], np.take_along_axis(softnesses, best, 0)[0]


def _linked(warp: Straightening, draws: Array, effective: float) -> tuple[Straightening, int]:
    """Add the links that raise a normal likelihood by more than chance would."""
    size = draws.shape[1]
    if size == 1:
        return warp, 0
    warped = warp.forward(draws)[0]
    near = np.clip(warped, -_FAR, _FAR)
    squares = _square(warped, near)
    least = (2 + 2 * math.log(size)) / effective + 0.002
    reaches = np.eye(size, dtype=bool)  # [i, j]: whether a path of links leads from i to j
    bends = _bends(warped, squares, least, reaches)
    funnels = _funnels(warped - squares @ bends, near, least, reaches)
    links = (bends != 0) | (funnels != 0)
    depth, children = 0, links.any(axis=0)
    while children.any():
        depth, children = depth + 1, links[children].any(axis=0)
    count = int(np.count_nonzero(bends) + np.count_nonzero(funnels))
    return replace(warp, bends=bends, funnels=funnels, depth=depth), count


def _best_link(gains: Array, reaches: Array, least: float) -> tuple[int, int] | None:
    """Return the best (parent, child) that closes no cycle, and note it in `reaches`."""
    gains = np.where(reaches.T | ~np.isfinite(gains), 0.0, gains)
    parent, child = divmod(int(gains.argmax()), len(gains))
    if gains[parent, child] < least:
        return None
    reaches |= np.outer(reaches[:, parent], reaches[child])
    return parent, child


def _bends(warped: Array, squares: Array, least: float, reaches: Array) -> Array:
    """Greedily subtract the square that best predicts a coordinate, given all the others."""
    size = warped.shape[1]
    gram = np.cov(np.hstack([warped, squares]).T) + 1e-10 * np.eye(2 * size)
    bends = np.zeros((size, size))
    for _ in range(4 * size):
        mixing = np.vstack([np.eye(size), -bends])
        precision, cross = np.linalg.inv(mixing.T @ gram @ mixing), gram[size:] @ mixing
        slopes = cross @ precision
        left = np.maximum(np.diag(gram)[size:] - (slopes * cross).sum(axis=1), 1e-12)[:, None]
        extra = np.square(slopes) / left
        gains = 0.5 * np.log1p(extra / np.diag(precision))
        link = _best_link(np.where(bends != 0, gains + 0.9 * least, gains), reaches, least)
        if link is None:
            break
        bends[link] += (slopes / left / (np.diag(precision) + extra))[link]
    return bends


def _funnels(values: Array, near: Array, least: float, reaches: Array) -> Array:
    """Greedily scale a coordinate by the exponential of the one that best predicts its size."""
    size = values.shape[1]
    funnels = np.zeros((size, size))
    sizes = np.abs(values)
    slopes = near.T @ (sizes / sizes.mean(axis=0) - 1) / len(values)
    for _ in range(3 * size):
        # Heavy tails make sizes vary more, and chance slopes with them.
        gains = 0.5 * np.square(slopes) / np.maximum(sizes.var(0) / sizes.mean(0) ** 2, 0.5)
        link = _best_link(np.where(funnels != 0, 2 * gains, gains), reaches, least)
        if link is None:
            break
        parent, child = link
        funnels[link] += slopes[link]
        sizes[:, child] *= np.exp(-slopes[link] * near[:, parent])
        slopes[:, child] = near.T @ (sizes[:, child] / sizes[:, child].mean() - 1) / len(values)
    return funnels
