"""The maps of bounded families keep the model's density, and their necks hold their true mass."""

import numpy as np
import pytest
from monte_carlo import assert_mean, assert_moments, assert_quantiles
from scipy import special, stats

import ppmh as pm
from ppmh.graph import evaluate
from ppmh.model.joint import Role
from ppmh.target.build import build_target

pytestmark = pytest.mark.filterwarnings("error::ppmh.ConvergenceWarning")

FAMILIES = {
    "gamma": lambda s: pm.Gamma("x", mu=2, sigma=s, shape=3),
    "exponential": lambda s: pm.Exponential("x", s, shape=3),
    "inverse gamma": lambda s: pm.InverseGamma("x", s, 2, shape=3),
    "half-normal": lambda s: pm.HalfNormal("x", s, shape=3),
    "half-Cauchy": lambda s: pm.HalfCauchy("x", s, shape=3),
    "Weibull": lambda s: pm.Weibull("x", s, 2, shape=3),
    "Wald": lambda s: pm.Wald("x", 2, s, shape=3),
    "Pareto": lambda s: pm.Pareto("x", 3, s, shape=3),
    "beta": lambda s: pm.Beta("x", mu=0.3, nu=s, shape=3),
    "Dirichlet": lambda s: pm.Dirichlet("x", s * np.arange(1, 7), shape=(2, 6)),
    "zero sum": lambda s: pm.ZeroSumNormal("x", s, shape=(2, 3)),
    "above": lambda s: pm.TruncatedNormal("x", [-1, 1, 3], s, lower=0.5),
    "below": lambda s: pm.Truncated("x", pm.StudentT.dist(3, mu=[-1, 1, 9], sigma=s), upper=s),
    "between": lambda s: pm.TruncatedNormal("x", [-1, 1, 3], s, lower=0, upper=2.5),
    "truncated gamma": lambda s: pm.Truncated("x", pm.Gamma.dist(s, 1), upper=3, shape=3),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_map_has_the_models_density_and_the_right_inverse_and_jacobian(family):
    with pm.Model() as model:
        x = FAMILIES[family](pm.HalfNormal("s", 1))
    plain, target = (build_target(model, model.free_RVs, free) for free in ((), model.free_RVs))
    (each,), rng = target.recentrings.values(), np.random.default_rng(0)
    z = rng.normal(size=each.coordinate.shape)
    settings = {each.precision: rng.uniform(1, 3, z.shape), each.pull: rng.normal(1, 1, z.shape)}

    def at(nodes, z):
        return evaluate(nodes, dict(zip(target.coordinates, [0.4, z], strict=True)) | settings)

    def total(target, *roles):
        return sum(term.total for term in target.terms if term.role in roles)

    u, value = at([target.rewritten(each.plain), target.unknowns[x].value], z)
    nudges = 1e-6 * np.eye(z.size).reshape(-1, *z.shape)
    columns = [(at([target.rewritten(each.plain)], z + e)[0] - u).ravel() / 1e-6 for e in nudges]
    roles, given = (Role.PRIOR, Role.JACOBIAN), dict(zip(plain.coordinates, [0.4, u], strict=True))
    prior, jacobian = evaluate([total(plain, role) for role in roles], given)
    expected = prior, jacobian + np.linalg.slogdet(columns)[1]
    np.testing.assert_allclose(at([total(target, role) for role in roles], z), expected, atol=1e-4)
    own, coordinate = target.inverse(target.unknowns[x])
    (back,) = evaluate([coordinate], {own: value, target.coordinates[0]: 0.4} | settings)
    np.testing.assert_allclose(back, z, atol=1e-8)


START = pm.Normal.dist(5, 1)
NECKS = {
    "vectors": lambda s: pm.MvNormal("x", np.full(3, 5), chol=s * np.eye(3), shape=(4, 3)),
    "walk": lambda s: pm.GaussianRandomWalk("x", 0.1, s, init_dist=START, shape=12),
    "AR": lambda s: pm.AR("x", [1, 0.8], s, constant=True, init_dist=START, shape=12),
    "rotated": lambda s: np.tril(np.ones((4, 4))) @ pm.Normal("x", 2, s, shape=4),
    "truncated": lambda s: pm.TruncatedNormal("x", [5, 5, -1], s, lower=0),
    "gamma": lambda s: pm.Gamma("x", mu=5, sigma=s, shape=12),
    "tiny gamma": lambda s: pm.Gamma("x", s, 1, shape=12),
    "beta": lambda s: pm.Beta("x", mu=0.3, nu=1 / s**2, shape=12),
    "tiny Dirichlet": lambda s: pm.Dirichlet("x", s * np.ones(4), shape=(3, 4)),
}


@pytest.mark.parametrize("form", NECKS)
def test_a_parent_far_below_rounding_keeps_its_law(form):
    with pm.Model():
        effect = NECKS[form](pm.LogNormal("s", -40, 4))
        pm.Potential("barely", -1e-9 * effect.sum() ** 2)
        s = pm.sample(random_seed=1, quiet=True, var_names=["s"]).posterior["s"]
    assert_moments(np.log(s), -40, 16)


def test_tiny_known_shapes_keep_their_tails():
    with pm.Model():
        pm.Deterministic("log", pm.math.log(pm.Gamma("x", 0.001, 0.001)))
        logs = pm.sample(random_seed=1, quiet=True).posterior["log"]
    mean = special.digamma(0.001) - np.log(0.001)
    assert_moments(logs, mean, special.polygamma(1, 0.001))


def assert_parent(draws, log_density):
    """Compare with a density over the parent's logarithm, in the neck and the tail too."""
    logs = np.linspace(-25, 12, 20_000)
    below = np.cumsum(special.softmax(log_density(np.exp(logs))))
    levels = 0.02, 0.1, 0.5, 0.9, 0.98
    assert_quantiles(np.log(draws), lambda level: np.interp(level, below, logs), levels)


def test_a_vague_precision_keeps_its_plateau():
    y = np.random.default_rng(1).normal(0, 14, 10)
    with pm.Model():
        x = pm.Normal("x", 0, tau=pm.Gamma("tau", 0.001, 0.001), shape=10)
        pm.Normal("y", x, 7, observed=y)
        tau = pm.sample(random_seed=1, quiet=True).posterior["tau"]

    def log_density(tau):
        seen = stats.norm.logpdf(y[:, None], 0, np.sqrt(49 + 1 / tau)).sum(axis=0)
        return 0.001 * (np.log(tau) - tau) + seen

    assert_parent(tau, log_density)


def test_many_like_rates_leave_their_spread_its_neck():
    y = np.random.default_rng(1).poisson(4, 200)
    with pm.Model():
        rates = pm.Gamma("x", mu=4, sigma=pm.Exponential("s", 1), shape=200)
        pm.Poisson("y", rates, observed=y)
        s = pm.sample(random_seed=1, quiet=True, var_names=["s"]).posterior["s"]

    def log_density(s):
        shape = 16 / np.maximum(s, 1e-3) ** 2
        counts = stats.nbinom.logpmf(np.arange(y.max() + 1)[:, None], shape, shape / (shape + 4))
        return np.log(s) - s + np.bincount(y) @ counts

    assert_parent(s, log_density)


def test_proportions_that_are_all_or_nothing():
    y = 9 * (np.arange(10) % 2)
    with pm.Model():
        shape = pm.HalfNormal("shape", 1)
        pm.Binomial("y", 9, pm.Beta("x", shape, shape, shape=10), observed=y)
        result = pm.sample(random_seed=1, quiet=True, var_names=["shape"])
    log_chance = lambda a: special.betaln(a + 9, a) - special.betaln(a, a)  # noqa: E731
    assert_parent(result.posterior["shape"], lambda a: np.log(a) - a**2 / 2 + 10 * log_chance(a))


def test_tempering_keeps_a_bounded_hierarchy():
    with pm.Model():
        s = pm.Exponential("s", 1)
        pm.Poisson("y", pm.Gamma("x", s, 1, shape=4), observed=np.zeros(4, int))
        result = pm.sample(random_seed=1, quiet=True, temperatures=3)
    assert_mean(result.posterior["s"], 1 / (1 + 4 * np.log(2)))
