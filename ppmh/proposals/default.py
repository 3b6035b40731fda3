"""Chooses proposals for the unknowns that the user leaves to ppmh.

Each of the `RULES` in turn looks at the model, and claims unknowns for a step or adds a step
beside their own. A sweep makes the steps in that order.
"""

from collections.abc import Callable, Iterable

from ppmh.graph import FLOAT, Node
from ppmh.model import Model
from ppmh.proposals.base import Block, Proposal
from ppmh.proposals.blockwise.choose import claim_without_gradients
from ppmh.proposals.choice import Choice, Step
from ppmh.proposals.elementwise.fixed_total import Exchange
from ppmh.proposals.elementwise.gap_jumps import GapJumps, has_mixed_gaps
from ppmh.proposals.elementwise.gibbs import MOST_VALUES_TO_WEIGH, Gibbs, known_range
from ppmh.proposals.elementwise.integer_walk import IntegerWalk
from ppmh.proposals.elementwise.prior_draws import (
    ComponentJumps,
    PriorJumps,
    has_compiled_draws,
    needs_jumps,
)
from ppmh.proposals.gradient.hamiltonian import Hamiltonian
from ppmh.proposals.steps.moves import move_across_steps
from ppmh.proposals.structured.rules import linked_elements, summed_out
from ppmh.proposals.structured.switches import switched_unknowns
from ppmh.proposals.tied.carry import carry_counts
from ppmh.proposals.tied.moves import move_ties


class Discrete(Proposal):
    """Becomes the move that suits one discrete variable, once its range is known."""

    unconstrained = False

    def bind(self, block: Block) -> Proposal:
        (unknown,) = block.unknowns
        if unknown.dist.event_shape:
            return Exchange().bind(block)
        ends = known_range(unknown)
        few = ends is not None and (ends[1] - ends[0]).max() < MOST_VALUES_TO_WEIGH
        if few:
            return (IntegerWalk() if block.calls_python else Gibbs()).bind(block)
        # Without a known range, only a draw from the prior can reach a distant mode.
        unbounded = ends is None and has_compiled_draws(unknown.dist)
        jumps = unbounded or needs_jumps(unknown.dist)
        return (PriorJumps() if jumps else IntegerWalk()).bind(block)


class _ThroughBlackBoxes(Hamiltonian):
    recentres = False  # or moving a parent would move these too, and cost a call


def _guides_a_path(box: Node) -> bool:
    """A noisy box's gradient does not: fresh noise would decide every path's acceptance."""
    return getattr(box.attr, "has_gradient", False) and not box.attr.noisy


def _each_discrete(choice: Choice) -> None:
    for node in choice.discrete():
        choice.claim([node], Discrete())


def _behind_black_boxes(choice: Choice) -> None:
    opaque = choice.feeding(box for box in choice.boxes if not _guides_a_path(box))
    claim_without_gradients(choice, [x for x in choice.continuous() if x in opaque])
    choice.claim([x for x in choice.continuous() if x in choice.costly], _ThroughBlackBoxes())


def _smooth(choice: Choice) -> None:
    choice.claim(choice.continuous(), Hamiltonian())


def _between_components(choice: Choice) -> None:
    variables = {x: choice.model.variables[x] for x in choice.variables if x.dtype == FLOAT}
    for node, variable in variables.items():
        if needs_jumps(variable.dist):
            choice.add([node], ComponentJumps())
    for node, variable in variables.items():
        if has_mixed_gaps(variable):
            choice.add([node], GapJumps())


# A rule that claims some of a kind of unknowns goes before the one that takes all the rest.
RULES: list[Callable[[Choice], None]] = [
    move_across_steps,
    switched_unknowns,
    linked_elements,
    move_ties,
    _each_discrete,
    _behind_black_boxes,
    _smooth,
    summed_out,
    _between_components,
    carry_counts,
]


def default_proposals(model: Model, variables: Iterable[Node]) -> list[Step]:
    """Split variables into groups that move together, each with its proposal."""
    choice = Choice(model, variables)
    for rule in RULES:
        rule(choice)
    return choice.steps
