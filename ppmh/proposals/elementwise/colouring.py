"""Moves on the elements of a variable, judged by the terms that each one touches."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ppmh import math as m
from ppmh.graph import FLOAT, Node, Noise, as_node
from ppmh.graph.sparsity import colouring, dependence
from ppmh.proposals.base import Block, Candidate, Proposal
from ppmh.target.point import Point


class Elements:
    """Splits one variable into colours: sets of elements that are conditionally independent."""

    def __init__(self, block: Block) -> None:
        (unknown,) = block.unknowns
        self.variable = variable = unknown.coordinate
        self.terms = block.target.terms_of([variable])
        self.colours = np.arange(variable.size)
        if variable.size > 1 and not block.calls_python:
            patterns = dependence([term.elements for term in self.terms], variable)
            self.colours = colouring(patterns, variable.size)
        self.count = int(self.colours.max()) + 1
        self.one_at_a_time = self.count == variable.size
        if not self.one_at_a_time:
            self.owners = [self._owners(pattern) for pattern in patterns]

    def _owners(self, pattern: Any) -> np.ndarray:
        """Return, by colour, the element that each element of a term depends on, or one past."""
        links = pattern.tocoo()
        owners = np.full((self.count, links.shape[0]), self.variable.size)
        owners[self.colours[links.col], links.row] = links.col
        return owners

    def active(self, colour: Node) -> Node:
        return as_node(self.colours.reshape(self.variable.shape)) == colour

    def log_density(self, point: Point, colour: Node) -> Node:
        """Return each active element's conditional log-density, up to a constant."""
        if self.one_at_a_time:
            return sum((point[term.total] for term in self.terms), as_node(0.0))
        size, total = self.variable.size, as_node(0.0)
        for term, owners in zip(self.terms, self.owners, strict=True):
            elements = m.ravel(point[term.elements])
            if not np.array_equal(owners, np.arange(size)[None]):
                elements = m.scatter_add(elements, [as_node(owners)[colour]], (size + 1,))[:size]
            total += elements
        return m.reshape(total, self.variable.shape)

    def candidate(
        self, point: Point, values: Node, colour: Node, log_ratio: Node | None = None
    ) -> Candidate:
        """Return the candidate that has these coordinates in the active elements."""
        variable, active = self.variable, self.active(colour)
        moved = point.moved({variable: m.where(active, values, point[variable])})
        if log_ratio is None:
            log_ratio = self.log_density(moved, colour) - self.log_density(point, colour)
        notes = {"variable": variable, "log_target_ratio": log_ratio}
        return ElementCandidate(point, moved, tried=self.one_at_a_time or active, notes=notes)


@dataclass
class ElementCandidate(Candidate):
    """New values for the elements of one colour, each accepted or rejected by itself."""

    def log_target_ratio(self) -> Node:
        return self.notes["log_target_ratio"]

    def settle(self, accepted: Node) -> Point:
        variable = self.notes["variable"]
        values = m.where(accepted, self.point[variable], self.current[variable])
        return self.current.moved({variable: values})


class ElementwiseProposal(Proposal):
    """A proposal for one discrete variable that makes one pass per colour."""

    unconstrained = False

    def setup(self, block: Block) -> None:
        if len(block.unknowns) > 1 or block.coordinates[0].dtype == FLOAT:
            raise ValueError(
                f"{type(self).__name__} moves one discrete variable, not {block}. Give each "
                "discrete variable a step of its own."
            )
        self.elements = Elements(block)
        self.passes = self.elements.count

    def candidate(
        self, point: Point, values: Node, colour: Node, noise: Noise, log_ratio: Node | None = None
    ) -> Candidate:
        """Return the candidate that has these values in the active elements."""
        elements = self.elements
        if not self.block.calls_python:
            return elements.candidate(point, values, colour, log_ratio)
        values = m.where(elements.active(colour), values, point[elements.variable])
        return self.block.candidate(point, [values], noise)
