"""Chooses how the unknowns behind black boxes without gradients are split between moves."""

from ppmh.black_boxes.rows import rows_of
from ppmh.graph import Node, inputs_of
from ppmh.graph.sparsity import colouring
from ppmh.proposals.base import Block
from ppmh.proposals.blockwise.blockwise import Blockwise
from ppmh.proposals.blockwise.grouping import Grouping
from ppmh.proposals.blockwise.settings import MOST_SEPARATE_FITS
from ppmh.proposals.choice import Choice
from ppmh.proposals.gradient_free.fitted import Fitted
from ppmh.proposals.gradient_free.settings import FEW, MANY
from ppmh.target.build import build_target
from ppmh.target.state import StateLayout
from ppmh.target.target import Target


def claim_without_gradients(choice: Choice, variables: list[Node]) -> None:
    """Give these variables `Blockwise` where they fall into groups that gain by it, or `Fitted`."""
    if not variables or (len(choice.boxes) < 2 and not any(map(rows_of, choice.boxes))):
        choice.claim(variables, Fitted())
        return
    target = build_target(choice.model, set(choice.continuous()))
    for own in _separate(target, variables):
        if _gains(Grouping(Block(StateLayout(target), [target.unknowns[x] for x in own]))):
            choice.claim([*own, *_parents(choice, own)], Blockwise())
        else:
            choice.claim(own, Fitted())


def _separate(target: Target, variables: list[Node]) -> list[list[Node]]:
    """Split variables into sets that share no term. Many small sets stay together."""
    bits = {x: target.bits[target.unknowns[x].coordinate] for x in variables}
    sets, everything = list(bits.values()), sum(bits.values())
    for mask in {target.mask([term.total]) & everything for term in target.terms} - {0}:
        sets = [*(x for x in sets if not x & mask), sum(x for x in sets if x & mask)]
    found = [[x for x in variables if bits[x] & mask] for mask in sorted(sets)]
    if len(found) <= MOST_SEPARATE_FITS:
        return found
    large = [own for own in found if sum(x.size for x in own) > FEW]
    small = [x for own in found if sum(y.size for y in own) <= FEW for x in own]
    return [*large, small] if small else large


def _gains(grouping: Grouping) -> bool:
    """A joint fit of few unknowns follows their bends, and the correlations between groups."""
    if grouping.count < 2 or any(map(rows_of, grouping.boxes)):
        return grouping.count > 1
    if grouping.count <= MOST_SEPARATE_FITS and grouping.block.size <= FEW:
        return False
    patterns = [linked for parts in grouping.parts.values() for _, linked in parts]
    few = FEW if grouping.count > MOST_SEPARATE_FITS else MANY
    return grouping.block.size > few or not colouring(patterns, grouping.count).any()


def _parents(choice: Choice, variables: list[Node]) -> list[Node]:
    """Return the variables in their priors, unless these are too many to move without gradients."""
    used = set(
        inputs_of(x for node in variables for x in choice.model.variables[node].dist.nodes())
    )
    parents = [x for x in choice.continuous() if x in used and x not in choice.costly]
    return parents if sum(x.size for x in parents) <= 2 * FEW else []
