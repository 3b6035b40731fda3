"""Discrete unknowns that cannot move one at a time, against exact answers and without warnings."""

import itertools
import warnings

import numpy as np
import pytest
from monte_carlo import assert_mean, assert_moments
from scipy import special, stats

import ppmh as pm
from ppmh.engine.plan import plan_for
from ppmh.proposals.tied.sets import SetProposal


def fit(draws=1000, **options):
    with warnings.catch_warnings(action="error"):
        return pm.sample(draws, random_seed=1, quiet=True, **options).posterior


def require(condition):
    pm.Potential("required", pm.math.switch(condition, 0, -np.inf))


def test_a_long_chain_of_gates():
    with pm.Model():
        bits = pm.Bernoulli("bits", 0.05, shape=16)
        parity = bits[0]
        for i in range(1, 16):
            parity = pm.DiracDelta(f"parity {i}", parity ^ bits[i])
        pm.Bernoulli("odd", 1.0 * parity, observed=1)
        k = np.arange(1, 17, 2)
        mass = stats.binom.pmf(k, 16, 0.05)
        assert_mean(fit()["bits"], k @ mass / mass.sum() / 16)


def test_a_sum_of_many_counts_is_shared_out():
    means = np.linspace(1, 9, 50)
    with pm.Model():
        require(pm.math.eq(pm.Poisson("k", means).sum(), 1234))
        shares = means / means.sum()
        assert_moments(fit()["k"], 1234 * shares, 1234 * shares * (1 - shares))


def test_a_sum_of_large_counts_that_is_measured_closely():
    with pm.Model():
        pm.Normal("total", pm.Poisson("a", 3e4) + pm.Poisson("b", 7e4), 0.05, observed=101_000)
        assert_moments(fit()["a"], 30_300, 21_210)


def test_a_weighted_sum():
    coins = np.array([3, 5, 10, 25])
    with pm.Model():
        pm.DiracDelta("paid", pm.math.dot(pm.Poisson("k", 100, shape=4), coins), observed=4321)
        k = fit()["k"]
    rest = np.stack(np.meshgrid(*[np.arange(50, 160)] * 3), -1).reshape(-1, 3)
    first, left = np.divmod(4321 - rest @ coins[1:], 3)
    states = np.column_stack([first, rest])[left == 0]
    assert_mean(k, special.softmax(stats.poisson.logpmf(states, 100).sum(1)) @ states)


def test_a_table_with_both_margins():
    rows, columns = np.array([40, 3, 0, 170, 25]), np.array([2, 100, 36, 100])
    with pm.Model():
        table = pm.Poisson("table", 5, shape=(5, 4))
        require(pm.math.eq(table.sum(1), rows).all() & pm.math.eq(table.sum(0), columns).all())
        table = fit()["table"].values
    assert_mean(table[:, :, rows > 0], np.outer(rows, columns)[rows > 0] / rows.sum())


def test_an_unknown_total_with_its_parts():
    with pm.Model():
        parts = pm.Multinomial("parts", pm.Poisson("n", 500), [0.2, 0.3, 0.5])
        pm.Binomial("seen", parts[0], 0.5, observed=70)
        assert_moments(fit()["n"], 70 + 450, 450)


def test_thinning_under_a_wide_prior():
    with pm.Model():
        kept = pm.Binomial("kept", pm.DiscreteUniform("n", 0, 10**5), 0.99)
        pm.Normal("y", pm.Binomial("half", kept, 0.5), 3000, observed=20_000)
        assert_mean(fit()["n"], 20_000 / 0.495)


@pytest.mark.parametrize("options", [{}, {"temperatures": [1, 3]}])
def test_occupancy_with_abundance(options):
    with pm.Model():
        z = pm.Bernoulli("z", pm.Beta("psi", 1, 1), shape=2)
        pm.Binomial("y", pm.Poisson("n", 50 * z), 0.02, observed=[0, 2])
        assert_mean(fit(**options)["z"][..., 0], 2 / (2 + np.e))


def test_a_source_that_may_be_off_under_a_known_total():
    with pm.Model():
        source = pm.Poisson("source", 300 * pm.Bernoulli("on", 0.5))
        pm.DiracDelta("total", source + pm.Poisson("background", 60_000), observed=60_100)
        assert_mean(fit()["on"], special.softmax(stats.poisson.logpmf(60_100, [6e4, 60_300]))[1])


def test_a_chain_whose_states_confine_counts():
    with pm.Model():
        z = pm.Bernoulli("z", 0.5, shape=2)
        pm.Potential("link", np.log(3) * pm.math.eq(z[0], z[1]))
        pm.Binomial("y", pm.Poisson("n", 50 * z), 0.02, observed=[0, 2])
        assert_mean(fit()["z"][..., 0], 3 / (3 + np.e))


def test_an_n_mixture_with_large_counts():
    rng = np.random.default_rng(3)
    y = rng.binomial(rng.poisson(80, 20)[:, None], 0.3, (20, 3))
    with pm.Model():
        n = pm.Poisson("n", pm.Uniform("rate", 30, 200), shape=20)
        pm.Binomial("y", n[:, None], pm.Uniform("p"), observed=y)
        posterior = fit()
    rate, p, k = np.linspace(30, 200, 341)[1::2], np.linspace(0, 1, 801)[1::2], np.arange(330)
    seen = stats.binom.pmf(y[..., None, None], k[:, None], p).prod(axis=1)
    mass = special.softmax(np.log(stats.poisson.pmf(k, rate[:, None]) @ seen + 1e-300).sum(axis=0))
    assert_mean(posterior["rate"], mass.sum(axis=1) @ rate)
    assert_mean(posterior["p"], mass.sum(axis=0) @ p)


def test_labels_that_must_all_differ():
    y, (i, j) = np.array([0.5, 3.0, 2.0, 2.5, 1.0]), np.triu_indices(5, 1)
    with pm.Model():
        z = pm.DiscreteUniform("z", 0, 4, shape=5)
        require(pm.math.neq(z[i], z[j]))
        pm.Normal("y", z, 1, observed=y)
        states = np.array(list(itertools.permutations(range(5))))
        assert_mean(fit()["z"], special.softmax(-0.5 * np.square(states - y).sum(1)) @ states)


def test_a_black_box_is_called_only_where_the_ties_allow():
    def box(a, b):
        assert a + b == 10
        return a * np.log(2)

    with pm.Model():
        a, b = pm.Poisson("a", 3), pm.Poisson("b", 6)
        require(pm.math.eq(a + b, 10))
        pm.Potential("box", pm.BlackBox(box, a, b))
        assert_moments(fit()["a"], 5, 2.5)


def gates(n):
    a, b = pm.Bernoulli("a", 0.3, shape=n), pm.Bernoulli("b", 0.4, shape=n)
    pm.Normal("y", pm.DiracDelta("c", a ^ b), observed=np.ones(n))


def tables(n):
    table = pm.Poisson("table", 200, shape=(n, 2, 3))
    require(pm.math.eq(table.sum(1), 400).all() & pm.math.eq(table.sum(2), 600).all())


def totals(n):
    pm.Multinomial("parts", pm.Poisson("n", 500, shape=n), [0.2, 0.8])


@pytest.mark.parametrize("build", [gates, tables, totals])
def test_more_rows_take_no_more_passes(build):
    def passes(rows):
        with pm.Model() as model:
            build(rows)
        return [x.passes for x in plan_for(model, None, 4).kernel.proposals]

    assert passes(50) == passes(500)


def test_unknowns_that_can_move_alone_get_no_joint_moves():
    with pm.Model() as model:
        used, n = pm.Bernoulli("used", 0.5, shape=3), pm.Poisson("n", 9, shape=3)
        pm.Normal("y", np.tri(3) @ (used * pm.Normal("size", shape=3)), observed=[1, 2, 3])
        pm.Binomial("seen", n, pm.Beta("p", 2, 2), observed=[1, 2, 3])
        pm.Multinomial("parts", 9, [0.2, 0.8])
    assert not any(isinstance(x, SetProposal) for x in plan_for(model, None, 4).kernel.proposals)


def messages(**options):
    with warnings.catch_warnings(record=True, action="always") as caught:
        pm.sample(random_seed=1, quiet=True, **options)
    return " ".join(str(each.message) for each in caught)


def test_a_held_element_is_named_whatever_else_moves_and_a_certain_one_is_not():
    with pm.Model():
        a, b = pm.Bernoulli("a", [1.0, 0.5, 0.5]), pm.Bernoulli("b", 0.5, shape=3)
        require(pm.math.eq(a, b) | [False, False, True])
        steps = [pm.MetropolisHastings([x]) for x in (a, b, pm.Normal("x"))]
        said = messages(step=steps, initvals={"a": 1, "b": 1})
    assert "stuck: a[1], b[1] never moved" in said


def test_an_element_that_a_proposal_forgets_is_named():
    flip = pm.proposals.Custom(lambda rng, z: z ^ [rng.integers(2), 0, 0], symmetric=True)
    with pm.Model():
        pm.Bernoulli("z", [0.5, 0.5, 1.0])
        said = messages(step=pm.MetropolisHastings(None, flip), initvals={"z": 1})
    assert "stuck: z[1] never moved" in said


def test_an_unknown_that_seldom_changes_is_named():
    with pm.Model():
        pm.Bernoulli("rare", 0.0005)
        pm.Normal("x")
        assert "too few changes in rare" in messages()


def test_discrete_starts_differ_between_chains():
    stay = pm.proposals.Custom(lambda rng, z: z, symmetric=True)
    with pm.Model():
        steps = [
            pm.MetropolisHastings([x], stay)
            for x in (pm.Bernoulli("z", 0.5, shape=20), pm.Poisson("k", 50, shape=5))
        ]
        starts = fit(1, tune=0, step=steps, compute_convergence_checks=False)
    assert all(len(np.unique(starts[name][:, 0], axis=0)) == 4 for name in ("z", "k"))


def test_a_wide_uniform_prior_keeps_every_factor_of_a_product():
    with pm.Model():
        a, b = pm.DiscreteUniform("a", 1, 150), pm.DiscreteUniform("b", 1, 150)
        pm.DiracDelta("product", a * b, observed=360)
        draws = pm.sample(random_seed=1, quiet=True).posterior["a"].values
    factors = [k for k in range(3, 151) if 360 % k == 0]
    assert np.unique(draws).tolist() == factors
    assert_mean(draws, np.mean(factors))


def test_factors_too_many_to_list_are_reported():
    with pm.Model(), pytest.warns(pm.ConvergenceWarning):
        a, b = pm.DiscreteUniform("a", 1, 300), pm.DiscreteUniform("b", 1, 300)
        pm.DiracDelta("product", a * b, observed=360)
        pm.sample(random_seed=1, quiet=True)


def test_prior_jumps_keep_to_an_unknown_bound_and_to_a_table():
    table = np.array([0.3, 1.0, 2.5])
    with pm.Model():
        n, index = pm.DiscreteUniform("n", 1, 3), pm.Poisson("index", 2.0)
        k = pm.Binomial("k", n, 0.4)
        pm.Normal("y", pm.math.take(table, index), 1, observed=1.5)
        steps = [pm.MetropolisHastings([x]) for x in (n, k, index)]
        draws = pm.sample(20_000, step=steps, random_seed=1, quiet=True).posterior
    weights = np.array([1, 2, 2]) * np.exp(-0.5 * (1.5 - table) ** 2)
    assert_mean(draws["index"], weights @ np.arange(3) / weights.sum())
    assert_mean(draws["n"], 2)
    assert_mean(draws["k"] == 0, np.mean(0.6 ** np.arange(1, 4)))
