"""Decides where a run's black boxes are called: here, on worker processes or on an executor."""

import functools
import operator
import os
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager
from typing import Any, cast

import numpy as np

from ppmh._threads import single_threaded
from ppmh.black_boxes import transport
from ppmh.black_boxes.box import BoxCall
from ppmh.black_boxes.gradient_check import check_gradient
from ppmh.black_boxes.pool import Processes, SharedCalls
from ppmh.compiler import Machine
from ppmh.graph import Array, Callback

_MOST_CHECKS = 3


class _ExecutorCalls(Callback):
    """Makes each call a task. A task names its box by a token, and a worker asks for it once."""

    def __init__(self, box: BoxCall, token: transport.Token, executor: Executor) -> None:
        self.box, self.token, self.executor = box, token, executor

    @functools.cached_property
    def _packed(self) -> bytes:
        try:
            return transport.pack(self.box)
        except Exception as error:
            raise TypeError(
                f"The {self.box} cannot be sent to the executor: {error}. Create that object "
                "inside the function, or leave out `executor`."
            ) from error

    def __call__(self, *rows: Array) -> Any:
        if self.box.vectorized:
            return self.run(operator.call, [rows])[0]
        each = [[x[at : at + 1] for x in rows] for at in range(len(rows[0]))]
        return [result for (result,) in self.run(operator.call, each)]

    def run(self, task: Callable[..., Any], jobs: Sequence[Sequence[Any]]) -> list[Any]:
        """Return `task(box, *job)` for each job."""

        def submit(packed: bytes | None, job: Sequence[Any]) -> Any:
            header = uuid.uuid4().hex, os.getpid(), self.token, packed
            return self.executor.submit(transport.executor_task, *header, task, *job)

        futures: list[Any] = []
        try:
            futures.extend(submit(None, job) for job in jobs)
            for number, job in enumerate(jobs):
                if isinstance(transport.task_result(futures[number]), transport.Missing):
                    futures[number] = submit(self._packed, job)
            return [transport.task_result(future) for future in futures]
        finally:
            for future in futures:
                future.cancel()


class _CheckedFirst(Callback):
    """Checks a gradient at the first point, and at the next few if that was inconclusive."""

    def __init__(self, gradient: BoxCall, calls: Callback) -> None:
        self.gradient, self.calls = gradient, calls
        self._checks_left = _MOST_CHECKS
        self._last: list[Array] = []

    def __call__(self, *rows: Array) -> Any:
        if self._checks_left:
            row = [x[:1] for x in rows]
            if not (self._last and all(map(np.array_equal, row, self._last))):
                if isinstance(self.calls, _ExecutorCalls):
                    (conclusive,) = self.calls.run(check_gradient, [[row]])
                else:
                    conclusive = check_gradient(self.gradient, row)
                self._checks_left, self._last = 0 if conclusive else self._checks_left - 1, row
        return self.calls(*rows)


@contextmanager
def serving(
    chains: int, cores: int, executor: Executor | None, requested: bool = False
) -> Iterator[Callable[[Machine], None]]:
    """Yield a function that routes a machine's calls of black boxes, for the length of a run.

    `requested` says that the user chose `cores`. Otherwise a box goes to workers only if its
    calls do not change its own state.
    """
    if executor is not None and not callable(getattr(executor, "submit", None)):
        raise TypeError(
            f"`executor` is {executor!r:.80}. Pass a concurrent.futures.Executor, such as "
            "ProcessPoolExecutor() or Dask's client.get_executor()."
        )
    routes: dict[Callback, Callback] = {}
    processes, run = Processes(min(cores, chains) - 1, requested), uuid.uuid4().hex

    def routed(box: BoxCall) -> Callback:
        # BLAS rounds differently on more threads, so a box that may be shared out always has one.
        if chains > 1 and not box.vectorized:
            stack.enter_context(single_threaded())
        token, calls = (run, len(routes)), cast(Callback, box)
        transport.held.setdefault(run, {})[len(routes)] = box  # threads need no copy
        if executor is not None:
            calls = _ExecutorCalls(box, token, executor)
        elif processes.most and not box.vectorized:
            calls = SharedCalls(box, token, processes)
        return _CheckedFirst(box, calls) if box.is_users_gradient else calls

    def route(machine: Machine) -> None:
        for number, each in enumerate(machine.callbacks):
            if isinstance(each, BoxCall):
                routes[each] = machine.callbacks[number] = routes.get(each) or routed(each)

    with ExitStack() as stack:
        stack.callback(transport.held.pop, run, None)
        stack.callback(processes.close)
        yield route
