"""Hard limits in a density, and an expression for how far a point lies beyond them.

The density itself is flat at -inf there. That expression has a slope, which shows the way back.
"""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ppmh import math as m
from ppmh.graph import BOOL, FLOAT, Array, Node, descendants, evaluate, toposort
from ppmh.graph import elementwise as ew
from ppmh.graph.indexing import CONCATENATE, GATHER
from ppmh.graph.reductions import SUM
from ppmh.graph.views import BROADCAST, RESHAPE, SLICE, TRANSPOSE

_FORBIDDING = -1000.0  # users often write a large penalty for -inf
_SPREADS = (1, 5, 30, 1e3, 1e9)
_REARRANGING = {BROADCAST, RESHAPE, SLICE, TRANSPOSE, GATHER}
_LOWER_SIDE = {ew.less: 0, ew.less_equal: 0, ew.greater: 1, ew.greater_equal: 1}

Distance = Node | None  # zero where nothing is wrong; None where the graph gives no measure


@dataclass(frozen=True)
class Walls:
    excess: Node  # the sum of the distances beyond all walls
    are_finite: bool  # whether some are only penalties, so that a chain can stand beyond them
    comparisons: set[Node]  # those that make the walls
    gaps: list[Node]  # the distances that those measure, from which `excess` is built

    def can_be_crossed(self, coordinates: Sequence[Node], settings: Mapping[Node, Array]) -> bool:
        """Look beyond them from near and far. Many of a family's checks hold wherever chains go."""
        rng = np.random.default_rng(0)
        for spread in _SPREADS:
            point = {x: spread * rng.normal(size=x.shape) for x in coordinates}
            for sign in (1, -1):
                given = {x: (sign * value).astype(x.dtype) for x, value in point.items()}
                if evaluate([self.excess], {**settings, **given})[0] > 0:
                    return True
        return False


def find_walls(terms: Sequence[Node], coordinates: Iterable[Node]) -> Walls | None:
    """Return the walls in these arrays of log-densities that moving the coordinates can meet."""
    order = toposort(terms)
    moving = descendants(order, (x for x in coordinates if x.dtype == FLOAT))
    if not any(node.op in _LOWER_SIDE for node in moving):
        return None
    reader = _Reader(moving)
    for node in order:
        if node in moving and node.inputs:
            reader.read(node)
    excess = _total(*(m.sum(x) for term in terms if (x := reader.beyond.get(term)) is not None))
    if excess is None:
        return None
    gaps = [node for node in toposort([excess]) if node in reader.gaps]
    return Walls(excess, reader.has_penalties, {reader.gaps[gap] for gap in gaps}, gaps)


def _total(*distances: Distance) -> Distance:
    known = [x for x in distances if x is not None]
    return functools.reduce(ew.add, known) if known else None


def _least(*distances: Distance) -> Distance:
    known = [x for x in distances if x is not None]
    return functools.reduce(ew.minimum, known) if known else None


def _condition(node: Node) -> Node | None:
    """Return the condition that a number stands for."""
    return node.inputs[0] if node.op is ew.CAST and node.inputs[0].dtype == BOOL else None


def _is_zero(node: Node) -> bool:
    return node.is_constant and not node.attr.any()


class _Reader:
    """Works out three kinds of distance for each node, from those of its inputs."""

    def __init__(self, moving: set[Node]) -> None:
        self.moving, self.has_penalties = moving, False
        self.to: dict[tuple[Node | None, bool], Distance] = {}  # a condition's being true or false
        self.to_positive: dict[Node, Distance] = {}  # from a probability of zero
        self.beyond: dict[Node, Distance] = {}  # from a log-density that is allowed
        self.gaps: dict[Node, Node] = {}  # those of `to` that belong to a comparison, and which

    def read(self, node: Node) -> None:
        if node.dtype == BOOL:
            for wanted in (False, True):
                if (distance := self._to(node, wanted)) is not None:
                    self.to[node, wanted] = gap = m.where(node if wanted else ~node, 0.0, distance)
                    if node.op in _LOWER_SIDE and node.inputs[0].dtype == FLOAT:
                        self.gaps[gap] = node
            return
        for known, distance in (
            (self.to_positive, self._to_positive(node)),
            (self.beyond, self._beyond(node)),
        ):
            if distance is not None:
                known[node] = m.broadcast_to(distance, node.shape)

    def _to(self, node: Node, wanted: bool) -> Distance:
        op, first, last = node.op, node.inputs[0], node.inputs[-1]
        if op in _LOWER_SIDE and first.dtype == FLOAT:
            return first - last if wanted != _LOWER_SIDE[op] else last - first
        if op is ew.invert:
            return self.to.get((first, not wanted))
        if op in (ew.bitwise_and, ew.bitwise_or):
            each = (self.to.get((x, wanted)) for x in node.inputs)
            return _total(*each) if wanted == (op is ew.bitwise_and) else _least(*each)
        if op is ew.greater and _is_zero(last):
            return self._to_any(first, wanted)
        if op in _REARRANGING and (inner := self.to.get((first, wanted))) is not None:
            return op.rebuild(node, (inner, *node.inputs[1:]))
        return None

    def _to_any(self, count: Node, wanted: bool) -> Distance:
        """`any` and `all` compare a count of conditions with zero."""
        total = count.inputs[0] if count.op is RESHAPE else count
        each = self.to.get((_condition(total.inputs[0]), wanted)) if total.op is SUM else None
        if each is None:
            return None
        return (m.min if wanted else m.sum)(each, total.attr).reshape(count.shape)

    def _to_positive(self, node: Node) -> Distance:
        if node.op is ew.CAST:
            return _total(self.to.get((node.inputs[0], True)), self.to_positive.get(node.inputs[0]))
        if node.op is ew.multiply:
            return _total(*map(self.to_positive.get, node.inputs))
        if node.op is ew.where and (zeros := list(map(_is_zero, node.inputs[1:]))).count(True) == 1:
            return self.to.get((node.inputs[0], zeros[1]))
        return None

    def _unless(self, condition: Node | None, wanted: bool, penalty: Node) -> Distance:
        """Return the distance to a condition's having that value, if the penalty forbids others."""
        if not (penalty.is_constant and (penalty.attr <= _FORBIDDING).all()):
            return None
        distance = self.to.get((condition, wanted))
        self.has_penalties |= distance is not None and np.isfinite(penalty.attr).any()
        return distance

    def _beyond(self, node: Node) -> Distance:
        op, inputs = node.op, node.inputs
        inner = [self.beyond.get(x) for x in inputs]
        if op is ew.guard:
            return _total(self.to.get((inputs[0], True)), inner[1])
        if op is ew.log:
            return self.to_positive.get(inputs[0])
        if op is ew.where:
            condition, x, y = inputs
            own = self._unless(condition, False, x), self._unless(condition, True, y)
            branches = [0.0 if each is None else each for each in inner[1:]]
            return _total(*own, None if _total(*inner) is None else m.where(condition, *branches))
        if op is ew.multiply:
            return _total(self._scaled(*inputs), self._scaled(*inputs[::-1]))
        if op is ew.subtract:
            return _total(inner[0], self._subtracted(inputs[1]))
        if op is ew.add or op is ew.CAST:
            return _total(*inner)
        if (op is SUM or op in _REARRANGING) and inner[0] is not None:
            return op.rebuild(node, (inner[0], *inputs[1:]))
        if op is CONCATENATE and any(x is not None for x in inner):
            pairs = zip(inner, inputs, strict=True)
            parts = (m.as_node(np.zeros(x.shape)) if own is None else own for own, x in pairs)
            return op.rebuild(node, tuple(parts))
        return None

    def _scaled(self, x: Node, factor: Node) -> Distance:
        if factor in self.moving:
            return None
        if factor.is_constant and (factor.attr <= 0).any():
            return self._unless(_condition(x), False, factor)
        return self.beyond.get(x)

    def _subtracted(self, x: Node) -> Distance:
        pairs = (x.inputs, x.inputs[::-1]) if x.op is ew.multiply else ()
        return _total(*(self._unless(_condition(a), False, -b) for a, b in pairs if b.is_constant))
