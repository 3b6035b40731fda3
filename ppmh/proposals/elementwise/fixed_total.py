"""A move for vectors of counts with a fixed total."""

import numpy as np

from ppmh import math as m
from ppmh.graph import Node, Noise
from ppmh.proposals.base import Block, Candidate, Proposal, Tuner, WarmUp
from ppmh.proposals.elementwise.integer_walk import signed_step
from ppmh.target.point import Point


class Exchange(Proposal):
    """Each count in turn gives some units to another on the same last axis, or takes them."""

    unconstrained = False

    def setup(self, block: Block) -> None:
        self.passes = block.size
        self.scale = block.setting(np.ones(block.size))

    def propose(self, point: Point, noise: Noise, turn: Node) -> Candidate:
        (counts,) = self.block.values(point)
        length, cells = counts.shape[-1], np.arange(counts.size)
        partner = turn - turn % length + noise.integers(0, length)
        amount = signed_step(m.minimum(self.scale[turn], self.scale[partner]), noise)
        change = m.where(cells == turn, amount, 0) - m.where(cells == partner, amount, 0)
        return self.block.candidate(point, [counts + change.reshape(counts.shape)], noise)

    def warm_up(self, tuner: Tuner) -> WarmUp:
        for _ in range(8):
            draws = (yield 40)["position"]
            tuner[self.scale] = np.maximum(1.5 * np.median(draws.std(axis=1), axis=0), 1.0)
