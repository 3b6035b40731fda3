"""Infinite mass at an end of a range warns, and a posterior that only lies far out does not."""

import re
import warnings

import numpy as np
import pytest

import ppmh as pm

log = pm.math.log
SPREAD = np.arange(8.0) - 3


def tilted(x, power, distance=lambda x: x):
    pm.Potential("tilt", power * log(distance(x)))


def above_an_unknown():
    lower = pm.Uniform("lower", 1, 2)
    tilted(pm.Uniform("s", lower, 5), -2, lambda s: s - lower)


IMPROPER = {
    "one observation": lambda: pm.Normal("y", 2, pm.Exponential("s", 1), observed=2),
    "vague prior": lambda: pm.Normal("y", 2, pm.Gamma("s", 0.001, 0.001), observed=[2] * 3),
    "precision": lambda: pm.Normal("y", 2, tau=pm.HalfCauchy("s", 1), observed=[2] * 6),
    "one group": lambda: pm.Laplace("y", 0, pm.HalfNormal("s", shape=2), observed=[[0, 1]] * 3),
    "unknown mean": lambda: pm.StudentT(
        "y", 3, mu=pm.Normal("m"), sigma=pm.Exponential("s", 1), observed=[0.3] * 8
    ),
    "zeros": lambda: pm.Normal("y", pm.Normal("m"), pm.HalfNormal("s"), observed=[0] * 5),
    "exact line": lambda: pm.Normal(
        "y", pm.Normal("a") + pm.Normal("b") * SPREAD, pm.HalfNormal("s"), observed=0.1 + SPREAD / 3
    ),
    "upper bound": lambda: tilted(pm.Beta("s", 1, 1), -2, lambda s: 1 - s),
    "lower bound": lambda: tilted(pm.Uniform("s", 2, 3), -1, lambda s: s - 2),
    "unknown bound": above_an_unknown,
    "simplex": lambda: tilted(pm.Dirichlet("s", np.ones(3))[0], -2),
    "black box": lambda: pm.Potential(
        "p", pm.BlackBox(lambda s: -3 * np.log(s), pm.HalfNormal("s"))
    ),
}
PROPER = {
    "small units": lambda: pm.Normal("y", 0, pm.HalfFlat("s"), observed=1e-30 * SPREAD),
    "tiny units": lambda: pm.Normal("y", 0, pm.HalfNormal("s", 1e-120), observed=1e-120 * SPREAD),
    "vague prior": lambda: pm.Poisson("y", pm.Gamma("s", 0.001, 0.001), observed=0),
    "precise data": lambda: pm.Normal("y", 1e9, pm.HalfNormal("s"), observed=1e9 + SPREAD / 1e4),
    "heavy tail": lambda: pm.Potential("p", -1 / (1 + pm.InverseGamma("s", 0.001, 0.001))),
    "both bounds": lambda: pm.Beta("s", 0.02, 0.02),
    "simplex": lambda: pm.Multinomial("y", 5, pm.Dirichlet("s", [0.01] * 3), observed=[5, 0, 0]),
}


def messages(declare):
    with pm.Model():
        declare()
        for seed in range(2):
            with warnings.catch_warnings(record=True, action="always") as caught:
                pm.sample(300, random_seed=seed, quiet=True, cores=1)
            yield " ".join(str(each.message) for each in caught)


@pytest.mark.parametrize("name", IMPROPER)
def test_an_improper_posterior_collapses(name):
    for text in list(messages(IMPROPER[name])):
        assert re.search(r"collapse at the end of a range: (.*, )?s to", text)


@pytest.mark.parametrize("name", PROPER)
def test_a_proper_posterior_is_not_called_improper(name):
    for text in list(messages(PROPER[name])):
        assert "improper" not in text
