"""Every doubtful run warns, under the user's filters, whatever other threads do."""

import logging
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import arviz as az
import numpy as np
import pytest

import ppmh as pm
from ppmh.results.rank_diagnostics import bulk_ess, rhat, tail_ess
from ppmh.sampling.options import silenced


@pytest.fixture(scope="module")
def model():
    with pm.Model() as model:
        pm.Normal("x", shape=3)
    return model


def short_run(model, draws=3, seed=1):
    return pm.sample(draws, model=model, random_seed=seed, quiet=True, cores=1)


@pytest.mark.parametrize(("action", "shown"), [("default", 3), ("once", 1), ("ignore", 0)])
def test_a_loop_warns_each_time_unless_a_filter_says_otherwise(model, action, shown):
    with warnings.catch_warnings(record=True, action=action) as caught:
        for _ in range(3):
            short_run(model)
    assert [each.filename for each in caught] == [__file__] * shown


def test_a_filter_for_the_callers_module_can_make_it_an_error(model):
    with warnings.catch_warnings(action="ignore"), pytest.raises(pm.ConvergenceWarning) as raised:
        warnings.filterwarnings("error", module=__name__)
        short_run(model)
    assert raised.value.idata.posterior["x"].shape == (4, 3, 3)


def test_find_map_warns_each_time():
    with pm.Model(), warnings.catch_warnings(record=True, action="default") as caught:
        pm.Normal("x", 3, initval=0.0)
        for _ in range(2):
            pm.find_MAP(maxeval=1, progressbar=False)
    assert len(caught) == 2


def test_threads_get_the_draws_and_warnings_of_a_loop_and_no_filter_is_swapped(model, monkeypatch):
    def runs(mapper):
        results = list(mapper(lambda seed: short_run(model, 20, seed), range(6)))
        messages = sorted(str(caught.pop().message) for _ in range(len(caught)))
        return [x.posterior["x"].values for x in results], messages

    with warnings.catch_warnings(record=True, action="default") as caught:
        draws, messages = runs(map)
        filters = list(warnings.filters)
        with monkeypatch.context() as patch, ThreadPoolExecutor(3) as pool:
            patch.delattr(warnings, "catch_warnings")
            threaded_draws, threaded_messages = runs(pool.map)
        assert warnings.filters == filters
    assert len(messages) >= 6 and threaded_messages == messages
    np.testing.assert_array_equal(threaded_draws, draws)


def test_quiet_is_for_its_own_thread(caplog):
    log = logging.getLogger("ppmh")
    with caplog.at_level(logging.INFO, "ppmh"), silenced(True):
        log.info("ours")
        other = threading.Thread(target=log.info, args=["theirs"])
        other.start()
        other.join()
    assert caplog.messages == ["theirs"]


@pytest.mark.parametrize("shape", [(1, 50), (2, 4), (2, 7), (4, 10), (4, 301)])
def test_the_figures_are_those_of_arviz(shape):
    for seed in range(5):
        noise = np.random.default_rng(seed).normal(size=shape)
        alternating = noise + (-1) ** np.arange(shape[1])
        for draws in noise, noise.cumsum(axis=1), alternating, np.rint(noise).astype(int):
            assert bulk_ess(draws) == pytest.approx(az.ess(draws))
            tails = (az.ess(draws, method="quantile", prob=p) for p in (0.05, 0.95))
            assert tail_ess(draws) == pytest.approx(min(tails))
            if len(draws) > 1:
                assert rhat(draws) == pytest.approx(az.rhat(draws), nan_ok=True)
