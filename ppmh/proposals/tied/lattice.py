"""Short whole-number directions that leave some sums as they are.

A basis of them reaches every solution, but perhaps only through negative counts. So the short
sums and differences of its members are added, as in the completion that gives a Markov basis
(Diaconis and Sturmfels 1998), up to a budget.
"""

from collections import defaultdict
from typing import Any

import numpy as np

from ppmh.graph import Array

Vector = dict[int, int]  # the entries that are not zero

_LARGEST = 2**24  # of a weight, or of an entry of a direction
_WORK_PER_ENTRY, _FREE_WORK = 200, 300_000
_ROUNDS = 12
_PER_DIMENSION, _FREE_DIRECTIONS = 6, 24


def whole_rows(matrix: Any) -> Any:
    """Return the rows that join several elements and have whole multiples, as those multiples."""
    matrix = matrix.copy()
    matrix.eliminate_zeros()
    matrix = matrix[np.flatnonzero(np.diff(matrix.indptr) > 1)]
    if not matrix.nnz:
        return matrix
    starts, lengths = matrix.indptr[:-1], np.diff(matrix.indptr)
    relative = matrix.data / np.repeat(np.minimum.reduceat(abs(matrix.data), starts), lengths)
    whole = np.zeros(matrix.nnz)
    for scaled in (relative * 720_720, *(matrix.data * 10**k for k in (3, 0)), relative):
        fits = (abs(scaled - np.rint(scaled)) < 1e-7) & (abs(scaled) > 0.5) & (abs(scaled) < 2**40)
        fits = np.repeat(np.logical_and.reduceat(fits, starts), lengths)
        whole = np.where(fits, np.rint(scaled), whole)
    divisors = np.gcd.reduceat(abs(whole).astype(int), starts)
    matrix.data = whole / np.repeat(np.maximum(divisors, 1), lengths)
    small = np.maximum.reduceat(abs(matrix.data), starts) < _LARGEST
    return matrix[np.flatnonzero((divisors > 0) & small)]


def components(links: Any) -> Array:
    """Label the columns of a sparse matrix from 0, alike where a chain of rows joins them."""
    from scipy import sparse

    graph = sparse.block_array([[None, links.T != 0], [links != 0, None]], format="csr")
    labels = sparse.csgraph.connected_components(graph, directed=False)[1][: links.shape[1]]
    return np.unique(labels, return_inverse=True)[1]


def rank_within(groups: Array, *keys: Array) -> Array:
    """Return each item's place in its group, sorted by the keys, of which the last counts most."""
    order = np.lexsort((*keys, groups))
    ranks = np.empty(len(groups), int)
    ranks[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return ranks


def null_basis(sums: Any) -> Any:
    """Return a basis of the whole solutions of `sums @ x = 0`, over the elements in the sums.

    It has no rows if the work grows beyond measure, as it does for a dense matrix.
    """
    from scipy import sparse

    vectors = {j: {j: 1} for j in np.unique(sums.indices).tolist()}
    holders = defaultdict(set, {j: {j} for j in vectors})  # may list some that no longer hold it
    budget = _WORK_PER_ENTRY * sums.nnz + _FREE_WORK
    columns, weights = sums.indices.tolist(), sums.data.astype(int).tolist()
    for start, stop in zip(sums.indptr[:-1].tolist(), sums.indptr[1:].tolist(), strict=True):
        products: dict[int, int] = defaultdict(int)
        for j, weight in zip(columns[start:stop], weights[start:stop], strict=True):
            budget -= len(holders[j])
            for k in holders[j] & vectors.keys() if len(holders[j]) > len(vectors) else holders[j]:
                products[k] += weight * vectors[k].get(j, 0) if k in vectors else 0
        left = sorted((k for k in products if products[k]), key=lambda k: (abs(products[k]), k))
        while len(left) > 1:  # Euclid's algorithm in pairs, so that no element is in all vectors
            for place in range(0, len(left) - 1, 2):
                a, b = left[place : place + 2]
                while products[b]:
                    times = products[b] // products[a]
                    _subtract(vectors[b], vectors[a], times)
                    products[b] -= times * products[a]
                    budget -= len(vectors[a])
                    for j in vectors[a]:
                        holders[j].add(b)
                    a, b = (b, a) if products[b] else (a, b)
                left[place] = a
            left = left[::2]
        for k in left:
            del vectors[k]
        if budget < 0:
            vectors = {}
            break
    kept = [x for x in vectors.values() if max(map(abs, x.values())) < _LARGEST]
    entries = [float(value) for x in kept for value in x.values()], [j for x in kept for j in x]
    ends = np.cumsum([0, *map(len, kept)])
    return sparse.csr_array((*entries, ends), shape=(len(kept), sums.shape[1]), dtype=float)


def _subtract(vector: Vector, other: Vector, times: int) -> None:
    for j, value in other.items():
        vector[j] = vector.get(j, 0) - times * value
        if not vector[j]:
            del vector[j]


def distinct(directions: Any) -> Array:
    """Return the first row with each direction, whatever its sign."""
    marks = abs(directions @ np.random.default_rng(0).integers(2**26, size=directions.shape[1]))
    others = abs(directions @ np.random.default_rng(1).integers(2**26, size=directions.shape[1]))
    firsts = np.unique(marks + 1j * others, return_index=True)[1]
    return np.sort(firsts[np.diff(directions.indptr)[firsts] > 0])


def completed(basis: Any, rng: np.random.Generator) -> Any:
    """Return the basis, then the shortest of its combinations that were found."""
    from scipy import sparse

    count = basis.shape[0]
    if count < 2:
        return basis
    labels = components(basis)
    groups = labels[basis.indices[basis.indptr[:-1]]]
    dimensions = np.bincount(groups, minlength=labels.max() + 1)
    room = np.minimum(dimensions**2 + dimensions, _PER_DIMENSION * dimensions + _FREE_DIRECTIONS)
    longest = np.zeros(len(room))
    np.maximum.at(longest, groups, basis.power(2).sum(axis=1))
    pool = basis
    for _ in range(_ROUNDS if dimensions.max() > 1 else 0):
        pool = sparse.vstack([pool, _combinations(pool, rng)], format="csr")
        pool = pool[distinct(pool)]
        groups, norms = labels[pool.indices[pool.indptr[:-1]]], pool.power(2).sum(axis=1)
        is_new = np.arange(len(norms)) >= count
        ranks = rank_within(groups, rng.random(len(norms)), norms, is_new)
        is_primitive = np.gcd.reduceat(abs(pool.data).astype(int), pool.indptr[:-1]) == 1
        is_short = (ranks < room[groups]) & (norms <= 3 * longest[groups])
        pool = pool[np.flatnonzero(~is_new | (is_short & is_primitive))]
    return pool


def _combinations(pool: Any, rng: np.random.Generator) -> Any:
    """Combine random pairs of directions that share an element, so that they cancel there."""
    by_element = pool.tocsc()
    sizes = np.diff(by_element.indptr)
    tries = min(pool.nnz * max(1, 2000 // pool.nnz), 4 * pool.shape[0] + 2000)
    own = rng.integers(pool.nnz, size=tries)
    element = np.repeat(np.arange(len(sizes)), sizes)[own]
    partner = by_element.indptr[element] + rng.integers(sizes[element])
    first, second = pool[by_element.indices[own]], pool[by_element.indices[partner]]
    nearest = np.rint(first.multiply(second).sum(axis=1) / second.power(2).sum(axis=1))
    times = np.where(nearest, nearest, np.sign(by_element.data[own] * by_element.data[partner]))
    combined = (first - second.multiply(times[:, None])).tocsr()
    combined.eliminate_zeros()
    return combined
