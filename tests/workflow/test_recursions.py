"""Models with a scan in them, through sampling, new data, prediction and copies."""

import copy
import itertools
import pickle

import numpy as np
import pytest
from monte_carlo import assert_mean, assert_moments
from scipy import signal, stats

import ppmh as pm
from ppmh.graph import INT, placeholder
from ppmh.proposals.steps.detect import StepFinder, may_have_steps
from ppmh.proposals.structured.stacking import stacked
from ppmh.target.build import build_target

OPTIONS = {"random_seed": 1, "quiet": True, "cores": 1}
RAIN = np.random.default_rng(0).exponential(1, 40)


def stored(rain):
    return signal.lfilter([1], [1, -0.7], rain, axis=0)


FLOW = 2 * stored(RAIN[:30]) + np.random.default_rng(1).normal(0, 1, 30)
PRECISION = 1 + (stored(RAIN[:30]) ** 2).sum()
MEAN = stored(RAIN[:30]) @ FLOW / PRECISION


def reservoir():
    with pm.Model() as model:
        rain, gain = pm.Data("rain", RAIN[:30]), pm.Normal("gain")
        _, level = pm.scan(lambda s, x: (0.7 * s + gain * x,) * 2, 0.0, rain)
        level = pm.Deterministic("level", level)
        pm.Normal("flow", level, 1, observed=FLOW, shape=rain.shape)
    return model


def test_a_fit_forecasts_and_scores_its_data():
    with reservoir():
        result = pm.sample(**OPTIONS)
        gain = result.posterior["gain"].values
        assert_moments(gain, MEAN, 1 / PRECISION)
        pm.compute_log_likelihood(result, progressbar=False)
        expected = stats.norm.logpdf(FLOW, gain[..., None] * stored(RAIN[:30]))
        np.testing.assert_allclose(result.log_likelihood["flow"], expected)
        pm.set_data({"rain": RAIN})
        forecast = pm.sample_posterior_predictive(result, random_seed=1, progressbar=False)
    assert_mean(forecast.posterior_predictive["flow"].values[..., 30:], MEAN * stored(RAIN)[30:])


def test_tempering():
    result = pm.sample(model=reservoir(), temperatures=3, **OPTIONS)
    assert_moments(result.posterior["gain"].values, MEAN, 1 / PRECISION)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_has_its_own_data(clone):
    model = reservoir()
    other = clone(model)
    pm.set_data({"rain": RAIN}, model=other)
    for each, length in ((model, 30), (other, 40)):
        np.testing.assert_allclose(each["level"].eval({each["gain"]: 1}), stored(RAIN[:length]))


def test_a_checkpoint_knows_the_step(tmp_path):
    def run(weight):
        with pm.Model():
            last, _ = pm.scan(lambda s, x: (weight * s + x, None), pm.Normal("a"), RAIN[:3])
            pm.Normal("y", last, observed=1.0)
            options = OPTIONS | {"compute_convergence_checks": False}
            return pm.sample(50, checkpoint=tmp_path / "run", **options).posterior["a"].values

    np.testing.assert_array_equal(run(0.5), run(0.5))
    with pytest.raises(pm.CheckpointError):
        run(0.6)


def test_lengths_and_types_follow_the_data():
    with pm.Model() as model:
        x, steps = pm.Data("x", np.ones((3, 2), int)), pm.Data("steps", 2)

        def step(s, row):
            inner, _ = pm.scan(lambda total, v: (total + v, None), row[0] * 0, row)
            return s + row * pm.math.arange(s.shape[0]), inner

        last, totals = pm.scan(step, x[0], x)
        doubled = pm.scan(lambda s, _: (2 * s, s), 1.0, length=steps + x.shape[1])[1]
        for name, node in {"last": last, "totals": totals, "doubled": doubled}.items():
            pm.Deterministic(name, node)
        pm.set_data({"x": np.full((4, 3), 0.5), "steps": 1})
        drawn = pm.sample_prior_predictive(1, random_seed=1).prior
    expected = {"last": [0.5, 2.5, 4.5], "totals": [1.5] * 4, "doubled": [1, 2, 4, 8]}
    for name, values in expected.items():
        np.testing.assert_array_equal(drawn[name][0, 0], values)
        np.testing.assert_array_equal(model[name].eval(), values)
        assert model[name].shape == (len(values),)


def test_series_that_new_data_makes_unequal():
    with pm.Model():
        x, y = pm.Data("x", [1.0, 2.0]), pm.Data("y", [1.0, 2.0])
        pm.Potential("p", pm.scan(lambda s, v: (s * v[0] / v[1], s), pm.Normal("a"), (x, y))[0])
        pm.set_data({"x": [1.0, 2.0, 3.0]})
        with pytest.raises(ValueError, match=r"'p' does not fit.*series of length 3, 2"):
            pm.sample(**OPTIONS)


@pytest.mark.parametrize("guarded", [False, True])
def test_discrete_unknowns_and_their_indices(guarded):
    """A walk over a table of three has no density past its end, unless a switch passes it over."""
    table = np.array([0.0, 0.7, -0.4])

    def step(place, move):
        score = pm.math.take(table, place := place + move)
        return place, pm.math.switch(place < 3, score, 0.5) if guarded else score

    with pm.Model():
        pm.Potential("fit", pm.scan(step, 0, pm.Bernoulli("moves", 0.6, shape=4))[1].sum())
        moves = pm.sample(**OPTIONS).posterior["moves"].values
    every = np.array(list(itertools.product([0, 1], repeat=4)))
    scores = np.append(table, [0.5 if guarded else -np.inf] * 2)[every.cumsum(1)].sum(1)
    assert_mean(moves, np.average(every, 0, np.exp(scores) * 1.5 ** every.sum(1)))


def test_a_switch_in_the_step_passes_over_a_lookup_that_no_step_changes():
    with pm.Model():
        k = pm.DiscreteUniform("k", 0, 3)
        step = lambda s, x: (pm.math.switch(k < 2, pm.math.take([1.0, 0], k), s), s)  # noqa: E731
        pm.Potential("fit", pm.scan(step, 0.0, length=2)[0])
        drawn = pm.sample(**OPTIONS).posterior["k"].values
    assert_mean(drawn[..., None] == np.arange(4), np.array([np.e, 1, 1, 1]) / (np.e + 3))


def test_known_indices_out_of_range_are_reported():
    with pm.Model():
        effects = pm.Normal("effects", shape=2)
        pm.Potential("fit", pm.scan(lambda s, k: (s + effects[k], s), 0.0, [0, 1, 2])[0])
        with pytest.raises(ValueError, match="index"):
            pm.sample(**OPTIONS)


def test_garch_forecasts_go_on_from_the_data():
    with pm.Model() as model:
        model.add_coord("day", length=3)
        pm.GARCH11("y", pm.HalfNormal("omega"), 0.3, 0.5, 1.0, observed=[1, -2, 4.0], dims="day")
        model.set_dim("day", 5)
        drawn = pm.sample_posterior_predictive([{"omega": 0.2}] * 4000, random_seed=1)
    y = drawn.posterior_predictive["y"].values
    following = 0.2 + 0.3 * 16 + 0.5 * (0.2 + 0.3 * 4 + 0.5 * (0.2 + 0.3 + 0.5))
    assert_moments(y[..., 3:], 0, np.array([following, 0.2 + 0.8 * following]))


def test_a_hidden_diffusion_is_fitted_and_goes_on():
    """With linear drift the path is normal, so its posterior is known."""
    with pm.Model() as model:
        model.add_coord("time", length=3)
        start, rates = pm.Normal.dist(), lambda x, pull: (-pull * x, 2.0)
        path = pm.EulerMaruyama("x", 0.25, rates, (2.0,), init_dist=start, dims="time")
        pm.Normal("y", path[2], observed=3.0)
        result = pm.sample(**OPTIONS)
        model.set_dim("time", 4)
        drawn = pm.sample_posterior_predictive(result, var_names=["x"], random_seed=1)
    share = (prior := 1 + 0.25 * 1.25) / (prior + 1)
    means, variances = np.array([3, 1.5]) * share, np.array([share, 1 + share / 4])
    assert_moments(drawn.posterior_predictive["x"].values[..., 2:], means, variances)


def test_a_diffusion_takes_its_variables_as_arguments():
    with pm.Model(), pytest.raises(ValueError, match="sde_fn uses pull"):
        pull = pm.Normal("pull")
        pm.EulerMaruyama("x", 1, lambda x: (pull * x, 1), (), init_dist=pm.Normal.dist(), steps=2)


@pytest.mark.filterwarnings("error")
def test_underflow_where_the_prior_has_no_mass_is_no_fault():
    """Warm-up's first paths fly so far that this filter divides zero by zero."""
    y = np.random.default_rng(1).normal(np.repeat([3, 9, 3, 9], 25))
    with pm.Model():
        means = pm.Normal("low", 3, 1) + pm.LogNormal("gap", 2, 0.3) * np.arange(2)

        def step(chances, y):
            joint = chances * pm.math.exp(-0.5 * (y - means) ** 2)
            return 0.05 + 0.9 * joint / joint.sum(), pm.math.log(joint.sum())

        pm.Potential("fit", pm.scan(step, [0.5, 0.5], y)[1].sum())
        low = pm.sample(**OPTIONS).posterior["low"]
    assert abs(low.mean() - y[y < 6].mean()) < low.std()


def test_a_long_scan_is_evaluated():
    rain = np.random.default_rng(2).exponential(1, 200_000)
    model = reservoir()
    pm.set_data({"rain": rain}, model=model)
    np.testing.assert_allclose(model["level"].eval({model["gain"]: 2}), 2 * stored(rain))


def test_a_threshold_in_the_step_is_found():
    with pm.Model() as model:
        limit, gain = pm.Normal("limit", 1, 0.5), pm.Normal("gain")
        step = lambda s, x: (0.5 * s + pm.math.switch(x > limit, gain, 0), s)  # noqa: E731
        pm.Normal("y", pm.scan(step, 0.0, RAIN[:30])[1], observed=FLOW)
    assert may_have_steps(model, [limit, gain])
    assert [x.name for x in StepFinder(build_target(model)).stepped([limit, gain])] == ["limit"]
    plain = reservoir()
    assert not may_have_steps(plain, plain.free_RVs)


def test_a_scan_is_stacked_over_the_values_of_a_discrete_unknown():
    k = placeholder("k", (), INT)
    last, _ = pm.scan(lambda s, x: (k * s + x, s), 1, [1, 1])
    np.testing.assert_array_equal(stacked([last], k, np.arange(3))[0].eval(), [1, 3, 7])


def test_noise_that_a_scan_runs_along_goes_on_but_keeps_its_order():
    with pm.Model(coords={"day": [0, 1]}) as model:
        shocks = pm.Normal("shocks", dims="day")
        pm.Deterministic("path", pm.scan(lambda s, e: (s + e,) * 2, 0.0, shocks)[1], dims="day")
        result = pm.sample(**OPTIONS)
        model.set_dim("day", 3, [0, 1, 2])
        drawn = pm.sample_posterior_predictive(result, var_names=["path"], random_seed=1)
        path = drawn.posterior_predictive["path"].values
        np.testing.assert_allclose(path[..., :2], result.posterior["path"])
        assert_moments(path[..., 2] - path[..., 1], 0, 1)
        model.set_dim("day", 2, [1, 0])
        with pytest.raises(ValueError, match="another order"):
            pm.sample_posterior_predictive(result, var_names=["path"])
