"""The sum of an array expression, with as much as possible added up in advance."""

import functools
from collections.abc import Iterator
from enum import Enum, auto

import numpy as np

from ppmh.graph import elementwise as ew
from ppmh.graph.data import BOOL, FLOAT, Array, Shape
from ppmh.graph.linalg import as_product
from ppmh.graph.node import Node, as_node
from ppmh.graph.reductions import SUM
from ppmh.graph.rewrites.factors import (
    Square,
    as_square,
    product,
    with_data_outside,
    without_positive_data,
)
from ppmh.graph.rewrites.linear import EVERYWHERE, Bracket, Summand, expand, is_moderate
from ppmh.graph.rewrites.rows import Rows, constant, origins
from ppmh.graph.rewrites.squares import sum_of_mixed_squares, sum_of_squares
from ppmh.graph.traverse import cost, substitute
from ppmh.graph.views import BROADCAST, RESHAPE, broadcast_to, reshape

_SMALLEST = 6  # fewer elements are not worth a look
_DEEPEST = 6
_MOST_SEARCHES = 64  # each search for repeated rows may walk the whole graph
_MOST_SCALAR_STEPS = 32
_SCALAR_STEPS = {ew.add, ew.subtract, ew.negative, ew.multiply, ew.divide, ew.guard, RESHAPE}
_SATISFIED_BY_SMALLER = {ew.less: 0, ew.less_equal: 0, ew.greater: 1, ew.greater_equal: 1}


def reduced_sum(x: Node) -> Node:
    """Return a scalar equal to `x.sum()` that is no dearer to evaluate and differentiate.

    An infinite sum stays the same infinity. A sum that is NaN because infinities meet, or because
    one element is NaN while a guard fails in another, may become infinite.
    """
    if x.dtype != FLOAT or x.resizable or x.is_constant:
        return x.sum()
    if x.size == 1:
        return substitute([x], _reduced_inner_sums(x))[0].sum()
    return _cheapest_sum(x)


def _reduced_inner_sums(scalar: Node) -> dict[Node, Node]:
    """Reduce the sums that a scalar's last few steps combine; map its other parts to themselves."""
    replacements: dict[Node, Node] = {}
    stack, opened = [scalar], set[Node]()
    while stack:
        node = stack.pop()
        if node in opened or node in replacements:
            continue
        if node.op in _SCALAR_STEPS and len(opened) < _MOST_SCALAR_STEPS:
            opened.add(node)
            stack += node.inputs
        elif node.op is SUM and node.dtype == FLOAT:
            replacements[node] = reshape(_cheapest_sum(node.inputs[0]), node.shape)
        else:
            replacements[node] = node
    return replacements


def _cheapest_sum(x: Node) -> Node:
    plain = x.sum()
    if x.size < _SMALLEST:
        return plain
    candidates, reducer = [plain], _Reducer()
    with np.errstate(all="ignore"):
        # Merging rows can stop terms from sharing work, so only whole results are compared.
        for merging in _Merging:
            if merging is _Merging.REPEATS or merging in reducer.worth_trying:
                reducer.merging, reducer.searches = merging, 0
                candidates.append(reducer.total(Summand(x), x.shape, 0))
    return min(candidates, key=cost)


class _Merging(Enum):
    REPEATS = auto()  # equal rows become one
    LIVE_REPEATS = auto()  # and rows that a constant condition turns off are dropped
    NONE = auto()


class _Reducer:
    def __init__(self) -> None:
        self.rows = Rows()
        self.merging, self.searches = _Merging.REPEATS, 0
        self.worth_trying: set[_Merging] = set()
        self._squares: dict[Node, list[tuple[Summand, Node | None]]] = {}

    def total(self, term: Summand, shape: Shape, depth: int) -> Node:
        """Return the sum of a term that is broadcast to this shape."""
        inner: dict[Bracket | None, list[Node]] = {}
        for bracket in reversed(expand(term)):
            parts = inner.pop(bracket, [])
            parts += [self._sum(_shrunk(part, shape), depth) for part in bracket.terms]
            parts.sort(key=lambda part: not part.is_constant)
            total = functools.reduce(ew.add, parts, as_node(0.0))
            valid = as_node(True)
            for condition in bracket.conditions:
                for clause in _clauses(condition.core):
                    valid &= self._holds(_shrunk(condition._replace(core=clause), shape))
            inner.setdefault(bracket.outer, []).append(bracket.factor * ew.guard(valid, total))
        return inner[None][0]

    def _sum(self, term: Summand, depth: int) -> Node:
        """Return the sum of a term that has its core's shape."""
        core, weight, live = term
        if core.size < _SMALLEST or core.is_constant:
            return _plain_sum(term)
        if (operands := as_product(core)) is not None:
            matrix, vector = operands
            chosen = slice(None) if live.all() else _flat(live, core)
            return (constant(_flat(weight, core)[chosen] @ matrix[chosen]) * vector).sum()
        if depth < _DEEPEST and (opened := _opened(term)) is not None:
            return self.total(opened, opened.core.shape, depth + 1)
        if (square := as_square(core)) is not None:
            return self._sum_squares(term, square)
        return _plain_sum(self._merged(term))

    def _sum_squares(self, term: Summand, square: Square) -> Node:
        outside, weight, varying = as_node(1.0), term.weight, []
        for factors, power in ((square.inner, 2), (square.outer, 1)):
            data = product([factor for factor in factors if factor.is_constant]).attr
            if not (is_moderate(data) and is_moderate(weight := weight * data**power)):
                return _plain_sum(self._merged(term))
            unknown = [factor for factor in factors if not factor.is_constant]
            outside *= reshape(product([f for f in unknown if f.size == 1]), ()) ** power
            varying.append(product([factor for factor in unknown if factor.size > 1]))
        inner, outer = varying
        residual = broadcast_to(square.residual, term.core.shape)
        inside = Summand(outer * ew.square(residual * inner), weight, term.live)
        tried = self._squares.setdefault(inside.core, [])
        same = [found for old, found in tried if all(map(np.array_equal, old[1:], inside[1:]))]
        if not same:
            same = [self._factorised(inside, residual, outer * ew.square(inner))]
            tried.append((inside, same[0]))
        return outside * (_plain_sum(self._merged(inside)) if same[0] is None else same[0])

    def _factorised(self, term: Summand, residual: Node, scale: Node) -> Node | None:
        weight = _flat(term.weight, residual)
        live = None if term.live.all() else np.flatnonzero(_flat(term.live, residual))
        weight = weight if live is None else weight[live]
        if len(weight) < _SMALLEST or weight.min() < 0 < weight.max() or not self._may_search():
            return None
        reduced, scales = None, None
        if scale.shape:
            scales = self.rows.pick(broadcast_to(scale, residual.shape), live)
        elif live is None:
            reduced = sum_of_mixed_squares(self.rows, residual, abs(weight).reshape(residual.shape))
        if reduced is None:
            reduced = sum_of_squares(self.rows, self.rows.pick(residual, live), abs(weight), scales)
        return reduced if reduced is None or weight.min() >= 0 else -reduced

    def _may_search(self) -> bool:
        self.searches += 1
        return self.searches <= _MOST_SEARCHES

    def _merged(self, term: Summand) -> Summand:
        """Return a term of the same sum with fewer rows, if there is one."""
        core, weight, live = term
        if self.merging is _Merging.NONE or core.size < _SMALLEST or not self._may_search():
            return term
        if not core.inputs:
            return term
        source, members = self.rows.pick(core), None
        if (groups := self.rows.groups(source)) is not None:
            self.worth_trying.add(_Merging.NONE)
            members = groups.members
            weight = groups.totals(_flat(np.where(live, weight, 0.0), core))
            live = groups.totals(_flat(live, core)) > 0
        if not live.all():
            self.worth_trying.add(_Merging.LIVE_REPEATS)
            if self.merging is _Merging.LIVE_REPEATS:
                if members is None:
                    weight, live = _flat(weight, core), _flat(live, core)
                members = np.flatnonzero(live) if members is None else members[live]
                weight, live = weight[live], EVERYWHERE
        return term if members is None else Summand(self.rows.pick(source, members), weight, live)

    def _holds(self, condition: Summand) -> Node:
        """Return whether a condition is true wherever it is live."""
        core, _, live = condition
        if core.op in (ew.greater, ew.greater_equal) and core.inputs[1] is as_node(0.0):
            parts = without_positive_data(core.inputs[0])
            if parts is not None and parts[1].size == 1:
                return reshape(core.op(parts[1], 0.0), ())
        if core.op in _SATISFIED_BY_SMALLER and core.size > 1:
            for side, (data, bound) in enumerate((core.inputs, core.inputs[::-1])):
                if data.is_constant and bound.size == 1:
                    values = _flat(data.attr, core)[_flat(live, core)]
                    worst = values.max() if side == _SATISFIED_BY_SMALLER[core.op] else values.min()
                    return reshape(core.op(*((bound, worst) if side else (worst, bound))), ())
        if not core.is_constant:
            core, _, live = self._merged(condition)
        return reshape((core | constant(~live)).all(), ())


def _flat(values: Array, node: Node) -> Array:
    return np.broadcast_to(values, node.shape).reshape(-1)


def _shrunk(term: Summand, shape: Shape) -> Summand:
    """Add up the weights of all the places to which each element of the core is broadcast."""
    core, weight, live = ew.compact(term.core), term.weight, term.live
    if core.shape == shape:
        return Summand(core, weight, live)
    padded = (1,) * (len(shape) - core.ndim) + core.shape
    axes = tuple(axis for axis, length in enumerate(shape) if padded[axis] != length)
    weight = np.broadcast_to(np.where(live, weight, 0.0), shape).sum(axes).reshape(core.shape)
    return Summand(core, weight, np.broadcast_to(live, shape).any(axes).reshape(core.shape))


def _plain_sum(term: Summand) -> Node:
    core, weight, live = term
    if not live.all():
        return ew.where(constant(live), constant(weight) * core, 0.0).sum()
    if np.all(weight == weight.flat[0]):
        return weight.flat[0] * ew.cast(core, FLOAT).sum()
    return (constant(weight) * core).sum()


def _clauses(condition: Node) -> Iterator[Node]:
    stack, seen = [condition], set()
    while stack:
        if (node := stack.pop()) not in seen:
            seen.add(node)
            if node.op is BROADCAST or (node.op is ew.bitwise_and and node.size > 1):
                stack.extend(node.inputs)
            else:
                yield ew.cast(node, BOOL)


def _opened(term: Summand) -> Summand | None:
    """Return a term of the same sum that `expand` can take further apart."""
    core, weight, live = term
    if (separated := with_data_outside(core)) is not None:
        return Summand(broadcast_to(separated, core.shape), weight, live)
    if core.op is SUM:
        (source,) = core.inputs
        weight, live = (
            np.expand_dims(np.broadcast_to(values, core.shape), core.attr)
            for values in (weight, live)
        )
        return Summand(source, weight, live) if source.size else None
    if (places := origins(core)) is not None and core.inputs[0].size <= 2 * core.size:
        source = core.inputs[0]
        weights = np.bincount(places, _flat(np.where(live, weight, 0.0), core), source.size)
        read = np.bincount(places, _flat(live, core), source.size) > 0
        return Summand(source, weights.reshape(source.shape), read.reshape(source.shape))
    return None
