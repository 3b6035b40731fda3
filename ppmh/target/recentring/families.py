"""The map that suits each family whose values are bounded or constrained."""

import numpy as np

from ppmh import distributions as families
from ppmh import math as m
from ppmh.distributions import Distribution
from ppmh.distributions.location_scale import Half
from ppmh.distributions.transforms import Interval, is_bounded
from ppmh.graph import Node, as_node
from ppmh.model.joint import Unknown
from ppmh.target.recentring.base import Recentring
from ppmh.target.recentring.independent import Independent
from ppmh.target.recentring.positive import GammaElements, TruncatedOnce
from ppmh.target.recentring.proportions import BetaElements, Sticks, TruncatedTwice
from ppmh.target.recentring.truncated import like_normal

_TINY_SHAPE = 0.25  # below it, a tail is too long for one step size to serve the wall too
_GAMMAS = (families.Gamma, families.InverseGamma)


def _rough_placement(dist: Distribution) -> tuple[Node, Node] | None:
    """Return about the location and the scale of the plain coordinate."""
    if isinstance(dist, Half):
        return m.log(dist.placement()[1]), as_node(1.5)
    if isinstance(dist, families.Weibull):
        return m.log(dist.beta) - np.euler_gamma / dist.alpha, 1.28 / dist.alpha
    if isinstance(dist, families.Wald):
        variance = m.log1p(dist.mu / dist.lam)
        return m.log(dist.mu) - 0.5 * variance, m.sqrt(variance)
    if isinstance(dist, families.Pareto):
        return m.log(dist.m / dist.alpha), 1.28 + 0.5 / dist.alpha
    if isinstance(dist, families.ZeroSumNormal):
        return as_node(0.0), m.expand_dims(dist.sigma, dist.axes)
    return None


def _shapes(dist: Distribution) -> list[Node]:
    if isinstance(dist, families.Beta):
        return [dist.alpha, dist.beta]
    if isinstance(dist, families.Dirichlet):
        return [dist.a]
    return [dist.alpha] if isinstance(dist, _GAMMAS) else []


def _truncated(unknown: Unknown, counted: bool) -> Recentring | None:
    bounds, normal = unknown.transform, like_normal(unknown.dist)
    if normal is None or not isinstance(bounds, Interval):
        return None
    ends = [end for end in (bounds.lower, bounds.upper) if end is not None]
    if not ends:
        return Independent(unknown, *normal)
    if any(is_bounded(end) is not as_node(True) for end in ends):
        return None  # some elements lack a bound that others have
    if len(ends) == 1:
        return TruncatedOnce(unknown, *normal, counted)
    return TruncatedTwice(unknown, *normal)


def bounded_map(unknown: Unknown, counted: bool = True) -> Recentring | None:
    """Return a map if the prior has unknown parameters or a tiny shape.

    `counted` says that the data is more like counts than like normal measurements of the variable.
    """
    dist = unknown.dist
    is_tiny = any(x.is_constant and (x.attr < _TINY_SHAPE).any() for x in _shapes(dist))
    if dist.has_user_code or not (is_tiny or any(not x.is_constant for x in dist.nodes())):
        return None
    if isinstance(dist, _GAMMAS):
        return GammaElements(unknown, dist.alpha, dist.beta, counted)
    if isinstance(dist, families.Exponential):
        return GammaElements(unknown, 1.0, dist.lam, counted)
    if isinstance(dist, families.Beta):
        return BetaElements(unknown, unknown.coordinate, dist.alpha, dist.beta)
    if isinstance(dist, families.Dirichlet):
        return Sticks(unknown, dist.a)
    if isinstance(dist, families.Truncated | families.HalfNormal):
        return _truncated(unknown, counted)
    placement = _rough_placement(dist)
    return None if placement is None else Independent(unknown, *placement)
