"""Delayed rejection (Tierney and Mira, 1999): a path that blows up is tried with finer steps.

The step that suits the bulk is unstable wherever the posterior is much narrower. The candidate is
the end of the coarsest path that does not fail. To be reversible, it counts only if the coarser
paths back from that end fail too. A failed path has no chance of acceptance, to within rounding,
so that check is all that the Hastings term needs.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ppmh import math as m
from ppmh.graph import Node, as_node
from ppmh.graph.control import loop_while
from ppmh.proposals.gradient import settings

# Each level's path out, then the coarser ones back: the level in question, and the path's own.
_STAGES = np.array([(k, own) for k in range(settings.RETRIES + 1) for own in (k, *range(k))])
ALL_STAGES = len(_STAGES)

# (whether it goes back, the last end, how many times finer) -> its end, and whether it failed
Path = Callable[[Node, list[Node], Node], tuple[Sequence[Node], Node]]


@dataclass
class Outcome:
    end: list[Node]
    reversible: Node
    work: Node  # the steps taken, as a multiple of the first path's


def first_stable(path: Path, start: Sequence[Node], stages: Node | int) -> Outcome:
    """Follow paths until one holds. With one stage, there is no second try."""

    def stage(index: Node, values: list[Node]) -> list[Node]:
        _, found, reversible, work, *end = values
        level, own = (as_node(column)[index] for column in _STAGES.T)
        finer = as_node(settings.FINER ** _STAGES[:, 1])[index]
        back = own < level
        wanted = ~back | found
        reached, failed = path(back, end, finer)
        found = m.where(back, found, ~failed | (level == settings.RETRIES))
        reversible &= ~(back & found) | failed
        going = ~found | (reversible & (m.where(back, own + 1, 0) < level))
        end = [m.where(back, old, new) for old, new in zip(end, reached, strict=True)]
        return [going, found, reversible, work + wanted * finer, *end]

    _, _, reversible, work, *end = loop_while(stages, [True, False, True, 0, *start], stage)
    return Outcome(end, reversible, work)
