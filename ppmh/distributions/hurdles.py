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
    """A Poisson above zero with probability `psi`, and otherwise zero."""

    def configure(self, psi: Any, mu: Any) -> None:
        super().configure(psi, Poisson.dist(mu))


class HurdleNegativeBinomial(Hurdle):
    """A NegativeBinomial above zero with probability `psi`, and otherwise zero."""

    def configure(  # type: ignore[override]
        self, psi: Any, mu: Any = None, alpha: Any = None, p: Any = None, n: Any = None
    ) -> None:
        super().configure(psi, NegativeBinomial.dist(mu, alpha, p, n))


class HurdleGamma(Hurdle):
    """A Gamma with probability `psi`, and otherwise zero."""

    def configure(  # type: ignore[override]
        self, psi: Any, alpha: Any = None, beta: Any = None, mu: Any = None, sigma: Any = None
    ) -> None:
        super().configure(psi, Gamma.dist(alpha, beta, mu, sigma))


class HurdleLogNormal(Hurdle):
    """A LogNormal with probability `psi`, and otherwise zero."""

    def configure(  # type: ignore[override]
        self, psi: Any, mu: Any = 0.0, sigma: Any = None, tau: Any = None
    ) -> None:
        super().configure(psi, LogNormal.dist(mu, sigma, tau))
