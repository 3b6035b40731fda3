"""The particle filter against exact filters, and its draws against their distributions."""

import pickle

import numpy as np
import pytest
from monte_carlo import assert_mean, assert_moments
from scipy import stats

import ppmh as pm
from ppmh.compiler import Function
from ppmh.graph import INT, inputs_of, placeholder
from ppmh.graph.control import KEY
from ppmh.graph.rejection_noise import RejectionNoise
from ppmh.model.resolver import Resolver

Normal = pm.Normal.dist
Y = np.array([0.4, 1.3, np.nan, 2.1, 1.2, -0.3, 0.6, 1.9])
MOVE, NOISE = np.array([[0.9, 0.5], [0.0, 0.6]]), np.array([[0.3, 0.1], [0.1, 0.2]])


def kalman(y, move, noise, shift=0.0):
    """Return the log-likelihood of a state that starts standard normal, seen in its first part."""
    mean, cov, total = np.zeros(len(move)), np.eye(len(move)), 0.0
    for value in y - shift:
        if not np.isnan(value):
            total += stats.norm.logpdf(value, mean[0], np.sqrt(variance := cov[0, 0] + 0.49))
            gain = cov[0] / variance
            mean, cov = mean + gain * (value - mean[0]), cov - np.outer(gain, cov[0])
        mean, cov = move @ mean, move @ cov @ move.T + noise
    return total


def assert_unbiased(estimate, exact):
    estimate = Resolver()(estimate)
    assert inputs_of([estimate]) == [KEY]
    (logs,) = Function([KEY], [estimate])(np.arange(4000))
    assert 0.05 < logs.std() < 1.2
    assert_mean(np.exp(logs - exact).reshape(4, -1), 1.0)


def test_a_scalar_state():
    estimate = pm.particle_filter(
        Normal(), lambda x: Normal(0.8 * x, 0.5), lambda x: Normal(x, 0.7), Y, particles=20
    )
    assert_unbiased(estimate, kalman(Y, 0.8 * np.eye(1), 0.25))
    assert np.isfinite(estimate.eval({KEY: 1}))


def test_a_vector_state():
    estimate = pm.particle_filter(
        Normal(shape=2),
        lambda x: pm.MvNormal.dist(MOVE @ x, NOISE),
        lambda x: Normal(x[0], 0.7),
        Y,
        35,
    )
    assert_unbiased(estimate, kalman(Y, MOVE, NOISE))


def test_a_tuple_with_a_lag():
    estimate = pm.particle_filter(
        (Normal(), Normal()),
        lambda x: (Normal(0.5 * x[0] + 0.3 * x[1], 0.5), pm.DiracDelta.dist(x[0])),
        lambda x: Normal(x[0], 0.7),
        Y,
        30,
    )
    assert_unbiased(estimate, kalman(Y, np.array([[0.5, 0.3], [1, 0]]), np.diag([0.25, 0])))


COUNTS = np.arange(120)


@pytest.mark.parametrize(
    ("transition", "chances"),
    [
        (lambda n: pm.Poisson.dist(4 + 0.6 * n), stats.poisson(4 + 0.6 * COUNTS[:, None])),
        (lambda n: pm.Binomial.dist(n + 3, 0.7), stats.binom(COUNTS[:, None] + 3, 0.7)),
        (lambda n: pm.BetaBinomial.dist(3, 3, n + 9), stats.betabinom(COUNTS[:, None] + 9, 3, 3)),
    ],
)
def test_a_count_state(transition, chances):
    seen, state, total = [6, 4, 5, 3], stats.poisson(12).pmf(COUNTS), 0.0
    for value in seen:
        state = state * stats.binom(COUNTS, 0.5).pmf(value)
        total, state = total + np.log(state.sum()), state / state.sum() @ chances.pmf(COUNTS)
    first = pm.Poisson.dist(12)
    estimate = pm.particle_filter(first, transition, lambda n: pm.Binomial.dist(n, 0.5), seen, 16)
    assert_unbiased(estimate, total)


def test_the_posterior_is_exact_for_new_data_and_in_a_copy():
    with pm.Model() as model:
        shift, y = pm.Normal("shift"), pm.Data("y", Y[:2])
        parts = Normal(), lambda x: Normal(0.8 * x, 0.5), lambda x: Normal(x + shift, 0.7)
        pm.Potential("fit", pm.particle_filter(*parts, y, particles=16))
    with pickle.loads(pickle.dumps(model)):
        pm.set_data({"y": Y})
        drawn = pm.sample(3000, random_seed=1, quiet=True, cores=1).posterior["shift"].values
    logs = [kalman(Y, 0.8 * np.eye(1), 0.25, x) - x * x / 2 for x in (-1, 0, 1)]
    curve, slope, _ = np.polyfit([-1, 0, 1], logs, 2)
    assert_moments(drawn, -slope / (2 * curve), -1 / (2 * curve))


@pytest.mark.parametrize(
    ("method", "parameters", "family"),
    [
        ("poisson", [[0.2, 9.9, 10, 47, 1e6]], stats.poisson),
        ("binomial", [[1, 19, 20, 500, 10**6], [0.3, 0.5, 0.5, 0.97, 5e-6]], stats.binom),
        ("standard_gamma", [[0.05, 0.9, 1, 3.5, 1e4]], stats.gamma),
    ],
)
def test_draws_by_rejection(method, parameters, family):
    key = placeholder("key", (), INT)
    draw = getattr(RejectionNoise(key), method)(*map(np.array, parameters), (500, 5))
    drawn = Function([key], [draw])(np.arange(200))[0].reshape(-1, 5)
    exact = family(*parameters)
    below = exact.cdf(drawn if family is stats.gamma else drawn - 1)
    levels = np.random.default_rng(1).uniform(below, exact.cdf(drawn))
    assert stats.kstest(levels, "uniform").pvalue.min() > 1e-4


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"particles": 0}, ValueError, "`particles` is 0"),
        ({"initial": 0.0}, TypeError, "`initial`.*must give a distribution"),
        ({"transition": lambda x: x}, TypeError, "`transition`.*must give a distribution"),
        ({"transition": lambda x: Normal([x, x])}, ValueError, r"\(2,\), but the state has"),
        ({"emission": lambda x: Normal([x, x])}, ValueError, r"\(2,\), but one observation"),
        ({"initial": pm.Poisson.dist(1)}, TypeError, "gives counts"),
        ({"observed": 1.0}, ValueError, "first axis of times"),
        (
            {"emission": lambda x: pm.MvNormal.dist([x, x], NOISE), "observed": Y.reshape(4, 2)},
            ValueError,
            "NaN only in part",
        ),
    ],
)
def test_bad_input_names_its_cause(change, error, words):
    given = {"initial": Normal(), "transition": Normal, "emission": Normal, "observed": Y}
    with pytest.raises(error, match=words):
        pm.particle_filter(**given | change)
