"""Coordinates for hierarchical variables in which weak and strong data both leave no funnel.

Say x has a prior with location `loc` and scale `scale`, and the rest of the model sees it as
`effect = shift + factor x`. A centred model has an unknown scale, and a non-centred one an
unknown factor. If the data's log-density in each effect is about `pull e - precision e² / 2`,
then x given all else is normal with a known mean and spread, and its standardised value is the
coordinate (after Kleppe, 2019, "Dynamically rescaled Hamiltonian Monte Carlo"). Warm-up learns
`precision` and `pull` per element. Any values of them leave the posterior exact.
"""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING, Any

import numpy as np

from ppmh import math as m
from ppmh.graph import Node, as_node, inputs_of, placeholder, toposort
from ppmh.graph import elementwise as ew
from ppmh.graph.control import CALL
from ppmh.graph.indexing import GATHER
from ppmh.graph.traverse import substitute_into
from ppmh.graph.views import View

if TYPE_CHECKING:
    from ppmh.model.target import Target, Unknown


def conditional(loc: Any, scale: Any, shift: Any, factor: Any, precision: Any, pull: Any) -> Any:
    """Return the mean of x given all else, and its standard deviation as a share of `scale`."""
    reach = scale * factor
    share = 1 / np.sqrt(1 + precision * reach**2)
    return loc + (scale * reach) * share**2 * (pull - precision * (shift + factor * loc)), share


class Recentring:
    """The map from one variable's coordinate to its unconstrained value."""

    def __init__(self, target: Target, unknown: Unknown, parts: list[Node]) -> None:
        self.unknown = unknown
        self.parts = parts  # loc, scale, shift and factor
        self.plain = unknown.coordinate  # the unconstrained value, before `install`
        self.plain_parts = parts
        self.precision = target.setting(np.zeros(self.plain.shape))
        self.pull = target.setting(np.zeros(self.plain.shape))

    def install(self, stage: dict[Node, Node]) -> Node:
        """Give the variable its new coordinate in `stage`, and return the log-Jacobian."""
        self.parts = substitute_into(self.parts, stage)
        coordinate = self.unknown.coordinate = placeholder(self.unknown.name, self.plain.shape)
        mean, self.spread = self.moments(self.parts, self.precision, self.pull)
        stage[self.plain] = mean + self.spread * coordinate
        return m.log(self.spread)

    @staticmethod
    def moments(parts: Any, precision: Any, pull: Any) -> tuple[Any, Any]:
        """Return the mean and standard deviation of x given all else."""
        mean, share = conditional(*parts, precision, pull)
        return mean, parts[1] * share


def _effect(x: Node, users: dict[Node, list[Node]], unsafe: set[Node]) -> tuple[Node, Node]:
    """Follow x through its only uses, as long as they shift or scale it element by element."""
    shift, factor, node, shape = as_node(0.0), as_node(1.0), x, x.shape
    while len(users[node]) == 1:
        (user,) = users[node]
        if isinstance(user.op, View) or user.op is GATHER:
            shape = ()  # elements have moved, so only a scalar still matches them
        elif user.op in (ew.add, ew.multiply):
            other = user.inputs[user.inputs[0] is node]
            fits = not other.shape or (shape == user.shape == x.shape)
            if not fits or any(n in unsafe or n.op is CALL for n in toposort([other])):
                break
            shift = (
                user.op(shift, other) if user.op is ew.add or shift is not as_node(0.0) else shift
            )
            factor = factor * other if user.op is ew.multiply else factor
        else:
            break
        node = user
    return shift, factor


def find_recentrings(target: Target, unknowns: list[Unknown]) -> list[Recentring]:
    """Return a map for each of these variables whose effect has an unknown scale."""
    priors = {u: u.dist.location_scale() for u in unknowns if not u.variable.has_own_transform}
    priors = {u: prior for u, prior in priors.items() if prior is not None}
    own = {term.name: term for term in target.terms if term.role == "prior"}
    own_nodes = {
        u: set(toposort([own[u.name].elements], {u.value, *u.dist.nodes()})) for u in priors
    }
    everything = toposort(term.elements for term in target.terms)
    users: dict[Node, list[Node]] = defaultdict(list)
    for node in everything:
        for source in node.inputs:
            users[source].append(node)

    # A map may use the values of variables that are mapped before it, or not at all.
    later = {u.coordinate for u in priors if u.coordinate.shape or inputs_of(priors[u][1:])}
    found = []
    for unknown, (loc, scale) in priors.items():
        x = unknown.coordinate
        if x not in later:
            continue
        if unknown.value is x:
            users[x] = [user for user in users[x] if user not in own_nodes[unknown]]
        shift, factor = _effect(x, users, later)
        later.remove(x)
        opaque = any(node.op is CALL for node in toposort([loc, scale]))
        if not opaque and not (scale.is_constant and factor.is_constant):
            found.append(Recentring(target, unknown, [loc, scale, shift, factor]))
    return found
