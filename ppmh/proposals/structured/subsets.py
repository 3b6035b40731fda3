"""Spike and slab: each coefficient has an indicator, and being off is the same as being zero.

A quadratic stands in for the log-likelihood. Under it, a coefficient leaves, and any other or none
takes its place, with all the live ones integrated out. The accept rule judges many such steps at
once. For a normal linear model the quadratic is exact.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ppmh import math as m
from ppmh.distributions.supports import REAL
from ppmh.graph import INT, Array, Node, Noise, as_node, loop, substitute
from ppmh.graph.elementwise import LOG_ROOT_TWO_PI
from ppmh.graph.linalg import solve_triangular
from ppmh.model.joint import Role, Unknown
from ppmh.proposals.adaptation.schedule import Schedule, Tuner
from ppmh.proposals.base import Block, Candidate, Proposal, flatten
from ppmh.proposals.structured.laplace import Surface
from ppmh.proposals.structured.quadratic import Quadratic, Swept, sweep
from ppmh.proposals.structured.summing_out import Finder
from ppmh.proposals.structured.switching import Switching, prior_at
from ppmh.target.point import Point

_CAPACITY = 32  # of coefficients that are integrated out together
_MOST_TRIES = 8
_SHARE_UNLIMITED = 0.05  # of the jumps, which can reach any number of live coefficients
_WINDOWS = (10, 10, 20, 20, 40, 40, 60)


def _as_normal(unknown: Unknown, point: Point) -> tuple[Node, Node]:
    """Return a mean and a precision for a prior, which is flat if it has no scale."""
    prior = prior_at(point.target, unknown, point)
    lower, upper = (getattr(prior.support, end, None) for end in ("lower", "upper"))
    if prior.support is REAL and (form := prior.location_scale()) is not None:
        mean, scale = form
    elif lower is not None and upper is not None:
        mean, scale = prior.typical(), (upper - lower) / 2
    else:
        mean = prior.typical()
        scale = as_node(np.inf) if lower is upper else mean - (upper if lower is None else lower)
    return m.broadcast_to(mean, prior.shape), m.broadcast_to(1 / m.square(scale), prior.shape)


class Subsets(Switching):
    """`owners` has each coordinate's indicator, or -1 for one such as an intercept."""

    unconstrained = False
    owners: Array
    finders: Sequence[Finder] = ()  # of the slabs that another step may sum out

    def setup(self, block: Block) -> None:
        super().setup(block)
        self.pinned, self.choices = np.flatnonzero(self.owners < 0), int((self.owners >= 0).sum())
        self.capacity = min(self.choices, _CAPACITY)
        self.centre, self.hessian = (block.setting(x(self.size)) for x in (np.zeros, np.eye))
        self.slots, self.steps = block.setting(self.choices), block.setting(self.capacity)
        self.tries, self.is_early = block.setting(1), block.setting(False)
        names, terms = {x.name for x in block.unknowns}, block.target.terms_of(self.coordinates)
        others = (x for x in terms if x.role is Role.LIKELIHOOD or x.name not in names)
        self.fit = sum((term.total for term in others), as_node(0.0))
        all_on = Point(block.layout, {}).moved(dict.fromkeys(self.indicators, 1))
        self.all_on = [all_on[self.fit], all_on[self.slope(self.fit)]]
        self.all_on.append(flatten([_as_normal(x, all_on)[1] for x in self.reals]))

    def live(self, point: Point) -> Node:
        return (self.states(point)[np.maximum(self.owners, 0)] != 0) | (self.owners < 0)

    def _quadratic(self, point: Point) -> Quadratic:
        """Expand around a fixed centre, so that only the other unknowns matter."""
        at = self.at(point, self.centre, as_node(np.ones(self.choices, INT)))
        slope, diagonal = at[self.all_on[1]], m.diagonal(self.hessian)
        # The other unknowns, such as the noise, may scale the curvature that warm-up measured.
        nudge = m.where(diagonal > 0, 0.01 * np.cos(np.arange(self.size)) / m.sqrt(diagonal), 0.0)
        nudged = self.at(at, self.centre + nudge)[self.all_on[1]]
        scale = (slope - nudged) @ nudge / (nudge @ self.hessian @ nudge)
        scale = m.where((scale > 0) & (scale < np.inf), scale, 1.0)
        mean, own = (flatten(x) for x in zip(*(_as_normal(x, at) for x in self.reals), strict=True))

        # Each prior meets its normal stand-in at the centre, or else at the stand-in's mean.
        def height(x: Node) -> Node:
            moved, target = self.at(at, x), self.block.target
            priors = [prior_at(target, y, at).logp(moved[y.value]) for y in self.reals]
            return flatten(priors) + own * x * (0.5 * x - mean)

        heights = m.where(m.isfinite(near := height(self.centre)), near, height(mean))
        chances = [prior_at(self.block.target, x, at) for x in self.labels]
        odds = flatten([x.logp(1) - x.logp(0) for x in chances])[np.maximum(self.owners, 0)]
        heights = m.where(self.owners < 0, 0.0, heights + m.clip(odds, -1e3, 1e3))
        linear = slope + scale * (self.hessian @ self.centre) + own * mean
        return Quadratic(linear, self.hessian, scale, own, heights)

    def scaled(self, point: Point, vector: Node, transposed: bool = False) -> Node:
        own = flatten([_as_normal(x, point)[1] for x in self.reals])
        precision = m.diagonal(self.hessian) + own
        return m.where(self.live(point) & (precision > 0), vector / m.sqrt(precision), 0.0)

    def _seated(self, live: Node, slots: Node, noise: Noise) -> Node:
        """Seat the live coefficients in that many slots at random. Return the first few slots."""

        def seat(slot: Node, state: list[Node]) -> list[Node]:
            waiting, rank = state[1], noise.fork(slot).integers(1, slots - slot + 1)
            is_chosen = waiting & (m.cumsum(waiting) == rank)
            member = m.where(is_chosen, np.arange(1, self.size + 1), 0).sum() - 1
            return [
                m.where(np.arange(self.capacity) == slot, member, state[0]),
                waiting & ~is_chosen,
            ]

        start = [np.full(self.capacity, -1), live & (self.owners >= 0)]
        return m.concatenate([loop(m.minimum(slots, self.capacity), start, seat)[0], self.pinned])

    def jump(self, point: Point, noise: Noise, turn: Node) -> Candidate:
        effects = m.where(self.live(point), self.position(point), 0.0)
        return self._refilled(point, self._quadratic(point), effects, 0.0, noise)

    def _refilled(
        self, point: Point, quadratic: Quadratic, before: Node, offset: Any, noise: Noise
    ) -> Candidate:
        """Refill some slots. Since the seating is random, their order makes no difference."""
        live, always = self.live(point), len(self.pinned)
        slots = m.where(noise.common().random() < _SHARE_UNLIMITED, self.choices, self.slots)
        start, others = sweep(quadratic, self._seated(live, slots, noise), before, live)
        least = 1e-13 * quadratic.diagonal  # what rounding leaves of a predictor given twice

        def refill(slot: Node, state: list[Node]) -> Swept:
            own, swept = noise.fork(slot), Swept(*state).emptied(slot)
            swept = swept._replace(curvature=m.maximum(swept.curvature, least))
            variance = 1 / swept.curvature
            gains = quadratic.heights + 0.5 * m.square(swept.score) * variance
            gains = m.where(swept.live, -np.inf, gains)
            top = m.maximum(gains.max(), 0.0)
            weights = m.cumsum(m.exp(gains - top) * m.sqrt(2 * np.pi * variance))
            empty = (slots + always - swept.live.sum()) * m.exp(-top)
            member = m.sum(weights < own.random() * (weights[-1] + empty))
            member = m.where(member < self.size, member, -1)
            return swept.filled(slot, member, quadratic.rows(member), own.standard_normal())

        end = Swept(*loop(m.minimum(self.steps, slots), start, refill))
        values = m.where(end.members < 0, 0.0, end.values)
        after = others + m.scatter_add(values, [end.members], before.shape)
        after = self._pinned_drawn(quadratic, after, noise)
        states = m.cast(end.live[np.argsort(self.owners)[always:]], INT)
        change = quadratic.at(after, end.live) - quadratic.at(before, live)
        change = m.where(live.sum() - always <= slots, change, np.inf)
        candidate = self.candidate(point, self.at(point, offset + after, states), -change, noise)
        # Far from the bulk, a quadratic may promise much more than the gain that it does bring.
        candidate.tuning_bias = m.where(self.is_early, 0.9 * m.clip(change - 10, 0.0, 1e300), 0.0)
        return candidate

    def _pinned_drawn(self, quadratic: Quadratic, x: Node, noise: Noise) -> Node:
        """Draw what is always live, unless paths move it. This commutes with refilling a slot."""
        if not len(self.pinned):
            return x
        factor = m.cholesky(quadratic.rows(as_node(self.pinned))[:, self.pinned])
        slope = (quadratic.linear - quadratic.times(x))[self.pinned]
        standard = solve_triangular(factor, slope) + noise.standard_normal(slope.shape)
        change = m.where(self.paths == 0, solve_triangular(factor, standard, transposed=True), 0.0)
        return x + m.scatter_add(change, [self.pinned], x.shape)

    def probes(self) -> list[Node]:
        return self.all_on

    def _refit(self, tuner: Tuner, centre: Array | None) -> None:
        surface, free = Surface(tuner, self.coordinates, self.all_on[:2]), np.ones(self.size, bool)
        with surface.borrowing(self.block.target.coordinates) as position:
            if centre is None:
                centre = surface.mode(position, free, tuner.refresh(self.all_on[2:])[0][0])
            tuner[self.centre], tuner[self.hessian] = centre, surface.curvature(centre, free)

    def warm_up(self, tuner: Tuner) -> Schedule:
        self._refit(tuner, None)
        steps = self.capacity
        for number, length in enumerate(_WINDOWS):
            tuner[self.is_early] = number < 3
            window = yield length
            live, position = (window[key][:, length // 2 :] for key in ("live", "position"))
            if not live.size:
                break
            self._refit(tuner, np.where(live, position, 0.0).mean((0, 1)))
            self.path.pool(tuner)
            most = int(live.sum(2).max()) - len(self.pinned)
            tuner[self.slots] = slots = min(most + most // 4 + 4, self.choices)
            rate = window["accepted"].mean()
            steps = steps // 2 if rate < 0.4 else 2 * steps if rate > 0.8 else steps
            tuner[self.steps] = steps = int(np.clip(steps, 1, min(slots, self.capacity)))
            tuner[self.tries] = min(round(slots / steps), _MOST_TRIES)
            # An exact quadratic draws the live coefficients better than a path does.
            tuner[self.paths] = int(number < 3 or rate < 0.9 or not self.gated)


class NarrowSpikes(Subsets):
    """The spike is a narrow prior, and not a zero (George and McCulloch, 1993).

    A live coefficient is a draw from the spike plus an excess. Jumps change only the excesses.
    """

    def _normals(self, point: Point, states: Any) -> list[Node]:
        at = self.at(point, self.centre, m.broadcast_to(states, self.choices))
        return [flatten(x) for x in zip(*(_as_normal(x, at) for x in self.reals), strict=True)]

    def scaled(self, point: Point, vector: Node, transposed: bool = False) -> Node:
        precision = m.diagonal(self.hessian) + self._normals(point, self.states(point))[1]
        return m.where(precision > 0, vector / m.sqrt(precision), 0.0)

    def jump(self, point: Point, noise: Noise, turn: Node) -> Candidate:
        whole, live, position = self._quadratic(point), self.live(point), self.position(point)
        (mean, narrow), is_free = self._normals(point, 0), self.owners >= 0
        share = m.where(is_free, m.minimum(whole.own / narrow, 0.5), 0.0)  # of a slab's variance
        spread = m.sqrt((1 - share) / narrow)

        def log_spikes(at: Point) -> Node:
            standard = (spikes - mean - share * (self.position(at) - mean)) / spread
            each = -0.5 * m.square(standard) - m.log(spread) - LOG_ROOT_TWO_PI
            return m.where(self.live(at) & is_free, each, 0.0).sum()

        drawn = mean + share * (position - mean) + spread * noise.standard_normal(self.size)
        spikes = m.where(is_free, m.where(live, drawn, position), 0.0)
        own, pull = whole.own / (1 - share), m.where(is_free, whole.own * mean, 0.0)
        linear = whole.linear - pull - whole.scale * (self.hessian @ spikes)
        heights = whole.heights + 0.5 * (pull * mean - m.log1p(-share))
        excess = whole._replace(linear=linear, own=own, heights=heights)
        candidate = self._refilled(point, excess, position - spikes, spikes, noise)
        candidate.log_hastings += log_spikes(candidate.point) - log_spikes(point)
        return candidate


class Rescaling(Proposal):
    """Grows a scale that multiplies a slab, and shrinks the slab's live elements to match.

    The data fix their products, so neither could move far alone. `live` is a function of the
    vector `states` of the indicators. The block has the scale, the slab, then the indicators.
    """

    unconstrained = False
    tries_neighbours = True
    passes = 3
    live: Node
    states: Node

    def propose(self, point: Point, noise: Noise, turn: Node) -> Candidate:
        scale, slab, *indicators = self.block.values(point)
        (live,) = substitute([self.live], {self.states: flatten(indicators)})
        stretch = 2.4 * noise.standard_normal() / m.sqrt(2 * live.sum() + 1)
        values = [scale * m.exp(stretch), m.where(live, slab * m.exp(-stretch), slab), *indicators]
        candidate = self.block.candidate(point, values, noise)
        candidate.log_hastings += (1 - live.sum()) * stretch
        return candidate

    def warm_up(self, tuner: Tuner) -> Schedule:
        yield 100
