"""Finds which coordinates bend or widen with which others."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ppmh.graph import Array

# Beyond this many sds, bends go straight on and funnels stop widening.
_FURTHEST_BEND, _FURTHEST_FUNNEL = 50.0, 6.0


def curves(values: Any, knots: Any, xp: Any = np) -> Any:
    """Return what bends are linear in: each square, then each square of the excess over a knot.

    `knots` has a row for each curve, the first of zeros.
    """
    offsets = values[..., None, :] - knots
    lowest = np.where(np.arange(knots.shape[0]) == 0, -_FURTHEST_BEND, 0.0)[:, None]
    near = xp.clip(offsets, lowest, _FURTHEST_BEND)
    return (near * (2 * offsets - near) - 1).reshape((*values.shape[:-1], knots.size))


def levels(values: Any, xp: Any = np) -> Any:
    """Return what the logs of widths are linear in."""
    return xp.clip(values, -_FURTHEST_FUNNEL, _FURTHEST_FUNNEL)


def least_gain(size: int, effective: float) -> float:
    """Return the rise in mean log-likelihood that a parameter must bring, to beat chance."""
    return (2 + 2 * math.log(size)) / effective + 0.002


def link_sets(values: Array, effective: float) -> Iterator[tuple[Array, Array]]:
    """Yield (bends, funnels) that raise a normal likelihood by more than chance would.

    A funnel looks like a bend the other way round, so each kind gets a turn at choosing first.
    """
    size = values.shape[1]
    squares, near = curves(values, np.zeros((1, size))), levels(values)
    least = least_gain(size, effective)
    for funnels_first in (False, True):
        reaches = np.eye(size, dtype=bool)  # [i, j]: whether a path of links leads from i to j
        if funnels_first and not _funnels(values, near, 4 * least, reaches).any():
            return
        bends = _bends(values, squares, least, reaches)
        yield bends, _funnels(values - squares @ bends, near, least, reaches)
        if not bends.any():
            return
        if not funnels_first:
            alone = _funnels(values, near, least, np.eye(size, dtype=bool))
            yield from [(0 * bends, alone)] if alone.any() else []


def turn_to_bend(values: Array, effective: float) -> Array | None:
    """Return a whitening whose second coordinate bends with its first, if any direction does."""
    count, size = values.shape
    whitening = np.linalg.inv(np.linalg.cholesky(np.cov(values.T) + 1e-10 * np.eye(size))).T
    white = values @ whitening
    across = np.einsum("nk,nk->n", white, white) @ white / count
    if not across @ across > 4 * size * (size + 2) / effective + 0.2:
        return None
    for _ in range(2):
        across /= np.linalg.norm(across)
        rest = white - np.outer(white @ across, across)
        strengths, axes = np.linalg.eigh((rest.T * (white @ across)) @ rest)
        along = axes[:, np.abs(strengths).argmax()]
        across = np.square(white @ along) @ white
        across -= (across @ along) * along
    across /= np.linalg.norm(across)
    for _ in range(4):  # Gauss-Newton on the direction whose square predicts the bend
        basis = np.linalg.qr(np.column_stack([along, across, np.eye(size)]))[0]
        turned = white @ basis
        first = turned[:, :1]
        design = np.hstack([first * turned, first, turned[:, 2:], np.ones((count, 1))])
        gram = design.T @ design + 1e-6 * np.eye(2 * size)
        slopes = np.linalg.solve(gram, design.T @ turned[:, 1])
        along = basis[:, 0] + basis[:, 1:] @ np.clip(slopes[1:size] / (2 * slopes[0]), -0.3, 0.3)
    basis = np.linalg.qr(np.column_stack([along, across, np.eye(size)]))[0]
    return whitening @ basis if np.isfinite(basis).all() else None


def _best_link(gains: Array, reaches: Array, least: float) -> tuple[int, int] | None:
    """Return the best (parent, child) that closes no cycle, and note it in `reaches`."""
    gains = np.where(reaches.T | ~np.isfinite(gains), 0.0, gains)
    parent, child = divmod(int(gains.argmax()), len(gains))
    if gains[parent, child] < least:
        return None
    reaches |= np.outer(reaches[:, parent], reaches[child])
    return parent, child


def _bends(warped: Array, squares: Array, least: float, reaches: Array) -> Array:
    """Greedily subtract the square that best predicts a coordinate, given all the others."""
    size = warped.shape[1]
    gram = np.cov(np.hstack([warped, squares]).T) + 1e-10 * np.eye(2 * size)
    bends = np.zeros((size, size))
    for _ in range(4 * size):
        mixing = np.vstack([np.eye(size), -bends])
        precision, cross = np.linalg.inv(mixing.T @ gram @ mixing), gram[size:] @ mixing
        slopes = cross @ precision
        left = np.maximum(np.diag(gram)[size:] - (slopes * cross).sum(axis=1), 1e-12)[:, None]
        extra = np.square(slopes) / left
        gains = 0.5 * np.log1p(extra / np.diag(precision))
        link = _best_link(np.where(bends != 0, gains + 0.9 * least, gains), reaches, least)
        if link is None:
            break
        bends[link] += (slopes / left / (np.diag(precision) + extra))[link]
    return bends


def _funnels(values: Array, near: Array, least: float, reaches: Array) -> Array:
    """Greedily scale a coordinate by the exponential of the one that best predicts its size."""
    size = values.shape[1]
    funnels = np.zeros((size, size))
    sizes = np.abs(values)
    slopes = near.T @ (sizes / sizes.mean(axis=0) - 1) / len(values)
    for _ in range(3 * size):
        # Heavy tails make sizes vary more, and chance slopes with them.
        gains = 0.5 * np.square(slopes) / np.maximum(sizes.var(0) / sizes.mean(0) ** 2, 0.5)
        link = _best_link(np.where(funnels != 0, 2 * gains, gains), reaches, least)
        if link is None:
            break
        parent, child = link
        funnels[link] += slopes[link]
        sizes[:, child] *= np.exp(-slopes[link] * near[:, parent])
        slopes[:, child] = near.T @ (sizes[:, child] / sizes[:, child].mean() - 1) / len(values)
    return funnels
