"""A symmetric walk on each element of an integer variable."""

from collections.abc import Callable

import numpy as np

from ppmh import math as m
from ppmh.graph import INT, Array, Node, Noise
from ppmh.proposals.adaptation.schedule import Schedule, Tuner
from ppmh.proposals.base import Block, Candidate
from ppmh.proposals.elementwise.colouring import ElementwiseProposal
from ppmh.proposals.elementwise.gibbs import known_range
from ppmh.target.point import Point

_LONG_JUMPS = 0.15
_LONGEST_STEP = 2.0**52


def signed_step(scale: Node, noise: Noise) -> Node:
    """Return non-zero integers of about this size, either way; a few are far longer or shorter."""
    size, kind, direction = (noise.random(scale.shape) for _ in range(3))
    rare = m.exp(m.log(kind / _LONG_JUMPS) * m.where(size < 0.5, 2.0, -2.0))
    length = m.ceil(scale * m.where(kind < _LONG_JUMPS, rare, 2 * size))
    length = m.cast(m.clip(length, 1, _LONGEST_STEP), INT)
    return m.where(direction < 0.5, length, -length)


def fit_scale(tuner: Tuner, scale: Node, arrange: Callable[[Array], Array] = np.ravel) -> Schedule:
    """Fit the sizes of steps to the spread of the watched position, arranged like them."""
    for number in range(30):
        draws = (yield 40)["position"]
        before = tuner[scale]
        spread = arrange(np.median(draws.std(axis=1), axis=0)).reshape(before.shape)
        tuner[scale] = after = np.maximum(np.maximum(2 * spread, before / 4), 1.0)
        if number >= 4 and (np.abs(np.log(after / before)) < 0.7).mean() > 0.9:
            break


class IntegerWalk(ElementwiseProposal):
    """Steps whose size adapts per element, with occasional jumps across the whole range."""

    def setup(self, block: Block) -> None:
        super().setup(block)
        self.scale = block.setting(np.ones(block.coordinates[0].shape))
        self.range = known_range(block.unknowns[0])

    def propose(self, point: Point, noise: Noise, turn: Node) -> Candidate:
        return self.candidate(point, self.stepped(point, noise), turn, noise)

    def stepped(self, point: Point, noise: Noise) -> Node:
        """Return a symmetric candidate for every element."""
        values = point[self.rows.variable] + signed_step(self.scale, noise)
        if self.range is not None:
            anywhere = noise.integers(self.range[0], self.range[1] + 1, values.shape)
            values = m.where(noise.random(values.shape) < _LONG_JUMPS, anywhere, values)
        return values

    def warm_up(self, tuner: Tuner) -> Schedule:
        return fit_scale(tuner, self.scale)
