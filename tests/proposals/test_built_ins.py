"""Every built-in proposal passes one check, and fails it without its Hastings term."""

import copy

import numpy as np
import pytest
from monte_carlo import assert_mean, assert_quantiles
from scipy import stats

import ppmh as pm
from ppmh import proposals

CORRELATION = 0.9


def continuous(proposal):
    """A skewed unknown, a bounded one, one behind a wall, and a correlated pair."""
    with pm.Model():
        pm.Gamma("skewed", 2, 1)
        pm.Beta("bounded", 2, 5)
        pm.MvNormal("pair", [1, -2], cov=[[1, 3 * CORRELATION], [3 * CORRELATION, 9]])
        walled = pm.Normal("walled", 0, 1, initval=0.0)
        pm.Potential("wall", pm.math.where(walled < 1.5, 0.0, -np.inf))
        draws = run(pm.MetropolisHastings(proposal=proposal))
    assert_quantiles(draws["skewed"], stats.gamma(2).ppf)
    assert_quantiles(draws["bounded"], stats.beta(2, 5).ppf)
    assert_quantiles(draws["walled"], stats.truncnorm(-np.inf, 1.5).ppf)
    standard = (draws["pair"] - [1, -2]) / [1, 3]
    assert_quantiles(standard, stats.norm.ppf)
    assert_mean(standard.prod(axis=-1), CORRELATION)


def discrete(proposal):
    """A skewed, bounded count, and a second that follows it."""
    with pm.Model():
        first = pm.Binomial("first", 12, 0.15)
        second = pm.Binomial("second", 12, (1 + first) / 14)
        draws = run([pm.MetropolisHastings([x], proposal) for x in (first, second)])
    counts = np.arange(13)
    joint = stats.binom.pmf(counts, 12, 0.15) * stats.binom.pmf(
        counts[:, None], 12, (1 + counts) / 14
    )
    for value in range(5):
        assert_mean(draws["first"] == value, joint[:, value].sum())
        assert_mean(draws["second"] == value, joint[value].sum())
    assert_mean(draws["first"] * draws["second"], counts @ joint @ counts)


def run(step):
    result = pm.sample(
        12_000,
        step=step,
        cores=1,
        random_seed=1,
        progressbar=False,
        compute_convergence_checks=False,
    )
    return {name: values.values for name, values in result.posterior.data_vars.items()}


def without_hastings(proposal):
    """Return a proposal that adapts as it should, then drops the term when warm-up is over."""
    if isinstance(proposal, proposals.Mixture):
        return proposals.Mixture(list(map(without_hastings, proposal.proposals)), proposal.weights)

    class Broken(type(proposal)):
        def setup(self, block):
            super().setup(block)
            self.corrects = block.setting(True)

        def propose(self, point, noise, turn):
            candidate = super().propose(point, noise, turn)
            candidate.log_hastings = pm.math.where(self.corrects, candidate.log_hastings, 0.0)
            return candidate

        def warm_up(self, tuner):
            yield from super().warm_up(tuner)
            tuner[self.corrects] = False

    broken = copy.copy(proposal)
    broken.__class__ = Broken
    return broken


SYMMETRIC = [
    (continuous, proposals.AdaptiveWalk()),
    (continuous, proposals.DifferentialEvolution()),
    (discrete, proposals.IntegerWalk()),
]
CORRECTED = [
    (continuous, proposals.CrankNicolson()),
    (continuous, proposals.Fitted()),
    (continuous, proposals.FittedIndependence()),
    (continuous, proposals.Hamiltonian()),
    (continuous, proposals.Langevin()),
    (continuous, proposals.Mixture([proposals.AdaptiveWalk(), proposals.Langevin()], [1, 2])),
    (discrete, proposals.Gibbs()),
    (discrete, proposals.Mixture([proposals.IntegerWalk(), proposals.Gibbs()])),
]


def name(value):
    return getattr(value, "__name__", type(value).__name__)


@pytest.mark.parametrize(("check", "proposal"), SYMMETRIC + CORRECTED, ids=name)
def test_draws_follow_the_target(check, proposal):
    check(proposal)


@pytest.mark.parametrize(("check", "proposal"), CORRECTED, ids=name)
def test_the_check_fails_without_the_hastings_term(check, proposal):
    with pytest.raises(AssertionError, match=" is not "):
        check(without_hastings(proposal))
