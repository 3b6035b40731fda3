"""Keeps count of the candidates at which the log-density is NaN, and the first of them."""

import numpy as np

from ppmh import math as m
from ppmh.graph import Node
from ppmh.model.target import Target
from ppmh.proposals.base import Candidate


class NanLog:
    """Watches the terms that users write themselves: black boxes and potentials."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.count = target.setting(0, per_chain=True)
        watching = bool(target.boxes or target.model.potentials)
        self.first = {
            node: target.setting(np.zeros(node.shape, node.dtype), per_chain=True)
            for node in target.coordinates
            if watching
        }

    def noted(self, candidate: Candidate) -> dict[Node, Node]:
        """Return the memories after this candidate."""
        if not self.first:
            return {}
        before, point = candidate.current, candidate.point
        is_nan = m.isnan(candidate.log_target_ratio()).any()
        is_first = is_nan & (before[self.count] == 0)
        firsts = {kept: m.where(is_first, point[x], before[kept]) for x, kept in self.first.items()}
        return firsts | {self.count: before[self.count] + is_nan}
