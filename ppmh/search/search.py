"""One search, from started chains to the modes and better starts."""

import math
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ppmh.black_boxes.forgiving import Forgiving
from ppmh.black_boxes.rows import rows_of
from ppmh.compiler import Machine
from ppmh.graph import INT, Array, Node, inputs_of
from ppmh.graph.control import KEY
from ppmh.proposals.jumps.modes import Modes
from ppmh.search.climbing import Climber
from ppmh.search.exploration import MOST_PEAKS, Exploration
from ppmh.search.fitting import laplace, log_sum, mirrored, weighed
from ppmh.search.labelling import labelled
from ppmh.search.landscape import Landscape
from ppmh.search.space import Reference

# The first round. Work is counted in additions, of which 1e10 take about a second.
_FIRST_EVALUATIONS, _FIRST_WORK, _FEWEST_EVALUATIONS = 1500, 4e6, 200
_FIRST_CALLS, _CALLS_PER_UNKNOWN, _MOST_FIRST_CALLS = 400, 400, 12_000
_FEW_BOXES = 4  # with more, a search that cannot afford a quarter of its evaluations is left out
# With several peaks, each further round doubles the effort, up to these limits.
_MOST_CALLS_TIMES = 16
_RUGGED_WORK, _MOST_WORK, _MOST_EVALUATIONS = 2e10, 3e11, 3e6
_PER_BUMP = 400  # evaluations that are due for each bump that a scan shows
_PATIENCE = 3  # the effort, over that at which a better peak last turned up
_FAR, _LEAST_SHELF = 20.0, 0.02  # standard deviations that local moves will not cover; mass there
_DOUBTFUL = 0.3  # of the weight
_FEWEST_CLIMBS = 32  # where there are several peaks
_IMPORTANCE_DRAWS = 200, 1500  # the fewest and the most in a round
_SCATTER = 0.5  # of the starts, in standard deviations
_JUMP_WORK = 100_000  # the most matrix elements in all components


@dataclass
class Findings:
    modes: Modes | None = None  # if there are several
    starts: Mapping[Node, Array] = field(default_factory=dict)  # if the chains should move


class Search:
    """`effort` scales every budget. `route` says where a machine's black boxes are called."""

    def __init__(
        self,
        climber: Climber,
        coordinates: Mapping[Node, Array],
        rng: np.random.Generator,
        effort: float,
        route: Callable[[Machine], None],
        show: Callable[[int, int], None],
        pool: Executor | None,
        threads: int,
    ) -> None:
        self.climber, self.space, self.rng = climber, (space := climber.space), rng
        self.starts = space.flattened(coordinates)
        self.reference = reference = Reference(space, self.starts)
        self.held = {x: coordinates[x][0, ...] for x in space.held}
        shared = {climber.centre: reference.centre, climber.scale: reference.scale, **self.held}

        def prepare(machine: Machine) -> None:
            route(machine)
            machine.callbacks[:] = map(Forgiving, machine.callbacks, machine.program.calls)

        def report() -> None:
            show(self.land.spent, int(self.planned))

        self.shared: dict[Node, Any] = {**shared, KEY: rng.integers(2**63, dtype=INT)}
        self.land = Landscape(climber, self.shared, prepare, report, pool, threads)
        self.found = Exploration(space, self.land, reference, rng)
        if self.land.is_costly:
            calls = _FIRST_CALLS + _CALLS_PER_UNKNOWN * (1 if space.has_gradient else space.size)
            # One evaluation calls every box and every row, where a chain's move calls one.
            each = sum(math.prod(rows_of(box)) for box in space.target.boxes)
            self.planned = effort * min(calls, _MOST_FIRST_CALLS / max(each, 1))
            self.is_affordable = each <= _FEW_BOXES or self.planned > calls / 4
            self.rugged = self.most = _MOST_CALLS_TIMES * self.planned
        else:
            work = max(_FIRST_EVALUATIONS * climber.density_cost, _FIRST_WORK)
            self.planned = effort * max(work / climber.cost, _FEWEST_EVALUATIONS)
            self.rugged, self.most = (
                max(_PATIENCE * self.planned, effort * min(work / climber.cost, _MOST_EVALUATIONS))
                for work in (_RUGGED_WORK, _MOST_WORK)
            )

    @np.errstate(all="ignore")
    def run(self) -> Findings:
        if self.land.is_costly and not (self.is_affordable and self._allow_for_noise()):
            return Findings()
        self._explore()
        peaks = self.found.peaks
        if not len(peaks.heights):
            return Findings()
        gaps = (self.found.screened[0] - peaks.places[0]) / peaks.scales[0]
        if len(peaks.heights) > 1 or self._has_shelf(peaks.log_masses, np.square(gaps).sum(1)):
            modes = self._fit()
            modes = replace(modes, is_complete=self._is_complete(modes))
            peaks = peaks.take(modes.distances(peaks.places)[0].argmin(keepdims=True))
            if len(modes.weights) > 1 or not modes.is_complete:
                white = _SCATTER * self.rng.standard_normal((1, *self.starts.shape))
                return Findings(modes, self._placed(modes.placed(white)[0], peaks.places[0]))
        # The chains keep their starts, unless one of those leads to a lesser peak.
        reached = self.found.from_starts
        if (np.abs(reached[reached > -np.inf] - peaks.heights[0]) < 3 * self.land.valley).all():
            return Findings()
        steps = peaks.scales[0] * self.rng.standard_normal(self.starts.shape)
        points = peaks.places[0] + steps / np.sqrt(self.space.size)
        return Findings(None, self._placed(points, peaks.places[0]))

    def _allow_for_noise(self) -> bool:
        """Return whether the density repeats itself, given its key. No climb works otherwise."""
        land, starts = self.land, self.starts[:2]
        heights = land.heights(starts)
        if not np.allclose(land.heights(starts), heights, rtol=1e-10, atol=1e-6):
            return False
        if KEY in set(inputs_of(self.space.target.boxes)):
            repeats = []
            for key in self.rng.integers(2**63, size=4, dtype=INT):
                self.shared[KEY] = key
                repeats.append(land.heights(starts[:1]))
            # One key may leave bumps of the noise's size everywhere.
            self.land.valley += 4 * np.nan_to_num(np.std(repeats, ddof=1), nan=1.0)
            self.rugged = self.most = 0.0
        return True

    def _explore(self) -> None:
        land, found = self.land, self.found
        best, changed_at = np.inf, 0
        while True:
            found.round(self.planned - land.spent, np.unique(self.starts, axis=0))
            top = found.highest.heights[0]
            best, changed_at = top, land.spent if top > best + 1 and len(found.hits) else changed_at
            wanted = max(min(_PER_BUMP * found.bumps, self.rugged), _PATIENCE * changed_at)
            wanted = max(wanted, _FEWEST_CLIMBS * found.climb_cost * (len(found.hits) > 1))
            self.planned = min(2 * max(land.spent, self.planned), self.most)
            is_settled = found.is_resolved and (found.is_settled or len(found.hits) < 2)
            is_spent = found.overflows or self.planned < 1.2 * land.spent
            if is_spent or (is_settled and land.spent >= wanted):
                return

    def _has_shelf(self, log_masses: Array, distances: Array) -> bool:
        """Whether the draws from the reference show mass far from every peak."""
        # A funnel's bulk is far from its peak, and easy to reach.
        if self.space.target.recentrings or self.space.is_conditional:
            return False
        log_weights = self.found.screened[1]
        far = np.where(distances > _FAR**2 + 10 * self.space.size, log_weights, -np.inf)
        return bool(log_sum(far) > log_sum(log_masses) + np.log(_LEAST_SHELF * len(far)))

    def _fit(self) -> Modes:
        size, reference, peaks = self.space.size, self.reference, self.found.peaks
        factors, log_masses = laplace(self.land, peaks, reference)
        if self.space.is_conditional:  # other held values may favour any of them
            log_masses = np.full_like(log_masses, log_masses.max())
        room = int(np.clip(_JUMP_WORK / factors[0].size, 4, MOST_PEAKS))
        kept = np.argsort(-log_masses, kind="stable")[:room]
        shares = np.exp(log_masses - log_sum(log_masses))
        self.found.overflows |= shares[kept].sum() < 1 - _DOUBTFUL / 10
        # Laplace's error grows with the dimension.
        kept = kept[~(log_masses[kept] < log_masses.max() - 10 - size / 2)]
        places, weights, periodic = peaks.places[kept], shares[kept], self.space.periodic
        modes = Modes(
            places, mirrored(places, factors[kept]), weights, np.arange(len(kept)), periodic
        )
        if self._has_shelf(log_masses, modes.distances(self.found.screened[0]).min(axis=0)):
            wide = 1.5 * reference.scales.mean(axis=0)
            modes = Modes(
                np.vstack([modes.centres, reference.centre]),
                np.concatenate([modes.factors, [np.diag(wide) if factors.ndim == 3 else wide]]),
                np.append(weights, 1.0) / 2,
                np.arange(len(kept) + 1),
                modes.periodic,
            )
        if len(modes.weights) == 1 or self.space.is_conditional:
            return modes
        affordable = 0 if self.land.is_costly else _FIRST_WORK / self.climber.cost
        draws = int(np.clip(affordable, *_IMPORTANCE_DRAWS))
        modes, sample = weighed(self.land, modes, reference, self.rng, draws)
        return modes if sample is None else labelled(self.land, modes, sample, self.rng)

    def _is_complete(self, modes: Modes) -> bool:
        """Whether modes that were reached only once, or that found no room, have little weight."""
        found = self.found
        distances = modes.distances(found.peaks.places)
        hits = np.bincount(modes.labels[distances.argmin(axis=0)], found.hits, modes.count)
        lucky = modes.weights[hits[modes.labels] == 1].sum() if len(found.hits) > 2 else 0.0
        # The peaks of a ridge can be countless too, but then they make few modes.
        crowded = found.overflows and modes.count > len(modes.weights) / 2
        return not self.most or bool(lucky < _DOUBTFUL and not crowded)

    def _placed(self, points: Array, sure: Array) -> dict[Node, Array]:
        """Return coordinates for the chains: these points, or `sure` where they are far lower."""
        if self.space.is_conditional:  # other held values may favour other modes
            return {}
        heights = self.land.heights(np.vstack([points, sure]))
        points = np.where(heights[:-1, None] > heights[-1] - 10 - 2 * len(sure), points, sure)
        held = {x: np.repeat(value[None], len(points), axis=0) for x, value in self.held.items()}
        return self.space.split(points) | self.land.likeliest(points) | held
