"""Candidates from an element's full conditional, for discrete variables with few values."""

import numpy as np

from ppmh import math as m
from ppmh.graph import Array, Node, Noise, as_node, loop
from ppmh.model.joint import Unknown
from ppmh.proposals.adaptation.schedule import Schedule, Tuner
from ppmh.proposals.base import Block, Candidate
from ppmh.proposals.elementwise.colouring import ElementwiseProposal
from ppmh.target.point import Point


def known_range(unknown: Unknown) -> tuple[Array, Array] | None:
    """Return the lowest and highest value of each element, if both are finite constants."""
    ends = [getattr(unknown.dist.support, end, None) for end in ("lower", "upper")]
    if any(end is None or not as_node(end).is_constant for end in ends):
        return None
    lower, upper = (np.asarray(as_node(end)) for end in ends)
    return (lower.astype(int), upper.astype(int)) if np.isfinite(upper - lower).all() else None


class Gibbs(ElementwiseProposal):
    """Weighs every value of each element. The Hastings term cancels the target's ratio."""

    def setup(self, block: Block) -> None:
        super().setup(block)
        ends = known_range(block.unknowns[0])
        if ends is None or block.calls_python:
            raise ValueError(
                f"Gibbs needs {block} to have a fixed, finite range and to feed no black box. "
                "Use IntegerWalk."
            )
        self.lower, self.values = ends[0], int(np.max(ends[1] - ends[0])) + 1

    def propose(self, point: Point, noise: Noise, turn: Node) -> Candidate:
        rows = self.rows
        current, active = point[rows.variable], rows.active(turn)
        start = rows.log_density(point, turn)

        def weigh_next(offset: Node, state: list[Node]) -> list[Node]:
            """Keep each value with its share of the weight so far."""
            chosen, log_weight, log_total = state
            value = current + offset + 1
            value = m.where(value - self.lower >= self.values, value - self.values, value)
            other = point.moved({rows.variable: m.where(active, value, current)})
            relative = rows.log_density(other, turn) - start
            relative = m.where(m.isfinite(relative), relative, -np.inf)
            keep = noise.fork(offset).random(start.shape) < m.sigmoid(relative - log_total)
            total = m.logaddexp(log_total, relative)
            return [m.where(keep, value, chosen), m.where(keep, relative, log_weight), total]

        zeros = np.zeros(start.shape)
        chosen, log_weight, _ = loop(self.values - 1, [current, zeros, zeros], weigh_next)
        candidate = self.candidate(point, chosen, turn, noise, log_weight)
        candidate.log_hastings = -log_weight
        return candidate

    def warm_up(self, tuner: Tuner) -> Schedule:
        yield 200
