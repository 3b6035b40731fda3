"""Where chains begin: at the user's values exactly, or scattered around the priors' bulk."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ppmh import math as m
from ppmh.graph import BOOL, FLOAT, Array, Node, Noise, as_array, evaluate, placeholder
from ppmh.graph.control import CALL
from ppmh.graph.traverse import substitute_into, toposort
from ppmh.model.target import Target, Unknown


class Start:
    """The inputs and the expression that place a chain."""

    def __init__(self, target: Target) -> None:
        self.target = target
        unknowns = target.unknowns.values()
        self.given = {u: placeholder(u.name, u.value.shape, u.value.dtype) for u in unknowns}
        self.is_given = {u: placeholder("is given", (), BOOL) for u in unknowns}
        self.pending = placeholder("pending", (), BOOL)  # chains without a valid start yet
        self.scatter = target.setting(1.0)
        self.inputs = [*self.given.values(), *self.is_given.values(), self.pending]

    def coordinates(self, noise: Noise) -> dict[Node, Node]:
        """Return new coordinates for the pending chains."""
        plain = {each.unknown: each.plain for each in self.target.recentrings}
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
            placed[plain.get(unknown, unknown.coordinate)] = here(value)
        for each in self.target.recentrings:
            mean, spread = each.moments([*map(here, each.plain_parts)], each.precision, each.pull)
            placed[each.unknown.coordinate] = (placed[each.plain] - mean) / spread
        return {x: m.where(self.pending, placed[x], x) for x in self.target.coordinates}

    def _guess(self, unknown: Unknown, noise: Noise) -> Node:
        dist = unknown.dist
        typical = m.broadcast_to(m.cast(dist.typical(), dist.dtype), dist.shape)
        if dist.dtype != FLOAT:
            if dist.event_shape:
                return typical
            # Data often rules out small counts, such as a population below the number seen.
            raised = typical + m.cast(m.maximum(self.scatter - 1, 0.0) ** 2, dist.dtype)
            upper = getattr(dist.support, "upper", None)
            return m.cast(m.clip(raised, None, upper), dist.dtype)
        transform = unknown.variable.transform_for(dist)
        free = transform.forward(typical)
        free = m.where(m.isfinite(free), free, 0.0)  # equal values under an ordering
        prior = dist.location_scale()
        reach = self.scatter * (m.minimum(prior[1], 1.0) if prior else 1.0)
        free += reach * noise.uniform(-1.0, 1.0, free.shape)
        return free if unknown.unconstrained else transform.backward(free)

    def values(self, initvals: Any, chains: int) -> dict[Node, Array]:
        """Return the inputs that express `initvals`: one mapping, or one for each chain."""
        shared = initvals is None or isinstance(initvals, Mapping)
        if not shared and (not isinstance(initvals, Sequence) or len(initvals) != chains):
            raise ValueError(
                f"`initvals` must be a dict from names to values, or a list of {chains} dicts, "
                f"one per chain. It is {initvals!r:.80}."
            )
        by_name = {unknown.name: unknown for unknown in self.given}
        inputs: dict[Node, Array] = {}
        for chain, mapping in [(slice(None), initvals)] if shared else enumerate(initvals):
            wanted = {name: unknown.variable.initval for name, unknown in by_name.items()}
            wanted |= {getattr(key, "name", key): value for key, value in (mapping or {}).items()}
            for name, value in wanted.items():
                if name not in by_name:
                    raise ValueError(
                        f"`initvals` names {name!r}. The unknowns are {list(by_name)}."
                    )
                if value is not None:
                    unknown = by_name[name]
                    for node, entry in (
                        (self.given[unknown], _checked(unknown, value)),
                        (self.is_given[unknown], True),
                    ):
                        inputs.setdefault(node, np.zeros((chains, *node.shape), node.dtype))[
                            chain
                        ] = entry
        return inputs


def _checked(unknown: Unknown, initval: Any) -> Array:
    """Return a start in the variable's shape; raise if it is known to be impossible."""
    like, support = unknown.value, unknown.dist.support
    try:
        value = np.broadcast_to(as_array(initval), like.shape)
    except (TypeError, ValueError):
        raise ValueError(
            f"{unknown.name!r} cannot start at {initval!r:.80}. Give numbers of shape {like.shape}."
        ) from None
    node = m.as_node(value)
    whole = like.dtype == FLOAT or (value == np.rint(value)).all()
    inside = support.contains(node).all()
    reachable = m.isfinite(unknown.transform.forward(node)).all()
    if not (whole and np.isfinite(value).all()) or (inside.is_constant and not inside):
        fix = "Start it there."
    elif reachable.is_constant and not reachable:
        fix = (
            "This proposal needs a start strictly inside, and in order if the variable is ordered."
        )
    else:
        return value
    raise ValueError(
        f"{unknown.name!r} cannot start at {value}: it must be {support.describe()}. {fix}"
    )


def explain_failure(
    target: Target, totals: Mapping[str, float], coordinates: Mapping[Node, Array]
) -> str:
    """Say why a chain has no valid start, given its terms and its last try."""
    plain = [
        u for u in target.unknowns.values() if not any(x.op is CALL for x in toposort([u.value]))
    ]
    with np.printoptions(threshold=8, precision=6):
        values = evaluate([unknown.value for unknown in plain], {**target.settings, **coordinates})
        place = ", ".join(
            f"{u.name} = {value}" for u, value in zip(plain[:12], values, strict=False)
        )
    faults = [f"{name!r} is {total}" for name, total in totals.items() if not np.isfinite(total)]
    return (
        f"No valid start: the log-density of {' and of '.join(faults[:3])} at {place}. Give a "
        "start inside the support with `initvals`, and check that the model can produce the data."
    )
