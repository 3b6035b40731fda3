"""Independent rows move together, so the passes of a sweep do not grow with their number."""

import numpy as np
import pytest
from monte_carlo import assert_mean
from scipy import stats

import ppmh as pm
from ppmh.engine.plan import plan_for

P = np.array([0.2, 0.3, 0.5])
ORDERED, LOG = pm.distributions.transforms.ordered, pm.distributions.transforms.log


def counts(n):
    return pm.Multinomial("z", 10, P, shape=(n, 3))


def seen(mean):
    pm.Normal("y", mean, pm.HalfNormal("sd"), observed=np.ones(mean.shape))


def with_gaps(n):
    data = np.tile([2.0, 3, 5], (2 * n, 1))
    data[::2] = np.nan
    with pytest.warns(pm.ImputationWarning):
        return pm.Multinomial("z", 10, pm.Dirichlet("p", np.ones(3)), observed=data)


def two_normals(n):
    parts = [pm.MvNormal.dist([mean, mean], np.eye(2)) for mean in (-9.0, 9.0)]
    return pm.Mixture("z", [0.3, 0.7], parts, shape=(n, 2))


def in_a_loop(z):
    for i in range(len(z)):
        pm.Normal(f"y{i}", z[i], observed=1.0)


MODELS = {
    "multinomial": lambda n: seen(counts(n)),
    "weighted": lambda n: seen(counts(n) @ pm.Normal("w", shape=3)),
    "mixed classes": lambda n: seen(pm.Multinomial("z", 9, np.ones((n, 90)) / 90) @ np.tri(90)),
    "repeated rows": lambda n: seen(counts(n)[np.arange(3 * n) % n, 0]),
    "as trials": lambda n: pm.Binomial("y", counts(n), 0.5, observed=np.ones((n, 3), int)),
    "two axes": lambda n: seen(pm.DirichletMultinomial("z", 10, P, shape=(n, 2, 3)).sum(-2) * 0.5),
    "imputed": lambda n: seen(with_gaps(n)),
    "summed": lambda n: pm.Potential("p", -0.5 * ((counts(n) - 2) ** 2).sum() / pm.HalfNormal("s")),
    "summed labels": lambda n: pm.Potential("p", pm.Categorical("z", P, shape=n).mean()),
    "custom": lambda n: pm.CustomDist(
        "y", pm.Poisson("z", 3, shape=n), logp=lambda y, z: -abs(y - z), observed=np.ones(n)
    ),
    "index": lambda n: seen(pm.math.take(P, pm.Poisson("z", 1, shape=n))),
    "many classes": lambda n: seen(pm.Categorical("z", np.ones(40) / 40, shape=n)),
    "zero-inflated": lambda n: seen(pm.ZeroInflatedPoisson("z", 0.5, 50, shape=n)),
    "loop": lambda n: in_a_loop(pm.Bernoulli("z", 0.5, shape=n)),
    "vector mixture": lambda n: seen(two_normals(n)),
    "simplex mixture": lambda n: seen(
        pm.Mixture("z", [0.5, 0.5], [pm.Dirichlet.dist(k * P) for k in (5, 50)], shape=(n, 3))
    ),
    "own transform": lambda n: pm.NormalMixture("z", P, [5, 20, 40], 1, shape=n, transform=LOG),
    "ordered rows": lambda n: pm.NormalMixture(
        "z", P, [5, 20, 40], 1, shape=(n, 2), transform=ORDERED
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_more_rows_take_no_more_passes(name):
    def passes(rows):
        with pm.Model() as model:
            MODELS[name](rows)
        return [
            x.passes for x in plan_for(model, None, 4).kernel.proposals if isinstance(x.passes, int)
        ]

    assert sum(passes(12)) <= sum(passes(3))


def fit():
    return pm.sample(random_seed=1, quiet=True, compute_convergence_checks=False).posterior["z"]


def test_rows_of_counts_follow_their_own_data():
    y, weights = np.array([2.0, 9.0, 15.0]), np.array([0.0, 1.0, 2.0])
    with pm.Model():
        pm.Normal("y", counts(3) @ weights, 2, observed=y)
        z = fit()
    states = np.array([(a, b, 10 - a - b) for a in range(11) for b in range(11 - a)])
    mass = stats.multinomial.pmf(states, 10, P) * stats.norm.pdf(y[:, None], states @ weights, 2)
    assert_mean(z, mass @ states / mass.sum(axis=1, keepdims=True))


def test_vectors_of_a_mixture_jump_by_their_own_data():
    y = np.array([-20.0, 0.0, 15.0])
    with pm.Model():
        pm.Normal("y", two_normals(3)[:, 0], 15, observed=y)
        z = fit()
    mass = [0.3, 0.7] * stats.norm.pdf(y[:, None], [-9, 9], np.hypot(15, 1))
    assert_mean(z[..., 0] > 0, mass[:, 1] / mass.sum(axis=1))


def test_ordered_rows_of_a_mixture_jump_within_their_order():
    with pm.Model():
        pm.NormalMixture("z", [0.3, 0.7], [-9, 9], 1, shape=(3, 2), transform=ORDERED)
        assert_mean(fit() > 0, np.array([0.7**2, 1 - 0.3**2]))
