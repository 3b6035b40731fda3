"""Steps along whole-number directions, such as those that keep a known sum."""

from collections.abc import Collection

import numpy as np

from ppmh.graph import Node, Noise, as_node
from ppmh.proposals.adaptation.schedule import Schedule, Tuner
from ppmh.proposals.base import Block, Candidate
from ppmh.proposals.elementwise.dependence import summands
from ppmh.proposals.elementwise.integer_walk import fit_scale, signed_step
from ppmh.proposals.tied.linear import Sums
from ppmh.proposals.tied.sets import SetProposal, of_colour
from ppmh.target.point import Point


class Shift(SetProposal):
    """Adds a multiple of a row of `members`, of either sign, to the elements."""

    def setup(self, block: Block) -> None:
        super().setup(block)
        self.directions = self.sets.by_element(self.members)
        self.scale = block.setting(np.ones((self.sets.count, self.sets.width)))

    def kept(self, block: Block) -> Collection[Node]:
        """A sum that no direction changes does not keep them from moving side by side."""
        if self.members.shape[0] < 2 or block.calls_python:
            return ()
        terms = [term.elements for term in block.target.terms_of(block.coordinates)]
        parts = self.elements.written(list(summands(terms, *block.coordinates)))
        sums = Sums([self.elements.vector, *parts], self.elements.vector)
        return [x for x in sums.exact if not (sums.matrices[x] @ self.members.T).count_nonzero()]

    def propose(self, point: Point, noise: Noise, turn: Node) -> Candidate:
        colour = self.colour(noise, turn)
        lengths = self.sets.spread(signed_step(as_node(self.scale)[colour], noise), colour)
        values = self.values(point) + lengths * of_colour(self.directions, colour)
        return self.candidate(point, values, colour, noise)

    def warm_up(self, tuner: Tuner) -> Schedule:
        members = self.members

        def by_direction(spread: np.ndarray) -> np.ndarray:
            room = spread[members.indices] / np.abs(members.data)
            return self.sets.by_slot(np.minimum.reduceat(room, members.indptr[:-1]), 0.0)

        return fit_scale(tuner, self.scale, by_direction)
