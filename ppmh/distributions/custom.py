"""A family that the user defines with functions."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from ppmh import math as m
from ppmh.distributions.arguments import check_component
from ppmh.distributions.base import Distribution
from ppmh.distributions.mapped import traced
from ppmh.distributions.sized import Sized
from ppmh.distributions.supports import EXTENDED, INTEGERS, REAL, Arrays, Support
from ppmh.graph import FLOAT, INT, Array, Node, Noise, Shape, as_node
from ppmh.graph.views import common_shape

Function = Callable[..., Any] | None


def _core_axes(signature: str) -> list[list[str]]:
    """Return the axis names of each parameter, then of the result, in "(n),()->(n)"."""
    return [re.findall(r"\w+", group) for group in re.findall(r"\(([^)]*)\)", signature)]


class CustomDist(Sized):
    """A distribution given by functions of its parameters.

    Density: exp(`logp`), or else that of what `dist` returns.
    Support: That of what `dist` returns, or else all reals or all integers, by `dtype`.

    Args:
        dist_params: The parameters, which each function receives.
        dist: `dist(*params, size)` returns a `.dist()` or a monotone expression of one. It supplies
            whichever other functions are missing.
        random: `random(*params, rng=, size=)` draws, on arrays.
        logp: `logp(value, *params)` is the log-density, on expressions.
        logcdf: `logcdf(value, *params)` is log P(X ≤ value), on expressions.
        support_point: `support_point(rv, size, *params)` is where chains may start.
        ndim_supp: The number of axes of one value.
        ndims_params: The number of axes of each parameter, for one value.
        signature: Both of those at once, such as "(n),()->(n)".
        dtype: A float or an integer type.
    """

    inner: Distribution | None = None
    written_batch_ndim = 0
    has_user_code = True
    # A model sets this, to fill in any `Data` that the functions use.
    resolve: Callable[[Node], Node] = staticmethod(as_node)

    def configure(
        self,
        *dist_params: Any,
        dist: Function = None,
        random: Function = None,
        logp: Function = None,
        logcdf: Function = None,
        support_point: Function = None,
        ndim_supp: int | None = None,
        ndims_params: Sequence[int] | None = None,
        signature: str | None = None,
        dtype: Any = "floatX",
    ) -> None:
        if any(callable(value) for value in dist_params):
            raise TypeError("CustomDist takes its functions by keyword, as in logp=my_function.")
        if dist is None and logp is None and random is None:
            raise TypeError("CustomDist needs logp=, random= or dist=.")
        self.functions = {"logp": logp, "logcdf": logcdf, "random": random, "start": support_point}
        self.dtype = FLOAT if dtype == "floatX" or np.dtype(dtype).kind == "f" else INT
        values = [as_node(value) for value in dist_params]
        event: tuple[int | None, ...] = (None,) * (ndim_supp or 0)
        if signature is not None:
            *inputs, output = _core_axes(signature)
            ndims_params = [len(axes) for axes in inputs]
            pairs = zip(inputs, values, strict=False)
            known = {
                a: n for axes, v in pairs for a, n in zip(axes[::-1], v.shape[::-1], strict=False)
            }
            event = tuple(known.get(axis) for axis in output)
        if dist is not None:
            self.inner = traced(dist, *values, None)
            check_component("The dist= of CustomDist", self.inner, Distribution)
            self.dtype, event = self.inner.dtype, self.inner.event_shape
            ndims_params = ndims_params or [value.ndim for value in values]  # `inner` has the shape
        self._set_arguments(values, [0] * len(values) if ndims_params is None else ndims_params)
        self.set_lengths(event, "a signature whose axes the parameters have")

    def _set_arguments(self, values: list[Node], ndims: Sequence[int]) -> None:
        if len(ndims) != len(values):
            raise ValueError(f"CustomDist got {len(values)} parameters, but axes for {len(ndims)}.")
        allowed = [Arrays(EXTENDED, ndim) if ndim else EXTENDED for ndim in ndims]
        self.parameters = {f"parameter_{i}": support for i, support in enumerate(allowed)}
        self.set_parameters(**dict(zip(self.parameters, values, strict=True)))
        self.written_ndims = tuple(value.ndim for value in values)

    @property
    def arguments(self) -> list[Any]:
        return [getattr(self, name) for name in self.parameters]

    def with_shape(self, shape: Any, declared: bool = True) -> Self:
        resized = super().with_shape(shape, declared)
        resized.written_batch_ndim = len(resized.batch_shape)
        return resized

    @property
    def support(self) -> Support:
        if self.inner is not None:
            return self.inner.support
        elements = REAL if self.dtype == FLOAT else INTEGERS
        return Arrays(elements, len(self.lengths)) if self.lengths else elements

    @property
    def has_atoms(self) -> bool:
        return super().has_atoms if self.inner is None else self.inner.has_atoms

    def censoring_limits(self) -> list[Node]:
        return [] if self.inner is None else self.inner.censoring_limits()

    def _needed_inner(self, function: str) -> Distribution:
        if self.inner is None:
            raise NotImplementedError(f"This CustomDist needs a {function}= function for that.")
        return self.inner

    def density(self, x: Node) -> Node:
        if (logp := self.functions["logp"]) is None:
            return self._needed_inner("logp").density(x)
        batch = common_shape(x.shape[: x.ndim - len(self.lengths)], self.batch_shape)
        result = logp(m.broadcast_to(x, batch + self.lengths), *self.arguments)
        result = self.resolve(m.cast(result, FLOAT))
        # Whatever the function returns counts once, also if it has summed over the rows.
        return result if result.shape == batch else result.sum() / max(math.prod(batch), 1)

    def log_below(self, x: Node) -> Node:
        if (logcdf := self.functions["logcdf"]) is None:
            return self._needed_inner("logcdf").log_below(x)
        return self.resolve(as_node(logcdf(x, *self.arguments)))

    def log_above(self, x: Node) -> Node:
        if self.functions["logcdf"] is None:
            return self._needed_inner("logcdf").log_above(x)
        return super().log_above(x)

    def random(self, rng: Any, size: Shape) -> Any:
        if (random := self.functions["random"]) is None:
            return self._needed_inner("random").random(rng, size)
        if isinstance(rng, Noise):
            raise TypeError("A user's function draws with a NumPy generator.")
        # The function was written for one draw, so axes that came later are looped over.
        padded, looped = [], int(len(size) > self.written_batch_ndim)
        for (_, value, allowed), ndim in zip(self._given(), self.written_ndims, strict=True):
            array = np.asarray(value)
            padded.append(array[(None,) * (len(size) + allowed.event_ndim - array.ndim) + (...,)])
            added = padded[-1].shape[: max(padded[-1].ndim - ndim, 0)]
            looped = max([looped, *(axis + 1 for axis, n in enumerate(added) if n != 1)])
        drawn = np.empty(size + self.lengths, self.dtype)
        spread = [np.broadcast_to(a, size[:looped] + a.shape[looped:]) for a in padded]
        for index in np.ndindex(size[:looped]):
            rows = [
                _as_written(a[index], n) for a, n in zip(spread, self.written_ndims, strict=True)
            ]
            one = random(*rows, rng=rng, size=size[looped:] or None)
            if np.shape(one) != drawn.shape[looped:]:
                raise ValueError(
                    f"The random= of CustomDist returned shape {np.shape(one)}, not "
                    f"{drawn.shape[looped:]}. Pass `size` on to the generator."
                )
            drawn[index] = one
        return drawn

    def typical(self) -> Node:
        zeros = as_node(np.zeros(self.shape, self.dtype))
        if (start := self.functions["start"]) is not None:
            return m.cast(start(zeros, self.batch_shape, *self.arguments), self.dtype)
        return zeros if self.inner is None else self.inner.typical()


def _as_written(array: Array, ndim: int) -> Array:
    return np.reshape(array, np.shape(array)[max(np.ndim(array) - ndim, 0) :]).copy()


DensityDist = CustomDist
