"""Waiting for other threads."""

from concurrent.futures import Future
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")


def result_of(future: Future[T]) -> T:
    """Wait for a result in short spells, because on Windows Ctrl-C cannot end a wait."""
    while not future.done():
        with suppress(TimeoutError):
            future.exception(timeout=0.1)
    return future.result()
