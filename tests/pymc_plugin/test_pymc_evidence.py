"""The evidence of PyMC's models."""

import known_evidence as known
import pytest
from monte_carlo import STANDARD_ERRORS

import ppmh

pymc = pytest.importorskip("pymc")


def formula_priors(lib):
    """Families that ppmh lacks, one of them restricted, and one that PyMC normalises otherwise."""
    lib.Moyal("m", 1, 2)
    lib.Kumaraswamy(
        "k", 2, 3, shape=2, transform=lib.distributions.transforms.ordered, initval=[0.3, 0.6]
    )
    lib.LKJCholeskyCov("cov", eta=2, n=2, sd_dist=lib.Exponential.dist(1))
    return 0.0


@pytest.mark.parametrize(
    "declare", [known.schools, known.ordered_alike, known.ordered_unlike, formula_priors]
)
def test_known_answers(declare):
    with pymc.Model():
        truth = declare(lib=pymc)
        result = ppmh.sample(random_seed=1, cores=1, compute_convergence_checks=False)
        found = ppmh.evidence(result, random_seed=1, cores=1)
    assert not found.doubts and found.error < 0.05
    assert abs(found.log - truth) < STANDARD_ERRORS * found.error


def test_an_improper_prior_is_named():
    with pymc.Model() as model:
        pymc.Normal("y", pymc.Flat("level"), 1, observed=1.0)
    with pytest.raises(ValueError, match="'level' is improper"):
        ppmh.evidence(ppmh.sample(model=model, random_seed=1, cores=1), model)
