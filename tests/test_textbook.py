"""Seven chains from the textbooks, each against its exact answer."""

import math

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pytest
from monte_carlo import assert_mean, assert_moments, assert_quantiles
from scipy import integrate, stats

import ppmh as pm

RUN = {"draws": 5000, "tune": 500, "thin": 10, "random_seed": 1}


def draws_of(result, name="x"):
    return result.posterior[name].values


def gamma_logp(x):
    return 2 * math.log(x) - 2 * x if x > 0 else -math.inf


def beta_binomial(**options):
    with pm.Model():
        theta = pm.Beta("theta", 1, 10)
        pm.Binomial("x", n=40, p=theta, observed=26)
        step = pm.MetropolisHastings([theta], proposal=pm.Beta.dist(2, 2))
        return pm.sample(**RUN | {"step": step} | options)


@pytest.fixture(scope="module")
def result():
    return beta_binomial()


def test_normal_by_a_uniform_walk():
    walk = pm.proposals.RandomWalk(pm.Uniform.dist(-4, 4))
    result = pm.mh_sample(lambda x: -x * x / 2, 1.0, proposal=walk, **RUN)
    assert draws_of(result).shape[1] == 5000
    assert_moments(draws_of(result), 0, 1)
    assert_quantiles(draws_of(result), stats.norm.ppf)
    # From a standard normal point, a step of length d is accepted with chance 2 Φ(-d / 2).
    rate, _ = integrate.quad(lambda d: 2 * stats.norm.cdf(-d / 2) / 4, 0, 4)
    assert_mean(result.sample_stats["accepted"].values, rate)


def test_bivariate_normal_by_a_gaussian_walk():
    precision = np.linalg.inv([[1, 0.8], [0.8, 1]])
    walk = pm.proposals.RandomWalk(scale=1.0)
    x = draws_of(pm.mh_sample(lambda x: -x @ precision @ x / 2, [1.0, 1.0], proposal=walk, **RUN))
    assert_moments(x, [0, 0], [1, 1])
    assert_mean(x[..., 0] * x[..., 1], 0.8)


def test_gamma_by_a_log_normal_proposal():
    def proposal(x):
        return pm.LogNormal.dist(pm.math.log(x), 2)

    x = draws_of(pm.mh_sample(gamma_logp, 1.5, proposal=proposal, **RUN))
    assert_moments(x, 1.5, 0.75)
    assert_quantiles(x, stats.gamma(3, scale=0.5).ppf)


def test_gamma_is_wrong_without_its_hastings_term():
    uncorrected = pm.proposals.Custom(lambda rng, x: x * rng.lognormal(0, 2), symmetric=True)
    x = draws_of(pm.mh_sample(gamma_logp, 1.5, proposal=uncorrected, **RUN | {"thin": 2}))
    with pytest.raises(AssertionError, match=r"is not 1\.5"):
        assert_moments(x, 1.5, 0.75)
    assert_moments(x, 1.0, 0.5)  # the missing factor of x leaves Gamma(2, rate 2)


def test_beta_by_independent_uniform_candidates():
    def logp(x):
        return math.log(x) + 4 * math.log1p(-x) if 0 < x < 1 else -math.inf

    x = draws_of(pm.mh_sample(logp, 0.3, proposal=pm.Uniform.dist(0, 1), **RUN))
    assert_moments(x, 2 / 7, 10 / 392)
    assert_quantiles(x, stats.beta(2, 5).ppf)


def test_king_markov_visits_islands_in_proportion_to_their_population():
    def neighbour(rng, island):
        return (island + (0 if rng.random() < 0.5 else -2)) % 6 + 1

    coin = pm.proposals.Custom(neighbour, symmetric=True)
    x = draws_of(pm.mh_sample(math.log, 1, 10_000, proposal=coin, tune=100, random_seed=1))
    islands = np.arange(1, 7)
    assert x.dtype.kind == "i"
    assert set(np.unique(x)) == set(islands)
    assert_mean(x[..., None] == islands, islands / 21)


@pytest.mark.parametrize("scale", [1, 0.1, 100])
def test_normal_mean_by_walks_of_three_sizes(scale):
    with pm.Model():
        mu = pm.Normal("mu", 0, 1)
        pm.Normal("y", mu, 1, observed=10)
        step = pm.MetropolisHastings([mu], pm.proposals.RandomWalk(scale=scale))
        result = pm.sample(5000, tune=5000, thin=100, step=step, random_seed=1)
    assert_moments(draws_of(result, "mu"), 5, 0.5)
    rate = 2 / math.pi * math.atan(math.sqrt(2) / scale)
    assert_mean(result.sample_stats["accepted"].values, rate)


def test_beta_binomial_by_independent_beta_candidates(result):
    posterior = stats.beta(27, 24)
    assert_moments(draws_of(result, "theta"), posterior.mean(), posterior.var())
    assert_quantiles(draws_of(result, "theta"), posterior.ppf)


@pytest.mark.parametrize("options", [{}, {"step": None, "tune": None, "thin": 1}])
def test_cores_do_not_change_the_draws(options):
    one, two = (beta_binomial(draws=2000, chains=16, cores=n, **options) for n in (1, 2))
    np.testing.assert_array_equal(draws_of(one, "theta"), draws_of(two, "theta"))
    np.testing.assert_array_equal(one.sample_stats["lp"], two.sample_stats["lp"])
    assert len(np.unique(draws_of(one, "theta"), axis=0)) == 16


def test_arviz_diagnoses_a_result(result):
    mean = float(az.summary(result).loc["theta", "mean"])
    assert mean == pytest.approx(draws_of(result, "theta").mean(), abs=0.005)  # it is rounded
    assert float(az.ess(result)["theta"]) > 5000
    assert float(az.rhat(result)["theta"]) < 1.01


@pytest.mark.parametrize("plot", ["plot_trace", "plot_autocorr"])
def test_arviz_plots_a_result(result, plot):
    plt.close("all")
    getattr(az, plot)(result, backend="matplotlib")
    figure = plt.gcf()
    figure.canvas.draw()
    assert any(ax.has_data() for ax in figure.axes)
    plt.close("all")


def test_a_result_survives_netcdf(result, tmp_path):
    result.to_netcdf(str(tmp_path / "run.nc"))
    loaded = az.from_netcdf(str(tmp_path / "run.nc"))
    np.testing.assert_array_equal(draws_of(loaded, "theta"), draws_of(result, "theta"))
    for name in ("lp", "accepted"):
        np.testing.assert_array_equal(loaded.sample_stats[name], result.sample_stats[name])
    assert loaded.observed_data["x"].values.item() == 26


@pytest.mark.parametrize("option", ["draws", "thin", "chains"])
@pytest.mark.parametrize("value", [0, -1])
def test_counts_below_one_are_named(option, value):
    with pytest.raises(ValueError, match=f"`{option}` is {value}"):
        beta_binomial(**{option: value})
    with pytest.raises(ValueError, match=f"`{option}` is {value}"):
        pm.mh_sample(gamma_logp, 1.5, **{option: value})
