"""Quick measures of where chains are and how fast they move, for decisions during warm-up."""

import math

import numpy as np

from ppmh.graph import Array

_FEWEST_MOVES = 8  # of a column, such as a discrete one, whose correlation counts
_COLUMNS_IN_CACHE = 64
_BATCHES = 16  # over all chains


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


def unwound(draws: Array, angles: Array) -> Array:
    """Return draws whose columns of angles lie within half a turn of their circular means."""
    if not len(angles):
        return draws
    draws, own = draws.copy(), draws[..., angles]
    centre = np.angle(np.exp(1j * own).mean(axis=(0, 1)))
    draws[..., angles] = centre + (own - centre + math.pi) % math.tau - math.pi
    return draws


def squared_travel(draws: Array, lag: int = 1) -> Array:
    """Return each column's mean squared change over this many draws."""
    jumps = draws[:, lag:] - draws[:, :-lag]
    return np.einsum("cdk,cdk->k", jumps, jumps) / math.prod(jumps.shape[:2])


def lasting_correlation(draws: Array, lag: int) -> float:
    """Return the largest autocorrelation at a lag that chance does not explain.

    It is taken about the mean of all chains, so it sees a drift that one chain has yet to make.
    """
    chains, length, size = draws.shape
    moving = (draws[:, 1:] != draws[:, :-1]).sum(axis=(0, 1)) >= _FEWEST_MOVES
    correlations = 1 - squared_travel(draws, lag) / (2 * draws.var(axis=(0, 1)))
    largest = np.fmax.reduce(correlations[moving], initial=0.0)
    bias = 2 * math.sqrt(2 * math.log(2 * size) / (chains * length)) * (1 - largest**2)
    return float(np.clip(largest - bias, 0.0, np.nextafter(1, 0)))


def slowest_correlation(draws: Array, errors: float, distances: bool = True) -> float:
    """Return the largest lag-1 autocorrelation of any column, or of its distance from the mean.

    Columns that barely change are left out. The largest of many estimates is too high by chance,
    and `errors` times that bias is taken off.
    """
    (chains, length, size), slowest = draws.shape, 0.0
    for columns in np.array_split(draws, size // _COLUMNS_IN_CACHE + 1, axis=2):
        series = columns
        if distances:
            offsets = columns - columns.mean(axis=1, keepdims=True)
            series = np.concatenate([columns, np.abs(offsets)], axis=2)
        moving = (series[:, 1:] != series[:, :-1]).sum(axis=(0, 1)) >= _FEWEST_MOVES
        slowest = np.fmax.reduce(lag_one_correlations(series)[moving], initial=slowest)
    bias = math.sqrt(2 * math.log(2 * size) / (chains * length)) * (1 - slowest**2)
    return float(np.clip(slowest - errors * bias, 0.0, np.nextafter(1, 0)))
