"""Lists the likely states of small groups, by extending them one element at a time."""

import numpy as np

from ppmh.graph import Array
from ppmh.graph.traverse import evaluate_rows
from ppmh.proposals.tied.lattice import rank_within
from ppmh.proposals.tied.ties import Ties, Values

MOST_ELEMENTS = 40  # in a group
_MOST_VALUES = 200  # of an element, so that the rows hold every state of a pair
_MOST_ROWS, _MOST_ENTRIES, _FEWEST_ROWS = 40_000, 3_000_000, 256
_MOST_STATES = 4096


def likely_states(
    ties: Ties,
    others: Values,
    vector: Array,
    chosen: Array,
    rng: np.random.Generator,
    effort: float = 1.0,
    is_partial: bool = False,
) -> tuple[Array, Array]:
    """Return rows of elements, and their log-densities by group, which are -inf for no state.

    Only the `chosen` elements differ from `vector`. A state that a finished factor rules out is
    dropped at once. If too many are left, they are thinned at random by their densities so far.
    A search needs only some states, so if `is_partial`, wider ranges are listed too.
    """
    groups, widest = ties.groups, _MOST_STATES if is_partial else _MOST_VALUES
    most = min(int(effort * _MOST_ROWS), _MOST_ENTRIES // max(ties.largest, len(vector)))
    sizes = np.bincount(groups, chosen)
    is_listed = (sizes > 0) & (sizes <= MOST_ELEMENTS) & (most >= _FEWEST_ROWS)
    turns = np.where(chosen & is_listed[groups], rank_within(groups, ~chosen), -1)
    finishing = [x.multiply(turns + 1).max(axis=1).toarray().ravel() - 1 for x in ties.patterns]
    rows, scores = vector[None], np.where(is_listed, 0.0, -np.inf)[None]
    for turn in range(turns.max() + 1):
        (columns,) = np.nonzero(turns == turn)
        rows, scores = _thinned(rows, scores, groups, min(most // 4, _MOST_STATES), rng)
        lowest, counts = _ranges(ties, others, rows, columns)
        counts = np.where(np.isfinite(scores[:, groups[columns]]), counts, 1)
        scores[:, groups[columns[counts.max(axis=0) > widest]]] = -np.inf
        if not np.isfinite(scores).any():
            break
        values = int(counts[counts <= widest].max(initial=1))
        kept = max(most // values, 1)  # the rows are in the order of the thinning
        rows, scores, lowest, counts = (
            np.repeat(x[:kept], values, axis=0) for x in (rows, scores, lowest, counts)
        )
        offsets = np.arange(len(rows))[:, None] % values
        rows[:, columns] = lowest + offsets
        is_new = np.broadcast_to(offsets == 0, scores.shape).copy()
        is_new[:, groups[columns]] = offsets < counts
        scores[~is_new] = -np.inf
        due = [number for number, last in enumerate(finishing) if (last == turn).any()]
        for number, factors in zip(due, ties.evaluated(due, others, rows), strict=True):
            (done,) = np.nonzero(finishing[number] == turn)
            scores += factors[:, done] @ ties.owners[number][done]
    return _thinned(rows, scores, groups, min(most // 4, _MOST_STATES), rng)


def _ranges(ties: Ties, others: Values, rows: Array, columns: Array) -> tuple[Array, Array]:
    """Return the lowest likely value of some elements given their parents, and how many follow."""
    found = evaluate_rows(ties.ranges, others | {ties.elements.vector: rows})
    shape = len(rows), len(columns)
    centre, lower, upper, spans = (np.broadcast_to(x[:, columns], shape) for x in found)
    with np.errstate(all="ignore"):
        reach = np.ceil(6 + 5 * np.sqrt(abs(centre)))
        # A list that left out likely values would hide them from every chain alike.
        reach[(upper - lower < _MOST_VALUES) | (spans > 0)] = np.inf
        lower, upper = np.maximum(lower, centre - reach), np.minimum(upper, centre + reach)
        return lower.astype(int), np.nan_to_num(upper - lower + 1).clip(0, 2**30).astype(int)


def _thinned(
    rows: Array, scores: Array, groups: Array, most: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Draw each group's states by their densities, without replacement (Gumbel's trick)."""
    kept = int(np.clip(np.isfinite(scores).sum(axis=0).max(), 1, most))
    order = np.argsort(-scores - rng.gumbel(size=scores.shape), axis=0)[:kept]
    return np.take_along_axis(rows, order[:, groups], 0), np.take_along_axis(scores, order, 0)
