"""One move for many groups of unknowns, each of which is accepted or rejected by itself."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from ppmh import math as m
from ppmh.black_boxes.rows import called_again, rows_of, where_rows
from ppmh.graph import FLOAT, Array, Node, Noise, as_node, descendants, toposort
from ppmh.graph.sparsity import colouring
from ppmh.proposals.base import Block, Candidate, Proposal, flatten
from ppmh.proposals.blockwise import settings
from ppmh.proposals.blockwise.frames import Frames
from ppmh.proposals.blockwise.grouping import Grouping, Links, links, stacked
from ppmh.proposals.blockwise.mixtures import Mixtures, times
from ppmh.target.point import Point


def _summed(linked: Links, values: Node) -> Node:
    """Return, for each row of the links, the sum of the values that it is linked to."""
    rows, columns = linked.nonzero()
    taken = values if np.array_equal(columns, np.arange(values.size)) else values[columns]
    if np.array_equal(rows, np.arange(linked.shape[0])):
        return taken
    return m.scatter_add(taken, [rows], linked.shape[:1])


def _any(linked: Links, flags: Node) -> Node:
    return _summed(linked, m.cast(flags, FLOAT)) > 0


class Layer(Proposal):
    """Moves groups of one size and level, by a random walk or a draw from each one's own fit.

    Groups that lead none move within their `frames`. A leader takes its groups in the layers
    `below` along, each at the same place in its frame. Groups that share no term have one colour,
    and move in the same pass.
    """

    def __init__(self, grouping: Grouping, groups: Array, below: Sequence["Layer"]) -> None:
        self.grouping, self.groups, self.whole = grouping, groups, (whole := grouping.block)
        self.count, self.size = len(groups), int(grouping.sizes[groups[0]])
        self.members = np.sort(grouping.members[groups].indices.reshape(self.count, -1))
        movable = np.hstack([groups, *(x.groups for x in below)])
        carried = grouping.carries[groups] @ links(movable, movable, (grouping.count,) * 2)
        self.below = [(x, led) for x in below if (led := carried[:, x.groups]).nnz]
        self._elements = (carried @ grouping.members).T.tocsr()
        self._calls = (carried @ grouping.calls).T.tocsr()
        self.is_free = not self._calls.nnz
        self.is_spare = grouping.parents in groups and bool(below)  # they also have a free move
        moves = np.diff(self._elements.indptr) > 0
        moving = [x for x in whole.unknowns if moves[grouping.spans[x.coordinate]].any()]
        self.block = Block(whole.layout, moving)
        parts = self._changing_parts(carried.T.tocsr())
        self.colours = colouring([self._calls, *(x for _, x in parts)], self.count)
        costly = descendants(toposort(node for node, _ in parts), grouping.boxes)
        self._cheap = [pair for pair in parts if pair[0] not in costly]
        self._costly = [pair for pair in parts if pair[0] in costly]
        self.frames = self._frames()
        self.setup(self.block)

    def _frames(self) -> Frames | None:
        """Frames serve groups that lead none, if they depend on other unknowns."""
        grouping, target = self.grouping, self.block.target
        cheap = sum((m.sum(node) for node, _ in self._cheap), as_node(0.0))
        has_others = grouping.levels.any() or target.mask([cheap]) & ~target.mask(grouping.spans)
        if has_others and not grouping.levels[self.groups[0]]:
            with contextlib.suppress(NotImplementedError):  # a cheap term has no gradient
                return Frames(grouping, self.groups, self.members, cheap)
        return None

    def _changing_parts(self, movers: Links) -> list[tuple[Node, Links]]:
        """Return the summands that these groups change, with the groups for each element."""
        found = []
        for term, parts in self.grouping.parts.items():
            own = [(node, linked @ movers) for node, linked in parts]
            own = [pair for pair in own if pair[1].nnz]
            groups = np.unique(np.hstack([linked.indices for _, linked in own] or [[]]))
            # A term's total may be far cheaper than its elements.
            found += (
                [(term.total, links([0], groups, (1, self.count)))] if len(groups) == 1 else own
            )
        return found

    def setup(self, block: Block) -> None:
        count, size = self.count, self.size
        self.best_scale = 2.38 / math.sqrt(size)  # for a normal posterior
        self.repeats = block.setting(np.ones(count))  # moves per sweep, on average
        self.passes = int(self.colours.max() + 1) * m.ceil(m.max(self.repeats))
        self.factors = block.setting(np.tile(np.eye(size), (count, 1, 1)))
        self.log_scales = block.setting(np.full(count, math.log(self.best_scale)), per_chain=True)
        self.mixtures = Mixtures(*map(block.setting, vars(Mixtures.unit(count, size)).values()))
        self.leap_shares = block.setting(np.zeros(count))
        self.searching = block.setting(False)  # for each axis's scale, by steps along it alone
        self.strides = block.setting(np.ones((count, size)), per_chain=True)
        self.tally = block.setting(np.zeros((4, count)), per_chain=True)  # see `learn`
        self.rate = block.setting(0.0, per_chain=True)
        self.last_move: dict[str, Node] = {}
        if self.frames:
            shapes = dict.fromkeys(["inputs", "new_inputs"], self.frames.inputs.shape)
            shapes |= dict.fromkeys(["costly_change", "log_target_ratio", "log_volume"], (count,))
            for name, shape in (shapes | {"place": (count, size)}).items():
                self.last_move[name] = block.setting(np.zeros(shape), per_chain=True)

    def _shifted(self, position: Node, steps: Node, flags: Node) -> Node:
        """Return the whole block's position after the steps of the flagged groups."""
        steps = m.ravel(where_rows(flags, steps, as_node(0.0)))
        return position + m.scatter_add(steps, [self.members.ravel()], position.shape)

    def _changes(self, position: Node) -> dict[Node, Node]:
        spans = self.grouping.spans
        return {x: position[spans[x]].reshape(x.shape) for x in self.block.coordinates}

    def _steps(self, point: Point, place: Node, noise: Noise, axis: Node) -> tuple[Node, ...]:
        """Return each group's step, its Hastings term, and whether it is a leap."""
        leapt, log_hastings = self.mixtures.leap(place, noise)
        chance, shortness = noise.random((2, self.count))
        leaps = chance < self.leap_shares
        shortened = m.clip((shortness / settings.SHORT_STEPS) ** 2, settings.SHORTEST_STEP, 1.0)
        scales = m.exp(point[self.log_scales]) * shortened
        walk = scales[:, None] * times(self.factors, noise.standard_normal(place.shape))
        stride = m.where(chance < 0.5, -1.0, 1.0) * (0.5 + shortness)
        strode = m.where(axis, point[self.strides] * stride[:, None], 0.0)
        steps = m.where(self.searching, strode, where_rows(leaps, leapt - place, walk))
        return steps, m.where(leaps, log_hastings, 0.0), leaps

    def propose(self, point: Point, noise: Noise, turn: Node) -> Candidate:
        colours = int(self.colours.max() + 1)
        is_due = turn // colours + noise.random(self.count) < self.repeats
        active, axis = (
            is_due & (turn % colours == self.colours),
            turn // colours == np.arange(self.size),
        )
        position = self.whole.position(point)
        frame = self.frames and self.frames.at(point)
        place = frame.standardised(position[self.members]) if frame else position[self.members]
        steps, log_hastings, leaps = self._steps(point, place, noise, axis)
        position = self._shifted(position, frame.stretched(steps) if frame else steps, active)
        led_to = point.moved(self._changes(position))
        for layer, led in self.below:
            assert layer.frames
            old, new, own = layer.frames.at(point), layer.frames.at(led_to), position[layer.members]
            taken = _any(led.T.tocsr(), active)
            position = layer._shifted(position, new.placed(old.standardised(own)) - own, taken)
            log_hastings += _summed(led, new.log_volume - old.log_volume)
        candidate = self._candidate(point, position, active, noise)
        candidate.log_hastings = m.where(active, log_hastings, 0.0)
        candidate.notes |= {"leaps": leaps, "steps": steps, "axis": axis}
        if self.frames and frame:
            candidate.notes |= {"place": place, "log_volume": frame.log_volume}
            for name, at in {"inputs": point, "new_inputs": candidate.point}.items():
                candidate.notes[name] = at[self.frames.inputs]
        return candidate

    def _candidate(self, point: Point, position: Node, active: Node, noise: Noise) -> Candidate:
        """Make the calls of each active group whose other terms allow it, and no others."""
        moved = point.moved(self._changes(position), noise)

        def change(parts: Sequence[tuple[Node, Links]]) -> Node:
            if not parts:
                return as_node(np.zeros(self.count))
            changes = flatten([moved[node] - point[node] for node, _ in parts])
            return _summed(stacked([linked for _, linked in parts]).T.tocsr(), changes)

        allowed = active & m.isfinite(cheap := change(self._cheap))
        for box, wanted in self.by_box(allowed).items():
            arguments = [moved[node] for node in box.inputs[1:]]
            moved = moved.given({box: called_again(box, arguments, wanted, point[box])})
        costly = change(self._costly)
        total = m.where(allowed, cheap + costly, m.where(active, -np.inf, 0.0))
        notes = {"active": active, "log_target_ratio": total, "costly_change": costly}
        return _GroupCandidate(point, moved, tried=active, notes=notes, layer=self)

    def by_box(self, flags: Node) -> dict[Node, Node]:
        """Return which calls the flagged groups feed, for each box that the layer makes stale."""
        target, grouping, fed = self.block.target, self.grouping, _any(self._calls, flags)
        changed = target.mask(self.block.coordinates)
        return {
            box: fed[end - math.prod(rows_of(box)) : end].reshape(rows_of(box))
            for box, end in zip(grouping.boxes, grouping.call_ends, strict=True)
            if target.mask([box]) & changed
        }

    def by_coordinate(self, flags: Node) -> dict[Node, Node]:
        """Return which elements the flagged groups move."""
        moved, spans = _any(self._elements, flags), self.grouping.spans
        return {x: moved[spans[x]].reshape(x.shape) for x in self.block.coordinates}

    def learn(self, candidate: Candidate, probability: Node) -> Mapping[Node, Node]:
        """Tune the steps. Count the walks and the leaps, and sum how far each kind went."""
        notes = candidate.notes
        active, change = notes["active"], notes["log_target_ratio"]
        # On a parabola, this factor would make the fall as large as the tolerated one.
        ideal = m.where(m.isfinite(change), m.sqrt(settings.TOLERATED_FALL / m.abs(change)), 0.0)
        fell = ~(change > -settings.TOLERATED_FALL)
        factor = m.where(fell, m.clip(ideal, *settings.SHRINK), m.clip(ideal, *settings.GROW))
        strode = self.searching & active[:, None] & notes["axis"]
        walks, leaps = active & ~notes["leaps"], active & notes["leaps"]
        nudge = settings.GAIN * (probability - 0.234 - 0.2 / self.size)
        squares = m.square(notes["steps"]) / m.sum(m.square(self.factors), -1)
        progress = probability * m.mean(m.minimum(squares, settings.LONGEST_JUMP), -1)
        tally = [m.where(kind, x, 0.0) for x in (1.0, progress) for kind in (walks, leaps)]
        return {
            self.strides: self.strides * m.where(strode, factor[:, None], 1.0),
            self.log_scales: self.log_scales + m.where(walks & ~self.searching, nudge, 0.0),
            self.tally: self.tally + m.stack(tally),
            **{x: where_rows(active, notes[name], x) for name, x in self.last_move.items()},
        }


@dataclass
class _GroupCandidate(Candidate):
    layer: Layer = field(kw_only=True)

    def log_target_ratio(self) -> Node:
        return self.notes["log_target_ratio"]

    def settle(self, accepted: Node) -> Point:
        accepted, old, new = accepted & self.tried, self.current, self.point
        elements, calls = self.layer.by_coordinate(accepted), self.layer.by_box(accepted)
        moved = old.moved({x: m.where(flags, new[x], old[x]) for x, flags in elements.items()})
        return moved.given({x: where_rows(flags, new[x], old[x]) for x, flags in calls.items()})
