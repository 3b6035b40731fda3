"""Parallel tempering: a kernel moves every rung, then neighbours swap their points.

One transition is compiled and a loop applies it to each rung, so compile time does not grow with
their number. Even and odd pairs swap in turn, which carries a point along the ladder without
doubling back (Syed, Bouchard-Côté, Deligiannidis and Doucet, 2022).
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ppmh import math as m
from ppmh.compiler import Entry
from ppmh.graph import INT, Node, Noise, as_node, loop, placeholder, substitute
from ppmh.graph.control import LIVE
from ppmh.kernel.accept import acceptance_probability, accepts
from ppmh.kernel.kernel import Kernel, Transition, report
from ppmh.kernel.ladder import Temperatures, first_betas
from ppmh.kernel.rungs import Rungs
from ppmh.kernel.tempered_warm_up import TemperedWarmUp
from ppmh.proposals.adaptation.schedule import Schedule, Tuner
from ppmh.proposals.base import flatten
from ppmh.target.point import Point
from ppmh.target.tempering import TemperedPath


def _by_rung(flags: Node, stack: Node) -> Node:
    return flags.reshape(-1, *[1] * (stack.ndim - 1))


class ReplicaExchange:
    """A `Kernel` that wraps one on a tempered path's target."""

    def __init__(self, inner: Kernel, path: TemperedPath, temperatures: Temperatures) -> None:
        betas = first_betas(temperatures, sum(x.size for x in path.target.coordinates))
        self.inner, self.rungs = inner, Rungs(inner, path, betas)
        self.layout, self.proposals, self.tuning = inner.layout, inner.proposals, inner.tuning
        self.settings, self._keeps_ends = self.rungs.settings, isinstance(temperatures, tuple)
        self.nans = inner.nans
        swap_counts = placeholder("swapped", (len(betas) - 1,))
        self.accept_counts: Sequence[Node] = [*inner.accept_counts, swap_counts]

    def warm_up(self, tuner: Tuner) -> Schedule:
        return TemperedWarmUp(self.rungs, self.proposals, tuner, self._keeps_ends).run()

    def refresh(self, noise: Noise, live: Node) -> Entry:
        """Refresh the `chosen` rung. A chain that is `live` starts all rungs there."""
        rungs, entry = self.rungs, self.inner.refresh(noise, live)
        here = {node: rungs.stack(node)[rungs.chosen] for node in rungs.hot}
        updates = {x: x for x in self.layout.target.coordinates} | dict(entry.updates)
        values = substitute([*updates.values(), *entry.records], here)
        updates, records = dict(zip(updates, values, strict=False)), values[len(updates) :]
        written = (as_node(np.arange(rungs.count)) == rungs.chosen) | live
        for node in rungs.travelling:
            stack = rungs.stack(node)
            updates |= rungs.unstack(node, m.where(_by_rung(written, stack), updates[node], stack))
        return Entry(updates, records)

    def advance(self, noise: Noise, sweeps: Any, made: Any) -> Transition:
        rungs, layout = self.rungs, self.layout
        keys = [placeholder("key", (), INT) for _ in range(2)]
        turn = self.inner.advance(Noise(keys[0], Noise(keys[1])), 1, 0)
        state, start = list(rungs.held.values()), Point(layout, {LIVE: as_node(True), **rungs.held})
        afresh = {slot: start[node] for node, slot in layout.cached.items()}
        afresh |= dict.fromkeys(self.inner.accept_counts, as_node(0.0))
        notes = [turn.point[rungs.path.energy], *turn.accept_counts, *turn.watched.values()]
        results = substitute([*(turn.updates[slot] for slot in state), *notes], afresh)
        travelling = set(rungs.travelling)

        def all_rungs(index: Node, values: list[Node]) -> list[Node]:
            stacks, (parity, *counts) = values[: len(results)], values[len(results) :]
            own = noise.fork(made + index)

            def one_rung(rung: Node, stacks: list[Node]) -> list[Node]:
                source = own.fork(rung)
                here = dict(zip(keys, (source.key(), source.common().key()), strict=True))
                here |= {node: rungs.stack(node)[rung] for node in rungs.shared}
                here |= {node: stack[rung] for node, stack in zip(state, stacks, strict=False)}
                is_turn = as_node(np.arange(rungs.count)) == rung
                pairs = zip(substitute(results, here), stacks, strict=True)
                return [m.where(_by_rung(is_turn, stack), new, stack) for new, stack in pairs]

            stacks = loop(rungs.count, stacks, one_rung)
            energies, *rates = stacks[len(state) : len(state) + len(counts)]
            probability, swapped = self._swaps(energies, parity, own)
            for at, node in enumerate(state):
                stacks[at] = swapped(stacks[at]) if node in travelling else stacks[at]
            more = [*(rate[0] for rate in rates), probability]
            return [*stacks, 1 - parity, *(a + b for a, b in zip(counts, more, strict=True))]

        blanks = [np.zeros((rungs.count, *x.shape), x.dtype) for x in notes]
        starts = [*map(rungs.stack, state), *blanks, rungs.parity, *self.accept_counts]
        values = loop(sweeps, starts, all_rungs)
        stacks, (parity, *counts) = values[: len(results)], values[len(results) :]
        updates = {rungs.parity: parity}
        for node, stack in zip(state, stacks, strict=False):
            updates |= rungs.unstack(node, stack)
        cold = Point(layout, {LIVE: as_node(True)} | {x: updates[y] for x, y in rungs.held.items()})
        *rates, swap_rate = (count / (made + sweeps) for count in counts)
        stats = report(cold, self.proposals, rates) | {"swap_rate": swap_rate}
        stats["temperature"] = 1 / rungs.stack(rungs.path.beta)
        watched = dict(zip(turn.watched, stacks[len(stacks) - len(turn.watched) :], strict=True))
        free = [*(cold[each.coordinate] for each in rungs.path.references), as_node(0.0)]
        watched |= {"swap_rate": swap_rate, "position": flatten(free)}
        numbers = list(range(rungs.count))
        axes = {"swap_rate": {"pair": numbers[:-1]}, "temperature": {"rung": numbers}}
        return Transition(cold, updates, counts, stats, watched, {**turn.stat_axes, **axes})

    def _swaps(
        self, energies: Node, parity: Node, noise: Noise
    ) -> tuple[Node, Callable[[Node], Node]]:
        """Return each pair's chance of a swap, and a function that makes this turn's swaps."""
        rungs = self.rungs
        log_target_ratio = -m.diff(rungs.stack(rungs.path.beta)) * m.diff(energies)
        probability = acceptance_probability(log_target_ratio, 0.0)
        due = (as_node(np.arange(rungs.count - 1) % 2) == parity) & rungs.swapping
        accepted, never = accepts(probability, noise) & due, as_node([False])
        takes_hotter = m.concatenate([accepted, never])
        takes_colder = m.concatenate([never, accepted])

        def swapped(stack: Node) -> Node:
            hotter = m.concatenate([stack[1:], stack[-1:]])
            colder = m.concatenate([stack[:1], stack[:-1]])
            others = m.where(_by_rung(takes_colder, stack), colder, stack)
            return m.where(_by_rung(takes_hotter, stack), hotter, others)

        return probability, swapped
