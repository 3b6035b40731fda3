"""Patterns of dependence, and the steps by which operations carry them from input to result.

A pattern is a boolean sparse matrix with a row per element of an expression and a column per
element of a variable, both flattened. It may hold more than is needed, never less, except that a
constant factor of zero counts as no dependence even though it would pass on a NaN.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppmh.graph.data import INT, Array, Shape


class TooDense(Exception):
    """A pattern would outgrow the graph."""


def numbered(shape: Shape) -> Array:
    """Return each element's place in the flattened array."""
    return np.arange(math.prod(shape), dtype=INT).reshape(shape)


def without(shape: Shape, axes: Sequence[int]) -> Shape:
    """Return the shape with these axes at length 1."""
    gone = {axis % len(shape) for axis in axes}
    return tuple(1 if axis in gone else length for axis, length in enumerate(shape))


@dataclass
class Pattern:
    """A SciPy CSR array that may have at most `most` entries."""

    rows: Any
    most: int

    def link(self, sources: Array, targets: Array, size: int) -> "Pattern":
        """Give each target row the entries of its source rows."""
        sources, targets = np.ravel(sources), np.ravel(targets)
        self.require_room(np.diff(self.rows.indptr)[sources].sum())
        links = (np.ones(len(sources), bool), (targets, sources))
        rows = type(self.rows)(links, shape=(size, self.rows.shape[0])) @ self.rows
        return Pattern(rows, self.most)

    def read(self, sources: Array) -> "Pattern":
        """Pick rows."""
        return self.link(sources, np.arange(np.size(sources)), np.size(sources))

    def spread(self, old: Shape, new: Shape, read: Any = True) -> "Pattern":
        """Broadcast from one shape to another, leaving out the elements that are not read."""
        if old == new and np.all(read):
            return self
        targets = np.flatnonzero(np.broadcast_to(read, new))
        sources = np.broadcast_to(numbered(old), new).ravel()[targets]
        return self.link(sources, targets, math.prod(new))

    def fold(self, shape: Shape, axes: Sequence[int]) -> "Pattern":
        """Join the rows that differ only along these axes."""
        if not axes:
            return self
        kept = numbered(without(shape, axes))
        return self.link(numbered(shape), np.broadcast_to(kept, shape), kept.size)

    def require_room(self, entries: int) -> None:
        if entries > self.most:
            raise TooDense

    def __or__(self, other: "Pattern") -> "Pattern":
        self.require_room((rows := self.rows + other.rows).nnz)
        return Pattern(rows, self.most)
