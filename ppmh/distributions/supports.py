"""The sets in which values and parameters lie."""

from dataclasses import dataclass
from typing import Any

from ppmh import math as m
from ppmh.distributions import transforms
from ppmh.graph import FLOAT, Node, as_node


class Support:
    """A set of scalars, or of arrays with `event_ndim` axes."""

    event_ndim = 0

    def contains(self, value: Node) -> Node:
        """Return, for each scalar or array in `value`, whether it is in the set."""
        raise NotImplementedError

    def transform(self) -> transforms.Transform:
        """Return the map from unconstrained coordinates onto the set."""
        return transforms.Transform()

    def describe(self) -> str:
        """Say what belongs to the set, to finish the sentence "It must be ..."."""
        raise NotImplementedError


@dataclass(eq=False)
class Range(Support):
    """Reals between two bounds, which may be expressions. None is no bound."""

    lower: Any = None
    upper: Any = None
    closed: bool = True
    noun = "a number"

    def contains(self, value: Node) -> Node:
        inside, beyond = as_node(True), m.ge if self.closed else m.gt
        if self.lower is not None:
            inside &= beyond(value, self.lower)
        if self.upper is not None:
            inside &= beyond(self.upper, value)
        return inside

    def transform(self) -> transforms.Transform:
        return transforms.Interval(self.lower, self.upper)

    def describe(self) -> str:
        if self.lower is None and self.upper is None:
            return self.noun
        lower = "(-inf" if self.lower is None else f"{'[' if self.closed else '('}{self.lower}"
        upper = "inf)" if self.upper is None else f"{self.upper}{']' if self.closed else ')'}"
        return f"{self.noun} in {lower}, {upper}"


class Integers(Range):
    """Whole numbers between two bounds, both included."""

    noun = "a whole number"

    def contains(self, value: Node) -> Node:
        inside = super().contains(value)
        return inside & (value % 1 == 0) if value.dtype == FLOAT else inside

    def transform(self) -> transforms.Transform:
        return transforms.Transform()


REAL = Range()
POSITIVE = Range(0, closed=False)
NONNEGATIVE = Range(0)
UNIT = Range(0, 1)
COUNTS = Integers(0)
