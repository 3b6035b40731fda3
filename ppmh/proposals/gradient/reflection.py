"""Paths bounce off walls, as in Skilling's Galilean Monte Carlo (2012).

At a point beyond some walls, the velocity's part across them is reversed where it would have been
kicked. That depends on the position alone, so the path stays reversible and keeps volume, and no
crossing need be found. Off flat walls, the next point is as far inside as the one before.
"""

from collections.abc import Callable

import numpy as np

from ppmh import math as m
from ppmh.graph import Node, as_node, gradient, substitute
from ppmh.graph.control import loop_while
from ppmh.proposals.base import Block, flatten
from ppmh.proposals.gradient import settings
from ppmh.target.point import Point
from ppmh.target.walls import Walls


class Reflection:
    """Warm-up sets `used` to 0 if no path meets a wall, and then this costs nothing."""

    def __init__(self, block: Block, walls: Walls) -> None:
        self.block, self.walls, self.used = block, walls, block.setting(1)
        self.meetings = block.setting(0, per_chain=True)  # the paths that met a wall in warm-up
        self.most = min(settings.MOST_WALLS, block.size, sum(gap.size for gap in walls.gaps))

    @classmethod
    def of(cls, block: Block) -> "Reflection | None":
        """Return None if the block can meet no wall."""
        walls, mask = block.target.walls, block.target.mask
        meets = walls and mask([walls.excess]) & mask(block.coordinates)
        return cls(block, walls) if walls and meets else None

    def _normal(self, number: Node) -> Node:
        """Return a blend of the normals of the walls that are crossed. Enough blends span them."""
        rng, gaps = np.random.default_rng(0), self.walls.gaps
        weighted = {x: x * as_node(rng.uniform(1, 2, (self.most, *x.shape)))[number] for x in gaps}
        (excess,) = substitute([self.walls.excess], weighted)
        return flatten(gradient(excess, self.block.coordinates))

    def kicked(
        self,
        start: Point,
        position: Node,
        pull: Callable[[Node, Node], Node],
        before: Node,
        after: Node,
    ) -> tuple[Node, Node]:
        """Return the velocity after a kick or a bounce, and whether it was a bounce.

        `pull` maps a position and a gradient there to the velocity's coordinates.
        """

        def reflect(number: Node, values: list[Node]) -> list[Node]:
            _, bounced, velocity, basis = values
            here = position + 0 * number  # which keeps the work in the loop
            normal = pull(here, self.block.at(start, here, None)[self._normal(number)])
            fresh = normal - (basis @ normal) @ basis
            length = m.sum(m.square(fresh))
            found = length > settings.ROUNDING * m.sum(m.square(normal))  # inside, both are zero
            unit = m.where(found, fresh / m.sqrt(length), 0.0)
            basis = m.where(as_node(np.arange(self.most)[:, None]) == number, unit, basis)
            return [found, bounced | found, velocity - m.sum(unit * (before + after)) * unit, basis]

        starts = [True, False, after, np.zeros((self.most, self.block.size))]
        _, bounced, velocity, _ = loop_while(self.used * self.most, starts, reflect)
        return velocity, bounced
