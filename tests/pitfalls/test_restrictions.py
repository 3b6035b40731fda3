"""A transform restricts a variable's own values, whatever its support."""

import numpy as np
import pytest
from monte_carlo import assert_mean

import ppmh as pm
from ppmh.distributions import transforms as t

BELOW_2 = 1 - 2 / np.expm1(2)  # the mean of Exponential(1) below 2
SHARES = np.array([2, 5, 11]) / 18  # the ordered pieces of a stick that is broken twice
LARGEST_OF_3 = 1.5 / np.sqrt(np.pi)

CASES = {
    "bounds by element": (
        lambda: pm.Uniform("x", 0, [10, 1], transform=t.ordered),
        np.array([1, 2]) / 3,
    ),
    "descending, with bounds that already order them": (
        lambda: pm.Uniform("x", [30, 10, 0], [31, 15, 2], transform=t.Ordered(ascending=False)),
        np.array([30.5, 12.5, 1]),
    ),
    "angles": (
        lambda: pm.VonMises("x", 0, 1e-9, shape=2, transform=t.ordered),
        np.array([-1, 1]) * np.pi / 3,
    ),
    "probabilities": (lambda: pm.Dirichlet("x", np.ones(3), transform=t.ordered), SHARES),
    "descending probabilities": (
        lambda: pm.Dirichlet(
            "x", [1, 1, 1], transform=t.Chain([t.simplex, t.Ordered(False, False)])
        ),
        SHARES[::-1],
    ),
    "a sum of zero": (
        lambda: pm.ZeroSumNormal("x", shape=3, transform=t.ordered),
        np.array([-1, 0, 1]) * LARGEST_OF_3,
    ),
    "a chain that repeats the support's": (
        lambda: pm.Exponential("x", 1, shape=2, transform=t.Chain([t.log, t.ordered])),
        np.array([0.5, 1.5]),
    ),
    "positive and descending": (
        lambda: pm.Laplace("x", 0, 1, shape=2, transform=t.Ordered(True, ascending=False)),
        np.array([1.5, 0.5]),
    ),
    "an interval": (lambda: pm.Exponential("x", 1, transform=t.Interval(-1, 2)), BELOW_2),
    "a circle": (lambda: pm.Uniform("x", 0, np.pi, transform=t.circular), np.pi / 2),
    "no transform": (lambda: pm.Dirichlet("x", [1, 3], transform=None), np.array([0.25, 0.75])),
}


@pytest.mark.parametrize("case", CASES)
def test_sampling_and_prior_draws_meet_the_restriction(case):
    declare, mean = CASES[case]
    with pm.Model():
        declare()
        assert_mean(pm.sample(3000, random_seed=1).posterior["x"], mean)
        assert_mean(pm.sample_prior_predictive(3000, random_seed=1).prior["x"], mean)


def test_a_simplex_on_a_bounded_family_sums_to_one():
    with pm.Model():
        pm.Beta("x", [1, 2, 3], 1, transform=t.simplex)
        assert_mean(pm.sample(random_seed=1).posterior["x"], np.array([1, 2, 3]) / 6)


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: pm.Poisson("x", 3, shape=2, transform=t.ordered), "'x' is discrete"),
        (lambda: pm.Normal("x", transform=t.ordered), r"does not fit 'x', of shape \(\)"),
        (lambda: pm.Dirichlet("x", [1, 1], transform=t.log), "'x'.*cannot keep the sum"),
        (lambda: pm.Binomial("x", pm.Uniform("n", 5, 9), 0.5), "'x' needs a whole.*'n' is cont"),
    ],
)
def test_what_cannot_hold_is_refused(declare, message):
    with pm.Model(), pytest.raises(ValueError, match=message):
        declare()


@pytest.mark.parametrize("option", [{"transform": t.log}, {"initval": 2.0}])
def test_options_of_an_observed_variable_are_not_dropped_in_silence(option):
    with pm.Model(), pytest.warns(UserWarning, match="'y' is observed, so .* no effect"):
        pm.Normal("y", observed=1.0, **option)


def test_long_ordered_vectors_with_equal_parameters_are_drawn():
    with pm.Model():
        pm.Uniform("x", np.zeros(20), np.ones(20), transform=t.ordered)
        drawn = pm.sample_prior_predictive(random_seed=1).prior["x"]
    assert_mean(drawn, np.arange(1, 21) / 21)
