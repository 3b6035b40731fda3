"""Poisson, binomial and gamma draws for large arrays, by loops that run until all are done.

For hundreds of elements these are many times quicker than inverting a distribution function.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ppmh.graph import elementwise as ew
from ppmh.graph.composite import clip
from ppmh.graph.control import loop_while
from ppmh.graph.data import FLOAT, INT, Shape
from ppmh.graph.node import Node, as_node
from ppmh.graph.noise import Noise
from ppmh.graph.views import broadcast_to

_LARGE_MEAN = 10.0  # from which Hörmann's hats hold
_MOST_TRIES = 200  # each succeeds with a chance of more than 0.6
_TERMS_PER_PASS, _MOST_PASSES = 4, 16  # a count of small mean is below 64, to within rounding


class RejectionNoise(Noise):
    """Noise whose counts and gamma variables take a few rounds over the whole array."""

    def _rejection(self, wanted: Node, attempt: Callable[[Noise], tuple[Node, Node]]) -> Node:
        """Return the first accepted candidate of each wanted element, and 0 for the others."""

        def retry(index: Node, values: list[Node]) -> list[Node]:
            _, waiting, found = values
            candidate, accepted = attempt(self.fork(index))
            still = waiting & ~accepted
            return [still.any(), still, ew.where(waiting, candidate, found)]

        return loop_while(_MOST_TRIES, [wanted.any(), wanted, np.zeros(wanted.shape)], retry)[2]

    def _search(self, wanted: Node, at_zero: Node, ratio: Callable[[Node], Node]) -> Node:
        """Invert a count's distribution from 0 up. `ratio(k)` is P(k + 1) / P(k)."""

        def add_terms(index: Node, values: list[Node]) -> list[Node]:
            _, left, chance, count = values
            for term in range(_TERMS_PER_PASS):
                count, chance = count + (left > 0), chance * ratio(_TERMS_PER_PASS * index + term)
                left = left - chance
            return [(left > 0).any(), left, chance, count]

        left = ew.where(wanted, self.random(wanted.shape) - at_zero, -np.inf)
        starts = [(left > 0).any(), left, broadcast_to(at_zero, left.shape), np.zeros(left.shape)]
        return loop_while(_MOST_PASSES, starts, add_terms)[3]

    def _under_hat(
        self, wanted: Node, hat: tuple[Node, ...], most: Any, log_chance: Callable[[Node], Node]
    ) -> Node:
        """Draw counts by the transformed rejection of Hörmann (1993), with his constants."""
        a, b, centre, height = hat

        def attempt(noise: Noise) -> tuple[Node, Node]:
            u, v = noise.random(wanted.shape) - 0.5, noise.random(wanted.shape)
            inverse = 1 / (0.5 - abs(u))
            k = ew.floor((2 * a * inverse + b) * u + centre)
            inside = clip(k, 0.0, most)
            under = ew.log(v * height / (a * ew.square(inverse) + b)) <= log_chance(inside)
            return inside, under & (k == inside)

        return self._rejection(wanted, attempt)

    def poisson(self, lam: Any, size: Shape) -> Node:
        lam = broadcast_to(ew.cast(lam, FLOAT), size)
        few = self._search(lam < _LARGE_MEAN, ew.exp(-lam), lambda k: lam * (1 / (k + 1)))
        mean = ew.where(lam >= _LARGE_MEAN, lam, _LARGE_MEAN)
        b = 0.931 + 2.53 * ew.sqrt(mean)
        hat = 0.02483 * b - 0.059, b, mean + 0.43, 1.1239 + 1.1328 / (b - 3.4)
        many = self._under_hat(
            lam >= _LARGE_MEAN, hat, None, lambda k: k * ew.log(mean) - mean - ew.gammaln(k + 1)
        )
        return ew.cast(few + many, INT)

    def binomial(self, n: Any, p: Any, size: Shape) -> Node:
        n, given = broadcast_to(ew.maximum(n, 0.0), size), as_node(p)
        p = ew.minimum(given, 1 - given)
        odds, mean = p / (1 - p), n * p
        at_zero = ew.exp(n * ew.log1p(-p))
        few = self._search(mean < _LARGE_MEAN, at_zero, lambda k: odds * (n - k) * (1 / (k + 1)))
        spread, mode = ew.sqrt(mean * (1 - p)), ew.floor(mean + p)
        b = 1.15 + 2.53 * spread
        hat = 0.0248 * b + 0.01 * p - 0.0873, b, mean + 0.5, (2.83 + 5.1 / b) * spread

        def log_weight(k: Node) -> Node:
            return k * ew.log(odds) - ew.gammaln(k + 1) - ew.gammaln(n - k + 1)

        many = self._under_hat(
            mean >= _LARGE_MEAN, hat, n, lambda k: log_weight(k) - log_weight(mode)
        )
        rarer = ew.minimum(few + many, n)
        return ew.cast(ew.where(given > 0.5, n - rarer, rarer), INT)

    def standard_gamma(self, shape: Any, size: Any = None) -> Node:
        """The method of Marsaglia and Tsang (2000)."""
        shape = ew.cast(shape, FLOAT)
        d, size = shape + (shape < 1) - 1 / 3, shape.shape if size is None else size

        def attempt(noise: Noise) -> tuple[Node, Node]:
            z = noise.standard_normal(size)
            v = (1 + z / ew.sqrt(9 * d)) ** 3
            return d * v, ew.log(noise.random(size)) < 0.5 * z * z + d * (1 - v + ew.log(v))

        drawn = self._rejection(broadcast_to((shape > 0) & (shape < np.inf), size), attempt)
        return drawn * ew.where(shape < 1, ew.exp(-self.standard_exponential(size) / shape), 1.0)
