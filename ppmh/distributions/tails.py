"""Logarithms of the incomplete gamma and beta functions, also where their values underflow.

That far out, a few terms of their continued fractions (DLMF 8.9 and 8.17) are exact to rounding.
"""

from typing import Any

from ppmh import math as m
from ppmh.graph import Node

_SMALLEST = 1e-280


def _log_or(value: Node, far: Node) -> Node:
    return m.where(value < _SMALLEST, far, m.log(value))


def _log_gamma_factor(a: Any, x: Any) -> Node:
    return a * m.log(x) - x - m.gammaln(a)


def log_gammainc(a: Any, x: Any) -> Node:
    """Return log P(X ≤ x) for X ~ Gamma(a, 1)."""
    fraction = a + 6
    for k in (2, 1, 0):
        fraction = a + 2 * k - (a + k) * x / (a + 2 * k + 1 + (k + 1) * x / fraction)
    return _log_or(m.gammainc(a, x), _log_gamma_factor(a, x) - m.log(fraction))


def log_gammaincc(a: Any, x: Any) -> Node:
    """Return log P(X > x) for X ~ Gamma(a, 1)."""
    fraction = x + 7 - a
    for k in (3, 2, 1):
        fraction = x + (2 * k - 1) - a - k * (k - a) / fraction
    return _log_or(m.gammaincc(a, x), _log_gamma_factor(a, x) - m.log(fraction))


def log_betainc(a: Any, b: Any, x: Any) -> Node:
    """Return log P(X ≤ x) for X ~ Beta(a, b)."""
    fraction: Any = 1.0
    for k in (2, 1, 0):
        even = (k + 1) * (b - k - 1) * x / ((a + 2 * k + 1) * (a + 2 * k + 2))
        odd = (a + k) * (a + b + k) * x / ((a + 2 * k) * (a + 2 * k + 1))
        fraction = 1 - odd / (1 + even / fraction)
    factor = a * m.log(x) + b * m.log1p(-x) - m.betaln(a, b)
    return _log_or(m.betainc(a, b, x), factor - m.log(a * fraction))
