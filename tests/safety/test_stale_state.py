"""A second run must see whatever changed since the first, however the model reads it."""

import copy

import numpy as np
import pytest
from monte_carlo import assert_moments
from scipy import stats

import ppmh as pm
from ppmh.distributions import Distribution, transforms
from ppmh.distributions.supports import REAL
from ppmh.engine.plan import plan_for

QUIET = {"random_seed": 1, "quiet": True}


def custom_density(now):
    pm.CustomDist("x", logp=lambda x: -0.5 * (x - now["centre"]) ** 2)


def custom_likelihood(now):
    pm.CustomDist("y", pm.Flat("x"), logp=lambda y, x: -0.5 * (x - now["centre"]) ** 2, observed=0)


def custom_component(now):
    part = pm.CustomDist.dist(logp=lambda x: -0.5 * (x - now["centre"]) ** 2)
    pm.Mixture("x", [0.5, 0.5], [part, part])


def own_family(now):
    class Shifted(Distribution):
        support = REAL

        def configure(self):
            pass

        def density(self, x):
            return -0.5 * (x - now["centre"]) ** 2

        def typical(self):
            return pm.math.as_node(0.0)

    Shifted("x")


@pytest.mark.parametrize(
    "declare", [custom_density, custom_component, custom_likelihood, own_family]
)
def test_a_users_density_is_traced_for_each_run(declare):
    now = {"centre": 0.0}
    with pm.Model():
        declare(now)
        pm.sample(10, compute_convergence_checks=False, **QUIET)
        now["centre"] = 7.0
        assert_moments(pm.sample(**QUIET).posterior["x"], 7, 1)


def test_inspection_traces_a_users_density_afresh():
    now = {"centre": 0.0}
    with pm.Model() as model:
        custom_density(now)
    assert model.compile_logp()({"x": 0.0}) == 0
    now["centre"] = 2.0
    assert model.compile_logp()({"x": 0.0}) == -2


def test_a_users_transform_is_traced_for_each_run():
    lowest = [0.0]

    class Above(transforms.Transform):
        def forward(self, value):
            return pm.math.log(value - lowest[0])

        def backward(self, free):
            return lowest[0] + pm.math.exp(free)

        def log_jacobian(self, free):
            return free

    with pm.Model():
        pm.Exponential("x", 1, default_transform=Above())
        pm.sample(10, compute_convergence_checks=False, **QUIET)
        lowest[0] = 3.0
        assert_moments(pm.sample(**QUIET).posterior["x"], 4, 1)


def test_a_scipy_proposal_that_was_edited_is_read_again():
    proposal = stats.uniform(loc=0, scale=1)
    with pm.Model():
        step = pm.MetropolisHastings([pm.Uniform("x", 0, 2, initval=0.5)], proposal)
        assert pm.sample(100, step=step, **QUIET).posterior["x"].max() < 1
        proposal.kwds["scale"] = 2
        assert_moments(pm.sample(step=step, **QUIET).posterior["x"], 1, 1 / 3)


def test_copies_that_share_data_both_follow_it():
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("x"), 2, observed=pm.Data("data", np.zeros(4)))
    twin = copy.copy(model)
    before = plan_for(twin, None, 4)
    assert plan_for(twin, None, 4) is before
    pm.set_data({"data": np.full(4, 5.0)}, model=model)
    result = pm.sample(model=twin, **QUIET)
    assert_moments(result.posterior["x"], twin["data"].get_value().mean(), 1)
