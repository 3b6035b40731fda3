"""One transition, as an expression from a point and noise to the next point."""

from collections.abc import Sequence
from typing import Any

from ppmh import math as m
from ppmh.graph import Node, Noise, as_node
from ppmh.kernel.accept import acceptance_probability, accepts
from ppmh.kernel.nan_watch import NanLog
from ppmh.proposals.base import Proposal
from ppmh.target.point import Point

_FEW_STEPS = 2  # with these, copying the whole state at every move is cheaper than sharing it


def _decide(
    proposal: Proposal, point: Point, noise: Noise, turn: Node, tuning: Node, nans: NanLog
) -> tuple[Point, list[Node]]:
    """Propose once. Return the next point, and how many decisions were accepted and made."""
    candidate = proposal.propose(point, noise, turn)
    probability = acceptance_probability(candidate.log_target_ratio(), candidate.log_hastings)
    accepted = accepts(probability, noise)
    learned = proposal.learn(candidate, probability)
    following = candidate.settle(accepted)
    if learned:
        # These belong to this point already. Rebuilding them would run the whole move again.
        moved = (candidate.point[x] for x in proposal.block.coordinates)
        made = [probability, as_node(candidate.log_hastings), *candidate.notes.values(), *moved]
        here = point.given({node: node for node in made if node.inputs})
        following = following.given(
            {memory: m.where(tuning, here[new], point[memory]) for memory, new in learned.items()}
        )
    following = following.given(nans.noted(candidate))
    tried = m.broadcast_to(candidate.tried, accepted.shape)
    return following, [m.sum(accepted & tried), m.sum(tried)]


def _step(
    proposal: Proposal, point: Point, noise: Noise, tuning: Node, nans: NanLog
) -> tuple[Point, Node]:
    """Make all of a proposal's passes. Return the share of them that was accepted."""

    def one_pass(turn: Node, point: Point, counts: list[Node]) -> tuple[Point, list[Node]]:
        point, new = _decide(proposal, point, noise.fork(turn), turn, tuning, nans)
        return point, [old + more for old, more in zip(counts, new, strict=True)]

    if alternatives := proposal.alternatives(noise):
        rates = [as_node(0.0)]
        for other, chosen, memory in alternatives:

            def act(_: Node, at: Point, __: Any, other: Any = other, memory: Any = memory) -> Any:
                at, rate = _step(other, at, noise, tuning, nans)
                return at.given({memory: rate}), [rate]

            point, rates = point.repeat(chosen, rates, act)
        return point, rates[0]
    if isinstance(proposal.passes, int) and proposal.passes == 1:
        point, (accepted, tried) = _decide(proposal, point, noise, as_node(0), tuning, nans)
    else:
        moving = proposal.block.coordinates
        point, (accepted, tried) = point.repeat(proposal.passes, [0, 0], one_pass, moving)
    return point, accepted / tried


def transition(
    proposals: Sequence[Proposal],
    point: Point,
    noise: Noise,
    sweeps: Any,
    tuning: Node,
    nans: NanLog,
    made: Any = 0,
    tallies: Sequence[Any] = (),
) -> tuple[Point, list[Node]]:
    """Apply every step in order, `sweeps` times. Return each step's summed acceptance rates too.

    An iteration that was paused after `made` sweeps, with these `tallies`, goes on exactly.
    """

    def sweep(index: Node, point: Point, totals: list[Node]) -> tuple[Point, list[Node]]:
        own = noise.fork(made + index)
        for number, proposal in enumerate(proposals):
            point = point.rebased() if len(proposals) > _FEW_STEPS else point
            point, accepted = _step(proposal, point, own, tuning, nans)
            totals[number] += accepted
        return point, totals

    return point.repeat(sweeps, tallies or [0.0] * len(proposals), sweep)


def watched(proposals: Sequence[Proposal], point: Point, rates: Sequence[Node]) -> dict[str, Node]:
    """Return what the steps' warm-ups see, each under its step's number."""
    return {
        f"{number}/{name}": node
        for number, (proposal, rate) in enumerate(zip(proposals, rates, strict=True))
        for name, node in (proposal.watch(point) | {"accepted": rate}).items()
    }
