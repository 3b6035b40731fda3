"""The sum of an array expression, with as much as possible added up in advance."""

import functools
from collections.abc import Iterator
from enum import Enum, auto

import numpy as np

from ppmh.graph import elementwise as ew
from ppmh.graph.data import BOOL, FLOAT, Array, Shape
from ppmh.graph.node import Node, as_node
from ppmh.graph.reductions import SUM
from ppmh.graph.rewrites.cost import cost
from ppmh.graph.rewrites.linear import EVERYWHERE, Bracket, Term, expand, is_moderate
from ppmh.graph.rewrites.rows import Rows, as_product, constant, origins
from ppmh.graph.rewrites.squares import sum_of_squares
from ppmh.graph.views import BROADCAST, broadcast_to, reshape

_SMALLEST = 6  # fewer elements are not worth a look
_DEEPEST = 6
_MOST_SEARCHES = 64  # each search for repeated rows may walk the whole graph
_MOST_FACTORS = 16
_SATISFIED_BY_SMALLER = {ew.less: 0, ew.less_equal: 0, ew.greater: 1, ew.greater_equal: 1}


def reduced_sum(x: Node) -> Node:
    """Return a scalar equal to `x.sum()` that is no dearer to evaluate and differentiate.

    An infinite sum stays the same infinity. A sum that is NaN because infinities meet, or because
    one element is NaN while a guard fails in another, may become infinite.
    """
    plain = x.sum()
    if x.size < _SMALLEST or x.dtype != FLOAT or x.resizable or x.is_constant:
        return plain
    candidates, reducer = [plain], _Reducer()
    with np.errstate(all="ignore"):
        # Merging rows can stop terms from sharing work, so only whole results are compared.
        for merging in _Merging:
            if merging is _Merging.REPEATS or merging in reducer.worth_trying:
                reducer.merging, reducer.searches = merging, 0
                candidates.append(reducer.total(Term(x), x.shape, 0))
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
        self._squares: dict[Node, list[tuple[Term, Node | None]]] = {}

    def total(self, term: Term, shape: Shape, depth: int) -> Node:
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

    def _sum(self, term: Term, depth: int) -> Node:
        """Return the sum of a term that has its core's shape."""
        core, weight, live = term
        if core.size < _SMALLEST or core.is_constant:
            return _plain_sum(term)
        if (product := as_product(core)) is not None:
            matrix, vector = product
            chosen = slice(None) if live.all() else _flat(live, core)
            return (constant(_flat(weight, core)[chosen] @ matrix[chosen]) * vector).sum()
        if depth < _DEEPEST and (opened := _opened(term)) is not None:
            return self.total(opened, opened.core.shape, depth + 1)
        if (square := _as_square(core)) is not None:
            return self._sum_squares(term, *square)
        return _plain_sum(self._merged(term))

    def _sum_squares(self, term: Term, residual: Node, factors: list[Node]) -> Node:
        outside, weight, scale = as_node(1.0), term.weight, as_node(1.0)
        for factor in factors:
            if factor.is_constant and factor.attr.all() and is_moderate(weight * factor.attr):
                weight = weight * factor.attr
            elif factor.size == 1:
                outside *= reshape(factor, ())
            else:
                scale *= factor
        if not is_moderate(weight) or (outside.is_constant and outside.attr != 1):
            return _plain_sum(self._merged(term))
        shape = term.core.shape
        inside = Term(broadcast_to(scale * ew.square(residual), shape), weight, term.live)
        tried = self._squares.setdefault(inside.core, [])
        for earlier, reduced in tried:  # noqa: B007
            if all(map(np.array_equal, earlier[1:], inside[1:])):
                break
        else:
            reduced = self._factorised(inside, broadcast_to(residual, shape), scale)
            tried.append((inside, reduced))
        return outside * (_plain_sum(self._merged(inside)) if reduced is None else reduced)

    def _factorised(self, term: Term, residual: Node, scale: Node) -> Node | None:
        weight = _flat(term.weight, residual)
        live = None if term.live.all() else np.flatnonzero(_flat(term.live, residual))
        weight = weight if live is None else weight[live]
        if len(weight) < _SMALLEST or weight.min() < 0 < weight.max() or not self._may_search():
            return None
        scales = None
        if scale.shape:
            scales = self.rows.pick(broadcast_to(scale, residual.shape), live)
        reduced = sum_of_squares(self.rows, self.rows.pick(residual, live), abs(weight), scales)
        return reduced if reduced is None or weight.min() >= 0 else -reduced

    def _may_search(self) -> bool:
        self.searches += 1
        return self.searches <= _MOST_SEARCHES

    def _merged(self, term: Term) -> Term:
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
        return term if members is None else Term(self.rows.pick(source, members), weight, live)

    def _holds(self, condition: Term) -> Node:
        """Return whether a condition is true wherever it is live."""
        core, _, live = condition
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


def _shrunk(term: Term, shape: Shape) -> Term:
    """Add up the weights of all the places to which each element of the core is broadcast."""
    core, weight, live = ew.compact(term.core), term.weight, term.live
    if core.shape == shape:
        return Term(core, weight, live)
    padded = (1,) * (len(shape) - core.ndim) + core.shape
    axes = tuple(axis for axis, length in enumerate(shape) if padded[axis] != length)
    weight = np.broadcast_to(np.where(live, weight, 0.0), shape).sum(axes).reshape(core.shape)
    return Term(core, weight, np.broadcast_to(live, shape).any(axes).reshape(core.shape))


def _plain_sum(term: Term) -> Node:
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


def _opened(term: Term) -> Term | None:
    """Return a term of the same sum over what the core rearranges or adds up."""
    core, weight, live = term
    if core.op is SUM:
        (source,) = core.inputs
        weight, live = (
            np.expand_dims(np.broadcast_to(values, core.shape), core.attr)
            for values in (weight, live)
        )
        return Term(source, weight, live) if source.size else None
    if (places := origins(core)) is not None and core.inputs[0].size <= 2 * core.size:
        source = core.inputs[0]
        weights = np.bincount(places, _flat(np.where(live, weight, 0.0), core), source.size)
        read = np.bincount(places, _flat(live, core), source.size) > 0
        return Term(source, weights.reshape(source.shape), read.reshape(source.shape))
    return None


def _factors(node: Node) -> list[Node]:
    """List nodes whose product is this one, up to broadcasting."""
    found: list[Node] = []
    stack = [(node, False)]
    while stack:
        node, inverted = stack.pop()
        opens = node.size > 1 and node.dtype == FLOAT and len(found) + len(stack) < _MOST_FACTORS
        if opens and node.op in (ew.multiply, ew.divide):
            stack += [
                (node.inputs[0], inverted),
                (node.inputs[1], inverted ^ (node.op is ew.divide)),
            ]
        elif opens and node.op is ew.negative:
            stack += [(as_node(-1.0), False), (node.inputs[0], inverted)]
        elif node.op is BROADCAST:
            stack.append((node.inputs[0], inverted))
        else:
            found.append(1 / node if inverted else node)
    return found


def _as_square(core: Node) -> tuple[Node, list[Node]] | None:
    """Return (residual, factors) if the core is the residual's square times the factors."""

    def promise(node: Node) -> tuple[bool, int, bool]:
        return not node.is_constant, node.size, node.op in (ew.add, ew.subtract)

    outer = _factors(core)
    repeated = [node for i, node in enumerate(outer) if any(node is other for other in outer[:i])]
    roots = [node.inputs[0] for node in outer if node.op is ew.square] + repeated
    root = max(roots, key=promise, default=None)
    if root is None or root.dtype != FLOAT or root.size == 1 or root.is_constant:
        return None
    for used in [root, root] if any(root is node for node in repeated) else [ew.square(root)]:
        del outer[[node is used for node in outer].index(True)]
    *inner, residual = sorted(_factors(root), key=promise)
    return residual, outer + [ew.square(ew.cast(factor, FLOAT)) for factor in inner]
