import doctest
import re
import warnings

import arviz as az
import numpy as np
import pytest
from monte_carlo import assert_mean
from scipy.signal import lfilter

import ppmh as pm
from ppmh.results.convergence import poor_mixing
from ppmh.results.fast_diagnostics import Screening
from ppmh.results.target_ess import shortfall


def sampled(*arguments, sampler=pm.sample, **options):
    """Return a run's result and its warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = sampler(*arguments, random_seed=1, progressbar=False, **options)
    assert all(each.filename == __file__ for each in caught), [str(x) for x in caught]
    return result, [str(each.message) for each in caught]


def walk(scale):
    return pm.MetropolisHastings(proposal=pm.proposals.RandomWalk(scale=scale))


def series(correlation, shape, seed=0):
    noise = np.random.default_rng(seed).standard_normal(shape)
    noise[:, 0] /= np.sqrt(1 - correlation**2)
    return lfilter([1], [1, -correlation], noise, axis=1)


def mixing(draws):
    return list(poor_mixing(Screening({"x": draws}), *draws.shape[:2]))


@pytest.mark.parametrize("chains", [1, 4])
def test_a_healthy_run_is_silent(chains):
    with pm.Model():
        x = pm.Normal("x", shape=300)
        pm.Deterministic("constant", 0 * x[0] + 3)
        pm.Flat("flat_with_data")
        pm.Normal("y", pm.modelcontext(None)["flat_with_data"], observed=[1, 2])
        z = pm.Bernoulli("z", 0.5, shape=3)
        pm.Normal("seen", 20 * z, observed=[0, 20, 10])
        assert sampled(chains=chains)[1] == []


def test_stuck_chains_are_named_whatever_their_ess():
    with pm.Model():
        pm.Normal("x", 0, 1e-9, initval=0)
        result, messages = sampled(500, tune=0, step=walk(1000))
    assert not result.sample_stats["accepted"].values.any()
    assert re.match(r"Chains 0, 1, 2, 3 are stuck: x never", messages[0])
    assert len(messages) == 2 and "too large" in messages[1]


def test_an_element_that_a_proposal_forgets_is_stuck():
    proposal = pm.proposals.Custom(lambda rng, x: x + np.array([rng.normal(), 0]), symmetric=True)
    arguments = (lambda x: -x @ x / 2, np.zeros(2), 50)
    _, messages = sampled(*arguments, tune=0, proposal=proposal, sampler=pm.mh_sample)
    assert len(messages) == 1 and "stuck: x" in messages[0]


def test_a_discrete_variable_is_stuck_under_a_bad_proposal():
    with pm.Model():
        pm.Poisson("k", 5)
        assert "stuck: k" in sampled(200, step=walk(1e9))[1][0]


def test_chains_in_separate_modes_disagree():
    with pm.Model():
        pm.NormalMixture("x", [0.5, 0.5], [-30, 30], 1)
        result, messages = sampled(step=walk(2.5), initvals=[{"x": 30}, {"x": -30}] * 2)
    rhat = float(az.rhat(result.posterior["x"].values))
    assert len(messages) == 1 and f"disagree on x (R-hat {rhat:.3f}" in messages[0]


def test_few_effective_draws_gives_arviz_figure_for_the_worst_element():
    draws = series(0.1, (4, 1000, 200))
    draws[..., 17] = series(0.87, (4, 1000))
    (message,) = mixing(draws)
    assert message.startswith("Few effective draws of x[17]")
    assert f"ESS {az.ess(draws[..., 17]):.0f})" in message


def test_the_largest_of_many_r_hats_may_be_high_by_chance():
    draws = series(0.6, (4, 1000, 400))
    screening = Screening({"x": draws})
    assert screening.exact(screening.rhat.argmax())[0] > 1.01
    assert mixing(draws) == []


@pytest.mark.parametrize("fault", ["shift", "scale", "outlier", "tiny", "far"])
def test_the_screen_misses_no_disagreement(fault):
    draws = series(0.0, (4, 1000, 50))
    if fault == "scale":
        draws[0, :, 3] *= 2
    else:
        draws[0, :, 3] += 0.6
    if fault == "outlier":
        draws[1, 5, 3] = 1e12
    draws = {"tiny": draws * 1e-200, "far": draws + 1e12}.get(fault, draws)
    (message,) = mixing(draws)
    assert "disagree on x[3]" in message


@pytest.mark.parametrize("fault", [np.nan, np.inf])
def test_nan_is_rejected_and_reported_with_its_first_point(fault):
    seen = []

    def box(x):
        seen.extend([float(x)] * int(x > 1))
        return fault if x > 1 else 0.0

    with pm.Model():
        x = pm.Normal("x", initval=0.0)
        pm.Potential("box", pm.BlackBox(box, x))
        result, messages = sampled(2000, cores=1, step=walk(2))
    assert_mean(result.posterior["x"], -0.2876)
    assert len(messages) == 1
    assert f"NaN at {len(seen)} candidates, first at x = {seen[0]}" in messages[0]


@pytest.mark.parametrize("where", ["potential", "parameter"])
def test_nan_from_an_expression_is_reported(where):
    with pm.Model():
        x = pm.Normal("x", 1, initval=1.0)
        if where == "potential":
            pm.Potential("p", pm.math.sqrt(x))
        else:
            pm.Normal("y", pm.math.sqrt(x), observed=1)
        assert re.search(r"NaN at \d+ candidates, first at x = -", sampled(step=walk(2))[1][0])


def test_nan_outside_the_prior_is_no_fault():
    with pm.Model():
        pm.Potential("p", pm.math.log(pm.Exponential("x", 1)))
        assert sampled(3000, step=walk(3))[1] == []


@pytest.mark.parametrize("step", [None, walk(1)], ids=["default", "walk"])
@pytest.mark.parametrize("case", ["flat", "half flat", "separated", "unidentified"])
def test_an_improper_posterior_drifts(case, step):
    with pm.Model():
        x = pm.HalfFlat("x") if case == "half flat" else pm.Flat("x")
        if case == "separated":
            pm.Bernoulli("y", logit_p=x * np.array([-1, 1]), observed=[0, 1])
        if case == "unidentified":
            pm.Normal("y", x + pm.Flat("other"), observed=0)
        messages = sampled(step=step)[1]
    assert len(messages) == 1 and "drift in x" in messages[0], messages


@pytest.mark.parametrize("scale", [0.01, 300])
def test_a_badly_scaled_walk_is_not_taken_for_drift(scale):
    proposal = pm.proposals.RandomWalk(scale=scale)
    _, messages = sampled(lambda x: -(x**2), 0.5, proposal=proposal, sampler=pm.mh_sample)
    assert "Try scale" in messages[0] and "drift" not in str(messages)


@pytest.mark.parametrize(("size", "scale"), [(1, 0.1), (1, 100), (10, 0.05), (10, 2)])
def test_the_suggested_scale_is_useful(size, scale):
    with pm.Model():
        pm.Normal("x", 5, 0.7, shape=size)
        advice = str(sampled(step=walk(scale))[1])
        better = float(re.search(r"Try scale=([\d.]+\d|\d)", advice)[1])
        result, messages = sampled(step=walk(better))
    assert 0.2 < result.sample_stats["accepted"].mean() < 0.45
    assert not any("random walk" in message for message in messages)


@pytest.mark.parametrize("at", [20, 20.0])
def test_no_jacobian_is_blamed_for_whole_steps(at):
    def draw(rng, k):
        return k + rng.integers(-(k // 2), k // 2 + 1)

    proposals = [
        pm.proposals.Custom(draw, symmetric=True),
        pm.proposals.Custom(lambda rng, k: rng.poisson(k + 1), lambda to, given: -0.1 * to),
    ]
    for proposal in proposals:
        report = pm.check_proposal(proposal, at, draws=4000, random_seed=1)
        assert not report and "Jacobian" not in str(report), report


def test_a_huge_r_hat_is_not_spelt_out():
    draws = np.repeat(np.arange(4.0)[:, None], 100, axis=1)
    assert "(R-hat over 10," in mixing(draws)[0]
    assert shortfall({"x": draws}, 400)[1].endswith("R-hat over 10")


@pytest.mark.parametrize("options", [{"temperatures": 2}, {"thin": 2}, {"target_ess": 1}])
def test_advice_names_no_option_that_is_in_force(options):
    with pm.Model():
        pm.Normal("x", shape=30)
        messages = sampled(30, **options, **({"max_draws": 30} if "target_ess" in options else {}))[
            1
        ]
    messages = [text for text in messages if "stopped short" not in text]
    assert messages and not any(name in str(messages) for name in options)


def test_stuck_default_chains_are_not_told_to_use_the_default():
    with pm.Model():
        pm.Potential("spike", pm.math.switch(pm.Normal("x", initval=1.0) == 1, 0, -np.inf))
        messages = str(sampled(50)[1])
    assert "stuck" in messages and "default" not in messages


def test_a_mixture_forwards_the_advice_of_its_parts():
    wild = pm.proposals.RandomWalk(scale=1000)
    with pm.Model():
        pm.Normal("x", 0, 1e-9, initval=0)
        alone, among = (
            str(sampled(100, tune=0, step=pm.MetropolisHastings(None, pm.proposals.Mixture(x)))[1])
            for x in ([wild], [wild, wild])
        )
    assert "Try scale" in alone and "Try other steps" in among and "Try scale" not in among


@pytest.mark.parametrize("function", [pm.check_proposal, pm.find_MAP])
def test_the_example_in_the_help_runs(function):
    example = doctest.DocTestParser().get_doctest(function.__doc__, {}, "help", None, 0)
    failed, tried = doctest.DocTestRunner().run(example)
    assert tried and not failed


@pytest.mark.parametrize("sign", [1, -1])
def test_a_slow_tail_is_found_where_the_bulk_mixes(sign):
    draws = series(0.0, (4, 1000, 30)).clip(-1.6)
    slow = series(0.97, (4, 1000), seed=1)
    draws[..., 7] = np.where(slow < np.quantile(slow, 0.05), -2.0, np.exp(draws[..., 7]))
    assert az.ess(draws[..., 7]) > 400
    (message,) = mixing(sign * draws + series(0.0, draws.shape, seed=2) * 1e-3)
    assert re.match(r"Few effective draws of x\[7\] \(.*tail ESS", message), message


def test_indicators_and_constants_have_sound_tails():
    chances = np.array([0, 0.001, 0.04, 0.05, 0.06, 0.5, 0.95, 0.999, 1])
    assert mixing((np.random.default_rng(0).random((4, 1000, 9)) < chances).astype(int)) == []


def test_divergences_in_a_funnel_warn():
    with pm.Model():
        v, x = pm.Normal("v", 0, 3), pm.Flat("x", shape=2)
        pm.Potential("hidden from re-centring", -0.5 * (x / np.exp(v)) ** 2 - v)
        result, messages = sampled(1000, mode_search=False)
    count = int(result.sample_stats["diverging"].sum())
    assert f"{count} of 4000 draws had divergences" in str(messages)


def test_lone_divergences_do_not_warn():
    with pm.Model():
        pm.HalfNormal("x")
        assert sampled()[1] == []


def test_a_total_that_its_counts_hold_in_place_is_stuck():
    with pm.Model():
        counts = pm.Multinomial("counts", n := pm.Poisson("n", 6), [0.5, 0.5])
        steps = [pm.MetropolisHastings([n]), pm.MetropolisHastings([counts])]
        assert "stuck: n never" in str(sampled(200, step=steps)[1])
