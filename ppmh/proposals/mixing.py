"""A quick measure of how fast chains move, for decisions during warm-up."""

import math

import numpy as np

from ppmh.graph import Array
from ppmh.model.target import Target

_MOST_SWEEPS = 24
_CORRELATION_BETWEEN_DRAWS = 0.2


def slowest_correlation(draws: Array) -> float:
    """Return the largest lag-1 autocorrelation of any column, or of its distance from the mean.

    `draws` is shaped (chain, draw, column). Columns that barely change are left out, and the
    rest are discounted by the error that the largest of so many estimates has.
    """
    centred = draws - draws.mean(axis=1, keepdims=True)
    sizes = np.abs(centred)
    sizes -= sizes.mean(axis=1, keepdims=True)
    count, slowest = draws.shape[0] * draws.shape[1], 0.0
    for series in (centred, sizes):
        jumps = np.diff(series, axis=1)
        spread = np.einsum("cdk,cdk->k", series, series)
        usable = (np.count_nonzero(jumps, axis=(0, 1)) >= 8) & (spread > 0)
        if usable.any():
            travelled = np.einsum("cdk,cdk->k", jumps, jumps)[usable] / (draws.shape[1] - 1)
            slowest = max(slowest, 1 - (travelled / spread[usable]).min() * draws.shape[1] / 2)
    error = np.sqrt(2 * np.log(2 * draws.shape[2]) / count) * (1 - slowest**2)
    return float(np.clip(slowest - error, 0.0, 0.99))


def sweeps_per_draw(positions: Array, target: Target) -> int:
    """Return how many transitions leave successive draws only weakly correlated."""
    slowest = slowest_correlation(positions)
    if slowest <= _CORRELATION_BETWEEN_DRAWS:
        return 1
    return min(_MOST_SWEEPS, round(0.3 + math.log(_CORRELATION_BETWEEN_DRAWS) / math.log(slowest)))
