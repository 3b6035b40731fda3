"""Forward filtering and backward sampling (Chib, 1996), for terms that link only neighbours."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from ppmh import math as m
from ppmh.graph import INT, Array, Node, Noise, as_node
from ppmh.graph.patterns import numbered
from ppmh.model.joint import Role, Term, Unknown
from ppmh.proposals.adaptation.schedule import Schedule, Tuner
from ppmh.proposals.base import Block, Candidate, Proposal
from ppmh.proposals.structured.field import MOST_ENTRIES, Field
from ppmh.proposals.structured.messages import backward, backward_chances, forward
from ppmh.proposals.structured.pieces import Piece
from ppmh.target.point import Point
from ppmh.target.target import Target

_MOST_WITH_LAGS = 256  # entries per step, where terms reach further back than one element


def _orders(field: Field) -> Iterator[Array]:
    """Yield the elements along each axis, then in the order that the links suggest."""
    from scipy import sparse

    elements = numbered(field.variable.shape)
    for axis in reversed(range(elements.ndim)):
        yield np.moveaxis(elements, axis, -1).ravel()
    rows = sparse.vstack([piece.links for piece in field.linking], format="csr")
    yield sparse.csgraph.reverse_cuthill_mckee((rows.T @ rows).tocsr(), symmetric_mode=True)


class HiddenChain:
    """A field in an order in which no term reaches back by more than `lags` elements.

    Separate chains lie end to end. The last `lags` steps lead to the state 0, whatever came before.
    """

    def __init__(self, field: Field) -> None:
        self.field, self.terms = field, field.terms
        self.order, self.lags = np.arange(field.size), field.size
        for order in _orders(field) if field.linking else ():
            ends = (piece.ends(np.argsort(order)) for piece in field.linking)
            if (lags := max(int((last - first).max()) for first, last in ends)) < self.lags:
                self.order, self.lags = order, lags
            if self.lags == 1:
                break

    @property
    def is_cheap(self) -> bool:
        """Whether there is a chain, with tables of a size that a sweep can afford."""
        field, entries = self.field, self.field.count ** min(self.lags + 1, 64)
        is_short = self.lags == 1 or (entries <= _MOST_WITH_LAGS and self.lags + 1 < field.size)
        return bool(field.linking) and is_short and entries * field.size <= MOST_ENTRIES

    @cached_property
    def table(self) -> Node:
        """The log-weights of each step, as `messages` takes them."""
        field, count, span = self.field, self.field.count, self.lags + 1
        places, entries = np.argsort(self.order), np.arange(count**span)
        # Elements that are `span` apart share no term, so they can take their values together.
        cases = entries[:, None] // count ** (places % span) % count
        digits = entries[:, None] // count ** np.arange(span) % count  # the latest value first
        which = count ** ((np.arange(span)[:, None] - np.arange(span)) % span) @ digits.T

        def placing(piece: Piece) -> tuple[Array, Array]:
            last = piece.ends(places)[1]
            return last, which[last % span]

        steps = field.table(field.linking, cases, (field.size, len(entries)), placing)
        steps = steps.reshape(field.size, -1, count) + field.single_table[self.order][:, None]
        ending = np.tile(np.where(digits[:, 0], -np.inf, 0.0), (self.lags, 1))
        steps = m.concatenate([steps.reshape(field.size, -1), ending])
        return steps.reshape(len(steps), count, -1)

    @cached_property
    def chances(self) -> Node:
        return backward_chances(self.table)

    def log_weight(self, point: Point) -> Node:
        """Return the tables' total at a point's values."""
        field, lags = self.field, self.lags
        values = m.ravel(point[field.variable])[self.order] - field.lower
        padded = m.concatenate([np.zeros(lags, INT), values])
        entry = sum(padded[lags - n : len(padded) - n] * field.count**n for n in range(lags + 1))
        table = point[self.table]
        return table.reshape(len(table), -1)[np.arange(field.size), entry].sum()

    def marginal_terms(self) -> list[Term]:
        """Return what is left of `terms` once the states are summed out."""
        unused = self.lags * np.log(self.field.count)  # for the values before the first
        total = self.field.fixed_total + forward(self.table)[-1, 0, 0] - unused
        return [Term.of(self.terms[0].name, Role.LIKELIHOOD, total)]

    def drawn(self, point: Point, noise: Noise) -> Mapping[Node, Node]:
        """Return a draw of all the states, given the other unknowns."""
        field, chances = self.field, point[self.chances][self.lags :]
        size, count, states = chances.shape
        # Every state chooses the value before it, by a coin for each value that is left.
        left = m.cumsum(chances[:, ::-1], 1)[:, :0:-1]
        coins = noise.random(left.shape) < chances[:, :-1] / left
        first = m.where(coins, np.arange(count - 1)[:, None], count - 1).min(1, keepdims=True)
        choices = first == np.arange(count)[:, None]
        end = numbered((size + 1, 1, states)) == size * states
        values = m.cast((backward(choices, end)[1:] * first).sum((1, 2)), INT) + field.lower
        return {field.variable: values[np.argsort(self.order)].reshape(field.variable.shape)}


_known: WeakKeyDictionary[Target, dict[Node, HiddenChain]] = WeakKeyDictionary()


def chain_of(target: Target, unknown: Unknown) -> HiddenChain:
    """Return a variable as a chain, which all the steps of one target share."""
    chains = _known.setdefault(target, {})
    if unknown.coordinate not in chains:
        chains[unknown.coordinate] = HiddenChain(Field(target, unknown))
    return chains[unknown.coordinate]


class ChainDraw(Proposal):
    """Draws a whole chain of states. If its tables hold every term, it is always accepted."""

    unconstrained = False
    tries_neighbours = True

    def setup(self, block: Block) -> None:
        self.chain = chain_of(block.target, block.unknowns[0])
        block.cache(self.chain.chances)

    def propose(self, point: Point, noise: Noise, turn: Node) -> Candidate:
        chain = self.chain
        drawn = chain.drawn(point, noise)
        candidate = self.block.candidate(point, list(drawn.values()), noise)
        change = chain.log_weight(point) - chain.log_weight(candidate.point)
        candidate.log_hastings = as_node(change)
        return candidate

    def warm_up(self, tuner: Tuner) -> Schedule:
        yield 200
