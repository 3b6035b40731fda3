"""The Metropolis-Hastings accept rule. Every move of every chain is decided here."""

from typing import Any

from ppmh import math as m
from ppmh.graph import Node, Noise


def acceptance_probability(log_target_ratio: Any, log_hastings: Any) -> Node:
    """Return min(1, p(candidate) q(current | candidate) / (p(current) q(candidate | current))).

    The target ratio includes the Jacobian of any transformed coordinates. A ratio that is NaN
    or infinite gives 0: a chain that moved to a point of infinite density could never leave.
    """
    log_ratio = m.as_node(log_target_ratio) + log_hastings
    return m.where(m.isfinite(log_ratio), m.exp(m.minimum(log_ratio, 0.0)), 0.0)


def accepts(probability: Node, noise: Noise) -> Node:
    """Toss the coin."""
    return noise.random(probability.shape) < probability
