"""DiscreteMarkovChain: its density, draws, start, errors and forecasts."""

import itertools

import numpy as np
import pytest
from monte_carlo import assert_mean
from numpy.testing import assert_allclose

import ppmh as pm

TABLES = np.random.default_rng(0).dirichlet(np.ones(3), (2, 3, 3))
START = np.array([0.2, 0.5, 0.3])
PATHS = np.array(list(itertools.product(range(3), repeat=4)))


def chain(**arguments):
    return pm.DiscreteMarkovChain.dist(init_dist=pm.Categorical.dist(START), **arguments)


def masses(table):
    lags = table.ndim - 1
    steps = table[tuple(PATHS[:, n : 4 - lags + n] for n in range(lags + 1))]
    return START[PATHS[:, :lags]].prod(1) * steps.prod(1)


@pytest.mark.parametrize("lags", [1, 2])
def test_a_batch_has_the_density_and_the_draws(lags):
    tables = TABLES[:, 0] if lags == 1 else TABLES
    expected = np.stack([masses(table) for table in tables], 1)
    for given in ({"P": tables}, {"logit_P": np.log(tables) + 1}):
        dist = chain(n_lags=lags, steps=4 - lags, **given)
        assert_allclose(np.exp(pm.logp(dist, PATHS[:, None]).eval()), expected)
    assert_mean(pm.draw(dist, 4000, random_seed=1)[None], expected.T @ PATHS)
    assert np.isfinite(pm.logp(dist, dist.typical()).eval()).all()
    assert (pm.logp(dist, [0, 1, 3, 0]).eval() == -np.inf).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"P": np.ones((3, 3)), "steps": 2}, "sum to 1"),
        ({"P": TABLES[0, 0, :2], "steps": 2}, "one place per state"),
        ({"P": np.eye(2), "steps": 2}, "states 0 to 1"),
        ({"P": np.eye(3)}, "needs a length"),
        ({"P": np.eye(3), "steps": 2, "n_lags": 0}, "n_lags=0"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message), pm.Model():
        pm.DiscreteMarkovChain("x", init_dist=pm.Categorical.dist(START), **arguments)


def test_observed_states_give_the_transitions():
    seen = np.array([0, 0, 1, 1, 1, 0, 0, 0, 0, 1])
    with pm.Model():
        table = pm.Dirichlet("P", np.ones((2, 2)))
        pm.DiscreteMarkovChain("x", P=table, init_dist=pm.Bernoulli.dist(0.5), observed=seen)
        result = pm.sample(random_seed=1, cores=1, quiet=True)
        assert pm.sample_posterior_predictive(result).posterior_predictive["x"].shape[2:] == (10,)
    assert_mean(result.posterior["P"].values[..., 0], [5 / 8, 2 / 5])


def test_a_forecast_goes_on_from_the_last_state():
    table = np.array([[0.9, 0.1], [0.2, 0.8]])
    with pm.Model(coords={"t": range(5)}) as model:
        x = pm.DiscreteMarkovChain("x", P=table, init_dist=pm.Bernoulli.dist(0.5), dims="t")
        y = pm.Data("y", [0.1, 0.3, 0.8, 1.2, 0.7], dims="t")
        pm.Normal("seen", x, 0.5, observed=y, dims="t")
        result = pm.sample(random_seed=1, cores=1, quiet=True)
        pm.set_data({"y": np.zeros(7)}, coords={"t": range(7)}, model=model)
        ahead = pm.sample_posterior_predictive(result, var_names=["x"], random_seed=2)
    fitted, ahead = result.posterior["x"].values, ahead.posterior_predictive["x"].values
    assert (ahead[..., :5] == fitted).all()
    assert_mean(ahead[..., 6] - (table @ table)[fitted[..., 4], 1], 0)
