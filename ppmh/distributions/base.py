"""What every distribution shares: naming, shapes, checks, tails, and the ways to draw."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, Protocol, Self, overload

import numpy as np

from ppmh import math as m
from ppmh.distributions.arguments import check_call, first_failure, matching_form
from ppmh.distributions.rounding import within_rounding
from ppmh.distributions.signatures import (
    VARIABLE_OPTIONS,
    Family,
    FamilyMethod,
    NamedSignature,
    P,
    T,
)
from ppmh.distributions.supports import REAL, Arrays, Range, Support, all_over_last
from ppmh.graph import FLOAT, Array, Node, Noise, Shape, as_node, loop
from ppmh.graph.replay import lengths_in, present_shape
from ppmh.graph.views import common_shape


class Registry(Protocol):
    """The part of a model that a named distribution needs."""

    def add_variable(self, name: str, make: Callable[[], Distribution], **options: Any) -> Node: ...

    def add_deterministic(self, name: str, node: Node, *, automatic: bool) -> Node: ...

    def matched(self, family: type, name: str, args: Any, kwargs: Any) -> tuple[Any, Any]: ...

    def dim_lengths(self, dims: Any) -> tuple[int | None, ...]: ...


OPEN_MODEL: ContextVar[Registry | None] = ContextVar("open_model", default=None)
# Set while CustomDist runs a `dist=` function: `.dist()` then returns a node, for arithmetic.
TRACER: ContextVar[Callable[..., Any] | None] = ContextVar("tracer", default=None)


class Distribution:
    """A family of distributions.

    `Family("x", ...)` adds a variable to the open model and returns its expression.
    `Family.dist(...)` returns an unnamed distribution, for proposals, mixtures and `pm.logp`.
    Both take `shape`, or `size`, which leaves out the axes of one vector or series.

    A family sets `parameters` and `support`, and writes `configure`, `density`, `random` and
    `typical`. Parameters are attributes that hold nodes, distributions or lists of them.
    """

    parameters: dict[str, Support] = {}  # attribute name and its valid values; some may be unset
    dtype: np.dtype = FLOAT
    declared_shape: Shape | None = None
    written_shape: tuple[Any, ...] = ()  # the same as given, perhaps with the lengths of data
    written: tuple[str, ...] = ()  # the parameters that were given, not derived from others
    inner_axes = 0  # the last batch axes of a component within one event, such as a series' time

    __signature__ = NamedSignature()

    # A ParamSpec cannot be joined by more keywords, so the options need overloads of their own.
    @overload
    def __new__(cls: type[Family[P, T]], name: str, *args: P.args, **kwargs: P.kwargs) -> Any: ...
    @overload
    def __new__(cls, name: str, *args: Any, observed: Any = None, **kwargs: Any) -> Any: ...  # type: ignore[overload-cannot-match]
    def __new__(cls: Any, name: Any = None, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(name, str):
            raise TypeError(
                f'The first argument must be a name, as in {cls.__name__}("x", ...), not '
                f"{name!r}. For a distribution without a name, use {cls.__name__}.dist(...)."
            )
        if (model := OPEN_MODEL.get()) is None:
            raise TypeError(f"Declare {name!r} inside a `with pm.Model():` block.")
        args, kwargs = model.matched(cls, name, args, kwargs)
        options = {key: kwargs.pop(key) for key in VARIABLE_OPTIONS if key in kwargs}
        return cls.add_to(model, name, options, *args, **kwargs)

    @classmethod
    def add_to(cls, model: Registry, name: str, options: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Add the variable to a model, and return what `Family("x", ...)` returns."""
        return model.add_variable(name, lambda: cls.dist(*args, **kwargs), **options)

    @overload
    @classmethod
    def dist(cls: type[Family[P, T]], *args: P.args, **kwargs: P.kwargs) -> T: ...
    @overload
    @classmethod
    def dist(cls, *args: Any, shape: Any = None, size: Any = None, **kwargs: Any) -> Self: ...  # type: ignore[overload-cannot-match]
    @classmethod
    def dist(cls: Any, *args: Any, shape: Any = None, size: Any = None, **kwargs: Any) -> Any:
        """Return an unnamed distribution. `shape` includes the event's axes; `size` does not."""
        if (tracer := TRACER.get()) is not None:
            return tracer(cls, args, {"shape": shape, "size": size, **kwargs})
        return object.__new__(cls).built(args, kwargs, shape, size)

    def built(self, args: Any, kwargs: dict[str, Any], shape: Any, size: Any) -> Self:
        """Configure a blank instance, and return it in the shape asked for."""
        check_call(type(self).__name__, self.configure, args, kwargs)
        self.configure(*args, **kwargs)
        if size is not None:
            if shape is not None:
                raise ValueError(f"Give shape={shape} or size={size}, not both.")
            shape = lengths_in(size) + self.event_shape
        self.written_shape = () if shape is None else lengths_in(shape)
        return self.with_shape(self.shape if shape is None else shape, declared=shape is not None)

    def __reduce__(self) -> tuple[Any, ...]:
        return object.__new__, (type(self),), vars(self)

    def __repr__(self) -> str:
        parts = [*map(repr, self.components()), *(f"{n}={v!r}" for n, v, _ in self._given())]
        return f"{type(self).__name__}({', '.join(parts)})"

    # What a family defines

    configure: Callable[..., None] = lambda self: None
    """Takes PyMC's arguments and calls `set_parameters` or `set_one_of`."""

    @property
    def support(self) -> Support:
        """The values with positive density."""
        return REAL

    @property
    def event_shape(self) -> Shape:
        """The shape of one draw that does not split into independent parts."""
        return ()

    def conditions(self) -> dict[str, Node]:
        """Return what the parameters must meet together, each under its description."""
        return {}

    def density(self, x: Node) -> Node:
        """Return the log-density, for valid parameters and `x` inside the support."""
        raise NotImplementedError

    def log_below(self, x: Node) -> Node:
        """Return log P(X ≤ x), for `x` in the support and below its upper end.

        A family writes this, `log_above` or both.
        """
        if type(self).log_above is Distribution.log_above or self.event_shape:
            raise NotImplementedError(
                f"{type(self).__name__} has no logcdf, which Truncated and Censored also need."
            )
        return m.log1mexp(self.log_above(x))

    def log_above(self, x: Node) -> Node:
        """Return log P(X > x), for `x` in the support and below its upper end."""
        return m.log1mexp(m.minimum(self.log_below(x), 0.0))

    def quantile(self, log_p: Node, log_q: Node) -> Node:
        """Return the least x that has these log-probabilities below and above it.

        Both are given, since only the smaller is accurate. This default bisects asinh(x).
        """
        reach, passes = (710.0, 80) if self.dtype == FLOAT else (37.0, 60)

        def halve(_: Node, ends: list[Node]) -> list[Node]:
            middle = 0.5 * (ends[0] + ends[1])
            x = m.sinh(middle)
            enough = m.where(log_p < log_q, self.logcdf(x) >= log_p, self.logccdf(x) <= log_q)
            return [m.where(enough, ends[0], middle), m.where(enough, middle, ends[1])]

        shape = common_shape(log_p.shape, self.parameter_shape)
        x = m.sinh(loop(passes, [np.full(shape, -reach), np.full(shape, reach)], halve)[1])
        return x if self.dtype == FLOAT else m.floor(x)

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

    def location_factor(self) -> tuple[Node, Node, bool] | None:
        """Return (a, B, whether B is lower or upper triangular) if vectors are a + B z."""
        return None

    def markov_steps(self) -> tuple[Node, Node, Node] | None:
        """Return (a, b, c) if x[t] = a[t] x[t-1] + b[t] + c[t] z[t] along the last axis."""
        return None

    def density_of_steps(self, z: Node) -> Node:
        """Return the log-density of the series that has this z in `markov_steps`."""
        raise NotImplementedError

    # Parameters and shapes

    def set_parameters(self, **values: Any) -> None:
        """Store parameters as nodes."""
        family = type(self).__name__
        for name, value in values.items():
            if value is None:
                raise TypeError(f"{family} needs the parameter `{name}`.")
            if isinstance(value, Distribution):
                raise TypeError(
                    f"{family} got an unnamed distribution as `{name}`. Make it a variable: "
                    f'pm.{type(value).__name__}("{name}", ...).'
                )
            node, allowed = as_node(value), self.parameters[name]
            if node.ndim < allowed.event_ndim:
                raise ValueError(
                    f"{family} got `{name}` of shape {node.shape}. It must be {allowed.describe()}."
                )
            setattr(self, name, node)
        self.written += tuple(values)

    def set_one_of(self, *forms: str, **values: Any) -> str:
        """Store the values that are not None, and return the form that names just those."""
        given = {name: value for name, value in values.items() if value is not None}
        form = matching_form(type(self).__name__, forms, list(given))
        self.set_parameters(**given)
        return form

    def _given(self) -> list[tuple[str, Any, Support]]:
        have = vars(self)
        return [(name, have[name], s) for name, s in self.parameters.items() if name in have]

    def components(self) -> list[Distribution]:
        """Return the distributions from which this one is composed."""
        parts = [part if isinstance(part, list) else [part] for part in vars(self).values()]
        return [item for part in parts for item in part if isinstance(item, Distribution)]

    @property
    def has_user_code(self) -> bool:
        """Whether a user wrote its density or its draws, or those of a component."""
        is_users = not type(self).__module__.startswith("ppmh.")
        return is_users or any(part.has_user_code for part in self.components())

    @property
    def parameter_shape(self) -> Shape:
        """The shape of the batch of distributions that the parameters describe."""
        shapes = [(np.shape(value), allowed.event_ndim) for _, value, allowed in self._given()]
        shapes += [(part.batch_shape, self.inner_axes) for part in self.components()]
        return common_shape(*(shape[: max(len(shape) - inner, 0)] for shape, inner in shapes))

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
        shape, natural = present_shape(shape), self.parameter_shape + self.event_shape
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
        checks = [allowed.contains(as_node(value)) for _, value, allowed in self._given()]
        checks += [all_over_last(part.valid(), self.inner_axes) for part in self.components()]
        valid = as_node(True)
        for check in [*checks, *self.conditions().values()]:
            valid &= check
        return valid

    def check_parameters(self) -> None:
        """Raise if a parameter that is already known is not allowed."""
        family = type(self).__name__
        for name, value, allowed in self._given():
            if (good := allowed.contains(value)).is_constant and not good.attr.all():
                bad = first_failure(good, value, allowed.event_ndim)
                raise ValueError(f"{family} got {name}={bad}. It must be {allowed.describe()}.")
        for part in self.components():
            part.check_parameters()
        for need, good in self.conditions().items():
            if (good := as_node(good)).is_constant and not good.attr.all():
                got = [f"{n}={first_failure(good, v, s.event_ndim)}" for n, v, s in self._given()]
                raise ValueError(f"{family} got {', '.join(got)}. It needs {need}.")

    def map(self, replace: Callable[[Node], Any]) -> Self:
        """Return a copy with every parameter replaced, by another node or by its value."""
        return self._rebuilt(lambda value, _: replace(value), 0, keep_shape=True)

    def rearrange(self, change: Callable[[Any, int], Any]) -> Self:
        """Return a copy with `change(parameter, its number of non-batch axes)` as parameters."""
        return self._rebuilt(change, 0, keep_shape=False)

    def _rebuilt(self, change: Callable[[Any, int], Any], inner: int, keep_shape: bool) -> Self:
        def rebuilt(part: Any, event_ndim: int) -> Any:
            if isinstance(part, Distribution):
                return part._rebuilt(change, inner + self.inner_axes, keep_shape)
            if isinstance(part, list):
                return [rebuilt(item, event_ndim) for item in part]
            return change(part, inner + event_ndim) if isinstance(part, Node | np.ndarray) else part

        result = copy.copy(self)
        for name, part in vars(self).items():
            setattr(result, name, rebuilt(part, self.parameters.get(name, REAL).event_ndim))
        result.declared_shape = self.declared_shape if keep_shape else None
        return result

    def nodes(self) -> Iterator[Node]:
        """Yield the expressions that the parameters are."""
        found: dict[Node, Node] = {}
        self.map(lambda node: found.setdefault(node, node))
        return iter(found)

    # Densities and tails

    def logp(self, value: Any) -> Node:
        """Return the log-density of each event: -inf outside the support or if not `valid`."""
        value, event = as_node(value), self.event_shape
        if value.shape[max(value.ndim - len(event), 0) :] != event:
            raise ValueError(
                f"A value of this {type(self).__name__} has shape {event}, not {value.shape}."
            )
        return self._checked(m.guard(self.support.contains(value), self.density(value)), value)

    def censoring_limits(self) -> list[Node]:
        """Return the values that stand for a whole tail."""
        return []

    def onto_limits(self, data: Node) -> Node:
        """Return known data, put exactly at the limits that it misses only by rounding.

        That is a censoring limit from either side, and an end of the support from outside.
        """
        if self.dtype != FLOAT or not data.is_constant or not isinstance(self.support, Range):
            return data
        lower, upper = self.support.ends()
        ends = [(lower, data < lower), (upper, data > upper)] if self.support.closed else []
        given = data.attr
        for limit, is_off in [*ends, *((x, data != x) for x in self.censoring_limits())]:
            if is_off.is_constant and is_off.attr.any():
                data = m.where(is_off & within_rounding(given, limit.attr), limit, data)
        return data

    def masked_density(self, value: Node) -> Node:
        """Return `density`, or -inf with a zero gradient, so that the result can be mixed."""
        return m.where(self.support.contains(value), self.density(value), -np.inf)

    def logcdf(self, value: Any) -> Node:
        """Return log P(X ≤ value)."""
        return self._tail(as_node(value), self.log_below, -np.inf, 0.0)

    def logccdf(self, value: Any) -> Node:
        """Return log P(X > value)."""
        return self._tail(as_node(value), self.log_above, 0.0, -np.inf)

    def _tail(self, x: Node, inside: Callable[[Node], Node], left: float, right: float) -> Node:
        if not isinstance(support := self.support, Range):
            return Distribution.log_below(self, x)
        lower, upper = support.ends()
        if self.dtype == FLOAT and not self.has_atoms:
            before = x <= lower
        else:
            x = x if self.dtype == FLOAT else m.floor(x)
            before = (x < lower) | (x == -np.inf)
        return self._checked(m.where(before, left, m.where(x >= upper, right, inside(x))), x)

    @property
    def has_atoms(self) -> bool:
        """Whether single values can have positive probability."""
        return self.dtype != FLOAT

    @property
    def has_modes(self) -> bool:
        """Whether its mass may lie in several places with little between them."""
        return not self.event_shape and any(part.has_modes for part in self.components())

    def _checked(self, result: Node, value: Node) -> Node:
        batch = common_shape(value.shape[: value.ndim - len(self.event_shape)], self.batch_shape)
        return m.broadcast_to(m.guard(self.valid(), result), batch)

    # Draws

    def sample(self, noise: Noise) -> Node:
        """Return a draw as an expression. It calls back into NumPy only if `random` must."""
        try:
            return self.draw_with(noise, self.batch_shape)
        except (AttributeError, TypeError):
            nodes, size = list(self.nodes()), self.batch_shape

        def draw(rng: np.random.Generator, *values: Any) -> Array:
            arrays = dict(zip(nodes, map(np.asarray, values), strict=True))
            return self.map(arrays.__getitem__).draw_with(rng, size)

        return noise.python(draw, *nodes, shape=self.shape, dtype=self.dtype)

    def draw_with(self, rng: Any, size: Shape) -> Any:
        """Return `random` in its full shape and dtype: a node for `Noise`, otherwise an array."""
        shape = size + self.event_shape
        if isinstance(rng, Noise):
            return m.broadcast_to(m.cast(self.random(rng, size), self.dtype), shape)
        with np.errstate(all="ignore"):
            drawn = self.random(rng, size)
        array = np.asarray(drawn.eval() if isinstance(drawn, Node) else drawn, self.dtype)
        fresh = array.shape == shape and array.flags.writeable
        return array if fresh else np.broadcast_to(array, shape).copy()

    def at_rows(self, n: int, values: Mapping[Node, Array]) -> Any:
        """Return a copy with arrays as parameters, and the `n` rows of `values` as a first axis."""
        batch = self.batch_shape

        def aligned(node: Node, event_ndim: int) -> Array:
            if node.is_constant:
                return node.attr
            padding = (1,) * (len(batch) + event_ndim - node.ndim)
            return np.reshape(values[node], (n, *padding, *node.shape))

        return self.rearrange(aligned)

    def draw_many(self, rng: np.random.Generator, n: int, values: Mapping[Node, Array]) -> Array:
        """Return `n` draws. `values` gives each non-constant of `nodes()` with `n` in front."""
        batched = self.at_rows(n, values)
        batched.check_ranges()
        return batched.draw_with(rng, (n, *self.batch_shape))

    def check_ranges(self) -> None:
        """Raise for array parameters beyond their limits. One that underflowed to 0 may stay."""
        for name, value, allowed in self._given():
            limits = allowed.elements if isinstance(allowed, Arrays) else allowed
            if isinstance(limits, Range) and limits.lower is not None and value.size:
                bad = value.min()
                if bad >= limits.lower and limits.upper is not None:
                    bad = value.max()
                if not limits.lower <= bad <= (np.inf if limits.upper is None else limits.upper):
                    raise ValueError(
                        f"{type(self).__name__} got {name}={bad} in a draw. It must be "
                        f"{allowed.describe()}; choose priors that keep it so."
                    )
        for part in self.components():
            part.check_ranges()


# After the class, since editors understand only a plain classmethod.
Distribution.dist = FamilyMethod(vars(Distribution)["dist"].__func__)  # type: ignore
