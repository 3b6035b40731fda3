"""The file: an SQLite table of checksummed entries. docs/long-runs.md gives the format."""

import io
import json
import os
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ppmh.graph import Array

FORMAT = 1
_APPLICATION = int.from_bytes(b"ppmh")
_IN_USE = "is in use by another run. Stop that run, or choose another path."
_TABLE = "entries (id INTEGER PRIMARY KEY, kind TEXT, meta TEXT, arrays BLOB, checksum INTEGER)"
_SELECT = (
    "SELECT CAST(kind || meta AS BLOB), CAST(arrays AS BLOB), checksum, kind, meta "
    "FROM entries WHERE id = ?"
)


class CheckpointError(ValueError):
    """A checkpoint cannot be used. It is left as it is."""


class CheckpointWarning(UserWarning):
    """A checkpoint could not be saved. The run goes on in memory."""


@dataclass
class FileEntry:
    """One row of the file's table."""

    kind: str
    meta: dict[str, Any] = field(default_factory=dict)
    arrays: Sequence[Array] = ()


def _checksum(number: int, text: bytes, blob: Any) -> int:
    return zlib.crc32(blob, zlib.crc32(b"%d%b" % (number, text)))


class Store:
    """Entries from 1 on never change. Entry 0, the state, counts them, and each save replaces it.

    A writer holds SQLite's reserved lock between saves, which shuts out other writers but no
    reader, and which the system releases if the process is killed.
    """

    def __init__(self, path: Any, writing: bool) -> None:
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"A checkpoint is the path of a file, not {path!r:.80}.")
        self.path = Path(path).expanduser().absolute()
        if self.path.is_dir():
            raise IsADirectoryError(f"The checkpoint {self.path} is a directory. Name a file.")
        if not (needed := self.path.parent if writing else self.path).exists():
            raise FileNotFoundError(f"The checkpoint needs {needed}, which does not exist.")
        with self._explained():
            self._db = sqlite3.connect(
                self.path,
                timeout=0.25 if writing else 60,
                isolation_level=None,
                check_same_thread=False,
            )
        try:
            with self._explained():
                self.state = self._open(writing)
        except BaseException:
            self.close()
            raise
        self.count = self.state.meta["entries"] if self.state else 0

    def close(self) -> None:
        self._db.close()

    def refusal(self, reason: str) -> CheckpointError:
        return CheckpointError(f"The checkpoint {self.path} {reason} It is left as it is.")

    def _damaged(self, detail: Any) -> CheckpointError:
        return self.refusal(
            f"is damaged, or is not a ppmh checkpoint ({detail}). Restore a copy, or choose "
            "another path."
        )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            name = getattr(error, "sqlite_errorname", "")
            if name.startswith("SQLITE_BUSY"):
                reason = _IN_USE
            elif name.startswith(("SQLITE_CANTOPEN", "SQLITE_READONLY", "SQLITE_IOERR")):
                reason = f"cannot be opened ({error}). Check its permissions and its disk."
            else:
                raise self._damaged(error) from None
            raise self.refusal(reason) from None

    def _open(self, writing: bool) -> FileEntry | None:
        """Return the state, or None if the file is empty."""
        db = self._db
        db.execute("BEGIN")
        (application,), (version,) = (
            db.execute(f"PRAGMA {name}").fetchone() for name in ("application_id", "user_version")
        )
        is_empty = application != _APPLICATION and self.path.stat().st_size == 0
        if application != _APPLICATION and not is_empty:
            raise self._damaged("it lacks the signature")
        if version > FORMAT:
            raise self.refusal(f"has format {version}, but this ppmh knows {FORMAT}. Upgrade ppmh.")
        if writing:
            db.execute("ROLLBACK")
            if is_empty:  # locking it would already write; the first save checks again
                db.execute("PRAGMA page_size = 16384")
            else:
                db.execute("BEGIN IMMEDIATE")
            db.execute("PRAGMA busy_timeout = 2000")
        state = None if is_empty else self._read(0)
        if not writing:
            db.execute("ROLLBACK")  # so that a long read never holds up the run
        self._state_checksum = self._stored_checksum() if state and writing else None
        return state

    def _stored_checksum(self) -> int | None:
        if not self._db.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
            return None
        return self._db.execute("SELECT checksum FROM entries WHERE id = 0").fetchone()[0]

    def _read(self, number: int) -> FileEntry:
        rows = self._db.execute(_SELECT, (number,)).fetchall()
        if not rows or None in rows[0] or _checksum(number, *rows[0][:2]) != rows[0][2]:
            raise self._damaged(f"entry {number} is missing or altered")
        _, blob, _, kind, meta = rows[0]
        stream, arrays = io.BytesIO(blob), []
        while stream.tell() < len(blob):
            arrays.append(np.lib.format.read_array(stream, allow_pickle=False))
        return FileEntry(kind, json.loads(meta), arrays)

    def entries(self) -> Iterator[FileEntry]:
        """Yield the entries that the state counts, in order."""
        for number in range(1, self.count + 1):
            with self._explained():
                entry = self._read(number)
            yield entry

    def _write(self, number: int, entry: FileEntry) -> int:
        stream, meta = io.BytesIO(), json.dumps(entry.meta)
        for array in entry.arrays:
            # NumPy writes an array with gaps many times more slowly.
            np.lib.format.write_array(stream, np.asarray(array, order="C"), allow_pickle=False)
        blob = stream.getbuffer()
        checksum = _checksum(number, (entry.kind + meta).encode(), blob)
        row = (number, entry.kind, meta, blob, checksum)
        self._db.execute("INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?, ?)", row)
        return checksum

    def save(self, entries: Iterable[FileEntry], state: FileEntry) -> None:
        """Append the entries and replace the state: all of that, or else nothing."""
        db, count = self._db, self.count
        try:
            if not db.in_transaction:
                db.execute("BEGIN IMMEDIATE")
            if self._stored_checksum() != self._state_checksum:
                raise self.refusal(_IN_USE)
            if self._state_checksum is None:
                db.execute(f"PRAGMA application_id = {_APPLICATION}")
                db.execute(f"PRAGMA user_version = {FORMAT}")
                db.execute(f"CREATE TABLE {_TABLE}")
            for count, entry in enumerate(entries, self.count + 1):
                self._write(count, entry)
            state.meta["entries"] = count
            checksum = self._write(0, state)
            db.execute("COMMIT")
            self.count, self._state_checksum = count, checksum
        except sqlite3.OperationalError as error:
            if self._state_checksum is None and error.sqlite_errorname == "SQLITE_BUSY":
                raise self.refusal(_IN_USE) from None  # two runs began at the same moment
            raise
        finally:
            if db.in_transaction:
                db.execute("ROLLBACK")
            self._hold()

    def _hold(self) -> None:
        try:
            self._db.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError:
            return  # the next save tries again, and reports it
