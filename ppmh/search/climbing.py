"""Many climbs at once: L-BFGS as one compiled pass, with a climb in each lane.

Each pass evaluates one trial point. The first guess at the inverse Hessian is diagonal, and is
updated as Gilbert and Lemaréchal (1989) suggest. Without a gradient it takes finite differences.
"""

from typing import NamedTuple

import numpy as np

from ppmh import math as m
from ppmh.compiler import Entry, Program, lane_width
from ppmh.graph import BOOL, INT, Node, loop, placeholder, substitute
from ppmh.graph.control import KEY
from ppmh.graph.rewrites import cost
from ppmh.search.space import Space

_MEMORY = 6  # the pairs of step and change in slope that L-BFGS keeps
_LEVEL, _COSTLY_LEVEL = 1e-7, 3e-3  # a climb ends when this is all the gain in sight, twice running
_PROBE = 0.03  # a first step of this share of the longest shows the curvature, and is not taken
_DIFFERENCE = 1e-4  # of a coordinate's scale
_LONGEST_STEP = 2.0  # in the reference's scales, or in distances from its centre


class State(NamedTuple):
    trial: Node
    trial_height: Node
    trial_slope: Node
    place: Node
    height: Node
    slope: Node
    direction: Node
    length: Node
    steps: Node
    changes: Node
    variance: Node
    level_passes: Node
    probing: Node
    active: Node


class Climber:
    """The compiled pass. Unless `climbing`, it only evaluates the trial points."""

    def __init__(self, space: Space) -> None:
        self.space, size = space, space.size
        vector, memory = (size,), (min(_MEMORY, size + 1), size)
        shapes = [vector, (), vector, vector, (), vector, vector, (), memory, memory, vector]
        inputs = [placeholder("climb", shape) for shape in shapes]
        inputs += [placeholder("climb", (), dtype) for dtype in (INT, BOOL, BOOL)]
        self.state = State(*inputs)
        self.level = _COSTLY_LEVEL if space.target.boxes else _LEVEL
        self.climbing = placeholder("climbing", (), INT)
        self.centre, self.scale = placeholder("centre", vector), placeholder("scale", vector)

        new = State(*loop(self.climbing, self.state, lambda _, old: self._next(State(*old))))
        height, slope, likeliest = space.at(self.state.trial, self.state.active, space.has_gradient)
        self.density_cost = 3 * cost(*(term.total for term in space.target.terms))  # with its slope
        self.cost = self.density_cost * (1 + sum(2 * each.count for each in space.summed))
        self.cost += 10 * memory[0] * size + 300
        here = {self.state.trial: new.trial, self.state.active: new.active}
        height, slope, *likeliest = substitute([height, slope, *likeliest], here)
        new = new._replace(
            trial_height=m.where(m.isfinite(height), height, -np.inf), trial_slope=slope
        )
        entry = Entry(dict(zip(self.state, new, strict=True)), likeliest)
        shared = [self.climbing, self.centre, self.scale, KEY, *space.held]
        self.program = Program(self.state, shared, [entry], lane_width(8))

    def _differences(self, state: State, wanted: Node) -> Node:
        steps = _DIFFERENCE * m.sqrt(state.variance) + 1e-12 * m.abs(state.trial)

        def differ(axis: Node, slopes: list[Node]) -> list[Node]:
            on_axis = np.arange(self.space.size) == axis
            height = self.space.at(state.trial + m.where(on_axis, steps, 0.0), wanted, False)[0]
            return [m.where(on_axis, (height - state.trial_height) / steps, slopes[0])]

        return loop(self.space.size, [state.slope], differ)[0]

    def _next(self, old: State) -> State:
        """Take the trial point or shorten the step, and choose the next trial point."""
        rise, expected = old.trial_height - old.height, old.length * (old.slope @ old.direction)
        taken = old.active & ~old.probing & (rise > 1e-4 * expected)
        slope = old.trial_slope if self.space.has_gradient else self._differences(old, taken)
        slope = m.where(taken, m.where(m.isfinite(slope), slope, 0.0), old.slope)
        place = m.where(taken, old.trial, old.place)
        step, change = place - old.place, old.slope - slope
        follows = taken & (old.height > -np.inf)
        curved = follows & (step @ change > 0)

        norm = m.sqrt(step @ change)
        steps, changes = (
            m.where(curved, m.concatenate([(new / norm)[None], kept[:-1]]), kept)
            for new, kept in ((step, old.steps), (change, old.changes))
        )
        fitted = _updated_variance(old.variance, steps[0], changes[0])
        # Where the slope steepens, a step could be longer.
        variance = m.where(curved, fitted, m.where(follows, 4.0, 1.0) * old.variance)
        variance = m.where((variance > 0) & (variance < np.inf), variance, old.variance)
        steps, changes = (m.where(follows & ~curved, 0.0, x) for x in (steps, changes))
        direction = _newton_step(slope, steps, changes, variance)

        room = _LONGEST_STEP * (self.scale + m.abs(place - self.centre) / 2)
        longest = m.minimum(1 / m.max(m.abs(direction) / room), 1e3)
        # The peak of the parabola through what the step has shown, in units of that step.
        peak = m.where(rise < expected, 0.5 * expected / (expected - rise), np.inf)
        retry = old.length * m.clip(peak, 0.1, m.where(old.probing, np.inf, 0.5))
        length = m.minimum(m.where(taken, m.where(follows, 1.0, _PROBE * longest), retry), longest)
        is_level = ~(length * (slope @ direction) > self.level * m.where(taken, 1.0, 1e-3))
        level_passes = m.where(is_level, old.level_passes + 1, 0)
        height = m.where(taken, old.trial_height, old.height)
        active = old.active & (level_passes < 2) & (height > -np.inf)
        trial = m.where(active, place + length * direction, place)
        return old._replace(
            trial=trial, place=place, height=height, slope=slope, direction=direction,
            length=length, steps=steps, changes=changes, variance=variance,
            level_passes=level_passes, probing=taken & ~follows, active=active,
        )  # fmt: skip


def _updated_variance(variance: Node, step: Node, change: Node) -> Node:
    """`step @ change` is 1."""
    inverse = (variance @ m.square(change)) / variance
    pull = inverse * step
    return 1 / (inverse + m.square(change) - m.square(pull) / (pull @ step))


def _newton_step(slope: Node, steps: Node, changes: Node, variance: Node) -> Node:
    """The two-loop recursion, for pairs that are scaled so that their products are 1."""
    count = len(steps)

    def back(k: Node, state: list[Node]) -> list[Node]:
        share = steps[k] @ state[0]
        return [state[0] - share * changes[k], m.where(np.arange(count) == k, share, state[1])]

    def forth(k: Node, state: list[Node]) -> list[Node]:
        k = count - 1 - k
        return [state[0] + (shares[k] - changes[k] @ state[0]) * steps[k]]

    rest, shares = loop(count, [slope, np.zeros(count)], back)
    return loop(count, [variance * rest], forth)[0]
