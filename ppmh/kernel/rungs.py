"""The state of tempered chains: the cold rung in a kernel's own inputs, the others beside them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ppmh import math as m
from ppmh.graph import Array, Node, descendants, toposort
from ppmh.kernel.kernel import Kernel
from ppmh.proposals.adaptation.schedule import Tuner
from ppmh.target.tempering import TemperedPath


class Rungs:
    """`hot[node]` is the input that stacks a per-rung input's values at the hotter rungs."""

    def __init__(self, inner: Kernel, path: TemperedPath, betas: Sequence[float]) -> None:
        layout, firsts = inner.layout, inner.settings.firsts
        self.path, self.count, self.adapted = path, len(betas), layout.adapted
        self.settings = settings = inner.settings.copy()
        # Cached values that depend on settings are not held: each rung's turn builds them anew.
        boxes = set(layout.boxes)
        local = descendants(toposort(layout.cached, boxes), firsts) - boxes
        self.held = {
            node: slot
            for node, slot in layout.inputs.items()
            if node in firsts or node not in local
        }
        self.travelling = [slot for slot in self.held.values() if slot not in firsts]  # in a swap
        self.shared = [path.beta, *(node for node in self.adapted if node in settings.shared)]
        self.hot: dict[Node, Node] = {}
        for node in (*self.held.values(), *self.shared):
            first = firsts.get(node, np.zeros(node.shape, node.dtype))
            stack = np.broadcast_to(first, (self.count - 1, *node.shape))
            stack = np.array(betas[1:]) if node is path.beta else stack
            self.hot[node] = settings.add(stack, per_chain=node not in settings.shared)
        self.parity = settings.add(0, per_chain=True)  # of the pairs whose turn it is to swap
        self.swapping, self.chosen = settings.add(True), settings.add(0)

    def stack(self, node: Node) -> Node:
        """Return an input's values at all rungs."""
        return m.concatenate([node[None], self.hot[node]])

    def unstack(self, node: Node, stack: Node) -> dict[Node, Node]:
        """Return the updates that give an input these values at all rungs."""
        return {node: stack[0], self.hot[node]: stack[1:]}


class RungTuner:
    """Shows one rung to a proposal's warm-up as if it were the whole run."""

    def __init__(
        self, tuner: Tuner, rungs: Rungs, rung: int, remaining: int | None, may_recentre: bool
    ) -> None:
        self._tuner, self._rungs, self.chains, self.rng = tuner, rungs, tuner.chains, tuner.rng
        self.rung, self.remaining, self.may_recentre = rung, remaining, may_recentre

    def _place(self, node: Node) -> tuple[Node, Any]:
        if not self.rung or node not in self._rungs.hot:
            return node, ...
        stack, row = self._rungs.hot[node], (self.rung - 1, ...)
        return stack, (slice(None), *row) if stack in self._rungs.settings.per_chain else row

    def __getitem__(self, node: Node) -> Array:
        source, part = self._place(node)
        return self._tuner[source][part].copy()

    def __setitem__(self, node: Node, value: Any) -> None:
        source, part = self._place(node)
        whole = self._tuner[source]
        whole[part] = value
        self._tuner[source] = whole

    def refresh(self, probes: Sequence[Node] = ()) -> list[Array]:
        self._tuner[self._rungs.chosen] = self.rung
        return self._tuner.refresh(probes)
