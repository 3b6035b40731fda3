"""Where chains begin: at the user's values exactly, or scattered around the priors' bulk."""

import math
from typing import Any

import numpy as np

from ppmh import math as m
from ppmh.distributions import Distribution, Mixture
from ppmh.distributions.supports import Range
from ppmh.distributions.transforms import Transform
from ppmh.graph import BOOL, FLOAT, INT, Node, Noise, calls_in, placeholder
from ppmh.graph.control import CALL
from ppmh.graph.traverse import substitute_into, toposort
from ppmh.model.joint import Unknown
from ppmh.target.state import Settings
from ppmh.target.target import Target

_LIGHTEST = 1e-3  # no chain starts in a component of less weight
_STEEPEST = 2.0  # nor so much below its component's log-density


def centre(transform: Transform, typical: Node) -> Node:
    """Return a typical value's coordinates. Ties under an ordering get gaps that total about 1."""
    free = transform.forward(typical)
    return m.where(m.isfinite(free), free, -math.log(max(free.shape[-1:], default=1) or 1))


def _is_mixture(dist: Distribution) -> bool:
    return isinstance(dist, Mixture) and dist.dtype == FLOAT


def _nearby(dist: Distribution, typical: Node, noise: Noise) -> Node:
    """Return whole numbers that differ between chains, so that R-hat shows those that stay put."""
    if dist.has_user_code or calls_in(dist.nodes()):
        return typical
    lower, upper = dist.support.ends() if isinstance(dist.support, Range) else (-np.inf, np.inf)
    reach = 2 + m.floor(m.sqrt(m.abs(typical)))
    lower, upper = m.maximum(lower, typical - reach), m.minimum(upper, typical + reach)
    other = m.cast(m.floor(noise.uniform(lower, upper + 1, typical.shape)), dist.dtype)
    return m.where(dist.logp(typical) - dist.logp(other) < _STEEPEST, other, typical)


class Start:
    """The inputs and the expression that place a chain."""

    def __init__(self, target: Target, settings: Settings) -> None:
        self.target = target
        unknowns = target.unknowns.values()
        self.given = {u: placeholder(u.name, u.value.shape, u.value.dtype) for u in unknowns}
        self.is_given = {u: placeholder("is given", (), BOOL) for u in unknowns}
        self.pending = placeholder("pending", (), BOOL)  # chains without a valid start yet
        self.scatter = settings.add(1.0)
        self.inputs = [*self.given.values(), *self.is_given.values(), self.pending]
        self.chain: Node | None = None  # its number, where chains start in different components
        if any(_is_mixture(unknown.dist) for unknown in unknowns):
            self.chain = placeholder("chain", (), INT)
            self.inputs.append(self.chain)

    def coordinates(self, noise: Noise) -> dict[Node, Node]:
        """Return new coordinates for the pending chains."""
        maps = {self.target.unknowns[node]: each for node, each in self.target.recentrings.items()}
        placed: dict[Node, Node] = {}

        def here(node: Node) -> Node:
            for box in toposort([node], placed):
                if box.op is CALL and box not in placed:  # a prior that a black box sets
                    arguments = substitute_into(box.inputs[1:], placed)
                    placed[box] = CALL(self.pending, *arguments, attr=box.attr)
            return substitute_into([node], placed)[0]

        for unknown, given in self.given.items():
            exact = unknown.transform.forward(given)
            value = m.where(self.is_given[unknown], exact, self._guess(unknown, noise))
            placed[maps[unknown].plain if unknown in maps else unknown.coordinate] = here(value)
        for unknown, each in maps.items():
            standard = each.standardised([*map(here, each.plain_parts)], 0.0, 0.0)
            near = m.where(
                self.is_given[unknown], standard, m.clip(standard, -each.reach, each.reach)
            )
            placed[each.coordinate] = near
        return {x: m.where(self.pending, placed[x], x) for x in self.target.coordinates}

    def _typical(self, dist: Any) -> Node:
        """Chains take a mixture's components in turn, so that R-hat shows modes they stay in."""
        typical = dist.typical()
        if self.chain is not None and _is_mixture(dist):
            weights = dist.weights()
            for k, (weight, part) in enumerate(zip(weights, dist.parts(), strict=True)):
                weight = m.expand_dims(weight, tuple(range(-len(dist.event_shape), 0)))
                is_turn = (self.chain % len(weights) == k) & (self.scatter == 1)
                typical = m.where(is_turn & (weight > _LIGHTEST), part.typical(), typical)
        return typical

    def _guess(self, unknown: Unknown, noise: Noise) -> Node:
        dist = unknown.dist
        typical = m.broadcast_to(m.cast(self._typical(dist), dist.dtype), dist.shape)
        if dist.dtype != FLOAT:
            if dist.event_shape:
                return typical
            # Data often rules out small counts, such as a population below the number seen.
            raised = typical + m.cast(m.maximum(self.scatter - 1, 0.0) ** 2, dist.dtype)
            upper = getattr(dist.support, "upper", None)
            raised = m.cast(m.clip(raised, None, upper), dist.dtype)
            return m.where(self.scatter == 1, _nearby(dist, typical, noise), raised)
        transform = unknown.variable.transform_for(dist)
        free = centre(transform, typical)
        prior = dist.location_scale()
        reach = self.scatter * (m.minimum(prior[1], 1.0) if prior else 1.0)
        scattered = free + reach * noise.uniform(-1.0, 1.0, free.shape)
        if _is_mixture(dist) and not dist.event_shape and scattered.shape == dist.shape:
            # Components may be far narrower than the scatter, or have nothing between them.
            fall = dist.logp(typical) - dist.logp(transform.backward(scattered))
            scattered = m.where((fall < _STEEPEST) | (self.scatter != 1), scattered, free)
        free = scattered
        return free if unknown.unconstrained else transform.backward(free)
