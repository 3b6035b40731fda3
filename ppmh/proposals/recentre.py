"""Learns how strongly the data holds each element of a hierarchical variable."""

import numpy as np

from ppmh.graph import Array, Node
from ppmh.model.recentring import Recentring
from ppmh.proposals.base import Block, Tuner

Probes = dict[Recentring, list[Node]]
_MOST_SEPARATE_PROBES = 4


def recentring_probes(block: Block, gradients: list[Node]) -> Probes:
    """For each map: its effect, the data's slope in that per unit weight, the weight, its parts."""
    by_unknown = dict(zip(block.unknowns, gradients, strict=True))
    rewritten = block.target.rewritten
    return {
        each: [
            rewritten(each.effect),
            each.slope(by_unknown[each.unknown]) / each.weight,
            each.weight,
            *each.parts,
        ]
        for each in block.target.recentrings
        if each.unknown in by_unknown
    }


def _measure(tuner: Tuner, probes: Probes) -> dict[Recentring, list[Array]]:
    values = iter(tuner.refresh([node for group in probes.values() for node in group]))

    def aligned(value: Array, ndim: int) -> Array:
        return value.reshape(len(value), *[1] * (1 + ndim - value.ndim), *value.shape[1:])

    return {
        each: [aligned(next(values), each.effect.ndim) for _ in group]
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
            (effect, slope, *_), (other_effect, other_slope, *_) = here[each], nearby[each]
            curvature = (slope - other_slope) / (other_effect - effect)
            precision = np.maximum(_middle(curvature[chains], tuner[each.precision]), 0.0)
            pull = slope + precision * effect
            pull = _middle(pull[chains], tuner[each.pull])
            fits[each] = precision, np.where(precision > 0, pull, 0.0)
    for each, (precision, pull) in fits.items():
        _, _, weight, *parts = here[each]
        coordinate = np.asarray(each.standardised(parts, weight * precision, weight * pull))
        if np.isfinite(coordinate).all():
            tuner[each.precision], tuner[each.pull] = precision, pull
            tuner[each.unknown.coordinate] = coordinate
    tuner.refresh()
