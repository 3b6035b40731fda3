"""Annealed importance sampling (Neal, 2001) between a reference and the posterior, both ways.

A particle keeps one component of the reference, in whose white coordinates it moves. A move
turns it towards fresh noise, which alone is pCN, between two kicks by the gradient if there is
one (Beskos, Pinski, Sanz-Serna and Stuart, 2011).
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ppmh.graph import Array
from ppmh.marginal_likelihood.reference import Reference
from ppmh.proposals.gradient_free.surrogate.student_mixture import log_student

# From scores to the target's log-density, and its gradient if it has one.
Density = Callable[[Array], tuple[Array, Array | None]]
_ACCEPTED, _ACCEPTED_BLINDLY = 0.65, 0.3
_PILOTS, _PILOT_STEPS = 64, 30


class _Particles(NamedTuple):
    white: Array
    log_ratios: Array  # of the target over the whole reference
    pulls: Array  # about their gradient in `white`


class Path:
    """The densities reference^(1 - β) target^β. Each step is one Metropolis-Hastings move."""

    def __init__(
        self, reference: Reference, density: Density, is_sloped: bool, rng: np.random.Generator
    ) -> None:
        self.reference, self.density, self.is_sloped, self.rng = reference, density, is_sloped, rng
        self._times = np.linspace(0, 1, _PILOT_STEPS + 1)[1:]
        self._angles = np.full(_PILOT_STEPS, 0.5)

    def tune(self, points: Array, heights: Array) -> None:
        """Choose the angles on particles that no estimate uses, from the posterior downwards."""
        some = np.linspace(0, len(points) - 1, _PILOTS).astype(int)
        particles, angle = self._started(points[some], heights[some]), 0.5
        wanted = _ACCEPTED if self.is_sloped else _ACCEPTED_BLINDLY
        for step in [*[_PILOT_STEPS - 1] * 10, *reversed(range(_PILOT_STEPS))]:
            particles, rate = self._moved(particles, _beta(self._times[step]), angle)
            self._angles[step] = angle = min(angle * math.exp(rate - wanted), math.pi / 2)

    def log_weights(self, points: Array, heights: Array, steps: int, upwards: bool) -> Array:
        """Return the weights of paths from the reference's draws, or back from the posterior's."""
        times = np.linspace(0, 1, steps + 1)[:: 1 if upwards else -1]
        particles, total = self._started(points, heights), np.zeros(len(points))
        for step, rise in enumerate(np.abs(np.diff(_beta(times)))):
            if step:
                angle = np.interp(times[step], self._times, self._angles)
                particles = self._moved(particles, _beta(times[step]), angle)[0]
            total += rise * particles.log_ratios
        return total

    def _started(self, points: Array, heights: Array) -> _Particles:
        """The heights are given, since a noisy one is part of a particle's state."""
        shares, log_densities = self.reference.shares(points)
        labels = (self.rng.random(len(points)) > np.cumsum(shares, axis=0)[:-1]).sum(axis=0)
        parts = self.reference.parts
        self._rows = [(part, np.flatnonzero(labels == k)) for k, part in enumerate(parts)]
        self._freedoms = np.array([part.freedom for part in parts])[labels]
        white = self._by_part("whitened", points)
        slopes = self.density(points)[1] if self.is_sloped else None
        return _Particles(white, heights - log_densities, self._pulls(white, slopes))

    def _by_part(self, method: str, rows: Array) -> Array:
        result = np.empty_like(rows)
        for part, own in self._rows:
            result[own] = getattr(part, method)(rows[own])
        return result

    def _pulls(self, white: Array, slopes: Array | None) -> Array:
        if slopes is None:
            return np.zeros((len(white), 1))
        return np.nan_to_num(self._by_part("pulled", slopes) + white, False, 0.0, 0.0, 0.0)

    def _energy(self, particles: _Particles, velocity: Array, beta: float) -> Array:
        white = particles.white
        own = log_student(np.einsum("nk,nk->n", white, white), self._freedoms, white.shape[1])
        return 0.5 * np.einsum("nk,nk->n", velocity, velocity) - own - beta * particles.log_ratios

    def _moved(self, old: _Particles, beta: float, angle: float) -> tuple[_Particles, float]:
        """Return the next particles, and the share that moved."""
        kick, cos, sin = beta * math.tan(angle / 2), math.cos(angle), math.sin(angle)
        velocity = self.rng.standard_normal(old.white.shape)
        before = self._energy(old, velocity, beta)
        velocity += kick * old.pulls
        white, velocity = cos * old.white + sin * velocity, cos * velocity - sin * old.white
        points = self._by_part("placed", white)
        heights, slopes = self.density(points)
        log_ratios = heights - self.reference.shares(points)[1]
        new = _Particles(white, log_ratios, self._pulls(white, slopes))
        rise = self._energy(new, velocity + kick * new.pulls, beta) - before
        refused = ~(rise < self.rng.standard_exponential(len(white)))
        for kept, made in zip(old, new, strict=True):
            made[refused] = kept[refused]
        return new, 1 - refused.mean()


def _beta(time: Any) -> Any:
    """Steps are short near the ends, where the log ratio has its heavy tails."""
    return np.square(np.sin(math.pi / 2 * time))
