"""A normal random walk that learns the posterior's covariance."""

from collections.abc import Mapping

import numpy as np

from ppmh import math as m
from ppmh.graph import Node, Noise
from ppmh.proposals.base import Block, Candidate, Proposal, Tuner, WarmUp


class AdaptiveWalk(Proposal):
    """Adaptive Metropolis (Haario, Saksman and Tamminen, 2001), fitted to all chains at once."""

    def setup(self, block: Block) -> None:
        block.require_continuous(self)
        self.factor = block.setting(np.eye(block.size))
        self.log_scale = block.setting(np.log(0.1), per_chain=True)
        self.gain = block.setting(1.0)

    def suggest(self, position: Node, noise: Noise) -> tuple[Node, float]:
        step = self.factor @ noise.standard_normal(position.shape)
        return position + m.exp(self.log_scale) * step, 0.0

    def learn(self, candidate: Candidate, probability: Node) -> Mapping[Node, Node]:
        wanted = 0.234 + 0.2 / self.block.size
        return {self.log_scale: self.log_scale + self.gain * (probability - wanted)}

    def warm_up(self, tuner: Tuner) -> WarmUp:
        size = self.block.size
        for number in range(12):
            draws = (yield int((20 + 5 * size) * 1.25**number))["position"]
            draws = (draws - draws.mean(axis=1, keepdims=True)).reshape(-1, size)
            step = np.exp(np.median(tuner[self.log_scale])) * tuner[self.factor]
            cov = (2.38**2 / size * draws.T @ draws + 10 * size * step @ step.T) / (
                len(draws) + 10 * size
            )
            tuner[self.factor], tuner[self.log_scale] = np.linalg.cholesky(cov), 0.0
            tuner[self.gain] = 1 / (2 + number) ** 1.5
