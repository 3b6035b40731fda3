"""The target: a model's log-density as a sum of terms over the coordinates that chains move."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from ppmh import math as m
from ppmh.distributions import Distribution
from ppmh.distributions.transforms import Transform
from ppmh.graph import Array, Node, as_array, as_node, inputs_of, placeholder, toposort
from ppmh.graph.control import CALL, KEY, LIVE
from ppmh.graph.rewrites import reduced_sum
from ppmh.graph.traverse import substitute_into
from ppmh.model.resolver import Resolver
from ppmh.model.variables import RandomVariable
from ppmh.target.dependencies import Dependents
from ppmh.target.recentring import Recentring, find_recentrings

if TYPE_CHECKING:
    from ppmh.model.model import Model


@dataclass(eq=False)
class Unknown:
    """A free variable. Chains move `coordinate`, and `value` is an expression of coordinates."""

    variable: RandomVariable  # its `dist` is as the user wrote it
    dist: Distribution  # in terms of the coordinates, with the present data
    unconstrained: bool
    transform: Transform
    coordinate: Node
    value: Node
    free: Node  # what `transform` maps to the value: the coordinate, unless it is re-centred

    @property
    def name(self) -> str:
        return self.variable.name


@dataclass(eq=False)
class Term:
    """A summand of the log-density. `role` is "prior", "likelihood" or "jacobian"."""

    name: str
    role: str
    elements: Node
    total: Node = field(init=False)


class Target:
    """Variables in `unconstrained` get transformed coordinates; the rest move as they are.

    Those in `recentrable` may get coordinates that also undo a hierarchical prior's funnel.
    """

    def __init__(
        self, model: Model, unconstrained: Collection[Node] = (), recentrable: Collection[Node] = ()
    ) -> None:
        self.model = model
        self.unknowns: dict[Node, Unknown] = {}
        self.variables: dict[str, RandomVariable] = {}  # with their data filled in
        self.terms: list[Term] = []
        self.observed: dict[str, Array] = {}
        self.settings: dict[Node, Array] = {}  # inputs that all chains share, with first values
        self.memories: dict[Node, Array] = {}  # inputs that each chain has for itself
        self.cached: list[Node] = []  # expressions worth keeping from one step to the next
        self._resolver = Resolver()
        self._stages: list[dict[Node, Node]] = []
        self._masks: dict[Node, int] = {}
        self._index: tuple[tuple[int, ...], Dependents] | None = None

        for variable in model.variables.values():
            self._add_variable(variable, variable.node in unconstrained)
        for node in model.potentials:
            self.terms.append(Term(str(node.name), "likelihood", self._resolver.named(node) + 0.0))
        for node in model.deterministics:
            self._resolver.named(node)
        self._guard_indices()
        self._check_inputs()
        self._resolver.check_dims(model.named_vars, model.named_vars_to_dims, model.coords)
        self.recentrings: list[Recentring] = self._recentre(recentrable)
        self.boxes = self._sum_terms()
        self.cached += [term.total for term in self.terms if not term.total.is_constant]
        self.coordinates = [unknown.coordinate for unknown in self.unknowns.values()]
        self._masks = {node: 1 << bit for bit, node in enumerate(self.coordinates)}

    def resolve(self, node: Node) -> Node:
        """Return an expression of the model's variables as one of the coordinates."""
        return self.rewritten(self._resolver(node))

    def rewritten(self, node: Node) -> Node:
        """Bring an expression from an unknown's `dist` or `transform` up to the coordinates."""
        for stage in self._stages:
            (node,) = substitute_into([node], stage)
        return node

    def setting(self, initial: Any, per_chain: bool = False) -> Node:
        """Return a new input of the transition, which warm-up can change."""
        value = as_array(initial)
        node = placeholder("setting", value.shape, value.dtype)
        (self.memories if per_chain else self.settings)[node] = value
        return node

    def mask(self, nodes: Iterable[Node]) -> int:
        """Return one bit for each coordinate that any of these expressions depends on."""
        masks, result, nodes = self._masks, 0, list(nodes)
        for node in toposort(nodes, masks):
            if node not in masks:
                masks[node] = 0
                for source in node.inputs[node.op is CALL :]:  # not on whether a call is needed
                    masks[node] |= masks[source]
        for node in nodes:
            result |= masks[node]
        return result

    def terms_of(self, coordinates: Iterable[Node]) -> list[Term]:
        """Return the terms that change with any of these coordinates."""
        return [self.terms[number] for number in self.index.terms_of(self.mask(coordinates))]

    @property
    def index(self) -> Dependents:
        """What depends on each coordinate. Proposals add to `cached` while they are set up."""
        lengths = len(self.terms), len(self.boxes), len(self.cached)
        if self._index is None or self._index[0] != lengths:
            self._index = lengths, Dependents(self)
        return self._index[1]

    def _add_variable(self, variable: RandomVariable, unconstrained: bool) -> None:
        written, variable = variable.dist, self._resolver.conditioned(variable)
        name, dist = variable.name, variable.dist
        self.variables[name] = variable
        if variable.observed is not None:
            self.observed[name] = self._resolver.observed[name]
            self.terms.append(Term(name, "likelihood", dist.logp(variable.observed)))
            return
        declared = variable.transform_for(dist)
        transform = declared if unconstrained else Transform()
        shape = transform.forward(placeholder(name, dist.shape)).shape
        coordinate = placeholder(name, shape, dist.dtype)
        value = transform.backward(coordinate)
        self._resolver.bind(variable, value)
        variable = replace(variable, dist=written)
        unknown = Unknown(variable, dist, unconstrained, transform, coordinate, value, coordinate)
        self.unknowns[variable.node] = unknown
        density = dist.logp(value)
        if variable.has_own_transform and not unconstrained:
            density = m.guard(declared.restriction(value).all(), density)
        self.terms.append(Term(name, "prior", density))
        if (jacobian := transform.log_jacobian(coordinate)) is not as_node(0.0):
            self.terms.append(Term(name, "jacobian", jacobian))

    def _guard_indices(self) -> None:
        """Give no density to points where an unknown index is out of range."""
        model = self.model
        used = [node for variable in model.declared.values() for node in variable.expressions()]
        used += [*model.potentials, *model.deterministics]
        own = {name for name, variable in self.variables.items() if variable.dist.has_user_code}
        densities = [term.elements for term in self.terms if term.name in own]
        for name, inside in self._resolver.index_checks(used, densities):
            self.terms.append(Term(name, "prior", m.guard(inside, 0.0)))

    def _check_inputs(self) -> None:
        known = {LIVE, KEY, *(unknown.coordinate for unknown in self.unknowns.values())}
        used = [
            *(term.elements for term in self.terms),
            *map(self.resolve, self.model.deterministics),
        ]
        known.update(self.model.data_vars, self.model.dim_lengths.values())
        for node in (*inputs_of(used), *self._resolver.data):
            if node not in known:
                raise ValueError(
                    f"The model uses {node!r}, which belongs to another model. Declare it in "
                    "the same `with pm.Model():` block."
                )

    def _recentre(self, recentrable: Collection[Node]) -> list[Recentring]:
        found = find_recentrings(self, [self.unknowns[node] for node in recentrable])
        stage: dict[Node, Node] = {}
        for recentring in found:
            self.terms.append(Term(recentring.unknown.name, "jacobian", recentring.install(stage)))
        if stage:
            for term in self.terms:
                (term.elements,) = substitute_into([term.elements], stage)
            self._add_stage(stage)
        return found

    def _add_stage(self, stage: dict[Node, Node]) -> None:
        self._stages.append(stage)
        for unknown in self.unknowns.values():
            unknown.value, unknown.free = substitute_into([unknown.value, unknown.free], stage)

    def _sum_terms(self) -> list[Node]:
        """Total each term, and make each black box wait for the terms that do not need it."""
        nodes = toposort(term.elements for term in self.terms)
        boxes = [node for node in nodes if node.op is CALL]
        last_box = {box: number for number, box in enumerate(boxes, 1)}
        for node in nodes:
            last_box.setdefault(node, max((last_box[source] for source in node.inputs), default=0))
        waves: list[list[Term]] = [[] for _ in range(len(boxes) + 1)]
        for term in self.terms:
            waves[last_box[term.elements]].append(term)

        # Far out, a transform rounds onto its bound, where a user's function need not work.
        inside = {box: box for box in boxes}
        for unknown in self.unknowns.values() if boxes else ():
            inside[unknown.value] = self.rewritten(unknown.transform.inside(unknown.value))

        stage: dict[Node, Node] = {}
        so_far = as_node(0.0)
        for wave, box in zip(waves, [*boxes, None], strict=True):
            for term in wave:
                if stage:
                    (term.elements,) = substitute_into([term.elements], stage)
                term.total = reduced_sum(term.elements)
                so_far += term.total
            if box is not None:
                arguments = substitute_into(substitute_into(box.inputs[1:], inside), stage)
                stage[box] = CALL(LIVE & m.isfinite(so_far), *arguments, attr=box.attr)
        if stage:
            self._add_stage(stage)
        return [stage[box] for box in boxes]
