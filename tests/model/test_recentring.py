"""Each re-centring map is found, has the right inverse and Jacobian, and whitens its variable."""

import numpy as np
import pytest

import ppmh as pm
from ppmh.graph import evaluate, gradient
from ppmh.model.target import Target

ROOT = np.linalg.cholesky(0.5 + 0.5 * np.eye(3))
START = pm.Normal.dist(1, 2)
FORMS = {
    "centred": lambda s: pm.Normal("x", 1, s, shape=6),
    "non-centred": lambda s: 1 + s * pm.Normal("x", 0.5, 2, shape=6),
    "vectors": lambda s: pm.MvNormal("x", np.arange(3), chol=s * ROOT, shape=(2, 3)),
    "precision": lambda s: pm.MvNormal("x", 1, tau=s * ROOT @ ROOT.T, shape=(2, 3)),
    "rows": lambda s: pm.Normal("x", 0, 2, shape=(2, 3)) @ (s * ROOT).T,
    "columns": lambda s: (s * ROOT) @ pm.Normal("x", 0, 1, shape=(2, 3)).T,
    "walk": lambda s: pm.GaussianRandomWalk("x", 0.3, s, init_dist=START, shape=(2, 3)),
    "AR": lambda s: pm.AR("x", [0.3, 0.6], s, constant=True, init_dist=START, shape=6),
    "steps": lambda s: pm.math.cumsum(0.2 + s * pm.Normal("x", 0.1, 2, shape=6)),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_coordinate_is_standard_normal_under_gaussian_data(form):
    with pm.Model() as model:
        effect = FORMS[form](pm.HalfNormal("scale", 1))
        y = np.linspace(-1, 2, 6).reshape(effect.shape)
        pm.Normal("y", effect, 0.5, observed=y)
    target = Target(model, model.free_RVs, model.free_RVs)
    (each,) = target.recentrings
    y = y.T if form == "columns" else y.reshape(each.effect.shape)
    precision, pull = np.full(y.shape, 4.0), 4.0 * y
    scale, u = target.coordinates
    log_density = sum(term.total for term in target.terms)

    def at(log_scale, coordinate):
        given = {scale: log_scale, u: coordinate, each.precision: precision, each.pull: pull}
        jacobian = target.terms[-1].total
        return evaluate([*gradient(log_density, [u]), jacobian, *each.parts], given)

    for log_scale in (-3.0, 1.0):
        point = np.random.default_rng(1).normal(size=u.shape)
        slope, log_jacobian, *parts = at(log_scale, point)
        np.testing.assert_allclose(slope, -point, atol=1e-9)
        np.testing.assert_allclose(each.standardised(parts, precision, pull), point, atol=1e-9)
        columns = [at(log_scale, point + e.reshape(u.shape))[2] - parts[0] for e in np.eye(6)]
        assert log_jacobian == pytest.approx(np.linalg.slogdet(np.reshape(columns, (6, 6)))[1])


def test_a_prior_without_unknowns_is_left_alone():
    with pm.Model() as model:
        pm.Normal("y", np.ones((4, 3)) @ pm.Normal("x", 0, 1, shape=3), 1, observed=np.ones(4))
    assert not Target(model, model.free_RVs, model.free_RVs).recentrings
