"""The default without gradients: right on awkward targets, and sparing with calls."""

import arviz as az
import numpy as np
import pytest
from monte_carlo import assert_mean, assert_moments, assert_quantiles
from scipy import stats

import ppmh as pm
from ppmh.proposals import AdaptiveWalk, DifferentialEvolution, Fitted

QUIET = {"cores": 1, "random_seed": 1, "progressbar": False, "compute_convergence_checks": False}
MOVES_ONLY = {"mode_search": False}  # where calls are counted; the search has a budget of its own
SCALES = np.logspace(-6, 6, 5)
ROTATION = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]


def sample(logp, start, draws, **options):
    """Return the draws, and every point at which `logp` was called."""
    calls = []
    result = pm.mh_sample(lambda x: calls.append(x) or logp(x), start, draws, **QUIET | options)
    return result.posterior["x"].values, calls


def unbent(x):
    x = x @ ROTATION
    return np.stack([x[..., 0] / 5, x[..., 1] - 0.1 * x[..., 0] ** 2, x[..., 2]], axis=-1)


def unfunnelled(x):
    return np.concatenate([x[..., :1] / 1.5, x[..., 1:] * np.exp(-x[..., :1] / 2)], axis=-1)


def wall(inside):
    return 0.0 if inside.all() else -np.inf


def normal(z):
    return -0.5 * z @ z


# The log-density, a start, a function of the draws, and the law of each of its elements.
TARGETS = {
    "scales": (lambda x: normal(x / SCALES - 3), np.ones(5), lambda x: x / SCALES - 3, stats.norm),
    "bent": (lambda x: normal(unbent(x)), np.ones(3), unbent, stats.norm),
    "funnel": (lambda x: normal(unfunnelled(x)) - 1.5 * x[0], np.ones(4), unfunnelled, stats.norm),
    "cube": (lambda x: wall(np.abs(x - 0.5) < 0.5), [0.2] * 3, np.array, stats.uniform),
    "on a bound": (lambda x: wall(x >= 0) - x.sum(), [0.0] * 2, np.array, stats.expon),
    "heavy": (lambda x: -np.log1p(x * x).sum(), [9.0, 9.0], np.array, stats.cauchy),
}


@pytest.mark.parametrize("name", TARGETS)
def test_awkward_targets_take_few_calls_per_effective_draw(name):
    logp, start, standardise, law = TARGETS[name]
    draws, calls = sample(logp, start, 4000)
    assert_quantiles(standardise(draws), law.ppf)
    # A well-tuned random walk needs over 10 calls on each of these.
    assert len(calls) < 8 * min(az.ess(draws[..., i]) for i in range(len(start)))


def rosenbrock(x):
    """A hybrid Rosenbrock, in which x[2] is about the fourth power of x[0]."""
    ridge = (x[..., 1:] - x[..., [0, 1, 0]] ** 2) / 0.3
    return np.concatenate([(x[..., :1] - 1) / 0.7, ridge], axis=-1)


def spline(x):
    first = x[..., 0]
    return np.stack([first, (x[..., 1] - np.exp(first.clip(max=50))) / 0.1], axis=-1)


def arc(x):
    """No coordinate is a function of the other."""
    radius, angle = np.hypot(x[..., 0], x[..., 1]), np.arctan2(x[..., 0], x[..., 1])
    return np.stack([angle / 0.7, (radius**2 - 9) / 0.6], axis=-1)


@pytest.mark.parametrize("chains", [1, 4])
@pytest.mark.parametrize(("standardise", "size"), [(rosenbrock, 4), (spline, 2), (arc, 2)])
def test_thin_curved_tails_get_their_share(standardise, size, chains):
    draws, _ = sample(
        lambda x: normal(standardise(x)), np.ones(size), 16_000 // chains, chains=chains
    )
    assert_quantiles(standardise(draws), stats.norm.ppf, (0.01, 0.1, 0.5, 0.9, 0.99))
    assert_moments(standardise(draws), 0, 1)


@pytest.mark.parametrize("options", [{"tune": 400}, {"tune": 400, "temperatures": 2}])
def test_a_short_warm_up_on_a_curved_ridge_leaves_a_valid_kernel(options):
    draws, _ = sample(lambda x: normal(arc(x)), np.ones(2), 3000, **options)
    assert_moments(arc(draws), 0, 1)


def test_a_ridge_that_winds_is_followed_to_its_ends():
    def unwound(x):
        t = x[..., 0]
        return np.stack([t, 12 * (x[..., 1] - np.cos(2.5 * t))], axis=-1)

    draws, _ = sample(lambda x: normal(unwound(x)), [0.1, 1.0], 2000)
    assert_quantiles(unwound(draws), stats.norm.ppf, (0.02, 0.5, 0.98))
    assert az.ess(np.abs(draws[..., 0])) > 400  # so that those limits are tight


def test_an_ill_conditioned_normal_is_learned_from_its_log_density():
    rotation = np.linalg.qr(np.random.default_rng(1).normal(size=(20, 20)))[0]
    whitening = rotation * np.logspace(-2, 2, 20)
    draws, calls = sample(lambda x: normal(x @ whitening), np.ones(20), 1000, **MOVES_ONLY)
    assert_moments(draws @ whitening, 0, 1)
    assert len(calls) < 12_000


def test_a_poor_fit_costs_only_time():
    class Misled(Fitted):
        """Narrow and off centre, so that a walk that gets nowhere often takes over."""

        def warm_up(self, tuner):
            yield from super().warm_up(tuner)
            fit = self.surrogate
            tuner[fit.centres] = tuner[fit.centres] + 0.5
            tuner[fit.factors] = 0.6 * tuner[fit.factors]
            tuner[fit.whitenings] = tuner[fit.whitenings] / 0.6
            tuner[self.too_light] = tuner[self.too_light] - 1.0
            tuner[self.log_scale] = -3.0

    assert_quantiles(sample(normal, [1.0, 1.0], 15_000, proposal=Misled())[0], stats.norm.ppf)


def test_warm_up_is_short_in_one_dimension():
    assert len(sample(lambda x: -0.5 * (x - 30) ** 2, 0.0, 1, **MOVES_ONLY)[1]) < 600


def test_one_chain_is_enough():
    draws, _ = sample(lambda x: normal(unbent(x)), np.ones(3), 6000, chains=1)
    assert_quantiles(unbent(draws), stats.norm.ppf)


@pytest.mark.parametrize("tune", [0, 1, 7, 24, 40, 500])
def test_any_length_of_warm_up_is_kept_to_and_leaves_a_valid_kernel(tune):
    draws, calls = sample(normal, [2.0, 2.0], 3000, tune=tune, **MOVES_ONLY)
    assert len(calls) <= 4 * (1 + tune + 3000)
    assert_moments(draws, 0, 1)


@pytest.mark.parametrize("proposal", [None, DifferentialEvolution()])
def test_chains_in_different_modes_find_the_modes_weights(proposal):
    def logp(x):
        return np.logaddexp(np.log(0.25) + normal(x + 8), np.log(0.75) + normal(x - 8))

    starts = [{"x": np.full(2, at)} for at in (-8.0, -8.0, -8.0, 8.0)]
    draws, _ = sample(logp, [0.0, 0.0], 5000, initvals=starts, proposal=proposal)
    assert_mean(draws[..., 0] > 0, 0.75)


def test_a_wide_low_mode_is_not_discarded():
    def logp(x):
        return np.logaddexp(normal(x - 20), normal((x + 1) / 0.01) - 3 * np.log(0.01))

    starts = [{"x": np.full(3, at)} for at in (-1.0, -1.0, -1.0, 20.0)]
    draws, _ = sample(logp, np.zeros(3), 5000, initvals=starts)
    assert_mean(draws[..., 0] > 10, 0.5)


@pytest.mark.parametrize("proposal", [None, AdaptiveWalk()])
@pytest.mark.parametrize("noise", [1.0, 1.8])
def test_a_noisy_likelihood_gives_the_exact_posterior_with_steps_of_full_length(proposal, noise):
    calls = []

    def estimate(t, rng):
        calls.append(float(t))
        return -0.5 * (1 - t) ** 2 + noise * rng.normal() - noise**2 / 2

    with pm.Model():
        pm.Potential("fit", pm.BlackBox(estimate, pm.Normal("t", 0, 1), rng=True))
        result = pm.sample(
            6000, step=pm.MetropolisHastings(proposal=proposal), **QUIET, **MOVES_ONLY
        )
    draws = result.posterior["t"].values
    assert_moments(draws, 0.5, 0.5)
    assert len(set(calls)) == len(calls) <= 4 * (1 + result.posterior.attrs["tuning_steps"] + 6000)
    jumps = np.abs(np.diff(draws))
    assert np.median(jumps[jumps > 0]) > 0.2


def test_only_the_unknowns_that_feed_a_box_pay_and_never_outside_the_prior():
    calls = []

    def loglike(rate):
        assert 0 < rate < 5
        calls.append(float(rate))
        return np.log(rate) - 2 * rate

    with pm.Model():
        rate = pm.Exponential("rate", 1, initval=1.0)
        pm.Potential("limit", pm.math.where(rate < 5, 0.0, -np.inf))
        pm.Potential("fit", pm.BlackBox(loglike, rate))
        pm.Normal("free", rate, 1, shape=3)
        pm.Bernoulli("coin", 0.3)
        result = pm.sample(2000, tune=500, **QUIET, **MOVES_ONLY)
    assert len(set(calls) - {1.0}) == len(calls) - calls.count(1.0)
    assert len(calls) <= 4 * 2501
    assert_mean(result.posterior["rate"].values, 2 / 3)
    assert_mean(result.posterior["free"].values, 2 / 3)


def test_a_gradient_is_used_only_by_the_unknowns_that_feed_its_box():
    slopes = []
    with pm.Model() as model:
        centre = pm.Normal("centre", 0, 1)
        a, b = pm.Normal("a", centre, 1), pm.Normal("b", 0, 1)
        smooth = pm.BlackBox(lambda a: -0.5 * a * a, a, grad=lambda a: slopes.append(a) or -a)
        pm.Potential("smooth", smooth)
        pm.Potential("opaque", pm.BlackBox(lambda b: -0.5 * b * b, b))
        result = pm.sample(1500, target_accept=0.9, **QUIET)
    groups = pm.proposals.default.default_proposals(model, model.free_RVs)
    assert [[x.name for x in nodes] for nodes, _ in groups] == [["b"], ["a"], ["centre"]]
    assert len(slopes) > 4 * 1500
    assert_moments(result.posterior["a"].values, 0, 2 / 3)
    assert_moments(result.posterior["b"].values, 0, 1 / 2)


@pytest.mark.parametrize("proposal", [None, AdaptiveWalk(), DifferentialEvolution()])
def test_a_reused_step_carries_nothing_between_runs_or_cores(proposal):
    with pm.Model():
        x = pm.Normal("x", 0, 100, shape=2)
        pm.Potential("skew", pm.BlackBox(lambda x: -np.logaddexp(0, x[0] / 20), x))
        step = pm.MetropolisHastings(proposal=proposal)
        runs = [pm.sample(50, step=step, **QUIET | {"cores": n}) for n in (1, 2, 4)]
    for run in runs[1:]:
        np.testing.assert_array_equal(run.posterior["x"], runs[0].posterior["x"])


IMPROPER = {
    "flat": lambda x: 0.0,
    "rising": lambda x: min(np.abs(x).max(), 1e100) ** 2,
    "one point": lambda x: wall(x == 1),
    "flat in one direction": lambda x: -(x[0] ** 2),
}


@pytest.mark.parametrize("name", IMPROPER)
@pytest.mark.parametrize("chains", [1, 4])
def test_a_target_that_is_no_distribution_ends_in_a_warning(name, chains):
    with pytest.warns(UserWarning):
        sample(IMPROPER[name], np.ones(4), 300, chains=chains, compute_convergence_checks=True)
