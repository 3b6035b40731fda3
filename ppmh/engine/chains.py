"""The chains of one run: their state, and the loop that advances them."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppmh._threads import result_of
from ppmh.compiler import Machine
from ppmh.compiler.machine import Halted
from ppmh.engine.plan import ADVANCE, REFRESH, Plan
from ppmh.engine.start.search import StartSearch
from ppmh.graph import INT, Array, Node

_BLOCK_SECONDS = 0.1  # between chances to show progress and to save
_TRIAL_SECONDS = 0.005  # a first block is short, since new settings may cost far more
_OVERDUE_SECONDS = 2.0  # a black box can turn slow in the middle of a block
_WORTH_A_THREAD = 2e-4  # seconds of work

Arrays = Sequence[Array | None]
Snapshot = tuple[dict[str, Any], list[Array]]  # what JSON can hold, and the arrays
Outcome = tuple[int, BaseException | None]  # the rows finished, and what stopped the rest


@dataclass
class Table:
    """Arrays shaped (chain, row, ...), by the node that they record. `filled` rows are valid."""

    records: dict[Node, Array]
    length: int
    filled: int = 0


class Chains:
    """Proposals see this as their `Tuner`. Use it in a `with` block, which ends its threads."""

    rung, may_recentre = 0, True

    def __init__(self, plan: Plan, chains: int, cores: int, seed: np.random.SeedSequence) -> None:
        self.plan, self.chains = plan, chains
        self.machine = machine = Machine(plan.program, chains)
        self.remaining: int | None = None
        self.on_rest: Callable[[], None] = lambda: None  # called between blocks
        self.at_rest = False  # whether a run could go on from the inputs and the tables as they are
        self.interrupted = self._can_halt = False
        self._short_run_ends = time.perf_counter() + _BLOCK_SECONDS
        self._threads = min(cores, machine.groups)
        self._pool = ThreadPoolExecutor(self._threads)  # starts a thread only when it is needed
        self._seconds_per_sweep = _BLOCK_SECONDS
        common, tuning, *keys = seed.generate_state(chains + 2, np.uint64).astype(INT)
        self.rng = np.random.default_rng(tuning % 2**62)
        for node, value in plan.settings.firsts.items():
            machine[node] = value
        machine[plan.key], machine[plan.common_key] = np.array(keys), common

    def __enter__(self) -> "Chains":
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown()

    def __getitem__(self, node: Node) -> Array:
        return self.machine[node]

    def __setitem__(self, node: Node, value: Any) -> None:
        self.machine[node] = value

    @contextmanager
    def busy(self) -> Iterator[None]:
        """Make Ctrl-C and saves wait for some work. If it fails, the state is unfit to save."""
        self.at_rest = False
        yield
        self.at_rest = True

    def empty(self, node: Node, rows: int) -> Array:
        """Return an array for that many records of a node."""
        return np.empty((self.chains, rows, *node.shape), node.dtype)

    def table(self, nodes: Iterable[Node], rows: int) -> Table:
        return Table({node: self.empty(node, rows) for node in dict.fromkeys(nodes)}, rows)

    def snapshot(self) -> Snapshot:
        """Return a copy of the chains' whole state."""
        return {"rng": self.rng.bit_generator.state}, [self[x] for x in self.plan.program.inputs]

    def restore(self, fields: Mapping[str, Any], arrays: Iterable[Array]) -> None:
        self.rng.bit_generator.state, self.at_rest = fields["rng"], True
        for node, value in zip(self.plan.program.inputs, arrays, strict=True):
            self[node] = value

    def _evaluate(self, probes: Sequence[Node] = ()) -> list[Array]:
        """Return each chain's log-density, then the probes."""
        log_density, arrays = np.empty((self.chains, 1)), {x: self.empty(x, 1) for x in probes}
        self.machine.run(REFRESH, records=[log_density, *map(arrays.get, self.plan.probes)])
        return [log_density[:, 0], *(arrays[node][:, 0] for node in probes)]

    def refresh(self, probes: Sequence[Node] = ()) -> list[Array]:
        return self._evaluate(probes)[1:]

    def start(self, initvals: Any) -> None:
        """Give every chain a point of finite density, or raise."""
        with self.busy():
            StartSearch(self.plan, self.machine, self.rng, initvals).run()

    def place(self, coordinates: Mapping[Node, Array]) -> None:
        """Start the chains at these coordinates, which must have a finite density."""
        for node, values in coordinates.items():
            self[node] = values
        self[self.plan.live] = True
        with self.busy():
            self._evaluate()
        self[self.plan.live] = False

    def advance(self, rows: range, records: Mapping[Node, Array]) -> None:
        """Run one iteration per row, and fill that row of the records."""
        self.fill(Table(dict(records), rows.stop, rows.start))

    def fill(self, table: Table, stop: int | None = None) -> None:
        """Run iterations until the table has `stop` rows, in blocks that each take little time.

        How the work is cut into blocks has no effect on the draws.
        """
        plan, stop = self.plan, table.length if stop is None else stop
        arrays = [table.records.get(node) for node in plan.records]
        sweeps, seconds = int(self[plan.sweeps]), _TRIAL_SECONDS
        while table.filled < stop:
            affordable = max(1, int(seconds / self._seconds_per_sweep))
            left = sweeps - int(self[plan.made]) if sweeps > 1 else 1
            if left == sweeps <= affordable:
                count = min(affordable // sweeps, stop - table.filled)
                self._run_block(table, arrays, count, sweeps, sweeps, False)
            else:
                self._run_block(table, arrays, 1, min(left, affordable), sweeps, affordable < left)
            seconds = _BLOCK_SECONDS
            self.on_rest()
            if self.interrupted:
                raise KeyboardInterrupt

    def interrupt(self) -> None:
        """Make `fill` raise KeyboardInterrupt soon, at rest. A signal handler may call this."""
        self.interrupted = True
        if self._can_halt:
            self.machine.halt()

    def _run_block(
        self, table: Table, arrays: Arrays, count: int, sweeps: int, usual: int, pausing: bool
    ) -> None:
        """Make `count` passes of `sweeps` transitions. An iteration has the `usual` number."""
        plan, machine = self.plan, self.machine
        rows = range(table.filled, table.filled + count)
        expected, began = self._seconds_per_sweep * sweeps * count, time.perf_counter()
        self.at_rest = False
        if sweeps != usual:
            self[plan.sweeps], self[plan.pausing] = sweeps, pausing
        error: BaseException | None = None
        threads = self._threads if expected > _WORTH_A_THREAD else 1
        if plan.program.calls:
            machine.calls.deadline = began + _OVERDUE_SECONDS if count * sweeps > 1 else math.inf
            done, error = self._run_calling_python(rows, arrays, pausing)
        elif expected > _TRIAL_SECONDS / 2 and began > self._short_run_ends:
            done, error = self._run_aside(rows, arrays, threads)
        else:
            machine.run(ADVANCE, rows, arrays, self._pool, threads)
            done = count
        table.filled += 0 if pausing else done
        if sweeps != usual:
            self[plan.sweeps], self[plan.pausing] = usual, False
        self.at_rest = True
        if error is None:
            seconds = (time.perf_counter() - began) / (count * sweeps)
            self._seconds_per_sweep = max(seconds, self._seconds_per_sweep / 1000)
        elif isinstance(error, Halted):
            self._seconds_per_sweep = _BLOCK_SECONDS
        else:
            raise error

    def _run_calling_python(self, rows: range, arrays: Arrays, pausing: bool) -> Outcome:
        """A pass that an exception abandons leaves no trace, so the machine's count is exact."""
        before, self._can_halt = int(self[self.plan.iteration]), True
        try:
            self.machine.run(ADVANCE, rows, arrays)
        except BaseException as error:
            return int(self[self.plan.iteration]) - before, error
        finally:
            self._can_halt, self.machine.calls.deadline = False, math.inf
            self.machine.halt(False)
        return len(rows), None

    def _run_aside(self, rows: range, arrays: Arrays, threads: int) -> Outcome:
        """Leave the block to other threads: Python handles signals only outside compiled code."""
        machine, before = self.machine, self.machine.state.copy()
        self._can_halt = True
        block = self._pool.submit(machine.run, ADVANCE, rows, arrays, self._pool, threads)
        try:
            result_of(block)
        except BaseException as error:
            machine.halt()
            wait([block])
            machine.state[...] = before  # the threads stopped at different places
            return 0, error
        finally:
            self._can_halt = False
            machine.halt(False)
        return len(rows), None
