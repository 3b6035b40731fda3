"""Values that are known in part: a draw of the rest, and the density of the known part."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ppmh import math as m
from ppmh.distributions import (
    AR,
    CustomDist,
    DiscreteMarkovChain,
    Distribution,
    Mixture,
    MvNormal,
    MvStudentT,
    Normal,
)
from ppmh.distributions.formulas import log_chance, log_total
from ppmh.distributions.volatility import NormalSteps
from ppmh.graph import FLOAT, Array, Callback, Node, as_node, call
from ppmh.graph.elementwise import LOG_ROOT_TWO_PI
from ppmh.graph.linalg import solve_triangular
from ppmh.model.imputation import missing_events
from ppmh.prediction.series import RealSeries, Recursion, Series, covariance


def _unwrapped(dist: Distribution) -> Distribution:
    """Return the `dist=` of a CustomDist that has nothing else, and any other as it is."""
    if not isinstance(dist, CustomDist) or dist.inner is None:
        return dist
    return dist if dist.functions["logp"] or dist.functions["random"] else _unwrapped(dist.inner)


def draw_rest(
    dist: Distribution,
    rng: np.random.Generator,
    parameters: Mapping[Node, Array],
    values: Array,
    known: Array,
) -> Array:
    """Return rows of values, with those that are not `known` drawn given the others."""
    rows = len(values)
    if missing_events(~known, dist) is not None and not isinstance(dist, Series):
        return np.where(known, values, dist.draw_many(rng, rows, parameters))
    batched = _unwrapped(dist.at_rows(rows, parameters))
    batched.check_ranges()
    if isinstance(batched, DiscreteMarkovChain | NormalSteps):
        return batched.continued(rng, values, known)
    if isinstance(batched, RealSeries):
        return Recursion(batched, (rows, *dist.batch_shape), values, known).completed(rng)
    if isinstance(batched, MvNormal | MvStudentT):
        return _draw_elliptical(batched, rng, values, known)
    raise NotImplementedError(
        f"Part of one {type(dist).__name__} value is new, and cannot be drawn given the rest. "
        "Put the variable in `sample_vars` to draw all of it afresh."
    )


def _draw_elliptical(dist: Any, rng: np.random.Generator, values: Array, known: Array) -> Array:
    rows, length = len(values), known.shape[-1]
    centred = (values - dist.mu).reshape(rows, -1, length)
    matrix = covariance(dist)
    if is_shared := set(matrix.shape[-1 - known.ndim : -2]) <= {1}:
        matrix = matrix.reshape(-1, 1, length, length)
    else:
        matrix = np.broadcast_to(matrix, (*values.shape, length)).reshape(*centred.shape, length)
    patterns, which = np.unique(known.reshape(-1, length), axis=0, return_inverse=True)
    for number, pattern in enumerate(patterns):
        if (count := pattern.sum()) == length:
            continue
        # With the known elements first, they fix the first of the standard normals.
        events, order = np.flatnonzero(which == number), np.argsort(~pattern, kind="stable")
        own = matrix if is_shared else matrix[:, events]
        factor = np.linalg.cholesky(own[..., order[:, None], order])
        fixed = centred[:, events[:, None], order[:count], None]
        fixed = np.linalg.solve(factor[..., :count, :count], fixed)
        free = rng.standard_normal((rows, len(events), length - count, 1))
        if isinstance(dist, MvStudentT):
            nu = np.broadcast_to(dist.nu, values.shape[:-1]).reshape(rows, -1)[:, events]
            scale = np.sqrt((nu + np.square(fixed).sum((2, 3))) / rng.chisquare(nu + count))
            free *= scale[..., None, None]
        rest = factor[..., count:, :] @ np.concatenate([fixed, free], 2)
        centred[:, events[:, None], order[count:]] = rest[..., 0]
    return np.where(known, values, centred.reshape(values.shape) + dist.mu)


def marginal_density(dist: Distribution, data: Array) -> Node:
    """Return the log-density of each event's values other than NaN, which are integrated out."""
    dist, known = _unwrapped(dist), ~np.isnan(data)
    filled = np.where(known, data, 0.0)
    if isinstance(dist, Mixture):
        pairs = zip(dist.weights(), dist.parts(), strict=True)
        return log_total([log_chance(w) + marginal_density(part, data) for w, part in pairs])
    if isinstance(dist, MvNormal | MvStudentT):
        return _elliptical_density(dist, filled, known)
    if isinstance(dist, RealSeries):
        return _series_density(dist.with_shape(data.shape), filled, known)
    raise NotImplementedError(f"Part of one {type(dist).__name__} value cannot be integrated out.")


def _elliptical_density(dist: Any, data: Array, known: Array) -> Node:
    identity, matrix, count = np.eye(known.shape[-1]), dist.matrix, known.sum(-1)
    if dist.form != "cov":
        is_tau = dist.form == "tau"
        root = (
            solve_triangular(dist.factor, identity, transposed=True) if is_tau else m.tril(matrix)
        )
        matrix = root @ m.matrix_transpose(root)

    def factor_for(mask: Array) -> Node:  # a gap becomes an independent element at its mean
        return m.cholesky(m.where(mask[..., None] & mask[..., None, :], matrix, identity))

    if matrix.ndim == 2:
        patterns, which = np.unique(known.reshape(-1, len(identity)), axis=0, return_inverse=True)
        factor = factor_for(patterns)[which.reshape(count.shape)]
    else:
        factor = factor_for(known)
    centred = m.where(known, data - dist.mu, 0.0)
    distance = m.square(solve_triangular(factor, centred[..., None])).sum((-2, -1))
    log_scale = m.log(m.diagonal(factor)).sum(-1)
    if isinstance(dist, MvNormal):
        return -0.5 * distance - log_scale - count * LOG_ROOT_TWO_PI
    power = 0.5 * (dist.nu + count)
    shared = m.gammaln(power) - m.gammaln(0.5 * dist.nu) - 0.5 * count * m.log(math.pi * dist.nu)
    return shared - log_scale - power * m.log1p(distance / dist.nu)


def _series_density(dist: RealSeries, data: Array, known: Array) -> Node:
    time = -len(dist.lengths)
    if isinstance(dist, AR):
        start, has_start = data[..., : dist.order], known[..., : dist.order].all()
    else:
        start, has_start = data.take(0, time), known.take(0, time).all()
    total = dist.init_dist.masked_density(as_node(start)) if has_start else as_node(0.0)
    if has_start and dist.inner_axes:
        total = m.broadcast_to(total, start.shape).sum(-1)
    seen = np.moveaxis(known, time, 0).reshape(dist.lengths[0], *dist.batch_shape, -1)
    ends_early = has_start and (seen[1:].any(-1) <= (seen[1:] & seen[:-1]).all(-1)).all()
    if ends_early and type(dist.innovation_dist) not in (Normal, MvNormal):
        moves = as_node(np.diff(np.moveaxis(data, time, 0), axis=0))
        terms = dist.innovation_dist.masked_density(moves)
        return total + m.where(seen[1:].all(-1), terms, 0.0).sum(0)
    filtered = _Filtered(dist, data, known, not has_start)
    return total + (call(filtered, *filtered.nodes) if filtered.nodes else filtered()[0])


class _Filtered(Callback):
    """The log-density of a normal series' known values, for rows of its parameters."""

    def __init__(self, dist: RealSeries, data: Array, known: Array, is_start_open: bool) -> None:
        self.dist, self.data, self.known, self.is_start_open = dist, data, known, is_start_open
        self.shape, self.dtype = dist.batch_shape, FLOAT
        self.nodes = [node for node in dist.nodes() if not node.is_constant]
        parts = [dist.innovation_dist, *[dist.init_dist] * is_start_open]
        if others := [type(x).__name__ for x in parts if type(x) not in (Normal, MvNormal)]:
            raise NotImplementedError(
                f"Gaps before a known value of a {type(dist).__name__} can be integrated out of "
                f"normal distributions, but not of {others[0]}."
            )

    def __call__(self, *rows: Array) -> Array:
        count = len(rows[0]) if rows else 1
        batched = self.dist.at_rows(count, dict(zip(self.nodes, rows, strict=True)))
        recursion = Recursion(batched, (count, *self.shape), self.data, self.known)
        return recursion.log_density(self.is_start_open)
