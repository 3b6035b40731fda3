"""Data that misses a limit only by rounding is at that limit, and other data is not."""

import numpy as np
import pytest
from monte_carlo import assert_mean
from numpy.testing import assert_allclose
from scipy import special, stats

import ppmh as pm

RAW = np.random.default_rng(4).normal(0.2, 1, 60)
BY_ROW = np.linspace(0.31, 0.93, 60)
# From the exact data and limit, to the two as a user holds them.
ROUNDINGS = {
    "a bit up": lambda y, limit: (np.nextafter(y, 9), limit),
    "a bit down": lambda y, limit: (np.nextafter(y, -9), limit),
    "cancellation": lambda y, limit: (y + 1000 - 1000, limit),
    "single data": lambda y, limit: (np.float32(y), limit),
    "single limit": lambda y, limit: (y, np.float32(limit)),
    "single arithmetic": lambda y, limit: (np.float32(y) * np.float32(3.3) / 3.3, limit),
    "half data": lambda y, limit: (np.float16(y), limit),
    "half limit": lambda y, limit: (y, np.float16(limit)),
}


def censored_logp(lower, upper):
    inside = np.where(upper <= RAW, stats.norm.logsf(upper), stats.norm.logpdf(RAW))
    return np.where(lower >= RAW, stats.norm.logcdf(lower), inside)


def total_logp(dist, y):
    with pm.Model() as model:
        dist(pm.Flat("mu"), observed=y)
    return model.compile_logp()({"mu": 0.0})


@pytest.mark.parametrize("rounding", ROUNDINGS.values(), ids=ROUNDINGS)
@pytest.mark.parametrize("limit", [0.1, 0.3, 0.7, BY_ROW], ids=["0.1", "0.3", "0.7", "by row"])
def test_censored_rows_are_found(limit, rounding):
    y, held = rounding(np.clip(RAW, -limit, limit), limit)
    expected = censored_logp(-limit, limit)
    found = pm.logp(pm.Censored.dist(pm.Normal.dist(), -held, held), y).eval()
    assert_allclose(found, expected, atol=1e-3)
    total = total_logp(lambda mu, **y: pm.Censored("y", pm.Normal.dist(mu), -held, held, **y), y)
    assert_allclose(total, expected.sum(), atol=0.02)


def test_a_limit_of_zero_is_met_by_a_difference():
    y = [0.3 - 0.2 - 0.1, 0.1 + 0.2 - 0.3, 1.0]
    found = pm.logp(pm.Censored.dist(pm.Normal.dist(), 0, None), y).eval()
    assert_allclose(found, [np.log(0.5), np.log(0.5), stats.norm.logpdf(1)])


@pytest.mark.parametrize(
    ("whole", "lower", "upper", "y"),
    [
        (pm.Normal.dist(1.7e9, 10), None, 1.7e9 + 20, 1.7e9 + np.array([-5.5, 19.5])),
        (pm.Normal.dist(100), None, 100, [99.99, 99.99, 97.3]),
        (pm.Normal.dist(900, 99), None, 1000.2, [1000, 800]),
        (pm.LogNormal.dist(-40, 20), 1e-20, None, [3e-20, 1e-17, 2.0]),
        (pm.Normal.dist(0, 1e-18), 0, None, [1e-19, 2e-18]),
        (pm.Gamma.dist(0.05, 1), 0, 9, [1e-19, 2.0]),
    ],
    ids=["timestamps", "two decimals", "whole days", "tiny limit", "tiny units", "no tail"],
)
def test_values_that_are_merely_close_stay_exact(whole, lower, upper, y):
    found = pm.logp(pm.Censored.dist(whole, lower, upper), y).eval()
    assert_allclose(found, pm.logp(whole, y).eval())


def test_censored_components_share_their_limit():
    parts = [pm.Censored.dist(pm.Normal.dist(mu), None, 0.1) for mu in (0, 1)]
    found = pm.logp(pm.Mixture.dist([0.5, 0.5], parts), np.float32([0.1, -0.3])).eval()
    assert_allclose(found[0], np.log(stats.norm.sf(0.1, [0, 1]).mean()))


@pytest.mark.parametrize(
    "dist",
    [
        lambda mu, **y: pm.TruncatedNormal("y", mu, lower=-0.1, upper=0.1, **y),
        lambda mu, **y: pm.Truncated("y", pm.Laplace.dist(mu, 1), -0.1, 0.1, **y),
        lambda mu, **y: pm.Uniform("y", -0.1, 0.1, **y),
    ],
)
def test_data_may_pass_a_bound_by_rounding_only(dist):
    y = np.array([-0.1, 0.03, 0.1])
    assert_allclose(total_logp(dist, np.float32(y)), total_logp(dist, y), atol=1e-6)
    with pytest.raises(ValueError, match="'y' is observed as"):
        total_logp(dist, y * 1.0001)


def assert_posterior(mu, limit):
    grid = np.linspace(-2, 2, 801)[:, None]
    logs = np.where(limit <= RAW, stats.norm.logsf(limit, grid), stats.norm.logpdf(RAW, grid))
    assert_mean(mu, special.softmax(logs.sum(1)) @ grid[:, 0])


def test_new_data_and_limits_are_read_alike():
    with pm.Model():
        limit, y = pm.Data("limit", 0.5), pm.Data("held", np.minimum(RAW, 0.5))
        pm.Censored("y", pm.Normal.dist(pm.Flat("mu")), None, limit, observed=y)
        pointwise = pm.logp(pm.Censored.dist(pm.Normal.dist(), None, limit), y)
        pm.set_data({"limit": 0.1, "held": np.minimum(RAW, 0.1).astype("float32")})
        result = pm.compute_log_likelihood(pm.sample(random_seed=1), progressbar=False)
    mu, scores = result.posterior["mu"].values, result.log_likelihood["y"].values
    assert_posterior(mu, 0.1)
    assert_allclose(scores[..., RAW.argmax()], stats.norm.logsf(0.1, mu))
    assert_allclose(pointwise.eval(), censored_logp(-np.inf, 0.1), atol=1e-6)


@pytest.mark.parametrize("held", [0.3 - 0.2, np.float32(0.1)], ids=["inside", "beyond"])
def test_a_model_of_pymc_is_read_alike(held):
    pymc = pytest.importorskip("pymc")
    with pymc.Model() as model:
        whole = pymc.Normal.dist(pymc.Flat("mu"))
        pymc.Censored("y", whole, None, 0.1, observed=np.minimum(RAW, held))
    assert_posterior(pm.sample(model=model, random_seed=1).posterior["mu"], 0.1)
