"""Faults that other samplers have had with Hastings terms, discrete moves and ordering."""

import numpy as np
import pytest
from monte_carlo import assert_mean, assert_moments
from scipy import stats

import ppmh as pm
from ppmh.distributions.transforms import ordered
from ppmh.proposals import Custom, RandomWalk


def draws_of(name, *args, **options):
    return pm.sample(*args, random_seed=1, **options).posterior[name].values


def multiply(rng, x):
    return x * np.exp(0.8 * rng.standard_normal())


def multiply_logq(to, given):
    return -np.log(to) - 0.5 * (np.log(to / given) / 0.8) ** 2


@pytest.mark.parametrize(
    ("proposal", "mean_and_variance"),
    [
        (lambda x: pm.LogNormal.dist(pm.math.log(x), 0.8), 3),
        (Custom(multiply, multiply_logq), 3),
        (Custom(multiply, symmetric=True), 2),  # a false declaration gives Gamma(2, 1)
    ],
)
def test_a_multiplicative_walk_gets_its_hastings_term(proposal, mean_and_variance):
    with pm.Model():
        step = pm.MetropolisHastings([pm.Gamma("x", 3, 1)], proposal)
        assert_moments(draws_of("x", 3000, step=step), mean_and_variance, mean_and_variance)


@pytest.mark.parametrize(
    "proposal",
    [
        pm.Normal.dist(1, 2),
        lambda x: pm.Normal.dist(1, 2),
        Custom(lambda rng, x: rng.normal(1, 2), lambda to, given: -((to - 1) ** 2) / 8),
    ],
)
def test_an_independence_proposal_is_corrected_in_the_right_direction(proposal):
    with pm.Model():
        step = pm.MetropolisHastings([pm.Normal("x", 0, 1)], proposal)
        assert_moments(draws_of("x", 2000, step=step), 0, 1)


def test_fair_coins_do_not_flip_in_lockstep():
    with pm.Model():
        pm.Deterministic("heads", sum(pm.Bernoulli(name, 0.5, initval=0) for name in "abc"))
        heads = draws_of("heads", 2000)
    for chain in heads:
        assert_mean(chain[None, :, None] == np.arange(4), stats.binom.pmf(range(4), 3, 0.5))


@pytest.mark.parametrize("lower", [7, -8, 10**12])
def test_two_values_that_do_not_start_at_zero(lower):
    with pm.Model():
        pm.DiscreteUniform("k", lower, lower + 1)
        k = draws_of("k")
    assert set(np.unique(k)) == {lower, lower + 1}
    assert_mean(k == lower, 0.5)


def test_every_element_of_a_long_categorical_vector_moves():
    with pm.Model():
        pm.Categorical("z", [0.2, 0.3, 0.5], shape=200)
        z = draws_of("z")
    assert set(np.unique(z)) == {0, 1, 2}
    assert (np.diff(z, axis=1) != 0).mean(axis=1).min() > 0.3
    assert_moments(z, 1.3, 0.61)


@pytest.mark.parametrize("proposal", [None, RandomWalk(scale=1.0)])
def test_ordering_keeps_the_interval(proposal):
    def inside_only(x):
        if not ((x > 2) & (x < 6)).all():
            raise ValueError(f"{x} is outside (2, 6)")
        return 0.0

    with pm.Model():
        x = pm.Uniform("x", 2, 6, shape=3, transform=ordered)
        pm.Potential("box", pm.BlackBox(inside_only, x))
        x = draws_of("x", 5000, step=pm.MetropolisHastings([x], proposal))
    assert (np.diff(x) > 0).all()
    assert_moments(x, [3, 4, 5], [0.6, 0.8, 0.6])


@pytest.mark.parametrize(
    ("declare", "upper", "mean"),
    [
        (lambda: pm.Beta("x", 0.02, 0.02), 1, 0.5),
        (lambda: pm.Gamma("x", 0.005, 1), np.inf, None),
        (lambda: pm.Dirichlet("x", [0.02, 0.06]), 1, [0.25, 0.75]),
    ],
)
def test_a_value_that_rounds_onto_its_bound_reaches_a_black_box_inside(declare, upper, mean):
    seen = []

    def record(x):
        seen.append(x)
        return np.zeros(len(x))

    with pm.Model():
        pm.Potential("box", pm.BlackBox(record, declare(), vectorized=True))
        x = draws_of("x", 3000, compute_convergence_checks=False)
    seen = np.concatenate(seen)
    assert seen.min() > 0 and seen.max() < upper
    assert seen.min() < 1e-300 or seen.max() > upper - 1e-15
    if mean is not None:  # such points hold much of the mass, so they must not be rejected
        assert_mean(x, mean)
