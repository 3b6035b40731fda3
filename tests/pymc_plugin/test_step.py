"""The step inside `pymc.sample`."""

import subprocess
import sys

import arviz as az
import numpy as np
import pytest
from scipy import stats

pm = pytest.importorskip("pymc")

from monte_carlo import assert_mean, assert_moments, assert_quantiles  # noqa: E402

import ppmh  # noqa: E402
from ppmh.pymc import MetropolisHastings  # noqa: E402

QUIET = {"random_seed": 1, "progressbar": False, "compute_convergence_checks": False, "chains": 2}


def log_normal(x):
    return ppmh.LogNormal.dist(ppmh.math.log(x), 0.8)


def test_gamma_beside_nuts_in_spawned_workers():
    with pm.Model():
        x = pm.Gamma("x", 3, 2)
        pm.Normal("y", x, 1)
        step = MetropolisHastings([x], proposal=lambda x: ppmh.LogNormal.dist(np.log(x), 0.8))
        result = pm.sample(2000, tune=200, step=step, cores=2, mp_ctx="spawn", **QUIET)
    assert_moments(result.posterior["x"], 1.5, 0.75)
    assert_moments(result.posterior["y"], 1.5, 1.75)
    assert "tree_depth" in result.sample_stats
    assert 0.3 < result.sample_stats["accepted"].mean() < 0.7


def test_the_check_fails_without_the_hastings_term():
    wrong = ppmh.proposals.Custom(lambda rng, x: x * rng.lognormal(0, 0.8), symmetric=True)
    with pm.Model():
        step = MetropolisHastings(pm.Gamma("x", 3, 2), wrong)
        draws = pm.sample(2000, tune=200, step=step, cores=1, **QUIET).posterior["x"]
    with pytest.raises(AssertionError, match=r"is not 1\.5"):
        assert_mean(draws, 1.5)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_adaptation_does_not_leak_between_chains():
    with pm.Model():
        wide, count = pm.Normal("wide", 0, [100, 0.01]), pm.Poisson("count", 30)
        steps = [MetropolisHastings([wide]), MetropolisHastings([count])]
        serial = pm.sample(step=steps, cores=1, **QUIET).posterior
        forked = pm.sample(step=steps, cores=2, mp_ctx="fork", **QUIET).posterior
    np.testing.assert_array_equal(serial["wide"], forked["wide"])
    np.testing.assert_array_equal(serial["count"], forked["count"])
    assert not np.array_equal(*serial["wide"].values)
    assert_moments(serial["wide"], 0, np.array([100, 0.01]) ** 2)
    assert_moments(serial["count"], 30, 30)


def test_other_steps_leave_no_stale_density():
    with pm.Model():
        a = pm.Normal("a")
        b = pm.Normal("b", a, 0.5)
        steps = [MetropolisHastings(a, pm.Normal.dist(1, 2)), pm.Metropolis([b])]
        result = pm.sample(6000, tune=300, step=steps, cores=1, **QUIET)
    draws = result.posterior
    assert_moments(draws["a"], 0, 1)
    assert_moments(draws["b"] - draws["a"], 0, 0.25)
    assert result.sample_stats["accepted"].shape == (2, 6000, 2)


@pytest.mark.parametrize("proposal", [None, log_normal])
def test_a_variable_that_bounds_another(proposal):
    with pm.Model():
        top = pm.Gamma("top", 3, 2)
        below = pm.Uniform("below", 0, top)
        weights = pm.Dirichlet("weights", [1.0, 2.0, 3.0])
        steps = [MetropolisHastings(top, proposal), MetropolisHastings([below, weights])]
        # Chains seldom enter the upper tail, so a short run understates the variance's error.
        draws = pm.sample(12_000, step=steps, cores=1, **QUIET).posterior
    assert_moments(draws["top"], 1.5, 0.75)
    assert_quantiles(draws["below"] / draws["top"], stats.uniform.ppf)
    assert_mean(draws["weights"], np.array([1, 2, 3]) / 6)


def test_data_set_after_the_step_was_made():
    with pm.Model():
        x = pm.Normal("x")
        pm.Normal("y", x, observed=pm.Data("data", [0.0]))
        step = MetropolisHastings()
        pm.set_data({"data": [2.0, 4.0]})
        assert_moments(pm.sample(step=step, cores=1, **QUIET).posterior["x"], 2, 1 / 3)


def test_bad_steps_are_refused_at_once():
    with pm.Model():
        foreign = pm.Normal("x", shape=2)
    with pm.Model():
        x = pm.Normal("x", shape=2)
        y = pm.Normal("y", x, observed=[0, 1])
        for variable in (y, x[0], foreign, pm.Deterministic("d", 2 * x)):
            with pytest.raises(ValueError, match="not a whole free variable"):
                MetropolisHastings([variable])
        with pytest.raises(ValueError, match="discrete"):
            MetropolisHastings([x], ppmh.Poisson.dist(3))
        with pytest.raises(ValueError, match="cannot propose from"):
            MetropolisHastings([x], pm.Moyal.dist())


def test_importing_ppmh_leaves_pymc_alone():
    code = "import sys, ppmh; assert 'pymc' not in sys.modules; ppmh.pymc.MetropolisHastings"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=ppmh.__path__[0] + "/..")


@pytest.mark.parametrize("tune", [12, 1000])
def test_a_warm_up_of_unknown_length_leaves_an_exact_kernel(monkeypatch, tune):
    monkeypatch.setattr(  # as in PyMC 5
        MetropolisHastings, "setup_chain", lambda step, rng, tune, draws: step.set_rng(rng)
    )
    with pm.Model():
        pm.Normal("c", pm.math.sin(2 * pm.Normal("d")), 0.2)
        step = MetropolisHastings(proposal=ppmh.proposals.Fitted())
        result = pm.sample(15_000, tune=tune, step=step, cores=1, **QUIET)
    assert_moments(result.posterior["d"], 0, 1)


def test_a_funnel_is_recentred_while_another_step_moves_its_parent():
    with pm.Model():
        mean, v = pm.Normal("mean", 0, 0.01), pm.Normal("v", 0, 3)
        x = pm.Normal("x", mean, pm.math.exp(v / 2), shape=9)
        steps = [MetropolisHastings([v, x]), MetropolisHastings([mean])]
        draws = pm.sample(2000, step=steps, cores=1, **QUIET).posterior["v"].values
    assert az.ess(draws) > 1000
    assert_quantiles(draws, stats.norm(0, 3).ppf, (0.01, 0.5, 0.99))


def test_a_users_density_and_proposal_are_traced_for_each_run():
    now = {"centre": 0.0}
    with pm.Model():
        x = pm.CustomDist("x", logp=lambda x: -0.5 * (x - now["centre"]) ** 2)
        step = MetropolisHastings([x], lambda x: ppmh.Normal.dist(now["centre"], 2))
        ppmh.sample(10, **QUIET)
        now["centre"] = 7.0
        assert_moments(ppmh.sample(**QUIET).posterior["x"], 7, 1)
        assert_moments(pm.sample(tune=50, step=step, cores=1, **QUIET).posterior["x"], 7, 1)
