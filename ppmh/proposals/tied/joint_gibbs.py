"""Candidates from the joint conditional of a small set of elements."""

from collections.abc import Collection
from typing import Any

import numpy as np

from ppmh import math as m
from ppmh.graph import Array, Node, Noise
from ppmh.graph.traverse import cost
from ppmh.proposals.base import Block, Candidate
from ppmh.proposals.elementwise.gibbs import weighed
from ppmh.proposals.tied.sets import SetProposal, of_colour
from ppmh.target.point import Point

WORK = 500_000  # additions per sweep, beyond which fewer and smaller sets are weighed


class JointGibbs(SetProposal):
    """Weighs every combination of a set's values.

    An element takes `widths` values from `lowest` on.
    """

    def __init__(
        self, members: Any, followers: Collection[str], lowest: Array, widths: Array
    ) -> None:
        super().__init__(members, followers)
        self.lowest, self.widths = lowest, widths

    def setup(self, block: Block) -> None:
        # A combination's number has one digit for each element, in the base of its width.
        strides, logs = self.members.astype(float), np.log(self.widths[self.members.indices])
        running = np.concatenate([[0], np.cumsum(logs)])
        firsts = running[self.members.indptr]
        strides.data = np.rint(
            np.exp(running[:-1] - np.repeat(firsts[:-1], np.diff(strides.indptr)))
        )
        self.combinations = np.rint(np.exp(np.diff(firsts))).astype(int)
        super().setup(block)
        self.strides = self.sets.by_element(strides)

    def passes_for(self, block: Block) -> int:
        if block.calls_python:
            return 2 * self.elements.size
        each = cost(*(term.total for term in self.sets.terms)) * self.combinations.mean()
        return min(max(2, int(WORK // (each + 1))), self.sets.count)

    def propose(self, point: Point, noise: Noise, turn: Node) -> Candidate:
        sets, colour = self.sets, self.colour(noise, turn)
        counts = sets.by_slot(self.combinations, 1)
        own_count, current = of_colour(counts, colour), self.values(point)
        offsets = current - self.lowest
        free = of_colour(self.strides > 0, colour)
        inverse_strides = of_colour(1 / np.maximum(self.strides, 1), colour)

        def combination(number: Node) -> Node:
            """Count on from the current values. Floats divide faster than integers do."""
            digits = offsets + m.floor((number + 0.5) * inverse_strides)
            digits -= self.widths * m.floor((digits + 0.5) * (1 / self.widths))
            return m.where(free, self.lowest + m.cast(digits, current.dtype), current)

        if self.block.calls_python:  # weighing would cost a call for every combination
            values = combination(noise.integers(1, own_count[0], ()))
            return self.candidate(point, values, colour, noise)
        start = sets.log_density(point, colour)

        def log_weight(number: Node) -> Node:
            other = point.moved(self.changes(point, combination(number)))
            return m.where(number < own_count, sets.log_density(other, colour) - start, -np.inf)

        count = of_colour(counts.max(axis=1), colour)
        chosen, relative = weighed(count, start.shape, log_weight, noise)
        values = combination(sets.spread(chosen, colour))
        return self.candidate(point, values, colour, noise, -relative, relative)
