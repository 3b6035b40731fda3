"""Families made from a standard variable: shifted and scaled, folded at zero, or bent."""

from typing import Any

import numpy as np

from ppmh import math as m
from ppmh.distributions.base import Distribution
from ppmh.distributions.formulas import LOG_TWO, cheap_log
from ppmh.distributions.supports import NONNEGATIVE
from ppmh.graph import Node, Shape, as_node


class Standard(Distribution):
    """The law of a standard variable z, and where a family places it."""

    mu: Node
    sigma: Node
    placed_by = "mu", "sigma"  # the parameters that are the location and the scale

    def placement(self) -> tuple[Any, Any]:
        """Return the location, which is 0 if the family has none, and the scale."""
        return getattr(self, self.placed_by[0], 0.0), getattr(self, self.placed_by[1])

    def kernel(self, z: Node) -> Node:
        """Return the terms of the log-density that depend on z."""
        raise NotImplementedError

    def log_normaliser(self) -> Any:
        """Return the logarithm of the integral of `exp(kernel)`."""
        return 0.0

    def standard_below(self, z: Node) -> Node:
        """Return log P(Z ≤ z)."""
        raise NotImplementedError

    def standard_above(self, z: Node) -> Node:
        """Return log P(Z > z). This default is for a symmetric law."""
        return self.standard_below(-z)

    def central_mass(self, z: Node) -> Node:
        """Return P(|Z| ≤ z), accurately near 0. Only folded families need it."""
        raise NotImplementedError

    def lower_quantile(self, log_p: Node) -> Node:
        """Return the quantile for a probability of at most a half."""
        raise NotImplementedError

    def standard_quantile(self, log_p: Node, log_q: Node) -> Node:
        """Return z as `quantile` returns x. This default is for a symmetric law."""
        z = self.lower_quantile(m.minimum(log_p, log_q))
        return m.where(log_p < log_q, z, -z)

    def standard_random(self, rng: Any, size: Shape) -> Any:
        """Draw z."""
        raise NotImplementedError

    def standardise(self, x: Node) -> Node:
        """Return the z of a value."""
        location, scale = self.placement()
        return (x - location) * (1 / scale)

    def set_sigma(self, sigma: Any, **precision: Any) -> None:
        """Store `sigma`, which is 1 unless it or the named precision is given."""
        (name,) = precision
        form = self.set_one_of("sigma", name, "", sigma=sigma, **precision)
        if form != "sigma":
            self.sigma = getattr(self, name) ** -0.5 if form else as_node(1.0)


class LocationScale(Standard):
    """Location plus scale times z."""

    def density(self, x: Node) -> Node:
        return self.density_at_standard(self.standardise(x))

    def density_at_standard(self, z: Node) -> Node:
        """Return the log-density of the value whose z this is."""
        return self.kernel(z) - (cheap_log(self.placement()[1]) + self.log_normaliser())

    def log_below(self, x: Node) -> Node:
        return self.standard_below(self.standardise(x))

    def log_above(self, x: Node) -> Node:
        return self.standard_above(self.standardise(x))

    def quantile(self, log_p: Node, log_q: Node) -> Node:
        location, scale = self.placement()
        return location + scale * self.standard_quantile(log_p, log_q)

    def random(self, rng: Any, size: Shape) -> Any:
        location, scale = self.placement()
        return self.standard_random(rng, size) * scale + location

    def typical(self) -> Node:
        return m.cast(self.placement()[0], float)

    def location_scale(self) -> tuple[Node, Node] | None:
        return self.placement()


class Half(Standard):
    """Scale times |z|, for a symmetric z."""

    support = NONNEGATIVE

    def density(self, x: Node) -> Node:
        shared = cheap_log(self.placement()[1]) + (self.log_normaliser() - LOG_TWO)
        return self.kernel(self.standardise(x)) - shared

    def log_below(self, x: Node) -> Node:
        return m.log(self.central_mass(self.standardise(x)))

    def log_above(self, x: Node) -> Node:
        return LOG_TWO + self.standard_above(self.standardise(x))

    def quantile(self, log_p: Node, log_q: Node) -> Node:
        return self.placement()[1] * abs(self.lower_quantile(log_q - LOG_TWO))

    def random(self, rng: Any, size: Shape) -> Any:
        return np.abs(self.standard_random(rng, size)) * self.placement()[1]

    def typical(self) -> Node:
        return m.cast(self.placement()[1], float)


class Bent(LocationScale):
    """Location plus scale times z, mapped onto the support by the support's own transform."""

    def straighten(self, x: Node) -> tuple[Node, Node]:
        """Return the inverse of `bend`, and the logarithm of `bend`'s slope there."""
        raise NotImplementedError

    def bend(self, y: Any) -> Any:
        """Return the value for a real number."""
        raise NotImplementedError

    def density(self, x: Node) -> Node:
        y, log_slope = self.straighten(x)
        return super().density(y) - log_slope

    def log_below(self, x: Node) -> Node:
        return super().log_below(self.straighten(x)[0])

    def log_above(self, x: Node) -> Node:
        return super().log_above(self.straighten(x)[0])

    def quantile(self, log_p: Node, log_q: Node) -> Node:
        return self.bend(super().quantile(log_p, log_q))

    def random(self, rng: Any, size: Shape) -> Any:
        return self.bend(super().random(rng, size))

    def typical(self) -> Node:
        return self.bend(super().typical())
