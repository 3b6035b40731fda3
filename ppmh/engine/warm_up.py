"""Burn-in and adaptation. When it ends, the transition is fixed."""

import math
import weakref
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ppmh._threads import single_threaded
from ppmh.engine.chains import Chains, Snapshot, Table
from ppmh.graph import Array, Node
from ppmh.graph.rewrites import cost
from ppmh.proposals.adaptation.schedule import Window
from ppmh.proposals.adaptation.statistics import slowest_correlation
from ppmh.proposals.gradient import settings
from ppmh.target.state import StateLayout

_WEAK_FOR_CALLS = 0.35  # a lag-1 autocorrelation
_costs: weakref.WeakKeyDictionary[StateLayout, int] = weakref.WeakKeyDictionary()


def sweeps_per_draw(positions: Array, layout: StateLayout) -> int:
    """Return the transitions per draw that leave draws weakly correlated, at the least cost."""
    if layout not in _costs:
        _costs[layout] = cost(*layout.cached)
    sweeps = np.arange(1, settings.MOST_SWEEPS + 1)
    correlation = slowest_correlation(positions, errors=0.5)
    # A slow drift, such as between modes, shows only at a longer lag.
    if (lag := positions.shape[1] // (2 * settings.SHORTEST_WINDOW)) > 1:
        correlation = max(correlation, slowest_correlation(positions[:, ::lag], 2) ** (1 / lag))
    left = correlation**sweeps
    if layout.boxes:  # calls are dear, so aim only at enough effective draws for a default run
        return int(sweeps[(left < _WEAK_FOR_CALLS) | (sweeps == sweeps[-1])][0])
    costs = (sweeps * _costs[layout] + settings.COST_OF_A_DRAW) * (1 + left) / (1 - left)
    # Correlation fades more slowly than its powers, so more transitions need more margin.
    allowed = (left * np.sqrt(sweeps) < settings.WEAK) | (sweeps == sweeps[-1])
    return int(sweeps[allowed][costs[allowed].argmin()])


class WarmUp:
    """The warm-up of started chains, which can be advanced by any number of iterations.

    It lasts `tune` iterations, or as many as the proposals ask for. Once it is `finished`,
    `sweeps` is the number of transitions to make per draw. Every window also records the nodes
    in `keep`, and `on_window` sees it when it is full, before the proposals do.
    """

    def __init__(self, chains: Chains, tune: int | None, keep: Sequence[Node] = ()) -> None:
        self.chains, self.tune, self.keep = chains, tune, keep
        self.finished, self.sweeps = False, 1
        self.window = chains.table(keep, 0)
        self.on_window: Callable[[], None] = lambda: None
        self.earlier = 0  # iterations before this window
        self._kept: list[dict[Node, Array]] = []
        self._schedule: Generator[int, Window, None] | None = None
        self._wanted: int | None = None
        self._recent: Array | None = None

    @property
    def done(self) -> int:
        return self.earlier + self.window.filled

    @property
    def adapts(self) -> bool:
        """Whether the proposals will see the present window."""
        return self._wanted is not None

    def advance(self, iterations: int | None = None) -> None:
        """Run that many iterations, or all the rest. It runs fewer if warm-up ends first."""
        stop = math.inf if iterations is None else self.done + iterations
        while not self.finished:
            window = self.window
            self.chains.fill(window, int(min(window.length, stop - self.earlier)))
            if window.filled < window.length:
                return
            with self.chains.busy():
                self.on_window()
                self.adapt()

    def snapshot(self) -> Snapshot:
        """Return the chains' state, and their place in the present window."""
        fields, arrays = self.chains.snapshot()
        return fields | {"window_rows": self.window.filled}, arrays

    def restore(self, fields: Mapping[str, Any], arrays: Iterable[Array]) -> None:
        self.window.filled = fields["window_rows"]
        self.chains.restore(fields, arrays)

    def adapt(self) -> None:
        """Show the full window to the proposals, and open the next one."""
        chains, plan, full = self.chains, self.chains.plan, self.window
        earlier = self.earlier + full.length
        chains.remaining = None if self.tune is None else self.tune - earlier
        if self.tune != 0:  # on small matrices, BLAS threads would only spin beside the chains
            with single_threaded(), np.errstate(all="ignore"):
                self._ask(full)
        if chains.remaining == 0:
            self.cut_short()
        if self._wanted is None:
            window = chains.table(self.keep, chains.remaining or 0)
        else:
            length = min(self._wanted, chains.remaining or self._wanted)
            window = chains.table([*self.keep, *plan.watched.values()], length)
        if self.keep:
            self._kept.append({node: full.records[node] for node in self.keep})
        self.window, self.earlier = window, earlier
        if window.length == 0:
            self._finish()

    def cut_short(self) -> None:
        """End adaptation, whatever the proposals still want."""
        if self._schedule:
            self._schedule.close()
        self._wanted = None

    def _ask(self, full: Table) -> None:
        plan = self.chains.plan
        if self._schedule is None:
            self._schedule = plan.kernel.warm_up(self.chains)
            self._wanted = next(self._schedule, None)
        elif self._wanted is not None:
            window = {name: full.records[node] for name, node in plan.watched.items()}
            if (
                positions := window.pop("thin/position", None)
            ) is not None and full.length > settings.SHORTEST_WINDOW:
                self._recent = positions
            try:
                self._wanted = self._schedule.send(window)
            except StopIteration:
                self._wanted = None

    def _finish(self) -> None:
        if self._recent is not None:
            with single_threaded(), np.errstate(all="ignore"):
                self.sweeps = sweeps_per_draw(self._recent, self.chains.plan.kernel.layout)
        self.chains[self.chains.plan.kernel.tuning] = False
        self.finished, self._recent = True, None

    def kept(self) -> Table:
        """Return the records of `keep` from every iteration so far."""
        last = {node: self.window.records[node][:, : self.window.filled] for node in self.keep}
        records = {x: np.concatenate([each[x] for each in (*self._kept, last)], 1) for x in last}
        return Table(records, self.done, self.done)


def warm_up(chains: Chains, tune: int | None) -> tuple[int, int]:
    """Run a whole warm-up. Return its length, and the transitions to make per draw."""
    whole = WarmUp(chains, tune)
    whole.advance()
    return whole.done, whole.sweeps
