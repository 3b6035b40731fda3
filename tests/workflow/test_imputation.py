"""Missing observations."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from monte_carlo import assert_mean, assert_moments
from numpy.testing import assert_array_equal

import ppmh as pm
from ppmh.graph import toposort
from ppmh.target.build import build_target

pytestmark = pytest.mark.filterwarnings("ignore::ppmh.ImputationWarning")

GAPPY = {
    "array": lambda: np.array([1, np.nan, 3]),
    "masked": lambda: np.ma.masked_equal([1, -999, 3], -999),
    "data": lambda: pm.Data("data", [1, np.nan, 3]),
    "pandas": lambda: pd.Series([1, None, 3], dtype="Int64"),
    "polars": lambda: pm.Data("data", pl.Series([1, None, 3])),
}


@pytest.mark.parametrize("container", GAPPY)
def test_gaps_are_imputed_in_every_container(container):
    with pm.Model():
        with pytest.warns(pm.ImputationWarning, match="'y' lacks 1 of 3"):
            pm.Normal("y", pm.Normal("m"), 1, observed=GAPPY[container](), dims="row")
        result = pm.sample(random_seed=1)
    assert_moments(result.posterior["m"], 4 / 3, 1 / 3)
    assert_moments(result.posterior["y_unobserved"], 4 / 3, 4 / 3)
    assert_array_equal(result.posterior["y"].sel(row=1), result.posterior["y_unobserved"][..., 0])
    assert (result.posterior["y"].sel(row=[0, 2]).values == [1, 3]).all()
    assert_array_equal(result.observed_data["y_observed"], [1, 3])


def test_counts_are_imputed_with_their_own_parameters():
    exposure = np.array([[1.0], [3.0]]) * [1, 2]
    with pm.Model():
        pm.Poisson("y", pm.Gamma("r", 2, 1) * exposure, observed=[[1, np.nan], [np.nan, 7]])
        posterior = pm.sample(random_seed=1).posterior
    assert posterior["y"].dtype.kind == "i"
    assert_moments(posterior["r"], 10 / 8, 10 / 64)
    assert_mean(posterior["y_unobserved"], np.array([2, 3]) * 10 / 8)


def test_part_of_a_vector_is_imputed_from_the_rest():
    with pm.Model():
        pm.MvNormal("y", [0, 0], [[1, 0.8], [0.8, 1]], observed=[[2, np.nan], [np.nan, np.nan]])
        gaps = pm.sample(random_seed=1).posterior["y_unobserved"]
        with pytest.raises(ValueError, match="'p' is missing part of one Dirichlet"):
            pm.Dirichlet("p", [1, 1, 1], observed=[0.2, np.nan, np.nan])
    assert_moments(gaps, np.array([1.6, 0, 0]), np.array([0.36, 1, 1]))


def test_gaps_in_a_mixed_vector_cross_between_components():
    with pm.Model():
        far = pm.Normal("far", 20, 1)
        parts = [pm.MvNormal.dist([mu, far * mu, far * mu], np.eye(3)) for mu in (-1, 1)]
        data = [[0.5, np.nan, np.nan], [np.nan] * 3, [-1, np.nan, np.nan]]
        pm.Mixture("y", [0.5, 0.5], parts, observed=data)
        posterior = pm.sample(random_seed=1).posterior
    assert_mean(posterior["y"][..., 2] > 0, (1 + np.tanh([0.5, 0, -1])) / 2)
    assert_moments(posterior["far"], 20, 1)


def test_an_imputed_predictor_learns_from_the_response_through_a_black_box():
    with pm.Model():
        x = pm.Normal("x", observed=[0.5, np.nan])
        pm.Normal("y", pm.BlackBox(np.negative, x, shape=2), observed=[0, 3])
        assert_moments(pm.sample(random_seed=1).posterior["x_unobserved"], -1.5, 0.5)


def test_gaps_come_and_go_with_the_data():
    with pm.Model() as model:
        total = pm.Deterministic("total", pm.Normal("y", 5, observed=pm.Data("data", [1, 2])).sum())
        for data, free, observed in [
            ([np.nan, 1, np.nan], ["y_unobserved"], ["y_observed"]),
            ([np.nan, np.nan], ["y_unobserved"], []),
            ([1, 2, 3], [], ["y"]),
        ]:
            pm.set_data({"data": data})
            assert [x.name for x in model.free_RVs] == free
            assert [x.name for x in model.observed_RVs] == observed
            if free:
                posterior = pm.sample(random_seed=1).posterior
                assert_moments(posterior["total"], 10 + np.nansum(data), 2)
    assert model.deterministics == [total]


def test_a_missing_scalar():
    with pm.Model():
        pm.Exponential("y", 2, observed=np.nan)
        assert_moments(pm.sample(random_seed=1).posterior["y"], 0.5, 0.25)
        assert pm.sample_prior_predictive(3).prior["y"].shape == (1, 3)


def test_prediction_on_new_rows_ignores_the_old_gaps():
    with pm.Model():
        pm.Normal("y", pm.Normal("b") * pm.Data("x", [1, 1, 1]), observed=[1, np.nan, 3])
        result = pm.compute_log_likelihood(pm.sample(random_seed=1))
        assert result.log_likelihood["y"].shape == (4, 1000, 2)
        for x in (np.array([3, 6, 9]), np.array([2, 3])):
            pm.set_data({"x": x})
            new = pm.sample_posterior_predictive(result, predictions=True, random_seed=1)
            assert_moments(new.predictions["y"], 4 / 3 * x, 1 + x**2 / 3)


def test_the_observed_rows_of_a_regression_are_still_reduced():
    rng = np.random.default_rng(1)
    X, y = rng.normal(size=(5000, 3)), rng.normal(size=5000)
    y[[3, 70]] = np.nan
    with pm.Model() as model:
        mu = pm.Normal("a") + pm.Data("X", X) @ pm.Normal("b", shape=3)
        pm.Normal("y", mu, pm.HalfNormal("s"), observed=y)
    assert (
        max(node.size for node in toposort(term.total for term in build_target(model).terms)) < 100
    )
