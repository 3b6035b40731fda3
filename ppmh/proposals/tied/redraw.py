"""A step in a parent, with fresh values for the descendants that it confines."""

from collections.abc import Collection
from typing import Any

import numpy as np

from ppmh import math as m
from ppmh.distributions import Distribution
from ppmh.graph import Array, Node, Noise, as_node, calls_in
from ppmh.graph.count_noise import CountNoise
from ppmh.model.joint import Unknown
from ppmh.proposals.adaptation.schedule import Schedule, Tuner
from ppmh.proposals.base import Block, Candidate, flatten
from ppmh.proposals.elementwise.dependence import by_row
from ppmh.proposals.elementwise.integer_walk import fit_scale, signed_step
from ppmh.proposals.tied.sets import SetProposal, of_colour
from ppmh.target.point import Point

PARENT, DESCENDANT, SLACK = 1, 2, 3  # the entries of `members`


class Redraw(SetProposal):
    """Each set's parent moves. Its descendants whose priors change are then drawn from them.

    A parent with `widths` values from `lowest` on takes any other. With width 0 it takes a step.
    A set's slack element, if it has one, then restores the sum in the set's row of `sums`.
    """

    def __init__(
        self, members: Any, followers: Collection[str], lowest: Array, widths: Array, sums: Any
    ) -> None:
        super().__init__(members, followers)
        self.lowest, self.widths, self.sums = lowest, widths, sums

    def setup(self, block: Block) -> None:
        super().setup(block)
        self.roles = self.sets.by_element(self.members)
        self.weights = self.sets.by_element(self.sums)
        # The way back must see the same priors, so none may change after its draw.
        target, elements, later = block.target, self.elements, 0
        is_read = np.zeros(elements.size, bool)
        for unknown in reversed(block.unknowns):
            later |= target.mask([unknown.coordinate])
            roles = self.roles[:, elements.places.get(unknown, slice(0))]
            if (roles == DESCENDANT).any():
                prior = [target.rewritten(node) for node in unknown.dist.nodes()]
                if target.mask(prior) & later or calls_in(prior):  # as re-centring can bring about
                    roles[roles == DESCENDANT] = 0
                for pattern in elements.patterns(elements.written(prior)):
                    is_read[pattern.indices] = True
        self.roles[(self.roles == SLACK) & is_read] = 0
        self.scale = block.setting(np.ones(self.elements.size))

    def propose(self, point: Point, noise: Noise, turn: Node) -> Candidate:
        sets, colour = self.sets, self.colour(noise, turn)
        moved, log_hastings = point, as_node(np.zeros(sets.width))
        for unknown in self.block.unknowns:
            if unknown not in self.elements.places:
                moved = moved.moved({unknown.coordinate: self.followed(point, unknown, moved)})
                continue
            place, value = self.elements.places[unknown], point[unknown.coordinate]
            roles = self.roles[:, place].reshape(-1, *value.shape)
            if (roles == PARENT).any():
                stepped = self._stepped(m.ravel(value), place, noise).reshape(value.shape)
                value = m.where(of_colour(roles == PARENT, colour), stepped, value)
            if (roles == DESCENDANT).any():
                before, after = self._prior(unknown, point), self._prior(unknown, moved)
                first: Any = (
                    slice(None),
                    ...,
                    *[0] * len(after.event_shape),
                )  # one per event
                slots = of_colour(sets.slots[:, place].reshape(roles.shape)[first], colour)
                redraws = of_colour(roles[first] == DESCENDANT, colour) & _differ(before, after)
                drawn = after.sample(CountNoise(noise.key()))
                value = m.where(by_row(redraws, value.ndim), drawn, value)
                terms = before.logp(point[unknown.coordinate]) - after.logp(drawn)
                log_hastings += sets.gathered(m.ravel(m.where(redraws, terms, 0.0)), m.ravel(slots))
            moved = moved.moved({unknown.coordinate: value})
        values = flatten([moved[x] for x in self.elements.coordinates])
        if (self.roles == SLACK).any():
            changes = of_colour(self.weights, colour) * (values - self.values(point))
            excess = sets.spread(sets.gathered(changes, of_colour(sets.slots, colour)), colour)
            values -= m.where(of_colour(self.roles == SLACK, colour), excess, 0)
        return self.candidate(point, values, colour, noise, log_hastings)

    def _prior(self, unknown: Unknown, point: Point) -> Distribution:
        return unknown.dist.map(lambda node: point[self.block.target.rewritten(node)])

    def _stepped(self, values: Node, place: slice, noise: Noise) -> Node:
        lowest, widths = self.lowest[place], self.widths[place]
        if not widths.all():
            return values + signed_step(self.scale[place], noise)
        step = 1 if widths.max() <= 2 else noise.integers(1, widths, values.shape)
        others = values + step
        return m.where(others >= lowest + widths, others - widths, others)

    def warm_up(self, tuner: Tuner) -> Schedule:
        return fit_scale(tuner, self.scale)


def _differ(before: Distribution, after: Distribution) -> Node:
    """Return where two priors have different parameters. The way back then redraws the same."""
    parameters: list[list[tuple[Node, int]]] = [[], []]
    for found, dist in zip(parameters, (before, after), strict=True):
        dist.rearrange(lambda node, axes, found=found: found.append((node, axes)))  # type: ignore[misc]
    differ = as_node(False)
    for (old, axes), (new, _) in zip(*parameters, strict=True):
        if old is not new:
            differ |= m.any(old != new, tuple(range(-min(axes, old.ndim), 0)))
    return differ
