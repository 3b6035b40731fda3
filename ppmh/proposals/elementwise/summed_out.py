"""Discrete unknowns that can be summed out: few values, and independent given all else."""

from collections.abc import Callable, Iterable

import numpy as np

from ppmh import math as m
from ppmh.graph import FLOAT, Node, Noise, as_node, gradient, loop
from ppmh.graph.elementwise import stop_gradient
from ppmh.model.joint import Term, Unknown
from ppmh.proposals.base import Block
from ppmh.proposals.elementwise.colouring import ColouredRows
from ppmh.proposals.elementwise.gibbs import known_range
from ppmh.target.point import Point
from ppmh.target.state import StateLayout

_MOST_VALUES, _MOST_COSTLY_VALUES = 256, 4  # each takes an evaluation, or a call of a black box


class SummedOut:
    """The full conditional of one variable, element by element."""

    def __init__(self, rows: ColouredRows, lower: np.ndarray, count: int) -> None:
        self.rows, self.variable, self.lower, self.count = rows, rows.variable, lower, count

    def log_weight(self, point: Point) -> Node:
        """Return each element's conditional log-density at this point, up to a constant."""
        return self.rows.log_density(point, as_node(0))

    def weigh(self, at: Callable[[Node], Point], noise: Noise | None = None) -> list[Node]:
        """Return the log of each element's total weight, and a draw; without noise, the likeliest.

        `at(values)` is the point at which the variable has these values.
        """

        def add(offset: Node, state: list[Node]) -> list[Node]:
            before, chosen, best = state
            weight = self.log_weight(at(value := self.lower + offset))
            weight = m.where(m.isfinite(weight), weight, -np.inf)
            # The largest of the log-weights plus Gumbel noise is a draw by weight.
            luck = noise.fork(offset).standard_exponential(weight.shape) if noise else 1.0
            score = weight - m.log(luck)
            chosen = m.where(score > best, value, chosen)
            return [m.logaddexp(before, weight), chosen, m.maximum(score, best)]

        nothing = np.full(self.log_weight(at(as_node(self.lower))).shape, -np.inf)
        lowest = np.broadcast_to(self.lower, self.variable.shape)
        return loop(self.count, [nothing, lowest, nothing], add)[:2]

    def mean_slope(self, at: Callable[[Node], Point], log_total: Node, position: Node) -> Node:
        """Return the gradient of the sum of `log_total`: by Fisher's identity, a mean gradient."""

        def add(offset: Node, state: list[Node]) -> list[Node]:
            weight = self.log_weight(at(self.lower + offset))
            share = stop_gradient(m.exp(weight - log_total))
            (slope,) = gradient(m.where(share > 0, share * weight, 0.0).sum(), [position])
            return [state[0] + m.where(m.isfinite(slope), slope, 0.0)]

        return loop(self.count, [np.zeros(position.shape)], add)[0]


def summable(layout: StateLayout, unknowns: Iterable[Unknown]) -> list[SummedOut]:
    """Return those unknowns that can be summed out together, since no two share a term."""
    found, taken = [], set[Term]()
    for unknown in unknowns:
        is_plain = (
            unknown.value.dtype != FLOAT and unknown.value.size and not unknown.dist.event_shape
        )
        if not is_plain or (ends := known_range(unknown)) is None:
            continue
        block, count = Block(layout, [unknown]), int(np.max(ends[1] - ends[0])) + 1
        if count <= (_MOST_COSTLY_VALUES if block.calls_python else _MOST_VALUES):
            rows = ColouredRows(block, unknown.coordinate.shape)
            if rows.count == 1 and taken.isdisjoint(rows.terms):
                found.append(SummedOut(rows, ends[0], count))
                taken.update(rows.terms)
    return found
