"""Every form of a user's proposal, and every built-in one, on skewed and bounded targets."""

import numpy as np
from exactness.targets import (
    Case,
    case,
    gamma,
    skewed_pair,
)
from scipy import stats

import ppmh as pm
from ppmh.proposals import Custom, Hamiltonian, Proposal, RandomWalk

# Users' proposals


@case
def independent_distribution():
    return gamma(pm.Exponential.dist(0.5))


@case
def conditional_distribution():
    return gamma(lambda x: pm.LogNormal.dist(pm.math.log(x), 0.8))


@case
def conditional_distribution_for_each_variable():
    return skewed_pair(lambda a, b: [pm.Gamma.dist(6, 5 / a), pm.Normal.dist(b + 0.5, 1 + a)])


@case
def frozen_scipy_distribution():
    return gamma(stats.expon(scale=2), chains=400)


@case
def lopsided_increment():
    return gamma(RandomWalk(pm.Gumbel.dist(0.5, 1)))


@case
def normal_increment():
    return skewed_pair(RandomWalk(cov=[[2, 3], [3, 9]]), tune=0)


@case
def custom():
    proposal = Custom(
        lambda rng, x: x * np.exp(0.8 * rng.normal()),
        lambda to, given: -np.log(to) - 0.5 * (np.log(to / given) / 0.8) ** 2,
    )
    return gamma(proposal, chains=2000)


@case
def count_drawn_by_numpy():
    step = pm.MetropolisHastings([pm.Poisson("k", 4)], lambda k: pm.Poisson.dist(k + 1.5))
    return Case(lambda rng, n: {"k": rng.poisson(4, n)}, step, chains=1500, tune=0)


class Shrink(Proposal):
    def suggest(self, position, noise):
        new = 0.5 * position + noise.standard_normal(position.shape)
        log_q = lambda to, given: -0.5 * pm.math.sum((to - 0.5 * given) ** 2)  # noqa: E731
        return new, log_q(position, new) - log_q(new, position)


@case
def subclass():
    return gamma(Shrink())


@case
def steps_in_turn():
    a = pm.Normal("a", 0, 1)
    b = pm.Normal("b", a, 0.5)

    def exact(rng, n):
        a = rng.normal(size=n)
        return {"a": a, "b": rng.normal(a, 0.5)}

    return Case(exact, [pm.MetropolisHastings([x], RandomWalk(scale=1)) for x in (a, b)], tune=0)


# Built-in proposals that adapt


@case
def adaptive_walk():
    return skewed_pair(pm.proposals.AdaptiveWalk())


@case
def differential_evolution():
    return skewed_pair(pm.proposals.DifferentialEvolution())


@case
def crank_nicolson():
    return skewed_pair(pm.proposals.CrankNicolson())


@case
def fitted_independence():
    return skewed_pair(pm.proposals.FittedIndependence())


@case
def fitted_to_a_bend_and_two_modes():
    pm.Normal("y", pm.NormalMixture("x", [0.3, 0.7], [-1.5, 1.5], 0.6) ** 2, 0.5)

    def exact(rng, n):
        x = rng.normal(np.where(rng.random(n) < 0.3, -1.5, 1.5), 0.6)
        return {"x": x, "y": rng.normal(x**2, 0.5)}

    return Case(exact, pm.MetropolisHastings(proposal=pm.proposals.Fitted()))


@case
def langevin():
    return skewed_pair(pm.proposals.Langevin())


@case
def mixture_on_both_scales():
    return gamma(pm.proposals.Mixture([Hamiltonian(), pm.Exponential.dist(0.5)]), tune=None)
