"""Transforms onto values with a fixed sum."""

import math
from typing import Any

from ppmh import math as m
from ppmh.distributions.transforms.base import Chain, Transform
from ppmh.distributions.transforms.ranges import Interval, Ordered
from ppmh.graph import Node, as_node

SUM_TOLERANCE = 1e-6  # leaves room for single precision


class FixedSum(Transform):
    """A map onto values with a fixed sum, without which no move would land on the support."""

    axes: tuple[int, ...] = (-1,)

    def narrowed(self, further: Transform) -> Transform:
        if isinstance(further, Chain) and [*map(type, further.transforms)] == [type(self), Ordered]:
            further = further.transforms[1]
        if type(further) is type(self):
            return further
        is_vector = self.axes == (-1,)
        if isinstance(further, Ordered) and is_vector and (self is simplex or not further.positive):
            return Chain([self, OrderedZeroSum(further.ascending)])
        raise ValueError(
            f"{type(further).__name__} cannot keep the sum of its values. Leave the transform out, "
            "and rule values out with a pm.Potential of -inf."
        )


class ZeroSumTransform(FixedSum):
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


class SimplexTransform(FixedSum):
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
        # A computed 1 - a - b may round to just below zero.
        least = 0 if value.is_constant else -1e-15
        return m.all(value >= least, -1) & (abs(value.sum(-1) - 1) <= SUM_TOLERANCE)

    def inside(self, value: Node) -> Node:
        return Interval(0.0, 1.0).inside(value)


simplex = SimplexTransform()
