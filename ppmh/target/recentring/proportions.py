"""Re-centring of proportions, as the logits of beta variables."""

import math
from typing import Any, cast

import numpy as np

from ppmh import math as m
from ppmh.distributions.transforms import Interval, ZeroSumTransform
from ppmh.graph import Node, as_node
from ppmh.model.joint import Unknown
from ppmh.target.recentring import log_gamma
from ppmh.target.recentring.curved import Curved, capped
from ppmh.target.recentring.log_gamma import Curve
from ppmh.target.recentring.truncated import resolvable_density


class BetaElements(Curved):
    """Its parts are (logit, alpha, beta), and the effect is the proportion.

    The data's slope in the logit is that of `pull` successes in `precision` trials.
    """

    weighted = False

    def __init__(self, unknown: Unknown, logit: Node, alpha: Node, beta: Node) -> None:
        alpha, beta = m.cast(alpha, float), m.cast(beta, float)
        share = capped(m.minimum(alpha, beta), as_node(1.0))[1]
        super().__init__(unknown, [logit, share * alpha, share * beta], m.sigmoid(logit))

    def curve(self, prior: list[Node], precision: Node, pull: Node) -> tuple[Curve, Any]:
        successes = m.clip(pull, 0.0, precision)
        return Curve.of_beta(prior[0] + successes, prior[1] + (precision - successes)), 1

    def log_prior(self) -> Node:
        logit, alpha, beta = self.whole, *self.plain_parts[1:]
        usual = m.log(alpha) - m.log(beta)
        first, second = (m.softplus(x * usual) - m.softplus(x * logit) for x in (-1, 1))
        both = log_gamma.log_density(alpha, first) + log_gamma.log_density(beta, second)
        return both - log_gamma.log_peak(alpha + beta)


def _logs_of_later_sums(logs: Node) -> Node:
    """Return the log of the sum from each element to the last, by doubling the reach."""
    reach = 1
    while reach < logs.shape[-1]:
        joined = m.logaddexp(logs[..., :-reach], logs[..., reach:])
        logs, reach = m.concatenate([joined, logs[..., -reach:]], -1), 2 * reach
    return logs


class Sticks(BetaElements):
    """A Dirichlet vector, by the share that each element takes of what those before it left.

    These shares are independent beta variables, and stay so under multinomial data.
    """

    def __init__(self, unknown: Unknown, shapes: Node) -> None:
        self.logs = m.log_softmax(ZeroSumTransform().backward(unknown.coordinate), -1)
        self.log_volume = 0.5 * math.log(self.logs.shape[-1])  # of logits per plain coordinate
        logit = self.logs[..., :-1] - _logs_of_later_sums(self.logs[..., 1:])
        later = m.cumsum(shapes[..., :0:-1], axis=-1)[..., ::-1]
        super().__init__(unknown, logit, shapes[..., :-1], later)

    def restored(
        self, coordinate: Node, parts: list[Node], precision: Node, pull: Node
    ) -> tuple[Node, Node]:
        logit, log_slopes = super().restored(coordinate, parts, precision, pull)
        zero = np.zeros((*logit.shape[:-1], 1))
        left = m.concatenate([zero, m.cumsum(-m.softplus(logit), axis=-1)], -1)
        logs = left + m.concatenate([-m.softplus(-logit), zero], -1)
        self.shortcuts |= {self.logs: logs, self.plain_parts[0]: logit}
        plain = ZeroSumTransform().forward(logs - logs.mean(-1, keepdims=True))
        return plain, log_slopes.sum(-1) - self.log_volume

    def log_prior(self) -> Node:
        return super().log_prior().sum(-1) + self.log_volume


class TruncatedTwice(Curved):
    """Its parts are (logit, location, scale), in units in which the bounds are 0 and 1.

    With normal data the variable stays a truncated normal. It is mapped as the beta variable whose
    logit has the same mode and curvature.
    """

    def __init__(self, unknown: Unknown, loc: Node, scale: Node) -> None:
        bounds = cast(Interval, unknown.transform)
        x, width = unknown.coordinate, bounds.upper - bounds.lower
        super().__init__(unknown, [x, (loc - bounds.lower) / width, scale / width], m.sigmoid(x))

    def curve(self, prior: list[Node], precision: Node, pull: Node) -> tuple[Curve, Any]:
        own = m.square(1 / prior[1])
        precision, pull = own + precision, own * prior[0] + pull
        is_low = pull < 0.5 * precision
        # At a distance t from the nearer bound, 1 / (1 - t) is about 1 + 2 t.
        pull = m.where(is_low, pull, precision - pull) - 1
        wide = m.sqrt(m.square(pull) + 4 * (precision + 2)) + abs(pull)
        near = m.where(pull > 0, wide / (2 * (precision + 2)), 2 / wide)
        far = 1 - near
        curvature = m.square(near) + m.square(far) + precision * m.square(near * far)
        shapes = (curvature / m.where(is_low, *pair) for pair in ((far, near), (near, far)))
        return Curve.of_beta(*shapes), 1

    def effect_slope(self, slope: Node) -> Node:
        return slope / (m.sigmoid(self.straight) * m.sigmoid(-self.straight))

    def log_prior(self) -> Node | None:
        return resolvable_density(self.unknown)
