"""The plain kernel: every step in turn proposes, and the accept rule decides."""

from collections.abc import Sequence
from typing import Any

from ppmh import math as m
from ppmh.compiler import Entry
from ppmh.graph import Node, Noise, as_node, placeholder
from ppmh.graph.control import KEY, LIVE
from ppmh.kernel.accept import acceptance_probability, accepts
from ppmh.kernel.kernel import SUMMED_STATS, Transition, probes, report
from ppmh.kernel.nan_watch import NanLog
from ppmh.kernel.step import Assignment
from ppmh.proposals.adaptation.schedule import Schedule, Tuner, interleave
from ppmh.proposals.base import Block, Proposal
from ppmh.target.point import Point
from ppmh.target.state import StateLayout
from ppmh.target.target import Target

_FEW_STEPS = 2  # with these, copying the whole state at every move is cheaper than sharing it


class Sweep:
    """A `Kernel` that applies each step once per sweep, in order."""

    def __init__(self, target: Target, assignments: Sequence[Assignment]) -> None:
        self.layout = layout = StateLayout(target)
        self.settings, self.tuning = layout.settings, layout.tuning
        self.nans = NanLog(layout)
        self.proposals: Sequence[Proposal] = [
            each.proposal.bind(Block(layout, [target.unknowns[x] for x in each.variables]))
            for each in assignments
        ]
        self.accept_counts: Sequence[Node] = [placeholder("accepted") for _ in assignments]

    def refresh(self, noise: Noise, live: Node) -> Entry:
        cached = self.layout.cached
        point = Point(self.layout, {LIVE: live, KEY: noise.key()})
        for box in self.layout.boxes:
            point = point.given({box: m.where(live, point[box], cached[box])})
        updates = {slot: point[node] for node, slot in cached.items()}
        return Entry(updates, [point.log_density, *(point[node] for node in probes(self))])

    def advance(self, noise: Noise, sweeps: Any, made: Any) -> Transition:
        layout, proposals = self.layout, self.proposals

        def sweep(index: Node, point: Point, counts: list[Node]) -> tuple[Point, list[Node]]:
            own = noise.fork(made + index)
            for number, proposal in enumerate(proposals):
                point = point.rebased() if len(proposals) > _FEW_STEPS else point
                point, accepted = self._step(proposal, point, own)
                counts[number] += accepted
            return point, counts

        start = Point(layout, {LIVE: as_node(True), **layout.cached})
        point, counts = start.repeat(sweeps, self.accept_counts, sweep)
        rates = [count / (made + sweeps) for count in counts]
        labels = [f"{number}: {proposal.block}" for number, proposal in enumerate(proposals)]
        watched = {
            f"{number}/{name}": node
            for number, (proposal, rate) in enumerate(zip(proposals, rates, strict=True))
            for name, node in (proposal.watch(point) | {"accepted": rate}).items()
        }
        updates = {slot: point[node] for node, slot in layout.inputs.items()}
        axes = {"accepted": {"step": labels}} if len(labels) > 1 else {}
        return Transition(point, updates, counts, report(point, proposals, rates), watched, axes)

    def warm_up(self, tuner: Tuner) -> Schedule:
        for last in (False, True):
            steps = [(n, x) for n, x in enumerate(self.proposals) if x.changes_mode == last]
            yield from interleave({f"{n}/": each.warm_up(tuner) for n, each in steps})

    def _step(self, proposal: Proposal, point: Point, noise: Noise) -> tuple[Point, Node]:
        """Make all of a proposal's passes. Return the share of them that was accepted."""

        def one_pass(turn: Node, point: Point, counts: list[Node]) -> tuple[Point, list[Node]]:
            point, new = self._decide(proposal, point, noise.fork(turn), turn)
            return point, [old + more for old, more in zip(counts, new, strict=True)]

        if alternatives := proposal.alternatives(noise):
            rates = [as_node(0.0)]
            for other, chosen, kept in alternatives:

                def act(_: Node, at: Point, __: Any, other: Any = other, kept: Any = kept) -> Any:
                    at, rate = self._step(other, at, noise)
                    return at.given({kept: rate}), [rate]

                point, rates = point.repeat(chosen, rates, act)
            return point, rates[0]
        if isinstance(proposal.passes, int) and proposal.passes == 1:
            point, (accepted, tried) = self._decide(proposal, point, noise, as_node(0))
        else:
            moving = proposal.block.coordinates
            point, (accepted, tried) = point.repeat(proposal.passes, [0, 0], one_pass, moving)
        return point, accepted / m.maximum(tried, 1)

    def _decide(
        self, proposal: Proposal, point: Point, noise: Noise, turn: Node
    ) -> tuple[Point, list[Node]]:
        """Propose once. Return the next point, and how many decisions were accepted and made."""
        candidate = proposal.propose(point, noise, turn)
        log_hastings = candidate.log_hastings
        if candidate.tuning_bias is not None:
            log_hastings = log_hastings + m.where(self.tuning, candidate.tuning_bias, 0.0)
        probability = acceptance_probability(candidate.log_target_ratio(), log_hastings)
        accepted = accepts(probability, noise)
        learned = proposal.learn(candidate, probability)
        following = candidate.settle(accepted)
        if learned:
            # These belong to this point already. Rebuilding them would run the whole move again.
            moved = (candidate.point[x] for x in proposal.block.coordinates)
            made = [probability, as_node(candidate.log_hastings), *candidate.notes.values(), *moved]
            here = point.given({node: node for node in made if node.inputs})
            following = following.given(
                {x: m.where(self.tuning, here[new], point[x]) for x, new in learned.items()}
            )
        reported = {} if proposal.changes_mode else self.nans.noted(candidate)  # jumps go far out
        for name, value in candidate.stats.items():
            kept = self.layout.stats[name]
            combine = SUMMED_STATS.get(name, lambda _, latest: latest)
            reported[kept] = m.cast(combine(point[kept], value), kept.dtype)
        tried = m.broadcast_to(candidate.tried, accepted.shape)
        return following.given(reported), [m.sum(accepted & tried), m.sum(tried)]
