"""Waiting for other threads, and limiting those of numerical libraries."""

import functools
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

T = TypeVar("T")
_lock = threading.Lock()
_limits: list[Any] = []  # a stack, so that the last user to leave restores the caller's setting


@functools.lru_cache(maxsize=1)
def _libraries(modules_loaded: int) -> Any:
    return ThreadpoolController()  # the search is slow, and only an import can change its result


@contextmanager
def single_threaded() -> Iterator[None]:
    """Hold BLAS and OpenMP to one thread. BLAS has one setting per process, OpenMP per thread."""
    libraries = _libraries(len(sys.modules))
    with _lock:
        _limits.append(libraries.select(user_api="blas").limit(limits=1))
    try:
        with libraries.select(user_api="openmp").limit(limits=1):
            yield
    finally:
        with _lock:
            _limits.pop().restore_original_limits()


def result_of(future: Future[T]) -> T:
    """Wait for a result in short spells, because on Windows Ctrl-C cannot end a wait."""
    while not future.done():
        with suppress(TimeoutError):
            future.exception(timeout=0.1)
    return future.result()
