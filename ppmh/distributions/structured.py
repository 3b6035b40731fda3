"""Priors on constrained arrays: effects that sum to zero, and covariance matrices."""

import math
from typing import Any

import numpy as np

from ppmh import math as m
from ppmh.distributions.arguments import check_component
from ppmh.distributions.base import Distribution
from ppmh.distributions.formulas import log_gamma_draw
from ppmh.distributions.sized import Sized
from ppmh.distributions.supports import POSITIVE, Arrays, Image, Support
from ppmh.distributions.transforms import CholeskyCorr, CholeskyCovPacked, ZeroSumTransform
from ppmh.graph import Node, Shape, as_node
from ppmh.graph.elementwise import LOG_ROOT_TWO_PI
from ppmh.graph.views import as_shape


class ZeroSumNormal(Sized):
    """Independent normals, given that they sum to zero.

    Density: exp(-Σ x² / (2 sigma²)) / (sigma √(2π))^d,
        where d = Π (length - 1) over the summed axes.
    Support: Arrays that sum to zero along each of the last `n_zerosum_axes` axes.

    Args:
        sigma: The normals' standard deviation, positive, and constant along the summed axes.
        n_zerosum_axes: How many axes sum to zero; 1 by default.
        support_shape: Their lengths, unless `shape`, `dims` or the data give them.
    """

    parameters = {"sigma": POSITIVE}
    sigma: Node

    def configure(
        self, sigma: Any = 1.0, n_zerosum_axes: int | None = None, support_shape: Any = None
    ) -> None:
        count = 1 if n_zerosum_axes is None else n_zerosum_axes
        given = (None,) * count if support_shape is None else as_shape(support_shape)
        if count < 1 or len(given) != count:
            raise ValueError(
                f"ZeroSumNormal got n_zerosum_axes={count} and support_shape={support_shape}. "
                "It needs at least one axis, and one length for each."
            )
        self.set_lengths(given, "support_shape")
        sigma = as_node(sigma)
        if set(sigma.shape[-count:]) - {1}:
            raise ValueError(
                f"ZeroSumNormal got sigma of shape {sigma.shape}. It must have length 1 along "
                "the axes that sum to zero."
            )
        self.set_parameters(sigma=m.squeeze(sigma, tuple(range(sigma.ndim))[-count:]))

    @property
    def axes(self) -> tuple[int, ...]:
        return tuple(range(-len(self.lengths), 0))

    @property
    def support(self) -> Support:
        return Image(ZeroSumTransform(self.axes), len(self.axes), "an array that sums to zero")

    def density(self, x: Node) -> Node:
        freedom = math.prod(length - 1 for length in self.lengths)
        shared = freedom * (m.log(self.sigma) + LOG_ROOT_TWO_PI)
        return m.square(x).sum(self.axes) * (-0.5 / m.square(self.sigma)) - shared

    def random(self, rng: Any, size: Shape) -> Any:
        z = rng.standard_normal(size + self.lengths)
        for axis in self.axes:
            z = z - np.mean(z, axis=axis, keepdims=True)
        return z * np.expand_dims(self.sigma, self.axes)

    def typical(self) -> Node:
        return as_node(np.zeros(self.lengths))


class _LKJ(Distribution):
    """Lewandowski, Kurowicka and Joe (2009): row i of the factor is a point on a half-sphere."""

    parameters = {"eta": POSITIVE}
    eta: Node
    n: int

    def _row_shapes(self) -> Any:
        """Return a such that row i's squared diagonal is Beta(a[i], i / 2)."""
        return np.expand_dims(self.eta, -1) + 0.5 * (self.n - 1 - np.arange(self.n))

    def _on_spheres(self, log_diagonal: Node) -> Node:
        """Return each row's log-density by area."""
        row, a = np.arange(self.n), self._row_shapes()
        normaliser = 0.5 * row * math.log(math.pi) + m.gammaln(a) - m.gammaln(a + 0.5 * row)
        return (2 * a - 1) * log_diagonal - normaliser

    def _draw_unit_rows(self, rng: Any, size: Shape) -> Node:
        """Draw the packed factor of a correlation matrix."""
        layout = CholeskyCovPacked(self.n)
        log_gammas = log_gamma_draw(rng, self._row_shapes(), (*size, self.n))
        diagonal = np.exp(0.5 * (log_gammas + math.log(2)))[..., layout.rows]
        normals = rng.standard_normal(size + layout.rows.shape)
        rows = as_node(np.where(layout.is_diagonal, diagonal, normals))
        return rows / layout.row_norms(rows)[..., layout.rows]


class LKJCorr(_LKJ):
    """The Cholesky factor L of a correlation matrix C = L Lᵀ.

    Density: Such that C has a density proportional to det(C)^(eta - 1).
    Support: Lower triangular n by n matrices with a positive diagonal and rows of length 1.

    Args:
        n: The number of rows, at least 2.
        eta: The shape, positive: 1 is uniform over C, and more favours weak correlations.
    """

    def configure(self, n: int, eta: Any) -> None:
        self.set_parameters(eta=eta)
        (self.n,) = as_shape(n)
        if self.n < 2:
            raise ValueError(f"LKJCorr got n={n}. It must be at least 2.")

    @property
    def event_shape(self) -> Shape:
        return (self.n, self.n)

    @property
    def support(self) -> Support:
        return Image(CholeskyCorr(self.n), 2, "the lower Cholesky factor of a correlation matrix")

    def density(self, x: Node) -> Node:
        log_diagonal = m.log(m.diagonal(x))  # which turns a density by area into one of the rest
        return (self._on_spheres(log_diagonal) - log_diagonal).sum(-1)

    def random(self, rng: Any, size: Shape) -> Any:
        return m.expand_packed_triangular(self.n, self._draw_unit_rows(rng, size))

    def typical(self) -> Node:
        return as_node(np.eye(self.n))


class LKJCholeskyCov(_LKJ):
    """The Cholesky factor of a covariance matrix, packed row by row into a vector.

    A named one returns (chol, corr, stds). `.dist()` is always of the packed factor.

    Density: Such that the correlation matrix C has a density proportional to det(C)^(eta - 1), and
        the standard deviations follow `sd_dist`, independently of C.
    Support: The n (n + 1) / 2 elements of a lower triangle with a positive diagonal.

    Args:
        eta: The shape, positive: 1 is uniform over C, and more favours weak correlations.
        n: The number of rows.
        sd_dist: A positive `.dist()`, of one standard deviation or of all n.
        compute_corr: If false, a named one returns the packed variable itself.
        store_in_trace: Whether to record `name_corr` and `name_stds`.
    """

    sd_dist: Distribution

    @classmethod
    def add_to(
        cls,
        model: Any,
        name: str,
        options: Any,
        /,
        *args: Any,
        compute_corr: bool = True,
        store_in_trace: bool = True,
        **kwargs: Any,
    ) -> Any:
        packed = super().add_to(model, name, options, *args, **kwargs)
        if not compute_corr:
            return packed
        n = math.isqrt(2 * packed.shape[-1])
        chol = m.expand_packed_triangular(n, packed)
        stds = CholeskyCovPacked(n).row_norms(packed)
        unit_rows = chol / stds[..., None]
        corr = m.where(np.eye(n, dtype=bool), 1.0, unit_rows @ m.matrix_transpose(unit_rows))
        if store_in_trace:
            corr = model.add_deterministic(f"{name}_corr", corr, automatic=True)
            stds = model.add_deterministic(f"{name}_stds", stds, automatic=True)
        return chol, corr, stds

    def configure(self, eta: Any, n: int, sd_dist: Any, *, compute_corr: bool = False) -> None:
        if compute_corr:
            raise ValueError(
                "LKJCholeskyCov.dist is of the packed factor. Give compute_corr=False, and unpack "
                "its draws with pm.math.expand_packed_triangular."
            )
        self.set_parameters(eta=eta)
        check_component("LKJCholeskyCov", sd_dist, Distribution)
        (self.n,) = as_shape(n)
        if self.n < 1 or sd_dist.shape[-1:] not in ((), (1,), (self.n,)):
            raise ValueError(f"LKJCholeskyCov got n={n} and sd_dist of shape {sd_dist.shape}.")
        self.sd_dist, self.inner_axes = sd_dist, int(not sd_dist.event_shape)

    def conditions(self) -> dict[str, Node]:
        support = self.sd_dist.support
        lower = getattr(support.elements if isinstance(support, Arrays) else support, "lower", 0)
        is_positive = as_node(False) if lower is None else m.all(as_node(lower) >= 0)
        return {"a positive sd_dist, such as pm.Exponential.dist(1)": is_positive}

    @property
    def event_shape(self) -> Shape:
        return (self.n * (self.n + 1) // 2,)

    @property
    def support(self) -> Support:
        return Image(CholeskyCovPacked(self.n), 1, "a packed factor with a positive diagonal")

    def density(self, x: Node) -> Node:
        layout = CholeskyCovPacked(self.n)
        sd = layout.row_norms(x)  # each row lies on a half-sphere of this radius
        rows = self._on_spheres(m.log(x[..., layout.diagonal]) - m.log(sd))
        rows -= np.arange(self.n) * m.log(sd)
        scales = self.sd_dist.masked_density(sd)
        return (rows + scales).sum(-1) if self.inner_axes else rows.sum(-1) + scales

    def random(self, rng: Any, size: Shape) -> Any:
        rows = self._draw_unit_rows(rng, size)
        sd = self.sd_dist.draw_with(rng, size + (self.n,) * self.inner_axes)
        return rows * sd[..., CholeskyCovPacked(self.n).rows]

    def typical(self) -> Node:
        layout, sd = CholeskyCovPacked(self.n), self.sd_dist.typical() * np.ones(self.n)
        return m.where(layout.is_diagonal, sd[..., layout.rows], 0.0)
