"""Finding the rows of a table that repeat."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ppmh.graph.data import FLOAT, INT, Array
from ppmh.graph.noise import scramble

_WORTHWHILE = 0.8  # the largest share of distinct rows at which merging can pay


class Groups(NamedTuple):
    """Each row's group, and one row of each group."""

    labels: Array
    members: Array

    def totals(self, values: Array) -> Array:
        """Add up a value per row within each group."""
        return np.bincount(self.labels, values, len(self.members))


def distinct_rows(columns: Sequence[Array], length: int) -> Groups | None:
    """Group the rows that agree in every column, or return None if too few do."""
    most = _WORTHWHILE * length
    codes = _small_codes(columns, length)
    if codes is not None:
        groups = _numbered(np.cumsum(np.bincount(codes) > 0)[codes] - 1)
        return groups if len(groups.members) <= most else None
    bits = [column.view(INT) if column.dtype == FLOAT else column for column in columns]
    hashes = np.zeros(length, INT)
    for done, column in enumerate(bits, 1):
        hashes = scramble.function(hashes + column + done)
        looks = done.bit_count() == 1 or done == len(bits)  # continuous data leaves early
        if looks and np.count_nonzero(np.diff(np.sort(hashes))) >= most:
            return None
    groups = _numbered(np.unique(hashes, return_inverse=True)[1])
    twins = groups.members[groups.labels]
    return groups if all(np.array_equal(column, column[twins]) for column in bits) else None


def _small_codes(columns: Sequence[Array], length: int) -> Array | None:
    """Number the combinations of integer columns without sorting, if a short table holds them."""
    codes, combinations = np.zeros(length, INT), 1
    for position, column in enumerate(columns):
        if column.dtype == FLOAT:
            return None
        if position and np.array_equal(column, columns[position - 1]):
            continue
        low = int(column.min())
        span = int(column.max()) - low + 1
        combinations *= span
        if combinations > 4 * length:
            return None
        codes = codes * span + (column - low)
    return codes


def _numbered(labels: Array) -> Groups:
    members = np.empty(labels.max() + 1, INT)
    members[labels] = np.arange(len(labels))
    return Groups(labels, members)
