"""Location-scale families with heavier tails than the normal, their halves, and flat priors."""

import math
from typing import Any

import numpy as np

from ppmh import math as m
from ppmh.distributions.base import Distribution
from ppmh.distributions.formulas import LOG_TWO
from ppmh.distributions.location_scale import Half, LocationScale, Standard
from ppmh.distributions.supports import NONNEGATIVE, POSITIVE, REAL
from ppmh.distributions.tails import log_betainc
from ppmh.graph import Node, Shape, as_node
from ppmh.graph.elementwise import betaincinv


class _Student(Standard):
    parameters = {"nu": POSITIVE, "mu": REAL, "lam": POSITIVE, "sigma": POSITIVE}
    nu: Node

    def kernel(self, z: Node) -> Node:
        return (-0.5 * (self.nu + 1)) * m.log1p(m.square(z) * (1 / self.nu))

    def log_normaliser(self) -> Node:
        return log_student_normaliser(self.nu, 1)

    def standard_below(self, z: Node) -> Node:
        # Each form of the incomplete beta function is accurate, and smooth, on its own side.
        slope = m.exp(-self.log_normaliser())
        shift = m.where(abs(z) < 1e-8, slope * z, 0.5 * m.sign(z) * self.central_mass(z))
        tail = log_betainc(0.5 * self.nu, 0.5, self.nu / (self.nu + m.square(z))) - LOG_TWO
        return m.where(abs(z) < 1, m.log(0.5 + shift), m.where(z < 0, tail, m.log1mexp(tail)))

    def central_mass(self, z: Node) -> Node:
        return m.betainc(0.5, 0.5 * self.nu, m.square(z) / (self.nu + m.square(z)))

    def lower_quantile(self, log_p: Node) -> Node:
        share = betaincinv(0.5 * self.nu, 0.5, m.minimum(2 * m.exp(log_p), 1.0))
        return -m.sqrt(self.nu * (1 - share) / share)

    def standard_random(self, rng: Any, size: Shape) -> Any:
        return rng.standard_normal(size) * student_spread(rng, self.nu, size)


def log_student_normaliser(nu: Any, dimensions: int) -> Node:
    """Return the log-integral of `(1 + |z|² / nu) ** (-(nu + dimensions) / 2)`."""
    exact = m.gammaln(0.5 * nu) - m.gammaln(0.5 * (nu + dimensions))
    exact += 0.5 * dimensions * m.log(math.pi * nu)
    limit = 0.5 * dimensions * (math.log(2 * math.pi) - 0.5 * (dimensions - 2) / nu)
    return m.where(nu > 1e6 * dimensions, limit, exact)  # the exact form cancels there


def student_spread(rng: Any, nu: Any, size: Shape) -> Any:
    """Draw the factor that turns a normal variable into a Student-t."""
    return np.sqrt(0.5 * nu / rng.standard_gamma(0.5 * nu, size))


class StudentT(_Student, LocationScale):
    """Student's t.

    Density: (1 + z² / nu)^(-(nu + 1) / 2) / (sigma √nu B(nu / 2, 1 / 2)),
        where z = (x - mu) / sigma.
    Support: The real line.

    Args:
        nu: The degrees of freedom, positive.
        mu: The location.
        sigma: The scale, positive; 1 by default.
        lam: 1 / sigma², in place of `sigma`.
    """

    def configure(self, nu: Any, mu: Any = 0.0, sigma: Any = None, lam: Any = None) -> None:
        self.set_parameters(nu=nu, mu=mu)
        self.set_sigma(sigma, lam=lam)


class HalfStudentT(_Student, Half):
    """The absolute value of a Student-t with location 0.

    Density: 2 (1 + (x / sigma)² / nu)^(-(nu + 1) / 2) / (sigma √nu B(nu / 2, 1 / 2)).
    Support: x ≥ 0.

    Args:
        nu: The degrees of freedom, positive.
        sigma: The scale, positive; 1 by default.
        lam: 1 / sigma², in place of `sigma`.
    """

    def configure(self, nu: Any, sigma: Any = None, lam: Any = None) -> None:
        self.set_parameters(nu=nu)
        self.set_sigma(sigma, lam=lam)


class _Cauchy(Standard):
    parameters = {"alpha": REAL, "beta": POSITIVE}
    placed_by = "alpha", "beta"

    def kernel(self, z: Node) -> Node:
        return -m.log1p(m.square(z))

    def log_normaliser(self) -> float:
        return math.log(math.pi)

    def standard_below(self, z: Node) -> Node:
        return m.log(m.arctan2(1.0, -z) / math.pi)

    def central_mass(self, z: Node) -> Node:
        return m.arctan(z) * (2 / math.pi)

    def lower_quantile(self, log_p: Node) -> Node:
        return -1 / m.tan(math.pi * m.exp(log_p))

    def standard_random(self, rng: Any, size: Shape) -> Any:
        return np.tan(math.pi * (rng.random(size) - 0.5))


class Cauchy(_Cauchy, LocationScale):
    """The Cauchy distribution.

    Density: 1 / (π beta (1 + z²)), where z = (x - alpha) / beta.
    Support: The real line.

    Args:
        alpha: The location.
        beta: The scale, positive.
    """

    def configure(self, alpha: Any, beta: Any) -> None:
        self.set_parameters(alpha=alpha, beta=beta)


class HalfCauchy(_Cauchy, Half):
    """The absolute value of a Cauchy with location 0.

    Density: 2 / (π beta (1 + (x / beta)²)).
    Support: x ≥ 0.

    Args:
        beta: The scale, positive.
    """

    def configure(self, beta: Any) -> None:
        self.set_parameters(beta=beta)


class Laplace(LocationScale):
    """The double exponential distribution.

    Density: exp(-|x - mu| / b) / (2 b).
    Support: The real line.

    Args:
        mu: The location.
        b: The scale, positive.
    """

    parameters = {"mu": REAL, "b": POSITIVE}
    placed_by = "mu", "b"

    def configure(self, mu: Any, b: Any) -> None:
        self.set_parameters(mu=mu, b=b)

    def kernel(self, z: Node) -> Node:
        return -abs(z)

    def log_normaliser(self) -> float:
        return LOG_TWO

    def standard_below(self, z: Node) -> Node:
        return m.where(z <= 0, z - LOG_TWO, m.log1p(-0.5 * m.exp(-abs(z))))

    def lower_quantile(self, log_p: Node) -> Node:
        return log_p + LOG_TWO

    def standard_random(self, rng: Any, size: Shape) -> Any:
        return rng.standard_exponential(size) - rng.standard_exponential(size)


class Logistic(LocationScale):
    """The logistic distribution.

    Density: exp(-z) / (s (1 + exp(-z))²), where z = (x - mu) / s.
    Support: The real line.

    Args:
        mu: The mean.
        s: The scale, positive.
    """

    parameters = {"mu": REAL, "s": POSITIVE}
    placed_by = "mu", "s"

    def configure(self, mu: Any = 0.0, s: Any = 1.0) -> None:
        self.set_parameters(mu=mu, s=s)

    def kernel(self, z: Node) -> Node:
        return z - 2 * m.softplus(z)

    def standard_below(self, z: Node) -> Node:
        return -m.softplus(-z)

    def standard_quantile(self, log_p: Node, log_q: Node) -> Node:
        return log_p - log_q

    def standard_random(self, rng: Any, size: Shape) -> Any:
        return np.log(rng.standard_exponential(size) / rng.standard_exponential(size))


class Gumbel(LocationScale):
    """The law of maxima.

    Density: exp(-z - exp(-z)) / beta, where z = (x - mu) / beta.
    Support: The real line.

    Args:
        mu: The mode.
        beta: The scale, positive.
    """

    parameters = {"mu": REAL, "beta": POSITIVE}
    placed_by = "mu", "beta"

    def configure(self, mu: Any, beta: Any) -> None:
        self.set_parameters(mu=mu, beta=beta)

    def kernel(self, z: Node) -> Node:
        return -z - m.exp(-z)

    def standard_below(self, z: Node) -> Node:
        return -m.exp(-z)

    def standard_above(self, z: Node) -> Node:
        return m.where(z > 40, -z, m.log1mexp(-m.exp(-z)))

    def standard_quantile(self, log_p: Node, log_q: Node) -> Node:
        return m.where(log_q < -40, -log_q, -m.log(-log_p))

    def standard_random(self, rng: Any, size: Shape) -> Any:
        return -np.log(rng.standard_exponential(size))


class Flat(Distribution):
    """An improper prior, which has no parameters and no draws.

    Density: 1.
    Support: The real line.
    """

    def density(self, x: Node) -> Node:
        return as_node(0.0)

    def log_below(self, x: Node) -> Node:
        return as_node(-LOG_TWO)

    def random(self, rng: Any, size: Shape) -> Any:
        raise NotImplementedError(
            f"{type(self).__name__} is improper and has no random draws. Use a proper "
            "distribution, such as a wide Normal or HalfNormal."
        )

    def typical(self) -> Node:
        return as_node(0.0)


class HalfFlat(Flat):
    """An improper prior for a positive value, which has no parameters and no draws.

    Density: 1.
    Support: x ≥ 0.
    """

    support = NONNEGATIVE

    def log_below(self, x: Node) -> Node:
        return as_node(-np.inf)

    def typical(self) -> Node:
        return as_node(1.0)
