"""Transforms onto values within bounds, in order, or on a circle."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppmh import math as m
from ppmh.distributions.transforms.base import Chain, Transform
from ppmh.graph import FLOAT, Node, Shape, as_node, toposort
from ppmh.graph.elementwise import compact

_EPSILON, _TINY = np.finfo(FLOAT).eps, np.finfo(FLOAT).tiny


def plain_bound(bound: Any) -> Any:
    """Return None for a bound that is infinite throughout, a number for a known scalar."""
    if bound is None or not (node := as_node(bound)).is_constant:
        return None if bound is None else node
    if node.size and np.isinf(node.attr).all():
        return None
    return node if node.shape else node.attr.item()


def is_same_along_last(node: Node) -> bool:
    """Return whether an expression is known not to vary along its last axis."""
    return compact(node).shape[-1:] in [(), (1,)]


def is_bounded(bound: Any) -> Node:
    """Return where a bound is finite. One that no infinity goes into counts as finite."""
    if bound is None:
        return as_node(False)
    parts = toposort([as_node(bound)])
    if as_node(bound).dtype == FLOAT and any(
        part.is_constant and np.isinf(part.attr).any() for part in parts
    ):
        return m.isfinite(bound)
    return as_node(True)


@dataclass(eq=False)
class Interval(Transform):
    """Log-odds between two bounds, or the log-distance from one. None or ±inf is no bound."""

    lower: Any = None
    upper: Any = None

    def __post_init__(self) -> None:
        self.lower, self.upper = plain_bound(self.lower), plain_bound(self.upper)

    def ends(self) -> tuple[Node, Node]:
        lower = -np.inf if self.lower is None else self.lower
        return as_node(lower), as_node(np.inf if self.upper is None else self.upper)

    def _by_kind(self, both: Any, lower_only: Any, upper_only: Any, neither: Any) -> Node:
        has_upper = is_bounded(self.upper)
        with_lower = m.where(has_upper, both, lower_only)
        return m.where(is_bounded(self.lower), with_lower, m.where(has_upper, upper_only, neither))

    def forward(self, value: Node) -> Node:
        lower, upper = self.ends()
        above, below = m.log(value - lower), m.log(upper - value)
        return self._by_kind(above - below, above, -below, value)

    def backward(self, free: Node) -> Node:
        lower, upper = self.ends()
        gap = m.exp(self._by_kind(0.0, free, -free, 0.0))
        between = lower + (upper - lower) * m.sigmoid(free)
        return self._by_kind(between, lower + gap, upper - gap, free)

    def log_jacobian(self, free: Node) -> Node:
        lower, upper = self.ends()
        return self._by_kind(m.log(upper - lower) + free - 2 * m.softplus(free), free, -free, 0.0)

    def restriction(self, value: Node) -> Node:
        above = as_node(True) if self.lower is None else value >= self.lower
        return above if self.upper is None else above & (value <= self.upper)

    def inside(self, value: Node) -> Node:
        lower, upper = self.ends()
        low, high = (m.where(m.isfinite(x), abs(x) * _EPSILON + _TINY, 0.0) for x in (lower, upper))
        return m.clip(value, lower + low, upper - high)

    def narrowed(self, further: Transform) -> Transform:
        if not isinstance(further, Ordered) or further.positive:
            return further
        # Coordinates have their values' order only if all elements have the same bounds.
        is_shared = all(map(is_same_along_last, self.ends()))
        return Chain([self, further]) if is_shared else OrderedInterval(self, further)


@dataclass(eq=False)
class Ordered(Transform):
    """Values in order along the last axis: the least, then the logs of the gaps."""

    positive: bool = False  # whether the least is itself a gap, from zero
    ascending: bool = True

    def rising(self, value: Any) -> Any:
        """Reverse the last axis if the order is descending."""
        return value if self.ascending else value[..., ::-1]

    def forward(self, value: Node) -> Node:
        least, gaps = self.rising(value)[..., :1], m.diff(self.rising(value))
        return m.concatenate([m.log(least) if self.positive else least, m.log(gaps)], axis=-1)

    def backward(self, free: Node) -> Node:
        least = m.exp(free[..., :1]) if self.positive else free[..., :1]
        return self.rising(m.cumsum(m.concatenate([least, m.exp(free[..., 1:])], -1), -1))

    def log_jacobian(self, free: Node) -> Node:
        return free if self.positive else free[..., 1:]

    def restriction(self, value: Node) -> Node:
        in_order = m.diff(self.rising(value)) >= 0
        return in_order & m.all(value >= 0, -1, keepdims=True) if self.positive else in_order


@dataclass(eq=False)
class OrderedInterval(Transform):
    """Values in order, each with bounds of its own: it lies above the one before it too."""

    bounds: Interval
    order: Ordered

    def _intervals(self, shape: Shape) -> Callable[[int, list[Node]], Interval]:
        """Return a function that gives an element's range, from the lesser values."""
        lower, upper = (self.order.rising(m.broadcast_to(x, shape)) for x in self.bounds.ends())
        from_last = (upper[..., i] for i in reversed(range(shape[-1])))
        ceilings = [*itertools.accumulate(from_last, m.minimum)][::-1]  # leaves room for the rest

        def interval(i: int, lesser: list[Node]) -> Interval:
            floor = m.maximum(lower[..., i], lesser[i - 1]) if i else lower[..., 0]
            return Interval(floor, ceilings[i])

        return interval

    def forward(self, value: Node) -> Node:
        interval = self._intervals(value.shape)
        values = list(m.moveaxis(self.order.rising(value), -1, 0))
        return m.stack([interval(i, values).forward(x) for i, x in enumerate(values)], -1)

    def _values_and_jacobians(self, free: Node) -> tuple[Node, Node]:
        interval, values, terms = self._intervals(free.shape), list[Node](), []
        for i, x in enumerate(m.moveaxis(free, -1, 0)):
            own = interval(i, values)
            values.append(own.backward(x))
            terms.append(own.log_jacobian(x))
        return self.order.rising(m.stack(values, -1)), m.stack(terms, -1)

    def backward(self, free: Node) -> Node:
        return self._values_and_jacobians(free)[0]

    def log_jacobian(self, free: Node) -> Node:
        return self._values_and_jacobians(free)[1]

    def restriction(self, value: Node) -> Node:
        return m.all(self.order.restriction(value), -1)

    def inside(self, value: Node) -> Node:
        return self.bounds.inside(value)


class Circular(Transform):
    """Any real, wrapped to an angle in [-π, π], so that chains can cross the seam.

    A periodic density is improper, and adaptive proposals would drift for ever. So each winding
    gets a share: a box of whole turns, blurred by a logistic. An angle's shares sum to 1, which
    keeps its law. They are level over the middle turns, so that a chain that stays on one
    winding is not tilted.
    """

    _TURNS, _BLUR = 5, 2.0  # with 3 turns, rare changes of winding doubled the error of a mean

    def _winding(self, free: Node) -> Node:
        return math.tau * m.rint(free / math.tau)

    def backward(self, free: Node) -> Node:
        return m.clip(free - self._winding(free), -math.pi, math.pi)

    def forward_from(self, free: Node, value: Node) -> Node:
        return m.where(abs(value) <= math.pi, value + self._winding(free), np.nan)

    def log_winding(self, free: Node) -> Node:
        x, edge = free / self._BLUR, self._TURNS * math.pi / self._BLUR
        level = math.log(-math.expm1(-2 * edge) / self._TURNS)
        return level - m.softplus(x - edge) - m.softplus(-x - edge)

    def restriction(self, value: Node) -> Node:
        return abs(value) <= math.pi

    def narrowed(self, further: Transform) -> Transform:
        return Interval(-math.pi, math.pi).narrowed(further)
