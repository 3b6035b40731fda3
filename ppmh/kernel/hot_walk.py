"""A user's random walk under tempering: as given on the cold rung, stretched on the hot ones."""

from typing import Any

import numpy as np

from ppmh.graph import FLOAT
from ppmh.proposals.base import Block, Proposal, WarmUp
from ppmh.proposals.given.random_walk import RandomWalk

_WINDOWS, _LENGTH = 10, 20


class HotWalk(RandomWalk):
    """A walk that suits one mode would need thousands of steps to cross a hot rung."""

    def setup(self, block: Block) -> None:
        super().setup(block)
        self.stretch = block.setting(1.0)

    def warm_up(self, tuner: Any) -> WarmUp:
        wanted = 0.234 + 0.2 / self.block.size
        for number in range(_WINDOWS):
            excess = (yield _LENGTH)["accepted"].mean() - wanted
            if tuner.rung:
                gain = 4.0 if number < _WINDOWS - 3 else 1.5
                tuner[self.stretch] = max(1.0, tuner[self.stretch] * np.exp(gain * excess))


def for_rungs(proposal: Proposal, block: Block) -> Proposal:
    """Return the proposal to use under tempering. Counts cannot be stretched and stay exact."""
    if type(proposal) is not RandomWalk:
        return proposal
    if proposal.increment is not None and any(x.dtype != FLOAT for x in block.coordinates):
        return proposal
    walk = HotWalk()
    vars(walk).update(vars(proposal))
    return walk
