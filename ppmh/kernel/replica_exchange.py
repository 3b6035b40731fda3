"""Parallel tempering's transition: every rung moves, then neighbours swap their points.

One transition is compiled and a loop applies it to each rung, so compile time does not grow with
their number. The cold rung lives in the plan's usual inputs; the hotter ones in a stack beside
each of them. Even and odd pairs swap in turn, which carries a point along the ladder without
doubling back (Syed, Bouchard-Côté, Deligiannidis and Doucet, 2022).
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from ppmh import math as m
from ppmh.compiler import Entry
from ppmh.graph import (
    INT,
    Node,
    Noise,
    as_node,
    descendants,
    loop,
    placeholder,
    substitute,
    toposort,
)
from ppmh.graph.control import LIVE
from ppmh.kernel.accept import acceptance_probability, accepts
from ppmh.kernel.sweep import watched
from ppmh.proposals.base import Proposal
from ppmh.target.point import Point
from ppmh.target.target import Target
from ppmh.target.tempering import TemperedPath

Sweep = Callable[[Point, Noise], tuple[Point, list[Node]]]


def _by_rung(flags: Node, stack: Node) -> Node:
    return flags.reshape(-1, *[1] * (stack.ndim - 1))


class Rungs:
    """`hot[node]` is the input that stacks a per-rung input's values at the hotter rungs."""

    def __init__(
        self,
        target: Target,
        path: TemperedPath,
        betas: Sequence[float],
        common: Collection[Node],
        held: Mapping[Node, Node],
    ) -> None:
        self.target, self.path, self.count = target, path, len(betas)
        self._first_betas, self._common = betas, common
        self.hot: dict[Node, Node] = {}
        # Cached values that depend on a rung's settings are rebuilt at the start of its turn.
        order = toposort(held, set(target.boxes))
        local = descendants(order, [*target.settings, *target.memories]) - set(target.boxes)
        self._held = {node: slot for node, slot in held.items() if node not in local}
        self._travelling = [*target.coordinates, *self._held.values()]

    def transition(
        self,
        proposals: Sequence[Proposal],
        sweep: Sweep,
        noise: Noise,
        sweeps: Node,
        made: Node,
        tallies: Sequence[Node],
    ) -> tuple[Point, list[Node]]:
        """Return the cold rung's next point, its summed acceptance rates and those of the swaps.

        This also sets `updates` for the inputs, and `watched` with an axis for the rungs.
        """
        target, keys = self.target, [placeholder("key", (), INT) for _ in range(2)]
        before = Point(target, {LIVE: as_node(True), **self._held})
        point, rates = sweep(before, Noise(keys[0], Noise(keys[1])))
        slots = {x: x for x in (*target.coordinates, *target.memories)} | self._held
        seen = watched(proposals, point, rates)
        notes = [point[self.path.energy], *rates, *seen.values()]
        results = [*(point[node] for node in slots), *notes]
        state = list(slots.values())
        settings = self._add_inputs(state)

        def all_rungs(index: Node, values: list[Node]) -> list[Node]:
            stacks, (parity, *totals) = values[: len(results)], values[len(results) :]
            own = noise.fork(made + index)

            def one_rung(rung: Node, stacks: list[Node]) -> list[Node]:
                source = own.fork(rung)
                here = dict(zip(keys, (source.key(), source.common().key()), strict=True))
                here |= {node: self._stack(node)[rung] for node in settings}
                here |= {node: stack[rung] for node, stack in zip(state, stacks, strict=False)}
                turn = as_node(np.arange(self.count)) == rung
                pairs = zip(substitute(results, here), stacks, strict=True)
                return [m.where(_by_rung(turn, stack), new, stack) for new, stack in pairs]

            stacks = loop(self.count, stacks, one_rung)
            energies, *rates = stacks[len(state) : len(state) + len(totals)]
            probability, swapped = self._swaps(energies, parity, own)
            travelling = set(self._travelling)
            for at, node in enumerate(state):
                stacks[at] = swapped(stacks[at]) if node in travelling else stacks[at]
            more = [*(rate[0] for rate in rates), probability]
            return [*stacks, 1 - parity, *(a + b for a, b in zip(totals, more, strict=True))]

        blanks = [np.zeros((self.count, *x.shape), x.dtype) for x in notes]
        values = loop(
            sweeps, [*map(self._stack, state), *blanks, self._parity, *tallies], all_rungs
        )
        stacks, (parity, *totals) = values[: len(results)], values[len(results) :]
        self.updates = {self._parity: parity}
        for node, stack in zip(state, stacks, strict=False):
            self.updates[node], self.updates[self.hot[node]] = stack[0], stack[1:]
        self.watched = dict(zip(seen, stacks[len(stacks) - len(seen) :], strict=True))
        cold = {node: stack[0] for node, stack in zip(slots, stacks, strict=False)}
        return Point(target, {LIVE: as_node(True)} | cold), totals

    def _add_inputs(self, state: Sequence[Node]) -> list[Node]:
        """Stack the state and the settings that differ by rung. Return those settings."""
        target, beta = self.target, self.path.beta
        firsts = target.settings | target.memories
        self.adapted = [node for node in firsts if node not in self._common]
        settings = [beta, *(node for node in self.adapted if node in target.settings)]
        for node in (*state, *settings):
            first = firsts.get(node, np.zeros(node.shape, node.dtype))
            stack = np.broadcast_to(first, (self.count - 1, *node.shape))
            stack = np.array(self._first_betas[1:]) if node is beta else stack
            self.hot[node] = target.setting(stack, per_chain=node not in target.settings)
        self._parity = target.setting(0, per_chain=True)
        self.swapping, self.chosen = target.setting(True), target.setting(0)
        return settings

    def _stack(self, node: Node) -> Node:
        return m.concatenate([node[None], self.hot[node]])

    @property
    def betas(self) -> Node:
        return self._stack(self.path.beta)

    def _swaps(
        self, energies: Node, parity: Node, noise: Noise
    ) -> tuple[Node, Callable[[Node], Node]]:
        """Return each pair's chance of a swap, and a function that makes this turn's swaps."""
        log_target_ratio = -m.diff(self.betas) * m.diff(energies)
        probability = acceptance_probability(log_target_ratio, 0.0)
        due = (as_node(np.arange(self.count - 1) % 2) == parity) & self.swapping
        accepted, never = accepts(probability, noise) & due, as_node([False])
        takes_hotter = m.concatenate([accepted, never])
        takes_colder = m.concatenate([never, accepted])

        def swapped(stack: Node) -> Node:
            hotter = m.concatenate([stack[1:], stack[-1:]])
            colder = m.concatenate([stack[:1], stack[:-1]])
            others = m.where(_by_rung(takes_colder, stack), colder, stack)
            return m.where(_by_rung(takes_hotter, stack), hotter, others)

        return probability, swapped

    def refresh(self, entry: Entry, live: Node) -> Entry:
        """Apply an entry to the `chosen` rung. A chain that is `live` starts all rungs there."""
        here = {node: self._stack(node)[self.chosen] for node in self.hot}
        updates = {x: x for x in self.target.coordinates} | dict(entry.updates)
        values = substitute([*updates.values(), *entry.records], here)
        updates = dict(zip(updates, values, strict=False))
        records = values[len(updates) :]
        written = (as_node(np.arange(self.count)) == self.chosen) | live
        for node in self._travelling:
            stack = self._stack(node)
            stack = m.where(_by_rung(written, stack), updates[node], stack)
            updates[node], updates[self.hot[node]] = stack[0], stack[1:]
        return Entry(updates, records)


class RungTuner:
    """Shows one rung to a proposal's warm-up as if it were the whole run."""

    def __init__(self, tuner: Any, rungs: Rungs, rung: int, remaining: int | None) -> None:
        self._tuner, self._rungs, self.rung = tuner, rungs, rung
        self.remaining = remaining

    def __getattr__(self, name: str) -> Any:
        return getattr(self._tuner, name)

    def _place(self, node: Node) -> tuple[Node, Any]:
        if not self.rung or node not in self._rungs.hot:
            return node, ...
        stack, row = self._rungs.hot[node], (self.rung - 1, ...)
        return stack, (slice(None), *row) if stack in self._rungs.target.memories else row

    def __getitem__(self, node: Node) -> Any:
        source, part = self._place(node)
        return self._tuner[source][part].copy()

    def __setitem__(self, node: Node, value: Any) -> None:
        source, part = self._place(node)
        whole = self._tuner[source]
        whole[part] = value
        self._tuner[source] = whole

    def refresh(self, probes: Sequence[Node] = ()) -> Any:
        self._tuner[self._rungs.chosen] = self.rung
        return self._tuner.refresh(probes)
