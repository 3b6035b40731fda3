"""What the maps need to know of a truncated prior."""

import copy

from ppmh import math as m
from ppmh.distributions import Distribution, Exponential, Gamma, LogNormal, Normal, Truncated
from ppmh.distributions.location_scale import Bent, Half, LocationScale, Standard
from ppmh.graph import Node, as_node, gradient
from ppmh.model.joint import Unknown
from ppmh.target.recentring.curved import FINEST

_FARTHEST = 1e4  # scales from a location to the range; beyond, the density and its mass cancel


def _resolvable(dist: Truncated) -> Truncated:
    """Return the prior with no less a scale than floating point can tell from none."""
    whole = dist.whole
    if not isinstance(whole, LocationScale) or isinstance(whole, Bent):
        return dist
    loc, scale = whole.placement()
    outside = m.maximum(dist.lower - loc, loc - dist.upper)
    least = m.maximum(FINEST * abs(loc), outside / _FARTHEST)
    dist = copy.copy(dist)
    dist.whole = copy.copy(whole)
    setattr(dist.whole, whole.placed_by[1], m.maximum(scale, least))
    return dist


def _widening(whole: Standard, z: Node) -> Node:
    """Return how much wider than near its location is the normal that has a family's slope at z."""

    def variance(at: Node) -> Node:
        return -at / gradient(whole.kernel(at), [at])[0]

    side = m.where(z < 0, -1.0, 1.0)
    return m.sqrt(variance(side * m.maximum(abs(z), 1.0)) / variance(side))


def like_normal(dist: Distribution) -> tuple[Node, Node] | None:
    """Return the location and scale of the normal that resembles a prior before truncation."""
    whole = _resolvable(dist).whole if isinstance(dist, Truncated) else dist
    if isinstance(whole, LogNormal):
        return m.exp(whole.mu), m.exp(whole.mu) * whole.sigma
    if isinstance(whole, Gamma):
        return whole.typical(), m.sqrt(whole.alpha) / whole.beta
    if isinstance(whole, Exponential):
        return whole.typical(), whole.typical()
    if isinstance(whole, Standard) and not isinstance(whole, Bent):
        loc, scale = whole.placement()
        if isinstance(dist, Truncated) and not isinstance(whole, Normal | Half):
            scale *= _widening(whole, whole.standardise(m.clip(loc, dist.lower, dist.upper)))
        return as_node(loc), scale
    return None


def resolvable_density(unknown: Unknown) -> Node | None:
    """Return the log-density of a truncated variable's plain coordinate."""
    if not isinstance(dist := unknown.dist, Truncated):
        return None
    density = _resolvable(dist).masked_density(unknown.value)
    return density + unknown.transform.log_jacobian(unknown.coordinate)
