"""Chains, fields and switches: exact matrices and exact starts, each with a fault that shows."""

import numpy as np
import pytest
from exactness import discrete_cases as discrete
from exactness import faults
from exactness.discrete_cases import check_matrix, vectors
from exactness.exact_starts import check_exact_starts
from exactness.targets import Case, bell, by_rejection

import ppmh as pm
from ppmh.proposals.structured.clusters import Clusters
from ppmh.proposals.structured.hidden_chain import ChainDraw, HiddenChain
from ppmh.proposals.structured.sub_models import SubModels
from ppmh.proposals.structured.subsets import NarrowSpikes, Rescaling, Subsets
from ppmh.proposals.structured.summing_out import SummingOut
from ppmh.proposals.structured.switching import OffSummedOut, _Path

CHANGED = "the law changed"
TABLE = np.array([[0.7, 0.1, 0.2], [0.0, 0.6, 0.4], [0.3, 0.3, 0.4]])


def _weighed(x, log_weight, values, proposal, cells=1):
    """`log_weight(x, xp)` is written once, for expressions and for arrays."""
    pm.Potential("weight", log_weight(x, pm.math))
    step = pm.MetropolisHastings([x], proposal)
    with np.errstate(divide="ignore"):
        masses = {tuple(v): np.exp(np.sum(log_weight(v, np))) for v in vectors(values, x.size)}
    return discrete.Case([vectors(values, x.size)], lambda v: masses[tuple(v)], step, cells)


def chain_with_a_term_left_out():
    def log_weight(x, xp):
        return xp.where(x[1:] == x[:-1], 0.9, -0.3).sum() + (x * np.array([0.4, -1, 0.2])).sum()

    x = pm.Bernoulli("x", 0.5, shape=3)
    pm.Potential("box", pm.BlackBox(lambda x: -0.5 * float(x.sum() == 2), x))
    case = _weighed(x, log_weight, [0, 1], ChainDraw())
    inner, case.mass = case.mass, lambda v: inner(v) * np.exp(-0.5 * (v.sum() == 2))
    return case


def chain_of_three_values():
    def log_weight(x, xp):
        return xp.log(xp.take(TABLE.ravel(), 3 * x[0] + x[1] - 4)) + 0.3 * x[1]

    return _weighed(pm.DiscreteUniform("x", 1, 3, shape=2), log_weight, [1, 2, 3], ChainDraw())


def frustrated_ring():
    def log_weight(x, xp):
        spin = 2 * x - 1
        return spin * (np.array([0.8, -0.5, 0.4]) * spin[[1, 2, 0]] + np.array([0.3, 0, -0.6]))

    return _weighed(pm.Bernoulli("x", 0.5, shape=3), log_weight, [0, 1], Clusters())


def uneven_pairs_with_a_zero():
    def log_weight(x, xp):
        return xp.log(xp.take(TABLE.ravel(), 3 * x + x[[1, 2, 0]])) + 0.3 * x

    x = pm.DiscreteUniform("x", 0, 2, shape=3)
    return _weighed(x, log_weight, [0, 1, 2], Clusters(), cells=3)


MATRICES = [
    chain_with_a_term_left_out,
    chain_of_three_values,
    frustrated_ring,
    uneven_pairs_with_a_zero,
]


@pytest.mark.parametrize("build", MATRICES)
def test_the_target_is_unchanged(build):
    check_matrix(build)


@pytest.mark.parametrize("build", [chain_of_three_values, frustrated_ring])
def test_a_matrix_shows_a_missing_hastings_term(build, monkeypatch):
    faults.drop_hastings_term(monkeypatch)
    with pytest.raises(AssertionError, match=CHANGED):
        check_matrix(build)


def _using(prior, likelihood, *kinds):
    def adapted(plan, settings):
        return set(kinds) <= {type(each) for each in plan.kernel.proposals}

    return Case(by_rejection(prior, likelihood), chains=8000, adapted=adapted)


def chain_with_two_lags():
    data, chances = np.array([0.2, 1.8, 1.1, -0.4, 2.0]), np.array([[0.1, 0.6], [0.3, 0.85]])
    table, start = np.stack([1 - chances, chances], -1), pm.Bernoulli.dist(0.3)
    x = pm.DiscreteMarkovChain("x", P=table, init_dist=start, n_lags=2, steps=3)
    pm.Normal("y", pm.Exponential("gap", 1) * x, 1, observed=data)

    def prior(rng, n):
        x = (rng.random((5, n)) < 0.3).astype(int)
        for t in range(2, 5):
            x[t] = rng.random(n) < chances[x[t - 2], x[t - 1]]
        return {"x": x.T, "gap": rng.exponential(size=n)}

    return _using(prior, lambda x, gap: bell(data - gap[:, None] * x), ChainDraw, SummingOut)


def field_with_an_unknown_coupling():
    first, second = np.triu_indices(4, 1)
    x, coupling = pm.DiscreteUniform("x", 0, 2, shape=4), pm.Exponential("coupling", 1)
    pm.Potential("bonds", -coupling * pm.math.neq(x[first], x[second]).sum())
    pm.Normal("y", x[0], 1, observed=0.3)

    def likelihood(x, coupling):
        return np.exp(-coupling * (x[:, first] != x[:, second]).sum(1)) * bell(x[:, :1] - 0.3)

    def prior(rng, n):
        return {"x": rng.integers(0, 3, (n, 4)), "coupling": rng.exponential(size=n)}

    return _using(prior, likelihood, Clusters)


DESIGN, RESPONSE = np.array([[1.0, 0.9, 0.2], [0.5, 0.7, -1.0]]), np.array([2.0, 1.0])


def slab_with_an_unknown_scale():
    z, scale = pm.Bernoulli("z", 0.4, shape=3), pm.LogNormal("scale", 0.5, 0.7)
    b = pm.Laplace("b", 0, scale, shape=3)
    pm.StudentT("y", 5, pm.Normal("a") + DESIGN @ (z * b), sigma=1, observed=RESPONSE)

    def prior(rng, n):
        z, scale = (rng.random((n, 3)) < 0.4).astype(int), rng.lognormal(0.5, 0.7, n)
        b = rng.laplace(size=(n, 3)) * scale[:, None]
        return {"z": z, "scale": scale, "b": b, "a": rng.normal(size=n)}

    def likelihood(z, scale, b, a):
        return np.prod((1 + (RESPONSE - a[:, None] - (z * b) @ DESIGN.T) ** 2 / 5) ** -3, axis=1)

    return _using(prior, likelihood, Subsets, SummingOut)


def more_coefficients_than_slots():
    design = np.random.default_rng(0).normal(size=(2, 36)) / 3
    z = pm.Bernoulli("z", 0.7, shape=36)
    pm.Normal("y", design @ (z * pm.Normal("b", shape=36)), 1, observed=RESPONSE)

    def prior(rng, n):
        return {"z": (rng.random((n, 36)) < 0.7).astype(int), "b": rng.normal(size=(n, 36))}

    case = _using(prior, lambda z, b: bell(RESPONSE - (z * b) @ design.T), Subsets)
    case.chains = 1500
    return case


def exact_quadratic_with_an_intercept():
    z, b = pm.Bernoulli("z", 0.4, shape=3), pm.Normal("b", 0, 2, shape=3)
    pm.Normal("y", pm.Normal("a") + DESIGN @ (z * b), 1, observed=RESPONSE)

    def prior(rng, n):
        reals = {"b": rng.normal(0, 2, (n, 3)), "a": rng.normal(size=n)}
        return {"z": (rng.random((n, 3)) < 0.4).astype(int), **reals}

    return _using(prior, lambda z, b, a: bell(RESPONSE - a[:, None] - (z * b) @ DESIGN.T), Subsets)


def non_centred_slab():
    z, scale = pm.Bernoulli("z", 0.7, shape=3), pm.LogNormal("scale", 0, 0.5)
    pm.Normal("y", DESIGN @ (z * scale * pm.Normal("b", shape=3)), 1, observed=RESPONSE)

    def prior(rng, n):
        z, scale = (rng.random((n, 3)) < 0.7).astype(int), rng.lognormal(0, 0.5, n)
        return {"z": z, "scale": scale, "b": rng.normal(size=(n, 3))}

    def likelihood(z, scale, b):
        return bell(RESPONSE - scale[:, None] * (z * b) @ DESIGN.T)

    return _using(prior, likelihood, Subsets, Rescaling)


def narrow_spike():
    z = pm.Bernoulli("z", 0.4, shape=3)
    b = pm.Normal("b", 0.2, pm.math.switch(z, 3, 0.5), shape=3)
    pm.Normal("y", DESIGN @ b, 1, observed=RESPONSE)

    def prior(rng, n):
        z = (rng.random((n, 3)) < 0.4).astype(int)
        return {"z": z, "b": rng.normal(0.2, np.where(z, 3, 0.5))}

    return _using(prior, lambda z, b: bell(RESPONSE - b @ DESIGN.T), NarrowSpikes)


def sub_models():
    z, shift = pm.Bernoulli("z", 0.4), pm.Normal("shift")
    a, b = pm.Exponential("a", 0.3), pm.Normal("b", 0, 3, shape=2)
    pm.Normal("y", shift + pm.math.switch(z, a, b), 1, observed=RESPONSE)

    def prior(rng, n):
        reals = {"a": rng.exponential(1 / 0.3, n), "b": rng.normal(0, 3, (n, 2))}
        return {"z": (rng.random(n) < 0.4).astype(int), "shift": rng.normal(size=n), **reals}

    def likelihood(z, shift, a, b):
        return bell(RESPONSE - shift[:, None] - np.where(z[:, None], a[:, None], b))

    return _using(prior, likelihood, SubModels)


def _many_switches(design):
    data = np.linspace(0, 2, len(design))
    z, a = pm.Bernoulli("z", 0.4, shape=7), pm.Exponential("a", 0.5, shape=7)
    pm.Normal("y", design @ pm.math.switch(z, a, 0.5), 1, observed=data)

    def prior(rng, n):
        return {"z": (rng.random((n, 7)) < 0.4).astype(int), "a": rng.exponential(2, (n, 7))}

    return _using(prior, lambda z, a: bell(data - np.where(z, a, 0.5) @ design.T), SubModels)


def separate_switches():
    return _many_switches(np.eye(7))


def linked_switches():
    return _many_switches(np.random.default_rng(0).normal(0, 0.4, (2, 7)))


STARTS = [
    chain_with_two_lags,
    field_with_an_unknown_coupling,
    slab_with_an_unknown_scale,
    more_coefficients_than_slots,
    exact_quadratic_with_an_intercept,
    non_centred_slab,
    narrow_spike,
    sub_models,
    separate_switches,
    linked_switches,
]


@pytest.mark.parametrize("build", STARTS)
def test_the_law_is_unchanged(build):
    check_exact_starts(build)


def drop_the_marginal(monkeypatch):
    monkeypatch.setattr(HiddenChain, "marginal_terms", lambda self: [])


def keep_what_is_off(monkeypatch):
    monkeypatch.setattr(OffSummedOut, "drawn", lambda *_: {})


def _without_hastings(kind, method):
    def fault(monkeypatch):
        real = getattr(kind, method)

        def faulty(*arguments):
            candidate = real(*arguments)
            candidate.log_hastings = 0.0
            return candidate

        monkeypatch.setattr(kind, method, faulty)

    return fault


@pytest.mark.parametrize(
    ("fault", "build"),
    [
        (drop_the_marginal, chain_with_two_lags),
        (keep_what_is_off, slab_with_an_unknown_scale),
        (_without_hastings(Subsets, "jump"), slab_with_an_unknown_scale),
        (_without_hastings(Rescaling, "propose"), non_centred_slab),
        (_without_hastings(NarrowSpikes, "jump"), narrow_spike),
        (_without_hastings(SubModels, "jump"), sub_models),
        (_without_hastings(_Path, "propose"), narrow_spike),
    ],
)
def test_exact_starts_show(fault, build, monkeypatch):
    fault(monkeypatch)
    with pytest.raises(AssertionError, match=CHANGED):
        check_exact_starts(build)
