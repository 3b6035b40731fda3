"""Finds, from the graph, the variables that have a funnel and the map that undoes each."""

from collections import defaultdict
from functools import cached_property

import numpy as np

from ppmh.distributions import Mixture, Normal
from ppmh.graph import FLOAT, Node, as_node, inputs_of, toposort
from ppmh.graph import elementwise as ew
from ppmh.graph.control import CALL
from ppmh.graph.indexing import GATHER
from ppmh.graph.linalg import MATMUL
from ppmh.graph.reductions import CUMSUM
from ppmh.graph.views import RESHAPE, TRANSPOSE, View, broadcast_to
from ppmh.model.joint import Joint, Role, Unknown
from ppmh.target.recentring.base import Recentring
from ppmh.target.recentring.correlated import CentredVectors, MultipliedVectors
from ppmh.target.recentring.curved import Curved
from ppmh.target.recentring.families import bounded_map
from ppmh.target.recentring.independent import Independent, Rotated
from ppmh.target.recentring.series import Series

_MOST_MATRIX_WORK = 10**9  # products per evaluation; beyond it a map costs more than it saves
_LONGEST_LINK = 16  # operations followed from a variable, which keeps long sums linear in time
_ROTATED_SIZES = range(2, 1001)
_TOO_LARGE_FOR_THE_METRIC = 257  # which undoes fixed correlations of fewer elements by itself


class _Finder:
    """Variables are mapped in order. A map may use no variable that is still `waiting`."""

    def __init__(self, joint: Joint, unknowns: list[Unknown]) -> None:
        self.joint = joint
        self.users: dict[Node, list[Node]] = defaultdict(list)
        self.priors = {term.name: term.elements for term in joint.terms if term.role is Role.PRIOR}
        for node in toposort(term.elements for term in joint.terms):
            for source in node.inputs:
                self.users[source].append(node)
        candidates = [*filter(_may_have_funnel, unknowns)]
        for unknown in candidates:
            if unknown.value is (x := unknown.coordinate):
                own = set(toposort([self.priors[unknown.name]], {x, *unknown.dist.nodes()}))
                self.users[x] = [user for user in self.users[x] if user not in own]
        self.waiting = {u.coordinate for u in candidates if not self._is_fixed_effect(u)}
        self.mapped: set[Node] = set()

    def _usable(self, *nodes: Node) -> bool:
        return not any(node in self.waiting or node.op is CALL for node in toposort(nodes))

    def _only_user(self, node: Node) -> Node | None:
        return self.users[node][0] if len(self.users[node]) == 1 else None

    def _is_fixed_effect(self, unknown: Unknown) -> bool:
        """Whether no unknown sets the variable's scale. Maps of earlier variables may use it."""
        node, prior = unknown.coordinate, unknown.dist.location_scale()
        if prior is None or not all(part.is_constant for part in prior):
            return False
        for _ in range(_LONGEST_LINK):
            if (user := self._only_user(node)) is None:
                break
            if user.op in (ew.multiply, MATMUL) and not any(x.is_constant for x in user.inputs):
                return False
            node = user
        return unknown.coordinate.size < _TOO_LARGE_FOR_THE_METRIC

    def _affine_effect(self, x: Node) -> tuple[Node, Node, Node | None]:
        """Follow x through its only uses, as long as they shift or scale it element by element.

        Return the shift and the gain, and the next use if it takes x just as they leave it.
        """
        shift, gain, node, exact = as_node(0.0), as_node(1.0), x, True
        views: list[Node] | None = []  # those since x, as long as they only permute it
        for _ in range(_LONGEST_LINK):
            if (user := self._only_user(node)) is None:
                break
            if isinstance(user.op, View) or user.op is GATHER:
                permutes = views is not None and user.op in (RESHAPE, TRANSPOSE)
                views, exact = [*(views or ()), user] if permutes else None, False
            elif user.op is ew.add or user.op is ew.multiply:
                other = user.inputs[user.inputs[0] is node]
                views = views if user.shape == node.shape else None
                whole = self._at_source(other, views)
                exact &= whole is not None and views is not None
                if user.op is ew.add:
                    shift += self._scalar_summands(other) if whole is None else whole
                elif whole is None:
                    break
                else:
                    gain *= whole
                    shift = shift if shift is as_node(0.0) else shift * whole
            else:
                return shift, gain, user if exact else None
            node = user
        return shift, gain, None

    def _at_source(self, other: Node, views: list[Node] | None) -> Node | None:
        """Return an operand in the layout from before the views, if a map may use it so."""
        if (views is None and other.shape) or not self._usable(other):
            return None
        for view in reversed(views or []) if other.shape else ():
            other = as_node(view.op.pullback(view, broadcast_to(other, view.shape), 0))
        return other

    def _scalar_summands(self, total: Node) -> Node:
        """Return the intercept in a sum, unless another map may already allow for it."""
        found, stack = as_node(0.0), [total]
        if any(node in self.mapped for node in toposort(stack)):
            return found
        for _ in range(_LONGEST_LINK):
            if not stack:
                break
            if (node := stack.pop()).op is ew.add:
                stack += node.inputs
            elif not node.shape and self._usable(node):
                found += node
        return found

    def _linked(self, found: Recentring, source: Node) -> Recentring:
        """Give a map the shift and gain that follow `source`, the model's node for its effect."""
        found.shift, found.gain = (
            found.arranged(broadcast_to(part, source.shape)) if part.shape else part
            for part in self._affine_effect(source)[:2]
        )
        return found

    def _multiplied(self, unknown: Unknown, loc: Node, scale: Node) -> Recentring | None:
        """Recognise `matrix @ x` for standard x and an unknown matrix."""
        if not (loc.is_constant and scale.is_constant and not scale.shape) or loc.attr.any():
            return None
        views, node = [], unknown.coordinate
        while (user := self._only_user(node)) is not None and user.op in (RESHAPE, TRANSPOSE):
            views.append(node := user)
        if user is None or user.op is not MATMUL or user.ndim != 2:
            return None
        matrix = user.inputs[user.inputs[0] is node]
        work = user.size * user.inputs[0].shape[1] ** 2
        if matrix.is_constant or not self._usable(matrix) or work > _MOST_MATRIX_WORK:
            return None
        # Rows that move one by one would each change the whole map.
        used, unknowns = set(inputs_of([matrix])), self.joint.unknowns.values()
        by_rows = (x for x in unknowns if x.value.dtype != FLOAT or isinstance(x.dist, Mixture))
        if any(x.coordinate in used for x in by_rows):
            return None
        return self._linked(MultipliedVectors(self.joint, unknown, float(scale), views, user), user)

    def _rotated(self, unknown: Unknown, loc: Node, scale: Node) -> Recentring | None:
        """Recognise `matrix @ x` for spherical normal x, a known matrix and an unknown scale."""
        x, factor = unknown.coordinate, as_node(1.0)
        if not isinstance(unknown.dist, Normal) or scale.shape or x.shape != (x.size,):
            return None
        node, matrix = x, None
        while (user := self._only_user(node)) is not None:
            other = user.inputs[user.inputs[0] is node] if len(user.inputs) == 2 else node
            if user.op is ew.multiply and not other.shape and self._usable(other):
                factor *= other
            elif user.op is MATMUL and matrix is None and other.is_constant and other.ndim == 2:
                matrix = other.attr if other is user.inputs[0] else other.attr.T
            elif user.op is not RESHAPE:
                break
            node = user
        if matrix is None or matrix.shape[1] != x.size or x.size not in _ROTATED_SIZES:
            return None
        known = scale.is_constant and factor.is_constant
        if (known and x.size < _TOO_LARGE_FOR_THE_METRIC) or not np.isfinite(matrix).all():
            return None
        found = Rotated(unknown, loc, scale, matrix / (np.abs(matrix).max() or 1.0))
        found.gain = factor
        return found

    def _scalar_family(self, unknown: Unknown, loc: Node, scale: Node) -> Recentring | None:
        x = unknown.coordinate
        if (rotated := self._rotated(unknown, loc, scale)) is not None:
            return rotated
        shift, factor, following = self._affine_effect(x)
        known = loc.is_constant and scale.is_constant and factor.is_constant
        if following is not None and following.op is CUMSUM:
            parts = [1.0, shift + factor * loc, factor * scale, loc, scale]
            if known and self._affine_effect(following)[1].is_constant:
                return None
            return self._linked(Series(self.joint, unknown, parts, following), following)
        if known:
            return self._multiplied(unknown, loc, scale)
        return self._linked(Independent(unknown, loc, scale), x)

    @cached_property
    def _noise_by_input(self) -> dict[Node, set[Node | None]]:
        """The noise scale of each likelihood whose location a coordinate affects; else None."""
        joint, noise = self.joint, defaultdict(set)
        for variable in joint.model.variables.values():
            if variable.observed is not None:
                dist = variable.dist.map(joint.resolve)
                location, scale = dist.location_scale() or (None, None)
                located = set(inputs_of([] if location is None else [location]))
                for node in inputs_of(dist.nodes()):
                    noise[node].add(scale if node in located else None)
        return noise

    def _data_weight(self, x: Node) -> Node:
        """Return the data's precision, if all the data on x has one unknown noise level."""
        scales = self._noise_by_input[x]
        scale = next(iter(scales)) if len(scales) == 1 else None
        if scale is None or scale.shape or scale.is_constant or not self._usable(scale):
            return as_node(1.0)
        return ew.square(1 / scale)

    @cached_property
    def noise_levels(self) -> set[Node]:
        """The coordinates that alone set the one scale of some data, which cuts off their tails."""
        scales = set().union(*self._noise_by_input.values())
        sources = (inputs_of([x]) for x in scales if x is not None and not x.shape)
        return {inputs[0] for inputs in sources if len(inputs) == 1}

    def _map_by_family(self, unknown: Unknown) -> Recentring | None:
        dist, x = unknown.dist, unknown.coordinate
        if (scalar := dist.location_scale()) is not None:
            return self._scalar_family(unknown, *scalar)
        if (series := dist.markov_steps()) is not None:
            return self._linked(Series(self.joint, unknown, [*series, 0.0, 1.0], x), x)
        if (vector := dist.location_factor()) and x.size * x.shape[-1] ** 2 <= _MOST_MATRIX_WORK:
            return self._linked(CentredVectors(self.joint, unknown, *vector), x)
        noise = self._noise_by_input[x]
        return bounded_map(unknown, counted=not noise or None in noise)

    def may_go_first(self, unknown: Unknown) -> bool:
        dist = unknown.dist
        is_bounded = unknown.value is not unknown.coordinate and dist.location_scale() is None
        return is_bounded and self._usable(*dist.nodes())

    def map_for(self, unknown: Unknown) -> Recentring | None:
        x = unknown.coordinate
        ready = x in self.waiting and self._usable(*unknown.dist.nodes())
        if (found := self._map_by_family(unknown) if ready else None) is not None:
            if found.weighted:
                found.weight = self._data_weight(x)
            self.mapped.add(x)
        self.waiting.discard(x)
        return found


def _may_have_funnel(unknown: Unknown) -> bool:
    dist = unknown.dist
    if unknown.variable.has_own_transform or not unknown.coordinate.size:
        return False
    if (prior := dist.location_scale()) is not None:
        return bool(unknown.coordinate.shape) or not all(part.is_constant for part in prior)
    if (vector := dist.location_factor()) is not None:
        return not vector[1].is_constant
    return dist.markov_steps() is not None or bounded_map(unknown) is not None


def find_recentrings(joint: Joint, unknowns: list[Unknown]) -> dict[Node, Recentring]:
    """Return a map for each of these variables whose prior or effect has unknown parameters."""
    finder = _Finder(joint, unknowns)
    # Bounded variables go first where they can, since they may scale those declared before them.
    maps = {x.variable.node: finder.map_for(x) for x in unknowns if finder.may_go_first(x)}
    maps |= {x.variable.node: finder.map_for(x) for x in unknowns if x.variable.node not in maps}
    found = {node: each for node, each in maps.items() if each is not None}
    parents = set(inputs_of(x for each in found.values() for x in (*each.parts[1:], *each.link)))
    for node, each in list(found.items()):
        if isinstance(each, Curved) and all(x.is_constant for x in each.parts[1:]):
            if each.plain in parents:
                # Seen through other maps, data is nothing like the family's own. The prior's
                # quantiles serve better: they also suit a plateau that reaches the prior's wall.
                each.learns = False
            elif each.plain in finder.noise_levels:
                del found[node]
    return found
