"""Every family as a free, an observed and a partly observed variable, before and after resizing."""

import numpy as np
import pytest
from distributions.cases import CASES as SCALARS
from numpy.testing import assert_allclose

import ppmh as pm

pytestmark = pytest.mark.filterwarnings("ignore::ppmh.ImputationWarning")

P, COV = np.array([0.2, 0.5, 0.3]), np.array([[2, 0.5, 0], [0.5, 1, 0.2], [0, 0.2, 1]])
START, SCALE, VECTOR = pm.Normal.dist(0, 1), pm.HalfNormal.dist(), pm.MvNormal.dist(P, COV)
FAMILIES = {
    case.name: (case.family, case.given) for case in SCALARS if isinstance(case.family, type)
} | {
    family.__name__ + "*": (family, given)
    for family, given in [
        (pm.Categorical, {"p": P}),
        (pm.OrderedLogistic, {"eta": 0.3, "cutpoints": [-1.0, 1.0]}),
        (pm.OrderedProbit, {"eta": 0.3, "cutpoints": [-1.0, 1.0]}),
        (pm.MvNormal, {"mu": P, "cov": COV}),
        (pm.MvStudentT, {"nu": 4.0, "mu": P, "scale": COV}),
        (pm.Dirichlet, {"a": 5 * P}),
        (pm.Multinomial, {"n": 6, "p": P}),
        (pm.DirichletMultinomial, {"n": 6, "a": 5 * P}),
        (pm.ZeroSumNormal, {"sigma": 2.0, "support_shape": 3}),
        (pm.LKJCholeskyCov, {"eta": 2.0, "n": 2, "sd_dist": SCALE, "compute_corr": False}),
        (pm.LKJCorr, {"n": 3, "eta": 2.0}),
        (pm.GaussianRandomWalk, {"sigma": 0.5, "init_dist": START, "steps": 2}),
        (pm.MvGaussianRandomWalk, {"mu": P, "cov": COV, "init_dist": VECTOR, "steps": 1}),
        (pm.RandomWalk, {"init_dist": START, "innovation_dist": START, "steps": 2}),
        (pm.AR, {"rho": [0.5, 0.1], "sigma": 1.0, "init_dist": START, "steps": 2}),
        (pm.Mixture, {"w": P, "comp_dists": pm.Poisson.dist([1.0, 4, 9])}),
        (pm.NormalMixture, {"w": P, "mu": 3 * P, "sigma": 1.0}),
        (pm.Truncated, {"dist": START, "lower": -0.5, "upper": 2.0}),
        (pm.Censored, {"dist": pm.Poisson.dist(3), "lower": 1, "upper": 4}),
        (pm.CustomDist, {"dist": lambda size: pm.math.exp(pm.Laplace.dist(0, 1, size=size))}),
    ]
}  # fmt: skip


@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_in_a_model_is_its_unnamed_distribution(name):
    family, given = FAMILIES[name]
    dist = family.dist(**given)
    values = pm.draw(dist, 6, random_seed=1)
    gappy = values.astype(float)
    gappy[1] = np.nan
    expected = pm.logp(dist, values).eval()
    is_fixed = ("n", "steps", "support_shape", "compute_corr")
    with pm.Model() as model:
        options = {
            key: value
            if key in is_fixed or not np.issubdtype(np.asarray(value).dtype, np.number)
            else pm.Data(key, value)
            for key, value in given.items()
        }
        data, partial = pm.Data("data", values[:4]), pm.Data("partial", gappy[:4])
        free = family("free", **options, shape=data.shape)
        family("seen", **options, observed=data)
        family("gappy", **options, observed=partial)
        pm.Potential("extra", pm.logp(free, data))
        for count in (4, 6):
            pm.set_data({"data": values[:count], "partial": gappy[:count]})
            point = {"free": values[:count], "gappy_unobserved": values[1:2]}
            terms = ["free", "seen", "extra", "gappy_unobserved", "gappy_observed"]
            found = model.compile_logp(terms, sum=False)(point)
            whole = expected[:count]
            for got, wanted in zip(
                found, [*[whole] * 3, whole[1:2], np.delete(whole, 1)], strict=True
            ):
                assert_allclose(got, wanted, rtol=1e-9, atol=1e-12)
            assert pm.draw(free, 2).shape == (2, *values[:count].shape)
        assert np.isfinite(model.compile_logp()(model.initial_point()))
        assert family.__name__ in repr(model)
