"""Prior and posterior prediction, log-likelihood, and draws of expressions."""

import copy

import arviz as az
import numpy as np
import pytest
import xarray as xr
from monte_carlo import assert_mean, assert_moments
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import ppmh as pm
from ppmh.prediction import rows as batched

X, Y = np.array([-1.0, 0, 1]), np.array([-2.0, 0, 2])
ordered = pm.distributions.transforms.ordered


def regression():
    with pm.Model() as model:
        mu = pm.Deterministic("mu", pm.Normal("b") * pm.Data("x", X))
        pm.Normal("y", mu, 1, observed=Y)
    return model


@pytest.fixture(scope="module")
def fitted():
    return pm.sample(model=regression(), random_seed=1)


@pytest.mark.filterwarnings("error")
def test_predictions_on_other_rows_survive_saving(fitted, tmp_path):
    result = copy.deepcopy(fitted)
    with regression():
        pm.set_data({"x": [2, 3]})
        options = {"predictions": True, "extend_inferencedata": True, "random_seed": 1}
        assert pm.sample_posterior_predictive(result, **options) is result
        pm.set_data({"x": [2]})
        assert pm.sample_posterior_predictive(fitted).posterior_predictive["y"].shape[2:] == (1,)
    assert result.predictions["y"].shape == (4, 1000, 2)
    assert_moments(result.predictions["y"], np.array([8 / 3, 4]), np.array([7 / 3, 4]))
    assert len(az.summary(result, var_names=["b"])) == 1
    result.to_netcdf(tmp_path / "result.nc")
    again = az.from_netcdf(tmp_path / "result.nc")
    assert type(again) is type(result)
    assert isinstance(result, xr.DataTree) or az.__version__.startswith("0.")
    for group, name in [
        ("posterior", "mu"),
        ("predictions", "y"),
        ("constant_data", "x"),
        ("predictions_constant_data", "x"),
    ]:
        xr.testing.assert_equal(again[group][name], result[group][name])
    assert_array_equal(again.constant_data["x"], X)


@pytest.mark.parametrize("numpy_work", [0, 1e9], ids=["compiled", "numpy"])
def test_deterministics_match_their_draws(numpy_work, monkeypatch):
    monkeypatch.setattr(batched, "_MOST_NUMPY_WORK", numpy_work)
    monkeypatch.setattr(batched, "_CHUNK_ELEMENTS", 100)
    design = np.arange(12.0).reshape(4, 3)
    functions = [
        lambda a, s: design @ a[0] + (a @ design.T).max(0) + s,
        lambda a, s: np.linalg.cholesky(a @ a.T + np.eye(2)).T * s,
        lambda a, s: np.concatenate([np.cumsum(a, 1), design])[[0, 5, 1], ::-1].reshape(-1),
        lambda a, s: np.broadcast_to(s, (2, 2)) * (a.sum() > 0),
    ]
    with pm.Model():
        a, s = pm.Normal("a", shape=(2, 3)), pm.HalfNormal("s")
        for number, function in enumerate(functions):
            pm.Deterministic(f"f{number}", function(a, s))
        draws = pm.sample_prior_predictive(21, random_seed=1, return_inferencedata=False)
    assert len(np.unique(draws["s"])) == 21
    for number, function in enumerate(functions):
        expected = [function(*row) for row in zip(draws["a"], draws["s"], strict=True)]
        assert_allclose(draws[f"f{number}"], expected, atol=1e-12)


def test_prior_prediction_has_the_right_joint_law_and_repeats():
    with regression():
        result, again, other = (pm.sample_prior_predictive(4000, random_seed=s) for s in (1, 1, 2))
    y = result.prior_predictive["y"]
    assert set(result.prior.data_vars) == {"b", "mu"}
    assert_moments(y, 0, 1 + X**2)
    assert_mean(y * result.prior["b"], X)
    assert_array_equal(y, again.prior_predictive["y"])
    assert (y != other.prior_predictive["y"]).all()


def test_prior_draws_keep_the_order_and_bounds_that_a_transform_adds():
    with pm.Model():
        pm.Uniform("sorted", 2, 6, shape=15, transform=ordered)
        pm.Normal("unequal", [1, 0], shape=(30, 2), transform=ordered)
        pm.Normal("above", transform=pm.distributions.transforms.Interval(pm.Data("low", 1.0)))
        prior = pm.sample_prior_predictive(2000, random_seed=1).prior
        pm.Normal("reversed", [100, 0], transform=ordered)
        with pytest.raises(ValueError, match="'reversed' almost never"):
            pm.sample_prior_predictive(1, var_names="reversed")
    assert_mean(prior["sorted"], 2 + 4 * np.arange(1, 16) / 16)
    gap = stats.truncnorm(2**-0.5, np.inf, -1, 2**0.5)
    assert_moments(np.diff(prior["unequal"][:, :, :3]), gap.mean(), gap.var())
    assert_mean(prior["above"], stats.truncnorm(1, np.inf).mean())


def test_what_cannot_be_drawn_is_named():
    with pm.Model():
        pm.Flat("flat")
        pm.Normal("y", 0, pm.Normal("s"))
        pm.Deterministic("picked", pm.Normal("table", shape=2)[pm.Poisson("k", 3)])
        for name, error, message in [
            ("flat", NotImplementedError, "Cannot draw 'flat'"),
            ("y", ValueError, "Cannot draw 'y'.*sigma=-"),
            ("picked", IndexError, "index into table is out of range"),
            ("other", KeyError, "no variable 'other'"),
        ]:
            with pytest.raises(error, match=message):
                pm.sample_prior_predictive(var_names=[name], random_seed=1)
        pm.Potential("tilt", pm.modelcontext()["s"])
        with pytest.warns(UserWarning, match=r"ignore the potentials \[tilt\]"):
            assert "k" in pm.sample_prior_predictive(var_names=["k"]).prior


def test_a_noisy_black_box_gets_fresh_seeded_noise_for_each_draw():
    with pm.Model():
        z = pm.BlackBox(lambda a, rng: a + rng.normal(), pm.Normal("a"), rng=True)
    draws = pm.draw(z, 1000, random_seed=1)
    assert_moments(draws[None], 0, 2)
    assert_array_equal(draws, pm.draw(z, 1000, random_seed=1))


def test_draw_and_logp_take_variables_and_expressions():
    with pm.Model():
        mu = pm.Normal("mu", 1, 2)
        x = pm.Normal("x", mu, 1)
    first, second, third = pm.draw([mu, x - mu, pm.Normal.dist(mu, 1e-9)], 4000, random_seed=1)
    assert_moments(second[None], 0, 1)
    assert_allclose(third, first, atol=1e-7)
    assert pm.draw(x).shape == ()
    assert_allclose(pm.logp(mu, 0.3).eval(), stats.norm(1, 2).logpdf(0.3))
    assert_allclose(pm.logp(x, 0.3).eval({mu: 2}), stats.norm(2, 1).logpdf(0.3))
    assert_allclose(pm.logcdf(3 - np.exp(mu), 1).eval(), stats.norm(1, 2).logsf(np.log(2)))
    assert_allclose(pm.icdf(2 * mu, 0.2).eval(), stats.norm(2, 4).ppf(0.2))
    with pytest.raises(NotImplementedError, match="`sin`"):
        pm.logp(np.sin(mu), 0.0)


def test_any_form_of_trace_is_read_by_name(fitted):
    b = fitted.posterior["b"]
    posterior = xr.Dataset({"b": b})
    options = {"model": regression(), "var_names": ["mu"]}

    def mu(trace, **more):
        return pm.sample_posterior_predictive(trace, **options, **more).posterior_predictive["mu"]

    assert_allclose(mu(fitted.posterior), fitted.posterior["mu"])
    assert_allclose(mu(posterior.transpose("draw", "chain")), fitted.posterior["mu"])
    xr.testing.assert_allclose(
        mu(fitted.sel(draw=[5, 9], chain=[2])), fitted.posterior["mu"].sel(draw=[5, 9], chain=[2])
    )
    stacked = posterior.stack(sample=("chain", "draw"))
    assert_allclose(mu(stacked, sample_dims=["sample"])[:, 2], b.values.ravel())
    assert_allclose(mu([{"b": 1}, {"b": 2}]), [[X, 2 * X]])
    with pytest.raises(TypeError, match="no posterior"):
        mu(pm.sample_prior_predictive(1, regression()))
    with pytest.raises(ValueError, match="sample_dims"):
        mu(stacked)


def test_a_trace_that_lacks_a_variable(fitted):
    only_mu, nothing = copy.deepcopy(fitted), copy.deepcopy(fitted)
    del only_mu.posterior["b"], nothing.posterior["b"], nothing.posterior["mu"]
    nothing.posterior["other"] = fitted.posterior["b"]
    with regression():
        y = pm.sample_posterior_predictive(only_mu, random_seed=1).posterior_predictive["y"]
        assert_mean(y, 4 / 3 * X)
        with pytest.warns(UserWarning, match=r"lacks \[b\].*priors"):
            pm.sample_posterior_predictive(nothing)
        with pytest.raises(ValueError, match="lacks b"):
            pm.compute_log_likelihood(nothing)


def test_new_groups_are_drawn_given_the_fit():
    with pm.Model(coords={"group": ["a", "b"]}) as model:
        effect = pm.Normal("effect", pm.Normal("mean"), 1, dims="group")
        pm.Normal("y", effect, 1, observed=[3, 3], dims="group")
        result = pm.sample(random_seed=1)
        model.set_dim("group", 2, ["c", "d"])
        kept = pm.sample_posterior_predictive(result, freeze_vars=["effect"], random_seed=1)
        model.set_dim("group", 3, ["c", "b", "e"])
        mixed = pm.sample_posterior_predictive(result, random_seed=1)
        new = pm.sample_posterior_predictive(result, sample_vars=["effect", "y"], random_seed=1)
    assert_mean(kept.posterior_predictive["y"], 2.25)
    assert_mean(mixed.posterior_predictive["y"], np.array([1.5, 2.25, 1.5]))
    assert_moments(new.posterior_predictive["y"].sel(group="b"), 1.5, 2.5)


def test_log_likelihood_is_pointwise_and_ranks_models(fitted):
    result = copy.deepcopy(fitted)
    alone = pm.compute_log_likelihood(result, model=regression(), extend_inferencedata=False)
    assert not hasattr(result, "log_likelihood")
    assert_allclose(alone["y"], stats.norm(result.posterior["mu"]).logpdf(Y))
    rng = np.random.default_rng(1)
    x = rng.normal(size=80)
    y, results = rng.binomial(1, special.expit(2 * x)), {}
    for name, predictor in {"useful": x, "noise": rng.normal(size=80)}.items():
        with pm.Model():
            pm.Bernoulli("y", logit_p=pm.Normal("b") * predictor, observed=y)
            results[name] = pm.compute_log_likelihood(pm.sample(random_seed=1))
    assert az.compare(results).index[0] == "useful"


def test_bad_requests_are_refused(fitted):
    predict, score = pm.sample_posterior_predictive, pm.compute_log_likelihood
    with regression():
        for function, trace, options, message in [
            (predict, fitted, {"samples": 5}, "no option `samples`.*isel"),
            (predict, fitted, {"sample_vars": "b", "freeze_vars": "b"}, "also in `sample_vars`"),
            (predict, fitted, {"freeze_vars": "y"}, "not in the trace"),
            (predict, fitted.posterior, {"extend_inferencedata": True}, "whole result"),
            (score, fitted, {"var_names": ["b"]}, "b is not observed"),
            (score, fitted, {"backend": "jax"}, "no option `backend`"),
        ]:
            with pytest.raises((TypeError, ValueError), match=message):
                function(trace, **options)
        result = score(copy.deepcopy(fitted))
        with pytest.warns(UserWarning, match="Replacing.*log_likelihood"):
            score(result)


def test_a_transposed_trace_is_read_by_its_dimensions():
    means = np.array([[1.0, 2], [3, 4]])
    trace = xr.Dataset({"a": (("c", "draw", "r", "chain"), means.T[:, None, :, None])})
    with pm.Model(coords={"r": [0, 1], "c": [0, 1]}):
        pm.Normal("y", pm.Normal("a", dims=("r", "c")), 1e-9, observed=means)
        drawn = pm.sample_posterior_predictive(trace).posterior_predictive["y"]
    np.testing.assert_allclose(drawn[0, 0], means)


def test_a_forecast_starts_from_the_last_value():
    with pm.Model():
        last = pm.DiracDelta.dist(pm.Normal("past", shape=3)[-1])
        pm.AR("ar", [0.5], 1, init_dist=last, steps=2)
        pm.GaussianRandomWalk("walk", 1, 1, init_dist=last, steps=2)
        trace = [{"past": [0, 0, 2.5]}] * 2000
        drawn = pm.sample_posterior_predictive(trace, var_names=["ar", "walk"], random_seed=1)
        with pytest.raises(ValueError, match="fixed start must be observed"):
            pm.sample()
    for name, means in [("ar", [1.25, 0.625]), ("walk", [3.5, 4.5])]:
        series = drawn.posterior_predictive[name].values
        assert (series[..., 0] == 2.5).all()
        assert_mean(series[..., 1:], means)


def test_a_hurdle_is_fitted_and_predicted():
    with pm.Model():
        psi, rate = pm.Beta("psi", 1, 1), pm.Gamma("rate", 2, 1)
        pm.HurdleGamma("y", psi, 2, rate, observed=[0, 1.0, 2.0] * 20)
        result = pm.sample(random_seed=1)
        y = pm.sample_posterior_predictive(result, random_seed=1).posterior_predictive["y"]
    assert_mean(result.posterior["psi"], 41 / 62)
    assert_mean(result.posterior["rate"], 82 / 61)
    assert_mean(y[..., 0] > 0, 41 / 62)
