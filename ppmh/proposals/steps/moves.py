"""The moves that need no gradient, and the rule that gives them to unknowns with steps."""

import math
from collections.abc import Mapping

import numpy as np

from ppmh import math as m
from ppmh.graph import Array, Node, Noise
from ppmh.proposals.adaptation.schedule import Schedule, Tuner
from ppmh.proposals.base import Block, Candidate, Proposal
from ppmh.proposals.choice import Choice
from ppmh.proposals.elementwise.colouring import ColouredRows
from ppmh.proposals.gradient_free.adaptive_walk import AdaptiveWalk
from ppmh.proposals.steps.detect import StepFinder, may_have_steps
from ppmh.target.point import Point

_TARGET_ACCEPT = 0.44  # the best for a walk in one dimension (Gelman, Roberts and Gilks, 1996)
_LONG_JUMPS = 0.3  # their share
_FREE_WIDTH = 3.0  # about the range of a coordinate that is a logarithm or log-odds
_PASSES = 4  # at least, so that a sweep does about as much for these unknowns as a path would
_GAINS = (1.0, 1.0, 0.3, 0.1)  # of the log-scale per unit of excess acceptance, by window
_WINDOW = 50
_MOST_TOGETHER = 20  # elements; beyond, a joint walk is slower than any correlation would make it


class ElementWalk(Proposal):
    """A symmetric walk on each element of a continuous variable, with some long jumps.

    Elements that are conditionally independent move in one pass. A jump is as long as `width`,
    which is the prior's, and now and then far longer or shorter.
    """

    def __init__(self, width: Array | float = 1.0, unconstrained: bool = False) -> None:
        self.width, self.unconstrained = width, unconstrained

    def setup(self, block: Block) -> None:
        block.require_continuous(self)
        (unknown,) = block.unknowns
        shape = unknown.coordinate.shape
        self.rows = ColouredRows(block, shape, own_scale=False)
        self.passes = self.rows.count * math.ceil(_PASSES / self.rows.count)
        self.reach = self.width if unknown.value is unknown.coordinate else _FREE_WIDTH
        self.log_scale = block.setting(np.log(np.full(shape, self.reach) / 4), per_chain=True)
        self.gain = block.setting(_GAINS[0])

    def propose(self, point: Point, noise: Noise, turn: Node) -> Candidate:
        rows, colour = self.rows, turn % self.rows.count
        kind, size, step = (noise.random(rows.shape) for _ in range(3))
        jumps = kind < _LONG_JUMPS
        scale = m.where(jumps, self.reach * size / (1 - size), m.exp(point[self.log_scale]))
        candidate = rows.candidate(point, point[rows.variable] + scale * (2 * step - 1), colour)
        candidate.notes["walked"] = rows.active(colour) & ~jumps
        return candidate

    def learn(self, candidate: Candidate, probability: Node) -> Mapping[Node, Node]:
        change = m.where(candidate.notes["walked"], self.gain * (probability - _TARGET_ACCEPT), 0.0)
        return {self.log_scale: self.log_scale + change}

    def watch(self, point: Point) -> dict[str, Node]:
        return {}

    def warm_up(self, tuner: Tuner) -> Schedule:
        for gain in _GAINS:  # the last holds until all steps have warmed up
            tuner[self.gain] = gain
            yield _WINDOW


class _JointWalk(AdaptiveWalk):
    """Follows the correlations that hold back moves of one element."""

    unconstrained = False

    def setup(self, block: Block) -> None:
        super().setup(block)
        self.passes = block.size


def move_across_steps(choice: Choice) -> None:
    """Take the unknowns with steps from the Hamiltonian move, whose every path they would end."""
    variables = [x for x in choice.continuous() if x not in choice.costly]
    if not (variables and may_have_steps(choice.model, variables)):
        return
    with np.errstate(all="ignore"):
        finder = StepFinder(choice.target)
        stepped = finder.stepped(variables)
        for node in stepped:
            # On its own scale an element moves alone, unless a constraint ties it, as in a simplex.
            variable = choice.model.variables[node]
            tied = variable.transform_for(variable.dist).forward(node).shape != node.shape
            choice.claim([node], ElementWalk(finder.width(node), unconstrained=tied))
    if 1 < sum(node.size for node in stepped) <= _MOST_TOGETHER:
        choice.add(stepped, _JointWalk())
