"""Learns how strongly the data holds each element of a hierarchical variable.

The curvature comes from nudging the coordinates and reading the compiled gradient again.
"""

import numpy as np

from ppmh.graph import Array, Node, as_node
from ppmh.proposals.adaptation.schedule import Tuner
from ppmh.proposals.base import Block
from ppmh.proposals.gradient import settings
from ppmh.target.recentring import Recentring, on_effect

Probes = dict[Recentring, list[Node]]


def recentring_probes(block: Block, gradients: list[Node]) -> Probes:
    """For each map: what the data sees, its slope in that per unit weight, the link and parts."""
    target, by_coordinate = block.target, dict(zip(block.coordinates, gradients, strict=True))
    probes = {}
    for each in target.recentrings.values():
        if each.learns and each.coordinate in by_coordinate:
            slope = each.slope(target, by_coordinate[each.coordinate]) / (each.weight * each.gain)
            seen = each.shift + each.gain * target.rewritten(each.effect)
            probes[each] = [seen, slope, *each.link, *each.parts]
    return probes


def _middle(values: Array, fallback: Array) -> Array:
    """Return the median over the first axis of the finite values."""
    finite = np.isfinite(values)
    ordered, count = np.sort(np.where(finite, values, np.inf), axis=0), finite.sum(axis=0)
    low, high = (np.take_along_axis(ordered, i[None], 0)[0] for i in ((count - 1) // 2, count // 2))
    return np.where(count > 0, 0.5 * (low + high), fallback)


class Recentrer:
    def __init__(self, tuner: Tuner, probes: Probes) -> None:
        self.tuner, self.probes = tuner, probes
        self._coupled: set[Recentring] = set()  # maps whose elements affect one another's slopes

    def _measure(self, maps: list[Recentring], count: int | None = None) -> list[list[Array]]:
        """Return each map's first `count` probes, with axes that broadcast against its effect."""
        wanted = [self.probes[each][:count] for each in maps]
        values = iter(self.tuner.refresh([node for nodes in wanted for node in nodes]))

        def aligned(value: Array, ndim: int) -> Array:
            return value.reshape(len(value), *[1] * (1 + ndim - value.ndim), *value.shape[1:])

        pairs = zip(maps, wanted, strict=True)
        return [[aligned(next(values), each.effect.ndim) for _ in nodes] for each, nodes in pairs]

    def _curvatures(self, maps: list[Recentring], rounds: int) -> list[Array]:
        """Nudge the maps together, and every `rounds`-th element at a time."""
        tuner, coordinates = self.tuner, [each.coordinate for each in maps]
        starts = [tuner[node] for node in coordinates]
        results = [np.full(self._here[each][0].shape, np.nan) for each in maps]
        for turn in range(rounds):
            chosen = [np.arange(x.size).reshape(x.shape) % rounds == turn for x in coordinates]
            for node, start, mask in zip(coordinates, starts, chosen, strict=True):
                nudge = tuner.rng.uniform(-1, 1, start.shape)
                tuner[node] = start + mask * settings.NUDGE * (nudge + np.sign(nudge))
            for number, (effect, slope) in enumerate(self._measure(maps, 2)):
                old_effect, old_slope = self._here[maps[number]][:2]
                curvature = (old_slope - slope) / (effect - old_effect)
                np.copyto(results[number], curvature, where=rounds == 1 or chosen[number])
        for node, start in zip(coordinates, starts, strict=True):
            tuner[node] = start
        return results

    def _checked(self, each: Recentring, first: Array, second: Array) -> Array:
        """Keep the curvatures that two nudges agree on; if few do, nudge elements in turn."""
        if not each.by_element:
            return np.concatenate([first, second], axis=0)
        differ = np.abs(first - second) > settings.AGREEMENT * np.abs(first + second)
        if each not in self._coupled and differ.mean() > settings.COUPLED and each.effect.size > 1:
            self._coupled.add(each)
            rounds = min(each.effect.size, settings.MOST_ROUNDS)
            return self._checked(each, *(self._curvatures([each], rounds)[0] for _ in range(2)))
        return np.where(differ, np.nan, 0.5 * (first + second))

    def refit(self, chains: Array) -> None:
        """Fit the maps to the curvature at these chains. No variable changes its value."""
        tuner, maps = self.tuner, list(self.probes)
        if not (maps and tuner.may_recentre):
            return
        self._here = dict(zip(maps, self._measure(maps), strict=True))
        plain = [each for each in maps if each not in self._coupled]
        turns = min(len(plain), settings.MOST_GROUPS)
        groups = [(plain[turn::turns], 1) for turn in range(turns)]
        groups += [
            ([x], min(x.effect.size, settings.MOST_ROUNDS)) for x in maps if x in self._coupled
        ]
        fits = {}
        for group, rounds in groups:
            twice = self._curvatures(group, rounds), self._curvatures(group, rounds)
            for each, first, second in zip(group, *twice, strict=True):
                curvature = self._checked(each, first, second)
                curvature = curvature[np.resize(chains, len(curvature))]
                precision = np.maximum(_middle(curvature, tuner[each.precision]), 0.0)
                effect, slope = self._here[each][:2]
                pull = _middle((slope + precision * effect)[chains], tuner[each.pull])
                fits[each] = precision, np.where(precision > 0, pull, 0.0)
        for each, (precision, pull) in fits.items():
            _, _, weight, shift, gain, *parts = self._here[each]
            data = on_effect(precision, pull, weight, shift, gain)
            coordinate = as_node(each.standardised(parts, *data)).eval()
            if np.isfinite(coordinate).all():
                tuner[each.precision], tuner[each.pull] = precision, pull
                tuner[each.coordinate] = coordinate
        tuner.refresh()
