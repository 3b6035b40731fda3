"""SciPy's distribution objects as ppmh's: compiled if the family is known, or else called."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ppmh import distributions as d
from ppmh import math as m
from ppmh.distributions import Distribution
from ppmh.distributions.supports import POSITIVE, REAL
from ppmh.graph import FLOAT, INT, Array, Callback, Node, Noise, Shape, as_node, call
from ppmh.graph.noise import keyed_generator
from ppmh.graph.views import common_shape

# Each family at loc=0 and scale=1, from SciPy's shape parameters.
STANDARD: dict[str, Callable[..., Distribution]] = {
    "norm": lambda: d.Normal.dist(0, 1),
    "uniform": lambda: d.Uniform.dist(0, 1),
    "expon": lambda: d.Exponential.dist(1),
    "cauchy": lambda: d.Cauchy.dist(0, 1),
    "laplace": lambda: d.Laplace.dist(0, 1),
    "logistic": lambda: d.Logistic.dist(0, 1),
    "halfnorm": lambda: d.HalfNormal.dist(1),
    "t": lambda df: d.StudentT.dist(df, 0, sigma=1),
    "lognorm": lambda s: d.LogNormal.dist(0, s),
    "gamma": lambda a: d.Gamma.dist(a, 1),
    "invgamma": lambda a: d.InverseGamma.dist(a, 1),
    "chi2": lambda df: d.ChiSquared.dist(df),
    "beta": lambda a, b: d.Beta.dist(a, b),
    "weibull_min": lambda c: d.Weibull.dist(c, 1),
    "truncnorm": lambda a, b: d.TruncatedNormal.dist(0, 1, lower=a, upper=b),
    "bernoulli": lambda p: d.Bernoulli.dist(p),
    "binom": lambda n, p: d.Binomial.dist(n, p),
    "poisson": lambda mu: d.Poisson.dist(mu),
    "randint": lambda low, high: d.DiscreteUniform.dist(low, high - 1),
}


def is_foreign(dist: Any) -> bool:
    """Return whether this is a SciPy distribution with its parameters set."""
    draws = hasattr(dist, "rvs") or hasattr(dist, "sample")
    complete = not callable(dist) or getattr(dist, "numargs", None) == 0
    return draws and complete and (hasattr(dist, "logpdf") or hasattr(dist, "logpmf"))


def _is_discrete(dist: Any) -> bool:
    if not hasattr(dist, "rvs"):  # the newer classes all have both densities
        return any(base.__name__ == "DiscreteDistribution" for base in type(dist).__mro__)
    return hasattr(dist, "logpmf") and not hasattr(getattr(dist, "dist", dist), "logpdf")


def _is_univariate(dist: Any) -> bool:
    return hasattr(dist, "median")


def draw_foreign(dist: Any, rng: np.random.Generator, shape: Shape, **parameters: Any) -> Any:
    """Draw an array of this shape."""
    if not hasattr(dist, "rvs"):
        return dist.sample(shape[: len(shape) - np.ndim(dist.support()[0])], rng=rng)
    if _is_univariate(dist):
        return dist.rvs(size=shape, random_state=rng, **parameters)
    return np.reshape(dist.rvs(random_state=rng), shape)


def logq_foreign(dist: Any, value: Any, **parameters: Any) -> Any:
    """Return the log-density, or the log-probability of an integer value."""
    return (dist.logpmf if _is_discrete(dist) else dist.logpdf)(value, **parameters)


def _shape_names(family: Any) -> list[str]:
    return (family.shapes or "").replace(",", " ").split()


def _parameters(frozen: Any) -> dict[str, Any]:
    names = [*_shape_names(frozen.dist), "loc", "scale"]
    return dict(zip(names, frozen.args, strict=False)) | frozen.kwds


def _stock_family(dist: Any) -> Any:
    """Return SciPy's continuous family, if that and the parameters define this distribution."""
    if type(dist).__name__ != "rv_continuous_frozen":
        return None
    from scipy import stats

    own = dist.dist
    family: Any = getattr(stats, own.name, None)
    return family if type(family) is type(own) and (family.a, family.b) == (own.a, own.b) else None


def total_logqs(dists: Sequence[Any], values: Sequence[Any]) -> Array:
    """Return each value's summed log-density. A call of SciPy costs the same for one or many."""
    totals = np.empty(len(dists))
    batches: dict[Any, list[tuple[Any, ...]]] = {}
    for number, (dist, value) in enumerate(zip(dists, values, strict=True)):
        if family := _stock_family(dist):
            given = _parameters(dist)
            kind = family, tuple(given), np.shape(value)
            batches.setdefault(kind, []).append((number, value, *given.values()))
        else:
            totals[number] = np.sum(logq_foreign(dist, value))
    for (family, names, shape), batch in batches.items():
        numbers, *columns = zip(*batch, strict=True)
        stacked = np.empty((len(columns), len(batch), *shape))
        for at, column in enumerate(columns):
            for row, entry in enumerate(column):
                stacked[at, row] = entry
        densities = family.logpdf(stacked[0], **dict(zip(names, stacked[1:], strict=True)))
        totals[list(numbers)] = densities.reshape(len(batch), -1).sum(axis=1)
    return totals


class _Shifted(Distribution):
    """`loc + scale * standard`."""

    parameters = {"loc": REAL, "scale": POSITIVE}
    loc: Node
    scale: Node

    def configure(self, standard: Distribution, loc: Any = 0, scale: Any = 1) -> None:
        self.standard, self.dtype = standard, standard.dtype
        self.set_parameters(loc=m.cast(loc, self.dtype), scale=scale)

    def logp(self, value: Any) -> Node:
        if self.dtype != FLOAT:
            return self.standard.logp(value - self.loc)
        return self.standard.logp((value - self.loc) / self.scale) - m.log(self.scale)

    def sample(self, noise: Noise) -> Node:
        return self.loc + self.scale * self.standard.with_shape(self.shape).sample(noise)


class _SciPyCall(Callback):
    def __init__(self, dist: "_Called", shape: Shape, dtype: np.dtype) -> None:
        self.source, self.names, self.shape, self.dtype = dist.source, dist.names, shape, dtype

    def _named(self, values: tuple[Array, ...]) -> dict[str, Array]:
        return dict(zip(self.names, values, strict=True))


class _Draw(_SciPyCall):
    def __call__(self, *rows: Array) -> Any:
        rng, count = keyed_generator(rows[0][0]), len(rows[0])
        if _is_univariate(self.source):
            return draw_foreign(self.source, rng, (count, *self.shape), **self._named(rows[1:]))
        return np.reshape(self.source.rvs(size=count, random_state=rng), (count, *self.shape))


class _Density(_SciPyCall):
    def __call__(self, *rows: Array) -> Any:
        if _is_univariate(self.source):
            return logq_foreign(self.source, rows[0], **self._named(rows[1:]))
        # The multivariate families disagree on which axis lists the points.
        return [np.sum(logq_foreign(self.source, row)) for row in rows[0]]


class _Called(Distribution):
    """Calls SciPy once for all chains. A family gets its parameters with each call."""

    def configure(self, source: Any, parameters: dict[str, Any]) -> None:
        self.source, self.names = source, tuple(parameters)
        self.values = [as_node(value) for value in parameters.values()]
        self.dtype = INT if _is_discrete(source) else FLOAT
        self._batch: Shape = ()
        self._event: Shape = ()
        if not _is_univariate(source):
            self._event = np.shape(source.rvs(size=2, random_state=np.random.default_rng(0)))[1:]
        elif not hasattr(source, "rvs"):
            self._batch = np.shape(source.support()[0])

    @property
    def event_shape(self) -> Shape:
        return self._event

    @property
    def parameter_shape(self) -> Shape:
        return common_shape(self._batch, *(value.shape for value in self.values))

    def with_shape(self, shape: Any, declared: bool = True) -> Any:
        # SciPy cannot broadcast a frozen object's own axes to a larger length.
        own = self._batch + self._event
        if own and shape[len(shape) - len(own) if self._batch else 0 :] != own:
            raise ValueError(f"It draws shape {own}, not {shape}.")
        return super().with_shape(shape, declared)

    def check_parameters(self) -> None:
        if _is_univariate(self.source) and all(value.is_constant for value in self.values):
            given = {name: x.attr for name, x in zip(self.names, self.values, strict=True)}
            if np.isnan(self.source.support(**given)).any():
                raise ValueError(f"SciPy does not allow its parameters {given or self.source}.")

    def _spread(self) -> list[Node]:
        return [m.broadcast_to(value, self.shape) for value in self.values]

    def logp(self, value: Any) -> Node:
        return call(_Density(self, self.batch_shape, FLOAT), value, *self._spread())

    def sample(self, noise: Noise) -> Node:
        return call(_Draw(self, self.shape, self.dtype), noise.key(), *self._spread())


def as_distribution(dist: Any) -> Distribution:
    """Return a distribution of ppmh or SciPy as one that a proposal can draw from and score."""
    if isinstance(dist, Distribution):
        return dist
    if callable(dist):  # a family that needs no parameters, such as rv_discrete(values=...)
        dist = dist()
    kind = type(dist).__name__
    if kind == "multivariate_normal_frozen" and dist.cov_object.rank == dist.dim:
        if dist.dim == 1:
            return d.Normal.dist(dist.mean[0], np.sqrt(dist.cov[0, 0]))
        return d.MvNormal.dist(dist.mean, cov=dist.cov)
    if kind == "multivariate_t_frozen" and dist.shape_info.rank == dist.dim > 1:
        return d.MvStudentT.dist(dist.df, mu=dist.loc, scale=dist.shape)
    if kind == "dirichlet_frozen":
        return d.Dirichlet.dist(dist.alpha)
    if not hasattr(dist, "kwds"):
        return _Called.dist(dist, {})
    family, parameters = dist.dist, _parameters(dist)
    name = type(family).__name__.removesuffix("_gen")
    if name not in STANDARD or not type(family).__module__.startswith("scipy."):
        return _Called.dist(family, parameters)
    standard = STANDARD[name](*(as_node(parameters.pop(each)) for each in _shape_names(family)))
    return _Shifted.dist(standard, **parameters)
