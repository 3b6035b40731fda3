"""Runs a program for a number of chains, and shows its inputs as NumPy arrays."""

import ctypes
import itertools
import math
import time
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor, wait
from typing import Any

import numpy as np

from ppmh.compiler.memory import ALIGNMENT
from ppmh.compiler.module import CALLBACK
from ppmh.compiler.program import Entry, Program, lane_width
from ppmh.graph import BOOL, INT, Array, Callback, Node
from ppmh.graph.registry import numpy_name

_FUNCTION_WORKSPACE = 1 << 22  # bytes; a batch this large stays near the processor


def _address(array: Array) -> int:
    return array.__array_interface__["data"][0]


class Halted(Exception):
    """A run was stopped at the head of a loop, by `Machine.halt` or its deadline."""


class Borrower(Callback):
    """A callback that neither keeps nor changes its arguments, and so needs no copies of them."""


def each_row(rows: Array) -> Iterable[Any]:
    """Return a borrowed argument's rows, for code that may keep or overwrite them."""
    # An array's own iterator ends by raising IndexError, which takes as long as a cheap call.
    return rows.flat if rows.ndim == 1 else itertools.islice(rows.copy(), len(rows))


class Calls:
    """Serves compiled code's calls into Python. An exception is kept, and ends the run."""

    def __init__(self, nodes: Sequence[Node], chains: int, status: Array) -> None:
        self.callbacks: list[Callback] = [node.attr for node in nodes]
        self.arrays = [
            [np.zeros((chains, *x.shape), x.dtype) for x in (*node.inputs, node)] for node in nodes
        ]
        self._parts = [(each[0], each[1:-1], each[-1]) for each in self.arrays]
        self.made = [0] * len(nodes)  # the rows that each has been called for
        self.status = status.data  # a memoryview is set in half the time of an array
        self.error: BaseException | None = None
        self.deadline = math.inf  # a call that ends after this `perf_counter` halts the run

    def __call__(self, number: int) -> None:
        try:
            needed, arguments, result = self._parts[number]
            callback, flags = self.callbacks[number], needed.tobytes()
            self.made[number] += flags.count(1)
            if 0 in flags:
                result.fill(0)
                if 1 in flags:
                    result[needed] = callback(*[array[needed] for array in arguments])
            elif isinstance(callback, Borrower):
                result[...] = callback.__call__(*arguments)  # quicker than calling the object
            else:
                result[...] = callback(*[array.copy() for array in arguments])
            self.status[0] = 1
            if time.perf_counter() > self.deadline:
                self.status[1] = 1
        except BaseException as error:
            self.error = error


class Machine:
    """One instance of a program. `machine[node]` gets or sets an input, one row per chain.

    Chains are packed into groups as wide as a vector, and each group has its own workspace.
    """

    def __init__(self, program: Program, chains: int) -> None:
        self.program, self.chains = program, chains
        self.groups = -(-chains // program.width)
        self.finished_row = 0
        raw = np.zeros(self.groups * program.workspace_size + ALIGNMENT, np.uint8)
        start = -_address(raw) % ALIGNMENT
        self._workspace = raw[start : start - ALIGNMENT].reshape(self.groups, -1)
        self._base = _address(self._workspace)
        self._views: dict[Node, Array] = {}
        self.calls = Calls(program.calls, chains, self._workspace[0, :16].view(INT))
        self.callbacks = self.calls.callbacks  # a run may replace these with its own
        self._callback = CALLBACK(self.calls.__call__) if program.calls else None
        arrays = [*program.data, *(array for arrays in self.calls.arrays for array in arrays)]
        records = max(len(entry.records) for entry in program.entries)
        self._table = (ctypes.c_void_p * (len(arrays) + records))(*map(_address, arrays))

    @property
    def state(self) -> Array:
        """The bytes of all inputs, by group. Writing a copy back restores them."""
        return self._workspace[:, : self.program.state_size]

    def halt(self, wanted: bool = True) -> None:
        """Make runs raise `Halted`, from any thread, until this is called with False.

        A program that calls Python is left after its last whole pass, and any other anywhere.
        """
        self.calls.status[1] = int(wanted)

    def _view(self, node: Node) -> Array:
        """Return an input's memory, shaped (group, lane, *node.shape)."""
        if node not in self._views:
            buffer = self.program.inputs[node].buffer
            lanes, start = self.program.width if buffer.varying else 1, buffer.address or 0
            flat = self._workspace[:, start : start + 8 * lanes * node.size]
            typed = flat.view(INT if node.dtype == BOOL else node.dtype)
            by_lane = typed.reshape(self.groups, node.size, lanes).transpose(0, 2, 1)
            self._views[node] = by_lane.reshape(self.groups, lanes, *node.shape)
        return self._views[node]

    def __getitem__(self, node: Node) -> Array:
        view = self._view(node).astype(node.dtype, order="C")
        if not self.program.inputs[node].buffer.varying:
            return view[0, 0, ...]
        return view.reshape(self.groups * self.program.width, *node.shape)[: self.chains]

    def __setitem__(self, node: Node, value: Any) -> None:
        view = self._view(node)
        if np.ndim(value) > node.ndim:
            if len(value) < self.groups * self.program.width:  # spare lanes mirror the last chain
                value = np.take(value, np.arange(math.prod(view.shape[:2])), axis=0, mode="clip")
            value = np.reshape(value, view.shape)
        view[...] = value

    def run(
        self,
        entry: int,
        rows: range = range(1),
        records: Sequence[Array | None] = (),
        pool: Executor | None = None,
        threads: int = 1,
    ) -> None:
        """Run an entry once per row, writing that row of each record that is given.

        Records are C-ordered arrays shaped (chain, row, ...). If a call into Python raises, so
        does this; the inputs and `finished_row` are then those after the last whole pass.
        """
        program, length = self.program, 0
        nodes = program.entries[entry].records
        for index, node in enumerate(nodes):
            array = records[index] if records else None
            if array is not None:
                length = length or array.shape[1]
                fits = array.shape == (self.chains, length, *node.shape) and rows.stop <= length
                assert fits and array.dtype == node.dtype and array.flags.c_contiguous
            self._table[program.first_record + index] = None if array is None else _address(array)

        def work(first: int, end: int) -> int:
            return program.code.entries[entry](
                self._base, self._table, self._callback, first, end, self.chains,
                rows.start, rows.stop, length,
            )  # fmt: skip

        shares = 1 if pool is None or program.calls else min(threads, self.groups)
        cuts = [self.groups * share // shares for share in range(shares + 1)]
        others = [pool.submit(work, *cuts[i : i + 2]) for i in range(1, shares)] if pool else []
        try:
            finished = work(*cuts[:2])
        finally:
            if others:
                wait(others)
        self.finished_row = finished = min([finished, *(each.result() for each in others)])
        if finished < rows.stop:
            error, self.calls.error = self.calls.error, None
            if error is None and self.calls.status[1]:
                raise Halted
            # No error is recorded if Ctrl-C strikes as the callback starts.
            raise error or KeyboardInterrupt()


class Function:
    """Compiled outputs of some inputs. Arguments and results have one leading batch axis."""

    def __init__(self, inputs: Sequence[Node], outputs: Sequence[Node], width: int = 8) -> None:
        self.inputs, self.outputs = list(inputs), list(outputs)
        self.program = Program(self.inputs, [], [Entry(records=self.outputs)], lane_width(width))

    def __call__(self, *arguments: Any, count: int | None = None) -> list[Array]:
        """Return the outputs for every row. `count` gives the rows when there are no inputs."""
        count = len(arguments[0]) if count is None else count
        results = [np.empty((count, *node.shape), node.dtype) for node in self.outputs]
        batch = self.program.width * max(1, _FUNCTION_WORKSPACE // self.program.workspace_size)
        machine = None
        for start in range(0, count, batch):
            rows = slice(start, min(start + batch, count))
            if machine is None or machine.chains != rows.stop - start:
                machine = Machine(self.program, rows.stop - start)
            for node, argument in zip(self.inputs, arguments, strict=True):
                machine[node] = np.asarray(argument[rows])
            machine.run(0, records=[result[rows, None] for result in results])
        return results


@numpy_name("evaluate_compiled")
def evaluate_compiled(outputs: Sequence[Node], given: Mapping[Node, Any]) -> list[Array]:
    """Do what `evaluate` does, for a scan that is too long for NumPy."""
    rows = (np.asarray(value)[None] for value in given.values())
    return [x[0, ...] for x in Function(list(given), outputs, 1)(*rows, count=1)]
