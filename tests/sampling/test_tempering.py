"""Parallel tempering finds every mode with its weight, and leaves the posterior exact."""

import numpy as np
import pytest
from monte_carlo import assert_mean, assert_moments

import ppmh as pm
from ppmh.engine.plan import ADVANCE, plan_for
from ppmh.graph.control import all_nodes
from ppmh.kernel import replica_exchange as rungs

SMALLER = np.full(5, -10.0)
QUIET = {"random_seed": 1, "compute_convergence_checks": False}


def two_modes(x):
    smaller, larger = (-0.5 * ((x - centre) ** 2).sum(-1) for centre in (-10, 10))
    return np.logaddexp(np.log(0.25) + smaller, np.log(0.75) + larger)


def assert_two_modes(result):
    x = result.posterior["x"].values
    larger = x.mean(axis=-1) > 0
    assert_mean(larger, 0.75)
    assert_moments(x - np.where(larger, 10, -10)[..., None], 0, 1)


def as_prior():
    parts = [pm.MvNormal.dist(centre, np.eye(5)) for centre in (SMALLER, -SMALLER)]
    pm.Mixture("x", [0.25, 0.75], parts, initval=SMALLER)


def as_potential():
    pm.Potential("modes", two_modes(pm.Flat("x", shape=5, initval=SMALLER)))


def as_likelihood():
    pm.Potential("modes", two_modes(pm.Uniform("x", -50, 50, shape=5, initval=SMALLER)))


def by_indicator():
    z = pm.Bernoulli("z", 0.75, initval=0)
    pm.Normal("x", 20 * z - 10, 1, shape=5, initval=SMALLER)


@pytest.mark.parametrize("declare", [as_prior, as_potential, as_likelihood, by_indicator])
def test_a_declared_mixture_gets_its_weights(declare):
    with pm.Model():
        declare()
        assert_two_modes(pm.sample(temperatures=True, **QUIET))


def test_a_mode_narrower_than_the_one_that_warm_up_saw():
    with pm.Model():
        parts = [pm.MvNormal.dist(SMALLER, np.eye(5)), pm.MvNormal.dist(-SMALLER, np.eye(5) / 4)]
        x = pm.Flat("x", shape=5, initval=SMALLER)
        pm.Potential("modes", pm.logp(pm.Mixture.dist([0.25, 0.75], parts), x))
        x = pm.sample(4000, temperatures=True, **QUIET).posterior["x"].values
    assert_mean(x[..., 0] > 0, 0.75)


def test_without_tempering_or_a_search_the_larger_mode_is_never_found():
    with pm.Model():
        as_potential()
        assert (pm.sample(mode_search=False, **QUIET).posterior["x"] < 0).all()


@pytest.mark.parametrize("proposal", [None, pm.proposals.RandomWalk(scale=1.0)])
def test_a_function_gets_its_weights_with_one_call_per_move(proposal):
    rows = []

    def logp(x):
        rows.append(len(x))
        return two_modes(x)

    options = {"proposal": proposal, "vectorized": True, "temperatures": 10, "chains": 8}
    result = pm.mh_sample(logp, SMALLER, 2500, mode_search=False, **options, **QUIET)
    assert_two_modes(result)
    np.testing.assert_allclose(result.sample_stats["lp"], two_modes(result.posterior["x"].values))
    if proposal:  # the default may take several candidates per draw
        assert sum(rows) <= 8 * (1 + 10 * (2500 + result.posterior.attrs["tuning_steps"]))


def test_the_ladder_evens_out_swap_rates_and_is_then_fixed():
    with pm.Model():
        as_potential()
        stats = pm.sample(
            temperatures=[1, 1.1, 1.2, 1.3, 1.4, 1.5, 1.6, 1000], **QUIET
        ).sample_stats
    assert stats["swap_rate"].dims == ("chain", "draw", "pair")
    rates, ladder = stats["swap_rate"].values.mean(axis=(0, 1)), stats["temperature"].values
    assert rates.min() > rates.max() / 2
    assert (ladder == ladder[0, 0]).all() and (np.diff(ladder[0, 0]) > 0).all()
    np.testing.assert_allclose(ladder[0, 0, [0, -1]], [1, 1000])


def skewed_and_discrete():
    """The posterior is Gamma(9, 4) for `rate`, Beta(2, 5) for `share` and Poisson(3) for `k`."""
    with pm.Model():
        rate = pm.Gamma("rate", 2, 1)
        pm.Poisson("y", rate, observed=[1, 2, 4])
        share = pm.Mixture("share", [0.5, 0.5], [pm.Beta.dist(2, 5)] * 2)
        k = pm.Poisson("k", 6)
        pm.Potential("halved", -k * np.log(2))
        steps = [
            pm.MetropolisHastings([rate], lambda x: pm.LogNormal.dist(pm.math.log(x), 0.7)),
            pm.MetropolisHastings([share], pm.Uniform.dist(0, 1)),
            pm.MetropolisHastings([share]),
        ]
        draws = pm.sample(3000, tune=400, step=steps, temperatures=4, **QUIET).posterior
    assert_moments(draws["rate"], 9 / 4, 9 / 16)
    assert_moments(draws["share"], 2 / 7, 10 / 392)
    assert_moments(draws["k"], 3, 3)


def test_own_proposals_transforms_and_integers_stay_exact():
    skewed_and_discrete()


def test_the_check_fails_if_swaps_ignore_the_accept_rule(monkeypatch):
    monkeypatch.setattr(rungs, "acceptance_probability", lambda ratio, _: 0 * ratio + 1)
    with pytest.raises(AssertionError, match="is not"):
        skewed_and_discrete()


def test_heavy_tails_stay_proper_on_hot_rungs():
    with pm.Model():
        pm.Potential("cauchy", -pm.math.log1p(pm.Flat("x") ** 2))
        x = pm.sample(2000, temperatures=True, **QUIET).posterior["x"].values
    assert_mean(np.abs(x) < 1, 0.5)


def test_a_noisy_estimate_travels_with_its_point():
    def estimate(t, rng):
        return -0.5 * (t - 1) ** 2 + rng.normal(size=t.shape) - 0.5

    with pm.Model():
        t = pm.Normal("t")
        pm.Potential("fit", pm.BlackBox(estimate, t, rng=True, vectorized=True))
        assert_moments(pm.sample(2000, temperatures=3, **QUIET).posterior["t"], 0.5, 0.5)


def test_a_black_boxs_gradient_travels_too():
    points = []

    def grad(x):
        points.extend(x.tolist())
        return -x

    options = {"grad": grad, "vectorized": True, "temperatures": 3, "tune": 400}
    result = pm.mh_sample(lambda x: -0.5 * x**2, 1.0, 500, **options, **QUIET)
    assert_moments(result.posterior["x"], 0, 1)
    assert len(set(points[-2000:])) == 2000


@pytest.mark.parametrize("tune", [0, 3, 50])
def test_any_tune_gives_the_same_draws_on_any_cores(tune):
    with pm.Model():
        as_potential()
        options = {"tune": tune, "chains": 16, "temperatures": 3, "thin": 2, **QUIET}
        one, two = (pm.sample(50, cores=cores, **options).posterior for cores in (1, 2))
    assert one.attrs["tuning_steps"] == tune
    np.testing.assert_array_equal(one["x"], two["x"])


def test_an_interrupted_run_resumes_exactly(tmp_path):
    def run(stop=None, **options):
        calls = iter(range(10**6))

        def logp(x):
            if next(calls) == stop:
                raise KeyboardInterrupt
            return two_modes(x)

        return pm.mh_sample(
            logp, SMALLER, 50, tune=400, vectorized=True, temperatures=3, **options, **QUIET
        )

    with pytest.warns(UserWarning, match="interrupted"):
        run(700, checkpoint=tmp_path / "run")
    np.testing.assert_array_equal(
        run(checkpoint=tmp_path / "run").posterior["x"], run().posterior["x"]
    )


def test_the_graph_does_not_grow_with_the_rungs():
    with pm.Model() as model:
        as_potential()
    entries = [plan_for(model, None, 4, count).program.entries[ADVANCE] for count in (10, 40)]
    few, many = (len(list(all_nodes(entry.outputs))) for entry in entries)
    assert many < 1.05 * few


@pytest.mark.parametrize("bad", [0, -2, 2.5, "hot", [2, 4], [1, 3, 2], [1, np.inf], [1], [1, 0.5]])
def test_a_bad_ladder_is_named(bad):
    with pytest.raises((ValueError, TypeError), match=r"`temperatures` is .*begin with 1"):
        pm.mh_sample(two_modes, SMALLER, temperatures=bad)
