"""Which inputs make up the state of the chains. Their values live in the machine that runs."""

from collections.abc import Mapping
from typing import Any

from ppmh.graph import Array, Node, as_array, placeholder, toposort
from ppmh.graph.control import CALL
from ppmh.target.dependencies import Dependents
from ppmh.target.target import Target


class Settings:
    """Inputs of a transition that Python may set between blocks, with their first values."""

    def __init__(
        self, shared: Mapping[Node, Array], per_chain: Mapping[Node, Array] | None = None
    ) -> None:
        self.shared, self.per_chain = dict(shared), dict(per_chain or {})

    def add(self, first: Any, per_chain: bool = False) -> Node:
        """Return a new input."""
        value = as_array(first)
        node = placeholder("setting", value.shape, value.dtype)
        (self.per_chain if per_chain else self.shared)[node] = value
        return node

    def copy(self) -> "Settings":
        return Settings(self.shared, self.per_chain)

    @property
    def firsts(self) -> dict[Node, Array]:
        return self.shared | self.per_chain


class StateLayout:
    """What a chain carries beside its coordinates. Proposals add to it while they are set up."""

    def __init__(self, target: Target) -> None:
        self.target, self.settings = target, Settings(target.settings)
        self.tuning = self.settings.add(True)  # whether warm-up is still going on
        self.adapted: list[Node] = []  # the settings that belong to proposals
        self.stats: dict[str, Node] = {}  # the settings in which proposals report
        self.cached: dict[Node, Node] = {}  # values kept between moves, each with its input
        self.boxes: list[Node] = []  # those of them that are calls
        self.checks: list[Node] = []  # read at each candidate, and cheap only beside its density
        self.dependents = Dependents[Node]()
        for node in (*target.boxes, *target.untempered, *(term.total for term in target.terms)):
            self._keep(node)

    def setting(self, first: Any, per_chain: bool = False) -> Node:
        """Return a new input of the transition, which a proposal's warm-up can change."""
        self.adapted.append(self.settings.add(first, per_chain))
        return self.adapted[-1]

    def cache(self, expression: Node) -> None:
        """Keep an expression's value from move to move, and that of any black box in it."""
        for node in toposort([expression], self.cached):
            if node is expression or node.op is CALL:
                self._keep(node)

    def _keep(self, node: Node) -> None:
        if not (node.is_constant or node in self.cached or node in self.target.bits):
            self.cached[node] = placeholder("cached", node.shape, node.dtype)
            self.dependents.add(node, self.target.mask([node]))
            if node.op is CALL:
                self.boxes.append(node)

    @property
    def inputs(self) -> dict[Node, Node]:
        """Each expression that a transition may change, with the input that holds it."""
        return {x: x for x in (*self.target.coordinates, *self.settings.per_chain)} | self.cached
