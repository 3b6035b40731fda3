"""Finds the peaks of a density: by climbs from the prior, and scans through the best so far."""

import functools
import itertools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from ppmh.graph import Array
from ppmh.proposals.jumps.modes import wrapped
from ppmh.search.landscape import Landscape, Peaks
from ppmh.search.space import Reference, Space

_SCREENED, _SCANNED, _SCANNED_IF_RUGGED = 0.3, 0.15, 0.7  # shares of a round's evaluations
_FIRST_CLIMBS, _FIRST_PATIENCE = 8, 3  # these show what a climb costs, and may overrun the round
_FIRST_DRAWS, _MOST_DRAWS = 400, 40_000
_TRENDED, _MOST_TREND_TERMS = 0.9, 300  # the lowest draws can be low enough to swamp the trend
_FEW_HITS = 3  # a peak that was reached less often suggests others that were never reached
_MANY_BUMPS = 8  # along one axis; scans then get more of the effort
_SHORTEST_LINE, _LEAST_RISE, _SHAKE = 24, 1e-6, 3.0
_WEIGHTY = math.log(100)
_LONGEST_LINE, _MOST_COMPONENTS = 3000, 20
MOST_PEAKS = 64


def _surprising_first(standard: Array, heights: Array) -> Array:
    """Order draws by how far they rise above a smooth trend, as those near another peak do.

    The trend is quadratic in the standardised coordinates and in their prior probabilities.
    """
    order = np.argsort(-heights)[: int(_TRENDED * np.count_nonzero(heights > -np.inf))]
    z, size = standard[order], standard.shape[1]
    columns = [np.ones((len(z), 1)), z, z * z, (shares := np.tanh(z / 2)), shares * shares]
    if 4 * size * (size + 3) < len(z):
        i, j = np.triu_indices(size, 1)
        columns += [z[:, i] * z[:, j], shares[:, i] * shares[:, j]]
    design, seen = np.hstack(columns), heights[order]
    if 2 * design.shape[1] > len(z) or design.shape[1] > _MOST_TREND_TERMS:
        return order
    squares = design.T @ design + 1e-8 * np.eye(design.shape[1])
    return order[np.argsort(design @ np.linalg.solve(squares, design.T @ seen) - seen)]


class Exploration:
    """`peaks` are distinct, with the heaviest first. `hits` counts the climbs to each."""

    def __init__(
        self, space: Space, land: Landscape, reference: Reference, rng: np.random.Generator
    ) -> None:
        self.space, self.land, self.reference, self.rng = space, land, reference, rng
        self.peaks = Peaks(np.empty((0, space.size)), np.empty(0), np.empty((0, space.size)))
        self.hits = np.empty(0)
        self.screened = np.empty((0, space.size)), np.empty(0)  # draws, and log-weights
        self.from_starts = np.empty(0)  # the heights that the chains' own starts lead to
        self.overflows = False  # whether peaks of weight were dropped for lack of room
        self.climb_cost = 0.0
        self.highest = Peaks(reference.centre[None], np.array([-np.inf]), reference.scale[None])
        self.is_resolved = True  # whether the latest scan was fine enough for its bumps
        self._bumps = np.zeros(space.size)  # the most peaks that a scan of each axis has shown

    @property
    def weighty(self) -> Array:
        masses = self.peaks.log_masses
        return masses > masses.max(initial=-np.inf) - _WEIGHTY

    @property
    def is_settled(self) -> bool:
        """Whether every peak of weight has been reached several times."""
        return bool((self.hits[self.weighty] >= _FEW_HITS).all())

    @property
    def bumps(self) -> int:
        """The most peaks that a scan along one axis has shown, besides the one that it crossed."""
        return int(self._bumps.max())

    def round(self, allowed: float, starts: Array) -> None:
        """Spend about this many evaluations."""
        # Where one axis has many bumps, climbs from the prior seldom get all coordinates right.
        scanned = allowed * (_SCANNED_IF_RUGGED if self.bumps > _MANY_BUMPS else _SCANNED)
        self._climb_from_prior(allowed - scanned, starts)
        self._scan(scanned)
        if len(self.hits) and (len(self.hits) > 1 or self.bumps or not self.is_settled):
            self._relabel(allowed)

    def _climb_from_prior(self, allowed: float, starts: Array) -> None:
        land, reference, limit = self.land, self.reference, self.land.spent + allowed
        most = _MOST_DRAWS if self.climb_cost or land.is_costly else _FIRST_DRAWS
        draws = reference.draw(self.rng, int(np.clip(_SCREENED * allowed, _FIRST_CLIMBS, most)))
        log_weights = land.heights(draws) - reference.log_density(draws)
        self.screened = draws, log_weights
        ranked = draws[_surprising_first((draws - reference.centre) / reference.scale, log_weights)]

        def climb(given: Array, count: int, allowed: float) -> Peaks:
            # A low basin has no high draws, so most climbs start anywhere.
            nonlocal ranked
            chosen, ranked = np.split(ranked, [-(-count // 3)])
            points = np.vstack([given, chosen, reference.draw(self.rng, count - len(chosen))])
            before, ends = land.spent, self._climb(points, allowed)
            self.climb_cost = (land.spent - before) / len(points)
            return ends

        if not self.climb_cost:
            patience = allowed * (1 if land.is_costly else _FIRST_PATIENCE)
            self.from_starts = climb(starts, _FIRST_CLIMBS, patience).heights[: len(starts)]
        while (count := min(int((limit - land.spent) / self.climb_cost), land.batch)) >= 4:
            climb(starts[:0], count, 2 * (limit - land.spent))
            if count < land.batch and not land.is_costly:
                break

    def _climb(self, starts: Array, allowed: float, hits: int = 1) -> Peaks:
        """Return the ends, with no height for a climb that ran out of evaluations."""
        ends, is_peak = self.land.climb(starts, self.peaks, allowed)
        ends = ends._replace(places=wrapped(ends.places, self.space.periodic))
        if ends.heights.max() > self.highest.heights[0]:
            self.highest = ends.take(ends.heights.argmax(keepdims=True))
        self._absorb(ends.take(is_peak), hits)
        return ends._replace(heights=np.where(is_peak, ends.heights, -np.inf))

    def _absorb(self, ends: Peaks, worth: int) -> None:
        """Add these ends to the distinct peaks. Keep the heaviest."""
        peaks, hits = (
            self.peaks.joined(ends),
            np.append(self.hits, np.full(len(ends.heights), worth)),
        )
        masses = peaks.log_masses * (not self.space.is_conditional)
        # The rough scales can be off by a factor in every coordinate.
        left = np.flatnonzero(masses > masses.max(initial=-np.inf) - 15 - self.space.size)
        left, distinct = left[np.argsort(-peaks.heights[left], kind="stable")], list[int]()
        while len(left) and len(distinct) < 4 * MOST_PEAKS:
            gaps = (peaks.places[left] - peaks.places[left[0]]) / peaks.scales[left[0]]
            same = np.einsum("nk,nk->n", gaps, gaps) < 1
            hits[left[0]] = hits[left[same]].sum()
            distinct.append(left[0])
            left = left[~same]
        kept = np.array(distinct, int)
        joins = self._joins(peaks.take(kept), kept >= len(self.hits))
        for lower in np.flatnonzero(joins >= 0)[::-1]:
            hits[kept[joins[lower]]] += hits[kept[lower]]
        kept = kept[joins < 0]
        kept = kept[np.argsort(-masses[kept], kind="stable")]
        if len(kept) > MOST_PEAKS:
            self.overflows |= masses[kept[MOST_PEAKS]] > masses[kept[0]] - _WEIGHTY
        self.peaks, self.hits = peaks.take(kept[:MOST_PEAKS]), hits[kept[:MOST_PEAKS]]

    def _joins(self, peaks: Peaks, is_new: Array) -> Array:
        """For peaks from high to low: the nearest higher one if no valley parts them, or -1."""
        joins = np.full(len(is_new), -1)
        if len(joins) < 2:
            return joins
        places = peaks.places / self.reference.scale
        squares = np.square(places[:, None] - places).sum(axis=2)
        higher = np.where(np.tri(len(joins), k=-1, dtype=bool), squares, np.inf).argmin(axis=1)
        # A wide peak beside a spike is a mode of its own, with or without a valley.
        widths = np.log(peaks.scales).sum(axis=1)
        is_alike = widths < widths[higher] + 2 + self.space.size
        lower = 1 + np.flatnonzero((is_alike & (is_new | is_new[higher]))[1:])
        lower = lower[
            self.land.are_joined(
                peaks.places[lower], peaks.places[higher[lower]], peaks.heights[lower]
            )
        ]
        joins[lower] = higher[lower]
        return joins

    def _line(self, bases: Peaks, axis: int, count: int) -> tuple[Array, Array]:
        """Return points along an axis through a good peak, and which of them may count as bumps."""
        rng = self.rng
        base = bases.take(min(rng.geometric(0.5), len(bases.heights)) - 1)
        place = base.places
        if (
            self.bumps > _MANY_BUMPS
        ):  # a part that fits only noise is a poor probe, but held loosely
            scales = _SHAKE * rng.random() * np.minimum(base.scales, self.reference.scale)
            place = place + scales * rng.normal(size=len(place))
        values = np.sort(np.append(self.reference.line(rng, axis, count), base.places[axis]))
        points = np.repeat(place[None], len(values), axis=0)
        points[:, axis] = values
        return points, values != base.places[axis]

    def _scan(self, allowed: float) -> None:
        """Vary one coordinate at a time, and climb from the highest bumps."""
        size = self.space.size
        # An axis with many bumps, such as a period, needs a fine grid.
        axes = np.argsort(self.rng.random(size) - self._bumps)[
            : int(np.clip(allowed / 48, 1, size))
        ]
        shares = (1 + self._bumps[axes]) ** 2
        counts = (_SHORTEST_LINE + allowed / 2 * shares / shares.sum()).astype(int)
        repeats = 1 + counts // _LONGEST_LINE
        axes, counts = np.repeat(axes, repeats), np.repeat(counts // repeats, repeats)
        line_through = functools.partial(self._line, self.highest.joined(self.peaks))
        grid, is_other = map(np.concatenate, zip(*map(line_through, axes, counts), strict=True))
        heights, line = self.land.heights(grid), np.repeat(np.arange(len(axes)), counts + 1)
        is_first = np.diff(line, prepend=-1, append=-1) != 0
        rises = np.diff(heights, prepend=0.0, append=0.0)
        rose, falls = is_first[:-1] | (rises[:-1] > _LEAST_RISE), is_first[1:] | (rises[1:] <= 0)
        bumps = np.flatnonzero(rose & falls & is_other & (heights > -np.inf))
        seen = np.bincount(line[bumps], minlength=len(axes))
        np.maximum.at(self._bumps, axes, seen)
        self.is_resolved = not (
            (seen > 1) & (seen > counts / 12) & (counts < _LONGEST_LINE / 2)
        ).any()
        if len(bumps):
            # Lines differ in level, so a bump is judged against the others on its own.
            levels = np.bincount(line[bumps], heights[bumps])[line[bumps]] / seen[line[bumps]]
            merits = heights[bumps] - levels * (self.bumps > _MANY_BUMPS)
            count = int(np.clip(allowed / 2 / self.climb_cost, 2, self.land.batch))
            self._climb(grid[bumps[np.argsort(-merits)[:count]]], allowed + 20 * self.climb_cost)

    def _relabel(self, allowed: float) -> None:
        """Climb from the best peak with its components in other orders, where those fit as well."""
        best, trials = self.space.split(self.peaks.places[:1]), []
        for length in sorted(
            {n for u in self.space.unknowns for n in u.value.shape if 1 < n <= _MOST_COMPONENTS}
        ):
            orders: Iterable[Any] = itertools.permutations(range(length))
            if math.factorial(length) > (most := min(2 * MOST_PEAKS, int(allowed / 8))):
                orders = (self.rng.permutation(length) for _ in range(most))
            trials += [
                self.space.flattened(self.space.relabelled(best, np.array(x))) for x in orders
            ]
        if trials:
            starts = np.unique(np.vstack(trials), axis=0)
            gaps = (starts[:, None] - self.peaks.places) / self.peaks.scales
            starts = starts[np.square(gaps).sum(axis=2).min(axis=1) > 1]
            starts = starts[self.land.heights(starts) > self.peaks.heights[0] - 1]
            if len(starts):
                self._climb(starts[: 2 * MOST_PEAKS], np.inf, _FEW_HITS)  # no luck is in these
