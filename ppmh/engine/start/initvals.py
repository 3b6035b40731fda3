"""The starting values that users ask for, in every form that PyMC takes, checked."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ppmh import math as m
from ppmh.distributions import Distribution, transforms
from ppmh.graph import FLOAT, Array, Node, as_node, evaluate, inputs_of
from ppmh.graph.traverse import substitute_into
from ppmh.model.joint import Unknown
from ppmh.model.points import by_name, in_shape, plain_joint
from ppmh.target.target import Target

_DEFAULT_STRATEGIES = ("support_point", "moment")
_PYMC_TRANSFORMS = {"log": transforms.log, "logodds": transforms.logodds}
_TRANSFORMED_NAME = re.compile(r"(.+)_([a-z-]+)__")


class InitialValues:
    """Starting values by chain. Those that are `given` but not `fixed` came from the prior."""

    def __init__(self, target: Target, initvals: Any, chains: int, rng: np.random.Generator):
        self.target, self.rng, self.chains = target, rng, chains
        self.values: dict[Unknown, Array] = {}
        self.given: dict[Unknown, Array] = {}
        self.fixed: dict[Unknown, Array] = {}
        shared = initvals is None or isinstance(initvals, Mapping)
        if not shared and not (
            isinstance(initvals, Sequence)
            and len(initvals) == chains
            and all(each is None or isinstance(each, Mapping) for each in initvals)
        ):
            raise ValueError(
                f"`initvals` must be a dict from names to values, or a list of {chains} dicts, "
                f"one per chain. It is {initvals!r:.80}."
            )
        for chain, mapping in [(slice(None), initvals)] if shared else enumerate(initvals):
            derived, numbers = {}, {}
            for unknown, start in self._wanted(mapping or {}).items():
                if isinstance(start, str) or (isinstance(start, Node) and not start.is_constant):
                    derived[unknown] = start
                else:
                    numbers[unknown] = _checked(unknown, start)
                    self._set(unknown, chain, numbers[unknown], fixed=True)
            self._check_together(numbers)
            for row in np.arange(chains)[chain].reshape(-1) if derived else ():
                self._derive(derived, int(row))

    def _set(self, unknown: Unknown, chain: Any, value: Array, fixed: bool) -> None:
        if unknown not in self.values:
            like = unknown.value
            self.values[unknown] = np.zeros((self.chains, *like.shape), like.dtype)
            self.given[unknown], self.fixed[unknown] = np.zeros((2, self.chains), bool)
        self.values[unknown][chain] = value
        self.given[unknown][chain], self.fixed[unknown][chain] = True, fixed

    def _check_together(self, starts: Mapping[Unknown, Array]) -> None:
        """Check each start against the bounds that the other starts give it."""
        bounded = [
            u for u, x in starts.items() if not u.dist.support.contains(as_node(x)).is_constant
        ]
        if not bounded:
            return
        plain = plain_joint(self.target.model).unknowns
        known = {
            plain[u.variable.node].coordinate: m.cast(x, u.value.dtype) for u, x in starts.items()
        }
        for unknown in bounded:
            dist = plain[unknown.variable.node].dist.map(lambda x: substitute_into([x], known)[0])
            onto = (
                unknown.variable.transform_for(dist) if unknown.unconstrained else unknown.transform
            )
            _checked(replace(unknown, dist=dist, transform=onto), starts[unknown])

    def _wanted(self, mapping: Mapping[Any, Any]) -> dict[Unknown, Any]:
        """Return one chain's starts: its mapping's, or else the variables' own `initval`."""
        unknowns = {unknown.name: unknown for unknown in self.target.unknowns.values()}
        named = by_name(self.target.model, mapping)
        computed = {node.name for node in self.target.model.deterministics}
        wanted = {unknown: unknown.variable.initval for unknown in unknowns.values()}
        for name, value in named.items():
            transformed = _TRANSFORMED_NAME.fullmatch(str(name))
            if name in unknowns:
                wanted[unknowns[name]] = wanted[unknowns[name]] if value is None else value
            elif name in computed or (transformed and transformed[1] in named):
                continue  # a whole draw or optimum holds these too, and they follow from the rest
            elif transformed and transformed[1] in unknowns and transformed[2] in _PYMC_TRANSFORMS:
                own = _PYMC_TRANSFORMS[transformed[2]].backward(as_node(value))
                wanted[unknowns[transformed[1]]] = own.eval()
            else:
                raise ValueError(
                    f"`initvals` names {name!r}. Give the own values of unknowns: {list(unknowns)}."
                )
        for unknown, start in wanted.items():
            if isinstance(start, str) and start not in ("prior", *_DEFAULT_STRATEGIES):
                raise ValueError(
                    f'{unknown.name!r} cannot start at {start!r}. Give numbers, "prior" or '
                    '"support_point".'
                )
        return {
            unknown: start
            for unknown, start in wanted.items()
            if start is not None and not (isinstance(start, str) and start in _DEFAULT_STRATEGIES)
        }

    def _derive(self, derived: Mapping[Unknown, Any], chain: int) -> None:
        """Draw from priors and evaluate expressions, each given the earlier unknowns' starts."""
        plain = plain_joint(self.target.model)
        known: dict[Node, Any] = {}
        for node, unknown in self.target.unknowns.items():
            start, own = derived.get(unknown), plain.unknowns[node]
            dist = own.dist
            if isinstance(start, Node):
                start = plain.resolve(start)
                if any(x not in known for x in inputs_of([start])):
                    raise ValueError(
                        f"The start of {unknown.name!r} may use only variables declared before it."
                    )
                self._set(unknown, chain, _checked(unknown, start.eval(known)), fixed=True)
            elif start is not None:
                try:
                    self._set(unknown, chain, prior_draw(dist, known, self.rng), fixed=False)
                except NotImplementedError as error:
                    raise ValueError(
                        f"{unknown.name!r} cannot start at a draw from its prior. {error}"
                    ) from None
            if unknown in self.given and self.given[unknown][chain]:
                known[own.coordinate] = self.values[unknown][chain]
            else:
                known[own.coordinate] = np.broadcast_to(
                    dist.typical().eval(known), unknown.value.shape
                )


def prior_draw(dist: Distribution, known: Mapping[Node, Any], rng: np.random.Generator) -> Array:
    """Draw once, given values for the unknowns in the parameters."""
    return dist.map(lambda node: as_node(evaluate([node], known)[0])).draw_many(rng, 1, {})[0]


def _checked(unknown: Unknown, initval: Any) -> Array:
    """Return a start in the variable's shape; raise if it is known to be impossible."""
    like, support = unknown.value, unknown.dist.support
    node = as_node(value := in_shape(unknown, initval, "start at"))
    inside = support.contains(node).all()
    declared = unknown.variable.transform_for(unknown.dist)
    allowed = declared.restriction(node).all() if unknown.variable.has_own_transform else inside
    reachable = m.isfinite(unknown.transform.forward(node)).all()
    if not np.isfinite(value).all() or (inside.is_constant and not inside):
        fix = "Start it there."
    elif like.dtype != FLOAT and value.dtype == FLOAT and (abs(value) >= 2.0**63).any():
        fix = "Integers have 64 bits, so start it nearer to 0."
    elif allowed.is_constant and not allowed:
        fix = "Its transform restricts it further: start an ordered variable in order."
    elif reachable.is_constant and not reachable:
        fix = "This proposal needs a start strictly inside, without ties if it is ordered."
    else:
        return value
    with np.printoptions(threshold=12):
        raise ValueError(
            f"{unknown.name!r} cannot start at {value}: it must be {support.describe()}. {fix}"
        )
