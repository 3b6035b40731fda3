"""Keeps count of the candidates at which the log-density is NaN or +inf, and the first of them."""

from typing import Any

import numpy as np

from ppmh import math as m
from ppmh.graph import Array, Node, as_node, toposort
from ppmh.graph.traverse import descendants
from ppmh.model.target import Target
from ppmh.proposals.base import Candidate

_PARTIAL_OPS = {"log", "log1p", "sqrt", "power", "arcsin", "arccos"}  # NaN at some finite inputs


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

    def __init__(self, target: Target) -> None:
        self.target = target
        names = _suspect_names(target)
        self._totals = [term.total for term in target.terms if term.name in names]
        self.first: dict[str, Node] = {}
        if self._totals or target.boxes:
            self.count, self.before_first = (target.setting(0, per_chain=True) for _ in range(2))
            for unknown in target.unknowns.values():
                blank = np.zeros(unknown.value.shape, unknown.value.dtype)
                self.first[unknown.name] = target.setting(blank, per_chain=True)

    def noted(self, candidate: Candidate) -> dict[Node, Node]:
        """Return the memories after this candidate."""
        if not self.first:
            return {}
        before, point, target = candidate.current, candidate.point, self.target
        is_nan = as_node(False)
        for box in target.boxes:
            if point[box] is not before[box]:
                is_nan |= m.isnan(point[box]).any()
        for total in self._totals:
            if point[total] is not before[total]:
                is_nan |= ~(point[total] < np.inf)  # the accept rule rejects +inf as it does NaN
        if is_nan.is_constant:
            return {}
        values = {unknown.name: point[unknown.value] for unknown in target.unknowns.values()}
        is_nan &= ~m.isfinite(candidate.log_target_ratio()).all()
        # A path that overflowed, or a point that a prior rules out, is no fault of the density.
        for unknown in target.unknowns.values():
            if values[unknown.name] is not before[unknown.value]:
                is_nan &= (m.abs(values[unknown.name]) < 1e100).all()
        for term in target.terms:
            if term.role == "prior" and point[term.total] is not before[term.total]:
                is_nan &= point[term.total] != -np.inf
        none_yet = before[self.count] == 0
        return {
            **{
                kept: m.where(is_nan & none_yet, values[name], before[kept])
                for name, kept in self.first.items()
            },
            self.count: before[self.count] + is_nan,
            self.before_first: before[self.before_first] + none_yet,
        }

    def read(self, chains: Any) -> tuple[int, dict[str, Array]]:
        """Return the number of NaN candidates in all chains, and the earliest one's values."""
        if not self.first or not (counts := chains[self.count]).any():
            return 0, {}
        chain = np.where(counts > 0, chains[self.before_first], np.inf).argmin()
        return int(counts.sum()), {name: chains[kept][chain] for name, kept in self.first.items()}
