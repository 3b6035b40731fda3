"""Moves on sets of discrete elements, each set judged by the factors that it touches."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppmh import math as m
from ppmh.graph import INT, Array, Node, Noise, as_node, placeholder, substitute
from ppmh.graph.sparsity import colouring
from ppmh.model.joint import Unknown
from ppmh.proposals.adaptation.schedule import Schedule, Tuner
from ppmh.proposals.base import Block, Candidate, Proposal, flatten, unflatten
from ppmh.proposals.elementwise.dependence import summands
from ppmh.proposals.tied.elements import Elements
from ppmh.proposals.tied.lattice import components
from ppmh.target.point import Point

_MOST_TABLE_ENTRIES = 4_000_000  # over all colours, unless there are only a few
_FEW_COLOURS = 32
_MOST_CONFLICTS = 5_000_000


class ColouredSets:
    """Deals sets of elements into colours, within which they are conditionally independent.

    `members` is a sparse matrix with a row per set. In a colour each set has a slot, and the
    idle elements have the slot `width`. No move changes the `kept` expressions of the elements.
    """

    def __init__(
        self, block: Block, elements: Elements, members: Any, kept: Collection[Node] = ()
    ) -> None:
        from scipy import sparse

        self.elements, self.members = elements, members
        self.terms = block.target.terms_of(block.coordinates)
        count = members.shape[0]
        colours, groups = np.arange(count), np.zeros(count, int)
        touched = sparse.csr_array((0, count), dtype=bool)
        if count > 1 and not block.calls_python:
            parts = list(summands([term.elements for term in self.terms], *block.coordinates))
            stand_ins = {x: placeholder("kept", x.shape, x.dtype) for x in kept}
            patterns = elements.patterns(substitute(elements.written(parts), stand_ins))
            self.parts = [
                m.ravel(x if pattern.shape[0] == x.size else m.sum(x))
                for x, pattern in zip(parts, patterns, strict=True)
            ]
            factors, holders = sparse.vstack(patterns, format="csr"), (members != 0).T.tocsr()
            if np.diff(holders.indptr)[factors.indices].sum() < max(_MOST_CONFLICTS, 64 * count):
                touched = factors @ holders
                conflicts = sparse.vstack([touched, holders], format="csr")
                colours, groups = colouring([conflicts], count), components(conflicts)
        most = max(_FEW_COLOURS, _MOST_TABLE_ENTRIES // (elements.size + touched.shape[0]))
        self.count = min(int(colours.max()) + 1, most)
        # A group of sets with few colours goes through them again, and so is never idle.
        periods = np.zeros(groups.max() + 1, int)
        np.maximum.at(periods, groups, colours + 1)
        self.dealt = [np.flatnonzero(c % periods[groups] == colours) for c in range(self.count)]
        self.width = max(map(len, self.dealt))
        self.slots = self._owners(members)
        if self.width > 1:
            ends = np.cumsum([x.size for x in self.parts])[:-1]
            owners = np.split(self._owners(touched.T.tocsr()), ends, axis=1)
            pairs = [x for x in zip(self.parts, owners, strict=True) if x[1].min() < self.width]
            self._factors = flatten([part for part, _ in pairs])
            self._factor_slots = np.hstack([owners for _, owners in pairs])

    def _owners(self, matrix: Any) -> Array:
        owners = np.full((self.count, matrix.shape[1]), self.width)
        for colour, sets in enumerate(self.dealt):
            entries = matrix[sets].tocoo()
            owners[colour, entries.col] = entries.row
        return owners

    def by_element(self, matrix: Any) -> Array:
        """Return, by colour, each element's entry in its set's row of a matrix; 0 if it is idle."""
        return np.array([matrix[sets].sum(axis=0) for sets in self.dealt]).astype(INT)

    def by_slot(self, values: Array, fill: Any) -> Array:
        """Return, by colour, the value of the set in each slot."""
        table = np.full((self.count, self.width), fill, values.dtype)
        for row, sets in zip(table, self.dealt, strict=True):
            row[: len(sets)] = values[sets]
        return table

    def spread(self, values: Node, colour: Node) -> Node:
        """Give each element the value of its slot, or zero."""
        padded = m.concatenate([values, m.cast(np.zeros(1), values.dtype)])
        return padded[of_colour(self.slots, colour)]

    def gathered(self, values: Node, slots: Node) -> Node:
        """Sum values by slot."""
        return m.scatter_add(values, [slots], (self.width + 1,))[: self.width]

    def log_density(self, point: Point, colour: Node) -> Node:
        """Return each slot's conditional log-density, up to a constant."""
        if self.width == 1:
            return m.reshape(sum((point[term.total] for term in self.terms), as_node(0.0)), (1,))
        return self.gathered(point[self._factors], of_colour(self._factor_slots, colour))


def of_colour(table: Array, colour: Node) -> Node:
    """Return a table's row. Where all rows are alike, the compiler knows its values."""
    return as_node(table[0]) if (table == table[0]).all() else as_node(table)[colour]


class SetProposal(Proposal):
    """A proposal for the `members` of sets, which the `followers` among its variables follow.

    The columns of `members` are the elements of the block's other variables, in order.
    """

    unconstrained = False
    tries_neighbours = True

    def __init__(self, members: Any, followers: Collection[str], share: float = 1.0) -> None:
        self.members, self.followers = members, followers
        self.share = share  # of the sets, to try in one sweep

    def setup(self, block: Block) -> None:
        leaders = [x for x in block.unknowns if x.name not in self.followers]
        followers = [x for x in block.unknowns if x.name in self.followers]
        self.elements = Elements(block.target, leaders, followers)
        self.sets = ColouredSets(block, self.elements, self.members, self.kept(block))
        self.passes = self.passes_for(block)

    def kept(self, block: Block) -> Collection[Node]:
        """Return expressions of the elements that no candidate changes."""
        return ()

    def passes_for(self, block: Block) -> int:
        return math.ceil(self.share * self.sets.count)

    def colour(self, noise: Noise, turn: Node) -> Node:
        if self.passes == self.sets.count:
            return turn
        return noise.common().integers(0, self.sets.count, ())

    def values(self, point: Point) -> Node:
        """Return the vector of elements."""
        return flatten([point[x] for x in self.elements.coordinates])

    def followed(self, point: Point, unknown: Unknown, moved: Point) -> Node:
        """Return a follower's value, after its parents have moved from a point."""
        typical = self.elements.followers.get(unknown, as_node(0))
        return point[unknown.coordinate] - point[typical] + moved[typical]

    def changes(self, point: Point, values: Node) -> dict[Node, Node]:
        """Return the coordinates that go with a vector of elements."""
        coordinates = self.elements.coordinates
        changes = dict(zip(coordinates, unflatten(values, coordinates), strict=True))
        moved = point.moved(changes)
        for unknown in self.elements.followers:
            changes[unknown.coordinate] = value = self.followed(point, unknown, moved)
            moved = moved.moved({unknown.coordinate: value})
        return changes

    def candidate(
        self,
        point: Point,
        values: Node,
        colour: Node,
        noise: Noise,
        log_hastings: Any = 0.0,
        log_ratio: Node | None = None,
    ) -> Candidate:
        """Return the candidate with this vector of elements. The logarithms are by slot."""
        sets, changes = self.sets, self.changes(point, values)
        if self.block.calls_python:
            differs = (values != self.values(point)).any()
            return Candidate(
                point, point.moved(changes, noise, differs), m.sum(log_hastings), differs
            )
        moved = point.moved(changes)
        if log_ratio is None:
            log_ratio = sets.log_density(moved, colour) - sets.log_density(point, colour)
        tried = of_colour(sets.by_slot(np.ones(self.members.shape[0], bool), False), colour)
        notes = {"values": values, "colour": colour, "log_target_ratio": log_ratio}
        return SetCandidate(point, moved, log_hastings, tried=tried, notes=notes, proposal=self)

    def watch(self, point: Point) -> dict[str, Node]:
        return {"position": self.values(point)}

    def warm_up(self, tuner: Tuner) -> Schedule:
        yield 200


@dataclass(kw_only=True)
class SetCandidate(Candidate):
    """New values for the sets of one colour, each accepted or rejected by itself."""

    proposal: SetProposal

    def log_target_ratio(self) -> Node:
        return self.notes["log_target_ratio"]

    def settle(self, accepted: Node) -> Point:
        proposal, current = self.proposal, self.current
        moves = proposal.sets.spread(accepted, self.notes["colour"])
        values = m.where(moves, self.notes["values"], proposal.values(current))
        return current.moved(proposal.changes(current, values))
