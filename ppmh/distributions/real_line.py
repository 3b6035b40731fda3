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
    """Student's t with `nu` degrees of freedom, location `mu`, and `sigma` or precision `lam`."""

    def configure(self, nu: Any, mu: Any = 0.0, sigma: Any = None, lam: Any = None) -> None:
        self.set_parameters(nu=nu, mu=mu)
        self.set_sigma(sigma, lam=lam)


class HalfStudentT(_Student, Half):
    """The absolute value of a Student-t with location 0."""

    def configure(self, nu: Any, sigma: Any = None, lam: Any = None) -> None:
        self.set_parameters(nu=nu)
        self.set_sigma(sigma, lam=lam)


class _Cauchy(Standard):
    parameters = {"alpha": REAL, "beta": POSITIVE}
    alpha: Node
    beta: Node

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
    """Cauchy with location `alpha` and scale `beta`."""

    def configure(self, alpha: Any, beta: Any) -> None:
        self.set_parameters(alpha=alpha, beta=beta)

    def placement(self) -> tuple[Any, Any]:
        return self.alpha, self.beta


class HalfCauchy(_Cauchy, Half):
    """The absolute value of a Cauchy with location 0 and scale `beta`."""

    def configure(self, beta: Any) -> None:
        self.set_parameters(beta=beta)

    def placement(self) -> tuple[Any, Any]:
        return 0.0, self.beta


class Laplace(LocationScale):
    """Density ∝ exp(-|x - `mu`| / `b`)."""

    parameters = {"mu": REAL, "b": POSITIVE}
    b: Node

    def configure(self, mu: Any, b: Any) -> None:
        self.set_parameters(mu=mu, b=b)

    def placement(self) -> tuple[Any, Any]:
        return self.mu, self.b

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
    """Logistic with location `mu` and scale `s`."""

    parameters = {"mu": REAL, "s": POSITIVE}
    s: Node

    def configure(self, mu: Any = 0.0, s: Any = 1.0) -> None:
        self.set_parameters(mu=mu, s=s)

    def placement(self) -> tuple[Any, Any]:
        return self.mu, self.s

    def kernel(self, z: Node) -> Node:
        return z - 2 * m.softplus(z)

    def standard_below(self, z: Node) -> Node:
        return -m.softplus(-z)

    def standard_quantile(self, log_p: Node, log_q: Node) -> Node:
        return log_p - log_q

    def standard_random(self, rng: Any, size: Shape) -> Any:
        return np.log(rng.standard_exponential(size) / rng.standard_exponential(size))


class Gumbel(LocationScale):
    """The law of maxima, with mode `mu` and scale `beta`."""

    parameters = {"mu": REAL, "beta": POSITIVE}
    beta: Node

    def configure(self, mu: Any, beta: Any) -> None:
        self.set_parameters(mu=mu, beta=beta)

    def placement(self) -> tuple[Any, Any]:
        return self.mu, self.beta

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
    """An improper prior, constant on the real line."""

    def configure(self) -> None:
        pass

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
    """An improper prior, constant on the positive numbers."""

    support = NONNEGATIVE

    def log_below(self, x: Node) -> Node:
        return as_node(-np.inf)

    def typical(self) -> Node:
        return as_node(1.0)
