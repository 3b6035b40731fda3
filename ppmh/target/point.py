"""A chain's place in the target, as expressions. It knows which values a move leaves valid."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ppmh import math as m
from ppmh.graph import Node, Noise, as_node, loop
from ppmh.graph.control import KEY, LIVE
from ppmh.graph.node import INPUT
from ppmh.graph.traverse import substitute_into
from ppmh.target.state import StateLayout
from ppmh.target.target import Target

_NOTHING: dict[Node, Node] = {}


class _Overlay(dict[Node, Node]):
    """A point's own values, over a base that it shares with the points it came from.

    A base value counts only if it depends on none of the `stale` coordinates. A move thus costs
    what it changes, however large the rest of the model is.
    """

    def __init__(self, target: Target, own: Mapping[Node, Node], base: dict, stale: int) -> None:
        super().__init__(own)
        self.target, self.base, self.stale = target, base, stale

    def __contains__(self, node: Any) -> bool:
        if super().__contains__(node):
            return True
        if node not in self.base:
            return False
        if self.stale and node.op is not INPUT and self.target.mask([node]) & self.stale:
            return False
        self[node] = self.base[node]
        return True


class Point:
    """`point[expression]` is the expression's value here; each is built once.

    `known` maps the coordinates, the per-chain settings, and any cached expressions whose values
    are at hand. A black box's value is part of the state: it is never computed twice.
    """

    def __init__(
        self, layout: StateLayout, known: Mapping[Node, Node], base: dict = _NOTHING, stale: int = 0
    ) -> None:
        self.layout, self.target, self._base, self._stale = layout, layout.target, base, stale
        self._memo = _Overlay(self.target, known, base, stale) if base else dict(known)

    def __getitem__(self, expression: Node) -> Node:
        return substitute_into([expression], self._memo)[0]

    @functools.cached_property
    def log_density(self) -> Node:
        """The log-density of the coordinates, Jacobians included."""
        return sum((self[term.total] for term in self.target.terms), as_node(0.0))

    def log_ratio(self, other: Point) -> Node:
        """Return this log-density less the other's, from the terms that differ."""
        terms = self.target.terms_of(self.moved_from(other))
        return sum((self[term.total] - other[term.total] for term in terms), as_node(0.0))

    def moved_from(self, other: Point) -> list[Node]:
        """Return the coordinates in which two points differ."""
        bits = self.target.bits
        return [x for x in self._may_differ(other) if x in bits and self[x] is not other[x]]

    def _may_differ(self, other: Point) -> list[Node]:
        """Return the parts of the state that two points do not both take from one base."""
        bases = [] if self._base is other._base else [*self._base, *other._base]
        return list(dict.fromkeys([*self._held(), *other._held(), *bases]))

    def _held(self, changed: int = 0) -> dict[Node, Node]:
        """Return the state that is at hand and does not depend on the changed coordinates."""
        target, layout = self.target, self.layout
        return {
            node: value
            for node, value in self._memo.items()
            if node in target.bits
            or node in layout.settings.per_chain
            or (node in layout.cached and not (changed and target.mask([node]) & changed))
        }

    def rebased(self) -> Point:
        """Return the same point, from which moves cost only what they change."""
        base = dict(self._base)
        for node in self.layout.dependents.of(self._stale):
            base.pop(node, None)
        base |= self._held()
        return Point(self.layout, {LIVE: as_node(True)}, base)

    def moved(
        self, changes: Mapping[Node, Any], noise: Noise | None = None, live: Any = True
    ) -> Point:
        """Return the point with new coordinates. Black boxes are called only where `live`."""
        new = {
            node: m.broadcast_to(m.cast(x, node.dtype), node.shape) for node, x in changes.items()
        }
        changed = self.target.mask(new)
        key = {} if noise is None else {KEY: noise.key()}
        known = self._held(changed) | new | key | {LIVE: as_node(live)}
        return Point(self.layout, known, self._base, self._stale | changed)

    def given(self, values: Mapping[Node, Node]) -> Point:
        """Return the same point with these values for some settings or expressions."""
        return Point(self.layout, {**self._memo, **values}, self._base, self._stale)

    def within(self, layout: StateLayout) -> Point:
        """Return the same point under a layout that differs only in its target's terms."""
        return Point(layout, self._memo, self._base, self._stale)

    def choose(self, accepted: Node, other: Point) -> Point:
        """Return this point in the chains that accepted it, and the other elsewhere."""
        for box in self.layout.boxes:
            self[box]
        known = {LIVE: as_node(True)}
        for node in self._may_differ(other):
            if node.op is INPUT or (node in self._memo and node in other._memo):
                ours, theirs = self[node], other[node]
                known[node] = ours if ours is theirs else m.where(accepted, ours, theirs)
        base = self._base if self._base is other._base else _NOTHING
        return Point(self.layout, known, base, self._stale | other._stale)

    def repeat(
        self,
        count: Any,
        extras: Sequence[Any],
        step: Callable[[Node, Point, list[Node]], tuple[Point, Sequence[Any]]],
        moving: Sequence[Node] | None = None,
    ) -> tuple[Point, list[Node]]:
        """Apply `step(index, point, extras) -> (point, extras)` `count` times.

        With `moving`, the only coordinates that change, cached values that depend on them are
        dropped, where they would otherwise be brought up to date after every pass.
        """
        target, layout = self.target, self.layout
        changed = target.mask(moving or ())
        changing = [*target.coordinates, *layout.cached] if moving is None else moving
        keys = list(dict.fromkeys([*changing, *layout.settings.per_chain, *layout.boxes]))
        outer = {LIVE: as_node(True)} | self._held(changed)

        def at(values: list[Node]) -> Point:
            known = outer | dict(zip(keys, values, strict=False))
            return Point(layout, known, self._base, self._stale | changed)

        def body(index: Node, values: list[Node]) -> list[Any]:
            point, results = step(index, at(values), values[len(keys) :])
            return [*(point[key] for key in keys), *results]

        values = loop(count, [*(self[key] for key in keys), *extras], body)
        return at(values), values[len(keys) :]
