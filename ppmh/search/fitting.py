"""Fits a component to each peak, and weighs it.

Laplace's method gives the first fit. It has no sampling noise, so a jump between like modes
changes only what differs between them. Importance sampling then weighs the components, refits
those that fit badly (Cappé and others, 2008), and adds some along bends (Raftery and Bao, 2010).
"""

from dataclasses import replace

import numpy as np

from ppmh.graph import Array
from ppmh.proposals.jumps.modes import Modes, freedom_for, wrapped
from ppmh.search.landscape import Landscape, Peaks
from ppmh.search.space import Reference

_MOST_DENSE = 200  # coordinates; beyond it a jump's matrices cost more than the density
_MOST_REFITTED = 24  # beyond it, importance sampling cannot learn a covariance
_MOST_ROUNDS, _POOLED_ROUNDS = 10, 3
_GOOD_SHARE = 0.4  # of a component's draws, as effective draws
_MEASURED = 10  # effective draws that give a weight to be trusted
_LIGHTEST = 1e-4  # a lighter component would lose all its draws to the others
_MIRRORED = 0.2  # the sum of two coordinates, over their difference
_STANDS_OUT = 2.0  # times the weight of a typical draw
_MOST_TILED, _MOST_TILES = 4, 16  # coordinates, since a curved surface takes too many; components


def log_sum(logs: Array, axis: int | None = None) -> Array:
    top = np.nan_to_num(np.max(logs, axis, keepdims=True), neginf=0.0)
    return np.log(np.exp(logs - top).sum(axis)) + np.squeeze(top, axis)


def laplace(land: Landscape, peaks: Peaks, reference: Reference) -> tuple[Array, Array]:
    """Return each peak's factor and log-mass, from differences of the gradient."""
    (count, size), scales = peaks.places.shape, peaks.scales
    if size > _MOST_DENSE:  # jumps are then shifts, which need no scales
        factors = np.repeat(scales[:1], count, axis=0)
        return factors, peaks.heights + np.log(np.sqrt(2 * np.pi) * factors).sum(axis=1)
    steps = 0.3 * np.vstack([np.eye(size), -np.eye(size)])
    points = peaks.places[:, None] + steps * scales[:, None]
    slopes = land.slopes(points.reshape(-1, size), np.repeat(scales, 2 * size, axis=0))
    ahead, behind = np.split(slopes.reshape(points.shape) * scales[:, None], 2, axis=1)
    # Beyond a wall there is no slope, and at the peak it is about zero.
    spans = 0.3 * (np.isfinite(ahead).astype(int) + np.isfinite(behind))
    curvatures = np.where(
        spans > 0, (np.nan_to_num(behind) - np.nan_to_num(ahead)) / spans, np.eye(size)
    )
    values, vectors = np.linalg.eigh((curvatures + curvatures.mT) / 2)
    precisions = (vectors * np.abs(values)[:, None]) @ vectors.mT
    # Along a level ridge only the prior sets a limit.
    limits = np.square(scales / (3 * np.maximum(reference.scale, scales)))
    precisions += (
        np.eye(size) * (limits + 1e-12 * np.abs(values).max(axis=1, keepdims=True))[:, None]
    )
    factors = scales[:, :, None] * np.linalg.cholesky(np.linalg.inv(precisions))
    volumes = np.log(np.sqrt(2 * np.pi) * np.diagonal(factors, 0, 1, 2)).sum(axis=1)
    return factors, peaks.heights + volumes


def mirrored(places: Array, factors: Array) -> Array:
    """Flip the axes along which a peak is the first one's mirror image, as under a symmetry.

    A jump is then that symmetry, and so is accepted however badly the fit describes the mode.
    """
    signs = np.where(np.abs(places + places[0]) < _MIRRORED * np.abs(places - places[0]), -1, 1)
    return factors * (signs if factors.ndim == 2 else signs[:, None])


def effective(weights: Array) -> Array:
    """Return the number of equal draws that weighted ones are worth, along the last axis."""
    return np.nan_to_num(weights.sum(-1) ** 2 / np.square(weights).sum(-1))


class Sample:
    """Weighted draws. `shares` splits each among the components, and `parts` its weight."""

    def __init__(self, modes: Modes, points: Array, heights: Array, log_weights: Array) -> None:
        self.points, self.heights = points, heights
        own = modes.log_densities(points) + 0.5 * np.log(modes.weights)[:, None]
        self.shares = np.exp(own - log_sum(own, 0))
        self.parts = self.shares * np.exp(log_weights - log_weights.max())
        self.is_measured = effective(self.parts) >= _MEASURED
        # Shapes are fitted to a flatter density, or no component would reach a thin tail's end.
        flatter = np.nan_to_num(log_weights - heights / max(points.shape[1], 2), nan=-np.inf)
        self.flatter = self.shares * np.exp(flatter - flatter.max())
        # One lucky draw must not take all the weight (Ionides, 2008).
        most = self.parts.mean(axis=1, keepdims=True) * np.sqrt(self.parts.size)
        masses = np.minimum(self.parts, most).sum(axis=1)
        self.weights = np.maximum(masses / masses.sum(), 1e-300)


def _refitted(modes: Modes, k: int, sample: Sample) -> tuple[Array, Array]:
    """Return a component's centre and factor by its draws' moments, as far as those are sure."""
    size, freedom = sample.points.shape[1], freedom_for(sample.points.shape[1])
    for power in 0.7 ** np.arange(12):  # weights that a few draws dominate are flattened
        if (count := effective(weights := sample.flatter[k] ** power)) > 4 * size + 8:
            break
    white = wrapped(sample.points - modes.centres[k], modes.periodic) @ modes.whitenings[k].T
    trust, weights = count / (count + size + 2), weights / weights.sum()
    mean = trust * weights @ white
    seen = ((white - mean).T * weights) @ (white - mean) * (1 - 1 / freedom)
    change = np.linalg.cholesky(trust * seen + (1 - trust) * np.eye(size))
    return modes.centres[k] + modes.factors[k] @ mean, modes.factors[k] @ change


def _neglected(modes: Modes, sample: Sample, first: int) -> Peaks:
    """Return each component's draw of most weight from `first` on, where that stands out."""
    weights = sample.flatter.sum(axis=0)
    rows = first + sample.flatter[:, first:].argmax(axis=1)
    rows, owners = np.unique(rows, return_index=True)
    stand_out = weights[rows] > _STANDS_OUT * weights @ weights / weights.sum()
    rows, owners = rows[stand_out], owners[stand_out]
    size = sample.points.shape[1]
    scales = 1 / np.linalg.norm(
        modes.whitenings[owners].reshape(len(rows), modes.factors[0].size // size, size), axis=1
    )
    return Peaks(sample.points[rows], sample.heights[rows], scales)


def weighed(
    land: Landscape, modes: Modes, reference: Reference, rng: np.random.Generator, draws: int
) -> tuple[Modes, Sample | None]:
    """Return the components refitted and weighed. They arrive with Laplace's weights."""
    size, pooled, is_bent = modes.centres.shape[1], list[tuple[Array, ...]](), False
    for number in range(_MOST_ROUNDS):
        count = len(modes.weights)
        each = max(draws // count, 30 + 10 * min(size, _MOST_REFITTED))
        heights = land.heights(points := modes.draw(rng, each))
        log_weights = heights - log_sum(modes.log_densities(points), 0) - np.log(each)
        pooled = [*pooled[1 - _POOLED_ROUNDS :], (points, heights, log_weights)]
        if not np.isfinite(log_weights).any():
            return modes, None
        sample = Sample(modes, *map(np.concatenate, zip(*pooled, strict=True)))
        poor = effective(sample.flatter) < _GOOD_SHARE * each * len(pooled)
        poor &= sample.weights > _LIGHTEST**2
        # No one component follows a bend, so more go where the weights show that q falls short.
        more = _neglected(modes, sample, len(sample.points) - len(points))
        is_bent = is_bent if number else size <= _MOST_TILED and bool(poor.any())
        has_room = is_bent and count < _MOST_TILES
        grows = has_room and number < _MOST_ROUNDS - _POOLED_ROUNDS and len(more.heights) > 0
        if size > _MOST_REFITTED or not (grows or poor.any()) or number + 1 == _MOST_ROUNDS:
            break
        centres, factors, weights = modes.centres.copy(), modes.factors.copy(), sample.weights
        for k in np.flatnonzero(poor).tolist():
            centres[k], factors[k] = _refitted(modes, k, sample)
        if grows:
            centres = np.vstack([centres, more.places])
            factors = np.vstack([factors, laplace(land, more, reference)[0]])
            weights = np.append(weights, np.full(len(more.heights), 0.1 / count))
        modes = Modes(
            centres, factors, weights.clip(_LIGHTEST), np.arange(len(weights)), modes.periodic
        )
    # Where importance sampling fails, a mode that Laplace's method favours must not be lost.
    weights = np.maximum(sample.weights, modes.weights * (not sample.is_measured.all()))
    return replace(modes, weights=weights / weights.sum()), sample
