"""Quick measures of where chains are and how fast they move, for decisions during warm-up."""

import math
import weakref
from collections.abc import Iterator

import numpy as np

from ppmh.graph import Array
from ppmh.graph.rewrites import cost
from ppmh.target.state import StateLayout

_MOST_SWEEPS = 24
_COLUMNS_IN_CACHE = 64
_BATCHES = 16  # over all chains
_costs: weakref.WeakKeyDictionary[StateLayout, int] = weakref.WeakKeyDictionary()


def level_margin(size: int) -> float:
    """Return how far a settled chain's log-density wanders. Its variance is size / 2."""
    return 2 * math.sqrt(size / 2) + 2


def chain_levels(log_densities: Array) -> Array:
    """Return each chain's mean log-density in the later half of a window."""
    late = log_densities[:, log_densities.shape[1] // 2 :]
    return np.minimum(late.mean(axis=1), late.max(axis=1))  # a huge mean can round upwards


def leading_chains(log_densities: Array, margin: float) -> Array:
    """Return which chains lately came near the best level, and so may share one fit.

    This says nothing of probability, since a low place may be wide. It is no ground to move a
    chain.
    """
    late = log_densities[:, log_densities.shape[1] // 2 :]
    return late.max(axis=1) >= chain_levels(log_densities).max() - 2 * margin


def lag_one_correlations(draws: Array) -> Array:
    """Return the autocorrelation of each column of (chain, draw, column), or NaN if it is fixed."""
    centred = draws - draws.mean(axis=1, keepdims=True)
    jumps = centred[:, 1:] - centred[:, :-1]
    travel, spread = (np.einsum("cdk,cdk->k", x, x) for x in (jumps, centred))
    return 1 - travel / spread / 2


def effective_sizes(draws: Array) -> Array:
    """Return how many independent draws each column of (chain, draw, column) is worth.

    Lag 1 measures a slow walk well, and batch means see a drift beneath quick moves.
    """
    chains, length, size = draws.shape
    batches = max(3, _BATCHES // chains)
    if length < 2 * batches:
        return np.ones(size)
    centred, each = draws - draws.mean(axis=1, keepdims=True), length // batches
    means = centred[:, : each * batches].reshape(chains, batches, each, size).mean(axis=2)
    between = each * np.square(means).sum(axis=(0, 1)) / (chains * (batches - 1))
    correlations, variances = lag_one_correlations(draws), np.square(centred).mean(axis=(0, 1))
    times = np.maximum((1 + correlations) / (1 - correlations), between / variances)
    return np.fmax(chains * length / np.maximum(times, 1.0), 1.0)


def _centred_series(draws: Array) -> Iterator[Array]:
    for start in range(0, draws.shape[2], _COLUMNS_IN_CACHE):
        columns = draws[..., start : start + _COLUMNS_IN_CACHE]
        centred = columns - columns.mean(axis=1, keepdims=True)
        sizes = np.abs(centred)
        yield np.concatenate([centred, sizes - sizes.mean(axis=1, keepdims=True)], axis=2)


def slowest_correlation(draws: Array, errors: float = -1.0) -> float:
    """Return the largest lag-1 autocorrelation of any column, or of its distance from the mean.

    `draws` is shaped (chain, draw, column). Columns that barely change are left out. The
    largest of many estimates is too high by chance; `errors=-1` takes that much off.
    """
    count, slowest = draws.shape[0] * draws.shape[1], 0.0
    for series in _centred_series(draws):
        jumps = series[:, 1:] - series[:, :-1]
        spread = np.einsum("cdk,cdk->k", series, series)
        usable = (np.count_nonzero(jumps, axis=(0, 1)) >= 8) & (spread > 0)
        if usable.any():
            travelled = np.einsum("cdk,cdk->k", jumps, jumps)[usable] / spread[usable]
            slowest = max(slowest, 1 - travelled.min() / 2)
    error = math.sqrt(2 * math.log(2 * draws.shape[2]) / count) * (1 - slowest**2)
    return min(max(slowest + errors * error, 0.0), 0.99)


def sweeps_per_draw(positions: Array, layout: StateLayout) -> int:
    """Return how many transitions leave successive draws only weakly correlated.

    A cheap transition is worth repeating more, since storing a draw then costs as much.
    """
    if layout not in _costs:
        _costs[layout] = cost(*layout.cached)
    tolerated = min(0.25, 0.02 + _costs[layout] / 100_000)
    slowest = slowest_correlation(positions, errors=0.0 if tolerated < 0.1 else -0.5)
    if slowest <= tolerated:
        return 1
    # Correlation that one transition leaves tends to fade more slowly than its powers.
    wanted = min(tolerated, 0.1)
    return min(_MOST_SWEEPS, round(0.3 + math.log(wanted) / math.log(slowest)))
