"""Maps from unconstrained coordinates to a variable's own values."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppmh import advice
from ppmh import math as m
from ppmh.graph import FLOAT, Node, Shape, as_node, toposort
from ppmh.graph.elementwise import compact

SUM_TOLERANCE = 1e-6  # leaves room for single precision
_EPSILON, _TINY = np.finfo(FLOAT).eps, np.finfo(FLOAT).tiny


class Transform:
    """A bijection from unconstrained coordinates. This base class is the identity."""

    def forward(self, value: Node) -> Node:
        """Return the coordinates of a value. They are not finite if it cannot be reached."""
        return value

    def backward(self, free: Node) -> Node:
        """Return the value at these coordinates."""
        return free

    def log_jacobian(self, free: Node) -> Node:
        """Return terms that sum to the log-determinant of `backward`'s Jacobian."""
        return as_node(0.0)

    def restriction(self, value: Node) -> Node:
        """Return where a value meets a condition that this transform adds to the model."""
        return as_node(True)

    def inside(self, value: Node) -> Node:
        """Return a value from `backward`, moved off any bound that it was rounded onto."""
        return value

    def narrowed(self, further: "Transform") -> "Transform":
        """Return a map onto the values that `further` reaches, among those of this support.

        The density rules out whatever else it reaches, so `further` alone is always right.
        """
        return further


def plain_bound(bound: Any) -> Any:
    """Return None for a bound that is infinite throughout, a number for a known scalar."""
    if bound is None or not (node := as_node(bound)).is_constant:
        return None if bound is None else node
    if node.size and np.isinf(node.attr).all():
        return None
    return node if node.shape else node.attr.item()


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
        is_shared = all(compact(end).shape[-1:] in [(), (1,)] for end in self.ends())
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
    """Any real, wrapped to an angle in [-π, π], so that chains can cross the seam."""

    def backward(self, free: Node) -> Node:
        return m.clip(free - 2 * math.pi * m.rint(free / (2 * math.pi)), -math.pi, math.pi)

    def restriction(self, value: Node) -> Node:
        return abs(value) <= math.pi

    def narrowed(self, further: Transform) -> Transform:
        return Interval(-math.pi, math.pi).narrowed(further)


class ZeroSumTransform(Transform):
    """Arrays that sum to zero along some axes, each of which has one coordinate less.

    A Householder reflection takes the last unit vector to the diagonal, so lengths are kept.
    """

    def __init__(self, zerosum_axes: Any = (-1,)) -> None:
        self.axes = tuple(map(int, zerosum_axes))

    def forward(self, value: Node) -> Node:
        for axis in self.axes:
            rows = m.moveaxis(value, axis, -1)
            shift = rows[..., -1:] / (math.sqrt(rows.shape[-1]) + 1)
            value = m.moveaxis(rows[..., :-1] - shift, -1, axis)
        return value

    def backward(self, free: Node) -> Node:
        for axis in self.axes:
            length = free.shape[axis] + 1
            last = -free.sum(axis, keepdims=True) / math.sqrt(length)
            free = m.concatenate([free + last / (math.sqrt(length) + 1), last], axis)
        return free

    def restriction(self, value: Node) -> Node:
        met = as_node(True)
        for axis in self.axes:
            size = 1 + abs(value).sum(axis, keepdims=True)
            met &= abs(value.sum(axis, keepdims=True)) <= SUM_TOLERANCE * size
        return m.all(met, self.axes)

    def narrowed(self, further: Transform) -> Transform:
        return _with_fixed_sum(self, further, self.axes == (-1,))


class OrderedZeroSum(Transform):
    """The coordinates of ordered vectors that sum to zero, as the logs of their gaps."""

    def __init__(self, ascending: bool) -> None:
        self.order = Ordered(ascending=ascending)

    def forward(self, value: Node) -> Node:
        return self.order.forward(ZeroSumTransform().backward(value))[..., 1:]

    def backward(self, free: Node) -> Node:
        values = self.order.backward(m.concatenate([m.zeros_like(free[..., :1]), free], -1))
        return ZeroSumTransform().forward(values - values.mean(-1, keepdims=True))

    def log_jacobian(self, free: Node) -> Node:
        return free.sum(-1) - 0.5 * math.log(free.shape[-1] + 1)

    def restriction(self, value: Node) -> Node:
        return self.order.restriction(ZeroSumTransform().backward(value))


class SimplexTransform(Transform):
    """Probabilities along the last axis, as the softmax of a vector that sums to zero."""

    def forward(self, value: Node) -> Node:
        logs = m.log(value)
        return ZeroSumTransform().forward(logs - logs.mean(-1, keepdims=True))

    def backward(self, free: Node) -> Node:
        return m.softmax(ZeroSumTransform().backward(free), -1)

    def log_jacobian(self, free: Node) -> Node:
        logs = m.log_softmax(ZeroSumTransform().backward(free), -1)
        return logs.sum(-1) + 0.5 * math.log(logs.shape[-1])

    def restriction(self, value: Node) -> Node:
        return m.all(value >= 0, -1) & (abs(value.sum(-1) - 1) <= SUM_TOLERANCE)

    def inside(self, value: Node) -> Node:
        return Interval(0.0, 1.0).inside(value)

    def narrowed(self, further: Transform) -> Transform:
        return _with_fixed_sum(self, further, True)


def _with_fixed_sum(own: Transform, further: Transform, is_vector: bool) -> Transform:
    """A map that loses the sum would never land on the support, so only an order can be added."""
    if isinstance(further, Chain) and [*map(type, further.transforms)] == [type(own), Ordered]:
        further = further.transforms[1]
    if type(further) is type(own):
        return further
    if isinstance(further, Ordered) and is_vector and (own is simplex or not further.positive):
        return Chain([own, OrderedZeroSum(further.ascending)])
    raise ValueError(
        f"{type(further).__name__} cannot keep the sum of its values. Leave the transform out, "
        "and rule values out with a pm.Potential of -inf."
    )


class CholeskyCovPacked(Transform):
    """The rows of an n by n Cholesky factor, end to end.

    Row i is `sd * (sinh(free), 1)`, normalised, with `log(sd)` in the diagonal's place. Scales
    and correlations thus get separate coordinates, and the tails are light.
    """

    def __init__(self, n: int) -> None:
        self.rows, columns = np.tril_indices(n)
        self.is_diagonal = self.rows == columns
        self.diagonal = np.flatnonzero(self.is_diagonal)
        self.n = n

    def row_norms(self, packed: Node) -> Node:
        """Return the length of each row."""
        return m.sqrt(m.expand_packed_triangular(self.n, m.square(packed)).sum(-1))

    def forward(self, value: Node) -> Node:
        log_sd = m.log(self.row_norms(value))[..., self.rows]
        diagonal = m.exp(m.log(value[..., self.diagonal]))  # NaN unless it is positive
        return m.where(self.is_diagonal, log_sd, m.arcsinh(value / diagonal[..., self.rows]))

    def _direction_and_log_diagonal(self, free: Node) -> tuple[Node, Node]:
        direction = m.where(self.is_diagonal, 1.0, m.sinh(free))
        return direction, free[..., self.diagonal] - m.log(self.row_norms(direction))

    def backward(self, free: Node) -> Node:
        direction, log_diagonal = self._direction_and_log_diagonal(free)
        return direction * m.exp(log_diagonal)[..., self.rows]

    def log_jacobian(self, free: Node) -> Node:
        direction, log_diagonal = self._direction_and_log_diagonal(free)
        log_cosh = m.where(self.is_diagonal, 0.0, 0.5 * m.log1p(m.square(direction)))
        return (log_diagonal * np.arange(1, self.n + 1)).sum(-1) + log_cosh.sum(-1)

    def restriction(self, value: Node) -> Node:
        return m.all(value[..., self.diagonal] > 0, -1)


class CholeskyCorr(Transform):
    """The n by n Cholesky factor of a correlation matrix: `CholeskyCovPacked` with unit scales."""

    def __init__(self, n: int) -> None:
        self.n, self.packed, self.below = n, CholeskyCovPacked(n), np.tril_indices(n, -1)

    def forward(self, value: Node) -> Node:
        rows, columns = self.below
        diagonal = m.exp(m.log(value[..., rows, rows]))  # NaN unless it is positive
        return m.arcsinh(value[..., rows, columns] / diagonal)

    def _with_unit_scales(self, free: Node) -> Node:
        is_diagonal = self.packed.is_diagonal
        return m.where(is_diagonal, 0.0, free[..., np.cumsum(~is_diagonal) - 1])

    def backward(self, free: Node) -> Node:
        packed = self.packed.backward(self._with_unit_scales(free))
        return m.expand_packed_triangular(self.n, packed)

    def log_jacobian(self, free: Node) -> Node:
        log_diagonal = m.log(m.diagonal(self.backward(free)))  # the density is of the rest
        return self.packed.log_jacobian(self._with_unit_scales(free)) + log_diagonal.sum(-1)

    def restriction(self, value: Node) -> Node:
        is_unit = abs(m.square(value).sum(-1) - 1) <= SUM_TOLERANCE
        is_lower = m.all(m.triu(value, 1) == 0, -1)
        return m.all(is_unit & is_lower & (m.diagonal(value) > 0), -1)

    def narrowed(self, further: Transform) -> Transform:
        return _with_fixed_sum(self, further, False)


class Chain(Transform):
    """Transforms in sequence, listed from the value's side to the coordinates' side."""

    def __init__(self, transforms: list[Transform]) -> None:
        self.transforms = list(transforms)

    def forward(self, value: Node) -> Node:
        for transform in self.transforms:
            value = transform.forward(value)
        return value

    def backward(self, free: Node) -> Node:
        for transform in reversed(self.transforms):
            free = transform.backward(free)
        return free

    def log_jacobian(self, free: Node) -> Node:
        total = as_node(0.0)
        for transform in reversed(self.transforms):
            total += transform.log_jacobian(free).sum()
            free = transform.backward(free)
        return total

    def restriction(self, value: Node) -> Node:
        met = as_node(True)
        for transform in self.transforms:
            met &= transform.restriction(value).all()
            value = transform.forward(value)
        return met

    def inside(self, value: Node) -> Node:
        return self.transforms[0].inside(value)


log = Interval(0.0)
logodds = Interval(0.0, 1.0)
ordered = Ordered()
circular = Circular()
simplex = SimplexTransform()

__getattr__ = advice.explainer(globals())
