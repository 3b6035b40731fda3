"""PyMC's transforms as ppmh's. Only the values that one reaches matter to the posterior."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from pymc.distributions.transforms import _default_transform

from ppmh import math as m
from ppmh.distributions import Distribution, transforms
from ppmh.distributions.supports import EXTENDED, Arrays, Image, Integers, Support
from ppmh.distributions.transforms import Transform
from ppmh.graph import FLOAT, Node, Shape, as_node, inputs_of, placeholder, substitute
from ppmh.pymc.expressions import Expressions, positional

# These also have the same coordinates as PyMC's, and simplify with ppmh's densities.
_SAME = {"LogTransform": transforms.log, "LogOddsTransform": transforms.logodds}


class Traced(Transform):
    """A transform made of PyMC's own formulas, each an expression of one input."""

    def __init__(self, formulas: Sequence[tuple[Node, Node]]) -> None:
        self.formulas = list(formulas)  # forward, backward and log-Jacobian

    @classmethod
    def of(cls, transform: Any, rv: Any, shape: Shape, expressions: Expressions) -> "Traced":
        def traced(formula: Callable[..., Any], shape: Shape) -> tuple[Node, Node]:
            given = rv.type.clone(shape=tuple(n if n == 1 else None for n in shape))()
            node = placeholder(rv.name, shape)
            expressions.trial[node] = np.full(shape, 0.5)
            return node, expressions.given({given: node})[formula(given, *rv.owner.inputs)]

        forward = traced(transform.forward, shape)
        free = forward[1].shape
        return cls([forward, traced(transform.backward, free), traced(transform.log_jac_det, free)])

    @property
    def parents(self) -> list[Node]:
        """The other variables that the formulas use."""
        own = {given for given, _ in self.formulas}
        return [x for x in inputs_of(result for _, result in self.formulas) if x not in own]

    def given(self, values: dict[Node, Node]) -> "Traced":
        return Traced([(x, substitute([result], values)[0]) for x, result in self.formulas])

    def _apply(self, which: int, value: Node) -> Node:
        given, result = self.formulas[which]
        return substitute([result], {given: m.broadcast_to(value, given.shape)})[0]

    def forward(self, value: Node) -> Node:
        return self._apply(0, value)

    def backward(self, free: Node) -> Node:
        return self._apply(1, free)

    def log_jacobian(self, free: Node) -> Node:
        return self._apply(2, free)

    def restriction(self, value: Node) -> Node:
        return m.all(abs(self.backward(self.forward(value)) - value) <= 1e-6 * (1 + abs(value)))


def exact(transform: Any, rv: Any, shape: Shape, expressions: Expressions) -> Transform:
    """Return the map from the very coordinates that PyMC's points hold."""
    if transform is None:
        return Transform()
    return _SAME.get(type(transform).__name__) or Traced.of(transform, rv, shape, expressions)


def equivalent(transform: Any, rv: Any, shape: Shape, expressions: Expressions) -> Transform:
    """Return a map onto the same values: ppmh's own, where it has one."""
    kind = type(transform).__name__
    if kind == "Ordered":
        return transforms.Ordered(transform.positive, getattr(transform, "ascending", True))
    if kind == "CircularTransform":
        return transforms.circular
    if kind == "SimplexTransform" and not hasattr(rv.type, "dims"):  # a named axis can be any
        return transforms.simplex
    return exact(transform, rv, shape, expressions)


def beyond_default(transform: Any, rv: Any) -> list[Any] | None:
    """Return the transforms that a user added to the family's own; None if that is replaced."""
    if transform is None:
        return []
    plain = positional(rv)
    default = _default_transform(plain.owner.op, plain)
    parts = list(getattr(transform, "transform_list", [transform]))
    if default is None:
        return parts
    first = parts[0]
    same = type(first).__name__ == type(default).__name__  # `pymc.dims` has its own classes
    if same and hasattr(first, "args_fn"):
        same = first.args_fn.__code__ is default.args_fn.__code__
    return parts[1:] if same else None


class Carrier(Distribution):
    """Gives a variable its values and a start. Its density is a term of its own in the model."""

    def configure(self, start: Any, transform: Transform, event_ndim: int) -> None:
        self.start, self.onto = as_node(start), transform
        self.dtype, self.lengths = self.start.dtype, self.start.shape
        self.event_ndim = event_ndim
        parents = transform.parents if isinstance(transform, Traced) else []
        self.places = dict(enumerate(parents))  # a dict, so that `map` leaves these as they are
        self.values = parents

    @property
    def parameter_shape(self) -> Shape:
        return self.lengths[: len(self.lengths) - self.event_ndim]

    @property
    def event_shape(self) -> Shape:
        return self.lengths[len(self.lengths) - self.event_ndim :]

    @property
    def support(self) -> Support:
        if self.dtype != FLOAT:
            return Arrays(Integers(), self.event_ndim) if self.event_ndim else Integers()
        onto = self.onto
        if type(onto) is Transform:
            return Arrays(EXTENDED, self.event_ndim) if self.event_ndim else EXTENDED
        if isinstance(onto, Traced):
            onto = onto.given(dict(zip(self.places.values(), self.values, strict=True)))
        if not isinstance(onto, transforms.Interval):
            onto = transforms.Chain([onto])  # whose restriction is one condition on the whole
        return Image(onto, self.event_ndim, "a value that its transform can reach")

    def density(self, x: Node) -> Node:
        return as_node(0.0)

    def typical(self) -> Node:
        return self.start
