"""A test of detailed balance, with a guaranteed rate of false alarms.

Start at independent draws from a known distribution, propose, and apply the accept rule. If the
Hastings term is right, an accepted move is exactly as likely as its reverse. A statistic that
changes sign with the direction is then a sum of random signs, which Hoeffding's inequality bounds.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ppmh.graph import Array, Noise, as_node, evaluate, placeholder
from ppmh.kernel.accept import acceptance_probability, accepts

FEWEST_MOVES = 100


@dataclass
class Balance:
    moves: int  # that were accepted
    z: float  # the largest imbalance, in standard errors
    limit: float

    @property
    def fails(self) -> bool:
        return self.z > self.limit

    @property
    def holds(self) -> bool:
        return self.moves >= FEWEST_MOVES and not self.fails


def _ranks(values: Array) -> Array:
    """Return ranks in (0, 1), equal for equal values."""
    _, position, counts = np.unique(values, return_inverse=True, return_counts=True)
    return ((np.cumsum(counts) - counts / 2) / len(values))[position]


def _antisymmetric(before: Array, after: Array) -> Iterator[Array]:
    """Yield smooth functions of one element's move that change sign when it is reversed."""
    old, new = np.split(_ranks(np.concatenate([before, after])), 2)
    yield (old - new) * (1 - (old + new) / 2) ** 2  # near each end of the range, where walls are
    yield (old - new) * ((old + new) / 2) ** 2
    for waves in (1, 2, 3):
        yield np.cos(waves * math.pi * new) - np.cos(waves * math.pi * old)
    sizes = _ranks(np.abs(after - before))
    for waves in (0, 1, 2):
        yield np.sign(after - before) * np.cos(waves * math.pi * sizes)


def balance(
    before: Array,
    after: Array,
    log_target_ratio: Array,
    log_hastings: Array,
    key: int,
    level: float,
) -> Balance:
    """Test moves between rows. A right Hastings term fails with probability below `level`."""
    ratio = placeholder("log ratio", log_hastings.shape)
    coins = accepts(acceptance_probability(ratio, 0.0), Noise(as_node(key)))
    (accepted,) = evaluate([coins], {ratio: log_target_ratio + log_hastings})
    accepted = accepted & (before != after).any(axis=1)
    if not accepted.any():
        return Balance(0, 0.0, math.inf)
    before, after, scores, overall = before[accepted], after[accepted], [], 0.0

    def score(statistics: Array) -> Array:
        return np.abs(statistics.sum(axis=1)) / np.sqrt(np.square(statistics).sum(axis=1) + 1e-12)

    for old, new in zip(before.T, after.T, strict=True):
        statistics = np.array(list(_antisymmetric(old, new)))
        scores.append(score(statistics))
        overall = overall + statistics
    if before.shape[1] > 1:
        scores.append(score(np.asarray(overall)))
        scores.append(score(_turns(before, after)))
    both = [log_hastings[accepted], log_target_ratio[accepted]]
    scores.append(score(np.tanh(np.round(both, 6))))  # rounding errors need not change sign
    every = np.concatenate(scores)
    return Balance(len(before), every.max(), math.sqrt(2 * math.log(2 * len(every) / level)))


def _turns(before: Array, after: Array) -> Array:
    """Return the rotation of each move in the planes of neighbouring elements."""
    ranks = np.array([_ranks(column) - 0.5 for column in np.vstack([before, after]).T])
    old, new = np.split(ranks, 2, axis=1)
    return old[:-1] * new[1:] - old[1:] * new[:-1]
