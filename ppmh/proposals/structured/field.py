"""A discrete array given the other unknowns, as tables of log-weights over linked elements."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from ppmh import math as m
from ppmh.graph import Array, Node, as_node, calls_in
from ppmh.graph.rewrites import reduced_sum
from ppmh.model.joint import Unknown
from ppmh.proposals.elementwise.gibbs import known_range
from ppmh.proposals.structured.pieces import Piece, pieces
from ppmh.proposals.structured.stacking import stacked
from ppmh.target.target import Target

MOST_ENTRIES = 2**22  # of a table, each of which every chain holds
_MOST_VALUES = 64
_WIDEST = 8  # elements in one term; a term of more is no link between neighbours

# For each element of a piece: its row of the table, and the case that gives each entry of that row.
Placing = Callable[[Piece], tuple[Array, Array]]


class Field:
    """The terms of a variable with `count` values from `lower`, sorted by the elements they link.

    Terms that are too wide, or that call a black box, are `left_out`. A move that is fitted to
    the rest stays exact, since the accept rule sees every term.
    """

    def __init__(self, target: Target, unknown: Unknown) -> None:
        self.variable = variable = unknown.coordinate
        self.size, self.terms = variable.size, target.terms_of([variable])
        self.lower = self.count = 0
        self.fixed: list[Piece] = []
        self.single: list[Piece] = []
        self.linking: list[Piece] = []
        self.left_out: list[Piece] = []
        if self.size < 2 or (ends := known_range(unknown)) is None:
            return
        self.lower, self.count = int(ends[0].min()), int(ends[1].max() - ends[0].min()) + 1
        if not 2 <= self.count <= _MOST_VALUES:
            return
        bit = target.bits[variable]
        for piece in pieces([term.elements for term in self.terms], variable):
            if not target.mask([piece.values]) & bit:
                self.fixed.append(piece)
            elif piece.width > _WIDEST or target.mask(calls_in([piece.values])) & bit:
                self.left_out.append(piece)
            else:
                (self.linking if piece.width > 1 else self.single).append(piece)

    @cached_property
    def fixed_total(self) -> Node:
        """The part of the terms that the variable leaves alone."""
        return sum((reduced_sum(piece.values) for piece in self.fixed), as_node(0.0))

    @cached_property
    def single_table(self) -> Node:
        """The log-weight of each value of each element, from the terms that hold no other."""
        elements, values = np.arange(self.size), np.arange(self.count)
        cases = np.repeat(values[:, None], self.size, axis=1)
        shape = self.size, self.count
        return self.table(self.single, cases, shape, lambda x: (x.ends(elements)[1], values[None]))

    def table(
        self, parts: Sequence[Piece], cases: Array, shape: tuple[int, int], placing: Placing
    ) -> Node:
        """Add up pieces in a table, given cases: values of all the elements, counted from 0."""
        results = stacked([part.values for part in parts], self.variable, cases + self.lower)
        total, short = as_node(np.zeros(shape)), []
        for part, result in zip(parts, results, strict=True):
            rows, which = placing(part)
            entries = result[which, np.arange(len(rows))[:, None]]
            if np.array_equal(rows, np.arange(shape[0])):
                total += entries
            elif 2 * len(rows) > shape[0] or entries.is_constant:
                total += m.scatter_add(entries, [rows], shape)
            else:  # each scatter costs as much as the whole table
                short.append((entries, rows))
        if short:
            arrays, places = zip(*short, strict=True)
            total += m.scatter_add(m.concatenate(arrays), [np.hstack(places)], shape)
        return m.where(total < np.inf, total, -np.inf)
