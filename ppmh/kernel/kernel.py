"""What a Markov kernel offers to the code that runs it, or that wraps it in another."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from ppmh import math as m
from ppmh.compiler import Entry
from ppmh.graph import Node, Noise, as_node
from ppmh.kernel.nan_watch import NanLog
from ppmh.model.joint import Role
from ppmh.proposals.adaptation.schedule import Schedule, Tuner
from ppmh.proposals.base import Proposal
from ppmh.target.point import Point
from ppmh.target.state import Settings, StateLayout

# These cover all the moves of an iteration. Any other statistic is that of the latest move.
SUMMED_STATS = {"diverging": operator.or_, "n_steps": operator.add}


@dataclass(frozen=True)
class Transition:
    """Some sweeps of a kernel, as expressions of its inputs."""

    point: Point  # where the chain whose draws are kept ends
    updates: Mapping[Node, Node]  # the inputs' new values
    accept_counts: Sequence[Node]  # summed over the sweeps so far
    stats: Mapping[str, Node]  # for `sample_stats`
    watched: Mapping[str, Node]  # for `warm_up`
    stat_axes: Mapping[str, Mapping[str, list[Any]]] = field(default_factory=dict)  # with labels


class Kernel(Protocol):
    """A transition that leaves `layout.target` unchanged whenever `tuning` is false."""

    layout: StateLayout
    settings: Settings  # the layout's, and the kernel's own
    proposals: Sequence[Proposal]
    tuning: Node
    nans: NanLog
    accept_counts: Sequence[Node]  # inputs, which carry the counts of an iteration that is paused

    def refresh(self, noise: Noise, live: Node) -> Entry:
        """Recompute cached values, and black boxes where `live`.

        The entry records the log-density, then `probes`.
        """

    def advance(self, noise: Noise, sweeps: Any, made: Any) -> Transition:
        """Make `sweeps` sweeps of an iteration that has `made` some already."""

    def warm_up(self, tuner: Tuner) -> Schedule:
        """Adapt, as `Proposal.warm_up` does, to windows of what the transition watches."""


def report(point: Point, proposals: Sequence[Proposal], rates: Sequence[Node]) -> dict[str, Node]:
    """Return the statistics of a draw, given each step's acceptance rate."""
    own = (t.total for t in point.target.terms if t.role in (Role.PRIOR, Role.LIKELIHOOD))
    return {
        "lp": sum((point[total] for total in own), as_node(0.0)),
        "accepted": m.stack(rates) if len(rates) > 1 else rates[0],
        **{name: point[node] for name, node in point.layout.stats.items()},
        **{name: node for each in proposals for name, node in each.stats(point).items()},
    }


def probes(kernel: Kernel) -> list[Node]:
    """Return the expressions that warm-up may ask a refresh for."""
    return list(dict.fromkeys(node for each in kernel.proposals for node in each.probes()))
