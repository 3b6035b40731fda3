"""A chain's place in the target, as expressions. It knows which values a move leaves valid."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ppmh import math as m
from ppmh.graph import Node, Noise, as_node, loop
from ppmh.graph.traverse import substitute_into
from ppmh.model.target import KEY, LIVE, Target


class Point:
    """`point[expression]` is the expression's value here; each is built once.

    `known` maps the coordinates and memories, and any black boxes and cached expressions whose
    values are at hand. A black box's value is part of the state: it is never computed twice.
    """

    def __init__(self, target: Target, known: Mapping[Node, Node]) -> None:
        self.target = target
        self._memo = dict(known)

    def __getitem__(self, expression: Node) -> Node:
        return substitute_into([expression], self._memo)[0]

    @property
    def log_density(self) -> Node:
        """The log-density of the coordinates, Jacobians included."""
        return sum((self[term.total] for term in self.target.terms), as_node(0.0))

    def log_ratio(self, other: Point) -> Node:
        """Return this log-density less the other's, from the terms that differ."""
        target = self.target
        moved = [x for x in target.coordinates if self[x] is not other[x]]
        changes = (self[term.total] - other[term.total] for term in target.terms_of(moved))
        return sum(changes, as_node(0.0))

    def _held(self, changed: int = 0) -> dict[Node, Node]:
        """Return what is at hand and does not depend on the changed coordinates."""
        target = self.target
        held = {node: self[node] for node in (*target.coordinates, *target.memories)}
        for node in (*target.boxes, *target.cached):
            if node in self._memo and not (changed and target.mask([node]) & changed):
                held[node] = self._memo[node]
        return held

    def moved(
        self, changes: Mapping[Node, Any], noise: Noise | None = None, live: Any = True
    ) -> Point:
        """Return the point with new coordinates. Black boxes are called only where `live`."""
        new = {
            node: m.broadcast_to(m.cast(x, node.dtype), node.shape) for node, x in changes.items()
        }
        held = self._held(self.target.mask(new))
        key = {} if noise is None else {KEY: noise.key()}
        return Point(self.target, held | new | key | {LIVE: as_node(live)})

    def given(self, values: Mapping[Node, Node]) -> Point:
        """Return the same point with these values for some memories or expressions."""
        return Point(self.target, self._memo | dict(values))

    def choose(self, accepted: Node, other: Point) -> Point:
        """Return this point in the chains that accepted it, and the other elsewhere."""
        for box in self.target.boxes:
            self[box]
        ours, theirs = self._held(), other._held()
        known = {x: m.where(accepted, ours[x], theirs[x]) for x in ours if x in theirs}
        return Point(self.target, {LIVE: as_node(True)} | known)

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
        target = self.target
        stale = target.mask(moving or ())
        cached = [node for node in target.cached if moving is None]
        keys = list(dict.fromkeys([*target.coordinates, *target.memories, *target.boxes, *cached]))
        outer = {LIVE: as_node(True)} | self._held(stale)

        def body(index: Node, values: list[Node]) -> list[Any]:
            point = Point(target, outer | dict(zip(keys, values, strict=False)))
            point, results = step(index, point, values[len(keys) :])
            return [*(point[key] for key in keys), *results]

        values = loop(count, [*(self[key] for key in keys), *extras], body)
        return Point(target, outer | dict(zip(keys, values, strict=False))), values[len(keys) :]
