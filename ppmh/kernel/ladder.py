"""The temperatures of parallel tempering: the first ladder, and how to space it better."""

import math
from typing import Any

import numpy as np

from ppmh.graph import Array, as_array

Temperatures = bool | int | tuple[float, ...]  # True, a number of rungs, or a ladder

_MOST_AUTOMATIC_RUNGS = 48
# Rungs are spread until swaps fall to the first rate, or to the second to reach `_HOT`.
GOOD_RATE, _LEAST_RATE = 0.35, 0.15
_HOT, _FIRST_HOTTEST, _HOTTEST = math.log(1e3), math.log(1e4), math.log(1e15)
_LONGEST_MOVE = 1.5  # of the hottest log-temperature in one round


def checked_temperatures(temperatures: Any) -> Temperatures:
    """Return the option in a form that can be compared; False means no tempering."""
    if temperatures is None or isinstance(temperatures, bool | np.bool_):
        return bool(temperatures)
    problem = (
        f"`temperatures` is {temperatures!r:.80}. Give True, a number of rungs of at least 2, or "
        "finite, increasing temperatures that begin with 1, such as [1, 3, 10, 30]."
    )
    try:
        ladder = as_array(temperatures)
    except (TypeError, ValueError):
        raise TypeError(problem) from None
    if ladder.ndim == 0 and ladder.dtype.kind == "i" and ladder >= 1:
        return int(ladder) if ladder > 1 else False
    rising = ladder.ndim == 1 and len(ladder) > 1 and (np.diff(ladder) > 0).all()
    if not (rising and ladder[0] == 1 and np.isfinite(ladder).all()):
        raise ValueError(problem)
    return tuple(ladder.astype(float).tolist())


def first_betas(temperatures: Temperatures, size: int) -> list[float]:
    """Return inverse temperatures that suit a normal target with this many coordinates."""
    if isinstance(temperatures, tuple):
        return [1 / temperature for temperature in temperatures]
    automatic = min(2 + math.ceil(6 * math.sqrt(size)), _MOST_AUTOMATIC_RUNGS)
    count = automatic if temperatures is True else temperatures
    gap = min(_FIRST_HOTTEST / (count - 1), 2 / math.sqrt(size))
    return [math.exp(-gap * rung) for rung in range(count)]


def _distance(swap_rate: Any) -> Any:
    """Return a measure of neighbours' distance that adds up along the ladder.

    For a normal energy it is their difference in β times the energy's standard deviation.
    """
    from scipy.special import erfcinv

    return 2 * erfcinv(np.clip(swap_rate, 1e-4, 0.99))


def respaced(log_temperatures: Array, swap_rates: Array, keeps_ends: bool) -> Array:
    """Return log-temperatures between which swaps should be equally likely."""
    distances = _distance(swap_rates)
    along = np.concatenate([[0.0], np.cumsum(distances)])
    slope = distances[-1] / (log_temperatures[-1] - log_temperatures[-2])
    logs_beyond = np.append(log_temperatures, log_temperatures[-1] + 1e3)
    along_beyond = np.append(along, along[-1] + 1e3 * slope)
    hottest = log_temperatures[-1]
    if not keeps_ends:
        reaches = len(distances) * _distance([GOOD_RATE, _LEAST_RATE])
        affordable = np.clip(_HOT, *np.interp(reaches, along_beyond, logs_beyond))
        # A rung that hardly feels the energy samples the reference, so none need be hotter.
        useful = hottest + (min(slope, _LONGEST_MOVE) if slope > 0.4 else 0.0)
        hottest = max(min(affordable, useful, _HOTTEST), hottest - _LONGEST_MOVE, hottest / 2)
    even = np.linspace(0, np.interp(hottest, logs_beyond, along_beyond), len(log_temperatures))
    return 0.3 * log_temperatures + 0.7 * np.interp(even, along_beyond, logs_beyond)
