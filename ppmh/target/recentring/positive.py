"""Re-centring of elements with one bound, whose plain coordinate is the log of the distance d.

Given all else, log d has about the log-density `power log d + pull d - precision d² / 2`. That is
exact for gamma, half-normal and truncated normal priors under Poisson or normal data. It is mapped
as the multiple of a log-gamma variable that has the same mode, curvature and skew.
"""

from typing import Any, cast

from ppmh import math as m
from ppmh.distributions import InverseGamma
from ppmh.distributions.transforms import Interval
from ppmh.graph import Node, as_node
from ppmh.model.joint import Unknown
from ppmh.target.recentring import log_gamma
from ppmh.target.recentring.curved import Curved, capped
from ppmh.target.recentring.log_gamma import Curve
from ppmh.target.recentring.truncated import resolvable_density


def _matched(power: Node, pull: Node, precision: Node) -> tuple[Node, Node, Node]:
    """Return (a, b, c) such that log d is about `b + c log G`, for a gamma G of shape a."""
    if precision is as_node(0.0):
        return power, -m.log(-pull), as_node(1.0)
    wide = m.sqrt(m.square(pull) + 4 * power * precision) + abs(pull)
    mode = m.where(pull > 0, wide / (2 * precision), 2 * power / wide)
    normal = precision * m.square(mode)
    stretch = (power + normal) / (power + 3 * normal)
    shape = (power + normal) * m.square(stretch)
    return shape, m.log(mode) - stretch * m.log(shape), stretch


def _peak_pull(power: Node, pull: Node, precision: Node) -> Node:
    """Scale a pull by the share of the peak that it makes, beside a low power's spike at zero."""
    if (power >= 1) is as_node(True):
        return pull
    spike = m.maximum(1 - power, 0.0) * m.exp(-0.5 * m.square(pull) / precision)
    return m.where(pull > 0, pull * power / (power + spike), pull)


class _OneBound(Curved):
    """`d = exp(sign * plain)`, and the effect is d.

    With `counted` data, the slope in log d is `pull - precision d`, as that of Poisson counts is.
    Otherwise that is the slope in d.
    """

    def __init__(self, unknown: Unknown, prior: list[Node], sign: int, counted: bool) -> None:
        self.sign, self.weighted = sign, not counted
        x = unknown.coordinate
        super().__init__(unknown, [x, *prior], m.exp(sign * x))

    def coefficients(self, prior: list[Node]) -> tuple[Node, Node, Node]:
        """Return the prior's power, pull and precision."""
        raise NotImplementedError

    def curve(self, prior: list[Node], precision: Node, pull: Node) -> tuple[Curve, Any]:
        power, own_pull, own_precision = self.coefficients(prior)
        if not self.weighted:
            given_data = power + m.maximum(pull, 0.0), own_pull - precision, own_precision
        else:
            pull, precision = own_pull + pull, own_precision + precision
            given_data = power, _peak_pull(power, pull, precision), precision
        shape, offset, stretch = _matched(*given_data)
        log = Curve.of_gamma(shape)
        curve = Curve(offset + stretch * log.centre, stretch * log.linear, stretch * log.left)
        return curve, self.sign

    def effect_slope(self, slope: Node) -> Node:
        return slope / m.exp(self.straight) if self.weighted else slope


class GammaElements(_OneBound):
    """Gamma variables or their reciprocals. The prior's parts are the shape and the rate."""

    def __init__(self, unknown: Unknown, shape: Any, rate: Any, counted: bool) -> None:
        inverse = isinstance(unknown.dist, InverseGamma)
        prior = capped(m.cast(shape, float), m.cast(rate, float))
        super().__init__(unknown, prior, -1 if inverse else 1, counted or inverse)

    def coefficients(self, prior: list[Node]) -> tuple[Node, Node, Node]:
        return prior[0], -prior[1], as_node(0.0)

    def log_prior(self) -> Node:
        shape, rate = self.plain_parts[1:]
        return log_gamma.log_density(shape, self.sign * self.whole + (m.log(rate) - m.log(shape)))


class TruncatedOnce(_OneBound):
    """The prior's parts are the location, as a distance from the bound, and the scale."""

    def __init__(self, unknown: Unknown, loc: Node, scale: Node, counted: bool) -> None:
        bounds = cast(Interval, unknown.transform)
        sign, bound = (1, bounds.lower) if bounds.upper is None else (-1, bounds.upper)
        super().__init__(unknown, [sign * (loc - bound), scale], sign, counted)

    def coefficients(self, prior: list[Node]) -> tuple[Node, Node, Node]:
        precision = m.square(1 / prior[1])
        return as_node(1.0), prior[0] * precision, precision

    def log_prior(self) -> Node | None:
        return resolvable_density(self.unknown)
