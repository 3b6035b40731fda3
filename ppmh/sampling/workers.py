"""Decides where a run's black boxes are called."""

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager

from ppmh.compiler import Machine


@contextmanager
def serving(machine: Machine, cores: int, executor: Executor | None) -> Iterator[None]:
    """Route the machine's calls of black boxes for the length of a run."""
    yield
