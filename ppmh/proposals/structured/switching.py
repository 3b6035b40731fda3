"""What the moves of indicators share. An unknown that is switched off is drawn from its prior.

That is a reversible jump (Green, 1995), padded to a fixed size. No step size suits an unknown
both at its prior's scale and at the data's, so these moves also take over its Hamiltonian path.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ppmh import math as m
from ppmh.distributions import Distribution
from ppmh.graph import FLOAT, Node, Noise, as_node, gradient, loop
from ppmh.graph.count_noise import CountNoise
from ppmh.model.joint import Term, Unknown
from ppmh.proposals.adaptation.schedule import Tuner
from ppmh.proposals.base import Block, Candidate, Proposal, flatten, unflatten
from ppmh.proposals.elementwise.dependence import by_row
from ppmh.proposals.gradient import settings
from ppmh.target.point import Point
from ppmh.target.target import Target

_FARTHEST = 700.0  # of a transformed coordinate; a vague prior's draws may round onto its bound
_MOST_STEPS = 24


def prior_at(target: Target, unknown: Unknown, point: Point) -> Distribution:
    return unknown.dist.map(lambda node: point[target.rewritten(node)])


def off_drawn(target: Target, unknown: Unknown, point: Point, live: Node, noise: Noise) -> Node:
    """Return an unknown's coordinate, with a draw from the prior in each event that is off."""
    drawn = prior_at(target, unknown, point).sample(CountNoise(noise.key()))
    if unknown.value is not unknown.coordinate:
        own, free = target.inverse(unknown)
        drawn = m.clip(point.given({own: drawn})[free], -_FARTHEST, _FARTHEST)
    return m.where(by_row(live, drawn.ndim), point[unknown.coordinate], drawn)


class OffSummedOut:
    """A slab's elements that are off. They say nothing of its scale, but would hold it in place."""

    def __init__(self, target: Target, unknown: Unknown, live: Node) -> None:
        self.target, self.unknown, self.live = target, unknown, live
        self.terms = [x for x in self.target.terms if x.name == unknown.name]

    def marginal_terms(self) -> list[Term]:
        return [Term.of(x.name, x.role, m.where(self.live, x.elements, 0.0)) for x in self.terms]

    def drawn(self, point: Point, noise: Noise) -> dict[Node, Node]:
        drawn = off_drawn(self.target, self.unknown, point, point[self.live], noise)
        return {self.unknown.coordinate: drawn}


class Switching(Proposal):
    """Moves indicators, the first `gated` continuous unknowns, which they switch, and some others.

    A subclass writes `jump`, which changes indicators, and says how live coordinates are scaled.
    """

    tries_neighbours = True
    target_accept = settings.TARGET_ACCEPT
    gated: int
    tries: Any = 1  # jumps per sweep

    def with_target_accept(self, target_accept: float) -> Proposal:
        return self.replace(target_accept=target_accept)

    def setup(self, block: Block) -> None:
        self.labels = [x for x in block.unknowns if x.coordinate.dtype != FLOAT]
        self.reals = [x for x in block.unknowns if x.coordinate.dtype == FLOAT]
        self.indicators = [x.coordinate for x in self.labels]
        self.coordinates = [x.coordinate for x in self.reals]
        self.size = sum(x.size for x in self.coordinates)
        terms = block.target.terms_of(self.coordinates)
        self.log_density = sum((term.total for term in terms), as_node(0.0))
        self.gradient = self.slope(self.log_density)
        self.paths = block.setting(1)  # per sweep
        self.rates = [block.setting(0.0, per_chain=True) for _ in range(2)]
        self.path = _Path().replace(owner=self, block=block)
        self.path.setup(block)

    def slope(self, log_density: Node) -> Node:
        exact = flatten(gradient(log_density, self.coordinates))
        return m.where(m.isfinite(exact), exact, 0.0)

    def live(self, point: Point) -> Node:
        """Return which of the coordinates are live."""
        raise NotImplementedError

    def scaled(self, point: Point, vector: Node, transposed: bool = False) -> Node:
        """Multiply by a root of the live coordinates' covariance, given the indicators."""
        raise NotImplementedError

    def jump(self, point: Point, noise: Noise, turn: Node) -> Candidate:
        raise NotImplementedError

    def alternatives(self, noise: Noise) -> Sequence[tuple[Proposal, Node, Node]]:
        jump = _Jump().replace(owner=self, passes=self.tries).bind(self.block)
        return [(self.path, self.paths, self.rates[0]), (jump, as_node(1), self.rates[1])]

    def position(self, point: Point) -> Node:
        return flatten([point[x] for x in self.coordinates])

    def states(self, point: Point) -> Node:
        return flatten([point[x] for x in self.indicators])

    def at(self, point: Point, position: Node, states: Node | None = None) -> Point:
        changes = dict(zip(self.coordinates, unflatten(position, self.coordinates), strict=True))
        if states is not None:
            changes |= zip(self.indicators, unflatten(states, self.indicators), strict=True)
        return point.moved(changes)

    def events(self, live: Node) -> list[tuple[Unknown, Node]]:
        """Return each switched unknown with which of its events are live."""
        pairs = zip(self.reals[: self.gated], unflatten(live, self.coordinates), strict=False)
        return [(x, mask.reshape(*x.dist.batch_shape, -1)[..., 0]) for x, mask in pairs]

    def _log_off(self, point: Point) -> Node:
        """Return each coordinate's share of the prior's log-density if it is off, or else zero."""
        shares = [as_node(np.zeros(x.size)) for x in self.coordinates]
        for number, (unknown, live) in enumerate(self.events(self.live(point))):
            total, each = as_node(0.0), unknown.coordinate.size // live.size
            jacobian = unknown.transform.log_jacobian(unknown.coordinate)
            for part in (unknown.dist.logp(unknown.value), jacobian):
                total += part.sum(tuple(range(live.ndim, part.ndim)))
            off = m.where(live, 0.0, point[self.block.target.rewritten(total)]) / each
            shares[number] = m.broadcast_to(off[..., None], (*live.shape, each))
        return flatten(shares)

    def with_off_drawn(self, point: Point, moved: Point, noise: Noise) -> tuple[Point, Node]:
        """Draw all that `moved` leaves off. Return it with the Hastings term, by coordinate."""
        target, events = self.block.target, self.events(self.live(moved))
        moved = moved.moved(
            {x.coordinate: off_drawn(target, x, moved, y, noise) for x, y in events}
        )
        return moved, self._log_off(point) - self._log_off(moved)

    def candidate(self, point: Point, moved: Point, log_hastings: Node, noise: Noise) -> Candidate:
        moved, of_draws = self.with_off_drawn(point, moved, noise)
        return Candidate(point, moved, log_hastings + of_draws.sum())

    def watch(self, point: Point) -> dict[str, Node]:
        return {"position": self.position(point), "live": self.live(point)}


class _Jump(Proposal):
    owner: Switching

    def propose(self, point: Point, noise: Noise, turn: Node) -> Candidate:
        return self.owner.jump(point, noise, turn)


class _Path(Proposal):
    """A Hamiltonian path of the live coordinates, in the scales that their indicators give them."""

    owner: Switching

    def setup(self, block: Block) -> None:
        self.steps, self.log_step = block.setting(3), block.setting(-1.0, per_chain=True)
        block.report(diverging=False)

    def propose(self, point: Point, noise: Noise, turn: Node) -> Candidate:
        owner = self.owner
        # The scales suit some values of the indicators better than others.
        step = m.exp(point[self.log_step] - 0.5 * noise.standard_exponential())

        def kick(at: Point) -> Node:
            return 0.5 * step * owner.scaled(point, at[owner.gradient], transposed=True)

        def leap(_: Node, state: list[Node]) -> list[Node]:
            position = state[0] + step * owner.scaled(point, state[1] + state[2])
            after = kick(owner.at(point, position))
            return [position, state[1] + state[2] + after, after]

        first = noise.standard_normal(owner.size)
        position, last, _ = loop(self.steps, [owner.position(point), first, kick(point)], leap)
        speed_gained = 0.5 * m.sum((last - first) * (last + first))
        stats = {"diverging": ~(speed_gained < settings.DIVERGENT_ERROR)}
        return Candidate(point, owner.at(point, position), -speed_gained, stats=stats)

    def learn(self, candidate: Candidate, probability: Node) -> Mapping[Node, Node]:
        changed = self.log_step + 0.2 * (probability - self.owner.target_accept)
        return {self.log_step: m.minimum(changed, 0.3)}

    def pool(self, tuner: Tuner) -> None:
        """Give the chains one step, and enough of them to cross the posterior."""
        tuner[self.log_step] = log_step = np.median(tuner[self.log_step])
        tuner[self.steps] = int(min(np.ceil(2 / np.exp(max(log_step, -10))), _MOST_STEPS))
