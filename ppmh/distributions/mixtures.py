"""Mixtures of any families, and zero-inflated counts as one kind."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ppmh import math as m
from ppmh.distributions.arguments import check_component
from ppmh.distributions.base import Distribution
from ppmh.distributions.counts import Binomial, DiracDelta, NegativeBinomial, Poisson
from ppmh.distributions.formulas import category_draw, columns, log_chance, log_total
from ppmh.distributions.normal import Normal
from ppmh.distributions.supports import (
    INTEGERS,
    SIMPLEX,
    UNIT,
    VECTORS,
    Arrays,
    Integers,
    Range,
    Support,
    WithAtoms,
)
from ppmh.graph import FLOAT, Node, Noise, Shape, as_node

_LONGEST_UNROLLED = 8  # more components share one loop, which compiles faster


class Mixture(Distribution):
    """A draw from one of several distributions, chosen at random.

    Density: Σ w[..., k] f_k(x), where f_k is the density of component k.
    Support: That of any component.

    Args:
        w: Weights that sum to 1, along the last axis.
        comp_dists: A list of `.dist()`, or one whose last batch axis runs over the components.
    """

    parameters: dict[str, Support] = {"w": SIMPLEX}
    has_modes = True
    w: Node
    comp_dists: list[Distribution]

    def configure(self, w: Any, comp_dists: Any) -> None:
        self.set_parameters(w=w)
        listed = isinstance(comp_dists, list | tuple)
        self.set_components(list(comp_dists) if listed else [comp_dists])
        self.inner_axes = int(len(self.comp_dists) == 1)
        found = (1, *self.comp_dists[0].batch_shape)[-1] if self.inner_axes else len(comp_dists)
        if found != self.w.shape[-1]:
            raise ValueError(
                f"{type(self).__name__} got {self.w.shape[-1]} weights for {found} components. "
                "Both run along the last axis."
            )

    def set_components(self, parts: list[Distribution]) -> None:
        """Store distributions of one kind."""
        for part in parts:
            check_component(type(self).__name__, part, Distribution)
        if len({(part.dtype, part.event_shape) for part in parts}) != 1:
            raise ValueError(
                "A mixture's components must be all continuous or all discrete, with one event "
                f"shape, but they are {[type(part).__name__ for part in parts]}."
            )
        self.comp_dists, self.dtype = parts, parts[0].dtype

    def weights(self) -> list[Node]:
        """Return each component's probability."""
        return columns(as_node(self.w))

    def parts(self) -> list[Distribution]:
        """Return each component on its own."""
        if not self.inner_axes:
            return self.comp_dists

        def select(k: int, value: Any, own_axes: int) -> Any:
            axis = value.ndim - own_axes - 1
            if axis < 0:
                return value
            return value[(*[slice(None)] * axis, min(k, value.shape[axis] - 1), ...)]

        together, count = self.comp_dists[0], self.w.shape[-1]
        return [together.rearrange(functools.partial(select, k)) for k in range(count)]

    @property
    def event_shape(self) -> Shape:
        return self.comp_dists[0].event_shape

    @property
    def has_atoms(self) -> bool:
        return any(part.has_atoms for part in self.comp_dists)

    @property
    def support(self) -> Support:
        supports: list[Any] = [part.support for part in self.comp_dists]
        if all(support is supports[0] for support in [*supports, self.comp_dists[0].support]):
            return supports[0]  # one fixed set, which no parameter moves
        supports = [part.support for part in self.parts()]
        if self.event_shape:
            if self.dtype != FLOAT:  # each may have a total of its own
                totals = {getattr(support, "total", None) for support in supports}
                return supports[0] if len(totals) == 1 else Arrays(INTEGERS)
            return supports[0] if len(set(map(type, supports))) == 1 else VECTORS
        lower = _outermost([support.lower for support in supports], m.minimum)
        upper = _outermost([support.upper for support in supports], m.maximum)
        if self.dtype != FLOAT:
            return Integers(lower, upper)
        return (WithAtoms if self.has_atoms else Range)(lower, upper)

    def censoring_limits(self) -> list[Node]:
        parts = self.parts() if self.has_atoms else []
        return [limit for part in parts for limit in part.censoring_limits()]

    def _mixed(self, term: Callable[[Distribution, Node], Node], x: Node) -> Node:
        if self.inner_axes and self.w.shape[-1] > _LONGEST_UNROLLED:
            terms = term(self.comp_dists[0], m.expand_dims(x, -1 - len(self.event_shape)))
            return m.logsumexp(log_chance(as_node(self.w)) + terms, -1)
        pairs = zip(self.weights(), self.parts(), strict=True)
        return log_total([log_chance(weight) + term(part, x) for weight, part in pairs])

    def density(self, x: Node) -> Node:
        return self._mixed(lambda part, value: part.masked_density(value), x)

    def log_below(self, x: Node) -> Node:
        return self._mixed(lambda part, value: part.logcdf(value), x)

    def log_above(self, x: Node) -> Node:
        return self._mixed(lambda part, value: part.logccdf(value), x)

    def choose(self, rng: Any, size: Shape) -> Any:
        """Draw the index of a component."""
        return category_draw(rng, self.w, size)

    def random(self, rng: Any, size: Shape) -> Any:
        chosen = self.choose(rng, size)
        if self.inner_axes and not isinstance(rng, Noise):
            return (
                self.comp_dists[0].rearrange(functools.partial(_chosen, chosen)).random(rng, size)
            )
        chosen = np.reshape(chosen, size + (1,) * len(self.event_shape))
        result: Any = 0
        for k, part in enumerate(self.parts()):
            result = np.where(chosen == k, part.draw_with(rng, size), result)
        return result

    def typical(self) -> Node:
        # The heaviest component's own start, since a mean can fall where there is no mass.
        best, heaviest = as_node(0), as_node(-1.0)
        for weight, part in zip(self.weights(), self.parts(), strict=True):
            weight = m.expand_dims(weight, tuple(range(-len(self.event_shape), 0)))
            best = m.where(weight >= heaviest, part.typical(), best)
            heaviest = m.maximum(weight, heaviest)
        return best


def _outermost(bounds: list[Any], outer: Callable[[Any, Any], Node]) -> Any:
    return None if any(bound is None for bound in bounds) else functools.reduce(outer, bounds)


def _chosen(chosen: Any, value: Any, own_axes: int) -> Any:
    """Return a parameter's value for the component that each draw has chosen."""
    axis = value.ndim - own_axes - 1
    if axis < 0:
        return value
    rows = np.indices(value.shape[:axis], sparse=True)
    return np.asarray(value[(*rows, chosen if value.shape[axis] > 1 else 0)])


class NormalMixture(Mixture):
    """A mixture of normals, whose parameters run along the last axis.

    Density: Σ w[..., k] f_k(x), where f_k is the density of Normal(mu[..., k], sigma[..., k]).
    Support: The real line.

    Args:
        w: Weights that sum to 1.
        mu: The means.
        sigma: The standard deviations, positive; 1 by default.
        tau: The precisions 1 / sigma², in place of `sigma`.
    """

    def configure(  # type: ignore[override]
        self, w: Any, mu: Any, sigma: Any = None, tau: Any = None
    ) -> None:
        super().configure(w, Normal.dist(mu, sigma, tau))


class ZeroInflated(Mixture):
    """A count with probability `psi`, and otherwise zero."""

    parameters = {"psi": UNIT}
    psi: Node

    def inflate(self, psi: Any, counts: Distribution) -> None:
        self.set_parameters(psi=psi)
        self.set_components([DiracDelta.dist(0), counts])

    @property
    def support(self) -> Support:
        return self.comp_dists[1].support

    def weights(self) -> list[Node]:
        return [1 - as_node(self.psi), as_node(self.psi)]

    def density(self, x: Node) -> Node:
        # Zeros are set apart, so that the other rows can be summed ahead as without inflation.
        counted = log_chance(as_node(self.psi)) + self.comp_dists[1].masked_density(x)
        return m.where(x == 0, super().density(as_node(0)), counted)

    def choose(self, rng: Any, size: Shape) -> Any:
        return rng.random(size) < self.psi


class ZeroInflatedPoisson(ZeroInflated):
    """A Poisson with extra zeros.

    Density: psi f(x), plus 1 - psi at x = 0, where f is the density of Poisson(mu).
    Support: x = 0, 1, 2, ...

    Args:
        psi: The probability of drawing the count, and not an extra zero.
        mu: The Poisson's mean, at least 0.
    """

    def configure(self, psi: Any, mu: Any) -> None:
        self.inflate(psi, Poisson.dist(mu))


class ZeroInflatedBinomial(ZeroInflated):
    """A Binomial with extra zeros.

    Density: psi f(x), plus 1 - psi at x = 0, where f is the density of Binomial(n, p).
    Support: x = 0, 1, ..., n.

    Args:
        psi: The probability of drawing the count, and not an extra zero.
        n: The number of trials.
        p: The probability of success, in [0, 1].
    """

    def configure(self, psi: Any, n: Any, p: Any) -> None:  # type: ignore[override]
        self.inflate(psi, Binomial.dist(n, p))


class ZeroInflatedNegativeBinomial(ZeroInflated):
    """A NegativeBinomial with extra zeros.

    Density: psi f(x), plus 1 - psi at x = 0, where f is the density of NegativeBinomial(mu, alpha).
    Support: x = 0, 1, 2, ...

    Args:
        psi: The probability of drawing the count, and not an extra zero.
        mu: The mean of the negative binomial, at least 0.
        alpha: Its shape, positive: the variance is mu + mu² / alpha.
        p: The probability of success alpha / (mu + alpha), in place of `mu`.
        n: The number of successes, which is another name for `alpha`.
    """

    def configure(  # type: ignore[override]
        self, psi: Any, mu: Any = None, alpha: Any = None, p: Any = None, n: Any = None
    ) -> None:
        self.inflate(psi, NegativeBinomial.dist(mu, alpha, p, n))
