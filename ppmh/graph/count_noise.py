"""Draws of counts as expressions, so that proposing them needs no call of NumPy."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ppmh.graph import INT, Node, Noise, Shape, as_node, loop
from ppmh.graph import elementwise as ew
from ppmh.graph.reductions import cumsum
from ppmh.graph.views import broadcast_to, common_shape


def _least_count(
    tail: Node, mean: Node, variance: Node, skew: Any, above: Callable[[Node], Node]
) -> Node:
    """Return the least k with `above(k) <= tail`. `skew` is the third cumulant over the second."""
    z = -ew.ndtri(tail)
    # Cornish and Fisher's expansion is off by less than 13 for any z that 52 bits can give.
    guess = mean + ew.sqrt(variance) * z + skew * (z * z - 1) / 6
    too_low = ew.maximum(ew.floor(guess) - 16, -1.0)
    for step in (16, 8, 4, 2, 1):
        too_low = ew.where(above(too_low + step) > tail, too_low + step, too_low)
    return ew.cast(too_low + 1, INT)


class CountNoise(Noise):
    """Noise that also draws counts, by inverting their distribution functions."""

    def poisson(self, lam: Node, size: Shape | None = None) -> Node:
        tail = self.random(lam.shape if size is None else size)
        return _least_count(tail, lam, lam, 1, lambda k: ew.gammainc(k + 1, lam))

    def binomial(self, n: Node, p: Node, size: Shape | None = None) -> Node:
        def above(k: Node) -> Node:
            return ew.where(k < n, ew.betainc(k + 1, ew.maximum(n - k, 1.0), p), 0.0)

        tail = self.random(common_shape(n.shape, p.shape) if size is None else size)
        return _least_count(tail, n * p, n * p * (1 - p), 1 - 2 * p, above)

    def multinomial(self, n: Node, p: Node, size: Shape) -> Node:
        """Each class in turn takes a binomial share of the trials that are left."""
        classes = as_node(np.arange(p.shape[-1]))
        rest = cumsum(p[..., ::-1], -1)[..., ::-1]
        shares = ew.where(rest > 0, ew.minimum(p / rest, 1.0), 0.0)

        def take(k: Node, state: list[Node]) -> list[Node]:
            counts, left = state
            taken = CountNoise(self.fork(k).key()).binomial(left, shares[..., k], size)
            return [ew.where(classes == k, taken[..., None], counts), left - taken]

        starts = [np.zeros((*size, classes.size), INT), broadcast_to(n, size)]
        counts, left = loop(classes.size - 1, starts, take)
        return ew.where(classes == classes.size - 1, left[..., None], counts)
