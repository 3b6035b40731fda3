"""Every scalar family beside an independent oracle, and checks that the tests share."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special, stats

import ppmh.distributions as d
from ppmh import math as m
from ppmh.graph import Noise, as_node, gradient, placeholder

LEVEL = 1e-5  # of each seeded test of fit


@dataclass
class Case:
    family: Any
    given: dict
    oracle: Any
    invalid: dict
    has_cdf: bool = True

    def make(self, **changes):
        return getattr(self.family, "dist", self.family)(**self.given | changes)

    @property
    def is_discrete(self):
        return self.make().dtype.kind == "i"

    @property
    def name(self):
        return f"{self.family.__name__}-{'-'.join(self.given)}"


class Oracle:
    """A distribution given by plain functions."""

    def __init__(self, pdf, cdf, sf, ends):
        self.pdf, self.cdf, self.sf, self.support = pdf, cdf, sf, lambda: ends
        self.logpdf = self.logpmf = lambda x: np.log(pdf(x))
        self.logcdf, self.logsf = lambda x: np.log(cdf(x)), lambda x: np.log(sf(x))


def _pdf(frozen):
    return getattr(frozen, "pmf", None) or frozen.pdf


def mixed(weights, parts):
    def total(method):
        return lambda x: sum(w * method(p)(x) for w, p in zip(weights, parts, strict=True))

    ends = np.array([part.support() for part in parts])
    tails = total(lambda p: p.cdf), total(lambda p: p.sf)
    return Oracle(total(_pdf), *tails, (ends.min(), ends.max()))


def truncated(whole, lower, upper):
    start = lower - 1 if hasattr(whole, "pmf") else lower
    mass = whole.sf(start) - whole.sf(upper)
    return Oracle(
        lambda x: np.where((x >= lower) & (x <= upper), _pdf(whole)(x), 0) / mass,
        lambda x: (whole.cdf(np.clip(x, start, upper)) - whole.cdf(start)) / mass,
        lambda x: (whole.sf(np.clip(x, start, upper)) - whole.sf(upper)) / mass,
        (lower, upper),
    )


def table(p, first=0):
    return stats.rv_discrete(values=(first + np.arange(len(p)), p))()


def ordinal(noise, cutpoints):
    return table(np.diff(noise.cdf([-np.inf, *cutpoints, np.inf])))


def logit_normal(normal):
    def logit(x):
        return special.logit(np.clip(x, 0, 1))

    return Oracle(
        lambda x: np.where((x > 0) & (x < 1), normal.pdf(logit(x)) / (x * (1 - x)), 0),
        lambda x: normal.cdf(logit(x)),
        lambda x: normal.sf(logit(x)),
        (0, 1),
    )


def gamma_or_normal(a, mu):
    return d.Mixture.dist([0.3, 0.7], [d.Gamma.dist(a, 1.0), d.Normal.dist(mu, 2.0)])


def many_poissons(mu):
    rates = as_node(mu)[..., None] * np.arange(1, 11)
    return d.Mixture.dist(np.full(10, 0.1), d.Poisson.dist(rates))


def cut_gamma(a, lower):
    return d.Truncated.dist(d.Gamma.dist(a, 2.0), lower)


def cut_wald(mu, lower, upper):
    return d.Truncated.dist(d.Wald.dist(mu, 2.0), lower, upper)


def cut_poisson(mu, lower):
    return d.Truncated.dist(d.Poisson.dist(mu), lower, 12)


def censored_poisson(mu):
    return d.Censored.dist(d.Poisson.dist(mu), 2, 4)


def reflected_exponential(lam, shift):
    def dist(lam, shift, size):
        return shift - 2 * d.Exponential.dist(lam, size=size)

    return d.CustomDist.dist(lam, shift, dist=dist)


def exponentiated(mu, s):
    return d.CustomDist.dist(mu, s, dist=lambda mu, s, size: m.exp(d.Logistic.dist(mu, s)))


def by_functions(mu):
    return d.CustomDist.dist(
        mu,
        logp=lambda x, mu: d.logp(d.Laplace.dist(mu, 1), x),
        logcdf=lambda x, mu: d.logcdf(d.Laplace.dist(mu, 1), x),
        random=lambda mu, rng, size: rng.laplace(mu, 1, size),
    )


_ZERO, _COUNT, _CUTS = stats.randint(0, 1), stats.poisson(3.5), [-1.0, 0.5, 2.0]
# fmt: off
_ROWS = [
    (d.Normal, "mu sigma", (1.0, 2.0), stats.norm(1, 2), {"sigma": 0.0}),
    (d.Normal, "mu tau", (1.0, 4.0), stats.norm(1, 0.5), {"tau": -1.0}),
    (d.HalfNormal, "sigma", (2.0,), stats.halfnorm(0, 2), {"sigma": -1.0}),
    (d.LogNormal, "mu sigma", (0.5, 0.7), stats.lognorm(0.7, 0, np.exp(0.5)), {"sigma": -1.0}),
    (d.LogitNormal, "mu sigma", (0.5, 0.7), logit_normal(stats.norm(0.5, 0.7)), {"sigma": -1.0}),
    (d.SkewNormal, "alpha mu sigma", (3.0, 1.0, 2.0), stats.skewnorm(3, 1, 2), {"sigma": 0.0}),
    (d.StudentT, "nu mu sigma", (3.5, 1.0, 2.0), stats.t(3.5, 1, 2), {"nu": 0.0}),
    (d.StudentT, "nu lam", (0.8, 4.0), stats.t(0.8, 0, 0.5), {"lam": -1.0}),
    (d.HalfStudentT, "nu sigma", (3.5, 2.0),
     truncated(stats.t(3.5, 0, 2), 0, np.inf), {"nu": -1.0}),
    (d.Cauchy, "alpha beta", (1.0, 2.0), stats.cauchy(1, 2), {"beta": 0.0}),
    (d.HalfCauchy, "beta", (2.0,), stats.halfcauchy(0, 2), {"beta": -2.0}),
    (d.Laplace, "mu b", (1.0, 2.0), stats.laplace(1, 2), {"b": -1.0}),
    (d.Logistic, "mu s", (1.0, 2.0), stats.logistic(1, 2), {"s": -1.0}),
    (d.Gumbel, "mu beta", (1.0, 2.0), stats.gumbel_r(1, 2), {"beta": -1.0}),
    (d.Uniform, "lower upper", (-1.0, 3.0), stats.uniform(-1, 4), {"upper": -1.0}),
    (d.Triangular, "lower upper c", (-1.0, 3.0, 0.0), stats.triang(0.25, -1, 4), {"c": 4.0}),
    (d.Beta, "alpha beta", (2.5, 0.7), stats.beta(2.5, 0.7), {"alpha": 0.0}),
    (d.Beta, "mu sigma", (0.5, 0.25), stats.beta(1.5, 1.5), {"sigma": 0.6}),
    (d.Beta, "mu nu", (0.2, 6.0), stats.beta(1.2, 4.8), {"mu": 1.5}),
    (d.VonMises, "mu kappa", (0.0, 2.0), stats.vonmises_line(2), {"kappa": -1.0}, False),
    (d.Gamma, "alpha beta", (0.6, 2.0), stats.gamma(0.6, 0, 0.5), {"beta": 0.0}),
    (d.Gamma, "mu sigma", (2.0, 1.0), stats.gamma(4, 0, 0.5), {"sigma": -1.0}),
    (d.InverseGamma, "alpha beta", (3.0, 2.0), stats.invgamma(3, 0, 2), {"alpha": 0.0}),
    (d.InverseGamma, "mu sigma", (2.0, 1.0), stats.invgamma(6, 0, 10), {"mu": -1.0}),
    (d.ChiSquared, "nu", (3.0,), stats.chi2(3), {"nu": 0.0}),
    (d.Exponential, "lam", (2.0,), stats.expon(0, 0.5), {"lam": 0.0}),
    (d.Exponential, "scale", (2.0,), stats.expon(0, 2), {"scale": -1.0}),
    (d.Weibull, "alpha beta", (1.5, 2.0), stats.weibull_min(1.5, 0, 2), {"alpha": 0.0}),
    (d.Pareto, "alpha m", (2.5, 2.0), stats.pareto(2.5, 0, 2), {"m": 0.0}),
    (d.Wald, "mu lam alpha", (2.0, 4.0, 1.0), stats.invgauss(0.5, 1, 4), {"lam": 0.0}),
    (d.Wald, "lam phi", (4.0, 2.0), stats.invgauss(0.5, 0, 4), {"phi": -1.0}),
    (d.TruncatedNormal, "mu lower upper", (1.0, 0.0, 3.0),
     stats.truncnorm(-1, 2, 1), {"upper": -1.0}),
    (d.TruncatedNormal, "sigma lower", (1.0, 45.0), stats.truncnorm(45, np.inf), {"sigma": -1.0}),
    (d.TruncatedNormal, "tau upper", (1.0, -1.0), stats.truncnorm(-np.inf, -1), {"tau": -1.0}),
    (d.Bernoulli, "p", (0.3,), stats.bernoulli(0.3), {"p": 1.5}),
    (d.Bernoulli, "logit_p", (1.0,), stats.bernoulli(special.expit(1)), {}),
    (d.Binomial, "n p", (12, 0.3), stats.binom(12, 0.3), {"n": -1}),
    (d.Binomial, "n logit_p", (12, 1.0), stats.binom(12, special.expit(1)), {"n": 2.5}),
    (d.BetaBinomial, "alpha beta n", (2.0, 0.7, 9), stats.betabinom(9, 2, 0.7), {"beta": 0.0}),
    (d.HyperGeometric, "N k n", (20, 14, 9), stats.hypergeom(20, 14, 9), {"k": 21}),
    (d.Poisson, "mu", (3.5,), _COUNT, {"mu": -1.0}),
    (d.NegativeBinomial, "mu alpha", (4.5, 1.5), stats.nbinom(1.5, 0.25), {"alpha": 0.0}),
    (d.NegativeBinomial, "p n", (0.25, 3.0), stats.nbinom(3, 0.25), {"p": 1.5}),
    (d.Geometric, "p", (0.3,), stats.geom(0.3), {"p": 0.0}),
    (d.DiscreteUniform, "lower upper", (-2, 5), stats.randint(-2, 6), {"upper": -3}),
    (d.Categorical, "p", ([0.2, 0.5, 0.3],), table([0.2, 0.5, 0.3]), {"p": [-0.5, 1, 0.5]}),
    (d.Categorical, "logit_p", ([0.0, 2, 1],), table(special.softmax([0, 2, 1])), {}),
    (d.OrderedLogistic, "eta cutpoints", (0.4, _CUTS),
     ordinal(stats.logistic(0.4), _CUTS), {"cutpoints": _CUTS[::-1]}),
    (d.OrderedProbit, "eta cutpoints sigma", (0.4, _CUTS, 2.0),
     ordinal(stats.norm(0.4, 2), _CUTS), {"sigma": 0.0}),
    (d.ZeroInflatedPoisson, "psi mu", (0.7, 3.5), mixed([0.3, 0.7], [_ZERO, _COUNT]), {"psi": 2.0}),
    (d.ZeroInflatedBinomial, "psi n p", (0.7, 8, 0.4),
     mixed([0.3, 0.7], [_ZERO, stats.binom(8, 0.4)]), {"p": 2.0}),
    (d.ZeroInflatedNegativeBinomial, "psi mu alpha", (0.7, 4.5, 1.5),
     mixed([0.3, 0.7], [_ZERO, stats.nbinom(1.5, 0.25)]), {"mu": -1.0}),
    (d.HurdlePoisson, "psi mu", (0.7, 3.5),
     mixed([0.3, 0.7], [_ZERO, truncated(_COUNT, 1, np.inf)]), {"psi": 2.0}),
    (d.HurdleNegativeBinomial, "psi mu alpha", (0.7, 4.5, 1.5),
     mixed([0.3, 0.7], [_ZERO, truncated(stats.nbinom(1.5, 0.25), 1, np.inf)]), {"mu": -1.0}),
    (d.NormalMixture, "w mu sigma", ([0.2, 0.5, 0.3], _CUTS, 0.5),
     mixed([0.2, 0.5, 0.3], [stats.norm(mu, 0.5) for mu in _CUTS]), {"w": [0.5, 0.5, 0.5]}),
    (gamma_or_normal, "a mu", (2.0, -1.0),
     mixed([0.3, 0.7], [stats.gamma(2), stats.norm(-1, 2)]), {"a": -1.0}),
    (many_poissons, "mu", (0.8,),
     mixed([0.1] * 10, [stats.poisson(0.8 * k) for k in range(1, 11)]), {"mu": -1.0}),
    (cut_gamma, "a lower", (2.0, 3.0), truncated(stats.gamma(2, 0, 0.5), 3, np.inf), {"a": 0.0}),
    (cut_wald, "mu lower upper", (1.0, 3.0, 5.0),
     truncated(stats.invgauss(0.5, 0, 2), 3, 5), {"lower": 6.0}),
    (cut_poisson, "mu lower", (3.5, 8), truncated(_COUNT, 8, 12), {"lower": 13}),
    (censored_poisson, "mu", (3.5,),
     table([_COUNT.cdf(2), _COUNT.pmf(3), _COUNT.sf(3)], 2), {"mu": -1.0}),
    (reflected_exponential, "lam shift", (4.0, 1.0), stats.weibull_max(1, 1, 0.5), {"lam": -1.0}),
    (exponentiated, "mu s", (0.0, 0.5), stats.fisk(2), {"s": -1.0}),
    (by_functions, "mu", (1.0,), stats.laplace(1), {}),
]
# fmt: on
CASES = [
    Case(family, dict(zip(names.split(), values, strict=True)), *rest)
    for family, names, values, *rest in _ROWS
]


def noise_draws(dist, count):
    """Draw through the expression that a compiled proposal uses."""
    return dist.with_shape((count, *dist.shape)).sample(Noise(as_node(7))).eval()


def fit(draws, dist):
    """Return the p-value of the draws against the distribution's own density."""
    if dist.dtype.kind == "i":
        values = np.arange(draws.min(), draws.max() + 1)
        chances = np.exp(dist.logp(values).eval())
        counts = np.bincount(draws - draws.min())
    else:  # bins are integrated by Gauss-Legendre; the outer tenths make up the rest
        edges = np.quantile(draws[: len(draws) // 5], np.linspace(0.1, 0.9, 17))
        draws = draws[len(draws) // 5 :]
        points, weights = np.polynomial.legendre.leggauss(12)
        half = np.diff(edges)[:, None] / 2
        density = np.exp(dist.logp(edges[:-1, None] + half * (1 + points)).eval())
        chances, counts = (half * density) @ weights, np.histogram(draws, edges)[0]
    kept = chances * len(draws) > 10
    rest = max(1 - chances[kept].sum(), 5 / len(draws)), len(draws) - counts[kept].sum()
    expected, seen = (
        np.append(chances[kept], rest[0]) * len(draws),
        np.append(counts[kept], rest[1]),
    )
    return stats.chi2.sf(np.sum((seen - expected) ** 2 / expected), kept.sum())


def assert_gradients(function, given, rtol=2e-5):
    """Compare the derivative by each float argument with a central difference."""
    values = {k: np.asarray(v) for k, v in given.items() if np.asarray(v).dtype.kind == "f"}
    nodes = {k: placeholder(k, v.shape) for k, v in values.items()}
    total = function(**given | nodes).sum()
    point = {nodes[k]: v for k, v in values.items()}
    for node, slope in zip(point, gradient(total, list(point)), strict=True):
        expected = np.zeros(node.shape)
        for index in itertools.product(*map(range, node.shape)):
            step = np.zeros(node.shape)
            step[index] = 1e-7  # small enough to stay on a simplex, within its tolerance
            ends = [total.eval(point | {node: point[node] + h}) for h in (step, -step)]
            expected[index] = (ends[0] - ends[1]) / 2e-7
        assert np.isfinite(expected).all()
        rounding = 1e-7 * (10 + abs(total.eval(point)))
        np.testing.assert_allclose(slope.eval(point), expected, rtol, rounding, err_msg=node.name)
