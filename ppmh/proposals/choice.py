"""What the rules that choose the default steps see of a model, and what they have chosen so far."""

from collections.abc import Iterable, Sequence
from functools import cached_property

from ppmh.graph import FLOAT, Node, inputs_of, toposort
from ppmh.graph.control import CALL
from ppmh.model import Model
from ppmh.proposals.base import Proposal
from ppmh.target.build import build_target
from ppmh.target.target import Target

Step = tuple[list[Node], Proposal]


class Choice:
    """The default steps for some of a model's `variables`. No step may move any other."""

    def __init__(self, model: Model, variables: Iterable[Node]) -> None:
        self.model, self.variables = model, [node for node in variables if node.size]
        self.steps: list[Step] = []
        self._unclaimed = dict.fromkeys(self.variables)

    def discrete(self) -> list[Node]:
        """Return the discrete variables that no step has claimed."""
        return [node for node in self._unclaimed if node.dtype != FLOAT]

    def continuous(self) -> list[Node]:
        """Return the continuous variables that no step has claimed."""
        return [node for node in self._unclaimed if node.dtype == FLOAT]

    def add(self, variables: Sequence[Node], proposal: Proposal) -> None:
        """Add a step, unless it has no variables. Later rules still give them their usual ones."""
        if variables:
            self.steps.append((list(variables), proposal))

    def claim(self, variables: Sequence[Node], proposal: Proposal) -> None:
        """Add a step that takes the place of the variables' usual ones."""
        self.add(variables, proposal)
        self.drop(variables)

    def drop(self, variables: Iterable[Node]) -> None:
        """Give these variables no usual step, since those added so far are all that they need."""
        for node in variables:
            del self._unclaimed[node]

    @cached_property
    def target(self) -> Target:
        """The density on the variables' own values. It costs a trace of the whole model.

        A run has a target of its own, so pass a proposal arrays and variables, not these nodes.
        """
        return build_target(self.model)

    @cached_property
    def boxes(self) -> dict[Node, Sequence[Node]]:
        """Each black box, with the variables in its inputs."""
        variables = self.model.variables.values()
        if any(variable.dist.has_user_code for variable in variables):
            target = self.target  # only building a user's density shows what it calls
            masks = {node: target.mask([x.coordinate]) for node, x in target.unknowns.items()}
            return {b: [x for x in masks if masks[x] & target.mask([b])] for b in target.boxes}
        parameters = [node for variable in variables for node in variable.dist.nodes()]
        nodes = toposort([*parameters, *self.model.potentials])
        return {node: inputs_of([node]) for node in nodes if node.op is CALL}

    @cached_property
    def costly(self) -> set[Node]:
        """The variables whose moves call a black box."""
        return self.feeding(self.boxes)

    def feeding(self, boxes: Iterable[Node]) -> set[Node]:
        """Return the variables whose moves change the inputs of these boxes, through bounds too."""
        feeding = set[Node]().union(*(self.boxes[box] for box in boxes))
        for node, variable in reversed(self.model.declared.items()):
            if node in feeding:
                feeding.update(part.node for part in variable.parts)
            moves = variable.observed is None or bool(variable.parts)
            if node in feeding and node.dtype == FLOAT and moves:
                feeding.update(inputs_of([variable.transform_for(variable.dist).forward(node)]))
        return feeding
