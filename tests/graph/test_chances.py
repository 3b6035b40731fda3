"""Probabilities keep their logarithms, and those of their complements, far into both tails."""

import numpy as np
import pytest
from monte_carlo import assert_mean
from numpy.testing import assert_allclose
from scipy import special, stats

import ppmh as pm
from ppmh import math as m
from ppmh.compiler import Function
from ppmh.graph import gradient, placeholder

Z = np.array([-900.0, -120, -45, -9, -0.4, 0.7, 9, 45, 120, 600])
LOGIT, PROBIT = special.log_expit, special.log_ndtr


def symmetric(log_cdf):
    return log_cdf, lambda z: log_cdf(-z)


def log1mexp(x):
    with np.errstate(divide="ignore"):
        return np.log(-np.expm1(x))


def by_hand_softmax(z):
    weights = np.exp(m.stack([0 * z, z], -1))
    return (weights / weights.sum(-1, keepdims=True))[:, 1]


def interval(log_cdf):
    """The logarithms of F(z + 1) - F(z - 1) and of the rest, for a symmetric F."""
    return (
        lambda z: log_cdf(1 - abs(z)) + log1mexp(log_cdf(-1 - abs(z)) - log_cdf(1 - abs(z))),
        lambda z: np.logaddexp(log_cdf(z - 1), log_cdf(-z - 1)),
    )


def middle_class(cdf, z):
    ends = np.ones((len(z), 1))
    return m.diff(m.concatenate([0 * ends, cdf(z[:, None] + [-1, 1]), ends], -1))[:, 1]


def three_classes(z):
    total = 1 + np.exp(z) + np.exp(z - 1)
    return 1 - np.exp(z) / total - np.exp(z - 1) / total


def both(z):
    return m.sigmoid(z[:, None] * [0.5, 0.6])


def mixed(w):
    return symmetric(lambda z: special.logsumexp(LOGIT(z[:, None] * [0.5, 0.6]), -1, [w, 1 - w]))


CLOGLOG = (lambda z: np.where(z < -40, z, log1mexp(-np.exp(z))), lambda z: -np.exp(z))
FORMS = {
    "logistic": (lambda z: 1 / (1 + np.exp(-z)), *symmetric(LOGIT)),
    "odds": (lambda z: np.exp(z) / (np.exp(z) + 1), *symmetric(LOGIT)),
    "one less": (lambda z: 1 - 1 / (1 + np.exp(z)), *symmetric(LOGIT)),
    "inverse": (lambda z: (1 + np.exp(-z)) ** -1, *symmetric(LOGIT)),
    "two weights": (lambda z: np.exp(z / 2) / (np.exp(z / 2) + np.exp(-z / 2)), *symmetric(LOGIT)),
    "base ten": (lambda z: 1 / (1 + 10 ** (-z / np.log(10))), *symmetric(LOGIT)),
    "tanh": (lambda z: (1 + np.tanh(z / 2)) / 2, *symmetric(LOGIT)),
    "invprobit": (m.invprobit, *symmetric(PROBIT)),
    "erf": (lambda z: 0.5 * (1 + m.erf(z / np.sqrt(2))), *symmetric(PROBIT)),
    "erfc": (lambda z: 0.5 * m.erfc(-z / np.sqrt(2)), *symmetric(PROBIT)),
    "logcdf": (lambda z: np.exp(pm.logcdf(pm.Normal.dist(), z)), *symmetric(PROBIT)),
    "cloglog": (lambda z: 1 - np.exp(-np.exp(z)), *CLOGLOG),
    "expm1": (lambda z: -np.expm1(-np.exp(z)), *CLOGLOG),
    "rate": (lambda z: 1 - np.exp(-z * z), lambda z: log1mexp(-z * z), lambda z: -z * z),
    "softmax": (lambda z: m.softmax(m.stack([0 * z, z], -1), -1)[:, 1], *symmetric(LOGIT)),
    "softmax by hand": (by_hand_softmax, *symmetric(LOGIT)),
    "the last class": (
        three_classes,
        lambda z: LOGIT(-z - np.log1p(1 / np.e)),
        lambda z: LOGIT(z + np.log1p(1 / np.e)),
    ),
    "indexed": (lambda z: m.ndtr(z[::-1])[np.arange(len(z))[::-1]], *symmetric(PROBIT)),
    "where": (lambda z: m.where(z > 0, m.ndtr(z), 1 - m.ndtr(-z)), *symmetric(PROBIT)),
    "clipped": (lambda z: m.clip(m.ndtr(z), 0, 1), *symmetric(PROBIT)),
    "Laplace": (
        lambda z: np.exp(pm.logcdf(pm.Laplace.dist(0, 1), z)),
        *symmetric(stats.laplace.logcdf),
    ),
    "all of two": (
        lambda z: m.ndtr(m.stack([z, z])).prod(0),
        lambda z: 2 * PROBIT(z),
        lambda z: np.log1p(special.ndtr(z)) + PROBIT(-z),
    ),
    "interval": (lambda z: m.ndtr(z + 1) - m.ndtr(z - 1), *interval(PROBIT)),
    "ordinal": (lambda z: middle_class(m.sigmoid, z), *interval(LOGIT)),
    "known weights": (lambda z: both(z) @ np.array([0.3, 0.7]), *mixed(0.3)),
    "weights first": (lambda z: np.array([0.3, 0.7]) @ both(z).T, *mixed(0.3)),
    "average": (lambda z: both(z).mean(-1), *mixed(0.5)),
    "simplex": (lambda z: (m.softmax(0 * z[:2], -1) * both(z)).sum(-1), *mixed(0.5)),
    "stacked weights": (
        lambda z: both(z) @ m.stack([w := m.sigmoid(0 * z[0]), 1 - w]),
        *mixed(0.5),
    ),
    "guessing": (
        lambda z: 0.95 + 0.05 * m.ndtr(z),
        lambda z: np.log(0.95 + 0.05 * special.ndtr(z)),
        lambda z: np.log(0.05) + PROBIT(-z),
    ),
    "either of two": (
        lambda z: m.sigmoid(z) + (1 - m.sigmoid(z)) * m.ndtr(z),
        lambda z: np.logaddexp(LOGIT(z), LOGIT(-z) + PROBIT(z)),
        lambda z: LOGIT(-z) + PROBIT(-z),
    ),
    "any of five": (
        lambda z: 1 - (1 - m.sigmoid(z)) ** 5,
        lambda z: np.where(z < -40, np.log(5) + z, log1mexp(5 * LOGIT(-z))),
        lambda z: 5 * LOGIT(-z),
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_both_logarithms_and_their_slopes(form):
    written, below, above = FORMS[form]
    at = Z[1:] if form in ("any of five", "Laplace") else Z[:-3] if form == "all of two" else Z
    z = placeholder("z", at.shape)
    p = written(z)
    for log, exact in [(m.log(p), below), (m.log(1 - p), above), (m.log1p(-p), above)]:
        slope = (exact(at + 1e-5) - exact(at - 1e-5)) / 2e-5
        assert_allclose(log.eval({z: at}), exact(at), rtol=1e-10, atol=1e-12)
        assert_allclose(gradient(log, [z])[0].eval({z: at}), slope, rtol=1e-5, atol=1e-7)


def test_what_is_no_probability_keeps_its_value():
    z = placeholder("z", (5,))
    at = np.array([-3, -0.5, 0.1, 0.5, 3])
    for written in [
        lambda z: 1 - np.exp(z),
        lambda z: 2 - np.exp(z) * np.tanh(z),
        lambda z: np.exp(z) - np.exp(2 * z),
        lambda z: np.where(at > 0, np.exp(z), z + 1),
        lambda z: np.where(at > 0, 1 - np.exp(z), np.exp(z)) * np.tanh(-z),
        lambda z: 1 - np.outer(at, at) ** 2 @ (1 / (1 + np.exp(z))) / 40,
        lambda z: 1 - np.outer(at, at) @ (1 / (1 + np.exp(z))),
        lambda z: 1 - (np.exp(z) / np.exp(z).sum() / (1 + np.exp(z))[:, None]).sum(0),
        lambda z: 1 - (np.exp(z) / np.exp(z).sum() * (1 / (1 + np.exp(z)))[:, None]).sum(0),
        lambda z: at * np.tanh(z) / (np.exp(z) - 1),
    ]:
        with np.errstate(invalid="ignore"):
            exact = np.log(written(at))
        assert_allclose(Function([z], [m.log(written(z))])(at[None])[0][0], exact)


def test_a_probit_with_an_outlier():
    rng = np.random.default_rng(1)
    x = np.append(rng.normal(size=400), 9)
    y = np.append(rng.normal(size=400) < 3 * x[:-1], False)
    with pm.Model():
        pm.Bernoulli("y", m.invprobit(pm.Flat("b") * x), observed=y)
        draws = pm.sample(random_seed=1, cores=1).posterior["b"]
    grid = np.linspace(0, 4, 2000)
    weights = special.softmax(PROBIT(grid[:, None] * x * (2 * y - 1)).sum(1))
    assert weights[9 * grid > 8.3].sum() > 0.3  # beyond where the probability rounds to 1
    assert_mean(draws, grid @ weights)


def test_the_compiled_normal_tails():
    x, at = placeholder("x"), np.r_[-np.inf, Z, np.linspace(-40, 37, 200), np.inf, np.nan]
    assert_allclose(Function([x], [m.log_ndtr(x)])(at)[0], PROBIT(at), rtol=1e-12)


def test_a_beta_regression_with_a_probit_link():
    z, at = placeholder("z"), 12.0
    p = m.invprobit(z)
    exact = stats.beta.logpdf(0.3, 5 * special.ndtr(at), 5 * special.ndtr(-at))
    assert_allclose(pm.logp(pm.Beta.dist(mu=p, nu=5), 0.3).eval({z: at}), exact)
