"""The joint density of a model with its present data, as a sum of terms."""

from __future__ import annotations

import enum
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from ppmh import math as m
from ppmh.distributions import Distribution
from ppmh.distributions.transforms import Transform
from ppmh.graph import Array, Node, as_node, inputs_of, placeholder
from ppmh.graph.control import KEY, LIVE
from ppmh.graph.traverse import substitute_into
from ppmh.model.base import BaseModel
from ppmh.model.resolver import Resolver
from ppmh.model.variables import RandomVariable


class Role(enum.Enum):
    PRIOR = enum.auto()
    LIKELIHOOD = enum.auto()
    JACOBIAN = enum.auto()
    REFERENCE = enum.auto()  # what tempering adds as it takes the posterior away


@dataclass(frozen=True, eq=False)
class Term:
    """A summand of the log-density. `total` is the sum of its `elements`."""

    name: str
    role: Role
    elements: Node
    total: Node

    @classmethod
    def of(cls, name: str, role: Role, elements: Node) -> Term:
        return cls(name, role, elements, m.sum(elements))


@dataclass(frozen=True, eq=False)
class Unknown:
    """A free variable. Chains move `coordinate`, and `value` is an expression of coordinates."""

    variable: RandomVariable  # its `dist` is as the user wrote it
    dist: Distribution  # with the present data; see `Joint.rewritten`
    unconstrained: bool
    transform: Transform
    coordinate: Node
    value: Node

    @property
    def name(self) -> str:
        return self.variable.name


@dataclass(frozen=True, eq=False)
class Joint:
    """A log-density over the unknowns' coordinates. A pass returns a changed copy."""

    model: BaseModel
    resolver: Resolver
    variables: Mapping[str, RandomVariable]  # with their data filled in
    unknowns: Mapping[Node, Unknown]
    terms: Sequence[Term]
    boxes: Sequence[Node] = ()  # the calls of black boxes, once they are put in order
    stages: Sequence[dict[Node, Node]] = ()  # what each pass has substituted

    @classmethod
    def of(cls, model: BaseModel, unconstrained: Collection[Node] = ()) -> Self:
        """Trace a model. The coordinates are its own values, except for these variables.

        Their transforms go in before the densities are traced, and not after, so that a family
        can leave out the checks that a transformed value always passes.
        """
        resolver, variables, unknowns, terms = Resolver(), {}, {}, []
        for declared in model.variables.values():
            variable = variables[declared.name] = resolver.conditioned(declared)
            if variable.observed is None:
                unknown = _unknown(variable, declared.dist, declared.node in unconstrained)
                resolver.bind(variable, unknown.value)
                unknowns[declared.node] = unknown
                terms += _prior_terms(unknown)
            else:
                density = variable.dist.logp(variable.observed)
                terms.append(Term.of(variable.name, Role.LIKELIHOOD, density))
        for node in model.potentials:
            terms.append(Term.of(str(node.name), Role.LIKELIHOOD, resolver.named(node) + 0.0))
        for node in model.deterministics:
            resolver.named(node)
        joint = cls(model, resolver, variables, unknowns, terms)
        joint = replace(joint, terms=(*terms, *_guard_indices(joint)))
        _check_inputs(joint)
        resolver.check_dims(model.named_vars, model.named_vars_to_dims, model.coords)
        return joint

    @cached_property
    def coordinates(self) -> list[Node]:
        return [unknown.coordinate for unknown in self.unknowns.values()]

    @property
    def observed(self) -> Mapping[str, Array]:
        return self.resolver.observed

    def resolve(self, node: Node) -> Node:
        """Return an expression of the model's variables as one of the coordinates."""
        return self.rewritten(self.resolver(node))

    def rewritten(self, node: Node) -> Node:
        """Apply the passes' substitutions to an expression from a `dist` or a `transform`."""
        for stage in self.stages:
            (node,) = substitute_into([node], stage)
        return node

    def after(self, stage: dict[Node, Node], **changes: Any) -> Self:
        """Return a copy with these changes, whose unknowns' values follow a substitution."""
        unknowns = {
            node: replace(unknown, value=substitute_into([unknown.value], stage)[0])
            for node, unknown in changes.pop("unknowns", self.unknowns).items()
        }
        return replace(self, unknowns=unknowns, stages=(*self.stages, stage), **changes)


def _unknown(variable: RandomVariable, written: Distribution, unconstrained: bool) -> Unknown:
    name, dist = variable.name, variable.dist
    declared = variable.transform_for(dist)
    transform = declared if unconstrained else Transform()
    coordinate = placeholder(
        name, transform.forward(placeholder(name, dist.shape)).shape, dist.dtype
    )
    value = transform.backward(coordinate)
    variable = replace(variable, dist=written)
    return Unknown(variable, dist, unconstrained, transform, coordinate, value)


def _prior_terms(unknown: Unknown) -> list[Term]:
    variable, density = unknown.variable, unknown.dist.logp(unknown.value)
    if variable.has_own_transform and not unknown.unconstrained:
        allowed = variable.transform_for(unknown.dist).restriction(unknown.value)
        density = m.guard(allowed.all(), density)
    terms = [Term.of(unknown.name, Role.PRIOR, density)]
    if (jacobian := unknown.transform.log_jacobian(unknown.coordinate)) is not as_node(0.0):
        terms.append(Term.of(unknown.name, Role.JACOBIAN, jacobian))
    if (winding := unknown.transform.log_winding(unknown.coordinate)) is not as_node(0.0):
        # Under its own name: moves on own values cancel their variable's Jacobian, but not this.
        terms.append(Term.of(f"the winding of {unknown.name}", Role.JACOBIAN, winding))
    return terms


def _guard_indices(joint: Joint) -> list[Term]:
    """Give no density to points where an unknown index is out of range."""
    model = joint.model
    used = [node for variable in model.declared.values() for node in variable.expressions()]
    used += model.potentials  # a deterministic must not change the posterior; see `in_range`
    own = {name for name, variable in joint.variables.items() if variable.dist.has_user_code}
    densities = [term.elements for term in joint.terms if term.name in own]
    checks = joint.resolver.index_checks(used, densities)
    return [Term.of(name, Role.PRIOR, m.guard(inside, 0.0)) for name, inside in checks]


def _check_inputs(joint: Joint) -> None:
    model = joint.model
    known = {LIVE, KEY, *joint.coordinates, *model.data_vars, *model.dim_lengths.values()}
    used = [*(term.elements for term in joint.terms), *map(joint.resolve, model.deterministics)]
    for node in (*inputs_of(used), *joint.resolver.data):
        if node not in known:
            raise ValueError(
                f"The model uses {node!r}, which belongs to another model. Declare it in "
                "the same `with pm.Model():` block."
            )
