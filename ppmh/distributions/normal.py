"""The normal distribution and its relatives."""

from typing import Any

from ppmh import math as m
from ppmh.distributions.base import Distribution
from ppmh.distributions.supports import POSITIVE, REAL
from ppmh.graph import Node, Shape
from ppmh.graph.elementwise import LOG_ROOT_TWO_PI


class Normal(Distribution):
    """Normal with mean `mu` and standard deviation `sigma`, or precision `tau`."""

    parameters = {"mu": REAL, "sigma": POSITIVE}
    mu: Node
    sigma: Node

    def configure(self, mu: Any = 0.0, sigma: Any = None, tau: Any = None) -> None:
        if tau is not None:
            sigma = m.as_node(tau) ** -0.5
        self.set_parameters(mu=mu, sigma=1.0 if sigma is None else sigma)

    def density(self, x: Node) -> Node:
        standard = (x - self.mu) * (1 / self.sigma)
        return -0.5 * m.square(standard) - (m.log(self.sigma) + LOG_ROOT_TWO_PI)

    def random(self, rng: Any, size: Shape) -> Any:
        return self.mu + self.sigma * rng.standard_normal(size)

    def typical(self) -> Node:
        return self.mu

    def location_scale(self) -> tuple[Node, Node]:
        return self.mu, self.sigma
