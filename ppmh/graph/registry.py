"""The functions that operators and NumPy's calls reach, under NumPy's names."""

from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

FUNCTIONS: dict[str, Callable[..., Any]] = {}


def numpy_name(*names: str) -> Callable[[F], F]:
    """Make a function answer NumPy's calls of these names when an argument is a node."""

    def register(function: F) -> F:
        FUNCTIONS.update(dict.fromkeys(names, function))
        return function

    return register
