"""The default proposal on posteriors that break simple samplers. Every answer is exact."""

import re
import warnings

import arviz as az
import numpy as np
import pytest
from monte_carlo import assert_mean, assert_moments, assert_quantiles
from scipy import stats

import ppmh as pm

TAILS = (0.005, 0.05, 0.5, 0.95, 0.995)


def fit(draws=2000, **options):
    options = {"random_seed": 1, "compute_convergence_checks": False} | options
    return pm.sample(draws, progressbar=False, **options).posterior


def assert_mixes(posterior, *names, share=0.2):
    for name in names:
        draws = posterior[name]
        assert az.ess(draws.to_dataset())[name].min() > share * draws.shape[0] * draws.shape[1]


def test_neals_funnel_has_both_tails_of_its_scale():
    with pm.Model():
        v = pm.Normal("v", 0, 3)
        pm.Normal("x", 0, pm.math.exp(v / 2), shape=9)
        posterior = fit(4000)
    assert_quantiles(posterior["v"], stats.norm(0, 3).ppf, TAILS)
    assert_moments(posterior["x"] / np.exp(posterior["v"] / 2), 0, 1)


def scale_quantiles(log_likelihood, prior, top=None):
    """Return the posterior quantile function of one scale parameter, by quadrature."""
    grid = np.linspace(1e-4, top or prior.ppf(1 - 1e-9), 3000)
    log_density = np.array([log_likelihood(scale) for scale in grid]) + prior.logpdf(grid)
    weights = np.exp(log_density - log_density.max())
    cdf = (np.cumsum(weights) - weights / 2) / weights.sum()
    return lambda level: np.interp(level, cdf, grid)


def marginal(y, cov):
    root = np.linalg.cholesky(cov)
    return -0.5 * np.sum(np.linalg.solve(root, y) ** 2) - np.log(np.diag(root)).sum()


@pytest.mark.parametrize("centred", [True, False])
@pytest.mark.parametrize(
    "noise", [3.0, 0.001, np.geomspace(0.001, 10, 12)], ids=["weak", "strong", "mixed"]
)
def test_groups_mix_in_either_form_whatever_the_data(centred, noise):
    noise, rng = noise * np.ones(12), np.random.default_rng(2)
    y = rng.normal(size=12) + noise * rng.normal(size=12)
    with pm.Model():
        mu, tau = pm.Normal("mu", 0, 2), pm.HalfNormal("tau", 2)
        if centred:
            theta = pm.Normal("theta", mu, tau, shape=12)
        else:
            theta = pm.Deterministic("theta", mu + tau * pm.Normal("raw", 0, 1, shape=12))
        pm.Normal("y", theta, noise, observed=y)
        posterior = fit()
    exact = scale_quantiles(
        lambda s: marginal(y, 4 + np.diag(s**2 + noise**2)), stats.halfnorm(0, 2)
    )
    assert_quantiles(posterior["tau"], exact)
    assert_mixes(posterior, "tau", "mu", "theta")


TIMES = np.arange(20)
SMOOTH = np.exp(-((TIMES[:, None] - TIMES) ** 2) / 30) + 1e-6 * np.eye(20)
WALK = 1.0 + np.minimum(TIMES[:, None], TIMES)
DECAY = 0.8 ** np.abs(TIMES[:, None] - TIMES) * (1 - 0.64**WALK) / 0.36
LATENT = {
    "MvNormal": (SMOOTH, lambda s: pm.MvNormal("f", 0, cov=s**2 * SMOOTH)),
    "precision": (WALK, lambda s: pm.MvNormal("f", 0, tau=np.linalg.inv(WALK) / s**2)),
    "factor": (SMOOTH, lambda s: pm.math.cholesky(s**2 * SMOOTH) @ pm.Normal("f", shape=20)),
    "walk": (
        WALK,
        lambda s: pm.GaussianRandomWalk("f", 0, s, init_dist=pm.Normal.dist(0, s), shape=20),
    ),
    "known factor": (SMOOTH, lambda s: s * (np.linalg.cholesky(SMOOTH) @ pm.Normal("f", shape=20))),
    "ridge": (WALK, lambda s: np.linalg.cholesky(WALK) @ pm.Normal("f", 0, s, shape=20)),
    "steps": (WALK, lambda s: pm.math.cumsum(s * pm.Normal("f", shape=20))),
    "AR": (DECAY, lambda s: pm.AR("f", 0.8, s, init_dist=pm.Normal.dist(0, s), shape=20)),
}


@pytest.mark.parametrize("noise", [2.0, 0.02])
@pytest.mark.parametrize("form", LATENT)
def test_latent_gaussian_vectors_mix_whatever_the_data(form, noise):
    (cov, declare), rng = LATENT[form], np.random.default_rng(3)
    y = np.linalg.cholesky(0.25 * cov + noise**2 * np.eye(20)) @ rng.normal(size=20)
    with pm.Model():
        pm.Normal("y", declare(pm.HalfNormal("scale", 1)), noise, observed=y)
        posterior = fit(1000)
    exact = scale_quantiles(
        lambda s: marginal(y, s**2 * cov + noise**2 * np.eye(20)), stats.halfnorm()
    )
    assert_quantiles(posterior["scale"], exact)
    assert_mixes(posterior, "scale", "f")


def test_a_banana_given_only_as_a_density():
    with pm.Model():
        x = pm.Flat("x", shape=2)
        pm.Potential("bend", -0.5 * (x[0] ** 2 / 100 + (x[1] - 0.03 * (x[0] ** 2 - 100)) ** 2))
        x = fit(5000)["x"].values
    assert_quantiles(x[..., 0], stats.norm(0, 10).ppf, TAILS)
    assert_moments(x[..., 1] - 0.03 * (x[..., 0] ** 2 - 100), 0, 1)


@pytest.mark.parametrize("shape", [(), (10,), (60,)])
def test_cauchy_tails_are_not_cut_short(shape):
    with pm.Model():
        pm.Cauchy("x", 3, 2, shape=shape)
        posterior = fit(4000)
    assert_quantiles(
        posterior["x"].values.reshape(4, 4000, -1)[..., :10], stats.cauchy(3, 2).ppf, TAILS
    )
    assert_mixes(posterior, "x", share=0.1)


def test_a_posterior_against_its_bound():
    with pm.Model():
        pm.Binomial("y", 1000, pm.Beta("p", 0.5, 0.5), observed=0)
        assert_quantiles(fit(4000)["p"], stats.beta(0.5, 1000.5).ppf, TAILS)


def test_walls_that_only_a_potential_knows():
    with pm.Model():
        x = pm.Flat("x", shape=2)
        pm.Potential("box", pm.math.switch((abs(x) < [1, 100]).all(), 0, -np.inf))
        x = fit()["x"]
    assert_quantiles(x, stats.uniform([-1, -100], [2, 200]).ppf)


@pytest.mark.parametrize("chains", [1, 4])
@pytest.mark.parametrize("start", [None, 1e3])
def test_scales_from_a_billionth_to_a_billion(chains, start):
    scales = np.geomspace(1e-9, 1e9, 7)
    with pm.Model():
        x = pm.Flat("x", shape=7)
        pm.Normal("y", x, scales, observed=5 * scales)
        posterior = fit(chains=chains, initvals=start and {"x": np.full(7, start)})
    assert_moments(posterior["x"] / scales, 5, 1)


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
def test_a_regression_in_any_unit_from_the_default_start(unit):
    rng = np.random.default_rng(4)
    design = np.column_stack([np.ones(200), 2000 + rng.normal(size=200)])
    y = design @ [3.0, 0.5] + rng.normal(size=200)
    with pm.Model():
        sigma = pm.HalfFlat("sigma")
        pm.Normal("y", design @ pm.Flat("beta", shape=2), sigma, observed=unit * y)
        posterior = fit()
    best, (squares,), *_ = np.linalg.lstsq(design, y)
    assert_mean(posterior["beta"] / unit, best)
    assert_quantiles(
        (posterior["sigma"] / unit) ** 2, stats.invgamma(197 / 2, scale=squares / 2).ppf
    )
    assert_mixes(posterior, "beta", "sigma")


def two_modes(weight):
    with pm.Model() as model:
        modes = pm.NormalMixture.dist([weight, 1 - weight], [-30, 30], [0.01, 1])
        pm.Potential("modes", pm.logp(modes, pm.Flat("x")))
    return {"model": model, "initvals": [{"x": x} for x in (-30.0, 30.0, 30.0, 30.0)]}


@pytest.mark.parametrize("weight", [0.5, 1e-6])
def test_a_chain_in_another_mode_is_kept_and_reported(weight):
    with warnings.catch_warnings(record=True, action="always") as caught:
        x = fit(**two_modes(weight), compute_convergence_checks=True, mode_search=False)["x"].values
    assert any(re.search("disagree.*`temperatures`", str(each.message)) for each in caught)
    assert_moments(x[:1], -30, 0.01**2)
    assert_moments(x[1:], 30, 1)


def test_a_chain_leaves_a_trap_that_has_no_probability():
    assert_moments(fit(**two_modes(1e-60))["x"], 30, 1)


def test_many_dimensions_with_a_few_strong_correlations():
    size = 600
    with pm.Model():
        x = pm.Normal("x", 0, 1, shape=size)
        pm.Normal("total", x.sum(), 0.1, observed=60.0)
        posterior = fit(500)
    assert_moments(
        posterior["x"].values.sum(-1), 60 * size / (size + 0.01), 0.01 * size / (size + 0.01)
    )
    assert_moments(posterior["x"][..., :5], 0.1, 1 - 1 / size)


def test_a_bound_that_is_another_unknown():
    with pm.Model():
        pm.Uniform("x", 0, pm.Gamma("top", 2, 1))
        posterior = fit()
    assert_quantiles(posterior["x"], stats.expon.ppf)
    assert_quantiles(posterior["top"], stats.gamma(2).ppf)


@pytest.mark.parametrize("tune", [1, 10, 100, 1000])
def test_a_fixed_tune_is_spent_exactly(tune):
    with pm.Model():
        pm.Gamma("x", 3, 2)
        posterior = fit(tune=tune)
    assert posterior.attrs["tuning_steps"] == tune
    assert_moments(posterior["x"], 1.5, 0.75)


@pytest.mark.parametrize("start", [(30.0, 28.0, 0.999), (1.5, -0.8, 0.999), (6.0, 4.0, 0.99)])
def test_a_chain_far_along_a_curved_ridge_rejoins_the_rest(start):
    ages = np.linspace(1, 30, 27)
    lengths = 2.6 - 0.87**ages + np.random.default_rng(6).normal(0, 0.08, 27)
    with pm.Model():
        top, gap = pm.Normal("top", 0, 1000), pm.Normal("gap", 0, 1000)
        growth = top - gap * pm.Uniform("rate", 0.5, 1) ** ages
        pm.Normal("length", growth, pm.HalfNormal("sigma", 1), observed=lengths)
        far = dict(zip(["top", "gap", "rate"], start, strict=True))
        posterior = fit(initvals=[far, *[{"top": 2.6, "gap": 1.0, "rate": 0.87}] * 3])
    assert_mixes(posterior, "top", "rate")


@pytest.mark.parametrize("form", ["walk", "ridge", "MvNormal"])
def test_noise_that_may_be_far_smaller_than_the_latent_values(form):
    cov, declare = LATENT[form]
    y = np.linalg.cholesky(cov + 0.01 * np.eye(20)) @ np.random.default_rng(7).normal(size=20)
    with pm.Model():
        latent = declare(pm.LogNormal("scale", 0, 1e-4))
        pm.Normal("y", latent, pm.HalfNormal("noise", 1), observed=y)
        posterior = fit(1000)
    exact = scale_quantiles(lambda s: marginal(y, cov + s**2 * np.eye(20)), stats.halfnorm())
    assert_quantiles(posterior["noise"], exact)
    assert_mixes(posterior, "noise", "f")


def test_coupled_weights_whose_scales_span_many_orders():
    x, frequencies = np.linspace(-1, 1, 100), np.pi * np.arange(1, 31) / 3
    basis = np.sin(frequencies * (x[:, None] + 1.5))
    y = np.sin(5 * x) + np.random.default_rng(6).normal(0, 0.3, 100)
    with pm.Model() as model:
        length = pm.InverseGamma("length", 4, 1)
        weights = pm.math.exp(-0.25 * (length * frequencies) ** 2) * pm.Normal("raw", shape=30)
        pm.Normal("y", basis @ weights, 0.3, observed=y)

    def evidence(length):
        return marginal(
            y, basis * np.exp(-0.5 * (length * frequencies) ** 2) @ basis.T + 0.09 * np.eye(100)
        )

    exact = scale_quantiles(evidence, stats.invgamma(4), top=1.0)
    for seed in range(4):
        assert_quantiles(fit(1000, model=model, random_seed=seed)["length"], exact)


def test_lifetimes_on_a_covariate_in_raw_units_converge_on_every_seed():
    """Some chains start where the log-density is below -1e100."""
    rng = np.random.default_rng(11)
    dose = rng.uniform(50, 120, 150)
    hours = np.exp(8 - 0.03 * dose) * rng.weibull(2.5, 150)
    with pm.Model():
        scale = pm.math.exp(pm.Normal("level", 0, 10) + pm.Normal("slope", 0, 1) * dose)
        pm.Weibull("hours", pm.HalfNormal("shape", 5), scale, observed=hours)
        for seed in range(10):
            assert_mixes(fit(500, random_seed=seed), "level", "slope", "shape")
