"""What every re-centring map has."""

from typing import Any

import numpy as np

from ppmh.graph import Node, as_node, gradient, placeholder
from ppmh.graph.traverse import substitute_into
from ppmh.model.joint import Joint, Unknown


class Recentring:
    """The map from one variable's coordinate to `plain`, its ordinary unconstrained value.

    `parts` are the expressions that the map is made from; the first is `plain` in the
    coordinate's layout, and the rest do not depend on it. `standardised` also takes all its
    arguments with a leading axis of chains. `precision` and `pull` are of `shift + gain * effect`,
    which is what the data sees.
    """

    plain_slope: Node
    by_element = False  # whether each element of the coordinate moves one of the effect
    learns = True  # whether warm-up fits its settings
    reach = 2.0  # how far from 0 a chain may start
    weighted = True  # whether the data is taken as normal in the effect, so that `weight` applies

    def __init__(self, unknown: Unknown, parts: list[Node], effect: Node) -> None:
        self.unknown, self.name, self.plain = unknown, unknown.name, unknown.coordinate
        self.coordinate = placeholder(unknown.name, parts[0].shape)
        self.parts = self.plain_parts = parts
        self.effect, self.shift, self.gain = effect, as_node(0.0), as_node(1.0)
        self.weight = as_node(1.0)  # scales precision and pull, if the data's noise is unknown
        self.precision, self.pull = (placeholder("setting", effect.shape) for _ in range(2))
        self.settings = dict.fromkeys([self.precision, self.pull], np.zeros(effect.shape))
        # Expressions of `plain` that `restored` has found more accurately than `plain` gives them.
        self.shortcuts: dict[Node, Node] = {}

    @property
    def link(self) -> list[Node]:
        """What lies between the effect and the data, in the order that `on_effect` takes."""
        return [self.weight, self.shift, self.gain]

    def arranged(self, array: Node) -> Node:
        """Lay out as the effect is an array that is shaped as the model's node for it."""
        return array

    def restored(
        self, coordinate: Node, parts: list[Node], precision: Node, pull: Node
    ) -> tuple[Node, Node]:
        """Return `plain` at a coordinate, and the terms of the log-Jacobian."""
        raise NotImplementedError

    def standardised(self, parts: list[Any], precision: Any, pull: Any) -> Any:
        """Return the coordinate: the inverse of `restored`."""
        raise NotImplementedError

    def log_prior(self) -> Node | None:
        """Return the log-density of `plain`, if the family's formula would cancel in the neck."""
        return None

    def slope(self, joint: Joint, coordinate_slope: Node) -> Node:
        """Return the derivative of the data's log-density in the effect."""
        return joint.rewritten(self.plain_slope)

    def install(self, stage: dict[Node, Node]) -> Node:
        """Give the variable its new coordinate in `stage`, and return the log-Jacobian."""
        link = self.weight, self.shift, self.gain = substitute_into(self.link, stage)
        others = substitute_into(self.parts[1:], stage)
        self.data = on_effect(self.precision, self.pull, *link)
        stage[self.plain], log_jacobian = self.restored(self.coordinate, others, *self.data)
        stage |= self.shortcuts
        self.parts = [*substitute_into(self.parts[:1], stage), *others]
        return log_jacobian


def on_effect(precision: Any, pull: Any, weight: Any, shift: Any, gain: Any) -> tuple[Any, Any]:
    """Return the data's precision and pull on the effect itself."""
    return (weight * gain**2) * precision, (weight * gain) * (pull - precision * shift)


def data_slope(joint: Joint, unknown: Unknown, effect: Node) -> Node:
    """Differentiate every term but the variable's own prior by a node that they contain."""
    others = (term.elements.sum() for term in joint.terms if term.name != unknown.name)
    return gradient(sum(others, as_node(0.0)), [effect])[0]
