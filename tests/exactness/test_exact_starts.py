"""Chains that start at exact draws are still exact after some compiled steps."""

import pytest
from exactness import default_cases, proposal_cases  # noqa: F401
from exactness.exact_starts import TUNING_CHAINS, adapted_settings, check_exact_starts
from exactness.targets import CASES

import ppmh as pm
from ppmh.engine.program import plan_for
from ppmh.proposals import Hamiltonian, Langevin, Mixture


@pytest.mark.parametrize("name", CASES)
def test_the_law_is_unchanged(name):
    check_exact_starts(CASES[name])


@pytest.mark.parametrize(
    ("proposal", "temperatures"), [(None, None), (Mixture([Langevin(), Hamiltonian()]), [1, 4])]
)
def test_the_lenient_rule_of_early_warm_up_ends_however_short_that_is(
    proposal, temperatures, monkeypatch
):
    flags, setup = [], Hamiltonian.setup
    monkeypatch.setattr(
        Hamiltonian, "setup", lambda self, block: setup(self, block) or flags.append(self.lenient)
    )
    with pm.Model() as model:
        pm.Normal("x", pm.Flat("far", initval=1e4), 1, observed=0)
    plan = plan_for(model, pm.MetropolisHastings(proposal=proposal), TUNING_CHAINS, temperatures)
    flags += [plan.rungs.hot[flag] for flag in flags if plan.rungs]
    for tune in (0, 1, 2, 7, 12, 13, 40, None):
        settings = adapted_settings(plan, tune)
        assert flags and not any(settings[flag].any() for flag in flags)
