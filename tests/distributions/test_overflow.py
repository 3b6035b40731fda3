"""Overflow in a built-in density is no fault of the model's, but a NaN parameter is."""

import warnings

import numpy as np
import pytest

import ppmh as pm

Y, COUNTS = np.array([0.2, 0.7, 0.9]), np.array([0, 1, 4])
FAMILIES = {
    "Weibull": lambda a, b: pm.Weibull("y", a, b, observed=Y),
    "Gamma": lambda a, b: pm.Gamma("y", mu=a, sigma=b, observed=Y),
    "Beta": lambda a, b: pm.Beta("y", a, b, observed=Y),
    "StudentT": lambda a, b: pm.StudentT("y", a, lam=b, observed=Y),
    "NegativeBinomial": lambda a, b: pm.NegativeBinomial("y", a, b, observed=COUNTS),
    "Censored": lambda a, b: pm.Censored("y", pm.Weibull.dist(a, b), None, 0.9, observed=Y),
    "Potential": lambda a, b: pm.Potential("y", pm.logp(pm.Weibull.dist(a, b), Y).sum()),
    "weighted Potential": lambda a, b: pm.Potential(
        "y", COUNTS * np.where(Y < 0.9, pm.logp(d := pm.Weibull.dist(a, b), Y), pm.logccdf(d, Y))
    ),
    "CustomDist": lambda a, b: pm.CustomDist(
        "y", a, b, dist=lambda a, b, _: pm.Weibull.dist(a, b), observed=Y
    ),
}


def nan_warnings(scale):
    step = pm.MetropolisHastings(proposal=pm.proposals.RandomWalk(scale=scale))
    with warnings.catch_warnings(record=True, action="always") as caught:
        pm.sample(300, tune=0, step=step, random_seed=1, compute_convergence_checks=False)
    return [str(w.message) for w in caught if "NaN" in str(w.message)]


@pytest.mark.parametrize("declare", FAMILIES.values(), ids=FAMILIES)
def test_parameters_that_overflow_or_underflow_give_no_warning(declare):
    with pm.Model():
        a, b = (pm.math.exp(pm.Normal(name)) ** 1.5 for name in "ab")
        declare(a, b)
        assert nan_warnings(700) == []


@pytest.mark.parametrize(
    "declare",
    [
        lambda x: pm.Weibull("y", 2, pm.math.exp(pm.math.log(x) * 0.3), observed=Y),
        lambda x: pm.Censored("y", pm.Normal.dist(x**1.5), None, 0.9, observed=Y),
        lambda x: pm.Normal("y", pm.math.sqrt(x) * np.arange(500) / 500, observed=np.ones(500)),
        lambda x: pm.CustomDist("y", x, logp=lambda y, x: pm.math.log(x * y) - x, observed=Y),
        lambda x: pm.Potential("y", pm.logp(pm.Normal.dist(x**1.5, np.exp(x)), Y)),
    ],
    ids=["scale", "component", "rows that are summed away", "own density", "potential"],
)
def test_a_nan_of_the_users_is_reported(declare):
    with pm.Model():
        declare(pm.Normal("x", 1, initval=1.0))
        (message,) = nan_warnings(2)
    assert "first at x = -" in message
