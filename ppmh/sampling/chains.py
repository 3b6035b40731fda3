"""The chains of one run: their state, and the loop that advances them."""

import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from ppmh.compiler import Machine
from ppmh.graph import INT, Array, Node
from ppmh.sampling.plan import ADVANCE, REFRESH, Plan
from ppmh.sampling.start_search import StartSearch

_BLOCK_SECONDS = 0.1  # compiled code cannot be interrupted, so it returns this often
_WORTH_A_THREAD = 2e-4  # seconds of work


class Chains:
    """Proposals see this as their `Tuner`. Use it in a `with` block, which ends its threads."""

    def __init__(self, plan: Plan, chains: int, cores: int, seed: np.random.SeedSequence) -> None:
        self.plan, self.chains = plan, chains
        self.machine = machine = Machine(plan.program, chains)
        self.remaining: int | None = None
        self.on_progress: Callable[[int], None] = lambda rows: None
        self._threads = min(cores, machine.groups)
        self._pool = ThreadPoolExecutor(self._threads - 1) if self._threads > 1 else None
        self._seconds_per_sweep = _BLOCK_SECONDS
        common, tuning, *keys = seed.generate_state(chains + 2, np.uint64).astype(INT)
        self.rng = np.random.default_rng(tuning % 2**62)
        for node, value in (plan.target.settings | plan.target.memories).items():
            machine[node] = value
        machine[plan.key], machine[plan.common_key] = np.array(keys), common

    def __enter__(self) -> "Chains":
        return self

    def __exit__(self, *_: object) -> None:
        if self._pool:
            self._pool.shutdown()

    def __getitem__(self, node: Node) -> Array:
        return self.machine[node]

    def __setitem__(self, node: Node, value: Any) -> None:
        self.machine[node] = value

    def empty(self, node: Node, rows: int) -> Array:
        """Return an array for that many records of a node."""
        return np.empty((self.chains, rows, *node.shape), node.dtype)

    def _evaluate(self, probes: Sequence[Node] = ()) -> list[Array]:
        """Return each chain's log-density, then the probes."""
        log_density, arrays = np.empty((self.chains, 1)), {x: self.empty(x, 1) for x in probes}
        self.machine.run(REFRESH, records=[log_density, *map(arrays.get, self.plan.probes)])
        return [log_density[:, 0], *(arrays[node][:, 0] for node in probes)]

    def refresh(self, probes: Sequence[Node] = ()) -> list[Array]:
        return self._evaluate(probes)[1:]

    def start(self, initvals: Any) -> None:
        """Give every chain a point of finite density, or raise."""
        StartSearch(self.plan, self.machine, self.rng, initvals).run()

    def advance(self, rows: range, records: Mapping[Node, Array]) -> None:
        """Run one iteration per row, and fill that row of the records."""
        arrays = [records.get(node) for node in self.plan.records]
        sweeps, row = int(self[self.plan.sweeps]), rows.start
        while row < rows.stop:
            expected = self._seconds_per_sweep * sweeps
            block = range(row, min(rows.stop, row + max(1, int(_BLOCK_SECONDS / expected))))
            threads = self._threads if expected * len(block) > _WORTH_A_THREAD else 1
            began = time.perf_counter()
            self.machine.run(ADVANCE, block, arrays, self._pool, threads)
            seconds = (time.perf_counter() - began) / (len(block) * sweeps)
            self._seconds_per_sweep = max(seconds, self._seconds_per_sweep / 1000)
            row = block.stop
            self.on_progress(len(block))
