"""Chains that start at exact draws are still exact after some compiled steps."""

import pytest
from exactness import (  # noqa: F401
    block_cases,
    default_cases,
    funnel_cases,
    jump_cases,
    proposal_cases,
    rough_cases,
)
from exactness.exact_starts import check_exact_starts
from exactness.targets import CASES
from monte_carlo import assert_moments

import ppmh as pm


@pytest.mark.parametrize("name", CASES)
def test_the_law_is_unchanged(name):
    check_exact_starts(CASES[name])


class Biased(pm.proposals.Proposal):
    """A walk whose warm-up pushes chains to the right, and never takes the push away."""

    def propose(self, point, noise, turn):
        step = noise.standard_normal(1)
        moved = self.block.at(point, self.block.position(point) + step, noise)
        return pm.proposals.Candidate(point, moved, tuning_bias=3 * step.sum())


@pytest.mark.parametrize("temperatures", [None, 2])
@pytest.mark.parametrize("proposal", [Biased(), pm.proposals.Mixture([Biased()])])
def test_a_bias_acts_during_warm_up_and_never_after_it(proposal, temperatures):
    with pm.Model():
        step = pm.MetropolisHastings([pm.Normal("x")], proposal)
        options = {"temperatures": temperatures, "discard_tuned_samples": False, "random_seed": 1}
        result = pm.sample(4000, tune=500, step=step, **options)
    assert result.warmup_posterior["x"][:, 100:].mean() > 2
    assert_moments(result.posterior["x"][:, 100:], 0, 1)
