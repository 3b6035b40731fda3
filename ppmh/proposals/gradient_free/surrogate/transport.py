"""An invertible map that takes the skew, the bends and the funnels out of the draws.

Each coordinate is first warped: the inverse hyperbolic sine (Johnson, 1949) spans the identity,
the logarithm near a bound, and heavy tails; the sine itself suits a range with two ends. After a
linear turn, each is shifted and scaled by functions of those before it. That part is triangular,
so it can be undone one coordinate at a time.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ppmh import math as m
from ppmh.graph import Array, Node, loop
from ppmh.proposals.adaptation.sinh_warp import inward, log_slope, outward
from ppmh.proposals.gradient_free import settings
from ppmh.proposals.gradient_free.surrogate import transport_terms as terms


def warp_offset(offset: Any, bend: Any, xp: Any) -> tuple[Any, Any]:
    """Return the warped offset and the log of the slope. Minus the bend gives the inverse."""
    size, shortens = xp.abs(bend), bend > 0
    warped = xp.where(shortens, inward(offset, size, xp), outward(offset, size, xp))
    return warped, -xp.sign(bend) * log_slope(xp.where(shortens, offset, warped), size, xp)


@dataclass(frozen=True)
class TransportMap:
    """The fields are arrays, with `xp=numpy`, or settings of the transition, with `ppmh.math`."""

    anchor: Any
    bend: Any
    centre: Any
    spread: Any
    log_constant: Any  # the part of the log-Jacobian that is the same everywhere
    linked: Any  # 1 if the fields below are used, or else 0
    turn: Any
    order: Any
    knots: Any  # [curve, parent]
    intercepts: Any
    bends: Any  # [child, curve and parent]
    funnels: Any  # [child, parent]

    @classmethod
    def warp(cls, anchor: Array, bend: Array, centre: Array, spread: Array) -> "TransportMap":
        """Return a map that treats each coordinate by itself."""
        size = len(anchor)
        knots, eye = np.zeros((1 + terms.curve_count(size), size)), np.eye(size)
        links = eye, np.arange(size), knots, np.zeros(size), np.zeros((size, knots.size)), 0 * eye
        return cls(anchor, bend, centre, spread, -np.log(spread).sum(), 0, *links)

    @classmethod
    def standardising(cls, centre: Array, scale: Array) -> "TransportMap":
        return cls.warp(centre, settings.UNWARPED / scale, 0 * centre, scale)

    def forward(self, position: Any, xp: Any = np) -> tuple[Any, Any]:
        """Return the mapped values, and the log of the Jacobian's determinant."""
        unscaled, log_slopes = warp_offset(position - self.anchor, self.bend, xp)
        warped = (unscaled - self.centre) / self.spread
        log_jacobian = self.log_constant + log_slopes.sum(-1)

        def link(*_: Any) -> list[Any]:
            turned = warped @ self.turn
            shift = self.intercepts + terms.features(turned, self.knots, xp) @ self.bends.T
            log_scale = terms.levels(turned, xp) @ self.funnels.T
            return [(turned - shift) * xp.exp(-log_scale), log_jacobian - log_scale.sum(-1)]

        if xp is np:
            mapped, total = link() if self.linked else (warped, log_jacobian)
        else:
            mapped, total = loop(self.linked, [warped, log_jacobian], link)
        return mapped, total

    def backward(self, mapped: Node, unturn: Node) -> Node:
        """Undo `forward`, given the inverse of `turn`."""

        def undo(place: Node, state: list[Node]) -> list[Node]:
            child, (turned,) = self.order[place], state
            features = terms.features(turned, self.knots, m)
            shift = self.intercepts[child] + self.bends[child] @ features
            scale = m.exp(self.funnels[child] @ terms.levels(turned, m))
            return [m.where(np.arange(mapped.size) == child, shift + scale * mapped, turned)]

        turned = loop(self.linked * mapped.size, [mapped], undo)
        (warped,) = loop(self.linked, turned, lambda _, x: [x[0] @ unturn])
        return self.anchor + warp_offset(self.centre + self.spread * warped, -self.bend, m)[0]


def candidate_maps(
    draws: Array, outermost: Array, effective: float
) -> Iterator[tuple[TransportMap, int]]:
    """Yield maps that may suit the draws, each with its number of parameters."""
    size, scale = draws.shape[1], draws.std(axis=0)
    anchor, bend, skewed = best_warps(draws, effective)
    # A product of positive unknowns is linear in their logs, whatever each looks like alone.
    gap = np.maximum(draws.min(axis=0), -draws.max(axis=0))
    signed = (gap > 0) & (gap < settings.LOGARITHMIC * scale)
    logs = np.where(signed, 0.0, anchor), np.where(signed, settings.LOGARITHMIC / gap, bend)
    warps = [(draws.mean(axis=0), settings.UNWARPED / scale, 0)]
    warps += [(anchor, bend, 2 * skewed.sum())] if skewed.any() else []
    warps += [(*logs, 2 * (skewed & ~signed).sum())] if signed.any() else []
    for anchor, bend, parameters in warps:
        warped = warp_offset(draws - anchor, bend, np)[0]
        warp = TransportMap.warp(anchor, bend, warped.mean(axis=0), warped.std(axis=0))
        yield warp, parameters
        if not 1 < size <= settings.MANY:
            continue
        values, starts = warp.forward(draws)[0], [(warp, parameters)]
        if (turn := terms.turn_to_bend(values, effective)) is not None:
            constant = warp.log_constant + np.linalg.slogdet(turn)[1]
            starts.append((replace(warp, turn=turn, log_constant=constant), parameters + size))
        extended = np.vstack([values, warp.forward(outermost)[0]])
        for start, count in starts:
            with contextlib.suppress(np.linalg.LinAlgError):  # too few distinct draws for curves
                for fields, used in terms.regressions(extended @ start.turn, effective):
                    yield replace(start, **fields), count + used


def best_warps(draws: Array, effective: float) -> tuple[Array, Array, Array]:
    """Return the anchor and bend that make each coordinate most nearly normal, and if they warp."""
    # Quantiles that crowd towards the ends stand in for the draws.
    edges = (1 - np.cos(np.linspace(0, np.pi, settings.QUANTILES + 1))) / 2
    points, weights = np.quantile(draws, (edges[1:] + edges[:-1]) / 2, axis=0), np.diff(edges)
    centre, scale, lowest, highest = draws.mean(0), draws.std(0), draws.min(0), draws.max(0)
    inner = np.quantile(points, settings.WARP_ANCHORS, axis=0)
    grid = [(centre, settings.UNWARPED / scale)]
    for gap in np.outer(settings.WARP_WIDTHS, scale):
        grid += [(lowest - gap, 2 / gap), (highest + gap, 2 / gap)]
        grid += [(at, 1 / gap) for at in inner]
    grid += [((lowest + highest) / 2, -x / (highest - lowest)) for x in settings.SINH_BENDS]
    anchors, bends = map(np.array, zip(*grid, strict=True))
    warped, log_slopes = warp_offset(points[:, None] - anchors, bends, np)
    variances = np.tensordot(weights, np.square(warped - np.tensordot(weights, warped, 1)), 1)
    scores = np.tensordot(weights, log_slopes, 1) - 0.5 * np.log(variances)
    scores[0] += 2 * settings.OPTIMISM / effective
    best, axes = np.nan_to_num(scores, nan=-np.inf).argmax(axis=0), np.arange(len(scale))
    return anchors[best, axes], bends[best, axes], best > 0
