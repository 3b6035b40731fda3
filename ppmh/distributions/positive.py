"""Continuous families with a lower bound only."""

from typing import Any

import numpy as np

from ppmh import math as m
from ppmh.distributions.base import Distribution
from ppmh.distributions.formulas import cheap_log, log_power
from ppmh.distributions.supports import NONNEGATIVE, POSITIVE, Range
from ppmh.distributions.tails import log_gammainc, log_gammaincc
from ppmh.graph import Node, Shape, as_node
from ppmh.graph.elementwise import LOG_ROOT_TWO_PI, gammainccinv, gammaincinv


class Exponential(Distribution):
    """The exponential distribution.

    Density: lam exp(-lam x).
    Support: x ≥ 0.

    Args:
        lam: The rate, positive; 1 by default.
        scale: The mean 1 / lam, in place of `lam`.
    """

    parameters = {"scale": POSITIVE, "lam": POSITIVE}
    support = NONNEGATIVE
    lam: Node
    scale: Node

    def configure(self, lam: Any = None, *, scale: Any = None) -> None:
        form = self.set_one_of("lam", "scale", "", lam=lam, scale=scale)
        if form != "lam":
            self.lam = 1 / self.scale if form else as_node(1.0)

    def density(self, x: Node) -> Node:
        return cheap_log(self.lam) - self.lam * x

    def log_above(self, x: Node) -> Node:
        return -self.lam * x

    def quantile(self, log_p: Node, log_q: Node) -> Node:
        return -log_q / self.lam

    def random(self, rng: Any, size: Shape) -> Any:
        return rng.standard_exponential(size) / self.lam

    def typical(self) -> Node:
        return 1 / self.lam


def _gamma_quantile(alpha: Any, log_p: Node, log_q: Node) -> Node:
    low, high = gammaincinv(alpha, m.exp(log_p)), gammainccinv(alpha, m.exp(log_q))
    return m.where(log_p < log_q, low, high)


class _GammaLaw(Distribution):
    parameters = {"mu": POSITIVE, "sigma": POSITIVE, "alpha": POSITIVE, "beta": POSITIVE}
    alpha: Node
    beta: Node
    mu: Node
    sigma: Node

    def log_constant(self) -> Node:
        return self.alpha * cheap_log(self.beta) - m.gammaln(self.alpha)


class Gamma(_GammaLaw):
    """The gamma distribution.

    Density: beta^alpha x^(alpha - 1) exp(-beta x) / Γ(alpha).
    Support: x ≥ 0.

    Args:
        alpha: The shape, positive.
        beta: The rate, positive.
        mu: The gamma's mean alpha / beta. With `sigma`, it replaces `alpha` and `beta`.
        sigma: The gamma's standard deviation √alpha / beta.
    """

    support = NONNEGATIVE

    def configure(
        self, alpha: Any = None, beta: Any = None, mu: Any = None, sigma: Any = None
    ) -> None:
        values = {"alpha": alpha, "beta": beta, "mu": mu, "sigma": sigma}
        if self.set_one_of("alpha beta", "mu sigma", **values) == "mu sigma":
            self.beta = self.mu / self.sigma**2
            self.alpha = self.mu * self.beta

    def density(self, x: Node) -> Node:
        return log_power(x, self.alpha - 1) - self.beta * x + self.log_constant()

    def log_below(self, x: Node) -> Node:
        return log_gammainc(self.alpha, self.beta * x)

    def log_above(self, x: Node) -> Node:
        return log_gammaincc(self.alpha, self.beta * x)

    def quantile(self, log_p: Node, log_q: Node) -> Node:
        return _gamma_quantile(self.alpha, log_p, log_q) / self.beta

    def random(self, rng: Any, size: Shape) -> Any:
        return rng.standard_gamma(self.alpha, size) / self.beta

    def typical(self) -> Node:
        return self.alpha / self.beta


class ChiSquared(Gamma):
    """The sum of squared standard normals.

    Density: x^(nu / 2 - 1) exp(-x / 2) / (2^(nu / 2) Γ(nu / 2)).
    Support: x ≥ 0.

    Args:
        nu: The degrees of freedom, positive.
    """

    parameters = {"nu": POSITIVE}
    nu: Node

    def configure(self, nu: Any) -> None:  # type: ignore[override]
        self.set_parameters(nu=nu)
        self.alpha, self.beta = 0.5 * self.nu, as_node(0.5)


class InverseGamma(_GammaLaw):
    """The reciprocal of a Gamma(alpha, beta).

    Density: beta^alpha x^(-alpha - 1) exp(-beta / x) / Γ(alpha).
    Support: x > 0.

    Args:
        alpha: The shape, positive.
        beta: The scale, positive; 1 by default.
        mu: The mean beta / (alpha - 1). With `sigma`, it replaces `alpha` and `beta`.
        sigma: The standard deviation mu / √(alpha - 2).
    """

    support = POSITIVE

    def configure(
        self, alpha: Any = None, beta: Any = None, mu: Any = None, sigma: Any = None
    ) -> None:
        values = {"alpha": alpha, "beta": beta, "mu": mu, "sigma": sigma}
        form = self.set_one_of("alpha beta", "alpha", "mu sigma", **values)
        if form == "alpha":
            self.beta = as_node(1.0)
        elif form == "mu sigma":
            self.alpha = 2 + (self.mu / self.sigma) ** 2
            self.beta = self.mu * (self.alpha - 1)

    def density(self, x: Node) -> Node:
        return self.log_constant() - (self.alpha + 1) * m.log(x) - self.beta * (1 / x)

    def log_below(self, x: Node) -> Node:
        return log_gammaincc(self.alpha, self.beta / x)

    def log_above(self, x: Node) -> Node:
        return log_gammainc(self.alpha, self.beta / x)

    def quantile(self, log_p: Node, log_q: Node) -> Node:
        return self.beta / _gamma_quantile(self.alpha, log_q, log_p)

    def random(self, rng: Any, size: Shape) -> Any:
        return self.beta / rng.standard_gamma(self.alpha, size)

    def typical(self) -> Node:
        return self.beta / self.alpha


class Weibull(Distribution):
    """The Weibull distribution.

    Density: (alpha / beta) z^(alpha - 1) exp(-z^alpha), where z = x / beta.
    Support: x ≥ 0.

    Args:
        alpha: The shape, positive.
        beta: The scale, positive.
    """

    parameters = {"alpha": POSITIVE, "beta": POSITIVE}
    support = NONNEGATIVE
    alpha: Node
    beta: Node

    def configure(self, alpha: Any, beta: Any) -> None:
        self.set_parameters(alpha=alpha, beta=beta)

    def density(self, x: Node) -> Node:
        shared = m.log(self.alpha) - self.alpha * cheap_log(self.beta)
        return log_power(x, self.alpha - 1) + self.log_above(x) + shared

    def log_above(self, x: Node) -> Node:
        return -m.exp(log_power(x, self.alpha) - self.alpha * cheap_log(self.beta))

    def quantile(self, log_p: Node, log_q: Node) -> Node:
        return self.beta * (-log_q) ** (1 / self.alpha)

    def random(self, rng: Any, size: Shape) -> Any:
        return self.beta * rng.standard_exponential(size) ** (1 / self.alpha)

    def typical(self) -> Node:
        return m.cast(self.beta, float)


class Pareto(Distribution):
    """A power law.

    Density: alpha m^alpha / x^(alpha + 1).
    Support: x ≥ m.

    Args:
        alpha: The shape, positive.
        m: The least value, positive.
    """

    parameters = {"alpha": POSITIVE, "m": POSITIVE}
    alpha: Node
    m: Node

    def configure(self, alpha: Any, m: Any) -> None:
        self.set_parameters(alpha=alpha, m=m)

    @property
    def support(self) -> Range:
        return Range(self.m)

    def density(self, x: Node) -> Node:
        return (m.log(self.alpha) + self.alpha * m.log(self.m)) - (self.alpha + 1) * m.log(x)

    def log_above(self, x: Node) -> Node:
        return self.alpha * m.log(self.m / x)

    def quantile(self, log_p: Node, log_q: Node) -> Node:
        return self.m * m.exp(-log_q / self.alpha)

    def random(self, rng: Any, size: Shape) -> Any:
        return self.m * np.exp(rng.standard_exponential(size) / self.alpha)

    def typical(self) -> Node:
        return self.m * (1 + 1 / self.alpha)


class Wald(Distribution):
    """The inverse Gaussian. Give `mu` alone, or two of `mu`, `lam` and `phi`.

    Density: √(lam / (2π y³)) exp(-lam (y / mu - 1)² / (2 y)), where y = x - alpha.
    Support: x > alpha.

    Args:
        mu: The mean of y, positive.
        lam: The shape, positive; 1 by default.
        phi: lam / mu.
        alpha: The shift, at least 0.
    """

    parameters = {"phi": POSITIVE, "mu": POSITIVE, "lam": POSITIVE, "alpha": NONNEGATIVE}
    mu: Node
    lam: Node
    phi: Node
    alpha: Node

    def configure(self, mu: Any = None, lam: Any = None, phi: Any = None, alpha: Any = 0.0) -> None:
        form = self.set_one_of("mu lam", "mu phi", "lam phi", "mu", mu=mu, lam=lam, phi=phi)
        self.set_parameters(alpha=alpha)
        if form == "lam phi":
            self.mu = self.lam / self.phi
        elif form != "mu lam":
            self.lam = self.mu * self.phi if form == "mu phi" else as_node(1.0)

    @property
    def support(self) -> Range:
        return Range(self.alpha, closed=False)

    def density(self, x: Node) -> Node:
        y = x - self.alpha
        misfit = (0.5 * self.lam) * m.square(y * (1 / self.mu) - 1) * (1 / y)
        return (0.5 * m.log(self.lam) - LOG_ROOT_TWO_PI) - 1.5 * m.log(y) - misfit

    def _tail_terms(self, x: Node) -> tuple[Node, Node]:
        y = x - self.alpha
        root = m.sqrt(self.lam / y)
        reflected = 2 * self.lam / self.mu + m.log_ndtr(-root * (y / self.mu + 1))
        return root * (y / self.mu - 1), reflected

    def log_below(self, x: Node) -> Node:
        z, reflected = self._tail_terms(x)
        return m.logaddexp(m.log_ndtr(z), reflected)

    def log_above(self, x: Node) -> Node:
        z, reflected = self._tail_terms(x)
        return m.logdiffexp(m.log_ndtr(-z), m.minimum(reflected, m.log_ndtr(-z)))

    def random(self, rng: Any, size: Shape) -> Any:
        # Michael, Schucany and Haas (1976): choose between two roots, mu / ratio and mu * ratio.
        half = 0.5 * self.mu / self.lam * np.square(rng.standard_normal(size))
        ratio = 1 + half + np.sqrt(half * (half + 2))
        smaller = rng.random(size) * (1 + ratio) <= ratio
        return self.alpha + self.mu * np.where(smaller, 1 / ratio, ratio)

    def typical(self) -> Node:
        return m.cast(self.alpha + self.mu, float)
