"""A move that takes a point to the same place in another mode.

It picks the component that the point belongs to, standardises the point there, and restores it
in another (Warp-U: Wang, Jones and Meng, 2022). Some moves reflect the standardised point, or
turn or redraw it. All are reversible under the mixture q, so the Hastings
term is log q(position) - log q(candidate). A poor fit costs acceptances, and never exactness.
"""

import math

import numpy as np

from ppmh import math as m
from ppmh.graph import FLOAT, INT, Node, Noise, as_node, inputs_of, loop
from ppmh.graph.control import LIVE
from ppmh.graph.noise import small_sine
from ppmh.model.joint import Role
from ppmh.proposals.adaptation.schedule import Schedule, Tuner
from ppmh.proposals.base import Block, Candidate, Proposal, flatten, unflatten
from ppmh.proposals.elementwise.summed_out import summable
from ppmh.proposals.jumps.modes import Modes, wrapped
from ppmh.target.point import Point
from ppmh.target.recentring import on_effect

_CHANGED, _REFLECTED = 0.4, 0.2  # shares of the jumps; the rest keep the standardised point
_FRESH = 0.6  # of the changes; only a fresh draw leaves a far tail at once
_FREEDOM = 2  # under lighter tails, a chain sticks far out in a skewed mode
_LEAST_TURN = 0.05
_BURN_IN, _CURVED_PASSES = 200, 4


def _times(factor: Node, vector: Node) -> Node:
    return factor * vector if factor.ndim == 1 else factor @ vector


class ModeJump(Proposal):
    """Moves all the continuous unknowns, and redraws the discrete ones that can be summed out."""

    recentres = True  # it allows for whatever the other proposals have fitted
    changes_mode = True

    def __init__(self, modes: Modes) -> None:
        self.modes = modes

    @property
    def adapts(self) -> bool:
        return False

    def setup(self, block: Block) -> None:
        modes = self.modes
        self.real = [x for x in block.coordinates if x.dtype == FLOAT]
        self.summed = summable(block.layout, block.unknowns)
        # With room to spare, runs that find a different number of modes share their machine code.
        rows = np.minimum(
            np.arange(max(4, 1 << len(modes.weights).bit_length())), len(modes.weights) - 1
        )
        # A light mode gets more than its share of candidates, so its weight is measured well.
        shares = np.sqrt(modes.weights) / np.sqrt(modes.weights).sum()
        tables = (modes.centres, modes.factors, modes.whitenings, modes.labels)
        self.centres, self.factors, self.whitenings, self.labels = (
            block.setting(x[rows]) for x in tables
        )
        self.log_constants = block.setting((np.log(shares) - modes.log_volumes)[rows])
        self.cumulative = block.setting(np.append(np.cumsum(shares)[:-1], 1.0)[rows])
        self.count, self.released = block.setting(len(shares)), block.setting(False)
        self._marker = block.setting(True)
        # The ends of a curved mode hold a chain for many jumps, which cost little beside a path.
        is_curved = len(shares) > modes.count and not block.calls_python
        self.passes = m.where(
            self.released | ~block.layout.tuning,
            block.setting(_CURVED_PASSES if is_curved else 1),
            0,
        )

    def warm_up(self, tuner: Tuner) -> Schedule:
        self.prepare_for_swaps(tuner)
        yield _BURN_IN

    def prepare_for_swaps(self, tuner: Tuner) -> None:
        tuner[self.released] = True

    def explores(self, call: Node) -> bool:
        """Return whether a call into Python is for a jump's candidate, which may be far out."""
        return self._marker in set(inputs_of(call.inputs[:1]))

    def watch(self, point: Point) -> dict[str, Node]:
        return {}

    def stats(self, point: Point) -> dict[str, Node]:
        return {"mode": self._weigh(self._position(point))[3]}

    def _weigh(self, position: Node, noise: Noise | None = None) -> list[Node]:
        """Return log q, and a component with the standardised point in it, and its label.

        The component is drawn by its share of q; without noise, it is the likeliest.
        """
        size, freedom = position.size, _FREEDOM

        def add(k: Node, state: list[Node]) -> list[Node]:
            total, best, *chosen = state
            white = _times(
                self.whitenings[k], wrapped(position - self.centres[k], self.modes.periodic)
            )
            own = self.log_constants[k] - (freedom + size) / 2 * m.log(1 + white @ white / freedom)
            score = own - m.log(noise.fork(k).standard_exponential()) if noise else own
            pairs = zip((k, white, self.labels[k]), chosen, strict=True)
            kept = (m.where(score > best, new, old) for new, old in pairs)
            return [m.logaddexp(total, own), m.maximum(score, best), *kept]

        total, _, *chosen = loop(self.count, [-np.inf, -np.inf, 0, np.zeros(size), 0], add)
        return [total, *chosen]

    def _turned(self, white: Node, stays: Node, noise: Noise) -> Node:
        """Keep, reflect, turn or redraw a standardised point, in ways that keep the Student-t.

        That is a normal of random width. A turn draws the width given the point, as pCN does.
        """
        kind, length, freshness = noise.random(3)
        changes = stays | (kind < _CHANGED)
        afresh = changes & (freshness < _FRESH)
        angle = m.minimum(m.exp(math.log(_LEAST_TURN) * (1 - 1.5 * length)), 1.0)
        angle = math.pi / 2 * m.where(afresh, 1.0, m.where(changes, angle, 0.0))
        kept = small_sine(math.pi / 2 - angle) * m.where(~stays & (kind > 1 - _REFLECTED), -1, 1)
        squares = m.square(noise.standard_normal(_FREEDOM + white.size))
        given = (_FREEDOM + white @ white) / squares.sum()
        width = m.sqrt(m.where(afresh, _FREEDOM / squares[:_FREEDOM].sum(), given))
        return kept * white + small_sine(angle) * width * noise.standard_normal(white.size)

    def propose(self, point: Point, noise: Noise, turn: Node) -> Candidate:
        position, periodic = self._position(point), self.modes.periodic
        log_q_current, own, white, _ = self._weigh(position, noise)
        other = m.sum(m.cast(noise.random() > self.cumulative, INT))
        white = self._turned(white, other == own, noise)

        def restore(k: Node, state: list[Node]) -> list[Node]:
            new = _times(self.factors[k], white), self.centres[k]
            return [m.where(k == other, *pair) for pair in zip(new, state, strict=True)]

        offset, centre = loop(self.count, [position, position], restore)
        # An angle stays on its winding, and a component covers one turn of it.
        new = wrapped(centre + offset, periodic) + (position - wrapped(position, periodic))
        possible = (m.abs(offset) < np.where(periodic, math.pi, np.inf)).all()
        log_hastings = log_q_current - self._weigh(new)[0]
        possible &= self._marker
        coordinates = self._coordinates(point, new)
        for each in self.summed:

            def given(values: Node, at: dict[Node, Node], x: Node = each.variable) -> Point:
                return point.moved(at | {x: values}, noise, possible)

            before, _ = each.weigh(lambda values: given(values, {}))
            after, drawn = each.weigh(lambda values: given(values, coordinates), noise)
            coordinates[each.variable] = drawn
            log_hastings += m.sum(each.log_weight(point) - before) + after.sum()
        moved = point.moved(coordinates, noise, possible)
        log_hastings -= sum(each.log_weight(moved).sum() for each in self.summed)
        log_hastings += self._log_volume(moved) - self._log_volume(point)
        return Candidate(point, moved, m.where(possible, log_hastings, -np.inf), possible)

    # The modes were fitted before warm-up re-centred anything, so points go through that form.

    def _unfitted(self, point: Point, position: Node) -> Point:
        target = self.block.target
        known = {x: point[x] for x in target.coordinates} | {LIVE: as_node(False)}
        known |= dict(zip(self.real, unflatten(position, self.real), strict=True))
        for each in target.recentrings.values():
            known |= {node: as_node(first) for node, first in each.settings.items()}
        return Point(point.layout, known)

    def _position(self, point: Point) -> Node:
        parts = {x: point[x] for x in self.real}
        for each in self.block.target.recentrings.values():
            parts[each.coordinate] = each.standardised([point[x] for x in each.parts], 0.0, 0.0)
        return flatten(list(parts.values()))

    def _coordinates(self, point: Point, position: Node) -> dict[Node, Node]:
        unfitted = self._unfitted(point, position)
        coordinates = {x: unfitted[x] for x in self.real}
        for each in self.block.target.recentrings.values():
            data = on_effect(each.precision, each.pull, *(unfitted[x] for x in each.link))
            coordinates[each.coordinate] = each.standardised(
                [unfitted[x] for x in each.parts], *data
            )
        return coordinates

    def _log_volume(self, point: Point) -> Node:
        """Return the log of |d coordinates / d position|."""
        target = self.block.target
        names = {each.name for each in target.recentrings.values()}
        totals = [t.total for t in target.terms if t.role is Role.JACOBIAN and t.name in names]
        unfitted = self._unfitted(point, self._position(point))
        return sum((unfitted[total] - point[total] for total in totals), as_node(0.0))
