"""Keeps count of the candidates at which the log-density is NaN or +inf, and the first of them."""

from typing import Any

import numpy as np

from ppmh import math as m
from ppmh.graph import FLOAT, INT, Array, Node, as_node, toposort
from ppmh.graph.control import CALL
from ppmh.graph.traverse import descendants
from ppmh.model.joint import Role
from ppmh.proposals.base import Candidate
from ppmh.target.dependencies import set_bits
from ppmh.target.state import StateLayout
from ppmh.target.target import Target

_PARTIAL_OPS = {"log", "log1p", "sqrt", "power", "arcsin", "arccos"}  # NaN at some finite inputs
_BLANKS = {FLOAT: np.finfo(FLOAT).min, INT: np.iinfo(INT).min}  # for unknowns that had no part


def _suspect_names(target: Target) -> set[str]:
    """Name the terms whose formulas the user can make NaN. The rest cost no watching."""
    variables = target.model.variables.values()
    parameters = {variable: list(variable.dist.nodes()) for variable in variables}
    order = toposort(node for nodes in parameters.values() for node in nodes)
    partial = descendants(order, (node for node in order if node.op.name in _PARTIAL_OPS))
    return {str(node.name) for node in target.model.potentials} | {
        variable.name
        for variable, nodes in parameters.items()
        if variable.dist.has_user_code or not partial.isdisjoint(nodes)
    }


class NanLog:
    """Watches what users write themselves: black boxes, potentials and partial functions."""

    def __init__(self, layout: StateLayout) -> None:
        self.target = target = layout.target
        settings = layout.settings
        self._names, self._unknowns = _suspect_names(target), list(target.unknowns.values())
        self.first: dict[str, Node] = {}
        if target.boxes or any(term.name in self._names for term in target.terms):
            self.count, self.before_first = (settings.add(0, per_chain=True) for _ in range(2))
            for unknown in self._unknowns:
                blank = np.full(unknown.value.shape, _BLANKS[unknown.value.dtype])
                self.first[unknown.name] = settings.add(blank, per_chain=True)

    def noted(self, candidate: Candidate) -> dict[Node, Node]:
        """Return the per-chain settings after this candidate, from only what its move changes."""
        if not self.first:
            return {}
        before, point, target = candidate.current, candidate.point, self.target
        moved = point.moved_from(before)
        terms, kept = target.terms_of(moved), point.layout.dependents.of(target.mask(moved))
        boxes = [node for node in dict.fromkeys(kept) if node.op is CALL]
        totals = [term.total for term in terms if term.name in self._names]
        is_nan = as_node(False)
        for box in boxes:
            is_nan |= m.isnan(point[box]).any()
        for total in totals:
            is_nan |= ~(point[total] < np.inf)  # the accept rule rejects +inf as it does NaN
        if is_nan.is_constant:
            return {}
        is_nan &= ~m.isfinite(candidate.log_target_ratio()).all()
        involved = [self._unknowns[bit] for bit in set_bits(target.mask([*boxes, *totals]))]
        # Overflow, rounding onto a bound, or a point that a prior rules out is no density's fault.
        for unknown in involved:
            if point[unknown.value] is not before[unknown.value]:
                value, inside = unknown.value, unknown.transform.inside(unknown.value)
                is_nan &= point[(m.abs(value) < 1e100) & (target.rewritten(inside) == value)].all()
        for term in terms:
            if term.role is Role.PRIOR:
                is_nan &= point[term.total] != -np.inf
        none_yet = before[self.count] == 0
        values = {self.first[unknown.name]: point[unknown.value] for unknown in involved}
        return {
            **{kept: m.where(is_nan & none_yet, x, before[kept]) for kept, x in values.items()},
            self.count: before[self.count] + is_nan,
            self.before_first: before[self.before_first] + none_yet,
        }

    def read(self, chains: Any) -> tuple[int, dict[str, Array]]:
        """Return the number of NaN candidates in all chains, and the earliest one's values."""
        if not self.first or not (counts := chains[self.count]).any():
            return 0, {}
        chain = np.where(counts > 0, chains[self.before_first], np.inf).argmin()
        values = {name: chains[kept][chain] for name, kept in self.first.items()}
        return int(counts.sum()), {
            name: x for name, x in values.items() if (x != _BLANKS[x.dtype]).any()
        }
