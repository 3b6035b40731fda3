import numpy as np
import pytest
from matplotlib.figure import Figure
from monte_carlo import assert_mean, assert_moments
from scipy import stats

import ppmh as pm
from ppmh.proposals import AdaptiveWalk, Custom, Mixture, RandomWalk

QUIET = {"cores": 1, "random_seed": 1, "progressbar": False, "compute_convergence_checks": False}


def test_every_form_of_proposal_mixes_with_an_adaptive_one():
    scaling = Custom(
        lambda rng, x: x * np.exp(0.8 * rng.normal()),
        lambda to, given: -np.log(to) - np.log(to / given) ** 2 / 1.28,
    )
    forms = [
        pm.Exponential.dist(0.3),
        stats.gamma(2, scale=2),
        lambda x: pm.LogNormal.dist(pm.math.log(x), 1),
        scaling,
        Mixture([RandomWalk(scale=2.0), AdaptiveWalk()]),
    ]
    with pm.Model():
        pm.Gamma("x", 3, 1)
        step = pm.MetropolisHastings(proposal=Mixture(forms, [3, 0.2, 3, 3, 3]))
        result = pm.sample(4000, step=step, **QUIET)
    assert_moments(result.posterior["x"].values, 3, 3)


def test_only_the_chosen_proposal_runs_and_as_often_as_its_weight_says():
    chosen, calls = [], []

    def walk(label):
        return Custom(lambda rng, x: chosen.append(label) or x + rng.normal(), symmetric=True)

    mixture = Mixture([walk(0), walk(1), walk(2)], [3, 1, 0])
    pm.mh_sample(
        lambda x: calls.append(x) or -x * x, 0.0, 2000, proposal=mixture, tune=0, chains=1, **QUIET
    )
    assert len(chosen) == 2000
    assert len(calls) == 2001
    assert set(chosen) == {0, 1}
    assert_mean(np.array([chosen]), 0.25)


def test_a_part_adapts_as_it_would_alone():
    mixture = Mixture([AdaptiveWalk(), RandomWalk(scale=1e-3)])
    result = pm.mh_sample(lambda x: -0.5 * (x / 1e4) ** 2, 1.0, 3000, proposal=mixture, **QUIET)
    assert_moments(result.posterior["x"].values, 0, 1e8)


def test_a_path_of_a_mixture_can_be_drawn():
    mixture = Mixture([RandomWalk(scale=0.1), RandomWalk(scale=5.0)])
    ax = pm.plots.path(
        lambda x: -x @ x, [0.0, 0.0], 30, proposal=mixture, random_seed=1, ax=Figure().subplots()
    )
    assert any(len(np.unique(line.get_xdata())) > 3 for line in ax.lines)


@pytest.mark.parametrize("weights", [[1], [1, -1], [0, 0], [1, np.nan], 0.5])
def test_bad_weights_are_refused(weights):
    with pytest.raises(ValueError, match="weights="):
        Mixture([AdaptiveWalk(), RandomWalk()], weights)


@pytest.mark.parametrize("proposals", [[], AdaptiveWalk(), [0.3, 0.7]])
def test_bad_proposals_are_refused(proposals):
    with pytest.raises(TypeError, match="proposal"):
        Mixture(proposals)
