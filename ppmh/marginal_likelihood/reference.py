"""Normalised densities that are fitted to draws, as the other end of the bridge."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ppmh.graph import Array
from ppmh.proposals.gradient_free.surrogate import student_mixture as students

_NORMAL = 10**6  # degrees of freedom
_MOST_STUDENT = 100  # coordinates, beyond which draws are too few for a plain covariance
_MOST_DENSE = 2000  # coordinates, beyond which whole matrices take too long
_MOST_COMPONENTS, _EM_ROUNDS = 32, 3
_FEWEST = 10  # draws of a mode that gets a component
_RIDGE = 1e-5  # on a covariance of standardised values, so that it has full rank


@dataclass(frozen=True)
class Component:
    """A Student-t, whose standardised values have these `widths` along orthonormal `axes`.

    Their width is 1 in all other directions.
    """

    centre: Array
    scale: Array
    axes: Array
    widths: Array
    weight: float
    freedom: int = _NORMAL

    def _stretched(self, rows: Array, factors: Array) -> Array:
        return rows + (rows @ self.axes * (factors - 1)) @ self.axes.T

    def placed(self, white: Array) -> Array:
        return self.centre + self.scale * self._stretched(white, self.widths)

    def whitened(self, points: Array) -> Array:
        return self._stretched((points - self.centre) / self.scale, 1 / self.widths)

    def pulled(self, slopes: Array) -> Array:
        """Return the gradient in the white values, from that in the points."""
        return self._stretched(slopes * self.scale, self.widths)

    def log_weighted(self, points: Array) -> Array:
        white, size = self.whitened(points), len(self.centre)
        constant = math.log(self.weight) + students.log_constant(self.freedom, size)
        constant -= np.log(self.scale).sum() + np.log(self.widths).sum()
        return constant + students.log_student(
            np.einsum("nk,nk->n", white, white), self.freedom, size
        )


@dataclass(frozen=True)
class Reference:
    """A mixture. Its weights need not sum to 1."""

    parts: list[Component]

    @property
    def weights(self) -> Array:
        return np.array([part.weight for part in self.parts])

    def shares(self, points: Array) -> tuple[Array, Array]:
        """Return each component's share of each point, and the log-densities."""
        shares, totals = students.shares_of(np.array([x.log_weighted(points) for x in self.parts]))
        return shares, totals - math.log(self.weights.sum())

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        labels = rng.choice(len(self.parts), count, p=self.weights / self.weights.sum())
        points = rng.standard_normal((count, len(self.parts[0].centre)))
        for label, part in enumerate(self.parts):
            rows = np.flatnonzero(labels == label)
            widths = np.sqrt(part.freedom / rng.chisquare(part.freedom, (len(rows), 1)))
            points[rows] = part.placed(widths * points[rows])
        return points


def _members(modes: Array) -> Array:
    """Return which draws belong to each mode that has enough of them."""
    members = np.unique(modes)[:, None] == modes
    members = members[members.sum(axis=1) >= _FEWEST]
    return members if len(members) else np.ones((1, len(modes)), bool)


def _spread(points: Array) -> Array:
    return np.maximum(points.std(axis=0), 1e-150)


def sparse_normals(points: Array, modes: Array, efficiency: float) -> Reference:
    """Fit a normal to each mode, with only those correlations that chance cannot explain.

    Those are the eigenvalues beyond the Marchenko-Pastur law. `efficiency` is ESS per draw.
    """
    parts = []
    for member in _members(modes):
        own = points[member]
        (count, size), centre, scale = own.shape, own.mean(axis=0), _spread(own)
        white = (own - centre) / (scale * math.sqrt(count))
        if size < count:
            variances, axes = np.linalg.eigh(white.T @ white)
        else:
            variances, rows = np.linalg.eigh(white @ white.T)
            axes = white.T @ rows / np.sqrt(np.abs(variances))
        noise, kept = math.sqrt(size / (efficiency * count)), np.zeros(len(variances), bool)
        level = 1.0
        for _ in range(3):  # strong correlations lower the level of the rest
            kept = variances > level * (1 + noise) ** 2
            kept |= (variances < level * (1 - noise) ** 2) & (noise < 1)
            level = max(size - variances[kept].sum(), 1e-12) / max(size - kept.sum(), 1)
            if kept.sum() == size:
                level = 1.0
                break
        widths = np.sqrt(np.maximum(variances[kept], 1e-14) / level)
        parts.append(Component(centre, scale * math.sqrt(level), axes[:, kept], widths, count))
    return Reference(parts)


def student_mixtures(points: Array, modes: Array) -> Iterator[Reference]:
    """Yield one Student-t for each mode, then mixtures with twice as many components each time."""
    shares, size = _members(modes) * 1.0, points.shape[1]
    while size <= _MOST_STUDENT:
        try:
            fitted = students.fit(points, shares, _EM_ROUNDS)
        except np.linalg.LinAlgError:  # too few distinct draws
            return
        parts = []
        for each in fitted:
            scale = np.linalg.norm(each.factor, axis=1)
            axes, widths, _ = np.linalg.svd(each.factor / scale[:, None])
            parts.append(Component(each.centre, scale, axes, widths, each.weight, each.freedom))
        yield (reference := Reference(parts))
        if 2 * len(parts) > _MOST_COMPONENTS:
            return
        sides = np.array([(points - x.centre) / x.scale @ x.axes[:, 0] > 0 for x in parts])
        whole = reference.shares(points)[0]
        shares = np.vstack([whole * sides, whole * ~sides])


def _power(matrix: Array, exponent: float) -> Array:
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(values, _RIDGE**2) ** exponent) @ vectors.T


def score_matched(points: Array, slopes: Array, modes: Array) -> Reference | None:
    """Fit a normal to each mode by the Fisher divergence, which is exact if the mode is normal.

    Its covariance is the geometric mean of the draws' covariance and the gradients' precision.
    """
    parts, size = [], points.shape[1]
    for member in _members(modes) if size <= _MOST_DENSE else ():
        own, pulls = points[member], slopes[member]
        scale = np.sqrt(_spread(own) / _spread(pulls))
        spread, steepness = (
            np.cov(x, rowvar=False) + _RIDGE * np.eye(size) for x in (own / scale, pulls * scale)
        )
        if not np.isfinite(spread + steepness).all():
            return None
        root = _power(spread, 0.5)
        covariance = root @ _power(root @ steepness @ root, -0.5) @ root
        variances, axes = np.linalg.eigh(covariance)
        centre = own.mean(axis=0) + scale * (covariance @ (scale * pulls.mean(axis=0)))
        parts.append(Component(centre, scale, axes, np.sqrt(np.abs(variances)), len(own)))
    return Reference(parts) if parts else None
