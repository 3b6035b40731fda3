"""The sets in which values and parameters lie."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ppmh import math as m
from ppmh.distributions.signs import Known, is_softmax, known
from ppmh.distributions.transforms import (
    Interval,
    Transform,
    circular,
    is_bounded,
    plain_bound,
    simplex,
)
from ppmh.graph import FLOAT, INT, Node, as_node


class Support:
    """A set of scalars, or of arrays with `event_ndim` axes."""

    event_ndim = 0

    def contains(self, value: Node) -> Node:
        """Return, for each scalar or array in `value`, whether it is in the set."""
        raise NotImplementedError

    def transform(self) -> Transform:
        """Return the map from unconstrained coordinates onto the set."""
        return Transform()

    def describe(self) -> str:
        """Say what belongs to the set, to finish the sentence "It must be ..."."""
        raise NotImplementedError


def _equals(bound: Any, number: float) -> bool:
    return not isinstance(bound, Node) and np.ndim(bound) == 0 and bound == number


@dataclass(eq=False)
class Range(Support):
    """Reals between two bounds, which may be expressions. None is no bound."""

    lower: Any = None
    upper: Any = None
    closed: bool = True
    noun = "a number"

    def __post_init__(self) -> None:
        self.lower, self.upper = map(plain_bound, (self.lower, self.upper))

    def ends(self) -> tuple[Node, Node]:
        """Return the bounds, with infinities for those that are missing."""
        return Interval(self.lower, self.upper).ends()

    def contains(self, value: Node) -> Node:
        value, beyond = as_node(value), m.ge if self.closed else m.gt
        if value.is_constant:
            inside, facts = m.isfinite(value), Known.NOTHING
        else:
            inside, facts = as_node(True), known(value)
        signed = (Known.NONNEGATIVE if self.closed else Known.POSITIVE) in facts
        if self.lower is not None and not (signed and _equals(self.lower, 0)):
            inside &= beyond(value, self.lower)
        if self.upper is not None and not (Known.UNIT in facts and _equals(self.upper, 1)):
            inside &= beyond(self.upper, value)
        return inside

    def transform(self) -> Transform:
        return Interval(self.lower, self.upper)

    def describe(self) -> str:
        if self.lower is None and self.upper is None:
            return self.noun
        lower = "(-inf" if self.lower is None else f"{'[' if self.closed else '('}{self.lower}"
        upper = "inf)" if self.upper is None else f"{self.upper}{']' if self.closed else ')'}"
        return f"{self.noun} in {lower}, {upper}"


def _whole_bound(bound: Any) -> Any:
    """Return a bound as integers, unless it may be infinite somewhere."""
    finite = is_bounded(bound)
    is_finite = finite.is_constant and finite.attr.all()
    return plain_bound(m.cast(bound, INT) if is_finite else bound)


class Integers(Range):
    """Whole numbers between two bounds, both included."""

    noun = "a whole number"

    def __post_init__(self) -> None:
        self.lower, self.upper = _whole_bound(self.lower), _whole_bound(self.upper)

    def contains(self, value: Node) -> Node:
        value = as_node(value)
        inside = super().contains(value)
        return inside & (m.floor(value) == value) if value.dtype == FLOAT else inside

    def transform(self) -> Transform:
        return Transform()


class Circle(Range):
    """Angles in [-π, π], whose two ends are neighbours."""

    def transform(self) -> Transform:
        return circular


class WithAtoms(Range):
    """An interval in which some single points have probability, as censoring gives."""

    def transform(self) -> Transform:
        raise ValueError(
            "A censored continuous variable, a hurdle or a series from a fixed start must be "
            "observed, without gaps, since a sampler never lands on single points. Build the "
            "unknown with pm.math.clip, switch or cumsum, or leave out the rows with gaps."
        )


class Extended(Support):
    """Reals and both infinities."""

    def contains(self, value: Node) -> Node:
        return ~m.isnan(value) if value.is_constant else as_node(True)

    def describe(self) -> str:
        return "a number or an infinity"


def all_over_last(condition: Node, axes: int) -> Node:
    """Return where a condition holds throughout its last axes, of which it may lack some."""
    return m.all(condition, tuple(range(-min(axes, condition.ndim), 0))) if axes else condition


@dataclass(eq=False)
class Arrays(Support):
    """Vectors or matrices whose elements each lie in one set."""

    elements: Support
    event_ndim: int = 1

    def contains(self, value: Node) -> Node:
        return all_over_last(self.elements.contains(value), self.event_ndim)

    def transform(self) -> Transform:
        return self.elements.transform()

    def describe(self) -> str:
        kind = {1: "a vector", 2: "a matrix"}.get(self.event_ndim, "an array")
        return f"{kind} in which each element is {self.elements.describe()}"


@dataclass(eq=False)
class Image(Support):
    """The arrays that a transform can reach."""

    onto: Transform
    event_ndim: int = 1
    description: str = ""

    def contains(self, value: Node) -> Node:
        return self.onto.restriction(value)

    def transform(self) -> Transform:
        return self.onto

    def describe(self) -> str:
        return self.description


class Simplex(Support):
    """Vectors of probabilities that sum to 1."""

    event_ndim = 1

    def contains(self, value: Node) -> Node:
        return as_node(True) if is_softmax(value) else simplex.restriction(value)

    def transform(self) -> Transform:
        return simplex

    def describe(self) -> str:
        return "a vector of probabilities that sum to 1"


REAL = Range()
EXTENDED = Extended()
POSITIVE = Range(0, closed=False)
NONNEGATIVE = Range(0)
UNIT = Range(0, 1)
INTEGERS = Integers()
COUNTS = Integers(0)
VECTORS = Arrays(REAL)
MATRICES = Arrays(REAL, 2)
SIMPLEX = Simplex()
