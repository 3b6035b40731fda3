"""The rules by which the default chooses these moves."""

from functools import partial

from ppmh.graph import Node
from ppmh.proposals.base import Block, Proposal
from ppmh.proposals.choice import Choice
from ppmh.proposals.elementwise.gibbs import Gibbs, known_range
from ppmh.proposals.elementwise.integer_walk import IntegerWalk
from ppmh.proposals.gradient.hamiltonian import Hamiltonian
from ppmh.proposals.structured.clusters import Clusters, has_pairs
from ppmh.proposals.structured.hidden_chain import ChainDraw, HiddenChain, chain_of
from ppmh.proposals.structured.subsets import Subsets
from ppmh.proposals.structured.summing_out import Finder, SummingOut
from ppmh.target.target import Target


class _EachElement(Proposal):
    unconstrained = False

    def bind(self, block: Block) -> Proposal:
        return (IntegerWalk() if block.calls_python else Gibbs()).bind(block)


class _Linked(_EachElement):
    """Becomes the move that suits the run's target, whose re-centring may have added links."""

    def bind(self, block: Block) -> Proposal:
        chain = chain_of(block.target, block.unknowns[0])
        if chain.is_cheap:
            return ChainDraw().bind(block)
        return Clusters().bind(block) if has_pairs(chain.field) else super().bind(block)


def _whole_chain(node: Node, target: Target) -> HiddenChain | None:
    """Return a variable as a chain, if that accounts for all its terms."""
    chain = chain_of(target, target.unknowns[node])
    return chain if chain.is_cheap and not chain.field.left_out else None


def linked_elements(choice: Choice) -> None:
    """Draw chains whole, and move clusters of other fields."""
    for node in (x for x in choice.discrete() if x.size > 1):
        unknown = choice.target.unknowns[node]
        chain = chain_of(choice.target, unknown)
        if _whole_chain(node, choice.target):
            choice.claim([node], _Linked())
            continue
        if chain.is_cheap or has_pairs(chain.field):
            choice.add([node], _Linked())
        if unknown.dist.event_shape and known_range(unknown):
            choice.claim([node], _EachElement())


def summed_out(choice: Choice) -> None:
    """Let the Hamiltonian move do without what can be drawn after it."""
    finders: list[Finder] = []
    for nodes, proposal in choice.steps:
        if isinstance(proposal, _Linked):
            finders.append(partial(_whole_chain, nodes[0]))
        elif isinstance(proposal, Subsets):
            finders += proposal.finders
    for number, (nodes, proposal) in enumerate(choice.steps):
        if finders and type(proposal) is Hamiltonian:
            choice.steps[number] = nodes, SummingOut().replace(finders=finders)
