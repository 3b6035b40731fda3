"""Tutorial-style models give PyMC's posterior, with only the import changed."""

import json

import numpy as np
import pytest
from monte_carlo import STANDARD_ERRORS
from tutorial_models import MODELS
from workflow.pymc_reference import FILE, moments

import ppmh as pm

pytestmark = pytest.mark.filterwarnings("ignore::ppmh.ImputationWarning")


def worst_error(name, posterior):
    """Return the largest difference from PyMC in any mean or variance, in standard errors."""
    reference = json.loads(FILE.read_text())[name]["vars"]
    assert set(posterior.data_vars) == set(reference)
    scores = []
    for variable, expected in reference.items():
        assert list(posterior[variable].dims[2:]) == expected["dims"]
        ours, theirs = np.array(moments(posterior[variable].values)), np.array(expected["moments"])
        rounding = 1e-6 * (1 + abs(theirs[:, ::2]))
        errors = np.hypot(ours[:, 1::2], theirs[:, 1::2]) + rounding
        scores.append(np.max(abs(ours[:, ::2] - theirs[:, ::2]) / errors))
    return max(scores)


@pytest.mark.filterwarnings("error::ppmh.ConvergenceWarning")
@pytest.mark.parametrize("name", MODELS)
def test_agrees_with_pymc_and_runs_the_whole_workflow(name):
    with MODELS[name](pm) as model:
        prior = pm.sample_prior_predictive(50, random_seed=1)
        result = pm.sample(2000, random_seed=1)
        assert worst_error(name, result.posterior) < STANDARD_ERRORS
        few = result.isel(draw=slice(25))
        pm.sample_posterior_predictive(few, extend_inferencedata=True, random_seed=1)
        pm.compute_log_likelihood(few)
    for y in model.observed_RVs:
        assert prior.prior_predictive[y.name].shape == (1, 50, *y.shape)
        assert few.posterior_predictive[y.name].shape == (4, 25, *y.shape)
    point = {x.name: few.posterior[x.name].values[2, 7] for x in model.free_RVs}
    total = sum(float(x[2, 7].sum()) for x in few.log_likelihood.data_vars.values())
    assert total == pytest.approx(model.compile_logp(model.observed_RVs)(point))


def test_the_comparison_catches_a_slightly_different_model():
    with MODELS["censored_survival"](pm) as model:
        pm.Potential("tilt", model["benefit"])
        assert (
            worst_error("censored_survival", pm.sample(random_seed=1).posterior) > STANDARD_ERRORS
        )
