"""Regresses each coordinate's location and scale on the coordinates before it, in some order."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ppmh.graph import Array
from ppmh.proposals.gradient_free import settings


def curve_count(size: int) -> int:
    """Return how many curves in each coordinate a location may use."""
    return max(1, min(settings.MOST_CURVES, settings.ALL_CURVES // size))


def features(values: Any, knots: Any, xp: Any = np) -> Any:
    """Return what locations are linear in: the values, their squares, and a spline in each.

    `knots` has a row for each of those. The first two rows are zeros.
    """
    row = np.arange(knots.shape[0])[:, None]
    offsets = values[..., None, :] - knots
    near = xp.maximum(offsets, -settings.FURTHEST_BEND * (row < 2))
    near = xp.minimum(near, settings.FURTHEST_BEND)
    curves = xp.where(row == 0, offsets, near * (2 * offsets - near))
    return curves.reshape((*values.shape[:-1], knots.size))


def levels(values: Any, xp: Any = np) -> Any:
    """Return what the logs of scales are linear in."""
    return xp.clip(values, -settings.FURTHEST_FUNNEL, settings.FURTHEST_FUNNEL)


def regressions(values: Array, effective: float) -> Iterator[tuple[dict[str, Any], int]]:
    """Yield the fields of a `TransportMap`, with the number of nonlinear terms in them.

    A funnel looks like a bend the other way round, so each proposes an order of its own.
    """
    size = values.shape[1]
    # Knots go from coarse to fine, so that the first few make a spline too: 1/2, 1/4, 3/4, 1/8...
    shares = [int(f"{k:b}"[::-1], 2) / 2 ** k.bit_length() for k in range(1, curve_count(size))]
    inner = values.min(axis=0) + np.outer(shares, np.ptp(values, axis=0))
    knots = np.vstack([np.zeros((2, size)), inner])
    design, near = features(values, knots), levels(values)
    means = design.mean(axis=0)
    design -= means
    gram = design.T @ design / len(design) + settings.JITTER * np.eye(len(means))
    columns = np.arange(len(means)).reshape(-1, size).T  # those of each coordinate
    price = 2 * (1 + math.log(size)) / effective  # what the best of many terms gains by chance

    residuals = design[:, :size] @ np.linalg.inv(gram[:size, :size])
    widening = np.array([_scale_gains(np.abs(each), near)[1] for each in residuals.T])
    np.fill_diagonal(widening, 0.0)
    orders = [_bend_order(gram, columns)]
    if widening.max() > price:
        orders.append(np.argsort(-widening.sum(axis=0)))
    for order in orders:
        bends, funnels = np.zeros((size, len(means))), np.zeros((size, size))
        for place, child in enumerate(order[1:], 1):
            parents = order[:place]
            used = _predictors(gram, child, columns[parents], price)
            bends[child, used] = np.linalg.solve(gram[used][:, used], gram[used, child])
            errors = design[:, child] - design @ bends[child]
            funnels[child, parents] = _scale_slopes(np.abs(errors), near[:, parents], price)
        if terms := int(np.count_nonzero(bends[:, size:]) + np.count_nonzero(funnels)):
            fields = {"knots": knots, "bends": bends, "funnels": funnels, "order": order}
            yield fields | {"intercepts": means[:size] - bends @ means, "linked": 1}, terms


def _bend_order(gram: Array, columns: Array) -> Array:
    """Put last the coordinate that curves in the others predict best beside lines, and repeat."""
    left, order = list(range(len(columns))), list[int]()
    while left:
        at = columns[left].ravel()
        precision = np.linalg.inv(gram[at][:, at]).reshape(columns[left].shape * 2)
        after_curves = np.linalg.inv(np.einsum("iaib->iab", precision))[:, 0, 0]
        after_lines = 1 / np.diag(np.linalg.inv(gram[left][:, left]))
        order.append(left.pop(np.argmax(after_lines / after_curves)))
    return np.array(order[::-1])


def _predictors(gram: Array, child: int, columns: Array, price: float) -> list[int]:
    """Return every parent's line, and the first curves of each parent while they pay."""
    used, curves = columns[:, 0].tolist(), columns[:, 1:]
    prices = price * np.arange(1, curves.shape[1] + 1)
    while len(curves):
        left = gram - gram[:, used] @ np.linalg.solve(gram[used][:, used], gram[used])
        factors = np.linalg.cholesky(left[curves[:, :, None], curves[:, None, :]])
        explained = np.square(np.linalg.solve(factors, left[curves, child, None])[..., 0])
        gains = -0.5 * np.log1p(-explained.cumsum(axis=1) / left[child, child])
        # Chains cross a thin ridge faster than they run along it, so more of the draws count.
        gains -= prices * max(left[child, child], settings.THIN_PRICE)
        parent, last = np.unravel_index(gains.argmax(), gains.shape)
        if not gains[parent, last] > 0:
            break
        used += curves[parent, : last + 1].tolist()
        curves = np.delete(curves, parent, axis=0)
    return used


def _scale_gains(sizes: Array, near: Array) -> tuple[Array, Array]:
    """Return the slope of the log of these sizes on each level, and its gain in log-likelihood."""
    relative = sizes / sizes.mean() - 1
    slopes = relative @ near / len(near)
    return slopes, 0.5 * np.square(slopes) / relative.var()


def _scale_slopes(sizes: Array, near: Array, price: float) -> Array:
    """Divide the sizes by the exponential of the level that predicts them best, and repeat."""
    total = np.zeros(near.shape[1])
    for _ in range(2 * len(total) + 2):
        slopes, gains = _scale_gains(sizes * np.exp(-near @ total), near)
        gains -= np.where(total == 0, price, price / 2)
        if not gains.max() > 0:
            break
        total[gains.argmax()] += slopes[gains.argmax()]
    return total


def turn_to_bend(values: Array, effective: float) -> Array | None:
    """Return a whitening whose second coordinate bends with its first, if any direction does."""
    count, size = values.shape
    eye = np.eye(size)
    whitening = np.linalg.inv(np.linalg.cholesky(np.cov(values.T) + settings.JITTER * eye)).T
    white = values @ whitening
    across = np.einsum("nk,nk->n", white, white) @ white / count  # the direction of skew
    if not across @ across > 4 * size * (size + 2) / effective:  # twice what a normal shows
        return None
    for _ in range(2):
        across /= np.linalg.norm(across)
        rest = white - np.outer(white @ across, across)
        strengths, axes = np.linalg.eigh((rest.T * (white @ across)) @ rest)
        along = axes[:, np.abs(strengths).argmax()]
        across = np.square(white @ along) @ white
        across -= (across @ along) * along
    for _ in range(settings.TURN_ROUNDS):  # Gauss-Newton on the direction that predicts the bend
        basis = np.linalg.qr(np.column_stack([along, across, eye]))[0]
        turned = white @ basis
        first = turned[:, :1]
        design = np.hstack([first * turned, first, turned[:, 2:], np.ones((count, 1))])
        slopes = np.linalg.solve(design.T @ design, design.T @ turned[:, 1])
        along = basis[:, 0] + basis[:, 1:] @ np.clip(slopes[1:size] / (2 * slopes[0]), -0.5, 0.5)
    basis = np.linalg.qr(np.column_stack([along, across, eye]))[0]
    return whitening @ basis if np.isfinite(basis).all() else None
