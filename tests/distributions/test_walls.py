"""No family cuts its density off where a probability rounds to 0 or 1."""

import numpy as np
import pytest
from graph.test_chances import FORMS, Z
from numpy.testing import assert_allclose

import ppmh as pm
from ppmh import math as m


def _two(p):
    return m.stack([1 - p, p], -1)


_APART = [pm.DiracDelta.dist(0), pm.DiracDelta.dist(1)]
FAMILIES = {  # each observes one failure and one success
    "Bernoulli": lambda p: pm.Bernoulli("y", p, observed=[0, 1]),
    "Binomial": lambda p: pm.Binomial("y", 1, p, observed=[0, 1]),
    "Geometric": lambda p: pm.Geometric("y", p, observed=2),
    "NegativeBinomial": lambda p: pm.NegativeBinomial("y", n=1, p=p, observed=1),
    "Categorical": lambda p: pm.Categorical("y", _two(p), observed=[0, 1]),
    "Multinomial": lambda p: pm.Multinomial("y", 1, _two(p), observed=np.eye(2)),
    "ZeroInflated": lambda p: pm.ZeroInflatedBinomial("y", p, 1, 1.0, observed=[0, 1]),
    "Mixture": lambda p: pm.Mixture("y", _two(p), _APART, observed=[0, 1]),
    "Potential": lambda p: pm.Potential("y", np.log(p) + np.log(1 - p)),
}


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("form", ["odds", "erf", "cloglog"])
def test_families_meet_no_wall(family, form):
    written, below, above = FORMS[form]
    with pm.Model() as model:
        FAMILIES[family](pm.Deterministic("p", written(pm.Flat("z") * pm.Data("x", 1.0))))
    logp = model.compile_logp()
    assert_allclose([logp({"z": z}) for z in Z], below(Z) + above(Z), rtol=1e-10)
