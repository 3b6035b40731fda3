"""A Hamiltonian move on a marginal density, after which what was summed out is drawn again."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from ppmh.graph import Node, Noise
from ppmh.model.joint import Term
from ppmh.proposals.base import Block, Candidate, Proposal
from ppmh.proposals.gradient.hamiltonian import Hamiltonian
from ppmh.target.point import Point
from ppmh.target.target import Target


class Summable(Protocol):
    """Some unknowns that only `terms` hold, and whose law given the others is known."""

    @property
    def terms(self) -> Sequence[Term]: ...

    def marginal_terms(self) -> Sequence[Term]:
        """Return what takes the place of `terms`."""

    def drawn(self, point: Point, noise: Noise) -> Mapping[Node, Node]:
        """Return their coordinates, drawn given the others."""


Finder = Callable[[Target], Summable | None]


@dataclass
class _ThenDrawn(Candidate):
    complete: Callable[[Point], Point] = field(kw_only=True)

    def settle(self, accepted: Node) -> Point:
        return self.complete(super().settle(accepted))


class SummingOut(Hamiltonian):
    """`finders` give what a run's target lets it sum out. The chains' state stays whole."""

    finders: Sequence[Finder] = ()
    summed: Sequence[Summable] = ()

    def bind(self, block: Block) -> Proposal:
        target, own = block.target, set(block.target.terms_of(block.coordinates))
        parts, gone = [], set[Term]()
        for part in filter(None, (find(target) for find in self.finders)):
            if gone.isdisjoint(part.terms) and not own.isdisjoint(part.terms):
                parts.append(part)
                gone.update(part.terms)
        if not parts:
            return Hamiltonian(self.target_accept).bind(block)
        added = [term for part in parts for term in part.marginal_terms()]
        view = copy.copy(block.layout)  # it shares the settings and the cached values
        view.target = replace(target, terms=(*(x for x in target.terms if x not in gone), *added))
        for term in added:
            view.cache(term.total)
        return Hamiltonian.bind(self.replace(summed=parts), Block(view, block.unknowns))

    def propose(self, point: Point, noise: Noise, turn: Node) -> Candidate:
        def complete(settled: Point) -> Point:
            settled = settled.within(point.layout)
            for part in self.summed:
                settled = settled.moved(part.drawn(settled, noise))
            return settled

        candidate = super().propose(point.within(self.block.layout), noise, turn)
        return _ThenDrawn(**vars(candidate), complete=complete)

    def watch(self, point: Point) -> dict[str, Node]:
        return super().watch(point.within(self.block.layout))
