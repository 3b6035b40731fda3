"""What the maps of bounded variables share: each element follows a curve of its coordinate."""

from typing import Any

from ppmh import math as m
from ppmh.graph import Node, as_node, gradient, placeholder
from ppmh.model.joint import Joint, Unknown
from ppmh.target.recentring.base import Recentring
from ppmh.target.recentring.log_gamma import Curve

FINEST = 1e-12  # the least spread of a prior beside its location; less would round away
_FARTHEST = (
    1e8  # of a log or a logit. Its value has long rounded, and the data's terms would cancel
)


def capped(shape: Node, other: Node) -> list[Node]:
    """Scale down a shape that is too large to resolve, and another parameter with it."""
    share = m.minimum(FINEST**-2 / shape, 1.0)
    return [share * shape, share * other]


class Curved(Recentring):
    """The first part is `sign * curve(sign * coordinate)`, and the rest describe the prior.

    The rest of the model sees it cut off far out. Only its own prior sees it as it is, as `whole`.
    """

    by_element = True
    reach = 6.0  # under a tiny shape, values of a usual size are far out

    def __init__(self, unknown: Unknown, parts: list[Node], effect: Node) -> None:
        super().__init__(unknown, parts, effect)
        self.whole = placeholder(unknown.name, parts[0].shape)

    def install(self, stage: dict[Node, Node]) -> Node:
        log_jacobian = super().install(stage)
        self.parts[0] = stage[self.whole]
        return log_jacobian

    def curve(self, prior: list[Node], precision: Node, pull: Node) -> tuple[Curve, Any]:
        """Return the curve and the sign."""
        raise NotImplementedError

    def effect_slope(self, slope: Node) -> Node:
        """Return what is linear in the effect, from the data's slope in the curve's value."""
        return slope

    def restored(
        self, coordinate: Node, parts: list[Node], precision: Node, pull: Node
    ) -> tuple[Node, Node]:
        curve, sign = self.curve(parts, precision, pull)
        self.straight, spread = curve.at(sign * coordinate)
        self.spread = sign * spread
        self.shortcuts = {self.whole: sign * self.straight}
        return m.clip(sign * self.straight, -_FARTHEST, _FARTHEST), m.log(spread)

    def standardised(self, parts: list[Any], precision: Any, pull: Any) -> Any:
        value, *prior = map(as_node, parts)
        curve, sign = self.curve(prior, as_node(precision), as_node(pull))
        return sign * curve.inverse(sign * value)

    def slope(self, joint: Joint, coordinate_slope: Node) -> Node:
        # Far out in a tail the data's slope is tiny, and would drown in that of the prior.
        others = (term.total for term in joint.terms if term.name != self.name)
        (slope,) = gradient(sum(others, as_node(0.0)), [self.coordinate])
        return self.effect_slope(slope / self.spread)
