"""The progress bar. It appears only once a run has lasted long enough to need one."""

import time
from typing import Any

_PATIENCE_SECONDS = 0.5


class Progress:
    def __init__(self, enabled: bool) -> None:
        self._shown_from: float | None = None if enabled else float("inf")
        self._bar: Any = None
        self._tasks: dict[str, Any] = {}

    def close(self) -> None:
        if self._bar:
            self._bar.stop()

    def show(self, phase: str, done: int, total: int | None) -> None:
        if self._shown_from is None:  # imports and other preparation do not count
            self._shown_from = time.perf_counter() + _PATIENCE_SECONDS
        if time.perf_counter() < self._shown_from:
            return
        if self._bar is None:
            from rich import console, progress

            self._bar = progress.Progress(
                *progress.Progress.get_default_columns(),
                progress.MofNCompleteColumn(),
                console=console.Console(stderr=True),
                redirect_stdout=False,  # runs in two threads would not put it back in order
                redirect_stderr=False,
            )
            self._bar.start()
        if phase not in self._tasks:
            for task in self._bar.tasks:
                self._bar.update(task.id, total=task.completed)
            self._tasks[phase] = self._bar.add_task(phase, total=total, completed=done)
        self._bar.update(self._tasks[phase], completed=done, total=total)
