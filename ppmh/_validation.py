"""Checks of the plain arguments that many entry points take."""

import numbers
import operator
from typing import Any

import numpy as np


def whole_number(name: str, value: Any, least: int) -> int:
    """Return an option as an int; raise unless it is a whole number of at least `least`."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or np.ndim(value):
        raise TypeError(f"`{name}` is {value!r:.60}. It must be an integer of at least {least}.")
    if value < least:
        raise ValueError(f"`{name}` is {value}. It must be at least {least}.")
    return operator.index(value)


def number_between(name: str, value: Any, low: float, high: float) -> float:
    """Return an option as a float; raise unless it lies strictly between the limits."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"`{name}` is {value!r}. It must be a number.")
    if not low < float(value) < high:
        raise ValueError(f"`{name}` is {value}. It must lie strictly between {low} and {high}.")
    return float(value)


def seed_entropy(random_seed: Any) -> list[int]:
    """Return the root of a run's randomness, from None, integers or a NumPy generator."""
    try:
        rng = np.random.default_rng(random_seed)
    except (TypeError, ValueError) as error:
        raise type(error)(
            f"`random_seed` is {random_seed!r:.80}. It must be a non-negative integer, a list "
            "of them, a NumPy generator or None."
        ) from None
    return rng.integers(2**63, size=2).tolist()


def listed_names(var_names: Any) -> list[str]:
    """Return the names of one variable or several, given by name or themselves, without repeats."""
    listed = [var_names] if isinstance(var_names, str) or hasattr(var_names, "op") else var_names
    return list(dict.fromkeys(str(getattr(each, "name", each)) for each in listed))
