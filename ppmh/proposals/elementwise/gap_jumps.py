"""Jumps between a mixture's components, for the gaps in vectors that are missing in part."""

import numpy as np

from ppmh import math as m
from ppmh.distributions import Mixture
from ppmh.graph import Node, Noise, as_node
from ppmh.model.imputation import missing_events
from ppmh.model.variables import RandomVariable
from ppmh.proposals.adaptation.schedule import Schedule, Tuner
from ppmh.proposals.base import Block, Candidate, Proposal
from ppmh.target.point import Point

_MOST_PASSES = 32  # each pass evaluates every vector, so one per vector would be quadratic


def has_mixed_gaps(variable: RandomVariable) -> bool:
    """Return whether a variable holds gaps in a mixture's vectors. It has no prior to draw from."""
    whole = variable.whole
    if whole is None or whole.gaps is None or not isinstance(whole.dist, Mixture):
        return False
    return missing_events(whole.gaps, whole.dist) is None


class GapJumps(Proposal):
    """Shifts the gaps of one vector from one component to another, all chosen at random."""

    def setup(self, block: Block) -> None:
        (self.unknown,) = block.unknowns
        whole = self.unknown.variable.whole
        assert whole is not None and whole.gaps is not None
        self.gaps, self.mixture = whole.gaps, block.target.variables[whole.parts[-1].name].dist
        vectors = np.flatnonzero(self.gaps) // np.prod(self.mixture.event_shape)
        distinct, self.vectors = np.unique(vectors, return_inverse=True)
        self.count = len(distinct)
        self.passes = 1 if block.calls_python else min(self.count, _MOST_PASSES)

    def propose(self, point: Point, noise: Noise, turn: Node) -> Candidate:
        mixture = self.mixture.map(lambda node: point[self.block.target.rewritten(node)])
        assert isinstance(mixture, Mixture)
        centres = m.stack(
            [m.broadcast_to(x.typical(), self.gaps.shape)[self.gaps] for x in mixture.parts()]
        )
        source, step = noise.integers(0, len(centres), ()), noise.integers(1, len(centres), ())
        shift = centres[(source + step) % len(centres)] - centres[source]
        is_chosen = as_node(self.vectors) == noise.integers(0, self.count, ())
        values = point[self.unknown.value] + m.where(is_chosen, shift, 0.0)
        return self.block.candidate(point, [values], noise)

    def warm_up(self, tuner: Tuner) -> Schedule:
        yield 200
