"""Families of vectors."""

from typing import Any

import numpy as np

from ppmh import math as m
from ppmh.distributions.arguments import matching_form
from ppmh.distributions.base import Distribution
from ppmh.distributions.categorical import rescaled
from ppmh.distributions.counts import Discrete
from ppmh.distributions.formulas import log_gamma_draw, log_power
from ppmh.distributions.real_line import log_student_normaliser, student_spread
from ppmh.distributions.supports import (
    COUNTS,
    MATRICES,
    POSITIVE,
    SIMPLEX,
    VECTORS,
    Arrays,
    Integers,
    Support,
)
from ppmh.graph import INT, Node, Shape, as_node
from ppmh.graph.composite import log_rising
from ppmh.graph.elementwise import LOG_ROOT_TWO_PI
from ppmh.graph.linalg import solve_triangular


def _rows_times(rows: Any, matrix: Any) -> Any:
    """Multiply each row by its matrix, in one product for rows that share a matrix."""
    if matrix.ndim == 2:
        return rows @ matrix
    if matrix.shape[-3] == 1 and rows.ndim > 1:
        return rows @ matrix[..., 0, :, :]
    return (rows[..., None, :] @ matrix)[..., 0, :]


def _solve_rows(factor: Any, rows: Any, transposed: bool = False) -> Node:
    """Solve a triangular system for each row, in one solve for rows that share a factor."""
    if factor.ndim == 2 and rows.ndim > 1:
        stacked = m.reshape(rows, (-1, rows.shape[-1])).T
        return solve_triangular(factor, stacked, transposed=transposed).T.reshape(rows.shape)
    return solve_triangular(factor, rows[..., None], transposed=transposed)[..., 0]


class _Elliptical(Distribution):
    """`mu` plus a matrix times a spherical vector."""

    parameters = {"nu": POSITIVE, "mu": VECTORS, "cov": MATRICES, "tau": MATRICES, "chol": MATRICES}
    support = VECTORS
    mu: Node
    form: str

    def set_ellipse(self, mu: Any, cov: Any, tau: Any, chol: Any, lower: bool) -> None:
        self.form = self.set_one_of("cov", "tau", "chol", cov=cov, tau=tau, chol=chol)
        if chol is not None and not lower:
            self.set_parameters(chol=m.matrix_transpose(chol))
        mu = as_node(mu)
        self.set_parameters(mu=mu if mu.ndim else mu[None])
        rows, length = self.matrix.shape[-2:]
        if rows != length or self.mu.shape[-1] not in (1, length):
            raise ValueError(
                f"{type(self).__name__} got mu of shape {mu.shape} and {self.form} of shape "
                f"{self.matrix.shape}. The matrix must be square, with one row per element of mu."
            )

    @property
    def matrix(self) -> Any:
        return getattr(self, self.form)

    @property
    def factor(self) -> Any:
        """The Cholesky factor of the covariance, or of the precision if that was given."""
        return self.matrix if self.form == "chol" else m.cholesky(self.matrix)

    @property
    def event_shape(self) -> Shape:
        return self.matrix.shape[-1:]

    def conditions(self) -> dict[str, Node]:
        positive, matrix = m.all(m.diagonal(self.factor) > 0, -1), as_node(self.matrix)
        if self.form == "chol":
            needs = {"chol with a positive diagonal": positive}
            if matrix.is_constant:  # only one triangle is read, and SciPy's default is the other
                is_lower = m.all(m.triu(matrix, 1) == 0, (-2, -1))
                needs["a lower triangular chol, or an upper one with lower=False"] = is_lower
            return needs
        needs = {f"a positive definite {self.form}": positive}
        if matrix.is_constant:
            spread = m.sqrt(abs(m.diagonal(matrix)))
            slack = 1e-5 * spread[..., None] * spread[..., None, :]
            symmetric = m.all(abs(matrix - m.matrix_transpose(matrix)) <= slack, (-2, -1))
            needs[f"a symmetric {self.form} (give a Cholesky factor as chol=)"] = symmetric
        return needs

    def distance_and_log_scale(self, x: Node) -> tuple[Node, Node]:
        """Return the squared Mahalanobis distance, and half the covariance's log-determinant."""
        factor, centred = self.factor, x - self.mu
        log_scale = m.log(m.diagonal(factor)).sum(-1)
        if self.form == "tau":
            return m.square(_rows_times(centred, factor)).sum(-1), -log_scale
        return m.square(_solve_rows(factor, centred)).sum(-1), log_scale

    def correlated_normal(self, rng: Any, size: Shape) -> Any:
        """Draw a normal vector with mean 0 and this covariance."""
        z = rng.standard_normal(size + self.event_shape)
        if self.form == "tau":
            return _solve_rows(self.factor, z, transposed=True)
        factor = np.tril(self.matrix) if self.form == "chol" else np.linalg.cholesky(self.matrix)
        return _rows_times(z, np.moveaxis(factor, -1, -2))

    def typical(self) -> Node:
        return self.mu + np.zeros(self.event_shape)

    def location_factor(self) -> tuple[Node, Node, bool] | None:
        if self.matrix.ndim > 2:
            return None
        if self.form == "tau":
            identity = np.eye(len(self.matrix))
            return self.mu, solve_triangular(self.factor, identity, transposed=True), False
        return self.mu, m.tril(self.matrix) if self.form == "chol" else self.factor, True


class MvNormal(_Elliptical):
    """The normal distribution of vectors.

    Density: exp(-q / 2) / √det(2π cov), where q = (x - mu)ᵀ cov⁻¹ (x - mu).
    Support: Real vectors.

    Args:
        mu: The mean.
        cov: The covariance, positive definite.
        tau: The inverse of the covariance, in place of `cov`.
        chol: The Cholesky factor of the covariance, in place of `cov`.
        lower: Whether `chol` is lower triangular, and not upper.
    """

    def configure(
        self,
        mu: Any = 0.0,
        cov: Any = None,
        *,
        tau: Any = None,
        chol: Any = None,
        lower: bool = True,
    ) -> None:
        self.set_ellipse(mu, cov, tau, chol, lower)

    def density(self, x: Node) -> Node:
        distance, log_scale = self.distance_and_log_scale(x)
        return -0.5 * distance - (log_scale + self.event_shape[0] * LOG_ROOT_TWO_PI)

    def random(self, rng: Any, size: Shape) -> Any:
        return self.correlated_normal(rng, size) + self.mu


class MvStudentT(_Elliptical):
    """Student's t for vectors of length k.

    Density: Γ((nu + k) / 2) (1 + q / nu)^(-(nu + k) / 2) / (Γ(nu / 2) √det(nu π scale)),
        where q = (x - mu)ᵀ scale⁻¹ (x - mu).
    Support: Real vectors.

    Args:
        nu: The degrees of freedom, positive.
        mu: The location.
        scale: The scale matrix, positive definite.
        Sigma: Another name for `scale`.
        cov: Another name for `scale`; the covariance is nu / (nu - 2) times as large.
        tau: The inverse of the scale matrix, in place of `scale`.
        chol: The Cholesky factor of the scale matrix, in place of `scale`.
        lower: Whether `chol` is lower triangular, and not upper.
    """

    nu: Node

    def configure(
        self,
        nu: Any,
        *,
        Sigma: Any = None,
        mu: Any = 0.0,
        scale: Any = None,
        tau: Any = None,
        chol: Any = None,
        lower: bool = True,
        cov: Any = None,
    ) -> None:
        matrices = {"scale": scale, "Sigma": Sigma, "cov": cov, "tau": tau, "chol": chol}
        given = [name for name, matrix in matrices.items() if matrix is not None]
        form = matching_form("MvStudentT", matrices, given)
        self.set_parameters(nu=nu)
        self.set_ellipse(mu, None if form in ("tau", "chol") else matrices[form], tau, chol, lower)

    def density(self, x: Node) -> Node:
        distance, log_scale = self.distance_and_log_scale(x)
        (length,) = self.event_shape
        kernel = (-0.5 * (self.nu + length)) * m.log1p(distance * (1 / self.nu))
        return kernel - (log_scale + log_student_normaliser(self.nu, length))

    def random(self, rng: Any, size: Shape) -> Any:
        spread = np.expand_dims(student_spread(rng, self.nu, size), -1)
        return self.correlated_normal(rng, size) * spread + self.mu


def _dirichlet_draw(rng: Any, a: Any, size: Shape) -> Any:
    logs = log_gamma_draw(rng, a, size + a.shape[-1:])
    weights = np.exp(logs - np.max(logs, axis=-1, keepdims=True))
    return weights / np.sum(weights, axis=-1, keepdims=True)


class Dirichlet(Distribution):
    """A distribution of probability vectors.

    Density: Γ(Σ a) Π x[k]^(a[k] - 1) / Π Γ(a[k]).
    Support: Vectors of probabilities that sum to 1.

    Args:
        a: Positive concentrations, along the last axis.
    """

    parameters = {"a": Arrays(POSITIVE)}
    support = SIMPLEX
    a: Node

    def configure(self, a: Any) -> None:
        self.set_parameters(a=a)

    @property
    def event_shape(self) -> Shape:
        return self.a.shape[-1:]

    def density(self, x: Node) -> Node:
        shared = m.gammaln(self.a.sum(-1)) - m.gammaln(self.a).sum(-1)
        return log_power(x, self.a - 1).sum(-1) + shared

    def random(self, rng: Any, size: Shape) -> Any:
        return _dirichlet_draw(rng, self.a, size)

    def typical(self) -> Node:
        return self.a / self.a.sum(-1, keepdims=True)


class Tallies(Support):
    """Vectors of counts with a given sum."""

    event_ndim = 1

    def __init__(self, total: Node) -> None:
        self.total = total
        self.elements = Integers(0, total[..., None])

    def contains(self, value: Node) -> Node:
        return Arrays(COUNTS).contains(value) & (value.sum(-1) == self.total)

    def describe(self) -> str:
        return f"a vector of counts that sum to {self.total}"


class _Tally(Discrete):
    n: Node

    @property
    def weights(self) -> Node:
        """The family's vector, to which the expected counts are proportional."""
        return next(value for _, value, allowed in self._given() if allowed.event_ndim)

    @property
    def event_shape(self) -> Shape:
        return self.weights.shape[-1:]

    @property
    def support(self) -> Tallies:
        return Tallies(self.n)

    def log_orderings(self, x: Node) -> Node:
        """Return the logarithm of the multinomial coefficient."""
        return m.gammaln(self.n + 1) - m.gammaln(x + 1).sum(-1)

    def typical(self) -> Node:
        running = m.cumsum(self.weights, -1)  # rounding the running totals keeps the sum at n
        totals = m.cast(m.rint(self.n[..., None] * (running / running[..., -1:])), INT)
        return m.concatenate([totals[..., :1], m.diff(totals)], -1)


class Multinomial(_Tally):
    """How many trials fall in each class.

    Density: n! Π p[k]^x[k] / Π x[k]!.
    Support: Vectors of counts that sum to n.

    Args:
        n: The number of trials.
        p: Probabilities that sum to 1, along the last axis.
    """

    parameters = {"n": COUNTS, "p": SIMPLEX}
    p: Node

    def configure(self, n: Any, p: Any) -> None:
        self.set_parameters(n=n, p=p)
        self.p = rescaled("Multinomial", self.p)

    def density(self, x: Node) -> Node:
        return log_power(self.p, x).sum(-1) + self.log_orderings(x)

    def random(self, rng: Any, size: Shape) -> Any:
        return rng.multinomial(self.n.astype(INT), self.p / self.p.sum(-1, keepdims=True), size)


class DirichletMultinomial(_Tally):
    """A Multinomial whose probabilities are drawn from a Dirichlet.

    Density: n! Γ(Σ a) / Γ(n + Σ a) times Π Γ(x[k] + a[k]) / (x[k]! Γ(a[k])).
    Support: Vectors of counts that sum to n.

    Args:
        n: The number of trials.
        a: Positive concentrations, along the last axis.
    """

    parameters = {"n": COUNTS, "a": Arrays(POSITIVE)}
    a: Node

    def configure(self, n: Any, a: Any) -> None:
        self.set_parameters(n=n, a=a)

    def density(self, x: Node) -> Node:
        kernel = log_rising(self.a, x).sum(-1) - log_rising(self.a.sum(-1), self.n)
        return kernel + self.log_orderings(x)

    def random(self, rng: Any, size: Shape) -> Any:
        return rng.multinomial(self.n.astype(INT), _dirichlet_draw(rng, self.a, size), size)
