"""The normal distribution and its relatives."""

import math
from typing import Any

import numpy as np

from ppmh import math as m
from ppmh.distributions.base import Distribution
from ppmh.distributions.formulas import LOG_TWO, inverse_logit
from ppmh.distributions.location_scale import Bent, Half, LocationScale, Standard
from ppmh.distributions.supports import POSITIVE, REAL, Range
from ppmh.graph import Node, Shape
from ppmh.graph.elementwise import LOG_ROOT_TWO_PI, ndtri_exp, owens_t


class _Gaussian(Standard):
    parameters = {"mu": REAL, "tau": POSITIVE, "sigma": POSITIVE}

    def configure(self, mu: Any = 0.0, sigma: Any = None, tau: Any = None) -> None:
        self.set_parameters(mu=mu)
        self.set_sigma(sigma, tau=tau)

    def kernel(self, z: Node) -> Node:
        return -0.5 * m.square(z)

    def log_normaliser(self) -> float:
        return LOG_ROOT_TWO_PI

    def standard_below(self, z: Node) -> Node:
        return m.log_ndtr(z)

    def central_mass(self, z: Node) -> Node:
        return m.erf(z * math.sqrt(0.5))

    def lower_quantile(self, log_p: Node) -> Node:
        return ndtri_exp(log_p)

    def standard_random(self, rng: Any, size: Shape) -> Any:
        return rng.standard_normal(size)


class Normal(_Gaussian, LocationScale):
    """The normal distribution.

    Density: exp(-z² / 2) / (sigma √(2π)), where z = (x - mu) / sigma.
    Support: The real line.

    Args:
        mu: The mean.
        sigma: The standard deviation, positive; 1 by default.
        tau: The precision 1 / sigma², in place of `sigma`.
    """


class HalfNormal(_Gaussian, Half):
    """The absolute value of a normal with mean 0.

    Density: √(2 / π) exp(-(x / sigma)² / 2) / sigma.
    Support: x ≥ 0.

    Args:
        sigma: The scale, positive; 1 by default.
        tau: 1 / sigma², in place of `sigma`.
    """

    def configure(self, sigma: Any = None, tau: Any = None) -> None:  # type: ignore[override]
        self.set_sigma(sigma, tau=tau)


class LogNormal(_Gaussian, Bent):
    """The exponential of a normal.

    Density: exp(-z² / 2) / (x sigma √(2π)), where z = (log x - mu) / sigma.
    Support: x > 0.

    Args:
        mu: The mean of log x.
        sigma: The standard deviation of log x, positive; 1 by default.
        tau: The precision 1 / sigma², in place of `sigma`.
    """

    support = POSITIVE

    def straighten(self, x: Node) -> tuple[Node, Node]:
        return m.log(x), m.log(x)

    def bend(self, y: Any) -> Any:
        return np.exp(y)


class LogitNormal(_Gaussian, Bent):
    """The inverse logit of a normal.

    Density: exp(-z² / 2) / (x (1 - x) sigma √(2π)), where z = (logit x - mu) / sigma.
    Support: 0 < x < 1.

    Args:
        mu: The mean of logit x.
        sigma: The standard deviation of logit x, positive; 1 by default.
        tau: The precision 1 / sigma², in place of `sigma`.
    """

    support = Range(0, 1, closed=False)

    def straighten(self, x: Node) -> tuple[Node, Node]:
        return x.inputs[0] if x.op is m.sigmoid else m.logit(x), m.log(x) + m.log1p(-x)

    def bend(self, y: Any) -> Any:
        return inverse_logit(y)


class SkewNormal(LocationScale):
    """A normal that leans to one side.

    Density: 2 φ(z) Φ(alpha z) / sigma,
        where z = (x - mu) / sigma, and φ and Φ are the standard normal's density and CDF.
    Support: The real line.

    Args:
        alpha: The skew; a positive one lengthens the right tail.
        mu: The location.
        sigma: The scale, positive; 1 by default.
        tau: 1 / sigma², in place of `sigma`.
    """

    parameters = {"alpha": REAL, **Normal.parameters}
    alpha: Node
    quantile = Distribution.quantile

    def configure(self, alpha: Any = 1, mu: Any = 0.0, sigma: Any = None, tau: Any = None) -> None:
        self.set_parameters(alpha=alpha, mu=mu)
        self.set_sigma(sigma, tau=tau)

    def kernel(self, z: Node) -> Node:
        return m.log_ndtr(self.alpha * z) - 0.5 * m.square(z)

    def log_normaliser(self) -> float:
        return LOG_ROOT_TWO_PI - LOG_TWO

    def standard_below(self, z: Node) -> Node:
        return _log_skewed_tail(z, self.alpha)

    def standard_above(self, z: Node) -> Node:
        return _log_skewed_tail(-z, -self.alpha)

    def standard_random(self, rng: Any, size: Shape) -> Any:
        tilted = self.alpha * np.abs(rng.standard_normal(size)) + rng.standard_normal(size)
        return tilted / np.sqrt(1 + np.square(self.alpha))

    def typical(self) -> Node:
        return self.mu + self.sigma * self.alpha * m.sqrt(2 / math.pi / (1 + self.alpha**2))


def _log_skewed_tail(z: Node, alpha: Any) -> Node:
    # Owen's formula cancels in the short tail, and underflows far out in the long one. There the
    # density falls so steeply that a Gauss-Laguerre rule integrates it.
    steep = ((alpha > 0) & (alpha * z < -3)) | (z < -30)
    owen = m.log(m.ndtr(z) - 2 * owens_t(z, alpha))
    edge, tilt = m.where(steep, z, -3.0)[..., None], m.where(steep, alpha, 1.0)[..., None]
    points, weights = np.polynomial.laguerre.laggauss(16)
    rate = -edge * (1 + m.square(m.maximum(tilt, 0.0)))
    t = edge - points / rate
    terms = np.log(weights) + points - m.log(rate) + m.log_ndtr(tilt * t) - 0.5 * m.square(t)
    return m.where(steep, m.logsumexp(terms, -1) + LOG_TWO - LOG_ROOT_TWO_PI, owen)
