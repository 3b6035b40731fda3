"""Maps from unconstrained coordinates to a variable's own values."""

from dataclasses import dataclass
from typing import Any

from ppmh import math as m
from ppmh.graph import Node, as_node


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


@dataclass(eq=False)
class Interval(Transform):
    """Log-odds between two bounds, or the log-distance from one. None is no bound."""

    lower: Any = None
    upper: Any = None

    def forward(self, value: Node) -> Node:
        above = 0.0 if self.lower is None else m.log(value - self.lower)
        below = 0.0 if self.upper is None else m.log(self.upper - value)
        return value if self.lower is None and self.upper is None else as_node(above - below)

    def backward(self, free: Node) -> Node:
        if self.upper is None:
            return free if self.lower is None else self.lower + m.exp(free)
        if self.lower is None:
            return self.upper - m.exp(-free)
        return self.lower + (self.upper - self.lower) * m.sigmoid(free)

    def log_jacobian(self, free: Node) -> Node:
        if self.upper is None:
            return as_node(0.0) if self.lower is None else free
        if self.lower is None:
            return -free
        return m.log(self.upper - self.lower) + free - 2 * m.softplus(free)

    def restriction(self, value: Node) -> Node:
        above = as_node(True) if self.lower is None else value >= self.lower
        return above if self.upper is None else above & (value <= self.upper)


class Ordered(Transform):
    """Increasing values along the last axis: the first, then the logs of the gaps."""

    def forward(self, value: Node) -> Node:
        return m.concatenate([value[..., :1], m.log(m.diff(value))], axis=-1)

    def backward(self, free: Node) -> Node:
        return m.cumsum(m.concatenate([free[..., :1], m.exp(free[..., 1:])], axis=-1), axis=-1)

    def log_jacobian(self, free: Node) -> Node:
        return free[..., 1:]

    def restriction(self, value: Node) -> Node:
        return m.diff(value) >= 0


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


log = Interval(0.0)
logodds = Interval(0.0, 1.0)
ordered = Ordered()
