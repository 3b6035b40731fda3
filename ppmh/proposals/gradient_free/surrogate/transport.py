"""An invertible map that takes the skew, the bends and the funnels out of standardised draws.

Each coordinate is first warped. The inverse hyperbolic sine (Johnson, 1949) spans the identity,
the logarithm near a bound and heavy tails; the sine itself suits a range with two ends. After a
linear turn, each is shifted by parabolas or splines in other coordinates and scaled by their
exponentials. Those links form no cycle, so they can be undone.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ppmh import math as m
from ppmh.graph import Array, Node, loop
from ppmh.proposals.gradient_free.surrogate.links import curves, levels, link_sets, turn_to_bend
from ppmh.proposals.gradient_free.surrogate.ridges import most_curves, ridges

_UNWARPED = 1e3  # a softness that leaves a coordinate as it is
_LARGEST_LINKED = 40


def _hyperbolic(values: Any, expands: Any, xp: Any) -> tuple[Any, Any]:
    """Return the hyperbolic sine where `expands`, or else its inverse, and the log of the slope."""
    size = xp.abs(values)
    grown, root = xp.exp(xp.where(expands, size, 0.0)), xp.sqrt(1 + xp.square(size))
    result = xp.where(expands, (grown - 1 / grown) / 2, xp.log(size + root))
    return xp.sign(values) * result, xp.log(xp.where(expands, (grown + 1 / grown) / 2, 1 / root))


@dataclass(frozen=True)
class Straightening:
    """The fields are arrays, with `xp=numpy`, or settings of the transition, with `ppmh.math`."""

    anchor: Any
    softness: Any
    expands: Any
    centre: Any
    spread: Any
    turn: Any
    log_constant: Any  # the part of the log-Jacobian that is the same everywhere
    knots: Any  # [curve, parent]
    bends: Any  # [curve and parent, child]
    funnels: Any  # [parent, child]
    depth: Any  # the longest path of links; with none there is no turn either

    @classmethod
    def identity(cls, size: int) -> "Straightening":
        zeros, eye, soft = np.zeros(size), np.eye(size), np.full(size, _UNWARPED)
        unlinked = zeros[None], 0 * eye, 0 * eye, 0
        return cls(zeros, soft, zeros != 0, zeros, 1 / soft, eye, 0.0, *unlinked)

    def padded(self) -> "Straightening":
        """Return the same map with as many curves as any, so that one program serves them all."""
        curves, size = self.knots.shape
        more = most_curves(size) - curves
        knots = np.vstack([self.knots, np.zeros((more, size))])
        return replace(
            self, knots=knots, bends=np.vstack([self.bends, np.zeros((more * size, size))])
        )

    @property
    def bent(self) -> Array:
        """Whether each [parent, child] has a bend."""
        return self.bends.reshape(-1, *self.funnels.shape).any(axis=0)

    def linked(self, **fields: Array) -> "Straightening":
        """Return the map with these links."""
        new = replace(self, **fields)
        links = new.bent | (new.funnels != 0)
        depth, children = 0, links.any(axis=0)
        while children.any():
            depth, children = depth + 1, links[children].any(axis=0)
        return replace(new, depth=depth)

    def turned(self, further: Array) -> "Straightening":
        constant = self.log_constant + np.linalg.slogdet(further)[1]
        return replace(self, turn=self.turn @ further, log_constant=constant)

    def _links(self, turned: Any, xp: Any) -> tuple[Any, Any]:
        return curves(turned, self.knots, xp) @ self.bends, levels(turned, xp) @ self.funnels

    def forward(self, y: Any, xp: Any = np) -> tuple[Any, Any]:
        """Return the straightened values, and the log of the Jacobian's determinant."""
        warped, log_slopes = _hyperbolic((y - self.anchor) / self.softness, self.expands, xp)
        unlinked = [(warped - self.centre) / self.spread, log_slopes.sum(-1) + self.log_constant]

        def linked(*_: Any) -> list[Any]:
            turned = unlinked[0] @ self.turn
            shift, log_scale = self._links(turned, xp)
            return [(turned - shift) * xp.exp(-log_scale), unlinked[1] - log_scale.sum(-1)]

        if xp is np:
            straight, log_jacobian = linked() if self.depth else unlinked
        else:
            straight, log_jacobian = loop(m.minimum(self.depth, 1), unlinked, linked)
        return straight, log_jacobian

    def backward(self, straight: Node, unturn: Node) -> Node:
        """Undo `forward`, given the inverse of `turn`."""

        def one_generation(_: Node, state: list[Node]) -> list[Node]:
            shift, log_scale = self._links(state[0], m)
            return [straight * m.exp(log_scale) + shift]

        turned = loop(self.depth, [straight], one_generation)
        (warped,) = loop(m.minimum(self.depth, 1), turned, lambda _, x: [x[0] @ unturn])
        ratio, _ = _hyperbolic(self.centre + self.spread * warped, ~self.expands, m)
        return self.anchor + self.softness * ratio


def candidates(
    draws: Array, zero: Array, effective: float, frontier: Array
) -> Iterator[tuple[Straightening, int]]:
    """Yield maps that may suit standardised draws, each with its number of parameters.

    `zero` is where the original coordinates are zero. `frontier` holds the outermost draws.
    """
    size = draws.shape[1]
    plain = list(
        _linked(Straightening.identity(size), draws, frontier, effective, 0, may_turn=True)
    )
    yield from plain
    unlinked = ~(plain[0][0].bent | (plain[0][0].funnels != 0)).any(axis=0)
    anchor, softness, expands = _best_warps(draws, effective)
    skewed, none, signed = softness < _UNWARPED, np.zeros(size, bool), _gaps(draws, zero) > 0
    seen = {none.tobytes() * 2}
    for fitted, logged in [(skewed, none), (skewed & ~signed, signed), (skewed & unlinked, none)]:
        if (key := fitted.tobytes() + logged.tobytes()) in seen:
            continue
        seen.add(key)
        anchors = np.select([logged, fitted], [zero, anchor], 0.0)
        softnesses = np.select([logged, fitted], [_gaps(draws, zero), softness], _UNWARPED)
        warp = _warp(draws, anchors, softnesses, expands & fitted)
        yield from _linked(
            warp, draws, frontier, effective, 2 * int(fitted.sum()), bool(logged.any())
        )


def logarithms(draws: Array, zero: Array) -> Straightening | None:
    """Return the map that takes the logarithm of each coordinate that keeps one sign, if any."""
    gaps = _gaps(draws, zero)
    if not gaps.any():
        return None
    return _warp(draws, np.where(gaps, zero, 0.0), np.where(gaps, gaps, _UNWARPED), gaps < 0)


def _gaps(draws: Array, zero: Array) -> Array:
    """Return the softness that makes a warp a logarithm, or 0 where that is of no use."""
    gaps = np.maximum(draws.min(axis=0) - zero, zero - draws.max(axis=0))
    return np.where((gaps > 0) & (gaps < 30), 0.03 * gaps, 0.0)


def _warp(draws: Array, anchor: Array, softness: Array, expands: Array) -> Straightening:
    warped, _ = _hyperbolic((draws - anchor) / softness, expands, np)
    spread = warped.std(axis=0)
    return replace(
        Straightening.identity(len(anchor)),
        anchor=anchor,
        softness=softness,
        expands=expands,
        centre=warped.mean(axis=0),
        spread=spread,
        log_constant=-np.log(softness * spread).sum(),
    )


def _best_warps(draws: Array, effective: float) -> list[Array]:
    """Return the anchor, softness and kind that make each coordinate most nearly normal."""
    ordered = np.sort(draws, axis=0)
    # Quantiles that crowd towards the ends stand in for the draws.
    edges = (1 - np.cos(np.linspace(0, np.pi, 33))) / 2
    points = ordered[((edges[1:] + edges[:-1]) / 2 * len(draws)).astype(int)]
    weights, width = np.diff(edges), np.maximum(points[20] - points[11], 1e-9)
    lowest, span = ordered[0], ordered[-1] - ordered[0]
    grid = [(0 * width, 0 * width + _UNWARPED, False)]
    for gap in np.geomspace(min(0.01 + 20 / effective, 0.3), 6, 9)[:, None] * width:
        grid += [(lowest - gap, gap / 2, False), (lowest + span + gap, gap / 2, False)]
    for soft in (0.2, 0.4, 0.8, 1.6, 3):
        grid += [(points[at], soft * width, False) for at in (5, 10, 15, 21, 26)]
    for soft in (0.17, 0.24, 0.35):
        grid += [(lowest + at * span, soft * span, True) for at in (0.35, 0.43, 0.5, 0.57, 0.65)]
    anchors, softnesses, expands = map(np.array, zip(*grid, strict=True))
    warped, log_slopes = _hyperbolic((points[:, None] - anchors) / softnesses, expands[:, None], np)
    variances = np.tensordot(weights, np.square(warped - np.tensordot(weights, warped, 1)), 1)
    scores = np.tensordot(weights, log_slopes, 1) - np.log(softnesses * np.sqrt(variances))
    # Light tails are safe only where the draws end abruptly on both sides.
    low, high = ordered[[len(draws) // 50, -1 - len(draws) // 50]]
    scores[np.ix_(expands, np.maximum(low - lowest, lowest + span - high) > 0.08 * span)] = -np.inf
    scores[0] += 3 / effective
    best, axes = np.nan_to_num(scores, nan=-np.inf).argmax(axis=0), np.arange(len(span))
    return [anchors[best, axes], softnesses[best, axes], expands[best]]


def _linked(
    warp: Straightening, draws: Array, frontier: Array, effective: float, count: int, may_turn: bool
) -> Iterator[tuple[Straightening, int]]:
    """Yield a warp with each promising set of links. It has `count` parameters already."""
    size = draws.shape[1]
    if not 1 < size <= _LARGEST_LINKED:
        yield warp, count
        return
    warped = warp.forward(draws)[0]
    starts = [(warp, count)]
    if may_turn and (turn := turn_to_bend(warped, effective)) is not None:
        starts.append((warp.turned(turn), count + size))
    for start, parameters in starts:
        turned = warped @ start.turn
        for bends, funnels in link_sets(turned, effective):
            used = int(np.count_nonzero(bends) + np.count_nonzero(funnels))
            if used or start is warp:
                yield start.linked(bends=bends, funnels=funnels), parameters + used
        extended = np.vstack([turned, warp.forward(frontier)[0] @ start.turn])
        for knots, bends, used in ridges(extended, effective) if may_turn else ():
            yield start.linked(knots=knots, bends=bends), parameters + used
