"""Scalar statements that share a loop give what code of their own gives."""

import numpy as np
import pytest

import ppmh as pm
from ppmh.compiler import Function, program, tables
from ppmh.graph import INT, evaluate, gradient, placeholder


@pytest.fixture
def tabled(monkeypatch):
    """Return a function after whose call every scalar statement goes into a table."""

    def begin():
        monkeypatch.setattr(program, "_compiled", type(program._compiled)())
        monkeypatch.setattr(tables, "SHORTEST_RUN", 1)
        monkeypatch.setattr(tables, "_SHORTEST_TABLE", 1)

    return begin


@pytest.mark.parametrize("chains", [1, 3, 11])
def test_values_and_gradients_match_numpy(tabled, chains):
    x, k = placeholder("x", (20,)), placeholder("k", (), INT)
    total, outputs = 0.0, []
    for i in range(20):
        part = pm.math.switch((x[i] > 0.1 * i) & (k % 3 != i), np.exp(x[19 - i]), x[i] * (k - i))
        total = 0.9 * total + part + x[k + i]
        outputs += [part, x[i] < total, k * i - 7]
    outputs += [total, *gradient(total + x[2:9].sum(), [x])]
    rng = np.random.default_rng(0)
    xs, ks = rng.normal(size=(chains, 20)), rng.integers(-5, 5, chains)
    tabled()
    results = Function([x, k], outputs, chains)(xs, ks)
    for chain in range(chains):
        expected = evaluate(outputs, {x: xs[chain], k: ks[chain]})
        for result, wanted in zip(results, expected, strict=True):
            np.testing.assert_allclose(result[chain], wanted, 1e-12, strict=True)


def test_a_sampler_gives_the_same_draws(tabled):
    def draws():
        with pm.Model():
            k, rate = pm.Categorical("k", [0.2, 0.3, 0.5]), pm.Gamma("rate", 3, 1)
            pm.Poisson("y", pm.BlackBox(np.hypot, rate, k) + pm.HalfNormal("more"), observed=4)
            options = {"progressbar": False, "compute_convergence_checks": False}
            return pm.sample(20, tune=0, chains=3, random_seed=1, **options).posterior

    plain = draws()
    tabled()
    for name, values in draws().data_vars.items():
        np.testing.assert_allclose(values, plain[name], 1e-9)


def test_the_gradient_of_many_slices_is_one_array():
    x = placeholder("x", (30, 2))
    total = sum(i * x[i, 0] + x[i:, ::-1][0, 0] for i in range(30)) + x.sum()
    (slope,) = gradient(sum(i * x[i, 0] for i in range(30)), [x])
    assert sum(node.size == x.size for node in pm.graph.toposort([slope])) < 4
    wanted = np.column_stack([np.arange(30) + 1, np.full(30, 2)])
    np.testing.assert_array_equal(gradient(total, [x])[0].eval({x: np.zeros((30, 2))}), wanted)
