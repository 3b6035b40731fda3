"""Hurdle families: zero by one chance, and otherwise a positive value."""

from typing import Any

from ppmh import math as m
from ppmh.distributions.base import Distribution
from ppmh.distributions.counts import DiracDelta, NegativeBinomial, Poisson, RealDelta
from ppmh.distributions.formulas import log_chance
from ppmh.distributions.limited import Truncated
from ppmh.distributions.mixtures import ZeroInflated
from ppmh.distributions.normal import LogNormal
from ppmh.distributions.positive import Gamma
from ppmh.distributions.supports import COUNTS, Support, WithAtoms
from ppmh.graph import FLOAT, Node, as_node


class Hurdle(ZeroInflated):
    """A positive value of `family` with probability `psi`, and otherwise zero."""

    def configure(self, psi: Any, family: Distribution) -> None:
        self.set_parameters(psi=psi)
        if family.dtype == FLOAT:
            self.set_components([RealDelta.dist(0.0), family])
        else:
            self.set_components([DiracDelta.dist(0), Truncated.dist(family, lower=1)])

    @property
    def support(self) -> Support:
        return WithAtoms(0) if self.dtype == FLOAT else COUNTS

    def density(self, x: Node) -> Node:
        psi, positive = as_node(self.psi), self.comp_dists[1].density(m.where(x == 0, 1, x))
        return m.where(x == 0, log_chance(1 - psi), log_chance(psi) + positive)


class HurdlePoisson(Hurdle):
    """Zero, or a Poisson above zero.

    Density: 1 - psi at x = 0, and psi f(x) / (1 - f(0)) above it,
        where f is the density of Poisson(mu).
    Support: x = 0, 1, 2, ...

    Args:
        psi: The probability of a value above zero.
        mu: The Poisson's mean, positive.
    """

    def configure(self, psi: Any, mu: Any) -> None:
        super().configure(psi, Poisson.dist(mu))


class HurdleNegativeBinomial(Hurdle):
    """Zero, or a NegativeBinomial above zero.

    Density: 1 - psi at x = 0, and psi f(x) / (1 - f(0)) above it,
        where f is the density of NegativeBinomial(mu, alpha).
    Support: x = 0, 1, 2, ...

    Args:
        psi: The probability of a value above zero.
        mu: The mean of the negative binomial, positive.
        alpha: Its shape, positive: the variance is mu + mu² / alpha.
        p: The probability of success alpha / (mu + alpha), in place of `mu`.
        n: The number of successes, which is another name for `alpha`.
    """

    def configure(  # type: ignore[override]
        self, psi: Any, mu: Any = None, alpha: Any = None, p: Any = None, n: Any = None
    ) -> None:
        super().configure(psi, NegativeBinomial.dist(mu, alpha, p, n))


class HurdleGamma(Hurdle):
    """Zero, or a Gamma. A named one must be observed.

    Density: 1 - psi at x = 0, and psi f(x) above it, where f is the density of Gamma(alpha, beta).
    Support: x ≥ 0.

    Args:
        psi: The probability of a value above zero.
        alpha: The shape, positive.
        beta: The rate, positive.
        mu: The gamma's mean alpha / beta. With `sigma`, it replaces `alpha` and `beta`.
        sigma: The gamma's standard deviation √alpha / beta.
    """

    def configure(  # type: ignore[override]
        self, psi: Any, alpha: Any = None, beta: Any = None, mu: Any = None, sigma: Any = None
    ) -> None:
        super().configure(psi, Gamma.dist(alpha, beta, mu, sigma))


class HurdleLogNormal(Hurdle):
    """Zero, or a LogNormal. A named one must be observed.

    Density: 1 - psi at x = 0, and psi f(x) above it,
        where f is the density of LogNormal(mu, sigma).
    Support: x ≥ 0.

    Args:
        psi: The probability of a value above zero.
        mu: The mean of log x.
        sigma: The standard deviation of log x, positive; 1 by default.
        tau: The precision 1 / sigma², in place of `sigma`.
    """

    def configure(  # type: ignore[override]
        self, psi: Any, mu: Any = 0.0, sigma: Any = None, tau: Any = None
    ) -> None:
        super().configure(psi, LogNormal.dist(mu, sigma, tau))
