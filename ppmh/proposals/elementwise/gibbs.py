"""Candidates from an element's full conditional, for discrete variables with few values."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ppmh import math as m
from ppmh.graph import INT, Array, Node, Noise, Shape, as_node, loop
from ppmh.model.joint import Unknown
from ppmh.proposals.adaptation.schedule import Schedule, Tuner
from ppmh.proposals.base import Block, Candidate
from ppmh.proposals.elementwise.colouring import ElementwiseProposal
from ppmh.target.point import Point

MOST_VALUES_TO_WEIGH = 16


def known_range(unknown: Unknown) -> tuple[Array, Array] | None:
    """Return the lowest and highest value of each element, if both are finite constants."""
    ends = [getattr(unknown.dist.support, end, None) for end in ("lower", "upper")]
    if any(end is None or not as_node(end).is_constant for end in ends):
        return None
    lower, upper = (np.asarray(as_node(end)) for end in ends)
    return (lower.astype(int), upper.astype(int)) if np.isfinite(upper - lower).all() else None


def weighed(
    count: Any, shape: Shape, log_weight: Callable[[Node], Node], noise: Noise
) -> list[Node]:
    """Draw numbers below `count` by their weights. Return them, and their log-weights.

    The weights are relative to that of 0, which is not asked for.
    """

    def weigh_next(index: Node, state: list[Node]) -> list[Node]:
        """Keep each number with its share of the weight so far."""
        chosen, own, log_total = state
        relative = log_weight(index + 1)
        relative = m.where(m.isfinite(relative), relative, -np.inf)
        keep = noise.fork(index).random(shape) < m.sigmoid(relative - log_total)
        total = m.logaddexp(log_total, relative)
        return [m.where(keep, index + 1, chosen), m.where(keep, relative, own), total]

    zeros = np.zeros(shape)
    return loop(count - 1, [zeros.astype(INT), zeros, zeros], weigh_next)[:2]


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

        def value(number: Node) -> Node:
            later = current + number
            return m.where(later - self.lower >= self.values, later - self.values, later)

        def log_weight(number: Node) -> Node:
            other = point.moved({rows.variable: m.where(active, value(number), current)})
            return rows.log_density(other, turn) - start

        chosen, relative = weighed(self.values, start.shape, log_weight, noise)
        candidate = self.candidate(point, value(chosen), turn, noise, relative)
        candidate.log_hastings = -relative
        return candidate

    def warm_up(self, tuner: Tuner) -> Schedule:
        yield 200
