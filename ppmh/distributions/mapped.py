"""The distribution of a monotone expression of one unnamed distribution."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ppmh import math as m
from ppmh.distributions.base import TRACER, Distribution
from ppmh.distributions.formulas import inverse_logit
from ppmh.distributions.supports import REAL, Range
from ppmh.graph import FLOAT, Node, Shape, as_node, descendants, placeholder, toposort

# A function's name: itself, its inverse, and the logarithm of the inverse's slope.
_CURVES: dict[str, tuple[Callable[[Any], Any], ...]] = {
    "linear": (lambda x: x, lambda y: y, lambda y: 0.0),
    "exp": (np.exp, m.log, lambda y: -m.log(y)),
    "log": (np.log, m.exp, lambda y: y),
    "sigmoid": (inverse_logit, m.logit, lambda y: -m.log(y) - m.log1p(-y)),
}


class Mapped(Distribution):
    """`shift + scale * curve(x)`, for x from `source`."""

    parameters = {"shift": REAL, "scale": REAL}
    source: Distribution
    shift: Node
    scale: Node

    def configure(self, source: Distribution, curve: str, shift: Any = 0, scale: Any = 1) -> None:
        self.source, self.curve = source, curve
        self.set_parameters(shift=shift, scale=scale)

    def conditions(self) -> dict[str, Node]:
        return {"a scale other than 0": as_node(self.scale != 0)}

    def forward(self, x: Any) -> Any:
        """Return the value for one of the source's."""
        return self.shift + self.scale * _CURVES[self.curve][0](x)

    @property
    def support(self) -> Range:
        own: Any = self.source.support
        bent = [_CURVES[self.curve][0](end) for end in own.ends()]
        if all(end.is_constant and np.isinf(end.attr).all() for end in bent):
            return REAL
        first, last = (self.shift + self.scale * end for end in bent)
        lower, upper = m.where(self.scale > 0, first, last), m.where(self.scale > 0, last, first)
        return Range(lower, upper, closed=own.closed and self.curve == "linear")

    def _unscaled(self, y: Node) -> Node:
        return (y - self.shift) * (1 / self.scale)

    def density(self, x: Node) -> Node:
        _, inverse, log_slope = _CURVES[self.curve]
        y = self._unscaled(x)
        return self.source.masked_density(inverse(y)) + log_slope(y) - m.log(abs(self.scale))

    def _tail_of_source(self, x: Node, below: Node) -> Node:
        inner = _CURVES[self.curve][1](self._unscaled(x))
        return m.where(below, self.source.logcdf(inner), self.source.logccdf(inner))

    def log_below(self, x: Node) -> Node:
        return self._tail_of_source(x, self.scale > 0)

    def log_above(self, x: Node) -> Node:
        return self._tail_of_source(x, self.scale < 0)

    def random(self, rng: Any, size: Shape) -> Any:
        return self.forward(self.source.draw_with(rng, size))

    def typical(self) -> Node:
        return self.forward(self.source.typical())


def _is_positive(dist: Any) -> bool:
    lower = dist.support.ends()[0]
    return lower.is_constant and bool((lower.attr >= 0).all())


class _Trace:
    """Stands an expression in for each `.dist()`, and turns expressions back into distributions."""

    def __init__(self, sources: dict[Node, Distribution]) -> None:
        self.sources = sources

    def __call__(self, family: type[Distribution], args: Any, kwargs: dict[str, Any]) -> Node:
        token = TRACER.set(None)
        try:
            dist = family.dist(
                *self.resolve(args), **{k: self.resolve(v) for k, v in kwargs.items()}
            )
        finally:
            TRACER.reset(token)
        # A resizable input keeps expressions as they were written.
        stand_in = placeholder(family.__name__, dist.shape, dist.dtype, resizable=True)
        self.sources[stand_in] = dist
        return stand_in

    def resolve(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return type(value)(map(self.resolve, value))
        if not isinstance(value, Node):
            return value
        random = descendants(toposort([value]), self.sources)
        return self._distribution(value, random) if value in random else value

    def _distribution(self, node: Node, random: set[Node]) -> Distribution:
        if node in self.sources:
            return self.sources[node]
        name, varying = node.op.name, [source for source in node.inputs if source in random]
        first = node.inputs[0] is varying[0]
        other = node.inputs[-1 if first else 0]
        steps: dict[str, Callable[[], tuple[Any, ...]]] = {
            **{curve: lambda: (name,) for curve in _CURVES},
            "constant_power": lambda: ("linear", 0, node.inputs[2]),  # the base's logarithm
            "negative": lambda: ("linear", 0, -1),
            "add": lambda: ("linear", other),
            "subtract": lambda: ("linear", -other) if first else ("linear", other, -1),
            "multiply": lambda: ("linear", 0, other),
            **({"divide": lambda: ("linear", 0, 1 / other)} if first else {}),
        }
        # These are scale * exp(power * log(x)), for a positive x.
        powers: dict[str, Any] = {"sqrt": (0.5, 1), "square": (2, 1)}
        powers |= {"power": (other, 1)} if first else {"divide": (-1, other)}
        if len(varying) == 1 and name in steps | powers:
            source = self._distribution(varying[0], random)
            if source.dtype == FLOAT and not source.event_shape and not source.has_atoms:
                if name in steps:
                    mapped = Mapped.dist(source, *steps[name]())
                    return Mapped.dist(mapped, "exp") if name == "constant_power" else mapped
                if _is_positive(source):
                    power, scale = powers[name]
                    return Mapped.dist(Mapped.dist(source, "log", 0, power), "exp", 0, scale)
        raise NotImplementedError(
            f"CustomDist cannot derive a density through `{name}` here. It follows one continuous "
            "scalar distribution through +, -, *, / c, exp, log and invlogit, and a positive one "
            "through powers and 1 / x. Give logp= and random=."
        )


def traced(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function that returns a `.dist()` or an expression of one; return its distribution."""
    trace = _Trace({})
    token = TRACER.set(trace)
    try:
        result = function(*arguments)
    finally:
        TRACER.reset(token)
    return trace.resolve(result)


def derived(expression: Node, sources: dict[Node, Distribution]) -> Distribution:
    """Return the distribution of an expression, given that of the random input in it."""
    return _Trace(sources).resolve(expression)
