"""Draws from a continuous mixture prior, which cross the gaps that no path can."""

import math

import numpy as np

from ppmh import math as m
from ppmh.graph import Node, Noise, as_node, placeholder
from ppmh.graph.count_noise import CountNoise
from ppmh.proposals.base import Block, Candidate, Proposal, Tuner, WarmUp
from ppmh.proposals.elementwise.colouring import Elements
from ppmh.proposals.elementwise.prior_draws import prior_at
from ppmh.target.point import Point


class ComponentJumps(Proposal):
    """Each element, or each vector of a batch, takes a draw from its prior given the rest.

    Independent elements move in one pass. Behind a black box one moves, chosen at random.
    """

    def setup(self, block: Block) -> None:
        (self.unknown,) = block.unknowns
        dist = self.unknown.dist
        self.batch = dist.shape[: len(dist.shape) - len(dist.event_shape)]
        plain = not (dist.event_shape or self.unknown.variable.has_own_transform)
        elements = Elements(block) if plain else None
        self.elements = None if elements is None or elements.one_at_a_time else elements
        count = self.elements.count if self.elements else math.prod(self.batch)
        self.passes = 1 if block.calls_python else count

    def propose(self, point: Point, noise: Noise, turn: Node) -> Candidate:
        block, prior = self.block, prior_at(self.block, point)
        current, drawn = point[self.unknown.value], prior.sample(CountNoise(noise.key()))

        def log_hastings(candidate: Candidate) -> Node:
            return prior_at(block, candidate.point).logp(current) - prior.logp(drawn)

        if self.elements:
            candidate = self._by_colour(self.elements, point, drawn, turn)
            candidate.log_hastings += log_hastings(candidate)
            return candidate
        count = math.prod(self.batch)
        turn = noise.integers(0, count, ()) if block.calls_python else turn
        active = as_node(np.arange(count).reshape(self.batch)) == turn
        whole = m.reshape(active, self.batch + (1,) * len(prior.event_shape))
        candidate = block.candidate(point, [m.where(whole, drawn, current)], noise)
        candidate.log_hastings += m.sum(m.where(active, log_hastings(candidate), 0.0))
        return candidate

    def _by_colour(self, elements: Elements, point: Point, drawn: Node, colour: Node) -> Candidate:
        unknown, rewritten = self.unknown, self.block.target.rewritten
        own = placeholder(unknown.name, drawn.shape)
        free = point.given({own: drawn})[rewritten(unknown.transform.forward(own))]
        # A draw that rounds onto a bound has no coordinate, and so is not tried.
        values = m.where(m.isfinite(free), free, point[unknown.coordinate])
        candidate = elements.candidate(point, values, colour)
        jacobian = rewritten(unknown.transform.log_jacobian(unknown.coordinate))
        candidate.log_hastings = point[jacobian] - candidate.point[jacobian]
        return candidate

    def warm_up(self, tuner: Tuner) -> WarmUp:
        yield 200
