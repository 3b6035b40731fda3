"""Models with a kernel, and with exact posterior draws that do not use ppmh."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

import ppmh as pm
from ppmh.distributions import transforms
from ppmh.proposals import Custom, Hamiltonian, Proposal, RandomWalk

CASES = {}


@dataclass
class Case:
    exact: Callable  # (rng, n) -> n draws of each unknown, by name
    step: Any = None
    chains: int = 20_000
    tune: int | None = None
    adapted: Callable = lambda plan, settings: True


def case(build):
    CASES[build.__name__] = build
    return build


def by_rejection(prior, likelihood):
    """Exact posterior draws, for a likelihood that is at most 1."""

    def exact(rng, n):
        batches, count = [], 0
        while count < n:
            draws = prior(rng, 100_000)
            kept = rng.random(100_000) < likelihood(**draws)
            batches.append({name: values[kept] for name, values in draws.items()})
            count += kept.sum()
        return {name: np.concatenate([each[name] for each in batches])[:n] for name in draws}

    return exact


def bell(residuals):
    return np.exp(-0.5 * np.sum(residuals**2, axis=-1))


def hamiltonian_of(plan):
    return next(each for each in plan.proposals if isinstance(each, Hamiltonian))


def is_recentred(plan, settings):
    return any(settings[each.precision].max() > 0 for each in plan.target.recentrings)


def skewed_pair(proposal=None, **options):
    """A bounded, skewed variable and another that follows it."""
    a = pm.Gamma("a", 3, 1)
    b = pm.Gumbel("b", 2 * a, 1.5)

    def exact(rng, n):
        a = rng.gamma(3, size=n)
        return {"a": a, "b": rng.gumbel(2 * a, 1.5)}

    return Case(exact, pm.MetropolisHastings([a, b], proposal), **options)


def gamma(proposal, **options):
    step = pm.MetropolisHastings([pm.Gamma("x", 3, 1)], proposal)
    return Case(lambda rng, n: {"x": rng.gamma(3, size=n)}, step, **{"tune": 0} | options)


# The default proposal


@case
def dense_metric():
    def correlated(plan, settings):
        return settings[hamiltonian_of(plan).metric.matrix][..., 0, 1].all()

    return skewed_pair(adapted=correlated)


@case
def low_rank_metric():
    loadings = np.linspace(1, 3, 60)
    common = pm.Gumbel("common", 0, 1)
    pm.Logistic("x", loadings * common, 0.5, transform=None)  # keeps it from being re-centred

    def exact(rng, n):
        common = rng.gumbel(size=n)
        return {"common": common, "x": rng.logistic(np.outer(common, loadings), 0.5)}

    def has_directions(plan, settings):
        return settings[hamiltonian_of(plan).metric.chunks] > 0

    return Case(exact, chains=4000, adapted=has_directions)


SCORES, ERRORS = np.array([1.5, -0.8, 0.3, 2.0]), np.array([0.6, 1.0, 3.0, 1.5])


def hierarchy(centred):
    mu, tau = pm.Normal("mu", 0, 1), pm.HalfNormal("tau", 1.5)
    x = pm.Normal("x", *((mu, tau) if centred else (0, 1)), shape=4)
    pm.Normal("y", x if centred else mu + tau * x, ERRORS, observed=SCORES)

    def effects(mu, tau, x):
        return mu[:, None] + tau[:, None] * x

    def prior(rng, n):
        draws = {"mu": rng.normal(size=n), "tau": abs(rng.normal(0, 1.5, n))}
        x = rng.normal(size=(n, 4))
        return draws | {"x": effects(**draws, x=x) if centred else x}

    def likelihood(mu, tau, x):
        return bell(((x if centred else effects(mu, tau, x)) - SCORES) / ERRORS)

    return Case(by_rejection(prior, likelihood), adapted=is_recentred)


@case
def centred_hierarchy():
    return hierarchy(centred=True)


@case
def non_centred_hierarchy():
    return hierarchy(centred=False)


@case
def recentred_under_a_scale_that_the_user_moves():
    case = hierarchy(centred=True)
    case.step = pm.MetropolisHastings(["tau"], lambda x: pm.LogNormal.dist(pm.math.log(x), 0.7))
    return case


@case
def nested_hierarchy_of_positive_effects():
    top = pm.Normal("top", 0, (outer := pm.Exponential("outer", 2)), shape=2)
    rates = pm.LogNormal("rates", top[[0, 0, 1]], outer + 0.2)
    pm.Poisson("y", rates, observed=[0, 3, 1])

    def prior(rng, n):
        outer = rng.exponential(0.5, (n, 1))
        top = rng.normal(0, outer, (n, 2))
        rates = rng.lognormal(top[:, [0, 0, 1]], outer + 0.2)
        return {"outer": outer[:, 0], "top": top, "rates": rates}

    def likelihood(rates, **_):
        return np.exp(np.log(rates) @ [0, 3, 1] - rates.sum(axis=1) - 3 * np.log(3) + 4)

    return Case(by_rejection(prior, likelihood), adapted=is_recentred)


def unknown_bounds(step=None):
    low = pm.Beta("low", 2, 3)
    inside = pm.Uniform("inside", low, 1 + 3 * low)
    pm.TruncatedNormal("below", 1, 1, upper=inside)
    pm.Pareto("above", 3, inside)

    def exact(rng, n):
        low = rng.beta(2, 3, n)
        inside = rng.uniform(low, 1 + 3 * low)
        below = 1 + stats.norm.ppf(rng.random(n) * stats.norm.cdf(inside - 1))
        return {
            "low": low,
            "inside": inside,
            "below": below,
            "above": inside * (1 + rng.pareto(3, n)),
        }

    return Case(exact, step)


@case
def bounds_that_are_unknowns():
    return unknown_bounds()


@case
def bounds_that_the_user_moves():
    return unknown_bounds(pm.MetropolisHastings(["low"], pm.Beta.dist(3, 2)))


@case
def bounded_variables_moved_on_both_scales():
    own_values = pm.MetropolisHastings(["inside", "low"], RandomWalk(scale=0.3))
    return unknown_bounds([own_values, pm.MetropolisHastings(["low", "inside", "below", "above"])])


@case
def simplex_order_angle_and_zero_sum():
    pm.Dirichlet("shares", [0.8, 2.0, 4.0])
    pm.Uniform("sorted", 2, 6, shape=3, transform=transforms.ordered)
    pm.VonMises("angle", 2.5, 1.2)
    pm.ZeroSumNormal("contrasts", 1.5, shape=3)

    def exact(rng, n):
        normals = rng.normal(0, 1.5, (n, 3))
        return {
            "shares": rng.dirichlet([0.8, 2.0, 4.0], n),
            "sorted": np.sort(rng.uniform(2, 6, (n, 3))),
            "angle": rng.vonmises(2.5, 1.2, n),
            "contrasts": normals - normals.mean(axis=1, keepdims=True),
        }

    return Case(exact)


@case
def cholesky_factor():
    # A Wishart matrix with an identity scale has LKJ correlations and chi-squared variances.
    freedom = 6
    sd = pm.CustomDist.dist(dist=lambda size: np.exp(0.5 * np.log(pm.ChiSquared.dist(freedom))))
    pm.LKJCholeskyCov("factor", eta=(freedom - 2) / 2, n=3, sd_dist=sd, compute_corr=False)

    def exact(rng, n):
        normals = rng.normal(size=(n, 3, freedom))
        return {"factor": np.linalg.cholesky(normals @ normals.mT)[:, *np.tril_indices(3)]}

    return Case(exact)


@case
def labels_counts_and_means():
    y = np.array([-0.7, 0.2, 1.6])
    weight, gap = pm.Beta("weight", 2, 2), pm.HalfNormal("gap", 1.5)
    labels, count = pm.Bernoulli("labels", weight, shape=3), pm.Poisson("count", 8 * gap)
    pm.Normal("y", gap * labels + 0.05 * count - 0.5, 1, observed=y)

    def prior(rng, n):
        weight, gap = rng.beta(2, 2, n), abs(rng.normal(0, 1.5, n))
        labels = rng.binomial(1, weight[:, None], (n, 3))
        return {"weight": weight, "gap": gap, "labels": labels, "count": rng.poisson(8 * gap)}

    def likelihood(gap, labels, count, **_):
        return bell(gap[:, None] * labels + 0.05 * count[:, None] - 0.5 - y)

    return Case(by_rejection(prior, likelihood))


@case
def behind_a_black_box():
    rate, shift = pm.Exponential("rate", 1), pm.Normal("shift", 0, 1)
    curve = pm.BlackBox(lambda a, b: b + np.exp(-a), rate, shift, vectorized=True)
    pm.Normal("y", curve, pm.Uniform("noise", 0.3, 1), observed=0.8)

    def prior(rng, n):
        noise = rng.uniform(0.3, 1, n)
        return {"rate": rng.exponential(size=n), "shift": rng.normal(size=n), "noise": noise}

    def likelihood(rate, shift, noise):
        return 0.3 / noise * np.exp(-0.5 * ((shift + np.exp(-rate) - 0.8) / noise) ** 2)

    return Case(by_rejection(prior, likelihood))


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
