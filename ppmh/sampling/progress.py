"""The progress bar. It appears only once a run has lasted long enough to need one."""

import time
from typing import Any

_PATIENCE_SECONDS = 0.5


class Progress:
    def __init__(self, enabled: bool) -> None:
        self._shown_from = time.perf_counter() + _PATIENCE_SECONDS if enabled else float("inf")
        self._bar: Any = None
        self.phase("Warming up", None)

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()

    def phase(self, description: str, total: int | None) -> None:
        self._description, self._total, self._done, self._task = description, total, 0, None

    def advance(self, count: int) -> None:
        self._done += count
        if time.perf_counter() < self._shown_from:
            return
        if self._bar is None:
            from rich import console, progress

            columns = (*progress.Progress.get_default_columns(), progress.MofNCompleteColumn())
            self._bar = progress.Progress(*columns, console=console.Console(stderr=True))
            self._bar.start()
        if self._task is None:
            self._task = self._bar.add_task(self._description, total=self._total)
        self._bar.update(self._task, completed=self._done)
