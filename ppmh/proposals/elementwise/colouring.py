"""Moves on the elements or rows of a variable, judged by the terms that each one touches."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppmh import math as m
from ppmh.graph import FLOAT, Array, Node, Noise, Shape, as_node
from ppmh.graph.sparsity import colouring
from ppmh.model.joint import Role
from ppmh.proposals.base import Block, Candidate, Proposal
from ppmh.proposals.elementwise.dependence import by_row, row_dependence, summands
from ppmh.target.point import Point


class ColouredRows:
    """Splits one variable into colours: sets of rows that are conditionally independent.

    The leading axes, of this `shape`, count the rows. With all axes, each element is a row.
    """

    def __init__(self, block: Block, shape: Shape, own_scale: bool = True) -> None:
        (unknown,) = block.unknowns
        self.variable, self.shape, self.size = unknown.coordinate, shape, math.prod(shape)
        # Rows that are proposed on the variable's own scale have a density with no Jacobian.
        own = (Role.JACOBIAN, unknown.name) if own_scale else None
        terms = block.target.terms_of([self.variable])
        self.terms = [t for t in terms if (t.role, t.name) != own]
        self.colours = np.arange(self.size)
        if self.size > 1 and not block.calls_python:
            parts = list(summands([term.elements for term in self.terms], self.variable))
            patterns = row_dependence(parts, self.variable, shape)
            self.colours = colouring(patterns, self.size)
        self.count = int(self.colours.max()) + 1
        self.one_at_a_time = self.count == self.size
        if not self.one_at_a_time:
            pairs = [(m.ravel(x), self._owners(p)) for x, p in zip(parts, patterns, strict=True)]
            # Sharing out a part costs as much as all the rows, so the short ones go together.
            self.parts = [pair for pair in pairs if pair[0].size >= self.size]
            if short := [pair for pair in pairs if pair[0].size < self.size]:
                arrays, owners = zip(*short, strict=True)
                self.parts.append((m.concatenate(arrays), np.hstack(owners)))

    def _owners(self, pattern: Any) -> Array:
        """Return, by colour, the row that each element of a part depends on; `size` for none."""
        links = pattern.tocoo()
        owners = np.full((self.count, links.shape[0]), self.size)
        owners[self.colours[links.col], links.row] = links.col
        return owners

    def active(self, colour: Node) -> Node:
        return as_node(self.colours.reshape(self.shape)) == colour

    def log_density(self, point: Point, colour: Node) -> Node:
        """Return each active row's conditional log-density, up to a constant."""
        if self.one_at_a_time:
            return sum((point[term.total] for term in self.terms), as_node(0.0))
        size, total = self.size, as_node(np.zeros(self.size))
        for part, owners in self.parts:
            elements = point[part]
            if not np.array_equal(owners, np.arange(size)[None]):
                elements = m.scatter_add(elements, [as_node(owners)[colour]], (size + 1,))[:size]
            total += elements
        return m.reshape(total, self.shape)

    def per_decision(self, terms: Node) -> Node:
        """Sum terms, which are zero in the idle rows, for each decision of a pass."""
        return m.sum(terms, tuple(range(0 if self.one_at_a_time else len(self.shape), terms.ndim)))

    def candidate(
        self, point: Point, values: Node, colour: Node, log_ratio: Node | None = None
    ) -> Candidate:
        """Return the candidate that has these coordinates in the active rows."""
        variable, active = self.variable, self.active(colour)
        values = m.where(by_row(active, variable.ndim), values, point[variable])
        moved = point.moved({variable: values})
        if log_ratio is None:
            log_ratio = self.log_density(moved, colour) - self.log_density(point, colour)
        notes = {"variable": variable, "log_target_ratio": log_ratio}
        return RowCandidate(point, moved, tried=self.one_at_a_time or active, notes=notes)


@dataclass
class RowCandidate(Candidate):
    """New values for the rows of one colour, each accepted or rejected by itself."""

    def log_target_ratio(self) -> Node:
        return self.notes["log_target_ratio"]

    def settle(self, accepted: Node) -> Point:
        x = self.notes["variable"]
        values = m.where(by_row(accepted, x.ndim), self.point[x], self.current[x])
        return self.current.moved({x: values})


class ElementwiseProposal(Proposal):
    """A proposal for one discrete variable that makes one pass per colour."""

    unconstrained = False
    tries_neighbours = True
    row_ndim = 0  # the trailing axes that one decision covers

    def setup(self, block: Block) -> None:
        if len(block.unknowns) > 1 or block.coordinates[0].dtype == FLOAT:
            raise ValueError(
                f"{type(self).__name__} moves one discrete variable, not {block}. Give each "
                "discrete variable a step of its own."
            )
        shape = block.coordinates[0].shape
        self.rows = ColouredRows(block, shape[: len(shape) - self.row_ndim])
        self.passes = self.rows.count

    def candidate(
        self, point: Point, values: Node, colour: Node, noise: Noise, log_ratio: Node | None = None
    ) -> Candidate:
        """Return the candidate that has these values in the active rows."""
        rows = self.rows
        if not self.block.calls_python:
            return rows.candidate(point, values, colour, log_ratio)
        values = m.where(by_row(rows.active(colour), values.ndim), values, point[rows.variable])
        return self.block.candidate(point, [values], noise)
