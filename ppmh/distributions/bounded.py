"""Continuous families on an interval or a circle."""

import math
from typing import Any

import numpy as np

from ppmh import math as m
from ppmh.distributions.base import Distribution
from ppmh.distributions.formulas import (
    LOG_TWO,
    inverse_logit,
    log_complement_power,
    log_gamma_draw,
    log_power,
)
from ppmh.distributions.supports import NONNEGATIVE, POSITIVE, REAL, UNIT, Circle, Range
from ppmh.distributions.tails import log_betainc
from ppmh.distributions.transforms import circular
from ppmh.graph import Node, Noise, Shape
from ppmh.graph.elementwise import betaincinv, i0e


class _Between(Distribution):
    parameters = {"lower": REAL, "upper": REAL, "c": REAL}
    lower: Node
    upper: Node

    @property
    def support(self) -> Range:
        return Range(self.lower, self.upper)

    def conditions(self) -> dict[str, Node]:
        return {"lower < upper": self.lower < self.upper}


class Uniform(_Between):
    """The uniform distribution on an interval.

    Density: 1 / (upper - lower).
    Support: lower ≤ x ≤ upper.

    Args:
        lower: The lower end.
        upper: The upper end, above `lower`.
    """

    def configure(self, lower: Any = 0.0, upper: Any = 1.0) -> None:
        self.set_parameters(lower=lower, upper=upper)

    def density(self, x: Node) -> Node:
        return -m.log(self.upper - self.lower)

    def log_below(self, x: Node) -> Node:
        return m.log((x - self.lower) / (self.upper - self.lower))

    def log_above(self, x: Node) -> Node:
        return m.log((self.upper - x) / (self.upper - self.lower))

    def quantile(self, log_p: Node, log_q: Node) -> Node:
        return self.lower + (self.upper - self.lower) * m.exp(log_p)

    def random(self, rng: Any, size: Shape) -> Any:
        return rng.random(size) * (self.upper - self.lower) + self.lower

    def typical(self) -> Node:
        return 0.5 * (self.lower + self.upper)


class Triangular(_Between):
    """A density that rises and falls linearly.

    Density: 2 / (upper - lower) at c, falling in straight lines to 0 at both ends.
    Support: lower ≤ x ≤ upper.

    Args:
        lower: The lower end.
        upper: The upper end, above `lower`.
        c: The mode, from `lower` to `upper`.
    """

    c: Node

    def configure(self, lower: Any = 0.0, upper: Any = 1.0, c: Any = 0.5) -> None:
        self.set_parameters(lower=lower, upper=upper, c=c)

    def conditions(self) -> dict[str, Node]:
        between = (self.lower <= self.c) & (self.c <= self.upper)
        return super().conditions() | {"lower <= c <= upper": between}

    def _side(self, x: Node) -> tuple[Node, Node, Node]:
        """Return whether x is on the rising side, and how far x and c are from that side's end."""
        rising = (x < self.c) | (self.c == self.upper)
        end = m.where(rising, self.lower, self.upper)
        return rising, abs(x - end), abs(self.c - end)

    def density(self, x: Node) -> Node:
        _, distance, length = self._side(x)
        return m.log(distance / length) + (LOG_TWO - m.log(self.upper - self.lower))

    def _tails(self, x: Node) -> tuple[Node, Node]:
        rising, distance, length = self._side(x)
        corner = m.square(distance) / (length * (self.upper - self.lower))
        return m.where(rising, corner, 1 - corner), m.where(rising, 1 - corner, corner)

    def log_below(self, x: Node) -> Node:
        return m.log(self._tails(x)[0])

    def log_above(self, x: Node) -> Node:
        return m.log(self._tails(x)[1])

    def _inverse(self, p: Any, q: Any) -> Any:
        width, rise = self.upper - self.lower, self.c - self.lower
        left = self.lower + np.sqrt(p * width * rise)
        return np.where(p * width < rise, left, self.upper - np.sqrt(q * width * (width - rise)))

    def quantile(self, log_p: Node, log_q: Node) -> Node:
        return self._inverse(m.exp(log_p), m.exp(log_q))

    def random(self, rng: Any, size: Shape) -> Any:
        p = rng.random(size)
        return self._inverse(p, 1 - p)

    def typical(self) -> Node:
        return (self.lower + self.upper + self.c) / 3


class Beta(Distribution):
    """The beta distribution.

    Density: x^(alpha - 1) (1 - x)^(beta - 1) / B(alpha, beta).
    Support: 0 ≤ x ≤ 1.

    Args:
        alpha: The first shape, positive.
        beta: The second shape, positive.
        mu: The mean alpha / (alpha + beta). With `sigma` or `nu`, it replaces both shapes.
        sigma: The standard deviation, below √(mu (1 - mu)).
        nu: The sample size alpha + beta.
    """

    parameters = {
        "mu": Range(0, 1, closed=False),
        **dict.fromkeys(["sigma", "nu", "alpha", "beta"], POSITIVE),
    }
    support = UNIT
    alpha: Node
    beta: Node
    mu: Node
    sigma: Node
    nu: Node

    def configure(
        self, alpha: Any = None, beta: Any = None, mu: Any = None, sigma: Any = None, nu: Any = None
    ) -> None:
        values = {"alpha": alpha, "beta": beta, "mu": mu, "sigma": sigma, "nu": nu}
        form = self.set_one_of("alpha beta", "mu sigma", "mu nu", **values)
        if form != "alpha beta":
            total = self.nu if form == "mu nu" else self.mu * (1 - self.mu) / self.sigma**2 - 1
            self.alpha, self.beta = self.mu * total, (1 - self.mu) * total

    def conditions(self) -> dict[str, Node]:
        return {"sigma**2 < mu * (1 - mu)": self.alpha > 0} if "sigma" in vars(self) else {}

    def density(self, x: Node) -> Node:
        kernel = log_power(x, self.alpha - 1) + log_complement_power(x, self.beta - 1)
        return kernel - m.betaln(self.alpha, self.beta)

    def log_below(self, x: Node) -> Node:
        return log_betainc(self.alpha, self.beta, x)

    def log_above(self, x: Node) -> Node:
        return log_betainc(self.beta, self.alpha, 1 - x)

    def quantile(self, log_p: Node, log_q: Node) -> Node:
        low = betaincinv(self.alpha, self.beta, m.exp(log_p))
        return m.where(log_p < log_q, low, 1 - betaincinv(self.beta, self.alpha, m.exp(log_q)))

    def random(self, rng: Any, size: Shape) -> Any:
        if not isinstance(rng, Noise):
            return rng.beta(self.alpha, self.beta, size)
        first, second = (log_gamma_draw(rng, shape, size) for shape in (self.alpha, self.beta))
        return inverse_logit(first - second)

    def typical(self) -> Node:
        return self.alpha / (self.alpha + self.beta)


class VonMises(Distribution):
    """A distribution of angles, in radians.

    Density: exp(kappa cos(x - mu)) / (2π I₀(kappa)).
    Support: -π ≤ x ≤ π, whose two ends are neighbours.

    Args:
        mu: The mean direction.
        kappa: The concentration, at least 0.
    """

    parameters = {"mu": REAL, "kappa": NONNEGATIVE}
    support = Circle(-math.pi, math.pi)
    mu: Node
    kappa: Node

    def configure(self, mu: Any = 0.0, kappa: Any = 1.0) -> None:
        self.set_parameters(mu=mu, kappa=kappa)

    def density(self, x: Node) -> Node:
        return self.kappa * (m.cos(x - self.mu) - 1) - m.log(2 * math.pi * i0e(self.kappa))

    def random(self, rng: Any, size: Shape) -> Any:
        return rng.vonmises(self.mu, self.kappa, size)

    def typical(self) -> Node:
        return circular.backward(self.mu)
