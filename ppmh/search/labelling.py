"""Tells which components belong to one mode."""

from dataclasses import replace

import numpy as np

from ppmh.graph import Array
from ppmh.proposals.jumps.modes import Modes
from ppmh.search.fitting import Sample, effective
from ppmh.search.landscape import Landscape

_SHARED = 0.03  # components that share less of the lighter one's mass are surely apart
_NEIGHBOURS, _DEEP = 8, 3.0  # a valley of this depth in log-density parts two modes
_TYPICAL_DRAWS = 200
_LEAST_WEIGHT = 1e-4


def _groups(linked: Array) -> Array:
    """Return, for each row of an adjacency matrix, the lowest row that it is connected to."""
    linked, groups = linked | linked.T | np.eye(len(linked), dtype=bool), np.arange(len(linked))
    while ((lower := np.where(linked, groups, len(linked)).min(axis=1)) < groups).any():
        groups = lower[lower]
    return groups


def _islands(land: Landscape, points: Array, heights: Array) -> Array:
    """Group points that steps between near neighbours join, with no deep valley on the way."""
    scaled = points / points.std(axis=0)
    nearest = np.argsort(np.square(scaled[:, None] - scaled).sum(axis=2))[:, 1 : 1 + _NEIGHBOURS]
    i, j = np.repeat(np.arange(len(points)), nearest.shape[1]), nearest.ravel()
    # In many dimensions a midpoint is higher than typical draws, so judge it by the higher end.
    floors = np.maximum(heights[i], heights[j]) - _DEEP
    linked = np.zeros((len(points),) * 2, bool)
    linked[i, j] = land.heights((points[i] + points[j]) / 2) > floors
    return _groups(linked)


def labelled(land: Landscape, modes: Modes, sample: Sample, rng: np.random.Generator) -> Modes:
    """Drop components of no weight, and number the modes from the heaviest."""
    masses, groups = sample.parts.sum(axis=1), np.arange(len(modes.weights))
    overlaps = sample.parts @ sample.shares.T / np.minimum.outer(masses, masses)
    if (np.triu(overlaps, 1) > _SHARED).any():  # they may still overlap across a valley
        weights = sample.parts.sum(axis=0)
        typical = np.argsort(rng.standard_exponential(len(weights)) / weights)
        typical = typical[: int(effective(weights).clip(2, _TYPICAL_DRAWS))]
        islands = _islands(land, sample.points[typical], sample.heights[typical])
        # Islands are often small where draws are few, so each joins the components that hold it.
        held = sample.shares[:, typical] @ (islands[:, None] == np.unique(islands))
        homes = held.argmax(axis=1)
        is_small = held.sum(axis=0)[homes] < _NEIGHBOURS
        np.fill_diagonal(overlaps, 0.0)
        nearest = is_small[:, None] & (groups == overlaps.argmax(axis=1)[:, None])
        groups = _groups((homes[:, None] == homes) & ~is_small | nearest & (overlaps > _SHARED))
    is_sure = sample.is_measured & sample.is_measured[modes.weights.argmax()]
    kept = np.flatnonzero((modes.weights > _LEAST_WEIGHT) | ~is_sure)
    weights = modes.weights[kept] / modes.weights[kept].sum()
    ranks = np.argsort(np.argsort(-np.bincount(groups[kept], weights), kind="stable"))
    order = np.lexsort((-weights, labels := ranks[groups[kept]]))
    return replace(
        modes, centres=modes.centres[kept[order]], factors=modes.factors[kept[order]],
        weights=weights[order], labels=labels[order],
    )  # fmt: skip
