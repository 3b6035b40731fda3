"""The target: the density on the coordinates that chains move."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ppmh.distributions.transforms import Circular
from ppmh.graph import Array, Node, descendants, placeholder, substitute, toposort
from ppmh.graph.control import CALL
from ppmh.model.joint import Joint, Term, Unknown
from ppmh.target.dependencies import Dependents
from ppmh.target.recentring import Recentring
from ppmh.target.walls import Walls, find_walls


@dataclass(frozen=True, eq=False)
class Target(Joint):
    """A joint density after the passes of `build_target`. The chains' state is not part of it."""

    recentrings: Mapping[Node, Recentring] = field(default_factory=dict)  # by variable
    settings: Mapping[Node, Array] = field(default_factory=dict)  # for warm-up; first values
    untempered: Sequence[Node] = ()  # the terms' totals before tempering, if it is applied

    @cached_property
    def bits(self) -> dict[Node, int]:
        return {node: 1 << bit for bit, node in enumerate(self.coordinates)}

    @cached_property
    def _masks(self) -> dict[Node, int]:
        return dict(self.bits)

    def mask(self, nodes: Iterable[Node]) -> int:
        """Return one bit for each coordinate that any of these expressions depends on."""
        masks, result, nodes = self._masks, 0, list(nodes)
        for node in toposort(nodes, masks):
            if node not in masks:
                mask = 0
                for source in node.inputs[node.op is CALL :]:  # not on whether a call is needed
                    mask |= masks[source]
                masks[node] = mask
        for node in nodes:
            result |= masks[node]
        return result

    @cached_property
    def _terms(self) -> Dependents[Term]:
        return Dependents((term, self.mask([term.total])) for term in self.terms)

    def terms_of(self, coordinates: Iterable[Node]) -> list[Term]:
        """Return the terms that change with any of these coordinates."""
        return self._terms.of(self.mask(coordinates))

    @cached_property
    def walls(self) -> Walls | None:
        """The hard limits of the terms that need no black box."""
        terms = [term.elements for term in self.terms]
        hidden = descendants(toposort(terms), self.boxes) if self.boxes else ()
        walls = find_walls([term for term in terms if term not in hidden], self.coordinates)
        return walls if walls and walls.can_be_crossed(self.coordinates, self.settings) else None

    def angles(self, coordinates: Sequence[Node]) -> Array:
        """Return where a vector of these coordinates has those that wind round a circle."""
        flags = np.array([x in self._circular for x in coordinates])
        return np.flatnonzero(flags.repeat([x.size for x in coordinates]))

    @cached_property
    def _circular(self) -> set[Node]:
        return {u.coordinate for u in self.unknowns.values() if isinstance(u.transform, Circular)}

    def is_costly(self, coordinates: Iterable[Node]) -> bool:
        """Return whether moving these coordinates costs a call of a black box."""
        return bool(self.mask(self.boxes) & self.mask(coordinates))

    def inverse(self, unknown: Unknown) -> tuple[Node, Node]:
        """Return an input for an unknown's value, and its coordinate given that and the others."""
        own = placeholder(unknown.name, unknown.value.shape, unknown.value.dtype)
        free = self.rewritten(unknown.transform.forward_from(unknown.coordinate, own))
        if (recentring := self.recentrings.get(unknown.variable.node)) is None:
            return own, free
        (effect,) = substitute(recentring.plain_parts[:1], {recentring.plain: free})
        parts = [effect, *map(self.rewritten, recentring.plain_parts[1:])]
        return own, recentring.standardised(parts, *recentring.data)

    def parents_first(self, unknowns: Iterable[Unknown]) -> list[Unknown]:
        """Order unknowns so that each value needs only the coordinates before it, and its own."""
        return sorted(unknowns, key=lambda unknown: self.mask([unknown.value]).bit_count())
