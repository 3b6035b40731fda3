"""Time series, with time along the event's first axis."""

from typing import Any

import numpy as np

from ppmh import math as m
from ppmh._errors import warn
from ppmh.distributions.arguments import check_component
from ppmh.distributions.base import Distribution
from ppmh.distributions.counts import DiracDelta, RealDelta
from ppmh.distributions.formulas import columns
from ppmh.distributions.multivariate import MvNormal
from ppmh.distributions.normal import Normal
from ppmh.distributions.sized import Sized
from ppmh.distributions.supports import REAL, VECTORS, Arrays, Support, WithAtoms
from ppmh.graph import FLOAT, Node, Shape, as_node
from ppmh.graph.views import as_shape


def starting_dist(family: str, init_dist: Any, default: Distribution) -> Distribution:
    if init_dist is None:
        message = f"{family} starts from {default!r}. Give init_dist= to choose the start."
        warn(message, UserWarning)
        return default
    check_component(family, init_dist, Distribution)
    return init_dist


def _over_time(dist: Distribution) -> Distribution:
    """Return the distribution with a last batch axis of length 1."""
    return dist.rearrange(lambda x, own: np.expand_dims(x, -1 - own) if x.ndim > own else x)


def continuous_part(family: str, part: Distribution) -> Distribution:
    check_component(family, part, Distribution)
    if type(part) is DiracDelta:  # a forecast starts from the last value of a series
        return RealDelta.dist(part.c, shape=part.written_shape or None)
    if part.dtype != FLOAT:
        raise ValueError(f"{family} needs continuous distributions. Use pm.math.cumsum for counts.")
    return part


def _first_order(
    length: int, start: Distribution, move: Distribution, weight: Any, drift: Any = 0.0
) -> tuple[Node, Node, Node] | None:
    """Return `markov_steps`, given distributions whose last batch axis is time."""
    first, later = start.location_scale(), move.location_scale()
    if first is None or later is None or start.event_shape:
        return None
    if any(getattr(part.support, "lower", None) is not None for part in (start, move)):
        return None  # their location and scale describe a logarithm
    begins = np.arange(length) == 0
    return (
        m.where(begins, 0.0, weight),
        m.where(begins, first[0], later[0] + drift),
        m.where(begins, first[1], later[1]),
    )


def _density_of_steps(z: Node, start: Any, move: Any) -> Node:
    first, later = start.density_at_standard(z[..., :1]), move.density_at_standard(z[..., 1:])
    return first.sum(-1) + later.sum(-1)


class _Series(Sized):
    init_dist: Distribution
    innovation_dist: Distribution

    @property
    def support(self) -> Support:
        has_atoms = any(part.has_atoms for part in self.components())
        return Arrays(WithAtoms() if has_atoms else REAL, len(self.lengths))


class RandomWalk(_Series):
    """A start, followed by running sums of independent steps.

    Density: f(x[0]) Π g(x[t] - x[t - 1]), where f and g are the densities of the start and a step.
    Support: Real series.

    Args:
        init_dist: The `.dist()` of the start.
        innovation_dist: The continuous `.dist()` of each step.
        steps: The length less one. `shape`, `dims` or the data may give the length instead.
    """

    def configure(self, init_dist: Any, innovation_dist: Any, steps: Any = None) -> None:
        family = type(self).__name__
        init_dist, innovation_dist = (
            continuous_part(family, x) for x in (init_dist, innovation_dist)
        )
        if init_dist.event_shape != innovation_dist.event_shape:
            raise ValueError(
                f"{family} starts with shape {init_dist.event_shape}, but its steps have shape "
                f"{innovation_dist.event_shape}. Change init_dist."
            )
        self.init_dist, self.innovation_dist = init_dist, innovation_dist
        length = None if steps is None else as_shape(steps)[0] + 1
        self.set_lengths((length, *init_dist.event_shape), "steps")

    def stretched(self, shape: Shape) -> Shape:
        return (shape[-len(self.lengths)], *self.lengths[1:])

    def density(self, x: Node) -> Node:
        time = -len(self.lengths)
        moves = _over_time(self.innovation_dist).masked_density(m.diff(x, axis=time))
        moves = m.broadcast_to(moves, (*moves.shape[:-1], self.lengths[0] - 1))
        return self.init_dist.masked_density(m.moveaxis(x, time, 0)[0]) + moves.sum(-1)

    def random(self, rng: Any, size: Shape) -> Any:
        first = np.expand_dims(self.init_dist.draw_with(rng, size), len(size))
        moves = _over_time(self.innovation_dist).draw_with(rng, (*size, self.lengths[0] - 1))
        return np.cumsum(np.concatenate([first, moves], axis=len(size)), axis=len(size))

    def typical(self) -> Node:
        times = np.arange(self.lengths[0]).reshape(-1, *[1] * (len(self.lengths) - 1))
        return (
            _over_time(self.init_dist).typical()
            + times * _over_time(self.innovation_dist).typical()
        )

    def markov_steps(self) -> tuple[Node, Node, Node] | None:
        start, move = _over_time(self.init_dist), _over_time(self.innovation_dist)
        return _first_order(self.lengths[0], start, move, 1.0)

    def density_of_steps(self, z: Node) -> Node:
        return _density_of_steps(z, _over_time(self.init_dist), _over_time(self.innovation_dist))


class GaussianRandomWalk(RandomWalk):
    """A random walk with normal steps.

    Density: f(x[0]) Π g(x[t] - x[t - 1]),
        where f is that of `init_dist` and g of Normal(mu, sigma).
    Support: Real series, with time along the last axis.

    Args:
        mu: The mean of a step.
        sigma: Its standard deviation, positive.
        init_dist: The `.dist()` of the start; by default Normal(0, 100), with a warning.
        steps: The length less one. `shape`, `dims` or the data may give the length instead.
    """

    def configure(  # type: ignore[override]
        self, mu: Any = 0.0, sigma: Any = 1.0, *, init_dist: Any = None, steps: Any = None
    ) -> None:
        start = starting_dist("GaussianRandomWalk", init_dist, Normal.dist(0.0, 100.0))
        super().configure(start, Normal.dist(mu, sigma), steps)


class MvGaussianRandomWalk(RandomWalk):
    """A random walk of vectors with normal steps.

    Density: f(x[0]) Π g(x[t] - x[t - 1]),
        where f is that of `init_dist` and g of MvNormal(mu, cov).
    Support: Real series, with time along the last axis but one.

    Args:
        mu: The mean of a step.
        cov: Its covariance, positive definite.
        tau: The inverse of the covariance, in place of `cov`.
        chol: The Cholesky factor of the covariance, in place of `cov`.
        lower: Whether `chol` is lower triangular, and not upper.
        init_dist: The `.dist()` of the start; by default MvNormal(0, 100 I), with a warning.
        steps: The length less one. `shape`, `dims` or the data may give the length instead.
    """

    def configure(  # type: ignore[override]
        self,
        mu: Any,
        *,
        cov: Any = None,
        tau: Any = None,
        chol: Any = None,
        lower: bool = True,
        init_dist: Any = None,
        steps: Any = None,
    ) -> None:
        move = MvNormal.dist(mu, cov, tau=tau, chol=chol, lower=lower)
        wide = MvNormal.dist(cov=100.0 * np.eye(move.event_shape[0]))
        super().configure(starting_dist("MvGaussianRandomWalk", init_dist, wide), move, steps)


class AR(_Series):
    """An autoregression of order p.

    Density: That of `init_dist` for the first p values, times that of Normal(0, sigma) for each
        later x[t] - Σ rho[i] x[t - 1 - i].
    Support: Real series, with time along the last axis.

    Args:
        rho: The weights of lags 1 to p, along the last axis.
        sigma: The noise's standard deviation, positive; 1 by default.
        tau: The precision 1 / sigma², in place of `sigma`.
        init_dist: The `.dist()` of the first p values; by default Normal(0, 100), with a warning.
        steps: The length less p. `shape`, `dims` or the data may give the length instead.
        constant: Whether `rho` begins with an intercept, before the weights.
        ar_order: p, which is checked against `rho`.
    """

    parameters = {"rho": VECTORS}
    inner_axes = 1
    rho: Node

    def configure(
        self,
        rho: Any,
        sigma: Any = None,
        tau: Any = None,
        *,
        init_dist: Any = None,
        steps: Any = None,
        constant: bool = False,
        ar_order: int | None = None,
    ) -> None:
        rho = as_node(rho)
        self.set_parameters(rho=rho if rho.ndim else rho[None])
        self.constant, self.order = bool(constant), int(self.rho.shape[-1]) - bool(constant)
        if self.order < 1 or ar_order not in (None, self.order):
            raise ValueError(
                f"AR got rho of shape {rho.shape} with constant={constant} and order {ar_order}. "
                "Its last axis needs one element per lag, after the constant if there is one."
            )
        self.init_dist = continuous_part(
            "AR", starting_dist("AR", init_dist, Normal.dist(0.0, 100.0))
        )
        if self.init_dist.shape[-1:] not in ((), (1,), (self.order,)):
            raise ValueError(
                f"AR of order {self.order} got init_dist of shape {self.init_dist.shape}. "
                "Its last axis needs one element per lag."
            )
        # A scalar init_dist has one last axis for the lags, so the noise gets one for time.
        self.inner_axes = int(not self.init_dist.event_shape)
        noise = Normal.dist(0.0, sigma, tau)
        self.innovation_dist = _over_time(noise) if self.inner_axes else noise
        self.set_lengths((None if steps is None else as_shape(steps)[0] + self.order,), "steps")

    def check_lengths(self) -> None:
        if self.lengths[0] < self.order:
            raise ValueError(f"AR of order {self.order} cannot have length {self.lengths[0]}.")

    def _noise(self) -> Distribution:
        return self.innovation_dist if self.inner_axes else _over_time(self.innovation_dist)

    def density(self, x: Node) -> Node:
        weights = [weight[..., None] for weight in columns(self.rho)]
        expected = weights.pop(0) if self.constant else as_node(0.0)
        for lag, weight in enumerate(weights, 1):
            expected += weight * x[..., self.order - lag : -lag]
        start = self.init_dist.masked_density(x[..., : self.order])
        if self.inner_axes:
            start = m.broadcast_to(start, (*start.shape[:-1], self.order)).sum(-1)
        return start + self._noise().density(x[..., self.order :] - expected).sum(-1)

    def random(self, rng: Any, size: Shape) -> Any:
        start = self.init_dist.draw_with(rng, size + (self.order,) * self.inner_axes)
        noise = self._noise().draw_with(rng, (*size, self.lengths[0] - self.order))
        # Arrays only: as an expression, the recursion would grow with the series' length.
        x = np.moveaxis(np.asarray(np.concatenate([start, noise], axis=-1)), -1, 0).copy()
        weights = np.moveaxis(np.asarray(self.rho), -1, 0)
        if self.constant:
            x[self.order :] += weights[0]
        for t in range(self.order, len(x)):
            for lag, weight in enumerate(weights[self.constant :], 1):
                x[t] += weight * x[t - lag]
        return np.moveaxis(x, 0, -1)

    def typical(self) -> Node:
        start = self.init_dist.typical()
        start = m.broadcast_to(start, (*start.shape[:-1], self.order))
        return start[..., np.minimum(np.arange(self.lengths[0]), self.order - 1)]

    def markov_steps(self) -> tuple[Node, Node, Node] | None:
        if self.order > 1:
            return None
        drift = self.rho[..., :1] if self.constant else 0.0
        return _first_order(
            self.lengths[0], self.init_dist, self._noise(), self.rho[..., -1:], drift
        )

    def density_of_steps(self, z: Node) -> Node:
        return _density_of_steps(z, self.init_dist, self._noise())
