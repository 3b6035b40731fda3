"""Chooses proposals for the unknowns that the user leaves to ppmh."""

from collections.abc import Iterable, Sequence

from ppmh.graph import FLOAT, Node, inputs_of, toposort
from ppmh.graph.control import CALL
from ppmh.model import Model
from ppmh.proposals.base import Block, Proposal
from ppmh.proposals.elementwise.fixed_total import Exchange
from ppmh.proposals.elementwise.gap_jumps import GapJumps, has_mixed_gaps
from ppmh.proposals.elementwise.gibbs import Gibbs, known_range
from ppmh.proposals.elementwise.integer_walk import IntegerWalk
from ppmh.proposals.elementwise.prior_draws import ComponentJumps, PriorJumps, needs_jumps
from ppmh.proposals.gradient.hamiltonian import Hamiltonian
from ppmh.proposals.gradient_free.fitted import Fitted
from ppmh.target.build import build_target

_MOST_VALUES_TO_WEIGH = 16


class Discrete(Proposal):
    """Becomes the move that suits one discrete variable, once its range is known."""

    unconstrained = False

    def bind(self, block: Block) -> Proposal:
        (unknown,) = block.unknowns
        if unknown.dist.event_shape:
            return Exchange().bind(block)
        ends = known_range(unknown)
        few = ends is not None and (ends[1] - ends[0]).max() < _MOST_VALUES_TO_WEIGH
        if few:
            return (IntegerWalk() if block.calls_python else Gibbs()).bind(block)
        return (PriorJumps() if needs_jumps(unknown.dist) else IntegerWalk()).bind(block)


class _ThroughBlackBoxes(Hamiltonian):
    recentres = False  # or moving a parent would move these too, and cost a call


def _boxes(model: Model) -> list[tuple[Node, Sequence[Node]]]:
    """Return each black box, with the variables in its inputs."""
    if any(variable.dist.has_user_code for variable in model.variables.values()):
        target = build_target(model)  # only building a user's density shows what it calls
        masks = {node: target.mask([x.coordinate]) for node, x in target.unknowns.items()}
        return [(b, [x for x in masks if masks[x] & target.mask([b])]) for b in target.boxes]
    parameters = [node for variable in model.variables.values() for node in variable.dist.nodes()]
    nodes = toposort([*parameters, *model.potentials])
    return [(node, inputs_of([node])) for node in nodes if node.op is CALL]


def _feeding(model: Model, inputs: Iterable[Sequence[Node]]) -> set[Node]:
    """Return the variables whose moves change these inputs, through bounds too."""
    feeding = set[Node]().union(*inputs)
    for node, variable in reversed(model.declared.items()):
        if node in feeding:
            feeding.update(part.node for part in variable.parts)
        moves = variable.observed is None or bool(variable.parts)
        if node in feeding and node.dtype == FLOAT and moves:
            feeding.update(inputs_of([variable.transform_for(variable.dist).forward(node)]))
    return feeding


def _guides_a_path(box: Node) -> bool:
    """A noisy box's gradient does not: fresh noise would decide every path's acceptance."""
    return getattr(box.attr, "has_gradient", False) and not box.attr.noisy


def default_proposals(model: Model, variables: Sequence[Node]) -> list[tuple[list[Node], Proposal]]:
    """Split variables into groups that move together, each with its proposal."""
    boxes = _boxes(model)
    costly = _feeding(model, (inputs for _, inputs in boxes))
    opaque = _feeding(model, (inputs for box, inputs in boxes if not _guides_a_path(box)))
    variables = [node for node in variables if node.size]
    continuous = [node for node in variables if node.dtype == FLOAT]
    groups: list[tuple[list[Node], Proposal]] = [
        *(([node], Discrete()) for node in variables if node.dtype != FLOAT),
        ([node for node in continuous if node in opaque], Fitted()),
        (
            [node for node in continuous if node in costly and node not in opaque],
            _ThroughBlackBoxes(),
        ),
        ([node for node in continuous if node not in costly], Hamiltonian()),
        *(([x], ComponentJumps()) for x in continuous if needs_jumps(model.variables[x].dist)),
        *(([x], GapJumps()) for x in continuous if has_mixed_gaps(model.variables[x])),
    ]
    return [group for group in groups if group[0]]
