"""Finds curved ridges, by regressing each coordinate on curves in the ones before it.

Links that are chosen one at a time can point the wrong way, or stop short of their true size. On
a thin ridge either error closes off the tails, so here the order and the sizes are fitted whole.
"""

import math
from collections.abc import Iterator

import numpy as np

from ppmh.graph import Array
from ppmh.proposals.gradient_free.history import FEW
from ppmh.proposals.gradient_free.surrogate.links import curves, least_gain

# As shares of a coordinate's range. The last pieces are short, since they go on into the tails.
_KNOTS = np.linspace(0.07, 0.93, 7)


def most_curves(size: int) -> int:
    """Return how many curves in each coordinate a shift may use."""
    return 1 + len(_KNOTS) if 1 < size <= FEW else 1


def ridges(values: Array, effective: float) -> Iterator[tuple[Array, Array, int]]:
    """Yield (knots, bends, number of parameters): for parabolas, then for splines."""
    size = values.shape[1]
    if most_curves(size) == 1:
        return
    low, high = np.quantile(values, [0.005, 0.995], axis=0)
    knots = np.vstack([np.zeros(size), low + np.outer(_KNOTS, high - low)])
    gram = np.cov(np.hstack([values, curves(values, knots)]).T)
    gram += 1e-9 * np.eye(len(gram))
    columns = np.arange(len(gram)).reshape(-1, size).T  # by coordinate: itself, then its curves
    least = least_gain(size, effective)
    for used in (columns[:, :2], columns):
        order = _best_order(gram, columns[:, [0, 1, 2 + len(_KNOTS) // 2][: used.shape[1]]])
        slopes = np.zeros((used.size, size))
        for place, child in enumerate(order[1:], 1):
            chosen = _predictors(gram, child, used[order[:place]], least)
            slopes[chosen, child] = np.linalg.solve(gram[chosen][:, chosen], gram[chosen, child])
        if slopes[size if used is not columns else 2 * size :].any():
            # A bend carries over to every coordinate that follows its child in a straight line.
            bends = slopes[size:]
            for child in order:
                bends[:, child] += bends @ slopes[:size, child]
            yield knots[: used.shape[1] - 1], bends, int(np.count_nonzero(bends))


def _best_order(gram: Array, columns: Array) -> Array:
    """Return the order that leaves the least unexplained, by moving one coordinate at a time."""
    size, width = columns.shape
    order = np.arange(size)
    for moved in [*range(size)] * 2:
        rest = order[order != moved]
        orders = np.array([[*rest[:at], moved, *rest[at:]] for at in range(size)])
        at = columns[orders].reshape(size, -1)
        factors = np.linalg.cholesky(gram[at[:, :, None], at[:, None, :]])
        order = orders[np.log(np.einsum("oii->oi", factors)[:, ::width]).sum(axis=1).argmin()]
    return order


def _predictors(gram: Array, child: int, columns: Array, least: float) -> list[int]:
    """Return the columns that predict a coordinate, adding and dropping groups while that pays."""
    lines = frozenset(columns[:, 0].tolist())

    def cost(chosen: frozenset[int], price: float = least) -> float:
        at = [*chosen, child]
        spread = np.linalg.cholesky(gram[at][:, at])[-1, -1]
        return math.log(spread) + price * (len(chosen) - 0.7 * len(chosen & lines))

    if cost(lines, 0.0) - cost(frozenset(columns.ravel().tolist()), 0.0) < least:
        return sorted(lines)
    parts = (slice(0, 1), slice(1, 2), slice(2, None), slice(1, None))
    groups = dict.fromkeys(frozenset(row[part]) for row in columns.tolist() for part in parts)
    chosen = lines
    while True:
        changed = (chosen - group if group <= chosen else chosen | group for group in groups)
        best = min([chosen, *changed], key=cost)
        if cost(best) > cost(chosen) - 1e-9 or best == chosen:
            return sorted(chosen)
        chosen = best
