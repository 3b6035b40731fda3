"""Unknowns that feed separate boxes or rows, and numerical gradients."""

from concurrent.futures import ThreadPoolExecutor

import arviz as az
import numpy as np
import pytest
from monte_carlo import assert_mean, assert_moments, assert_quantiles
from scipy import special, stats

import ppmh as pm
from ppmh.graph import gradient, placeholder
from ppmh.proposals.gradient_free.surrogate import student_mixture

pytestmark = pytest.mark.filterwarnings("error::ppmh.ConvergenceWarning")
SHORT = {"draws": 20, "tune": 60, "compute_convergence_checks": False}


def sample(**options):
    return pm.sample(**{"random_seed": 1, "quiet": True, "cores": 1} | options)


class Counted:
    """Returns its argument, and counts the numbers that it was given."""

    def __init__(self):
        self.count = 0

    def __call__(self, x):
        self.count += np.size(x)
        return x


def assert_hierarchy(posterior, seen, noise):
    """Compare with the marginal posterior of a normal hierarchy, on a grid."""
    mean, scale = np.meshgrid(np.linspace(-3, 4, 300), np.linspace(0.002, 4, 1000))
    fit = sum(stats.norm.logpdf(y, mean, np.hypot(scale, noise)) for y in seen)
    weights = special.softmax(fit - (mean**2 + scale**2) / 2)
    for name, grid in {"mean": mean, "scale": scale}.items():
        centre = np.sum(weights * grid)
        assert_moments(posterior[name], centre, np.sum(weights * (grid - centre) ** 2))


@pytest.mark.parametrize("noise", [0.02, 2.0])
@pytest.mark.parametrize("form", ["centred", "not centred", "factor"])
def test_a_hierarchy_mixes_in_any_form_with_strong_or_weak_data(form, noise):
    seen = np.random.default_rng(1).normal(1, np.hypot(0.5, noise), 20)
    with pm.Model():
        mean, scale = pm.Normal("mean"), pm.HalfNormal("scale")
        if form == "centred":
            own = pm.LogNormal("own", mean, scale, shape=20)
        elif form == "not centred":
            own = pm.math.exp(mean + scale * pm.Normal("z", shape=20))
        else:
            own = pm.math.exp(mean) * pm.math.exp(pm.Normal("eta", 0, scale, shape=20))
        pm.Normal("y", pm.BlackBox(np.log, own, over=0, vectorized=True), noise, observed=seen)
        assert_hierarchy(sample().posterior, seen, noise)


@pytest.mark.parametrize("form", ["variables", "slices", "rows"])
def test_calls_grow_in_proportion_to_the_subjects(form):
    def calls_per_subject(count):
        box, seen = Counted(), np.linspace(-2, 2, count)
        with pm.Model():
            if form == "rows":
                levels = pm.BlackBox(box, pm.Normal("x", shape=count), over=0, vectorized=True)
            else:
                apart = (pm.Normal(f"x{i}") for i in range(count))
                own = apart if form == "variables" else pm.Normal("x", shape=count)
                levels = pm.math.stack([pm.BlackBox(box, x, vectorized=True) for x in own])
            pm.Normal("y", pm.Deterministic("level", levels), 0.5, observed=seen)
            result = sample(mode_search=False)
        assert_moments(result.posterior["level"], 0.8 * seen, 0.2)
        return box.count / count / float(az.ess(result)["level"].min())

    assert calls_per_subject(24) < min(2 * calls_per_subject(6), 10)


def test_a_few_separate_boxes_get_a_step_each():
    with pm.Model():
        for name in "ab":
            pm.Normal(f"y{name}", pm.BlackBox(np.sinh, pm.Normal(name)), 1, observed=0.3)
        assert sample(**SHORT).sample_stats["accepted"].shape[-1] == 2


def test_any_step_calls_only_the_rows_that_it_changed():
    box, seen = Counted(), np.linspace(-0.5, 1.5, 12)
    with pm.Model():
        levels = pm.BlackBox(box, pm.Bernoulli("on", 0.5, shape=12), over=0, vectorized=True)
        pm.Normal("y", levels, 1, observed=seen)
        result = sample(tune=0, draws=500, compute_convergence_checks=False)
    assert_mean(result.posterior["on"], special.expit(seen - 0.5))
    assert box.count < 2 * 12 * 4 * 500


def test_each_row_has_noise_of_its_own():
    def estimate(x, rng):
        return -0.5 * (x - 1) ** 2 + rng.normal(-0.18, 0.6)

    with pm.Model():
        box = pm.BlackBox(estimate, pm.Normal("x", shape=3), over=0, rng=True)
        pm.Potential("fit", box)
        pm.Deterministic("fit_by_row", box)
        posterior = sample().posterior
    assert_moments(posterior["x"], 0.5, 0.5)
    noise = (posterior["fit_by_row"].values + 0.5 * (posterior["x"].values - 1) ** 2 - 0.18) / 0.6
    assert_mean(noise[..., 0] * noise[..., 1], 0)


def decay(rate, size, times):
    assert np.ndim(rate) == np.ndim(size) == 0 and times.ndim == 1
    return size * np.exp(-rate * times)


def decay_slopes(rate, size, times):
    return -times * decay(rate, size, times), decay(rate, 1.0, times)


def decays(**options):
    """Three subjects who share a size and their times."""
    with pm.Model() as model:
        times, seen = pm.Data("times", [0.5, 1.0]), pm.Data("seen", np.full((2, 3), 0.5))
        inputs = pm.Exponential("rate", 1, shape=(3,)), pm.LogNormal("size", 0, 0.3), times
        box = pm.BlackBox(
            decay, *inputs, shape=(3, times.shape[0]), over=(0, None, None), **options
        )
        pm.Normal("y", pm.Deterministic("curve", box.T), 0.3, observed=seen, shape=box.T.shape)
    return model


def test_predictions_and_the_log_likelihood_follow_new_data():
    with decays():
        result = sample(**SHORT, idata_kwargs={"log_likelihood": True})
        pm.set_data({"times": [1.0, 2.0, 3.0, 4.0], "seen": np.zeros((4, 3))})
        new = pm.sample_posterior_predictive(result, var_names=["curve"], random_seed=1)
    rate, size = (result.posterior[name].values for name in ("rate", "size"))
    curves = size[..., None, None] * np.exp(-rate[:, :, None] * np.arange(1, 5)[:, None])
    np.testing.assert_allclose(new.posterior_predictive["curve"], curves)
    expected = stats.norm.logpdf(0.5, result.posterior["curve"], 0.3)
    np.testing.assert_allclose(result.log_likelihood["y"], expected)


def test_the_number_of_rows_follows_the_data():
    with pm.Model():
        doses, other = pm.Data("doses", np.ones((2, 3))), pm.Data("other", np.ones((1, 3)))
        box = pm.BlackBox(lambda d, o, k: k * d.sum() * o[0], doses, other, pm.Normal("k"), over=-1)
        pm.Deterministic("total", box)
        pm.set_data({"doses": np.arange(10.0).reshape(2, 5), "other": np.ones((1, 5))})
        prior = pm.sample_prior_predictive(3, random_seed=1).prior
        np.testing.assert_allclose(prior["total"], prior["k"].values[..., None] * [5, 7, 9, 11, 13])
        with pytest.raises(ValueError, match=r"5 rows.* but other has 4"):
            pm.set_data({"other": np.ones((1, 4))})
            pm.sample_prior_predictive(3)


def test_rows_give_the_same_draws_on_an_executor_and_after_resuming(tmp_path):
    with decays():
        whole = sample(**SHORT).posterior["rate"]
        with ThreadPoolExecutor(2) as executor:
            np.testing.assert_array_equal(
                sample(**SHORT, executor=executor).posterior["rate"], whole
            )
        sample(**SHORT | {"draws": 5}, checkpoint=tmp_path / "run")
        resumed = sample(**SHORT, checkpoint=tmp_path / "run")
        np.testing.assert_array_equal(resumed.posterior["rate"], whole)


def test_tempered_rows_weigh_their_modes():
    with pm.Model():
        x = pm.Normal("x", 0.2, 1, shape=2)
        pm.Normal("y", pm.BlackBox(np.abs, x, over=0, vectorized=True), 0.1, observed=[1, 1])
        result = sample(temperatures=True)
    assert_mean(result.posterior["x"] > 0, special.expit(0.4 / 1.01))


@pytest.mark.parametrize("grad", ["finite", decay_slopes])
def test_gradients_of_rows(grad):
    rates, times = np.array([0.3, 1.0, 2.0]), np.array([0.5, 1.0])
    rate, size = placeholder("rate", (3,)), placeholder("size")
    box = pm.BlackBox(decay, rate, size, times, shape=(3, 2), over=(0, None, None), grad=grad)
    plain = size * pm.math.exp(-rate[:, None] * times)
    for pair in zip(*(gradient(x**2, [rate, size]) for x in (box, plain)), strict=True):
        np.testing.assert_allclose(*(x.eval({rate: rates, size: 1.5}) for x in pair), rtol=1e-5)


def test_a_wrong_gradient_of_rows_is_refused():
    model = decays(grad=lambda *x: [-slope for slope in decay_slopes(*x)])
    with model, pytest.raises(ValueError, match="looks wrong"):
        sample()


def test_numerical_gradients_in_any_units_and_at_a_wall():
    scales = np.array([1e-6, 1.0, 1e5])

    def logp(x):
        return np.where((x > 0).all(axis=-1), 0, -np.inf) + np.sum(
            4 * np.log(abs(x)) - x / scales, -1
        )

    options = {"grad": "finite", "vectorized": True, "random_seed": 1, "quiet": True}
    result = pm.mh_sample(logp, 5 * scales, **options)
    assert "step_size" in result.sample_stats
    assert_moments(result.posterior["x"] / scales, 5, 5)


def test_too_many_unknowns_are_named_before_warm_up():
    box = Counted()
    with pytest.raises(pm.ConvergenceWarning, match=r'300 unknowns.*grad="finite".*over='):
        pm.mh_sample(lambda x: -box(x) @ x, np.zeros(300))
    assert not box.count


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"over": 0}, ValueError, r"4 rows, as x does, but input 2 has 3.*over=\(0, None\)"),
        ({"over": 1}, ValueError, r"axis 1, but x has shape \(4,\)"),
        ({"over": "subject"}, TypeError, "Give the number of an axis"),
        ({"over": True}, TypeError, "Give the number of an axis"),
        ({"over": (0,)}, TypeError, "each of the 2 inputs"),
        ({"over": (None, None)}, ValueError, "no input any rows"),
        ({"over": (0, None), "shape": 3}, ValueError, "4 rows on axis 0.*all rows' results"),
        ({"grad": "numeric"}, TypeError, 'or "finite"'),
        ({"grad": "finite", "rng": True}, ValueError, "noisy box"),
    ],
)
def test_bad_declarations(options, error, message):
    with pm.Model(), pytest.raises(error, match=message):
        pm.BlackBox(np.add, pm.Normal("x", shape=4), np.ones(3), **options)


def test_both_arms_of_a_product_that_alone_is_identified():
    """In the coordinates of its bounds, the ridge is thin and turns a corner."""
    with pm.Model():
        a, b = pm.Uniform("a", 0, 1), pm.Uniform("b", 0, 1)
        product = pm.BlackBox(lambda a, b: np.log(a * b), a, b, vectorized=True)
        pm.Normal("y", product, 0.02, observed=-4)
        share = np.log(sample().posterior["a"].values) / -4
    assert_quantiles(share, lambda level: level, (0.03, 0.5, 0.97))


def test_a_component_on_one_repeated_draw_fails_as_warm_up_expects():
    draws = np.r_[np.random.default_rng(1).normal(size=(100, 2)), np.full((64, 2), 8.0)]
    stuck = np.arange(164) >= 100
    with np.errstate(all="ignore"), pytest.raises(np.linalg.LinAlgError):
        student_mixture.fit(draws, np.array([stuck, ~stuck], float), 3)
