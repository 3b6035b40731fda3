"""Worker processes on this machine, which take a share of slow calls for the length of a run."""

import logging
import multiprocessing
import operator
import os
import signal
import sys
import time
from multiprocessing.connection import Connection, wait
from typing import Any

import numpy as np

from ppmh.black_boxes.box import BoxCall
from ppmh.black_boxes.transport import Failure, Token, pack, unwrapped, work
from ppmh.compiler.machine import Borrower
from ppmh.graph import Array

_log = logging.getLogger("ppmh")
_LEAST_SHARE = 3e-4  # seconds; a worker's share must take longer than its messages
_SECONDS_PER_BYTE = 4e-9  # the further cost of sending arguments and results
_START_UP = 0.3  # seconds to start a worker; they start once slow calls have cost that much
_ONE_THREAD = dict.fromkeys(
    [f"{name}_NUM_THREADS" for name in ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMEXPR")]
    + ["VECLIB_MAXIMUM_THREADS"],
    "1",
)


def _serve(pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which then ends us
    try:
        pipe.send(None)
        while True:
            pipe.send(work(*pipe.recv()))
    except (EOFError, OSError):  # the parent has closed its end, or was killed
        pass


class WorkerDied(RuntimeError):
    """A worker process ended in the middle of a run."""


class _Worker:
    """A fresh interpreter and a pipe to it.

    A pool would be slower: its threads wait for the GIL while this process computes its share.
    """

    def __init__(self) -> None:
        from loky.backend.process import LokyProcess

        self.pipe, theirs = multiprocessing.Pipe()
        # loky neither forks, which can hang after threaded BLAS, nor runs `__main__` again.
        self.process = LokyProcess(target=_serve, args=(theirs,), env=_ONE_THREAD)
        self.process.start()
        theirs.close()
        self.busy = True  # until it says that it has started
        self.on_trial: SharedCalls | None = None
        self.boxes: set[Token] = set()

    def send(self, *message: Any) -> None:
        self.busy = True
        try:
            self.pipe.send(message)
        except OSError:
            raise self._death() from None

    def receive(self) -> Any:
        # A dead worker's children may keep the pipe open, so the process is checked too.
        while not wait([self.pipe], timeout=1.0):
            if not self.process.is_alive():
                raise self._death()
        try:
            answer = self.pipe.recv()
        except (EOFError, OSError):
            raise self._death() from None
        self.busy = False
        return answer

    def _death(self) -> WorkerDied:
        self.process.join(1.0)
        return WorkerDied(
            f"A worker process died with exit code {self.process.exitcode}. The black box may have "
            "crashed or run out of memory; run it in this process with cores=1 to see."
        )

    def close(self) -> None:
        """End the process. An idle one leaves by itself, and so flushes what the box printed."""
        self.pipe.close()
        if not self.busy:
            self.process.join(1.0)
        if self.process.is_alive():
            self.process.terminate()
            self.process.join(1.0)
        if sys.platform != "win32" and self.process.is_alive():  # the box handles SIGTERM
            os.kill(self.process.pid, signal.SIGKILL)
        self.process.join()


class Processes:
    """The workers that a run's boxes share. None starts until a box asks."""

    def __init__(self, most: int, requested: bool) -> None:
        self.most, self.requested = most, requested
        self.workers: list[_Worker] = []

    def start(self) -> None:
        while len(self.workers) < self.most:
            self.workers.append(_Worker())

    def close(self) -> None:
        for worker in self.workers:
            worker.pipe.close()  # so that they all leave at once
        while self.workers:
            self.workers.pop().close()


class SharedCalls(Borrower):
    """Calls a box here and times it. Once that pays, workers take a share of each batch.

    Sampling goes on while they start. Each first repeats a call that was made here, and gets
    work only if it agrees: a box may depend on state that pickling leaves behind.
    """

    def __init__(self, box: BoxCall, token: Token, processes: Processes) -> None:
        self.box, self.token, self.processes = box, token, processes
        self.stays = False
        self._cost = self._last_cost = 0.0  # seconds per row, net of the cost of sending it
        self._slow_seconds = 0.0
        self._untimed = 0  # batches to go before a cheap box is timed again
        self._packed: bytes | None = None
        self._trial: tuple[list[Array], Any] | None = None

    def __call__(self, *rows: Array) -> Any:
        if self._untimed or self.stays:
            self._untimed -= 1
            return self.box.__call__(*rows)  # quicker than calling the object
        count = len(rows[0])
        shares = min(count, int(count * self._cost / _LEAST_SHARE))
        helpers = self._ready_workers()[: shares - 1] if shares > 1 and self._trial else []
        if not helpers:
            results = self._timed(rows)
            if shares > 1 and not self._trial and not self.stays:
                self._prepare(rows, results)
            return results
        cuts = [-(-count * share // (len(helpers) + 1)) for share in range(1, len(helpers) + 2)]
        for worker, start, end in zip(helpers, cuts, cuts[1:], strict=False):
            worker.send(self.token, None, operator.call, *(x[start:end] for x in rows))
        results = self._timed([x[: cuts[0]] for x in rows])
        for worker, start, end in zip(helpers, cuts, cuts[1:], strict=False):
            try:
                results += unwrapped(worker.receive())
            except WorkerDied as error:
                places = (self.box.describe([x[at] for x in rows]) for at in range(start, end))
                error.add_note(f"It was calling the {self.box} at {'; then '.join(places)}.")
                raise
        return results

    def _timed(self, rows: Any) -> Any:
        began = time.perf_counter()
        results = self.box(*rows)
        cost = (time.perf_counter() - began) / len(results)
        if cost * len(results) > _LEAST_SHARE / 2:
            cost -= _SECONDS_PER_BYTE * (sum(x[0].nbytes for x in rows) + 8 * np.size(results[0]))
        else:
            self._untimed = 20
        # One slow batch proves nothing: it may have imported or compiled something.
        self._cost, self._last_cost = min(cost, self._last_cost), cost
        return results

    def _prepare(self, rows: Any, results: Any) -> None:
        """Start the workers, once the box has been slow for long enough and can be pickled."""
        requested = self.processes.requested
        self._slow_seconds += self._cost * len(results)
        due = self._slow_seconds > (_START_UP / 6 if requested else _START_UP)
        if not due and (self._packed or self._slow_seconds < _START_UP / 6):
            return
        earlier = self._packed
        try:
            self._packed = pack(self.box)
        except Exception as error:
            self._stay(f"it cannot be pickled ({error})")
            return
        if multiprocessing.current_process().daemon:
            self._stay("this process is itself a worker, which may not start others")
        elif earlier and earlier != self._packed:
            self._stay("calls change its own state, which copies would not share")
        elif earlier or requested:
            self._trial = [x[:1].copy() for x in rows], results[0]
            self.processes.start()

    def _ready_workers(self) -> list[_Worker]:
        """Return the workers that have the box, and send it to idle ones, without waiting."""
        assert self._trial
        for worker in self.processes.workers:
            # `poll` would raise on Windows if the worker has died.
            if worker.busy and wait([worker.pipe], timeout=0):
                if worker.on_trial:
                    worker.on_trial._judge(worker)
                else:
                    worker.receive()
            if not (worker.busy or self.stays or self.token in worker.boxes):
                worker.on_trial = self
                worker.send(self.token, self._packed, operator.call, *self._trial[0])
        ready = [w for w in self.processes.workers if not w.busy and self.token in w.boxes]
        return [] if self.stays else ready

    def _judge(self, worker: _Worker) -> None:
        assert self._trial
        worker.on_trial = None
        try:
            answer = worker.receive()
        except WorkerDied as error:
            if self.processes.requested:
                raise
            self.processes.workers.remove(worker)
            worker.close()
            answer = Failure(error)
        if not isinstance(answer, Failure):
            if np.allclose(answer[0], self._trial[1], rtol=1e-9, atol=0, equal_nan=True):
                worker.boxes.add(self.token)
            else:
                self._stay(
                    "a worker got another result at the same point (for noise, use rng=True)"
                )
        elif isinstance(answer.error, Exception) and (
            answer.loading or not self.processes.requested
        ):
            self._stay(f"it fails in a worker ({answer.error!r})")
        else:
            raise answer.error

    def _stay(self, reason: str) -> None:
        if not self.stays:
            level = logging.WARNING if self.processes.requested else logging.INFO
            _log.log(level, "The %s runs on one core: %s.", self.box, reason)
        self.stays, self._packed = True, None
