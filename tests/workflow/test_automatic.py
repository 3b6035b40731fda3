"""A deterministic that ppmh adds by itself is stored only while it is small."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ppmh as pm
from ppmh.engine import memory_limit

DATA = np.r_[np.nan, np.linspace(-1, 1, 99)]
QUIET = {"random_seed": 1, "quiet": True, "compute_convergence_checks": False, "cores": 1}


@pytest.fixture(autouse=True)
def room_for_100_draws(monkeypatch):
    monkeypatch.setattr(memory_limit, "_LARGEST_AUTOMATIC", 8 * 4 * 100 * DATA.size)


@pytest.fixture(scope="module")
def model():
    with pm.Model() as model, pytest.warns(pm.ImputationWarning):
        pm.Normal("y", pm.Normal("m"), observed=DATA)
    return model


def assert_whole(group):
    assert_array_equal(group["y"][..., 0], group["y_unobserved"][..., 0])
    assert (group["y"][..., 1:] == DATA[1:]).all()


@pytest.mark.parametrize(
    "options",
    [{"thin": 3}, {"target_ess": 20, "thin": 10}, {"tune": 40, "discard_tuned_samples": False}],
    ids=str,
)
def test_a_small_one_is_kept(model, options):
    assert_whole(pm.sample(60, model=model, **options, **QUIET).posterior)


@pytest.mark.parametrize(
    "options",
    [{"draws": 101}, {"target_ess": 2000}, {"discard_tuned_samples": False}],
    ids=str,
)
def test_a_large_one_is_left_out_and_can_be_computed(model, options):
    with pytest.warns(UserWarning, match="'y' is left out.*compute_deterministics"):
        result = pm.sample(model=model, **{"draws": 99} | options, **QUIET)
    assert "y" not in result.posterior
    again = pm.compute_deterministics(result.posterior, var_names=["y"], model=model)
    assert_whole({"y": again["y"], "y_unobserved": result.posterior["y_unobserved"]})


def test_naming_it_keeps_it(model):
    assert_whole(pm.sample(200, model=model, var_names=["y", "y_unobserved"], **QUIET).posterior)


def test_a_checkpoint_can_grow_past_the_limit(model, tmp_path):
    short = pm.sample(50, model=model, checkpoint=tmp_path / "run", **QUIET).posterior
    assert_whole(short)
    assert_whole(pm.read_checkpoint(tmp_path / "run").posterior)
    with pytest.warns(UserWarning, match="'y' is left out"):
        long = pm.sample(150, model=model, checkpoint=tmp_path / "run", **QUIET).posterior
    assert_array_equal(long["m"][:, :50], short["m"])
    assert pm.read_checkpoint(tmp_path / "run").posterior.equals(long)


def test_a_shorter_run_gets_what_the_checkpoint_had_no_room_for(model, tmp_path):
    with pytest.warns(UserWarning, match="'y' is left out"):
        pm.sample(150, model=model, checkpoint=tmp_path / "run", **QUIET)
    assert_whole(pm.sample(50, model=model, checkpoint=tmp_path / "run", **QUIET).posterior)


def test_probabilities_that_follow_an_unknown_index_can_grow_too(tmp_path):
    with pm.Model():
        eta = pm.Normal("b", shape=2)[pm.Poisson("k", 0.5)] * np.linspace(-1, 1, 60)
        pm.OrderedLogistic("y", eta, [-1, 1], observed=np.arange(60) % 3)
        assert "y_probs" in pm.sample(20, checkpoint=tmp_path / "run", **QUIET).posterior
        with pytest.warns(UserWarning, match="'y_probs' is left out"):
            pm.sample(100, checkpoint=tmp_path / "run", **QUIET)


def test_an_error_carries_a_small_one(tmp_path):
    calls = itertools.count()
    with pm.Model(), pytest.warns(pm.ImputationWarning):
        pm.Normal("y", m := pm.Normal("m"), observed=DATA)
        pm.Potential("fails", pm.BlackBox(lambda _: 0 / (next(calls) < 100), m))
        with pytest.raises(ZeroDivisionError) as caught:
            pm.sample(90, tune=0, target_ess=1e4, checkpoint=tmp_path / "run", **QUIET)
    assert caught.value.idata.posterior.sizes["draw"]
    assert_whole(caught.value.idata.posterior)


def test_ordinal_probabilities_are_left_out_but_not_the_users_own():
    x = np.linspace(-1, 1, 120)
    with pm.Model(), pytest.warns(UserWarning, match="'y_probs' is left out"):
        eta = pm.Deterministic("eta", pm.Normal("b") * x)
        pm.OrderedLogistic("y", eta, [-1, 1], observed=np.arange(120) % 3)
        assert list(pm.sample(100, **QUIET).posterior.data_vars) == ["b", "eta"]


def test_those_that_pymc_adds_are_left_out_too():
    pymc = pytest.importorskip("pymc")
    with pymc.Model(), pytest.warns(UserWarning) as caught:
        b = pymc.Normal("b")
        pymc.Normal("y", b, observed=DATA)
        eta = pymc.Deterministic("eta", b * np.linspace(-1, 1, 120))
        pymc.OrderedLogistic("k", eta, np.array([-1.0, 1]), observed=np.arange(120) % 3)
        result = pm.sample(101, **QUIET)
    assert set(result.posterior.data_vars) == {"b", "y_unobserved", "eta"}
    assert sum("is left out" in str(each.message) for each in caught) == 2
