"""Tells whether a run's Python functions have changed, by repeating some of their calls.

No hash of a function can tell: it may read any object or file.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ppmh.black_boxes.box import BoxCall
from ppmh.compiler import Machine
from ppmh.graph import FLOAT, Array

Call = Sequence[Array]  # the arguments, then the result, each with a row per chain

_MOST_CALLS = 16  # for each function
_MOST_BYTES = 1 << 22  # of those calls, since each save writes them again
_FEWEST_REPEATS, _MOST_REPEATS, _PATIENCE_SECONDS = 7, 200, 10.0
_FALSE_ALARM = 1e-4  # the chance of refusing a function for its own noise


class Witnesses:
    """The calls that each Python function had last made when the chains came to rest."""

    def __init__(self, machine: Machine) -> None:
        self.machine, self._nodes = machine, machine.program.calls
        self.calls: dict[int, list[Call]] = {}  # by the first place that calls the function
        first: dict[Any, int] = {}
        self._first = [
            first.setdefault((node.attr, *(x.shape for x in node.inputs)), number)
            for number, node in enumerate(self._nodes)
        ]

    def note(self) -> None:
        """Keep the machine's latest calls, which must all have returned."""
        for number, (needed, *arrays) in zip(self._first, self.machine.calls.arrays, strict=True):
            if not (rows := np.flatnonzero(needed)).size:
                continue
            needed.fill(False)  # so that no call is noted twice
            callback = self._nodes[number].attr
            by_row = isinstance(callback, BoxCall) and not callback.vectorized
            batches = rows[:_MOST_CALLS, None] if by_row else [rows]
            calls = self.calls.setdefault(number, [])
            calls += [[array[batch] for array in arrays] for batch in batches]
            room = _MOST_BYTES // max(1, sum(array.nbytes for array in calls[-1]))
            del calls[: -min(_MOST_CALLS, 2 + room)]

    def forget_proposals(self) -> None:
        """Adaptation may change what a proposal in Python returns."""
        self.calls = {
            n: x for n, x in self.calls.items() if isinstance(self._nodes[n].attr, BoxCall)
        }

    def snapshot(self) -> tuple[list[Any], list[Array]]:
        """Return each function's number and the rows of its calls, then the calls end to end."""
        sizes = [(number, [len(call[0]) for call in x]) for number, x in self.calls.items()]
        parts = [part for calls in self.calls.values() for part in zip(*calls, strict=True)]
        return sizes, [np.concatenate(part) for part in parts]

    def restore(self, sizes: list[Any], arrays: Iterator[Array]) -> None:
        for number, rows in sizes:
            cuts = np.cumsum(rows[:-1], dtype=int)
            parts = [np.split(next(arrays), cuts) for _ in self.machine.calls.arrays[number][1:]]
            self.calls[number] = list(zip(*parts, strict=True))

    def changed(self, boxes: bool) -> str | None:
        """Name a box, or else another function, that differs by more than rounding or its noise."""
        for number, calls in self.calls.items():
            callback, served = self._nodes[number].attr, self.machine.callbacks[number]
            if isinstance(callback, BoxCall) == boxes and differs(served, calls):
                return f"the {callback}" if boxes else "a Python function"
        return None


def differs(function: Callable[..., Any], calls: Sequence[Call]) -> bool:
    """Repeat calls until their results enclose the stored ones, and say if too many never do.

    An element without noise must agree at every call. Noise leaves a stored value outside n
    repeats with a chance of at most 2 / (n + 1), whatever its distribution.
    """
    from scipy.special import bdtrc

    ends = np.cumsum([len(call[0]) for call in calls])
    starts = np.r_[0, ends[:-1]]
    stored = np.concatenate([call[-1] for call in calls]).reshape(ends[-1], -1).astype(FLOAT)
    slack, stored = _rounding(stored), _ordered(stored)
    low, high = np.full_like(stored, np.inf), np.full_like(stored, -np.inf)
    outside, deadline = np.ones(stored.shape, bool), time.monotonic() + _PATIENCE_SECONDS
    for repeats in range(1, _MOST_REPEATS + 1):
        for (*arguments, result), rows in zip(calls, map(slice, starts, ends), strict=True):
            if outside[rows].any():
                fresh = np.empty(result.shape)
                fresh[...] = function(*(x.copy() for x in arguments))
                fresh = _ordered(fresh.reshape(len(fresh), -1))
                low[rows], high[rows] = np.minimum(low[rows], fresh), np.maximum(high[rows], fresh)
        outside = (stored + slack < low) | (high < stored - slack)
        noisy = (low + slack < high).any(axis=0)
        # The rows of one call may share their noise, so each call counts once.
        misses = outside[starts][:, noisy].sum(axis=0).max(initial=0)
        is_last = repeats == _MOST_REPEATS or (
            repeats >= _FEWEST_REPEATS and time.monotonic() > deadline
        )
        chance = bdtrc(misses - 1, len(calls), 2 / (1 + (repeats if is_last else _MOST_REPEATS)))
        if not outside[:, ~noisy].any() and (not misses or chance * noisy.sum() > _FALSE_ALARM):
            return False
        if is_last:
            break
    return True


def _ordered(results: Array) -> Array:
    """Put NaN below -inf. Both reject a point, but only -inf is a result."""
    return np.nan_to_num(results, nan=-np.inf, neginf=np.finfo(FLOAT).min, posinf=np.inf)


def _rounding(results: Array) -> Array:
    """Return how far another processor may move each result. Elements have their own scales."""
    finite = np.where(np.isfinite(results), results, 0.0)
    scale = np.maximum(np.abs(finite), np.median(np.abs(finite), axis=0))
    spread = np.ma.masked_invalid(results).ptp(axis=0).filled(0.0)
    # A large constant must not hide a change, and a zero may be what is left of larger terms.
    own = np.minimum(1e-10 * scale, 1e-13 * scale + 1e-6 * spread)
    return own + 1e-15 * np.minimum(scale.max(axis=1, keepdims=True, initial=0), 1)
