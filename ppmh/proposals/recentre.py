"""Learns how strongly the data holds each element of a hierarchical variable."""

import numpy as np

from ppmh.graph import Array, Node, as_node, gradient
from ppmh.model.recentring import Recentring
from ppmh.proposals.base import Block, Tuner

Probes = dict[Recentring, list[Node]]
_MOST_SEPARATE_PROBES = 4


def recentring_probes(block: Block, gradients: list[Node]) -> Probes:
    """For each map: its parts, the unconstrained value, and the data's slope in that value."""
    target, probes = block.target, {}
    by_unknown = dict(zip(block.unknowns, gradients, strict=True))
    for each in target.recentrings:
        if (unknown := each.unknown) in by_unknown:
            own = [t.elements.sum() for t in target.terms if t.name == unknown.name]
            (prior_slope,) = gradient(sum(own, as_node(0.0)), [unknown.coordinate])
            slope = (by_unknown[unknown] - prior_slope) / each.spread
            probes[each] = [*each.parts, unknown.free, slope]
    return probes


def _measure(tuner: Tuner, probes: Probes) -> dict[Recentring, list[Array]]:
    values = iter(tuner.refresh([node for group in probes.values() for node in group]))

    def aligned(value: Array, ndim: int) -> Array:
        return value.reshape(len(value), *[1] * (1 + ndim - value.ndim), *value.shape[1:])

    return {
        each: [aligned(next(values), each.plain.ndim) for _ in group]
        for each, group in probes.items()
    }


def _middle(values: Array, fallback: Array) -> Array:
    """Return the median over chains of the finite values."""
    finite = np.isfinite(values)
    ordered, count = np.sort(np.where(finite, values, np.inf), axis=0), finite.sum(axis=0)
    low, high = (np.take_along_axis(ordered, i[None], 0)[0] for i in ((count - 1) // 2, count // 2))
    return np.where(count > 0, 0.5 * (low + high), fallback)


def recentre(tuner: Tuner, probes: Probes, chains: Array | slice) -> None:
    """Refit the maps to the curvature at these chains. No variable changes its value."""
    if not probes:
        return
    here = _measure(tuner, probes)
    maps = list(probes)
    turns = min(len(maps), _MOST_SEPARATE_PROBES)
    fits = {}
    for group in (maps[turn::turns] for turn in range(turns)):
        coordinates = {x: tuner[x] for x in (each.unknown.coordinate for each in group)}
        for node, value in coordinates.items():
            # Random signs let the effects of elements on one another cancel.
            tuner[node] = value + np.where(tuner.rng.random(value.shape) < 0.5, -0.3, 0.3)
        nearby = _measure(tuner, probes)
        for node, value in coordinates.items():
            tuner[node] = value
        for each in group:
            *_, shift, factor, x, slope = here[each]
            *_, other_x, other_slope = nearby[each]
            curvature = (slope - other_slope) / (other_x - x) / factor**2
            precision = np.maximum(_middle(curvature[chains], tuner[each.precision]), 0.0)
            pull = slope / factor + precision * (shift + factor * x)
            pull = _middle(pull[chains], tuner[each.pull])
            fits[each] = precision, np.where(precision > 0, pull, 0.0)
    for each, (precision, pull) in fits.items():
        *parts, x, _ = here[each]
        mean, spread = each.moments(parts, precision, pull)
        coordinate = (x - mean) / spread
        if np.isfinite(coordinate).all():
            tuner[each.precision], tuner[each.pull] = precision, pull
            tuner[each.unknown.coordinate] = coordinate
    tuner.refresh()
