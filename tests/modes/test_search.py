"""With no settings, every chain visits every mode in proportion to its mass."""

import logging
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from monte_carlo import assert_mean, assert_moments
from scipy import special, stats

import ppmh as pm
from ppmh.engine.plan import plan_for

QUIET = {"random_seed": 1, "quiet": True, "cores": 1}
pytestmark = pytest.mark.filterwarnings("error::ppmh.ConvergenceWarning")


def bumps(m, x, scale=0.1):
    """A wide mode of weight 0.7 at -3, and a narrow one at 5."""
    wide = np.log(0.7) - 0.5 * m.sum((x + 3) ** 2)
    narrow = np.log(0.3) - 0.5 * m.sum(((x - 5) / scale) ** 2) - x.size * np.log(scale)
    return m.logaddexp(wide, narrow)


def declared():
    x = pm.Uniform("x", -10, 10, shape=2)
    pm.Potential("fit", bumps(pm.math, x))


def boxed(function=lambda x: bumps(np, x), **options):
    pm.Potential("fit", pm.BlackBox(function, pm.Uniform("x", -10, 10, shape=2), **options))


def noisy():
    boxed(lambda x, rng: bumps(np, x) + 0.5 * rng.normal(), rng=True)


def improper_prior():
    pm.Potential("fit", bumps(pm.math, pm.Flat("x", shape=2, initval=[-3, -3]), 0.3))


def with_labels_that_follow():
    declared()
    pm.Bernoulli("z", logit_p=3 * pm.modelcontext()["x"][0], shape=200)


def with_other_integers():
    declared()
    pm.Poisson("count", 40)


def with_a_funnel():
    declared()
    pm.Normal("y", pm.Normal("u", 0, pm.HalfNormal("s"), shape=8), 0.5, observed=np.arange(8) / 4)


def assert_both_modes(result, share=0.3):
    narrow = result.posterior["x"].values[..., 0] > 2
    assert_mean(narrow, share)
    assert (np.abs(narrow.mean(axis=1) - share) < 0.15).all()
    np.testing.assert_array_equal(result.sample_stats["mode"], narrow)


@pytest.mark.parametrize(
    "declare",
    [
        declared,
        boxed,
        noisy,
        improper_prior,
        with_labels_that_follow,
        with_other_integers,
        with_a_funnel,
    ],
)
def test_a_narrow_mode_beside_a_wide_one(declare):
    with pm.Model():
        declare()
        for seed in (1, 2):
            assert_both_modes(pm.sample(**QUIET | {"random_seed": seed}))


@pytest.mark.filterwarnings("ignore::ppmh.ConvergenceWarning")
def test_without_the_search_the_check_fails():
    with pm.Model():
        declared()
        result = pm.sample(mode_search=False, initvals={"x": [-3, -3]}, **QUIET)
    assert (result.posterior["x"] < 2).all()


@pytest.mark.parametrize(
    "options",
    [
        {"temperatures": 4},
        {"tune": 300},
        {"chains": 1, "draws": 3000},
        {
            "mode_search": True,
            "step": pm.MetropolisHastings(
                proposal=pm.proposals.Mixture(
                    [pm.proposals.RandomWalk(), pm.proposals.Hamiltonian()]
                )
            ),
        },
    ],
    ids=lambda options: next(iter(options)),
)
def test_jumps_compose_with_other_options(options):
    with pm.Model():
        declared()
        assert_both_modes(pm.sample(**options, **QUIET))


def test_a_function_may_raise_where_only_the_search_and_the_jumps_go():
    raised = []

    def logp(x):
        if np.abs(x).max() > 60:
            raised.append(x)
            raise OverflowError
        return bumps(np, x, 0.5)

    pm.mh_sample(logp, [-3.0, -3.0], 10, compute_convergence_checks=False, **QUIET)
    before = len(raised)
    assert_both_modes(pm.mh_sample(logp, [-3.0, -3.0], 3000, **QUIET))
    assert len(raised) > 2 * before > 0


def test_a_box_is_called_only_inside_the_prior_and_for_the_stated_share():
    seen = []
    with pm.Model():
        boxed(lambda x: seen.append(x) or -0.5 * x @ x)
        without = pm.sample(mode_search=False, **QUIET)
        before = len(seen)
        result = pm.sample(**QUIET)
    assert (np.abs(seen) < 10).all()
    assert 0 < len(seen) - 2 * before < 1.3 * 400 * (2 + 1)
    np.testing.assert_array_equal(result.posterior["x"], without.posterior["x"])
    assert not result.sample_stats["mode"].any()


def test_a_start_adds_a_mode_that_no_search_would_find():
    with pm.Model():
        pm.Potential("fit", bumps(pm.math, pm.Uniform("x", -10, 10, shape=2), 1e-5))
        assert_both_modes(pm.sample(initvals=[{"x": [5, 5]}, None, None, None], **QUIET))


def test_a_peak_on_a_shelf():
    with pm.Model():
        x = pm.Uniform("x", -500, 500)
        pm.Potential("fit", pm.math.logaddexp(-0.5 * (x - 100) ** 2, np.log(0.005)))
        draws = pm.sample(**QUIET).posterior["x"]
    assert_mean(abs(draws - 100) > 5, 990 * 0.005 / (5 + np.sqrt(2 * np.pi)))


def test_both_ends_of_a_range_of_angles():
    with pm.Model():
        pm.Potential("fit", 400 * pm.math.cos(pm.Uniform("angle", 0, 2 * np.pi) - 0.03))
        draws = pm.sample(**QUIET).posterior["angle"]
    assert_mean(draws > np.pi, stats.vonmises.cdf(-0.03, 400))


def test_an_angle_has_no_mode_for_each_winding():
    with pm.Model():
        pm.Potential("fit", 30 * pm.math.cos(2 * pm.VonMises("angle", 0, 0.5)))
        result = pm.sample(**QUIET)
    grid = np.linspace(-np.pi, np.pi, 10_000, endpoint=False)
    weights = special.softmax(30 * np.cos(2 * grid) + 0.5 * np.cos(grid))
    assert_mean(abs(result.posterior["angle"]) > 1.5, weights[abs(grid) > 1.5].sum())
    assert result.sample_stats["mode"].max() == 1


def test_a_true_peak_far_out_in_a_wide_prior():
    t = np.arange(-300.0, 300)
    y = 3 * np.exp(-0.5 * ((t - 230) / 2) ** 2) + np.exp(-0.5 * (t / 4) ** 2)
    with pm.Model():
        bump = 3 * pm.math.exp(-0.5 * ((t - pm.Normal("centre", 0, 80)) / 2) ** 2)
        pm.Normal("y", bump, 0.5, observed=y)
        assert_mean(pm.sample(**QUIET).posterior["centre"], 230 - 230 / 80**2 / 15.95)


def test_a_ring_is_one_mode():
    with pm.Model():
        x = pm.Normal("x", 0, 100, shape=2)
        pm.Potential("fit", -0.5 * ((pm.math.sqrt((x**2).sum()) - 3) / 0.3) ** 2)
        result = pm.sample(**QUIET)
    assert_moments(result.posterior["x"], 0, (9 + 3 * 0.09) / 2)
    assert not result.sample_stats["mode"].any()


def test_both_signs_of_a_factor_are_visited():
    rng = np.random.default_rng(1)
    y = np.outer(rng.normal(size=30), [1, 2, -1.5]) + 0.5 * rng.normal(size=(30, 3))
    with pm.Model():
        fit = pm.Normal("scores", shape=(30, 1)) * pm.Normal("loadings", 0, 2, shape=3)
        pm.Normal("y", fit, pm.HalfNormal("s"), observed=y)
        assert_mean(pm.sample(**QUIET).posterior["loadings"][..., 1] > 0, 0.5)


def mixture_of(count):
    y = np.random.default_rng(0).normal(6 * np.arange(count), 1, (15, count)).ravel()
    weights = pm.Dirichlet("w", np.full(count, 5.0))
    pm.NormalMixture("y", weights, pm.Normal("means", 3 * count, 20, shape=count), 1, observed=y)


def test_relabellings_are_counted_and_named(caplog):
    with pm.Model(), caplog.at_level(logging.INFO, "ppmh"):
        mixture_of(3)
        result = pm.sample(random_seed=1, progressbar=False)
    assert "has 6 modes, with weights 0.1" in caplog.text
    assert "give 'means' `transform=pm.distributions.transforms.ordered`" in caplog.text
    assert_mean(result.posterior["means"].argmin("means_dim_0") == 0, 1 / 3)


def test_too_many_modes_give_a_warning():
    with pm.Model(), warnings.catch_warnings(record=True, action="always") as caught:
        pm.Potential("fit", 30 * pm.math.cos(pm.Uniform("x", -20, 20, shape=6)))
        pm.sample(200, **QUIET)
    assert any("still turning up" in str(each.message) for each in caught)


def test_draws_do_not_depend_on_cores_or_on_an_executor():
    with pm.Model(), ThreadPoolExecutor(2) as pool:
        boxed()
        options = {"compute_convergence_checks": False, "tune": 100, **QUIET}
        here, there = (pm.sample(20, **options | x) for x in ({}, {"cores": 2, "executor": pool}))
    np.testing.assert_array_equal(here.posterior["x"], there.posterior["x"])


def test_a_checkpoint_keeps_the_modes_and_is_resumed_without_a_search(tmp_path):
    seen = []
    with pm.Model():
        boxed(lambda x: seen.append(None) or bumps(np, x))
        options = {"compute_convergence_checks": False, **QUIET}
        whole = pm.sample(60, **options)
        pm.sample(40, checkpoint=tmp_path / "run", **options)
        seen.clear()
        resumed = pm.sample(60, checkpoint=tmp_path / "run", **options)
    np.testing.assert_array_equal(resumed.posterior["x"], whole.posterior["x"])
    assert len(seen) < 800 and pm.read_checkpoint(tmp_path / "run").sample_stats["mode"].any()


def test_a_pymc_model_is_searched():
    pymc = pytest.importorskip("pymc")
    with pymc.Model():
        x = pymc.Normal("x", 0.1, 3, shape=1)
        pymc.Normal("y", x**2, 0.1, observed=[9.0])
        draws = pm.sample(**QUIET).posterior["x"]
    assert_mean(draws > 0, special.expit(0.6 / 9))


X = np.linspace(-1, 1, 12).reshape(6, 2)


@pytest.mark.parametrize(
    ("declare", "is_concave"),
    [
        (lambda b: pm.Bernoulli("y", logit_p=X @ b, observed=[0, 1, 0, 1, 1, 1]), True),
        (lambda b: pm.Poisson("y", pm.math.exp(X @ b), observed=np.arange(6)), True),
        (lambda b: pm.Laplace("y", X @ b, 2, observed=np.arange(6)), True),
        (lambda b: pm.Binomial("y", 9, pm.Beta("p", 1, 3), observed=2), True),
        (lambda b: pm.Normal("y", 1, pm.HalfNormal("s"), observed=[2.0, 3.0]), True),
        (lambda b: pm.Potential("wall", pm.math.switch(b.sum() < 1, 0, -np.inf)), True),
        (lambda b: pm.Potential("gap", pm.math.switch(abs(b) > 1, 0, -np.inf)), False),
        (lambda b: pm.Normal("y", b**2, 1, observed=[4, 4]), False),
        (lambda b: pm.Normal("y", b[0] * b[1], 1, observed=4), False),
        (lambda b: pm.Cauchy("y", b[0], 0.1, observed=[-2, 2]), False),
        (lambda b: pm.Normal("y", b[0], pm.HalfNormal("s"), observed=[20.0, 21.0]), False),
        (lambda b: pm.Potential("p", [1, -1] * pm.math.softplus(9 * b)), False),
        (lambda b: pm.Normal("y", b[0] + 9 * pm.Bernoulli("k", 0.5), 0.1, observed=4), False),
    ],
)
def test_the_search_is_skipped_only_where_the_graph_rules_out_a_second_mode(declare, is_concave):
    with pm.Model() as model:
        declare(pm.Normal("b", shape=2))
    assert plan_for(model, None, 4).space.has_one_mode == is_concave


@pytest.mark.parametrize("bad", [-1, "yes", np.nan])
def test_a_bad_effort_is_named(bad):
    with pm.Model(), pytest.raises((TypeError, ValueError), match="mode_search"):
        pm.Normal("x")
        pm.sample(mode_search=bad)


def test_progress_names_the_stage_the_calls_and_the_time(monkeypatch, capsys):
    monkeypatch.setattr("ppmh._progress._PATIENCE_SECONDS", 0)
    monkeypatch.setenv("COLUMNS", "120")
    pm.mh_sample(lambda x: -0.5 * x * x, 0.0, random_seed=1)
    lines = capsys.readouterr().err.splitlines()
    for stage, line in zip(("Searching for modes", "Warming up", "Sampling"), lines, strict=True):
        assert stage in line and " calls" in line and "0:00:" in line


@pytest.mark.parametrize("seed", [1, 3])
def test_held_counts_do_not_gather_the_chains_in_one_mode(seed):
    """Given the counts' starts, one sign of `x` has all the mass. In truth each has half."""
    with pm.Model():
        x = pm.Normal("x", 0, 3)
        pm.Normal("y", x**2, 0.2, observed=4.0)
        pm.Poisson("z", np.exp(1.5 * x), shape=50)
        with warnings.catch_warnings(action="ignore"):
            result = pm.sample(200, **QUIET | {"random_seed": seed, "chains": 16})
    assert 0 < (result.posterior["x"] > 0).mean() < 1


def test_a_mode_that_a_held_count_disfavours_is_reported():
    with pm.Model(), pytest.warns(pm.ConvergenceWarning) as caught:
        n, x = pm.Poisson("n", 300), pm.Normal("x", 1, 3)
        pm.Normal("square", x * x, 0.02, observed=4.0)
        pm.Normal("total", n + 5 * x, 2, observed=310.0)
        pm.sample(**QUIET)
    assert any("2 modes" in str(each.message) for each in caught)


def test_an_unbounded_integer_reaches_both_its_modes():
    with pm.Model():
        k = pm.NegativeBinomial("k", mu=100, alpha=2)
        pm.Normal("y", abs(k - 150), 1, observed=60.0)
        draws = pm.sample(4000, **QUIET).posterior["k"].values
    grid = np.arange(400)
    weights = stats.nbinom.pmf(grid, 2, 2 / 102) * stats.norm.pdf(abs(grid - 150) - 60)
    assert_mean(draws > 150, weights[grid > 150].sum() / weights.sum())


def test_the_evidence_is_doubted_where_modes_are_missing():
    with pm.Model():
        pm.Normal("y", pm.Normal("x", 0.1, 1, shape=8) ** 2, 0.1, observed=np.full(8, 4.0))
        with pytest.warns(pm.ConvergenceWarning):
            result = pm.sample(**QUIET)
        with pytest.warns(pm.ConvergenceWarning, match="search for modes was incomplete"):
            pm.evidence(result, random_seed=1)


@pytest.mark.parametrize(("trials", "is_searched"), [(1, True), (6, False)])
def test_independent_change_times_are_left_to_their_walk(trials, is_searched):
    with pm.Model() as model:
        when, rise = pm.Uniform("when", 0, 9, shape=(trials, 1)), pm.Normal("rise")
        pm.Normal("y", rise * (when < np.arange(10)), observed=np.ones((trials, 10)))
    assert (plan_for(model, None, 4).climber is not None) == is_searched
