"""Draws from a continuous mixture prior, which cross the gaps that no path can."""

import math

import numpy as np

from ppmh import math as m
from ppmh.graph import Node, Noise, Shape, as_node
from ppmh.graph.count_noise import CountNoise
from ppmh.model.joint import Unknown
from ppmh.proposals.adaptation.schedule import Schedule, Tuner
from ppmh.proposals.base import Block, Candidate, Proposal
from ppmh.proposals.elementwise.colouring import Rows
from ppmh.proposals.elementwise.dependence import by_row, row_dependence
from ppmh.proposals.elementwise.prior_draws import prior_at
from ppmh.target.point import Point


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
        self.rows = Rows(block, _separate_rows(self.unknown))
        self.within = self.unknown.dist.batch_shape[len(self.rows.shape) :]  # the draws of a row
        self.passes = 1 if block.calls_python else self.rows.count * math.prod(self.within)

    def propose(self, point: Point, noise: Noise, turn: Node) -> Candidate:
        block, rows, count = self.block, self.rows, math.prod(self.within)
        prior = prior_at(block, point)
        current, drawn = point[self.unknown.value], prior.sample(CountNoise(noise.key()))
        turn = noise.integers(0, rows.count * count, ()) if block.calls_python else turn
        active = by_row(rows.active(turn // count), len(prior.batch_shape))
        active &= as_node(np.arange(count).reshape(self.within)) == turn % count
        values = m.where(by_row(active, drawn.ndim), drawn, current)
        if block.calls_python:
            candidate = block.candidate(point, [values], noise)
        else:
            candidate = rows.candidate(point, self._coordinates(point, values), turn // count)
        log_hastings = prior_at(block, candidate.point).logp(current) - prior.logp(drawn)
        candidate.log_hastings += rows.per_decision(m.where(active, log_hastings, 0.0))
        return candidate

    def _coordinates(self, point: Point, values: Node) -> Node:
        """A row that is out of order, or rounds onto a bound, has none and stays as it is."""
        own, forward = self.block.target.inverse(unknown := self.unknown)
        free = point.given({own: values})[forward]
        axes = tuple(range(len(self.rows.shape), free.ndim))
        exists = m.all(m.isfinite(free), axes, keepdims=True)
        return m.where(exists, free, point[unknown.coordinate])

    def warm_up(self, tuner: Tuner) -> Schedule:
        yield 200
