"""Cluster moves (Swendsen and Wang, 1987) for any terms over pairs of elements.

Each element either keeps its value or takes its mirror image. That choice is an Ising field, whose
couplings and external fields follow from the pairs' tables (Wolff, 1989).
"""

import numpy as np

from ppmh import math as m
from ppmh.graph import Array, Node, Noise
from ppmh.graph.sparsity import colouring
from ppmh.proposals.adaptation.schedule import Schedule, Tuner
from ppmh.proposals.adaptation.statistics import effective_sizes
from ppmh.proposals.base import Block, Candidate, Proposal
from ppmh.proposals.structured.components import components
from ppmh.proposals.structured.field import MOST_ENTRIES, Field
from ppmh.proposals.structured.hidden_chain import chain_of
from ppmh.proposals.structured.pieces import Piece
from ppmh.target.point import Point

_IMPOSSIBLE = -1e6  # a finite stand-in, since the couplings are differences
_MOST_PASSES = 8


def _pairs(field: Field) -> list[Piece]:
    return [piece for piece in field.linking if piece.width == 2]


def has_pairs(field: Field) -> bool:
    """Return whether terms link pairs of elements, with tables that a sweep can afford."""
    return 0 < sum(x.values.size for x in _pairs(field)) * field.count**2 <= 4 * MOST_ENTRIES


def _edge_tables(field: Field) -> tuple[Array, Array, Node]:
    """Return the two ends of each edge, and its log-weight at each pair of their values."""
    size, count, pairs = field.size, field.count, _pairs(field)

    def codes(piece: Piece) -> Array:
        first, second = piece.ends(np.arange(size))
        return first * size + second

    edges = np.unique(np.hstack([*map(codes, pairs)]))
    first, second = np.divmod(edges, size)
    # An edge's ends differ in some bit of their colours. Each bit splits the elements in two
    # halves, which take every pair of values.
    colours = colouring([piece.links for piece in pairs], size)
    sides = colours >> np.arange(int(colours.max()).bit_length())[:, None] & 1
    a, b = np.divmod(np.arange(count**2), count)
    cases = np.where(sides[:, None], b[:, None], a[:, None]).reshape(-1, size)
    bit = (sides[:, first] != sides[:, second]).argmax(0)
    which = np.where(sides[bit, first][:, None], b * count + a, a * count + b)
    which = np.where((first == second)[:, None], a * count + a, which) + bit[:, None] * count**2

    def placing(piece: Piece) -> tuple[Array, Array]:
        rows = np.searchsorted(edges, codes(piece))
        return rows, which[rows]

    return first, second, field.table(pairs, cases, which.shape, placing)


class Clusters(Proposal):
    """Bonds neighbours at random, and mirrors the values of whole clusters."""

    unconstrained = False
    tries_neighbours = True

    def setup(self, block: Block) -> None:
        self.field = field = chain_of(block.target, block.unknowns[0]).field
        self.first, self.second, pairs = _edge_tables(field)
        self.pairs, self.singles = (
            m.where(table > -np.inf, table, _IMPOSSIBLE) for table in (pairs, field.single_table)
        )
        self.passes = 1 if block.calls_python else block.setting(1)

    def propose(self, point: Point, noise: Noise, turn: Node) -> Candidate:
        field, first, second, count = self.field, self.first, self.second, self.field.count
        kept = m.ravel(point[field.variable]) - field.lower
        mirrored = (1 if count == 2 else noise.integers(0, count)) - kept
        mirrored = m.where(mirrored < 0, mirrored + count, mirrored)

        def pair(a: Node, b: Node) -> Node:
            return point[self.pairs][np.arange(len(first)), a[first] * count + b[second]]

        def single(values: Node) -> Node:
            return point[self.singles][np.arange(field.size), values]

        both = pair(mirrored, mirrored) - pair(kept, kept)
        one, other = (pair(*x) - pair(kept, kept) for x in ((mirrored, kept), (kept, mirrored)))
        bonds = noise.random(first.shape) < 1 - m.exp(0.5 * (one + other - both))
        clusters = components(first, second, bonds, attr=(field.size, len(first)))
        gains = single(mirrored) - single(kept)
        for end, gain in ((first, both + one - other), (second, both + other - one)):
            gains += m.scatter_add(0.5 * gain, [end], gains.shape)
        gains = m.scatter_add(gains, [clusters], gains.shape)
        values = m.where((noise.random(gains.shape) < m.sigmoid(gains))[clusters], mirrored, kept)

        drawn = (values + field.lower).reshape(field.variable.shape)
        candidate = self.block.candidate(point, [drawn], noise)
        change = m.sum(pair(values, values) - pair(kept, kept))
        candidate.log_hastings = -change - m.sum(single(values) - single(kept))
        return candidate

    def watch(self, point: Point) -> dict[str, Node]:
        values = m.ravel(point[self.field.variable])
        return {"agreement": m.sum(values[self.first] == values[self.second])}

    def warm_up(self, tuner: Tuner) -> Schedule:
        """Single elements forget at once, so the thinning of draws misses a slow energy."""
        yield 100
        agreement = (yield 200)["agreement"]
        if isinstance(self.passes, Node):
            with np.errstate(all="ignore"):
                time = agreement.size / effective_sizes(agreement[..., None] + 0.0)[0]
            is_fixed = (agreement == agreement[:, :1]).all()
            tuner[self.passes] = 1 if is_fixed else int(np.clip(time / 2, 1, _MOST_PASSES))
