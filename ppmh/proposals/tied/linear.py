"""The sums of discrete elements in a density, and the conditions that it sets on them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppmh.graph import BOOL, FLOAT, Node, descendants, toposort
from ppmh.graph import elementwise as ew
from ppmh.graph.indexing import CONCATENATE, GATHER, SCATTER_ADD
from ppmh.graph.linalg import MATMUL
from ppmh.graph.patterns import Pattern, TooDense
from ppmh.graph.reductions import CUMSUM, SUM
from ppmh.graph.views import BROADCAST, RESHAPE, View
from ppmh.proposals.elementwise.dependence import as_guard

_ENTRIES_PER_ELEMENT, _FREE_ENTRIES = 32, 100_000
_SIDES = {  # each comparison, by the signs that it allows its first input less its second
    ew.less: {-1},
    ew.less_equal: {-1, 0},
    ew.equal: {0},
    ew.not_equal: {-1, 1},
    ew.greater_equal: {0, 1},
    ew.greater: {1},
}


@dataclass(frozen=True)
class Condition:
    """The elements of `difference` must have one of these `signs`, or the density is zero."""

    difference: Node
    signs: frozenset[int]


class Sums:
    """The expressions that are linear in a vector, with known coefficients.

    `matrices` has the coefficients of each, with a row per element. A comparison has those of
    the difference of its sides. The `exact` ones involve whole numbers only, so nothing rounds.
    """

    def __init__(self, outputs: Sequence[Node], vector: Node) -> None:
        from scipy import sparse

        self.order = toposort(outputs)
        self.changing = descendants(self.order, [vector])
        self.matrices: dict[Node, Any] = {vector: sparse.eye_array(vector.size, format="csr")}
        self.exact = {vector}
        self._most = _ENTRIES_PER_ELEMENT * max(x.size for x in self.order) + _FREE_ENTRIES
        for node in self.order:
            self._add(node)

    def _add(self, node: Node) -> None:
        moving = {i: x for i, x in enumerate(node.inputs) if x in self.changing}
        if not moving or not all(x in self.matrices and x.dtype != BOOL for x in moving.values()):
            return
        patterns = {i: Pattern(self.matrices[x], self._most) for i, x in moving.items()}
        try:
            matrix = _coefficients(node, patterns) if node.size else None
        except TooDense:
            return
        if matrix is not None:
            self.matrices[node] = matrix.tocsr()
            known = (x in self.exact if x in self.changing else _is_whole(x) for x in node.inputs)
            if all(known) and node.op is not ew.divide:
                self.exact.add(node)

    def uses(self, outputs: Sequence[Node]) -> Iterator[tuple[Any, bool]]:
        """Yield the largest sums in these outputs, each with whether one value of it stands out."""
        for node in toposort(outputs):
            if node in self.matrices:
                if node.op in _SIDES:
                    yield self.matrices[node], node.op in (ew.equal, ew.not_equal)
                continue
            for source in node.inputs:
                if source in self.matrices and source.op not in _SIDES:
                    yield self.matrices[source], node.op in (ew.square, ew.absolute)

    def only_sums(self, output: Node, wider_than: int = 1) -> bool:
        """Return whether elements reach an output only in sums of more than so many of them."""
        return all(np.diff(x.indptr).max() > wider_than for x, _ in self.uses([output]))

    def conditions(self, terms: Sequence[Node]) -> list[tuple[Condition, Any]]:
        """Return the linear conditions that these terms certainly set, with their coefficients."""
        signs: dict[Node, frozenset[int]] = {}
        for each in _required(terms, self.changing):
            signs[each.difference] = each.signs & signs.get(each.difference, each.signs)
        found = []
        for difference, allowed in signs.items():
            for node in toposort([difference], self.changing):
                if node not in self.changing and not self.changing.isdisjoint(node.inputs):
                    self._add(node)
                    self.changing.add(node)
            if difference in self.matrices and difference.dtype != BOOL:
                found.append((Condition(difference, allowed), self.matrices[difference]))
        return found


def _is_whole(node: Node) -> bool:
    return node.dtype != FLOAT or (node.is_constant and bool((node.attr % 1 == 0).all()))


def _coefficients(node: Node, patterns: dict[int, Pattern]) -> Any:
    """Patterns are carried by adding up rows, so rows of coefficients pass through them too."""
    from scipy import sparse

    op, inputs, position = node.op, node.inputs, min(patterns)
    others = [x for i, x in enumerate(inputs) if i not in patterns]
    is_scaled = len(patterns) == 1 and all(x.is_constant for x in others)

    def spread(i: int) -> Any:
        return patterns[i].spread(inputs[i].shape, node.shape).rows

    if op is ew.subtract or op in _SIDES:
        parts = [-spread(i) if i else spread(i) for i in patterns]
        return sum(parts[1:], parts[0])
    if op is ew.negative:
        return -spread(0)
    if is_scaled and (op is ew.multiply or (op is ew.divide and position == 0)):
        with np.errstate(all="ignore"):
            factor = others[0].attr if op is ew.multiply else 1 / others[0].attr
        column = np.broadcast_to(factor, node.shape).reshape(-1, 1).astype(FLOAT)
        return spread(position).multiply(column) if np.isfinite(column).all() else None
    if op is MATMUL and is_scaled and node.ndim == 2:
        known = others[0].attr.astype(FLOAT)
        same = sparse.eye_array(node.shape[position])
        patterns[position].require_room(np.count_nonzero(known) * same.shape[0])
        product = sparse.kron(known, same) if position else sparse.kron(same, known.T)
        return sparse.csr_array(product) @ patterns[position].rows
    if op is CUMSUM:
        patterns[0].require_room(node.size * (length := node.shape[-1]))
        running = sparse.kron(sparse.eye_array(node.size // length), np.tri(length))
        return sparse.csr_array(running) @ patterns[0].rows
    if (
        isinstance(op, View)
        or op in (ew.add, SUM, CONCATENATE)
        or (op is ew.CAST and node.dtype == FLOAT)
        or (op in (GATHER, SCATTER_ADD) and position == 0 and is_scaled)
        or (op is ew.where and inputs[0].is_constant)
    ):
        return op.depends(node, patterns).rows
    return None


def _required(terms: Sequence[Node], changing: set[Node]) -> Iterator[Condition]:
    """Yield comparisons that must hold, in every element, for these terms to be finite."""
    stack, seen = list(terms), set()
    while stack:
        node = as_guard(stack.pop())
        if node in seen or not (node in changing or not changing.isdisjoint(node.inputs)):
            continue
        seen.add(node)
        if node.op is ew.guard:
            yield from _implied(node.inputs[0], True, changing)
            stack.append(node.inputs[1])
        elif node.op in (ew.add, ew.multiply, SUM, RESHAPE, BROADCAST):
            stack += node.inputs


def _implied(condition: Node, holds: bool, changing: set[Node]) -> Iterator[Condition]:
    """Yield the comparisons that follow if every element of a condition has this truth."""
    stack = [(condition, holds)]
    while stack:
        node, holds = stack.pop()
        op, inputs = node.op, node.inputs
        if node not in changing and changing.isdisjoint(inputs):
            continue
        if op is ew.invert:
            stack.append((inputs[0], not holds))
        elif op in (RESHAPE, BROADCAST, ew.bitwise_and if holds else ew.bitwise_or):
            stack += [(source, holds) for source in inputs]
        elif (counted := _any_of(node)) is not None:
            stack += [] if holds else [(counted, False)]
        elif op in _SIDES:
            signs = frozenset(_SIDES[op] if holds else {-1, 0, 1} - _SIDES[op])
            left, right = inputs
            if left.op is ew.absolute and 1 not in signs:
                yield Condition(left.inputs[0] - right, signs)
                yield Condition(-left.inputs[0] - right, signs)
            else:
                yield Condition(left - right, signs)
                yield Condition(right - left, frozenset(-sign for sign in signs))


def _any_of(node: Node) -> Node | None:
    """Return x if this is `any(x)` along some axes."""
    if node.op is not ew.greater or not node.inputs[1].is_constant or node.inputs[1].attr.any():
        return None
    inner = node.inputs[0]
    while inner.op in (SUM, RESHAPE):
        inner = inner.inputs[0]
    is_count = inner.op is ew.CAST and inner.inputs[0].dtype == BOOL
    return inner.inputs[0] if is_count else None
