"""What a proposal is, and what it may use: a block of unknowns, a candidate, warm-up."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from ppmh import math as m
from ppmh._errors import DiscreteVariableError
from ppmh.graph import FLOAT, Array, Node, Noise, as_node
from ppmh.model.joint import Role, Unknown
from ppmh.proposals.adaptation.schedule import Schedule, Tuner
from ppmh.target.point import Point
from ppmh.target.sparing import sparing
from ppmh.target.state import StateLayout

BURN_IN = 1000  # iterations that a proposal asks for unless it knows better


def flatten(arrays: Sequence[Node]) -> Node:
    """Join arrays into one vector."""
    return m.concatenate([m.ravel(array) for array in arrays])


def unflatten(vector: Node, like: Sequence[Node]) -> list[Node]:
    """Cut a vector into arrays of these shapes."""
    ends = np.cumsum([node.size for node in like]).tolist()
    return [vector[end - x.size : end].reshape(x.shape) for x, end in zip(like, ends, strict=True)]


class Block:
    """The unknowns that one step updates."""

    def __init__(self, layout: StateLayout, unknowns: Sequence[Unknown]) -> None:
        self.layout, self.target, self.unknowns = layout, layout.target, list(unknowns)
        self.coordinates = [unknown.coordinate for unknown in unknowns]
        self.size = sum(coordinate.size for coordinate in self.coordinates)
        self.setting, self.cache = layout.setting, layout.cache

    def __str__(self) -> str:
        return ", ".join(unknown.name for unknown in self.unknowns)

    @property
    def calls_python(self) -> bool:
        """Whether moving these unknowns costs a call of a black box."""
        return self.target.is_costly(self.coordinates)

    def report(self, **firsts: Any) -> None:
        """Declare the statistics that candidates carry into `sample_stats`, with first values."""
        for name, first in firsts.items():
            if name not in self.layout.stats:
                self.layout.stats[name] = self.layout.settings.add(first, per_chain=True)

    def require_continuous(self, proposal: Proposal) -> None:
        for unknown in self.unknowns:
            if unknown.coordinate.dtype != FLOAT:
                raise DiscreteVariableError(
                    f"{type(proposal).__name__} needs continuous variables, but {unknown.name!r} "
                    "is discrete. Leave it to the default, or give it a step of its own."
                )

    def position(self, point: Point) -> Node:
        """Return the coordinates as one vector."""
        return flatten([point[coordinate] for coordinate in self.coordinates])

    def at(self, point: Point, position: Node, noise: Noise | None, live: Any = True) -> Point:
        """Return the point with this vector as the block's coordinates."""
        parts = unflatten(position, self.coordinates)
        changes = dict(zip(self.coordinates, parts, strict=True))
        return sparing(point, point.moved(changes, noise, live))

    def values(self, point: Point) -> list[Node]:
        """Return the variables' own values."""
        return [point[unknown.value] for unknown in self.unknowns]

    def candidate(self, point: Point, values: Sequence[Node], noise: Noise) -> Candidate:
        """Return the candidate with these own values; the caller adds its Hastings term."""
        changes: dict[Node, Node] = {}
        live = as_node(False)
        wanted = dict(zip(self.unknowns, values, strict=True))
        for unknown in self.target.parents_first(self.unknowns):
            live |= ((value := wanted[unknown]) != point[unknown.value]).any()
            if unknown.value is not unknown.coordinate:  # another proposal needs it unconstrained
                own, free = self.target.inverse(unknown)
                value = point.moved(changes, noise).given({own: value})[free]
            changes[unknown.coordinate] = value
        moved = sparing(point, point.moved(changes, noise, live))
        names = {unknown.name for unknown in self.unknowns}
        jacobians = [
            t.total for t in self.target.terms if t.role is Role.JACOBIAN and t.name in names
        ]
        correction = sum((point[total] - moved[total] for total in jacobians), as_node(0.0))
        return Candidate(point, moved, correction, live)


@dataclass
class Candidate:
    """A proposed point, with the Hastings term log q(current | point) - log q(point | current)."""

    current: Point
    point: Point
    log_hastings: Any = 0.0
    differs: Any = True  # false where the candidate is the current point, which is not evaluated
    tried: Any = True  # which of the decisions count towards the acceptance rate
    notes: dict[str, Node] = field(default_factory=dict)  # for the proposal's own `learn`
    stats: dict[str, Node] = field(default_factory=dict)  # those that `block.report` declared
    tuning_bias: Node | None = None  # added to the log ratio in warm-up, and never after it

    def log_target_ratio(self) -> Node:
        """Return log p(candidate) - log p(current)."""
        return m.where(self.differs, self.point.log_ratio(self.current), 0.0)

    def settle(self, accepted: Node) -> Point:
        """Return the chain's next point."""
        return self.point.choose(accepted & self.differs, self.current)


class Proposal:
    """A way to suggest where a chain goes next. The step applies the accept rule.

    A subclass writes `suggest`, over a vector of unconstrained coordinates. To adapt, it declares
    settings in `setup` and changes them in `warm_up`. Each run works on its own copy.
    """

    unconstrained = True  # or else it acts on the variables' own values
    recentres = False  # whether its warm-up fits the re-centring of hierarchical variables
    fits_modes = False  # whether its warm-up gains from seeing chains change between modes
    tries_neighbours = False  # if so, an integer that never moves is probably just certain
    changes_mode = False  # if so it waits while the others adapt, so they learn one mode's shape
    passes: Any = 1  # candidates per step, each accepted or rejected in turn
    block: Block

    @property
    def adapts(self) -> bool:
        """Whether warm-up changes this proposal."""
        return type(self).warm_up is not Proposal.warm_up or type(self).learn is not Proposal.learn

    def with_target_accept(self, target_accept: float) -> Proposal:
        """Return a copy that aims for this acceptance rate, if it can; or else itself."""
        return self

    def at_temperature(self) -> Proposal:
        """Return the proposal to use in its place on the rungs of tempering."""
        return self

    def prepare_for_swaps(self, tuner: Tuner) -> None:
        """Follow a rung's warm-up. Swaps will bring points from modes that it has not seen."""

    def caution(self) -> str | None:
        """Return a warning for the start of a run, if these unknowns are beyond the proposal."""
        return None

    def diagnose(self, accepted: Array) -> dict[str, str]:
        """Return advice by symptom, given the step's acceptance rates by chain and draw.

        That under "acceptance" is a warning by itself. That under "stuck" or "diverging" ends the
        warning of that symptom, if the run has it.
        """
        return {} if self.adapts else {"stuck": "Try other steps, or the default proposal."}

    def parts(self) -> list[Proposal]:
        """Return the proposals that make the candidates, each with its own Hastings term."""
        return [self]

    def replace(self, **attributes: Any) -> Self:
        """Return a copy with these attributes."""
        changed = copy.copy(self)
        vars(changed).update(attributes)
        return changed

    def bind(self, block: Block) -> Proposal:
        """Return a copy that is set up for these unknowns."""
        bound = self.replace(block=block)
        bound.setup(block)
        return bound

    def setup(self, block: Block) -> None:
        """Check the unknowns, and declare settings with `block.setting(first_value)`."""

    def suggest(self, position: Node, noise: Noise) -> tuple[Node, Any]:
        """Return a candidate vector y, and log q(position | y) - log q(y | position)."""
        raise NotImplementedError(f"{type(self).__name__} must define `suggest` or `propose`.")

    def propose(self, point: Point, noise: Noise, turn: Node) -> Candidate:
        """Return the candidate of pass `turn`. Override this to use more than the position."""
        position, log_hastings = self.suggest(self.block.position(point), noise)
        return Candidate(point, self.block.at(point, position, noise), log_hastings)

    def alternatives(self, noise: Noise) -> Sequence[tuple[Proposal, Node, Node]]:
        """Return the proposals that act in this one's place, if it only chooses among them.

        Each comes with whether it is chosen, and a per-chain setting for its acceptance rate.
        """
        return ()

    def learn(self, candidate: Candidate, probability: Node) -> Mapping[Node, Node]:
        """Return new values of per-chain settings, given the chance of acceptance.

        They take effect during warm-up only.
        """
        return {}

    def watch(self, point: Point) -> dict[str, Node]:
        """Return what `warm_up` sees of each iteration, besides "accepted"."""
        return {"position": self.block.position(point), "log_density": point.log_density}

    def stats(self, point: Point) -> dict[str, Node]:
        """Return statistics of a draw, for `sample_stats`."""
        return {}

    def probes(self) -> list[Node]:
        """Return the expressions that `warm_up` may ask `tuner.refresh` for."""
        return []

    def warm_up(self, tuner: Tuner) -> Schedule:
        """Adapt: `window = yield n` runs n iterations. Return when no more are needed.

        If `tune` runs out, the last window is short and the generator is closed.
        """
        yield BURN_IN
