import logging
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import arviz as az
import numpy as np
import pytest
import scipy.stats
from safety.runs import QUIET, Density, arrays, assert_prefix, assert_same, boxed, length, schools

import ppmh as pm
from ppmh._progress import Progress
from ppmh.engine.chains import Chains
from ppmh.engine.plan import plan_for
from ppmh.engine.warm_up import WarmUp
from ppmh.sampling.options import usable_cores

SCHOOLS = QUIET | {"model": schools(), "random_seed": 1}


def test_var_names_select_without_changing_the_draws():
    some = pm.sample(30, var_names=["double", SCHOOLS["model"]["mu"]], **SCHOOLS)
    assert list(some.posterior.data_vars) == ["mu", "double"]
    assert_prefix(some, pm.sample(30, **SCHOOLS))


def test_kept_warm_up_has_its_own_groups():
    with pm.Model():
        pm.Deterministic("boxed", pm.BlackBox(np.square, pm.Normal("x")))
        kept = pm.sample(30, tune=70, discard_tuned_samples=False, random_seed=1, **QUIET)
        assert_prefix(pm.sample(30, tune=70, random_seed=1, **QUIET), kept)
    warm_up = kept.warmup_posterior
    assert length(kept, "warmup_posterior") == length(kept, "warmup_sample_stats") == 70
    np.testing.assert_array_equal(warm_up["boxed"], warm_up["x"] ** 2)
    expected = -0.5 * (warm_up["x"] ** 2 + np.log(2 * np.pi))
    np.testing.assert_allclose(kept.warmup_sample_stats["lp"], expected)


def test_no_two_variables_share_an_array():
    with pm.Model():
        x = pm.Normal("x")
        pm.Deterministic("same", x)
        pm.Deterministic("again", x)
        result = pm.sample(5, discard_tuned_samples=False, **QUIET)
    values = list(arrays(result).values())
    assert not any(np.shares_memory(a, b) for i, a in enumerate(values) for b in values[:i])


def test_log_likelihood_on_request():
    result = pm.sample(10, idata_kwargs={"log_likelihood": True}, **SCHOOLS)
    theta, wide = (result.posterior[name].values for name in ("theta", "wide"))
    expected = scipy.stats.norm.logpdf([28, 8, -3, 12], theta, 8 + 4 * wide[..., None])
    np.testing.assert_allclose(result.log_likelihood["y"], expected)


@pytest.mark.filterwarnings("ignore:.*imputed")
def test_imputed_values_are_stored():
    with pm.Model():
        pm.Normal("y", pm.Normal("m"), observed=[1, np.nan, 3])
        assert {"m", "y", "y_unobserved"} == set(pm.sample(5, **QUIET).posterior.data_vars)


def test_target_accept_sets_the_acceptance_rate():
    with pm.Model():
        pm.Gamma("x", 2, 1, shape=2000)  # enough that a path takes several steps
        rates = [
            pm.sample(200, random_seed=1, **QUIET, **aim).sample_stats["accepted"].mean()
            for aim in ({"target_accept": 0.6}, {"nuts": {"target_accept": 0.97}})
        ]
    assert rates[0] < 0.85 < rates[1]
    with pytest.raises(ValueError, match="no variable of this run uses"):
        boxed(target_accept=0.9)


@pytest.mark.parametrize(
    ("option", "match"),
    [
        ({"draws": 0}, "`draws` is 0"),
        ({"thin": 1.5}, "`thin` is 1.5"),
        ({"chains": 0}, "`chains` is 0"),
        ({"cores": -1}, "`cores` is -1"),
        ({"random_seed": -1}, "`random_seed` is -1"),
        ({"random_seed": 1.5}, "`random_seed` is 1.5"),
        ({"random_seed": "a"}, "`random_seed` is 'a'"),
        ({"var_names": ["y"]}, r"`var_names` has \['y'\]"),
        ({"var_names": []}, "`var_names` has no names"),
        ({"target_ess": np.nan}, "`target_ess` is nan"),
        ({"target_accept": 1}, "`target_accept` is 1"),
        ({"max_draws": 10}, "with `target_ess`"),
        ({"nuts_sampler": "nutpie"}, "step="),
        ({"init": "advi"}, "`initvals`"),
        ({"callback": print}, "`target_ess`"),
        ({"return_inferencedata": False}, "idata.posterior"),
        ({"nuts": {"max_treedepth": 12}}, "target_accept"),
        ({"seed": 1}, "`random_seed`|random_seed,"),
        ({"idata_kwargs": {"dims": {}}}, "only 'log_likelihood'"),
        ({"idata_kwargs": {"log_likelihood": True}, "var_names": "mu"}, "needs draws of"),
        ({"chain": 1}, "Did you mean `chains`"),
    ],
)
def test_bad_options_say_what_to_use(option, match):
    with pytest.raises((TypeError, ValueError), match=match):
        pm.sample(**SCHOOLS | option)


def test_pymc_defaults_ask_for_nothing():
    result = pm.sample(5, return_inferencedata=True, init="auto", nuts_sampler=None, **SCHOOLS)
    assert_same(result, pm.sample(5, **SCHOOLS))


@pytest.mark.parametrize("quiet", [False, True])
def test_quiet_hides_progress_and_the_log(quiet, monkeypatch, capsys, caplog):
    monkeypatch.setattr("ppmh._progress._PATIENCE_SECONDS", 0)
    with pm.Model(), caplog.at_level(logging.INFO, "ppmh"):
        step = pm.MetropolisHastings(pm.Normal("a"))
        pm.Normal("b")
        pm.sample(step=step, quiet=quiet, random_seed=1)
    assert ("1000/1000" in capsys.readouterr().err) == ("No step names" in caplog.text) != quiet


def test_the_bar_waits_for_sampling_and_not_for_preparation(monkeypatch, capsys):
    clock = SimpleNamespace(perf_counter=lambda: now)
    monkeypatch.setattr("ppmh._progress.time", clock)
    now = 0.0
    with closing(Progress(True)) as bar:
        for now, phase in [(10.0, "early"), (10.4, "early"), (10.6, "late")]:  # noqa: B007
            bar.show(phase, 1, 2)
    shown = capsys.readouterr().err
    assert "late" in shown and "early" not in shown


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="no affinity on this system")
def test_default_cores_follow_affinity():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed)])
    try:
        assert usable_cores() == 1
    finally:
        os.sched_setaffinity(0, allowed)


@pytest.mark.parametrize("size", [10**4, 10**9])
def test_a_result_too_large_for_memory_is_refused_at_once(size):
    with pm.Model():
        pm.Normal("small")
        pm.Normal("large", shape=size)
        with pytest.raises(MemoryError, match=r"`thin`.*`var_names`.*'large'"):
            pm.sample(10**9)


def test_threads_sample_at_once():
    def job(seed):
        return (
            boxed(random_seed=seed)
            if seed % 3 == 0
            else pm.sample(**SCHOOLS | {"random_seed": seed})
        )

    with ThreadPoolExecutor(2) as pool:
        together = list(pool.map(job, range(6)))
    for seed, result in enumerate(together):
        assert_same(result, job(seed))


@pytest.mark.parametrize("tune", [None, 0, 90])
def test_warm_up_can_go_one_iteration_at_a_time(tune):
    def final_state(iterations):
        with Chains(plan_for(SCHOOLS["model"], None, 4), 4, 1, np.random.SeedSequence(1)) as chains:
            chains.start(None)
            warm_up, calls = WarmUp(chains, tune), 0
            while not warm_up.finished:
                warm_up.advance(iterations)
                calls += 1
            assert calls == (max(warm_up.done, 1) if iterations else 1)
            return chains.snapshot()[1], warm_up.done, warm_up.sweeps

    np.testing.assert_equal(final_state(1), final_state(None))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("chains", [1, 4])
def test_target_ess_is_reached_by_arviz_figures(chains):
    options = {"proposal": pm.proposals.RandomWalk(), "chains": chains}
    result = boxed(draws=100, target_ess=600, **options)
    ess = az.ess(result)["x"]
    assert 600 <= ess.min() < 1500
    assert chains == 1 or az.rhat(result)["x"].max() <= 1.01
    assert_same(result, boxed(draws=length(result), **options))


def test_target_ess_stops_at_its_cap():
    with pytest.warns(pm.ConvergenceWarning, match=r"short of target_ess=5000: x\[.\] has ESS"):
        assert length(boxed(draws=100, target_ess=5000, max_draws=700)) == 700


@pytest.mark.filterwarnings("ignore:Sampling was interrupted")
def test_target_ess_resumes(tmp_path):
    options, counter = {"draws": 50, "target_ess": 500}, Density()
    whole = boxed(counter, **options)
    stopped = boxed(Density(stop=counter.calls - 100), checkpoint=tmp_path / "run", **options)
    assert 50 < length(stopped) < length(whole)
    assert_same(boxed(checkpoint=tmp_path / "run", **options), whole)
