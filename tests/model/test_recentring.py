"""Each re-centring map is found, has the right inverse and Jacobian, and whitens its variable."""

import numpy as np
import pytest
from monte_carlo import assert_moments

import ppmh as pm
from ppmh.graph import evaluate, gradient
from ppmh.target.build import build_target
from ppmh.target.recentring import on_effect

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
    "scaled steps": lambda s: s * pm.math.cumsum(pm.Normal("x", 0.1, 2, shape=6)),
    "process": lambda s: pm.math.cholesky(s + np.eye(6)) @ pm.Normal("x", 0, 1, shape=6),
}


@pytest.mark.parametrize("linked", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_the_coordinate_is_standard_normal_under_gaussian_data(form, linked):
    with pm.Model() as model:
        scale = pm.HalfNormal("scale", 1)
        effect = FORMS[form](scale)
        y = np.linspace(-1, 2, 6).reshape(effect.shape)
        pm.Normal("y", (1 + scale) * effect + scale * y**2 if linked else effect, 0.5, observed=y)
    target = build_target(model, model.free_RVs, model.free_RVs)
    (each,) = target.recentrings.values()
    y = y.T if form == "columns" else y.reshape(each.effect.shape)
    precision, pull = np.full(y.shape, 4.0), 4.0 * y
    scale, u = target.coordinates
    log_density = sum(term.total for term in target.terms)

    def at(log_scale, coordinate):
        given = {scale: log_scale, u: coordinate, each.precision: precision, each.pull: pull}
        jacobian = target.terms[-1].total
        return evaluate([*gradient(log_density, [u]), jacobian, *each.parts, *each.link], given)

    for log_scale in (-3.0, 1.0):
        point = np.random.default_rng(1).normal(size=u.shape)
        slope, log_jacobian, *parts, weight, shift, gain = at(log_scale, point)
        data = on_effect(precision, pull, weight, shift, gain)
        np.testing.assert_allclose(slope, -point, atol=1e-9)
        np.testing.assert_allclose(each.standardised(parts, *data), point, atol=1e-9)
        columns = [at(log_scale, point + e.reshape(u.shape))[2] - parts[0] for e in np.eye(6)]
        assert log_jacobian == pytest.approx(np.linalg.slogdet(np.reshape(columns, (6, 6)))[1])


@pytest.mark.parametrize("grouped", [False, True])
def test_a_map_allows_for_fixed_effects_that_are_declared_later(grouped):
    with pm.Model() as model:
        x = pm.Normal("x", 0, pm.HalfNormal("scale", 1), shape=4)
        fixed = pm.Normal("a") + np.arange(8.0).reshape(4, 2) @ pm.Normal("b", shape=2)
        pm.Normal("y", fixed + (x[[0, 0, 1, 3]] if grouped else x), 1, observed=np.ones(4))
    target = build_target(model, model.free_RVs, model.free_RVs)
    given = dict(zip(target.coordinates[2:], [3.0, np.array([1.0, -2.0])], strict=True))
    (shift,) = evaluate([each.shift for each in target.recentrings.values()], given)
    np.testing.assert_allclose(shift, 3 if grouped else [1, -1, -3, -5])


def test_a_prior_without_unknowns_is_left_alone():
    with pm.Model() as model:
        pm.Normal("y", np.ones((4, 3)) @ pm.Normal("x", 0, 1, shape=3), 1, observed=np.ones(4))
    assert not build_target(model, model.free_RVs, model.free_RVs).recentrings


def test_a_scale_too_small_to_change_its_groups_makes_no_false_peak():
    with pm.Model():
        x = pm.Normal("x", pm.Normal("mu", 5, 1), pm.LogNormal("tau", -40, 3), shape=30)
        pm.Normal("y", x, 1, observed=np.full(30, 5.0))
        tau = pm.sample(random_seed=1, quiet=True, var_names=["tau"]).posterior["tau"]
    assert_moments(np.log(tau), -40, 9)
