"""Saves a run as it goes, and brings a new run to where the saved one was.

The proposals' warm-ups are generators, which cannot be stored. They are replayed instead: each
saved window is shown to them again, with the chains as they were at its end. A thread writes
the file while the chains go on.
"""

import itertools
import sqlite3
import sys
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import astuple
from typing import Any

import numpy as np

from ppmh._errors import warn
from ppmh.engine.chains import Table
from ppmh.engine.checkpoint.fingerprint import fingerprints, kernel_structure, state_layout
from ppmh.engine.checkpoint.read import group_entry
from ppmh.engine.checkpoint.store import CheckpointWarning, FileEntry, Store
from ppmh.engine.checkpoint.witnesses import Witnesses
from ppmh.engine.run import Run
from ppmh.graph import Array, Node
from ppmh.proposals.jumps.modes import Modes

SAVE_SECONDS, _LONGEST_WAIT = 1.0, 5.0  # costly saves are spaced out, up to the second figure
_ENTRY_BYTES = 1 << 22


class Checkpoint:
    """Holds the file from construction until `close`. `entropy` is the stored seed, if any."""

    def __init__(self, path: Any) -> None:
        self.store = store = Store(path, writing=True)
        self.resumes = bool(store.state and store.state.meta["started"])
        self._stored = store.entries()
        try:
            self._header = next(self._stored) if self.resumes else None
        except BaseException:
            store.close()
            raise
        self.entropy = self._header.meta["settings"]["random_seed"] if self._header else None
        stored: Any = self._header.arrays if self._header and self._header.meta.get("modes") else ()
        self.modes = Modes(*stored) if stored else None
        self._pending: list[FileEntry] = []
        self._window_rows = self._draws = 0  # the rows that are saved or pending
        self._due, self._failing = 0.0, False
        self._place: tuple[int, ...] | None = None  # where the run was at the last save
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None

    def close(self) -> None:
        self._writer.shutdown()
        self.store.close()

    def attach(self, run: Run, modes: Modes | None, **options: Any) -> None:
        """Bring the run to the saved place, if any, and save it between its blocks from now on.

        `options` are those that chose the kernel, as the user gave them.
        """
        self.run, self._witnesses = run, Witnesses(run.chains.machine)
        identity = {
            "version": sys.modules["ppmh"].__version__,
            "settings": run.settings.identity(),
            "fingerprints": fingerprints(run, **options),
            "modes": bool(modes),
            "layout": state_layout(run),
            "kernel": kernel_structure(run),
        }
        if self._header is not None:
            self._compare(self._header.meta, identity)
            self._replay()
        else:
            self._begin(identity, modes)
        run.warm_up.on_window, run.on_rest = self._end_window, self._rest

    def _begin(self, identity: dict[str, Any], modes: Modes | None) -> None:
        self.store.count = 0  # a run that never found its start left nothing to keep
        self._pending = [
            FileEntry("run", identity, list(map(np.asarray, astuple(modes))) if modes else [])
        ]
        self._pending += [group_entry(*named) for named in self.run.groups().items()]
        self._submit(FileEntry("state", {"started": False, "attrs": self.run.attrs()}), None)
        self._await_writer()
        self._due = 0.0

    def _compare(self, stored: Mapping[str, Any], own: Mapping[str, Any]) -> None:
        other_release = stored["version"] != own["version"]
        if stored.keys() != own.keys() or (other_release and stored["kernel"] != own["kernel"]):
            raise self._mismatch("another build of ppmh, which samples in another way")
        for name, value in own["settings"].items():
            if (old := stored["settings"].get(name)) != value:
                shown = f"{name}={old!r:.200}, not {value!r:.200}"
                raise self._mismatch("another `random_seed`" if name == "random_seed" else shown)
        for part, hashes in own["fingerprints"].items():
            if set(hashes).isdisjoint(stored["fingerprints"].get(part, ())):
                raise self._mismatch(f"different {part}")
        if stored["layout"] != own["layout"]:
            raise self._mismatch("a state that does not fit this sampler")

    def _mismatch(self, difference: str) -> Exception:
        assert self._header is not None
        return self.store.refusal(
            f"belongs to a run with {difference}. Repeat the call that made it (with ppmh "
            f"{self._header.meta['version']}), or choose another path; pm.read_checkpoint still "
            "reads its draws."
        )

    def _replay(self) -> None:
        run, state = self.run, self.store.state
        assert state is not None
        arrays = iter(state.arrays)
        self._witnesses.restore(state.meta["witnesses"], arrays)
        self._check_functions(boxes=True)  # first, since the replay may call them
        run.reserve(state.meta["draws"])
        for entry in self._stored:
            window, meta = run.warm_up.window, entry.meta
            if entry.kind == "window":  # its draws, if they are kept, come next
                self._load(window, self._watched(), meta["first"], entry.arrays)
            elif entry.kind == "adaptation":
                if meta["window_rows"] != window.length:
                    raise self._mismatch("a different warm-up")
                run.warm_up.restore(meta, entry.arrays)
                run.warm_up.adapt()
            elif entry.kind == "draws":
                group = meta["group"].removeprefix("warmup_")
                table, skip = (
                    (run.table, 0) if group == meta["group"] else (window, run.warm_up.earlier)
                )
                # Runs of other lengths may have had room for other automatic deterministics.
                stored = dict(zip(meta["names"], entry.arrays, strict=True))
                for name in run.recorded[group].keys() - stored.keys():
                    run.leave_out(name)
                arrays_of = [stored[name] for name in run.recorded[group]]
                self._load(table, run.recorded[group].values(), meta["first"] - skip, arrays_of)
        run.restore(state.meta, arrays)
        self._check_functions(boxes=False)
        self._window_rows, self._draws = run.warm_up.window.filled, run.table.filled
        self._place, self._due = self._where(), time.monotonic() + SAVE_SECONDS

    def _check_functions(self, boxes: bool) -> None:
        if function := self._witnesses.changed(boxes):
            raise self._mismatch(f"a different model or data: {function} gave other results")

    def _load(
        self, table: Table, nodes: Collection[Node], first: int, arrays: Sequence[Array]
    ) -> None:
        end = first + arrays[0].shape[1]
        if len(nodes) != len(arrays) or end > table.length:
            raise self._mismatch("a different warm-up")
        for node, array in zip(nodes, arrays, strict=True):
            table.records[node][:, first:end] = array

    def _watched(self) -> list[Node]:
        """Return what the proposals will see of this window."""
        warm_up = self.run.warm_up
        return list(dict.fromkeys(self.run.plan.watched.values())) if warm_up.adapts else []

    def _queue_rows(self) -> None:
        """Add the rows that are new since the last call to the pending entries."""
        run, window = self.run, self.run.warm_up.window
        new = range(self._window_rows, window.filled)
        for first, arrays in _pieces(window, self._watched(), new):
            self._pending.append(FileEntry("window", {"first": first}, [x.copy() for x in arrays]))
        parts = [("", run.table, range(self._draws, run.table.filled), 0)]
        if run.warm_up.keep:
            parts.append(("warmup_", window, new, run.warm_up.earlier))
        for (prefix, table, rows, offset), group in itertools.product(parts, run.recorded):
            for first, arrays in _pieces(table, list(run.recorded[group].values()), rows):
                names = list(run.recorded[group])
                meta = {"group": prefix + group, "first": offset + first, "names": names}
                self._pending.append(FileEntry("draws", meta, arrays))
        self._window_rows, self._draws = window.filled, run.table.filled

    def _end_window(self) -> None:
        self._queue_rows()
        self._pending.append(FileEntry("adaptation", *self.run.warm_up.snapshot()))
        self._window_rows = 0
        self._witnesses.forget_proposals()

    def _rest(self) -> None:
        self._witnesses.note()
        if time.monotonic() >= self._due:
            self._begin_save()

    def _where(self) -> tuple[int, ...]:
        run = self.run
        made = int(run.chains[run.plan.made])
        return run.warm_up.done, run.warm_up.finished, run.table.filled, made

    def save(self) -> None:
        """Save what is new, if the chains are at rest, and wait until it is on the disk."""
        self._begin_save()
        self._await_writer()

    def _begin_save(self) -> None:
        self._await_writer()
        chains = self.run.chains
        if not chains.at_rest or self._where() == self._place:
            return
        with chains.busy():  # until the rows and the state are both queued
            self._queue_rows()
            (meta, arrays), (sizes, calls) = self.run.snapshot(), self._witnesses.snapshot()
            state = FileEntry("state", meta | {"witnesses": sizes}, calls + arrays)
            self._submit(state, self._where())

    def _submit(self, state: FileEntry, place: tuple[int, ...] | None) -> None:
        began, entries = time.monotonic(), self._pending.copy()
        longest = _LONGEST_WAIT * SAVE_SECONDS
        sizes = [sum(x.nbytes for x in entry.arrays) for entry in (state, *entries)]

        def write() -> None:
            try:
                self.store.save(entries, state)
                del self._pending[: len(entries)]
                self._place, self._failing = place, False
            finally:
                # Spacing saves out saves only the time spent on the state, so measure that share.
                repeated = (time.monotonic() - began) * sizes[0] / max(sum(sizes), 1)
                self._due = began + min(max(SAVE_SECONDS, 50 * repeated), longest)

        self._due = began + longest  # if the write takes longer than this, the chains wait
        self._writing = self._writer.submit(write)

    def _await_writer(self) -> None:
        if (writing := self._writing) is None:
            return
        wait([writing])  # `_writing` is cleared afterwards, so a save after Ctrl-C waits too
        self._writing = None
        try:
            writing.result()
        except sqlite3.DatabaseError as error:
            was_failing, self._failing = self._failing, True
            if not was_failing:
                warn(
                    f"The checkpoint {self.store.path} could not be saved: {error}. It keeps its "
                    "last save. The run goes on in memory and will try again, so free some space.",
                    CheckpointWarning,
                )


def _pieces(table: Table, nodes: Sequence[Node], rows: range) -> Iterator[tuple[int, list[Array]]]:
    """Cut some rows into entries of moderate size. Yield the first row and the arrays of each."""
    if nodes and rows:
        arrays = [table.records[node] for node in nodes]
        step = max(1, _ENTRY_BYTES // max(1, sum(array[:, 0].nbytes for array in arrays)))
        for first in rows[::step]:
            yield first, [array[:, first : min(first + step, rows.stop)] for array in arrays]
