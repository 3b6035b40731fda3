"""The default crosses between the components of a continuous prior, however far apart."""

import itertools

import numpy as np
import pytest
from monte_carlo import assert_mean
from scipy import stats

import ppmh as pm

WEIGHTS = [0.3, 0.7]
PRIORS = {
    "uniform": lambda **shape: pm.Mixture("x", WEIGHTS, pm.Uniform.dist([1, 8], [2, 9]), **shape),
    "normal": lambda **shape: pm.NormalMixture("x", WEIGHTS, [-30, 30], [0.01, 1], **shape),
    "gamma": lambda **shape: pm.Mixture("x", WEIGHTS, pm.Gamma.dist(400, [400, 4]), **shape),
    "truncated": lambda **shape: pm.Truncated(
        "x", pm.NormalMixture.dist(WEIGHTS, [-30, 30], 1), -30, 30, **shape
    ),
    "vectors": lambda shape: pm.Mixture(
        "x", WEIGHTS, [pm.MvNormal.dist([mu], np.eye(1)) for mu in (-30, 30)], shape=(*shape, 1)
    ),
}


def fit(draws=1000):
    return pm.sample(draws, random_seed=1, progressbar=False).posterior


@pytest.mark.parametrize("where", ["scalar", "vector", "black box"])
@pytest.mark.parametrize("prior", PRIORS)
def test_chains_cross_the_gaps_in_a_prior(prior, where):
    with pm.Model():
        low = PRIORS[prior](shape=() if where == "scalar" else (2,)) < 5
        count = pm.BlackBox(np.sum, low) if where == "black box" else low
        pm.Potential("twice as likely", np.log(2) * count)
        assert_mean(fit(2000)["x"] < 5, 0.6 / 1.3)


def test_components_that_only_numpy_can_draw():
    with pm.Model():
        pm.Mixture("x", WEIGHTS, pm.VonMises.dist([-1.5, 1.5], 200))
        assert_mean(fit()["x"] < 0, 0.3)


def test_spike_and_slab_regression_matches_the_sum_over_its_models():
    rng = np.random.default_rng(3)
    design = rng.normal(size=(20, 3)) + rng.normal(size=(20, 1))
    y = design @ [0.7, 0.3, 0] + rng.normal(size=20)
    with pm.Model():
        beta = pm.NormalMixture("beta", [0.5, 0.5], 0, [0.001, 1], shape=3)
        pm.Normal("y", design @ beta, 1, observed=y)
        draws = fit(2000)["beta"]
    evidence, means = [], []
    for variances in itertools.product([1e-6, 1], repeat=3):
        cov = design * variances @ design.T + np.eye(20)
        evidence.append(stats.multivariate_normal(cov=cov).pdf(y))
        means.append(variances * (design.T @ np.linalg.solve(cov, y)))
    assert_mean(draws, np.average(means, 0, evidence))


def test_a_gap_in_mixed_data_is_imputed_from_every_component():
    with pm.Model():
        with pytest.warns(UserWarning, match="imputed"):
            weights = pm.Dirichlet("w", [1, 1])
            pm.NormalMixture("y", weights, [-30, 30], 1, observed=[-30, None, 31, 29])
        assert_mean(fit()["y_unobserved"] < 0, 2 / 5)


def test_an_ordered_pair_from_a_mixture():
    ordered = pm.distributions.transforms.ordered
    with pm.Model():
        pm.NormalMixture("x", WEIGHTS, [-30, 30], 1, shape=2, transform=ordered, initval=[29, 30])
        assert_mean(fit(2000)["x"] < 0, [1 - 0.7**2, 0.3**2])
