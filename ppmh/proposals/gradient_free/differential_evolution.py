"""Steps along the difference of two draws from warm-up."""

import math
from collections.abc import Mapping

import numpy as np

from ppmh import math as m
from ppmh.graph import Node, Noise
from ppmh.proposals.adaptation.schedule import Tuner
from ppmh.proposals.base import Block, Candidate
from ppmh.proposals.gradient_free import settings
from ppmh.proposals.gradient_free.adaptive_walk import WALK, AdaptiveWalk, Leap, settled
from ppmh.proposals.gradient_free.history import History
from ppmh.target.point import Point

SCALED, WHOLE = 2, 3


class DifferentialEvolution(AdaptiveWalk):
    """Differential evolution with an archive (ter Braak and Vrugt, 2008), for any chain count.

    The archive is fixed after warm-up, and either order of a pair is as likely, so the move is
    symmetric. A share of the moves are those of `AdaptiveWalk`.
    """

    def setup(self, block: Block) -> None:
        super().setup(block)
        self.archive = block.setting(
            np.zeros((max(settings.ARCHIVE, settings.WALK_DRAWS * block.size), block.size))
        )
        self.walk_share = block.setting(1.0)
        self.log_gamma = block.setting(math.log(self.best_scale / math.sqrt(2)), per_chain=True)

    def leap(self, point: Point, walked: Node, walking: Node, noise: Noise) -> Leap:
        position = self.block.position(point)
        first, second = noise.integers(0, self.archive.shape[0], 2)
        walking |= noise.random() < self.walk_share
        kind = m.where(walking, WALK, m.where(noise.random() < settings.WHOLE_SHARE, WHOLE, SCALED))
        gamma = m.where(kind == WHOLE, 1.0, m.exp(point[self.log_gamma]))
        step = gamma * (self.archive[first] - self.archive[second]) + settings.BLUR * (
            walked - position
        )
        return m.where(walking, walked, position + step), m.as_node(0.0), {"kind": kind}

    def learn(self, candidate: Candidate, probability: Node) -> Mapping[Node, Node]:
        log_gamma = self.log_gamma + self.nudge(candidate, probability, SCALED)
        return {
            **super().learn(candidate, probability),
            self.log_gamma: m.clip(log_gamma, settings.LOG_SHORTEST, math.log(2)),
        }

    def watch(self, point: Point) -> dict[str, Node]:
        return super().watch(point) | {"log_gamma": point[self.log_gamma]}

    def refit(self, tuner: Tuner, history: History, effective: float, last: bool) -> None:
        draws = history.recent["position"].reshape(-1, self.block.size)
        tuner[self.archive] = tuner.rng.choice(draws, self.archive.shape[0])
        tuner[self.log_gamma] = settled(history, "log_gamma")
        # An archive of few independent draws spans few directions.
        enough = effective > settings.DRAWS_PER_UNKNOWN * self.block.size
        tuner[self.walk_share] = settings.TRIAL_SHARE if enough else 0.5
