"""Two elements trade their values."""

import numpy as np

from ppmh.graph import Node, Noise
from ppmh.proposals.base import Block, Candidate
from ppmh.proposals.tied.sets import SetProposal, of_colour
from ppmh.target.point import Point


class Swap(SetProposal):
    """Each set is a pair. A swap keeps whatever depends only on which values are taken."""

    def setup(self, block: Block) -> None:
        super().setup(block)
        others = self.members.astype(int)
        others.data = others.indices.reshape(-1, 2)[:, ::-1].ravel() - others.indices
        self.partners = np.arange(self.elements.size) + self.sets.by_element(others)

    def propose(self, point: Point, noise: Noise, turn: Node) -> Candidate:
        colour = self.colour(noise, turn)
        values = self.values(point)[of_colour(self.partners, colour)]
        return self.candidate(point, values, colour, noise)

    def colour(self, noise: Noise, turn: Node) -> Node:
        """Swaps in a fixed order would be a fixed permutation wherever the density is level."""
        return noise.common().integers(0, self.sets.count, ())
