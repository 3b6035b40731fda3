"""Hierarchies of bounded variables, each of which needs another re-centring map."""

import numpy as np
from exactness.targets import Case, bell, by_rejection, case, hamiltonian_of, is_recentred
from scipy import special, stats

import ppmh as pm

SEEN, NOISE, COUNTS = np.array([0.9, 0.1, 0.5]), 0.7, np.array([0, 3, 1])


def measured(x):
    pm.Normal("y", x, NOISE, observed=SEEN)
    return lambda x, **_: bell((x - SEEN) / NOISE)


def counted(x):
    pm.Poisson("y", x, observed=COUNTS)
    most = stats.poisson.pmf(COUNTS, COUNTS).prod()
    return lambda x, **_: stats.poisson.pmf(COUNTS, x).prod(axis=1) / most


def hierarchy(declare, draw, observe=measured, low=0.05):
    """`declare(s)` and `draw(rng, s)` give the effects under a parent s."""
    likelihood = observe(declare(pm.Uniform("s", low, 2)))

    def prior(rng, n):
        s = rng.uniform(low, 2, n)
        return {"s": s, "x": draw(rng, np.repeat(s[:, None], 3, axis=1))}

    return Case(by_rejection(prior, likelihood), chains=10_000, adapted=is_recentred)


def truncated_draws(family, loc, lower, upper):
    def draw(rng, s):
        return loc + s * family.ppf(
            rng.uniform(*(family.cdf((x - loc) / s) for x in (lower, upper)))
        )

    return draw


@case
def gamma_effects_on_counts():
    return hierarchy(lambda s: pm.Gamma("x", s, s, shape=3), lambda r, s: r.gamma(s) / s, counted)


@case
def measured_gamma_effects():
    return hierarchy(lambda s: pm.Gamma("x", s, 2, shape=3), lambda r, s: r.gamma(s) / 2)


@case
def inverse_gamma_effects():
    return hierarchy(
        lambda s: pm.InverseGamma("x", 1 / s, 1, shape=3), lambda r, s: 1 / r.gamma(1 / s)
    )


@case
def weibull_effects():
    return hierarchy(
        lambda s: pm.Weibull("x", 1 / s, 0.8, shape=3), lambda r, s: 0.8 * r.weibull(1 / s)
    )


@case
def effects_truncated_below():
    return hierarchy(
        lambda s: pm.TruncatedNormal("x", 0.4, s, lower=0.1, shape=3),
        truncated_draws(stats.norm, 0.4, 0.1, np.inf),
    )


@case
def effects_truncated_above():
    return hierarchy(
        lambda s: pm.Truncated("x", pm.Logistic.dist(1.2, s), upper=1, shape=3),
        truncated_draws(stats.logistic, 1.2, -np.inf, 1),
    )


@case
def effects_truncated_twice():
    return hierarchy(
        lambda s: pm.TruncatedNormal("x", 0.4, s, lower=-1, upper=1, shape=3),
        truncated_draws(stats.norm, 0.4, -1, 1),
    )


@case
def beta_effects():
    return hierarchy(
        lambda s: pm.Beta("x", s, 2 * s, shape=3), lambda r, s: r.beta(s, 2 * s), low=0.3
    )


@case
def dirichlet_effects():
    def observe(x):
        pm.Multinomial("y", 4, x, observed=COUNTS)
        return lambda x, **_: np.prod(x**COUNTS, axis=1) / np.prod((COUNTS / 4) ** COUNTS)

    def draw(rng, s):
        return special.softmax(np.log(rng.gamma(s * [1, 2, 3])), axis=1)

    return hierarchy(lambda s: pm.Dirichlet("x", s * np.array([1, 2, 3])), draw, observe, low=0.1)


@case
def bounded_effects_under_own_value_proposals():
    case = gamma_effects_on_counts()
    own = lambda s, x: (pm.Uniform.dist(0, 2), pm.Gamma.dist(4, 4 / x))  # noqa: E731
    both = pm.proposals.Mixture([pm.proposals.Hamiltonian(), own])
    case.step = pm.MetropolisHastings(["s", "x"], both)
    return case


@case
def softened_wall():
    pm.HalfNormal("x", 1, shape=13)  # so many that the warp takes several at once

    def is_softened(plan, settings):
        return settings[hamiltonian_of(plan).warp.right].min() < 0

    return Case(
        lambda rng, n: {"x": abs(rng.normal(size=(n, 13)))}, chains=10_000, adapted=is_softened
    )
