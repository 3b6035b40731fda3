"""The default moves for discrete unknowns, against exact answers."""

import itertools

import numpy as np
import pytest
from monte_carlo import assert_mean, assert_moments
from scipy import special, stats

import ppmh as pm
from ppmh.engine.plan import plan_for


def fit(draws=2000):
    options = {"random_seed": 1, "compute_convergence_checks": False, "progressbar": False}
    return pm.sample(draws, **options).posterior


def test_a_chain_of_spins_moves_in_two_passes():
    field = np.linspace(-1, 1, 8)

    def energy(z):
        return 1.2 * (z[1:] == z[:-1]) + field[1:] * z[1:]

    with pm.Model() as model:
        pm.Potential("links", energy(pm.Bernoulli("z", 0.5, shape=8)))
        z = fit()["z"].values
    states = np.array(list(itertools.product([0, 1], repeat=8)))
    weights = special.softmax([energy(state).sum() for state in states])
    assert (
        plan_for(model, pm.MetropolisHastings(proposal=pm.proposals.Gibbs()), 4)
        .kernel.proposals[0]
        .passes
        == 2
    )
    assert_mean(z, weights @ states)
    assert_mean(z[..., 1:] * z[..., :-1], weights @ (states[:, 1:] * states[:, :-1]))


def test_labels_of_a_mixture_move_in_one_pass():
    y, means = np.linspace(-2, 2, 9), np.array([-1.0, 0.0, 2.0])
    with pm.Model() as model:
        z = pm.Categorical("z", [0.2, 0.5, 0.3], shape=9)
        pm.Normal("y", pm.math.take(means, z), 1, observed=y)
        z = fit()["z"]
    weights = [0.2, 0.5, 0.3] * stats.norm.pdf(y[:, None], means)
    assert plan_for(model, None, 4).kernel.proposals[0].passes == 1
    assert_mean(z, weights @ [0, 1, 2] / weights.sum(axis=1))


def test_variable_selection_finds_the_exact_inclusion_chances():
    rng = np.random.default_rng(5)
    design = rng.normal(size=(40, 3)) + rng.normal(size=(40, 1))
    y = design @ [0.5, 0.25, 0.0] + rng.normal(size=40)
    with pm.Model():
        beta = pm.Bernoulli("used", 0.5, shape=3) * pm.Normal("size", 0, 1, shape=3)
        pm.Normal("y", design @ beta, 1, observed=y)
        used = fit()["used"]
    states = np.array(list(itertools.product([0, 1], repeat=3)))
    covariances = [np.eye(40) + (design * state) @ design.T for state in states]
    weights = special.softmax([stats.multivariate_normal(cov=c).logpdf(y) for c in covariances])
    assert_mean(used[..., 1:], (weights @ states)[1:])


@pytest.mark.parametrize("mean", [0.3, 1e6, [2.0, 500.0, 1e9]])
def test_counts_of_any_size(mean):
    with pm.Model():
        pm.Poisson("n", mean)
        assert_moments(fit()["n"], np.array(mean), np.array(mean))


def test_an_unknown_count_beside_a_continuous_rate():
    with pm.Model():
        n = pm.Poisson("n", pm.Gamma("rate", 20, 1))
        pm.Binomial("seen", n, 0.5, observed=12)
        posterior = fit()
    assert_mean(posterior["rate"], 32 / 1.5)
    assert_mean(posterior["n"], 12 + 16 / 1.5)


def test_counts_with_a_fixed_total():
    chances = np.array([0.1, 0.3, 0.6])
    with pm.Model():
        pm.Multinomial("counts", 50, chances, shape=(2, 3))
        counts = fit()["counts"]
    assert (counts.values.sum(-1) == 50).all()
    assert_moments(counts, 50 * chances, 50 * chances * (1 - chances))


@pytest.mark.parametrize("where", ["scalar", "vector", "black box"])
@pytest.mark.parametrize(
    "prior",
    [
        lambda **shape: pm.ZeroInflatedPoisson("k", 0.7, 400, **shape),
        lambda **shape: pm.Mixture("k", [0.3, 0.7], pm.Poisson.dist([5, 395]), **shape),
        lambda **shape: pm.Categorical("k", [0.3, 0.7] @ np.eye(401)[[0, 400]], **shape),
    ],
    ids=["zero-inflated", "mixture", "categorical"],
)
def test_chains_cross_the_gaps_in_a_prior(prior, where):
    with pm.Model():
        low = prior(shape=() if where == "scalar" else 2) < 200
        count = pm.BlackBox(np.sum, low) if where == "black box" else low
        pm.Potential("twice as likely", np.log(2) * count)
        assert_mean(fit(1000)["k"] < 200, 0.6 / 1.3)


def test_a_zero_inflated_gap_is_imputed_under_unknown_parameters():
    with pm.Model():
        with pytest.warns(UserWarning, match="imputed"):
            pm.ZeroInflatedPoisson("y", pm.Beta("psi", 1, 1), 400, observed=[0, None, 410, 390])
        assert_mean(fit()["y_unobserved"] == 0, 2 / 5)
