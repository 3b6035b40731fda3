"""The progress bar. It appears only once a run has lasted long enough to need one."""

import time
from typing import Any

_PATIENCE_SECONDS = 0.5


class Progress:
    """Shows each stage with its time so far and, where its end is known, the time left."""

    def __init__(self, enabled: bool) -> None:
        self._shown_from: float | None = None if enabled else float("inf")
        self._bar: Any = None
        self._stage: str | None = None
        self._stage_began = time.perf_counter()
        self._task: Any = None

    def close(self) -> None:
        if self._bar:
            self._bar.stop()

    def show(self, stage: str, done: int, total: int | None, calls: int = 0) -> None:
        """`calls` counts those of black boxes."""
        if self._shown_from is None:  # imports and other preparation do not count
            self._shown_from = time.perf_counter() + _PATIENCE_SECONDS
        if stage != self._stage:
            if self._task is not None:
                self._bar.update(self._task.id, total=self._task.completed)
            self._stage, self._stage_began, self._task = stage, time.perf_counter(), None
        if time.perf_counter() < self._shown_from:
            return
        if self._bar is None:
            self._bar = _new_bar()
            self._bar.start()
        count = f"{done}" if total is None else f"{min(done, total)}/{total}"
        count += f", {calls:,} calls" if calls else ""
        if self._task is None:
            self._bar.add_task(stage, total=total, count=count)
            self._task = self._bar.tasks[-1]
            self._task.start_time = self._stage_began
        # A search may take on more work, and rich would keep a bar that was once full as finished.
        self._task.finished_time = None
        self._bar.update(self._task.id, completed=done, total=total, count=count)


def _new_bar() -> Any:
    from rich import console, progress

    class TimeLeft(progress.TimeRemainingColumn):
        def render(self, task: Any) -> Any:
            is_known = task.time_remaining is not None and not task.finished
            return super().render(task).append(" left") if is_known else ""

    return progress.Progress(
        "{task.description}",
        progress.BarColumn(bar_width=20),
        "{task.fields[count]}",
        progress.TimeElapsedColumn(),
        TimeLeft(),
        console=console.Console(stderr=True),
        get_time=time.perf_counter,
        redirect_stdout=False,  # runs in two threads would not put it back in order
        redirect_stderr=False,
    )
