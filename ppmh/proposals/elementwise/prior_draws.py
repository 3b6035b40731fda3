"""Draws from a prior whose mass has gaps, which no step or path can cross."""

import math

import numpy as np

from ppmh import math as m
from ppmh.distributions import Categorical, Distribution
from ppmh.graph import Node, Noise, Shape, as_node
from ppmh.graph.count_noise import CountNoise
from ppmh.model.joint import Unknown
from ppmh.proposals.adaptation.schedule import Schedule, Tuner
from ppmh.proposals.base import Block, Candidate, Proposal
from ppmh.proposals.elementwise.colouring import ColouredRows
from ppmh.proposals.elementwise.dependence import by_row, row_dependence
from ppmh.proposals.elementwise.integer_walk import IntegerWalk
from ppmh.proposals.given.from_distribution import draws_in_python
from ppmh.target.point import Point

_SHARE_OF_JUMPS = 0.3
_MOST_COMPARISONS = 20_000  # per sweep; a categorical draw makes one per class


def needs_jumps(dist: Distribution) -> bool:
    """Return whether a prior may have modes that steps cannot join, and a draw to be trusted."""
    if isinstance(dist, Categorical):
        return math.prod(dist.shape) * dist.p.shape[-1] <= _MOST_COMPARISONS
    try:
        # A user's `random=` need not agree with the density beside it.
        return dist.has_modes and not (draws_in_python(dist) and dist.has_user_code)
    except NotImplementedError:  # a component with only a density
        return False


def has_compiled_draws(dist: Distribution) -> bool:
    """Return whether a prior's draws can be trusted, and need no check of its parameters."""
    try:
        return not (dist.has_user_code or draws_in_python(dist))
    except NotImplementedError:
        return False


def _prior_at(block: Block, point: Point) -> Distribution:
    """Return the prior of the block's one variable, given the others."""
    return block.unknowns[0].dist.map(lambda node: point[block.target.rewritten(node)])


def _log_hastings(block: Block, candidate: Candidate, drawn: Node) -> Node:
    """The priors at the two ends can differ, since a re-centred parent may move with its child."""
    forward, reverse = _prior_at(block, candidate.current), _prior_at(block, candidate.point)
    return reverse.logp(block.values(candidate.current)[0]) - forward.logp(drawn)


class PriorJumps(IntegerWalk):
    """Each element takes a step, or else a draw from its prior given the other variables."""

    def propose(self, point: Point, noise: Noise, turn: Node) -> Candidate:
        rows, drawn = self.rows, _prior_at(self.block, point).sample(CountNoise(noise.key()))
        jumps = (noise.random(drawn.shape) < _SHARE_OF_JUMPS) & rows.active(turn)
        values = m.where(jumps, drawn, self.stepped(point, noise))
        candidate = self.candidate(point, values, turn, noise)
        log_hastings = m.where(jumps, _log_hastings(self.block, candidate, drawn), 0.0)
        candidate.log_hastings += rows.per_decision(log_hastings)
        return candidate


def _separate_rows(unknown: Unknown) -> Shape:
    """Return the longest leading shape of the batch whose rows the transform does not mix."""
    shape, coordinate = unknown.dist.batch_shape, unknown.coordinate
    while shape and unknown.variable.has_own_transform:
        if coordinate.shape[: len(shape)] == shape:
            (pattern,) = row_dependence([unknown.value], coordinate, shape)
            if pattern is not None:
                elements, rows = pattern.nonzero()
                if (elements // (unknown.value.size // math.prod(shape)) == rows).all():
                    break
        shape = shape[:-1]
    return shape


class ComponentJumps(Proposal):
    """Each element, or each vector of a batch, takes a draw from its prior given the rest.

    Independent rows move in one pass. Behind a black box one moves, chosen at random.
    """

    def setup(self, block: Block) -> None:
        (self.unknown,) = block.unknowns
        self.rows = ColouredRows(block, _separate_rows(self.unknown))
        self.within = self.unknown.dist.batch_shape[len(self.rows.shape) :]  # the draws of a row
        self.passes = 1 if block.calls_python else self.rows.count * math.prod(self.within)

    def propose(self, point: Point, noise: Noise, turn: Node) -> Candidate:
        block, rows, count = self.block, self.rows, math.prod(self.within)
        prior = _prior_at(block, point)
        current, drawn = point[self.unknown.value], prior.sample(CountNoise(noise.key()))
        turn = noise.integers(0, rows.count * count, ()) if block.calls_python else turn
        active = by_row(rows.active(turn // count), len(prior.batch_shape))
        active &= as_node(np.arange(count).reshape(self.within)) == turn % count
        values = m.where(by_row(active, drawn.ndim), drawn, current)
        if block.calls_python:
            candidate = block.candidate(point, [values], noise)
        else:
            candidate = rows.candidate(point, self._coordinates(point, values), turn // count)
        log_hastings = _log_hastings(block, candidate, drawn)
        candidate.log_hastings += rows.per_decision(m.where(active, log_hastings, 0.0))
        return candidate

    def _coordinates(self, point: Point, values: Node) -> Node:
        """Return the values' coordinates. A row that the transform cannot reach keeps its own."""
        own, forward = self.block.target.inverse(self.unknown)
        free = point.given({own: values})[forward]
        axes = tuple(range(len(self.rows.shape), free.ndim))
        exists = m.all(m.isfinite(free), axes, keepdims=True)
        return m.where(exists, free, point[self.unknown.coordinate])

    def warm_up(self, tuner: Tuner) -> Schedule:
        yield 200
