"""The proposal that moves each group of unknowns at the cost of its own calls alone."""

import numpy as np

from ppmh.graph import Node, Noise, as_node
from ppmh.proposals.adaptation.schedule import Schedule, Tuner
from ppmh.proposals.base import Block, Proposal
from ppmh.proposals.blockwise.grouping import Grouping
from ppmh.proposals.blockwise.layer import Layer
from ppmh.proposals.blockwise.warm_up import BlockwiseWarmUp
from ppmh.proposals.gradient_free.fitted import too_many
from ppmh.target.point import Point


class Blockwise(Proposal):
    """Applies a `Layer` for each level and size of group, the leaders first.

    The groups' parents, which feed no call, move twice: alone, which is free, and with the groups
    in their frames, which the neck of a funnel needs.
    """

    fits_modes = True

    def setup(self, block: Block) -> None:
        grouping = Grouping(block)
        self.layers: list[Layer] = []
        for level, size in np.unique([grouping.levels, grouping.sizes], axis=1).T:
            groups = np.flatnonzero((grouping.levels == level) & (grouping.sizes == size))
            framed = [x for x in self.layers if x.frames]
            if grouping.parents in groups:
                self.layers.insert(0, Layer(grouping, groups, []))
            if framed or grouping.parents not in groups:
                self.layers.insert(0, Layer(grouping, groups, framed if level else []))

    def caution(self) -> str | None:
        return too_many(max(layer.size for layer in self.layers), self.block)

    def alternatives(self, noise: Noise) -> list[tuple[Proposal, Node, Node]]:
        return [(layer, as_node(True), layer.rate) for layer in self.layers]

    def watch(self, point: Point) -> dict[str, Node]:
        return super().watch(point) | {
            f"{k}/{name}": point[kept]
            for k, layer in enumerate(self.layers)
            for name, kept in layer.last_move.items()
        }

    def warm_up(self, tuner: Tuner) -> Schedule:
        return BlockwiseWarmUp(self.layers, tuner).run()
