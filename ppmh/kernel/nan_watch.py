"""Keeps count of the candidates at which the log-density is NaN or +inf, and the first of them."""

from typing import Any

import numpy as np

from ppmh import math as m
from ppmh.distributions import Distribution
from ppmh.distributions.functions import has_users_density, is_built_in
from ppmh.distributions.signs import Known, known
from ppmh.graph import FLOAT, INT, Array, Node, as_node, toposort
from ppmh.graph.control import CALL, all_nodes
from ppmh.graph.traverse import descendants
from ppmh.graph.views import View
from ppmh.model.joint import Role, Term
from ppmh.model.variables import variable_of
from ppmh.proposals.base import Candidate
from ppmh.target.dependencies import set_bits
from ppmh.target.state import StateLayout
from ppmh.target.target import Target

_OF_NEGATIVES = {"log", "log1p", "sqrt", "power"}  # NaN only at negative inputs
_PARTIAL_OPS = _OF_NEGATIVES | {"arcsin", "arccos"}  # NaN at some finite inputs
_ADDING_OPS = {"named", "add", "subtract", "multiply", "sum", "where", "gather", "concatenate"}
_RULED_OUT = -745.0  # a ratio of prior densities with a lower logarithm rounds to zero
_BLANKS = {FLOAT: np.finfo(FLOAT).min, INT: np.iinfo(INT).min}  # for unknowns that had no part


def _written_parameters(dist: Distribution) -> list[Node]:
    own = [getattr(dist, name) for name in dist.written]
    return own + [node for part in dist.components() for node in _written_parameters(part)]


def _is_partial(node: Node) -> bool:
    own = set(all_nodes([node], node.inputs)).difference(node.inputs)  # with a scan's step
    return any(x.op.name in _PARTIAL_OPS for x in own)


def _suspect_parameters(target: Target) -> dict[str, list[Node]]:
    """Return, by variable, the parameters that a partial function can make NaN."""
    written = {name: _written_parameters(x.dist) for name, x in target.variables.items()}
    order = toposort(node for nodes in written.values() for node in nodes)
    partial = descendants(order, filter(_is_partial, order))
    return {
        name: suspects
        for name, nodes in written.items()
        if (suspects := [target.rewritten(node) for node in nodes if node in partial])
    }


def _adds_built_ins(potential: Node) -> bool:
    """Return whether a potential only picks, weights and adds built-in densities."""
    order, reached = toposort([potential]), {potential}
    drawn = descendants(order, filter(variable_of, order))
    for x in reversed(order):
        if x in reached and x in drawn and not is_built_in(x):
            if x.op.name not in _ADDING_OPS and not isinstance(x.op, View):
                return False
            reached.update(x.inputs[1:] if x.op is m.where else x.inputs)
    are_numbers = all((x.attr < np.inf).all() for x in reached if x.is_constant)
    return are_numbers and any(map(is_built_in, reached))


def _partial_results(node: Node) -> list[Node]:
    """Return the partial functions in an expression whose arguments may be out of their range."""

    def is_safe(x: Node) -> bool:
        return x.op.name in _OF_NEGATIVES and Known.NONNEGATIVE in known(x.inputs[0])

    return [x for x in toposort([node]) if _is_partial(x) and not is_safe(x)]


def _any_nan(parameters: list[Node], total: Node) -> Node:
    """Where a sum was reduced to skip a parameter's rows, look at what goes into them instead."""
    widest = max((x.size for x in toposort([total]) if not x.is_constant), default=0)
    order = toposort(parameters)
    skipped = descendants(order, (x for x in order if x.size > widest and not x.is_constant))
    watched = [*parameters, *(source for x in order if x in skipped for source in x.inputs)]
    found = as_node(False)
    for node in dict.fromkeys(watched):
        if node not in skipped and not node.is_constant and not node.op.bundles:
            found |= m.isnan(node).any()
    return found


class NanLog:
    """Watches what users write themselves: black boxes, densities and parameters.

    A built-in density whose parameters are numbers is NaN or +inf only by overflow.
    """

    def __init__(self, layout: StateLayout) -> None:
        self.target = target = layout.target
        settings = layout.settings
        self._unknowns = list(target.unknowns.values())
        self._parameters = _suspect_parameters(target)
        is_sum = {str(node.name): _adds_built_ins(node) for node in target.model.potentials}
        self._densities = {name for name in is_sum if not is_sum[name]} | {
            name for name, variable in target.variables.items() if has_users_density(variable.dist)
        }
        for term in target.terms:
            if is_sum.get(term.name) and (suspects := _partial_results(term.elements)):
                self._parameters[term.name] = suspects
        self._names = {*self._parameters, *self._densities}
        self._fails = {t: self._failure(t) for t in target.terms if t.name in self._names}
        layout.checks += self._fails.values()
        self.first: dict[str, Node] = {}
        if target.boxes or self._fails:
            self.count, self.before_first = (settings.add(0, per_chain=True) for _ in range(2))
            for unknown in self._unknowns:
                blank = np.full(unknown.value.shape, _BLANKS[unknown.value.dtype])
                self.first[unknown.name] = settings.add(blank, per_chain=True)

    def _failure(self, term: Term) -> Node:
        fails = ~(term.total < np.inf)  # the accept rule rejects +inf as it does NaN
        if term.name in self._densities:
            return fails
        return fails & _any_nan(self._parameters[term.name], term.total)

    def noted(self, candidate: Candidate) -> dict[Node, Node]:
        """Return the per-chain settings after this candidate, from only what its move changes."""
        if not self.first:
            return {}
        before, point, target = candidate.current, candidate.point, self.target
        moved = point.moved_from(before)
        terms, kept = target.terms_of(moved), point.layout.dependents.of(target.mask(moved))
        boxes = [node for node in dict.fromkeys(kept) if node.op is CALL]
        suspects = [term for term in terms if term.name in self._names]
        is_nan = as_node(False)
        for box in boxes:
            is_nan |= m.isnan(point[box]).any()
        for term in suspects:
            is_nan |= point[self._fails[term]]
        if is_nan.is_constant:
            return {}
        is_nan &= ~m.isfinite(candidate.log_target_ratio()).all()
        sources = target.mask([*boxes, *(term.total for term in suspects)])
        involved = [self._unknowns[bit] for bit in set_bits(sources)]
        # Overflow, rounding onto a bound, or a point that a prior rules out is no density's fault.
        for unknown in involved:
            if point[unknown.value] is not before[unknown.value]:
                value, inside = unknown.value, unknown.transform.inside(unknown.value)
                is_nan &= point[(m.abs(value) < 1e100) & (target.rewritten(inside) == value)].all()
        for term in terms:
            if term.role is Role.PRIOR:
                is_nan &= ~(point[term.total] - before[term.total] < _RULED_OUT)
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
