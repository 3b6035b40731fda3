"""Finds the discrete elements that hold each other in place.

A factor is one element of a summand of the density. It is a tie if it joins several discrete
elements, and rules out or nearly rules out some of their combinations. That is judged at random
points. A mistake here can leave a chain slow or stuck, but makes no move inexact.
"""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ppmh import math as m
from ppmh.distributions import DiracDelta
from ppmh.distributions.multivariate import Tallies
from ppmh.distributions.supports import Range
from ppmh.graph import FLOAT, Array, Node, as_node, descendants, inputs_of, substitute, toposort
from ppmh.graph import elementwise as ew
from ppmh.graph.control import CALL
from ppmh.graph.traverse import evaluate_rows
from ppmh.model.base import BaseModel
from ppmh.model.joint import Joint, Role, Term, Unknown
from ppmh.model.reuse import reused
from ppmh.proposals.base import flatten
from ppmh.proposals.elementwise.dependence import as_guard, summands
from ppmh.proposals.tied.elements import Elements, typical
from ppmh.proposals.tied.lattice import components, whole_rows
from ppmh.proposals.tied.linear import Sums

Values = dict[Node, Array]  # by coordinate, each with a leading axis of points

STEEP = 4.0  # a fall in log-density that single moves are slow to cross
_NEGLIGIBLE = 10.0  # a fall that leaves almost no mass
_PROBED_ELEMENTS, _FEWEST_PROBES, _MOST_PROBES = 200_000, 8, 256
_NARROW = 64  # a range that guesses cover evenly


def ties_of(model: BaseModel, variables: Collection[Node]) -> "Ties | None":
    """Return the ties among those of these variables that are discrete, if any are."""
    chosen = set(variables)
    discrete = [x for x in model.variables if x in chosen and x.dtype != FLOAT and x.size]
    if not discrete:
        return None

    def find() -> Ties:
        joint = Joint.of(model)
        return Ties(joint, [joint.unknowns[node] for node in discrete])

    return reused(model, (Ties, *map(id, discrete)), None, find)


class Ties:
    """The factors of a density on the variables' own values, leaving out black boxes.

    `links` has a row for each tie and a column for each of the
    `elements`. Children that their parents fix are followers, and have no columns.
    """

    def __init__(self, joint: Joint, unknowns: Sequence[Unknown]) -> None:
        self.joint, self.unknowns = joint, list(unknowns)
        self.coordinates = [x.coordinate for x in unknowns]
        guides = [typical(joint, x) for x in joint.unknowns.values()]
        order = toposort([*(term.elements for term in joint.terms), *guides])
        self._changing = descendants(order, self.coordinates)
        self._hidden = descendants(order, [node for node in order if node.op is CALL])
        visible = self._changing - self._hidden
        self.terms = [term for term in joint.terms if term.elements in visible]
        named = {x.name: x for x in unknowns}
        self.priors: dict[Unknown, Term] = {}
        for term in self.terms:
            if term.role is Role.PRIOR and term.name in named:
                self.priors.setdefault(named[term.name], term)
        self.largest = max(x.size for x in (*self.coordinates, *order) if not x.is_constant)
        self.points = int(np.clip(_PROBED_ELEMENTS // self.largest, _FEWEST_PROBES, _MOST_PROBES))
        self._search()

    def _search(self) -> None:
        from scipy import sparse

        children = [x for x in self.priors if self._has_parents(x)]
        fixed = [x for x in children if self._is_fixed(x)]
        self.elements = Elements(self.joint, [x for x in self.unknowns if x not in fixed], fixed)
        self.confined = [x for x in children if x not in fixed and self._is_confined(x)]
        suspects = self._suspects([t for t in self.terms if t not in self.priors.values()])
        falls = evaluate_rows(suspects, self.probes) if suspects else []
        tight = [x for x, values in zip(suspects, falls, strict=True) if self._binds(x, values)]
        self.findings = len(tight)  # the ties that are no child's prior come first
        tight += summands([self.priors[x].elements for x in self.confined], *self.coordinates)
        self.parts = self.elements.written(tight)
        self.part_links = [_shared(x) for x in self.elements.patterns(self.parts)]
        empty = sparse.csr_array((0, self.elements.size), dtype=bool)
        self.links = sparse.vstack([empty, *self.part_links], format="csr")
        self.found = bool(fixed) or self.links.nnz > 0

    def _has_parents(self, unknown: Unknown) -> bool:
        return any(x is not unknown.coordinate and x in self._changing
                   for x in inputs_of([self.priors[unknown].elements]))  # fmt: skip

    def _suspects(self, terms: Sequence[Term]) -> list[Node]:
        """Return the summands that join elements, in a way that is worth probing."""
        if self.elements.size < 2:
            return []
        parts = list(summands([term.elements for term in terms], *self.coordinates))
        patterns = self.elements.patterns(self.elements.written(parts))
        joining = [x for x, pattern in zip(parts, patterns, strict=True) if _shared(pattern).nnz]
        return [x for x in joining if _may_vanish(x, self.coordinates) or self._is_rigid(x)]

    def _is_rigid(self, part: Node) -> bool:
        """Whether a steep fall counts. Otherwise continuous unknowns may well make up for it."""
        if all(node.dtype != FLOAT for node in inputs_of([part])):
            return True
        written = self.elements.written([part])
        sums = Sums(written, self.elements.vector)
        return any(whole_rows(matrix).nnz for matrix, _ in sums.uses(written))

    def _binds(self, part: Node, values: Array) -> bool:
        if not np.isfinite(values).all():
            return True
        return bool(np.ptp(values, axis=0).max() > STEEP) and self._is_rigid(part)

    def _prior_at(self, unknown: Unknown, own: Array) -> Array:
        given = self.probes | {unknown.coordinate: own}
        return evaluate_rows([self.priors[unknown].elements], given)[0]

    def _is_fixed(self, unknown: Unknown) -> bool:
        """Whether all the mass is at the typical value, wherever the parents allow any.

        A value that never changed at the probes shows only that they missed what changes it.
        """
        if unknown.dist.event_shape or (value := typical(self.joint, unknown)) in self._hidden:
            return False
        if isinstance(unknown.dist, DiracDelta):
            return True
        (values,) = evaluate_rows([value], self.probes)
        mass = self._prior_at(unknown, values)
        is_possible = np.isfinite(mass)
        changes = np.ptp(values, axis=0).any()
        return bool(changes and is_possible.any() and mass[is_possible].min() > -1e-12)

    def _is_confined(self, unknown: Unknown) -> bool:
        """Whether a value that suits some parents is far less likely under others, or certain."""
        own = self.probes[unknown.coordinate]
        suited = self._prior_at(unknown, own)
        with np.errstate(invalid="ignore"):
            falls = [
                np.roll(suited, k, 0) - self._prior_at(unknown, np.roll(own, k, 0)) for k in (1, 2)
            ]
        return bool((np.abs(falls) > STEEP).any() or (suited == 0).any())

    @cached_property
    def probes(self) -> Values:
        """Scattered values of the discrete unknowns, with the others at their typical values."""
        rng, values = np.random.default_rng(0), Values()
        for unknown in self.joint.unknowns.values():
            like = unknown.coordinate
            if (value := typical(self.joint, unknown)) in self._hidden:
                values[like] = np.ones((1, *like.shape), like.dtype)
            elif like.dtype == FLOAT:
                (values[like],) = evaluate_rows([value], values)
            else:
                values[like] = self.guesses(unknown, values, self.points, rng)
        return values

    def _range(self, unknown: Unknown) -> list[Node]:
        """Return a discrete variable's typical, lowest and highest values, given its parents."""
        support, ends = unknown.dist.support, (as_node(-np.inf), as_node(np.inf))
        if isinstance(support, Range):
            ends = support.ends()
        elif isinstance(support, Tallies):
            ends = as_node(0), as_node(support.total)[..., None]
        return [
            typical(self.joint, unknown),
            *(m.broadcast_to(x, unknown.value.shape) for x in ends),
        ]

    def _spans_range(self, unknown: Unknown) -> Node:
        """Return where a prior has mass at both ends of its range, as a uniform one does."""
        if unknown.dist.event_shape or unknown.dist.has_user_code:
            return as_node(np.zeros(unknown.value.shape, bool))
        centre, *ends = self._range(unknown)
        middle, lower, upper = (
            unknown.dist.logp(m.cast(m.clip(x, -1e15, 1e15), unknown.value.dtype))
            for x in (centre, *ends)
        )
        return m.minimum(lower, upper) > middle - _NEGLIGIBLE

    @cached_property
    def ranges(self) -> list[Node]:
        """Vectors of `_range` and `_spans_range` for the elements. NaN if a box sets them."""
        each = [[*self._range(x), self._spans_range(x)] for x in self.elements.leaders]
        each = [
            x
            if self._hidden.isdisjoint(toposort(x))
            else [as_node(np.full(x[0].shape, np.nan))] * len(x)
            for x in each
        ]
        return self._following(
            [flatten([m.cast(x, FLOAT) for x in kind]) for kind in zip(*each, strict=True)]
        )

    def guesses(
        self, unknown: Unknown, values: Mapping[Node, Array], count: int, rng: np.random.Generator
    ) -> Array:
        """Return values in a discrete variable's support: typical ones, and others around them."""
        nodes, shape = self._range(unknown), (count, *unknown.coordinate.shape)
        if not self._hidden.isdisjoint(toposort(nodes)):
            return np.broadcast_to(values.get(unknown.coordinate, 1), shape)
        centre, lower, upper = evaluate_rows(nodes, values)
        if unknown.dist.event_shape:  # share out the total, in all sorts of ways
            running = np.cumsum(rng.random(shape) ** 4, axis=-1)
            totals = np.rint(centre.sum(-1, keepdims=True) * running / running[..., -1:])
            is_tally = isinstance(unknown.dist.support, Tallies)
            return np.where(is_tally, np.diff(totals, prepend=0).astype(int), centre)
        # Some rows lean to one end in all variables, since wide gates change only there.
        tilt = np.resize([1, 1, 1, 1, 1, 1 / 8, 1, 8], count).reshape(-1, *[1] * (len(shape) - 1))
        with np.errstate(all="ignore"):
            reach = np.where(rng.random(shape) < 0.8, np.sqrt(abs(centre) + 1), abs(centre) + 1)
            near = np.rint(centre + reach * rng.standard_normal(shape))
            even = np.floor(lower + (upper - lower + 1) * rng.random(shape) ** tilt)
            other = np.clip(np.where(upper - lower < _NARROW, even, near), lower, upper)
            keeps = ((rng.random(shape) < 0.3) & (tilt == 1)) | ~(abs(other) < 2.0**62)
            return np.where(keeps, centre, other.astype(int))

    @cached_property
    def factors(self) -> list[Node]:
        """All the summands, in terms of the elements."""
        parts = summands([term.elements for term in self.terms], *self.coordinates)
        return self._following([as_node(0.0), *parts])

    @cached_property
    def written_values(self) -> list[Node]:
        """The variables, in terms of the elements."""
        return self._following(self.coordinates)

    def _following(self, nodes: Sequence[Node]) -> list[Node]:
        zeros = {x: m.broadcast_to(as_node(0), x.shape) for x in self.elements.distances}
        return substitute(self.elements.written(nodes), zeros)

    @cached_property
    def patterns(self) -> list[Any]:
        return self.elements.patterns(self.factors)

    @cached_property
    def groups(self) -> Array:
        """Each element's label. Those with different labels are conditionally independent."""
        from scipy import sparse

        return components(sparse.vstack([self.links, *self.patterns], format="csr"))

    @cached_property
    def owners(self) -> list[Any]:
        """For each summand, a matrix that adds up its factors by group."""
        from scipy import sparse

        shape = self.elements.size, self.groups.max() + 1
        groups = sparse.csr_array((np.ones(shape[0]), (np.arange(shape[0]), self.groups)), shape)
        return [(pattern @ groups != 0).astype(float) for pattern in self.patterns]

    def evaluated(self, numbers: Sequence[int], others: Values, rows: Array) -> list[Array]:
        """Return some summands' factors for rows of elements; -inf for any that is not finite."""
        given = others | {self.elements.vector: rows}
        found = []
        for number, result in zip(
            numbers, evaluate_rows([self.factors[x] for x in numbers], given), strict=True
        ):
            flat = result.reshape(len(result), self.patterns[number].shape[0], -1)
            flat = np.where(np.isfinite(flat), flat, -np.inf).sum(axis=2)
            found.append(np.broadcast_to(flat, (len(rows), flat.shape[1])))
        return found

    @cached_property
    def leading(self) -> Array:
        """Whether each element has followers."""
        values = self.elements.written([x.coordinate for x in self.elements.followers])
        flags = np.zeros(self.elements.size, bool)
        for pattern in self.elements.patterns(values):
            flags[pattern.indices] = True
        return flags

    @cached_property
    def tied(self) -> Array:
        """Whether each element is in a tie."""
        return np.bincount(self.links.indices, minlength=self.elements.size) > 0

    @cached_property
    def sums(self) -> Sums:
        return Sums([self.elements.vector, *self.factors, *self.parts], self.elements.vector)

    @cached_property
    def conditions(self) -> list[Any]:
        return self.sums.conditions(self.factors)


def _shared(pattern: Any) -> Any:
    return pattern[np.flatnonzero(np.diff(pattern.indptr) > 1)]


def _may_vanish(part: Node, coordinates: Sequence[Node]) -> bool:
    """Whether discrete unknowns reach an operation that can give a density of zero."""
    order = toposort([part])
    changing = descendants(order, coordinates)
    for node in (as_guard(x) for x in order if x in changing):
        if node.op in (ew.guard, ew.log, ew.log1p) and not changing.isdisjoint(
            [node.inputs[0], *node.inputs[0].inputs]
        ):
            return True
        if any(x.is_constant and not np.isfinite(x.attr).all() for x in node.inputs):
            return True
    return False
