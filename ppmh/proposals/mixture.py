"""A random choice among proposals."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ppmh.graph import Array, Node, Noise, as_array
from ppmh.proposals.adaptation.schedule import Schedule, Tuner, interleave
from ppmh.proposals.base import Block, Proposal
from ppmh.proposals.given.from_distribution import as_proposal
from ppmh.target.point import Point


class Mixture(Proposal):
    """Each iteration uses one of `proposals`, chosen with probability proportional to `weights`.

    They may have any form that `proposal=` takes, and adaptive ones adapt. Only the chosen one
    runs, under its own Hastings term. All chains make the same choice.
    """

    def __init__(self, proposals: Sequence[Any], weights: Any = None) -> None:
        if not isinstance(proposals, list | tuple) or not proposals:
            raise TypeError(
                f"Mixture got {proposals!r:.60}. Give it a list of proposals, then their weights: "
                "Mixture([first, second], [0.9, 0.1])."
            )
        everything = [as_proposal(each) for each in proposals]
        shares = np.ones(len(everything)) if weights is None else as_array(weights).astype(float)
        if shares.shape != (len(everything),):
            raise ValueError(
                f"Mixture got {len(everything)} proposals and weights={weights}. Give one weight "
                "for each proposal."
            )
        if not (np.isfinite(shares).all() and (shares >= 0).all() and shares.any()):
            raise ValueError(
                f"Mixture got weights={weights}. They must be finite, not negative and not all 0."
            )
        self.proposals = [each for each, share in zip(everything, shares, strict=True) if share]
        self.weights = shares[shares > 0] / shares.sum()
        self.unconstrained = any(each.unconstrained for each in self.proposals)
        self.recentres = any(each.recentres for each in self.proposals)
        self.fits_modes = any(each.fits_modes for each in self.proposals)
        self.tries_neighbours = any(each.tries_neighbours for each in self.proposals)

    @property
    def adapts(self) -> bool:
        return any(each.adapts for each in self.proposals)

    def diagnose(self, accepted: Array) -> dict[str, str]:
        advice = {k: x for each in self.proposals for k, x in each.diagnose(accepted).items()}
        # The rate is that of all the parts together, so it says nothing of one.
        return {k: x for k, x in advice.items() if k != "acceptance" or len(self.proposals) == 1}

    def parts(self) -> list[Proposal]:
        return [part for each in self.proposals for part in each.parts()]

    def _changed(self, proposals: list[Proposal]) -> Proposal:
        return self if proposals == self.proposals else self.replace(proposals=proposals)

    def with_target_accept(self, target_accept: float) -> Proposal:
        return self._changed([each.with_target_accept(target_accept) for each in self.proposals])

    def at_temperature(self) -> Proposal:
        return self._changed([each.at_temperature() for each in self.proposals])

    def prepare_for_swaps(self, tuner: Tuner) -> None:
        for each in self.proposals:
            each.prepare_for_swaps(tuner)

    def setup(self, block: Block) -> None:
        self.proposals = [each.bind(block) for each in self.proposals]
        self.rates = [block.setting(0.0, per_chain=True) for _ in self.proposals]

    def alternatives(self, noise: Noise) -> list[tuple[Proposal, Node, Node]]:
        chance = noise.common().random()
        edges = [0.0, *np.cumsum(self.weights[:-1]), 1.0]
        return [
            (each, (edges[k] <= chance) & (chance < edges[k + 1]), self.rates[k])
            for k, each in enumerate(self.proposals)
        ]

    def watch(self, point: Point) -> dict[str, Node]:
        return {
            f"{k}/{name}": node
            for k, each in enumerate(self.proposals)
            for name, node in (each.watch(point) | {"accepted": point[self.rates[k]]}).items()
        }

    def probes(self) -> list[Node]:
        return [node for each in self.proposals for node in each.probes()]

    def warm_up(self, tuner: Tuner) -> Schedule:
        return interleave({f"{k}/": each.warm_up(tuner) for k, each in enumerate(self.proposals)})
