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
from ppmh.proposals.adaptation.schedule import Schedule, Window
from ppmh.proposals.adaptation.statistics import lasting_correlation, slowest_correlation, unwound
from ppmh.proposals.gradient import settings
from ppmh.target.state import StateLayout

_WEAK_FOR_CALLS = 0.35  # a lag-1 autocorrelation
_RECENT = 100  # iterations, over which mixing is judged
_costs: weakref.WeakKeyDictionary[StateLayout, int] = weakref.WeakKeyDictionary()


def _cost(layout: StateLayout) -> int:
    if layout not in _costs:
        _costs[layout] = cost(*layout.cached)
    return _costs[layout]


def _correlation(positions: Array) -> float:
    """Return the share of the slowest coordinate's correlation that one transition leaves."""
    correlation = slowest_correlation(positions, errors=0.5)
    # A slow drift, such as between modes, shows only at a longer lag.
    if (lag := positions.shape[1] // (2 * settings.SHORTEST_WINDOW)) > 1:
        correlation = max(correlation, slowest_correlation(positions[:, ::lag], 2) ** (1 / lag))
    return correlation


def sweeps_per_draw(correlation: float, layout: StateLayout) -> int:
    """Return the transitions per draw that leave draws weakly correlated, at the least cost."""
    sweeps = np.arange(1, settings.MOST_SWEEPS + 1)
    left = correlation**sweeps
    if layout.boxes:  # calls are dear, so aim only at enough effective draws for a default run
        return int(sweeps[(left < _WEAK_FOR_CALLS) | (sweeps == sweeps[-1])][0])
    costs = (sweeps * _cost(layout) + settings.COST_OF_A_DRAW) * (1 + left) / (1 - left)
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
        self._steps: list[Array] = []  # those of the last window's paths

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
            self._schedule = self._adapt_then_thin()
            self._wanted = next(self._schedule, None)
        elif self._wanted is not None:
            window = {name: full.records[node] for name, node in plan.watched.items()}
            if (positions := window.pop("thin/position", None)) is not None:
                self._note(positions, window)
            try:
                self._wanted = self._schedule.send(window)
            except StopIteration:
                self._wanted = None

    def _note(self, positions: Array, window: Window) -> None:
        """Keep the latest positions. Steps that warm up side by side cut each other's windows."""
        if self._recent is not None and positions.shape[1] < _RECENT:
            positions = np.concatenate([self._recent, positions], axis=1)[:, -_RECENT:]
        self._recent = positions
        self._steps = [counts for name, counts in window.items() if name.endswith("/n_steps")]

    def _positions(self) -> Array | None:
        target, recent, self._recent = self.chains.plan.target, self._recent, None
        if recent is None or recent.shape[1] <= settings.SHORTEST_WINDOW:
            return None
        return unwound(recent, target.angles(target.coordinates))

    def _choose_sweeps(self) -> None:
        if (positions := self._positions()) is not None:
            self.sweeps = sweeps_per_draw(_correlation(positions), self.chains.plan.kernel.layout)

    def _adapt_then_thin(self) -> Schedule:
        """Where mixing is slow, try some draws, to see if more transitions are needed or wasted."""
        chains, plan = self.chains, self.chains.plan
        yield from plan.kernel.warm_up(chains)
        self._choose_sweeps()
        layout = plan.kernel.layout
        if self.sweeps < settings.WORTH_A_TRIAL or self.tune is not None or layout.boxes:
            return
        work = _cost(layout) * max((counts.mean() for counts in self._steps), default=1)
        tried = affordable = int(np.clip(settings.AFFORDABLE / max(work, 1), 1, self.sweeps))
        while True:
            chains[plan.sweeps] = tried
            yield settings.TRIAL_DRAWS
            chains[plan.sweeps] = 1
            if (positions := self._positions()) is None:
                return
            lasting = lasting_correlation(positions, settings.TRIAL_LAG)
            each = lasting ** (1 / (settings.TRIAL_LAG * tried))
            if 1 - each < settings.HOPELESS:
                self.sweeps = affordable
                return
            if lasting < settings.SLOW or tried == settings.MOST_SWEEPS:
                self.sweeps = max(self.sweeps, sweeps_per_draw(each, layout))
                return
            tried = min(4 * tried, settings.MOST_SWEEPS)  # that trial was too short to tell

    def _finish(self) -> None:
        with single_threaded(), np.errstate(all="ignore"):
            self._choose_sweeps()  # if `tune` cut the schedule short
        self.chains[self.chains.plan.kernel.tuning] = False
        self.finished = True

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
