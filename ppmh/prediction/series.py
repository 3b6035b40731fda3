"""Series of which only some steps are known: their other steps, and the known ones' density."""

import copy
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ppmh.distributions import AR, DiscreteMarkovChain, MvNormal, Normal, RandomWalk
from ppmh.distributions.volatility import NormalSteps
from ppmh.graph import Array, Shape
from ppmh.graph.elementwise import LOG_ROOT_TWO_PI

RealSeries = AR | RandomWalk
Series = RealSeries | DiscreteMarkovChain | NormalSteps


def with_length(dist: Series, length: int) -> Series:
    """Return the same series with another number of times."""
    resized = copy.copy(dist)
    resized.lengths = (length, *dist.lengths[1:])
    resized.declared_shape = dist.batch_shape + resized.lengths
    return resized


def covariance(dist: Any) -> Array:
    """Return the scale matrix of an MvNormal or MvStudentT whose parameters are arrays."""
    if dist.form == "chol":
        return np.tril(dist.matrix) @ np.tril(dist.matrix).mT
    return np.linalg.inv(dist.matrix) if dist.form == "tau" else dist.matrix


def _times(matrix: Array, vector: Array) -> Array:
    return (matrix @ vector[..., None])[..., 0]


class Recursion:
    """A series whose parameters are arrays, as `next = weights @ state + move`.

    Each series is one flat vector, with `width` values per time. The state is its last `depth`.
    """

    def __init__(self, dist: RealSeries, size: Shape, values: Array, known: Array) -> None:
        self.dist, self.size, self.width = dist, size, math.prod(dist.lengths[1:])
        self.intercept: Any = 0.0
        if isinstance(dist, AR):
            rho = np.asarray(dist.rho)
            self.weights = rho[..., None, dist.constant :][..., ::-1]
            self.intercept = rho[..., :1] if dist.constant else 0.0
        else:
            self.weights = np.eye(self.width)
        self.depth = self.weights.shape[-1]
        self.known = known.reshape(*size[1:], -1)
        self.values = np.broadcast_to(values, size + dist.lengths).reshape(*size, -1)
        self.ends = range(self.depth, self.known.shape[-1], self.width)  # each step's first place

    def completed(self, rng: np.random.Generator) -> Array:
        """Draw the unknown values, given the known ones."""
        dist, known, depth = self.dist, self.known, self.depth
        x = self.values.copy()
        has_start, is_new = known[..., :depth].all(-1), ~known.any(-1)
        is_start_open = not (has_start | is_new).all()
        if not has_start.all():
            start = dist.init_dist.draw_with(rng, self.size + (depth,) * dist.inner_axes)
            is_kept = (has_start & (not is_start_open))[..., None]
            x[..., :depth] = np.where(is_kept, x[..., :depth], start.reshape(*self.size, depth))
        steps = (len(self.ends), *self.size)
        moves = dist.innovation_dist.draw_with(rng, steps + (1,) * dist.inner_axes)
        moves = moves.reshape(*steps, self.width) + self.intercept
        has_holes = (known[..., 1:] > known[..., :-1]).any() or (known.sum(-1) % self.width).any()
        if is_start_open or has_holes:
            self._condition(x[..., :depth], moves, is_start_open)
            np.copyto(x, self.values, where=known)
        for end, move in zip(self.ends, moves, strict=True):
            now = slice(end, end + self.width)
            if not known[..., now].all():
                drawn = _times(self.weights, x[..., end - depth : end]) + move
                np.copyto(x[..., now], drawn, where=~known[..., now])
        return x.reshape(self.size + dist.lengths)

    def log_density(self, is_start_open: bool) -> Array:
        """Return the log-density of the known values; given the start, unless that is open."""
        start = self.values[..., : self.depth]
        if is_start_open:
            start = self._moments(self.dist.init_dist, self.depth)[0]
        drift = self._moments(self.dist.innovation_dist, self.width)[0] + self.intercept
        total = np.zeros(self.size)
        for _, place, error, variance, _ in self._filter(
            start, [drift] * len(self.ends), is_start_open
        ):
            term = -0.5 * (error**2 / variance + np.log(variance)) - LOG_ROOT_TWO_PI
            total += np.where(self.known[..., place], term, 0.0)
        return total

    def _moments(self, part: Any, length: int) -> tuple[Array, Array]:
        """Return the mean and covariance of a normal start or move."""
        if type(part) is MvNormal:
            return np.asarray(part.mu) + np.zeros(length), covariance(part)
        if type(part) is not Normal:
            raise NotImplementedError(
                f"Gaps before a known value of a {type(self.dist).__name__} need normal "
                f"distributions, not {type(part).__name__}."
            )
        mean, scale = (
            np.asarray(x) if self.dist.inner_axes else np.asarray(x)[..., None]
            for x in part.location_scale() or ()
        )
        return mean + np.zeros(length), np.square(scale)[..., None] * np.eye(length)

    def _transition(self) -> Array:
        shift = np.eye(self.depth, k=self.width) + np.zeros((*self.weights.shape[:-2], 1, 1))
        shift[..., -self.width :, :] = self.weights
        return shift

    def _filter(self, start: Array, moves: Any, is_start_open: bool) -> Iterator[tuple[Any, ...]]:
        """Kalman's filter. Yield each known value's step, place, error, variance and gain."""
        depth, width, transition = self.depth, self.width, self._transition()
        noise = self._moments(self.dist.innovation_dist, width)[1]
        mean, spread = start + np.zeros((*self.size, depth)), np.zeros((*self.size, depth, depth))
        if is_start_open:
            spread += self._moments(self.dist.init_dist, depth)[1]
        for step in range(int(not is_start_open), len(self.ends) + 1):
            if step:
                mean, spread = _times(transition, mean), transition @ spread @ transition.mT
                mean[..., -width:] += moves[step - 1]
                spread[..., -width:, -width:] += noise
            for i in range(depth - width if step else 0, depth):
                place = step * width + i
                if (seen := self.known[..., place]).any():
                    variance = spread[..., i, i]
                    error = np.where(seen, self.values[..., place] - mean[..., i], 0.0)
                    gain = spread[..., i] * (seen / variance)[..., None]
                    yield step, place, error, variance, gain
                    mean = mean + gain * error[..., None]
                    spread = spread - gain[..., None] * spread[..., None, i, :]

    def _condition(self, start: Array, moves: Array, is_start_open: bool) -> None:
        """Shift a drawn start and moves, in place, to draws given the known values.

        This is the simulation smoother of Durbin and Koopman (2002).
        """
        updates = list(self._filter(start, moves, is_start_open))
        noise = self._moments(self.dist.innovation_dist, self.width)[1]
        score, backwards = np.zeros((*self.size, self.depth)), self._transition().mT
        for step in range(len(self.ends), -1, -1):
            while updates and updates[-1][0] == step:
                _, place, error, variance, gain = updates.pop()
                score[..., place - step * self.width] += error / variance - (gain * score).sum(-1)
            if step:
                moves[step - 1] += _times(noise, score[..., -self.width :])
                score = _times(backwards, score)
        if is_start_open:
            start += _times(self._moments(self.dist.init_dist, self.depth)[1], score)
