"""Models built in Python loops neither overflow the stack nor outgrow their size."""

import numpy as np
import pytest
from monte_carlo import assert_mean, assert_moments

import ppmh as pm
from ppmh.compiler import module
from ppmh.engine.plan import plan_for


def sampled(draws):
    return pm.sample(draws, random_seed=1, compute_convergence_checks=False).posterior


def test_a_sum_of_10000_terms():
    data = np.random.default_rng(0).normal(3, 1, 10_000)
    with pm.Model():
        mu = pm.Normal("mu", 0, 1)
        pm.Potential("fit", -0.5 * sum((y - mu) ** 2 for y in data))
        assert_moments(sampled(500)["mu"], data.sum() / 10_001, 1 / 10_001)


def test_1000_scalar_variables():
    means, sds = np.linspace(-50, 50, 1000), np.geomspace(0.1, 10, 1000)
    with pm.Model():
        for i in range(1000):
            pm.Normal(f"x{i}", means[i], sds[i])
        posterior = sampled(250)
    z = (np.stack([posterior[f"x{i}"] for i in range(1000)], axis=-1) - means) / sds
    assert_moments(z[..., ::25], 0, 1)
    assert_mean(z.mean(axis=-1), 0)
    assert_mean((z**2).mean(axis=-1), 1)


def hierarchy(size):
    mu, tau = pm.Normal("mu"), pm.HalfNormal("tau")
    for i in range(size):
        pm.Normal(f"y{i}", pm.Normal(f"x{i}", mu, tau), observed=i / 7)


def coins(size):
    for i in range(size):
        pm.Bernoulli(f"x{i}", 1 / (i + 2.5))


def watched_for_nan(size):
    for i in range(size):
        pm.Potential(f"p{i}", pm.math.sqrt(pm.Poisson(f"x{i}", i + 2.5) - 0.5))


@pytest.mark.parametrize(("declare", "size"), [(hierarchy, 12), (coins, 25), (watched_for_nan, 10)])
def test_code_grows_no_faster_than_the_model(declare, size, monkeypatch):
    lengths, parse = [], module.llvm.parse_assembly
    monkeypatch.setattr(
        module.llvm,
        "parse_assembly",
        lambda text, *rest: lengths.append(len(text)) or parse(text, *rest),
    )
    for count in (size, 3 * size):
        with pm.Model() as model:
            declare(count)
        assert plan_for(model, None, 4).program
    assert lengths[1] < 3 * lengths[0]
