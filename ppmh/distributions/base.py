"""What every distribution shares: naming, shapes, checks, and the two ways to draw."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from ppmh import math as m
from ppmh.distributions.supports import REAL, Support
from ppmh.graph import FLOAT, Node, Noise, Shape, as_node
from ppmh.graph.views import as_shape, common_shape

VARIABLE_OPTIONS = ("observed", "initval", "transform", "default_transform", "dims")


class Registry(Protocol):
    """The part of a model that a named distribution needs."""

    def add_variable(self, name: str, make: Callable[[], Distribution], **options: Any) -> Node: ...


OPEN_MODEL: ContextVar[Registry | None] = ContextVar("open_model", default=None)


class Distribution:
    """A family of distributions.

    `Family("x", ...)` adds a variable to the open model and returns its expression.
    `Family.dist(...)` returns an unnamed distribution, for proposals, mixtures and `pm.logp`.

    A family sets `parameters` and `support`, and writes `configure`, `density`, `random` and
    `typical`. Parameters are attributes that hold nodes, distributions or lists of them.
    """

    parameters: ClassVar[dict[str, Support]] = {}  # attribute name and its valid values
    dtype: np.dtype = FLOAT
    declared_shape: Shape | None = None

    def __new__(cls, name: str, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(name, str):
            raise TypeError(
                f'The first argument must be a name, as in {cls.__name__}("x", ...), not '
                f"{name!r}. For a distribution without a name, use {cls.__name__}.dist(...)."
            )
        if (model := OPEN_MODEL.get()) is None:
            raise TypeError(f"Declare {name!r} inside a `with pm.Model():` block.")
        options = {key: kwargs.pop(key) for key in VARIABLE_OPTIONS if key in kwargs}
        return model.add_variable(name, lambda: cls.dist(*args, **kwargs), **options)

    @classmethod
    def dist(cls, *args: Any, shape: Any = None, size: Any = None, **kwargs: Any) -> Self:
        """Return an unnamed distribution. `shape` includes the event's axes; `size` does not."""
        self = object.__new__(cls)
        self.configure(*args, **kwargs)
        if size is not None:
            if shape is not None:
                raise ValueError(f"Give shape={shape} or size={size}, not both.")
            shape = as_shape(size) + self.event_shape
        return self.with_shape(self.shape if shape is None else shape, declared=shape is not None)

    def __reduce__(self) -> tuple[Any, ...]:
        return object.__new__, (type(self),), vars(self)

    # What a family defines

    configure: Callable[..., None]
    """Takes PyMC's arguments and calls `set_parameters`."""

    @property
    def support(self) -> Support:
        """The values with positive density."""
        return REAL

    @property
    def event_shape(self) -> Shape:
        """The shape of one draw that does not split into independent parts."""
        return ()

    def density(self, x: Node) -> Node:
        """Return the log-density, for valid parameters and `x` inside the support."""
        raise NotImplementedError

    def random(self, rng: Any, size: Shape) -> Any:
        """Draw an array of shape `size + event_shape`, using NumPy's functions only.

        This runs on a NumPy generator with arrays as parameters, and on `Noise` with nodes. If
        it needs nothing that `Noise` or nodes lack, a proposal made from it is fully compiled.
        """
        raise NotImplementedError(f"{type(self).__name__} has no random draws.")

    def typical(self) -> Node:
        """Return a value well inside the bulk, where chains can start."""
        raise NotImplementedError

    def location_scale(self) -> tuple[Node, Node] | None:
        """Return (a, b) if the unconstrained coordinate is a + b times a standard variable."""
        return None

    # What follows from that

    def set_parameters(self, **values: Any) -> None:
        """Store parameters as nodes."""
        for name, value in values.items():
            if value is None:
                raise TypeError(f"{type(self).__name__} needs the parameter `{name}`.")
            setattr(self, name, as_node(value))

    @property
    def parameter_shape(self) -> Shape:
        """The shape of the batch of distributions that the parameters describe."""
        shapes = [(np.shape(getattr(self, n)), s.event_ndim) for n, s in self.parameters.items()]
        return common_shape(*(shape[: len(shape) - event_ndim] for shape, event_ndim in shapes))

    @property
    def shape(self) -> Shape:
        if self.declared_shape is None:
            return self.parameter_shape + self.event_shape
        return self.declared_shape

    @property
    def batch_shape(self) -> Shape:
        return self.shape[: len(self.shape) - len(self.event_shape)]

    def with_shape(self, shape: Any, declared: bool = True) -> Self:
        """Return a copy of this shape, which the parameters must broadcast to."""
        shape, natural = as_shape(shape), self.parameter_shape + self.event_shape
        lengths = zip(natural[::-1], shape[::-1], strict=False)
        fits = len(natural) <= len(shape) and all(have in (1, want) for have, want in lengths)
        event = shape[len(shape) - len(self.event_shape) :]
        if not fits or event != self.event_shape or min(shape, default=0) < 0:
            raise ValueError(
                f"The parameters of {type(self).__name__} have shape {natural}, which does not "
                f"fit shape {shape}. Reshape one of them."
            )
        resized = copy.copy(self)
        resized.declared_shape = shape if declared else None
        return resized

    def valid(self) -> Node:
        """Return where the parameters describe a distribution."""
        valid = as_node(True)
        for name, allowed in self.parameters.items():
            valid &= allowed.contains(getattr(self, name))
        return valid

    def check_parameters(self) -> None:
        """Raise if a parameter that is already known is not allowed."""
        for name, allowed in self.parameters.items():
            value = getattr(self, name)
            good = allowed.contains(value) & (
                value.ndim > 0 and allowed.event_ndim > 0 or value == value
            )
            if good.is_constant and not good.attr.all():
                bad = value.attr[
                    ~np.broadcast_to(good.attr, value.shape[: value.ndim - allowed.event_ndim])
                ][0]
                raise ValueError(
                    f"{type(self).__name__} got {name}={bad}. It must be {allowed.describe()}."
                )

    def logp(self, value: Any) -> Node:
        """Return the log-density of each event: -inf outside the support or if not `valid`."""
        value = as_node(value)
        density = m.guard(self.support.contains(value), self.density(value))
        batch = value.shape[: value.ndim - len(self.event_shape)]
        return m.broadcast_to(m.guard(self.valid(), density), common_shape(batch, self.batch_shape))

    def map(self, replace: Callable[[Node], Any]) -> Self:
        """Return a copy with every parameter replaced, by another node or by its value."""

        def mapped(part: Any) -> Any:
            if isinstance(part, list):
                return [mapped(item) for item in part]
            if isinstance(part, Distribution):
                return part.map(replace)
            return replace(part) if isinstance(part, Node) else part

        result = copy.copy(self)
        vars(result).update({name: mapped(part) for name, part in vars(self).items()})
        return result

    def nodes(self) -> Iterator[Node]:
        """Yield the expressions that the parameters are."""
        found: dict[Node, Node] = {}
        self.map(lambda node: found.setdefault(node, node))
        return iter(found)

    def sample(self, noise: Noise) -> Node:
        """Return a draw as an expression. It calls back into NumPy only if `random` must."""
        try:
            return m.broadcast_to(
                m.cast(self.random(noise, self.batch_shape), self.dtype), self.shape
            )
        except (AttributeError, TypeError):
            nodes, size = list(self.nodes()), self.batch_shape

        def draw(rng: np.random.Generator, *values: Any) -> Any:
            return self.map(dict(zip(nodes, values, strict=True)).__getitem__).random(rng, size)

        return noise.python(draw, *nodes, shape=self.shape, dtype=self.dtype)
