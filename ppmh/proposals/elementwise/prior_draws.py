"""An integer walk that also draws from the prior, for priors whose mass has gaps."""

import math

from ppmh import math as m
from ppmh.distributions import Categorical, Distribution, Mixture
from ppmh.graph import Node, Noise
from ppmh.graph.count_noise import CountNoise
from ppmh.proposals.base import Block, Candidate
from ppmh.proposals.elementwise.integer_walk import IntegerWalk
from ppmh.proposals.given.from_distribution import draws_in_python
from ppmh.target.point import Point

_SHARE_OF_JUMPS = 0.3
_MOST_COMPARISONS = 20_000  # a categorical draw costs one per class, where a step costs one in all


def _has_modes(dist: Distribution) -> bool:
    wrapped = () if dist.event_shape else dist.components()
    return isinstance(dist, Mixture | Categorical) or any(map(_has_modes, wrapped))


def needs_jumps(dist: Distribution) -> bool:
    """Return whether a prior may have modes that steps cannot join, and a draw to be trusted."""
    if isinstance(dist, Categorical):
        return math.prod(dist.shape) * dist.p.shape[-1] <= _MOST_COMPARISONS
    try:
        # A user's `random=` need not agree with the density beside it.
        return _has_modes(dist) and not (draws_in_python(dist) and dist.has_user_code)
    except NotImplementedError:  # a component with only a density
        return False


def prior_at(block: Block, point: Point) -> Distribution:
    """Return the prior of the block's one variable, given the others.

    It can differ at the two ends of a jump, since a re-centred parent may move with its child.
    """
    (unknown,) = block.unknowns
    return unknown.dist.map(lambda node: point[block.target.rewritten(node)])


class PriorJumps(IntegerWalk):
    """Each element takes a step, or else a draw from its prior given the other variables."""

    def propose(self, point: Point, noise: Noise, turn: Node) -> Candidate:
        rows, prior = self.rows, prior_at(self.block, point)
        current = point[rows.variable]
        drawn = prior.sample(CountNoise(noise.key()))
        jumps = (noise.random(current.shape) < _SHARE_OF_JUMPS) & rows.active(turn)
        values = m.where(jumps, drawn, self.stepped(point, noise))
        candidate = self.candidate(point, values, turn, noise)
        reverse = prior_at(self.block, candidate.point)
        log_hastings = m.where(jumps, reverse.logp(current) - prior.logp(drawn), 0.0)
        candidate.log_hastings += rows.per_decision(log_hastings)
        return candidate
