"""One short use of each part that leans on the processor, the system or a library's version."""

import arviz as az
import numpy as np
import pytest
from monte_carlo import assert_mean, assert_moments
from scipy import special

import ppmh as pm
from ppmh.compiler import Function
from ppmh.graph import placeholder

pytestmark = pytest.mark.portable
QUIET = {"random_seed": 1, "quiet": True}


def test_machine_code_computes_as_numpy_does():
    x, points = placeholder("x"), np.r_[np.geomspace(1e-8, 500, 37), 0, np.inf, np.nan]
    names = ["exp", "log", "log1p", "expm1", "tanh", "sqrt", "cos"]
    outputs = [getattr(pm.math, name)(x) for name in [*names, "erf", "gammaln"]]
    references = [*(getattr(np, name) for name in names), special.erf, special.gammaln]
    for found, reference in zip(Function([x], outputs)(points), references, strict=True):
        with np.errstate(all="ignore"):
            np.testing.assert_allclose(found, reference(points), rtol=1e-12)


def test_a_regression_is_fitted_predicted_and_saved(tmp_path):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(40, 3)), rng.normal(size=40)
    with pm.Model(coords={"term": ["a", "b", "é"]}):
        pm.Normal("y", x @ pm.Normal("b", dims="term"), 1, observed=y)
        pm.Bernoulli("k", 0.3)
        result = pm.sample(**QUIET)
        predicted = pm.sample_posterior_predictive(result, random_seed=1, progressbar=False)
    result.to_netcdf(str(tmp_path / "fit.nc"))
    loaded = az.from_netcdf(str(tmp_path / "fit.nc"))
    cov = np.linalg.inv(x.T @ x + np.eye(3))
    assert_moments(loaded.posterior["b"], cov @ x.T @ y, np.diag(cov))
    assert_mean(loaded.posterior["k"], 0.3)
    assert_mean(predicted.posterior_predictive["y"][..., :2], x[:2] @ cov @ x.T @ y)
    assert "b[é]" in az.summary(loaded).index


def test_a_black_box_is_fitted_and_exported(tmp_path):
    result = pm.mh_sample(lambda x: -2 * (x - 3) ** 2, 1.0, 500, cores=1, **QUIET)
    assert_moments(result.posterior["x"], 3, 0.25)
    for _ in range(2):  # the second export replaces a file
        pm.to_csv(result, tmp_path / "draws.csv")
    table = np.genfromtxt(tmp_path / "draws.csv", delimiter=",", names=True)
    np.testing.assert_array_equal(table["x"], np.ravel(result.posterior["x"]))


def test_a_finite_chain_has_its_period():
    chain = pm.markov.MarkovChain(np.roll(np.eye(3), 1, axis=1))
    assert chain.period() == 3
