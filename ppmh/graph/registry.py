"""The functions that operators and NumPy's calls reach, under NumPy's names."""

from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

FUNCTIONS: dict[str, Callable[..., Any]] = {}


def numpy_name(*names: str) -> Callable[[F], F]:
    """Make a function answer NumPy's calls of names other than its own."""

    def register(function: F) -> F:
        FUNCTIONS.update(dict.fromkeys(names, function))
        return function

    return register


def register_modules(*modules: ModuleType) -> None:
    """Make these modules' functions answer calls of their own names, unless another does."""
    for module in modules:
        for name, value in vars(module).items():
            if getattr(value, "__module__", None) == module.__name__:
                FUNCTIONS.setdefault(name, value)
