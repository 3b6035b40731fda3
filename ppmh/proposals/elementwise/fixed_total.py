"""A move for vectors of counts with a fixed total."""

import numpy as np

from ppmh import math as m
from ppmh.graph import Node, Noise
from ppmh.proposals.adaptation.schedule import Schedule, Tuner
from ppmh.proposals.base import Block, Candidate
from ppmh.proposals.elementwise.colouring import ElementwiseProposal
from ppmh.proposals.elementwise.integer_walk import signed_step
from ppmh.target.point import Point


class Exchange(ElementwiseProposal):
    """Each count in turn gives some units to another in its row, or takes them."""

    row_ndim = 1

    def setup(self, block: Block) -> None:
        super().setup(block)
        self.passes *= self.rows.variable.shape[-1]
        self.scale = block.setting(np.ones(self.rows.variable.shape))

    def propose(self, point: Point, noise: Noise, turn: Node) -> Candidate:
        counts = point[self.rows.variable]
        length = counts.shape[-1]
        own = np.arange(length) == turn % length
        partner = np.arange(length) == noise.integers(0, length, self.rows.shape)[..., None]
        scales = (m.where(cell, self.scale, 0.0).sum(-1) for cell in (own, partner))
        amount = signed_step(m.minimum(*scales), noise)[..., None]
        change = m.where(own, amount, 0) - m.where(partner, amount, 0)
        return self.candidate(point, counts + change, turn // length, noise)

    def warm_up(self, tuner: Tuner) -> Schedule:
        for _ in range(8):
            spread = np.median((yield 40)["position"].std(axis=1), axis=0)
            tuner[self.scale] = np.maximum(1.5 * spread, 1.0).reshape(self.scale.shape)
