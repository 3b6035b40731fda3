"""Finds the groups of elements that feed the same calls, and the terms that each group changes.

A call is a black box, or one row of a box with `over`. One group *leads* another if it feeds all
of the other's calls and more, as a parameter that all subjects share leads each subject's own.
Variables that feed no call are one group of `parents`, which leads every group that leads none.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ppmh import math as m
from ppmh.black_boxes.rows import inputs_by_row, rows_of
from ppmh.graph import FLOAT, Array, Node, as_node, placeholder
from ppmh.graph.sparsity import dependence
from ppmh.graph.traverse import substitute_into
from ppmh.model.joint import Term
from ppmh.proposals.base import Block
from ppmh.proposals.elementwise.dependence import summands
from ppmh.target.dependencies import set_bits

Links = Any  # a SciPy CSR array of booleans


def links(rows: Any, columns: Any, shape: tuple[int, int]) -> Links:
    from scipy import sparse

    return sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), shape=shape)


def stacked(parts: Sequence[Links]) -> Links:
    from scipy import sparse

    return sparse.vstack(parts, format="csr")


class Grouping:
    """Elements are numbered as in `block.position`, and calls box after box."""

    def __init__(self, block: Block) -> None:
        self.block, target = block, block.target
        self._mask = target.mask(block.coordinates)
        ends = np.cumsum([x.size for x in block.coordinates])
        self.spans = {x: slice(n - x.size, n) for x, n in zip(block.coordinates, ends, strict=True)}
        self.boxes = [box for box in target.boxes if target.mask([box]) & self._mask]
        self._stand_ins: dict[Node, Node] = {}
        inputs = [self._stand_in(box) for box in self.boxes]
        feeds = [
            found[np.arange(x.size) % found.shape[0]]
            for x, found in zip(inputs, self._reach(self.boxes, inputs), strict=True)
        ]
        self.call_ends = np.cumsum([x.size for x in inputs])
        fed = stacked(feeds).T.tocsr()
        fed.sort_indices()
        numbers: dict[Any, int] = {}
        keys = [x.tobytes() or at for at, x in enumerate(np.split(fed.indices, fed.indptr[1:-1]))]
        costly = target.mask(self.boxes)
        for x, span in self.spans.items():
            keys[span] = keys[span] if target.bits[x] & costly else [b""] * x.size
        self.group_of = np.array([numbers.setdefault(key, len(numbers)) for key in keys])
        self.parents = numbers.get(b"", -1)
        self.count = len(numbers)
        self.members = links(self.group_of, np.arange(block.size), (self.count, block.size))
        self.sizes = np.bincount(self.group_of)
        self.calls = self.members @ fed

    def _stand_in(self, box: Node) -> Node:
        """Give a box an expression with its pattern of dependence. Return one element per call."""
        total = as_node(np.zeros(rows_of(box)))
        for node, is_split in inputs_by_row(box):
            (node,) = substitute_into([node], self._stand_ins)
            total += m.sum(m.cast(node, FLOAT), tuple(range(is_split, node.ndim)))
        spread = total.reshape(total.shape + (1,) * (box.ndim - total.ndim))
        self._stand_ins[box] = m.cast(placeholder("box", box.shape) + spread, box.dtype)
        return total

    def _coordinates(self, node: Node) -> list[Node]:
        target = self.block.target
        return [target.coordinates[bit] for bit in set_bits(target.mask([node]) & self._mask)]

    def reach(self, nodes: Sequence[Node]) -> list[Links]:
        """Link each node's elements to the block's. One that mixes them all gets a single row."""
        return self._reach(nodes, substitute_into(nodes, self._stand_ins))

    def _reach(self, nodes: Sequence[Node], stand_ins: Sequence[Node]) -> list[Links]:
        users: dict[Node, list[int]] = {}
        for number, node in enumerate(nodes):
            for coordinate in self._coordinates(node):
                users.setdefault(coordinate, []).append(number)
        pairs = [[np.zeros((2, 0), int)] for _ in nodes]
        lengths = [x.size for x in stand_ins]
        for x, numbers in users.items():
            patterns = dependence([stand_ins[number] for number in numbers], x)
            for number, pattern in zip(numbers, patterns, strict=True):
                lengths[number] = 1 if pattern is None else lengths[number]
                rows, columns = (np.ones((1, x.size)) if pattern is None else pattern).nonzero()
                pairs[number].append(np.array([rows, columns + self.spans[x].start]))
        return [
            links(rows % length, columns, (length, self.block.size))
            for (rows, columns), length in zip(map(np.hstack, pairs), lengths, strict=True)
        ]

    @cached_property
    def carries(self) -> Links:
        """Links each group to itself and to those that it leads."""
        counts = self.calls.astype(int)
        common = (counts @ counts.T).tocoo()
        whole = common.data == np.diff(self.calls.indptr)[common.col]
        own, leaders, led = np.arange(self.count), common.row[whole], common.col[whole]
        lowest = np.setdiff1d(own, leaders[leaders != led]) if self.parents >= 0 else own[:0]
        leaders = np.r_[leaders, own, np.full(len(lowest), self.parents)]
        return links(leaders, np.r_[led, own, lowest], common.shape)

    @cached_property
    def levels(self) -> Array:
        """0 for a group that leads none, or else more than any that it leads. Parents are last."""
        leaders, led = self.carries.nonzero()
        levels, before = np.zeros(self.count, int), None
        while not np.array_equal(levels, before):  # type: ignore[arg-type]
            before = levels.copy()
            np.maximum.at(levels, leaders, before[led] + (leaders != led))
        return levels + (np.arange(self.count) == self.parents) * levels.max()

    @cached_property
    def parts(self) -> dict[Term, list[tuple[Node, Links]]]:
        """Each term's summands, with links from their elements to the groups that change them."""
        found, mixed = {}, []
        for term in self.block.target.terms_of(self.block.coordinates):
            coordinates = self._coordinates(term.total)
            groups = np.unique(np.hstack([self.group_of[self.spans[x]] for x in coordinates]))
            found[term] = [(term.total, links([0], groups[:1], (1, self.count)))]
            if len(groups) > 1:
                found[term] = []
                mixed += [(term, x) for x in summands([term.elements], *coordinates) if x.size]
        reach = self.reach([node for _, node in mixed])
        for (term, node), pattern in zip(mixed, reach, strict=True):
            node = node if pattern.shape[0] == math.prod(node.shape) else m.sum(node)
            found[term].append((node, pattern @ self.members.T))
        return found
