"""Where chains begin: users' values, defaults for hard models, and failures."""

import numpy as np
import pytest

import ppmh as pm
from ppmh.compiler import Machine
from ppmh.engine.plan import plan_for
from ppmh.engine.start.search import StartSearch

ordered = pm.distributions.transforms.ordered


def starts(initvals=None, step=None, seed=1, chains=4):
    """Return the unknowns' values in each chain before any move."""
    plan = plan_for(pm.modelcontext(), step, chains)
    machine = Machine(plan.program, chains)
    for node, value in plan.settings.firsts.items():
        machine[node] = value
    rng = np.random.default_rng(seed)
    machine[plan.key] = rng.integers(2**62, size=chains)
    search = StartSearch(plan, machine, rng, initvals)
    search.run()
    search._forget()
    rows = [search._values(chain) for chain in range(chains)]
    return {u.name: np.array([row[u] for row in rows]) for u in rows[0]}


@pytest.fixture(scope="module")
def hierarchy():
    with pm.Model() as model:
        mu = pm.Normal("mu", 100, 1)
        sd = pm.HalfNormal("sd", 1, initval=0.25)
        x = pm.Normal("x", mu, sd, shape=3)
        pm.Deterministic("total", x.sum())
        pm.Normal("y", x, 1, observed=[99, 100, 101])
    return model


def test_values_are_taken_exactly_by_name_variable_or_chain(hierarchy):
    with hierarchy:
        found = starts({"mu": 3, hierarchy["x"]: [1, 2, 3]})
        np.testing.assert_allclose(found["x"], [[1, 2, 3]] * 4)
        np.testing.assert_allclose([found["mu"], found["sd"]], [[3] * 4, [0.25] * 4])
        found = starts([{"sd": 2}, None, {}, {"sd": np.float32(4), "x": 7}])
        np.testing.assert_allclose(found["sd"], [2, 0.25, 0.25, 4])
        np.testing.assert_allclose(found["x"][3], 7)


def test_a_whole_point_from_pymc_is_a_start(hierarchy):
    with hierarchy:
        np.testing.assert_allclose(starts({"sd_log__": 1.0})["sd"], np.e)
        np.testing.assert_allclose(starts({"sd_log__": 0.7, "sd": 2, "total": 0})["sd"], 2)


def test_strategies_and_expressions(hierarchy):
    with hierarchy:
        assert len(set(starts({"sd": "support_point"})["sd"])) == 4
        drawn = starts({"mu": -50, "sd": 10, "x": "prior"})["x"]
        assert abs(drawn.mean() + 50) < 4.5 * 10 / 12**0.5 and drawn.std() > 3
        np.testing.assert_allclose(starts({"mu": 2, "x": hierarchy["mu"] + 1})["x"], 3)


@pytest.mark.parametrize(
    ("initvals", "message"),
    [
        ({"nu": 1}, "names 'nu'.*'mu', 'sd', 'x'"),
        ({"y": 1}, "names 'y'"),
        ({"x": [1, 2]}, r"'x' cannot start at \[1, 2\].*shape \(3,\)"),
        ({"sd": -1}, "'sd' cannot start at -1"),
        ({"mu": "random"}, "'mu' cannot start at 'random'"),
        ([{}, {}], "list of 4 dicts"),
        ([1, 2, 3, 4], "list of 4 dicts"),
    ],
)
def test_bad_initvals_are_named(hierarchy, initvals, message):
    with hierarchy, pytest.raises(ValueError, match=message):
        pm.sample(initvals=initvals)


def test_a_start_on_or_beyond_a_bound():
    with pm.Model():
        x = pm.Uniform("x", 2, 5)
        for value in (2.0, 7.0, np.nan):
            with pytest.raises(ValueError, match=rf"'x' cannot start at {value}.*\[2.*5"):
                pm.sample(initvals={"x": value})
        step = pm.MetropolisHastings([x], pm.proposals.RandomWalk(scale=1))
        assert (starts({"x": 2}, step)["x"] == 2).all()


def binomial_size():
    n = pm.Poisson("n", 5)
    pm.Binomial("y", n, pm.Beta("p", 1, 1), observed=[570, 612, 598])


def occupancy():
    seen = np.random.default_rng(0).binomial(3, 0.2, 150)
    z = pm.Bernoulli("z", 0.1, shape=150)
    pm.Binomial("y", 3, z * pm.Beta("p", 1, 1), observed=seen)


def forced_both_ways():
    pm.Bernoulli("y", pm.Bernoulli("z", 0.5, shape=80), observed=np.arange(80) % 3 == 0)


def present_and_numerous():
    z, n = pm.Bernoulli("z", 0.2, shape=20), pm.Poisson("n", 2, shape=20)
    pm.Binomial("y", z * n, 0.5, observed=np.arange(20) * 3)


def many_ordered():
    x = pm.Uniform("x", 2, 6, shape=60, transform=ordered)
    pm.Normal("y", x.mean(), 1, observed=4)


def unknown_bounds():
    low, high = pm.Normal("low", 0, 100), pm.Normal("high", 0, 100)
    pm.Uniform("inside", low, high)
    pm.Uniform("y", low, high, observed=[-310.0, -250.0, -270.0])


def narrow_window():
    middle = pm.Flat("middle")
    pm.Uniform("y", middle - 0.5, middle + 0.5, observed=[1234.2, 1234.6])


def diffuse():
    rate = pm.Uniform("rate", 0, 1e7)
    pm.Gamma("precision", 1e-3, 1e-3), pm.InverseGamma("variance", 1e-3, 1e-3)
    pm.LogNormal("size", 0, 1e3), pm.Dirichlet("weights", np.full(3, 1e-3))
    pm.Poisson("y", pm.math.exp(rate), observed=[3, 4])


@pytest.mark.parametrize(
    "declare",
    [
        binomial_size,
        occupancy,
        forced_both_ways,
        present_and_numerous,
        many_ordered,
        unknown_bounds,
        narrow_window,
        diffuse,
    ],
)
def test_hard_models_get_a_start(declare):
    with pm.Model():
        declare()
        for seed in range(4):
            options = {"tune": 0, "compute_convergence_checks": False, "random_seed": seed}
            assert np.isfinite(pm.sample(1, **options).sample_stats["lp"]).all()


def test_parents_move_to_admit_a_given_child():
    with pm.Model():
        pm.Uniform("x", 0, pm.Exponential("top", 1))
        found = starts({"x": 40})
        np.testing.assert_allclose(found["x"], 40)
        assert (found["top"] > 40).all()
        with pytest.raises(ValueError, match=r"'x' cannot start at 40.*\[0, 3"):
            starts({"x": 40, "top": 3})


def test_impossible_data_is_named_and_costs_no_calls():
    calls = []
    with pm.Model():
        n = pm.DiscreteUniform("n", 0, 10)
        pm.Binomial("y", n, 0.5, observed=[3, 12, 4])
        pm.Potential("fit", pm.BlackBox(lambda n: calls.append(n) or 0.0, n))
        with pytest.raises(ValueError, match=r"'y' \(index 1, observed as 12\) is -inf"):
            pm.sample(random_seed=1)
    assert not calls


def test_a_black_box_that_allows_nothing_fails_after_few_calls():
    calls = []
    with pm.Model():
        pm.Potential("fit", pm.BlackBox(lambda x: calls.append(x) or -np.inf, pm.Normal("x")))
        with pytest.raises(ValueError, match="'fit' is -inf at x = "):
            pm.sample(random_seed=1)
    assert len(calls) <= 64
    calls.clear()
    with pytest.raises(ValueError, match=r"logp. is nan at x = 1\.5"):
        pm.mh_sample(lambda x: calls.append(x) or np.nan, 1.5)
    assert len(calls) <= 4


def test_chains_follow_one_that_found_a_black_boxs_support():
    with pm.Model():
        x = pm.Normal("x", shape=3)
        pm.Potential("fit", pm.BlackBox(lambda x: 0.0 if (x > 0).all() else -np.inf, x))
        for seed in range(4):
            assert (starts(seed=seed, chains=16)["x"] > 0).all()


def test_a_predictor_with_a_gap_is_named_as_the_cause():
    with pm.Model():
        pm.Normal("y", pm.Normal("b") * [1, None, 3], 1, observed=[1, 2, 3])
        with pytest.raises(ValueError, match=r"'y' \(index 1.*data that has missing values"):
            pm.sample()


def test_chains_start_inside_each_narrow_component_of_a_mixture_prior():
    with pm.Model():
        pm.Mixture("x", [0.3, 0.7], [pm.Uniform.dist(0, 0.01), pm.Uniform.dist(5, 5.01)])
        assert list(starts()["x"] > 1) == [False, True, False, True]


@pytest.mark.parametrize("value", [1.0, 0.5])
def test_a_start_on_or_beyond_a_bound_that_is_another_start(value):
    with pm.Model():
        pm.Uniform("x", pm.HalfNormal("a", initval=1), 5, initval=value)
        with pytest.raises(ValueError, match=rf"'x' cannot start at {value}.*\[1.*5"):
            pm.sample()
