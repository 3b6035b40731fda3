"""`check_proposal` passes right proposals and names the mistake in wrong ones."""

import math
import re

import numpy as np
import pytest
from scipy import special, stats

import ppmh as pm
from ppmh.proposal_check.balance import balance
from ppmh.proposals import Custom, Mixture, Proposal, RandomWalk

VECTOR = [0.5, 1.0, 2.0, 0.2, 1.0]


def multiply(rng, x):
    return x * np.exp(0.8 * rng.standard_normal(np.shape(x)))


def on_log_scale(to, given):
    return -0.5 * (np.log(to / given) / 0.8) ** 2


def log_normal(to, given):
    return on_log_scale(to, given) - np.log(to)


def redraw(rng, x):
    return x - special.ndtri(rng.random(np.shape(x)) * special.ndtr(x))


def normal(to, given):
    return -0.5 * (to - given) ** 2


def truncated(to, given):
    return normal(to, given) - special.log_ndtr(given)


def on_logit_scale(rng, x):
    return special.expit(special.logit(x) + rng.normal())


def count(rng, k):
    return rng.poisson(k + 0.5)


def poisson(to, given):
    return to * np.log(given + 0.5) - given - special.gammaln(to + 1)


def bounce(rng, k):
    return 1 if k == 0 else k + 2 * rng.integers(2) - 1


def swap(rng, order):
    i, j = rng.integers(len(order), size=2)
    order[[i, j]] = order[[j, i]]
    return order


def one_element(rng, x):
    x[rng.integers(len(x))] *= math.exp(0.8 * rng.normal())
    return x


class Shrink(Proposal):
    """Right only if it states its Hastings term, once warm-up has made it lopsided."""

    def __init__(self, corrects):
        self.corrects = corrects

    def setup(self, block):
        self.keep = block.setting(1.0)

    def suggest(self, position, noise):
        new = self.keep * position + noise.standard_normal(position.shape)
        term = normal(position, self.keep * new) - normal(new, self.keep * position)
        return new, self.corrects * term.sum()

    def warm_up(self, tuner):
        yield 10
        tuner[self.keep] = 0.7


RIGHT = {
    "unnormalised": (Custom(multiply, log_normal), 1.5),
    "vector": (Custom(multiply, log_normal), VECTOR),
    "truncated": (Custom(redraw, truncated), 0.5),
    "reflected": (Custom(lambda rng, x: abs(x + rng.normal()), symmetric=True), 0.3),
    "raises outside its domain": (
        Custom(
            lambda rng, x: rng.normal(x, math.sqrt(x)),
            lambda to, given: normal(to, given) / given - math.log(given) / 2,
        ),
        2.0,
    ),
    "one element": (Custom(one_element, log_normal), VECTOR),
    "counts": (Custom(count, poisson), 3),
    "ring": (Custom(lambda rng, k: (k + 2 * rng.integers(2) - 2) % 6 + 1, symmetric=True), 1),
    "bounce": (Custom(bounce, lambda to, given: 0.0 if given == 0 else -math.log(2)), 0),
    "permutation": (Custom(swap, symmetric=True), np.arange(6)),
    "independent": (pm.Beta.dist(2, 2), 0.3),
    "scipy": (stats.gamma(3), 1.0),
    "conditional": (lambda x: pm.LogNormal.dist(pm.math.log(x), 2), 1.5),
    "simplex": (lambda x: pm.Dirichlet.dist(30 * x + 1), [0.2, 0.3, 0.5]),
    "two variables": (
        lambda a, k: [pm.Gamma.dist(5, 5 / a), pm.Poisson.dist(k + 1)],
        {"a": 1.0, "k": 4},
    ),
    "lopsided walk": (RandomWalk(pm.Uniform.dist(-1, 2)), 0.0),
    "wide vector": (RandomWalk(scale=1.0), np.zeros(30)),
    "correlated": (RandomWalk(cov=[[1, 0.999], [0.999, 1]]), [0.0, 0.0]),
    "subclass": (Shrink(True), [1.0, 2.0]),
    "hamiltonian": (pm.proposals.Hamiltonian(), VECTOR),
    "gibbs": (pm.proposals.Gibbs(), [1, 2]),
    "integer walk": (pm.proposals.IntegerWalk(), np.arange(8)),
    "mixture": (Mixture([RandomWalk(), pm.proposals.Langevin()]), 1.0),
    "default": (None, 1.0),
}

WRONG = {
    "swapped": (Custom(multiply, lambda a, b: log_normal(b, a)), 1.5, "wrong sign.*swapped"),
    "swapped vector": (Custom(multiply, lambda a, b: log_normal(b, a)), VECTOR, "wrong sign"),
    "swapped counts": (Custom(count, lambda a, b: poisson(b, a)), 3, "wrong sign"),
    "jacobian": (Custom(multiply, on_log_scale), 1.5, "Jacobian is missing.* log scale"),
    "jacobian vector": (Custom(multiply, on_log_scale), VECTOR, "Jacobian is missing"),
    "jacobian logit": (
        Custom(on_logit_scale, lambda a, b: normal(special.logit(a), special.logit(b))),
        0.3,
        "Jacobian is missing.* logit scale",
    ),
    "truncation": (Custom(redraw, normal), 0.5, "lacks a constant.*truncation"),
    "truncation vector": (Custom(redraw, normal), VECTOR, "lacks a constant.*truncation"),
    "not symmetric": (Custom(multiply, symmetric=True), 1.5, "declared symmetric, but is not"),
    "drifts": (
        Custom(lambda rng, x: x + rng.normal([0, 0.1, 0]), symmetric=True),
        np.zeros(3),
        "declared symmetric",
    ),
    "skewed": (Custom(lambda rng, x: x + rng.gamma(4) - 4, symmetric=True), 0.0, "symmetric"),
    "bounce": (Custom(bounce, symmetric=True), 1, "declared symmetric"),
    "clipped": (Custom(lambda rng, x: max(0, x + rng.normal()), symmetric=True), 0.5, "clipped"),
    "one way": (RandomWalk(pm.Exponential.dist(1)), 0.0, "cannot return"),
    "one way, undeclared": (Custom(lambda rng, k: k + 1, symmetric=True), 0, "cannot return"),
    "out of reach": (pm.Uniform.dist(0, 1), 2.0, "cannot return"),
    "mixture": (Mixture([RandomWalk(), Custom(multiply, on_log_scale)]), 1.0, "Part 2.*Jacobian"),
    "still": (Custom(lambda rng, x: x, symmetric=True), 0.0, "never moves"),
    "other scale": (Custom(lambda rng, x: rng.normal(x, 2), normal), 0.0, "do not follow"),
    "subclass": (Shrink(False), [1.0, 2.0], "does not match"),
}


@pytest.mark.parametrize("case", RIGHT)
def test_right_proposals_pass(case):
    report = pm.check_proposal(*RIGHT[case], draws=5000, random_seed=1)
    assert report, report
    assert "passed" in str(report)


@pytest.mark.parametrize("case", WRONG)
def test_wrong_proposals_fail_in_words(case):
    proposal, at, words = WRONG[case]
    report = pm.check_proposal(proposal, at, draws=10_000, random_seed=1)
    assert not report
    assert re.search(words, str(report)), report


def test_further_points_find_a_fault_near_a_bound():
    report = pm.check_proposal(Custom(redraw, normal), 50.0, also_at=[0.2], random_seed=1)
    assert [problem.split(":")[0] for problem in report.problems] == ["Near x = 0.2"]


def test_a_seed_repeats_the_report():
    reports = [pm.check_proposal(RandomWalk(), draws=1000, random_seed=s) for s in (1, 1, 2)]
    assert reports[0] == reports[1] != reports[2]


def test_false_alarms_stay_below_the_level():
    rng, alarms = np.random.default_rng(1), 0
    for key in range(200):
        before, after = rng.normal(size=(300, 1)), rng.normal(1, 2, size=(300, 1))
        ratio = (normal(after, 0) - normal(before, 0))[:, 0]
        hastings = (normal(before, 1) - normal(after, 1))[:, 0] / 4
        alarms += balance(before, after, ratio, hastings, key, level=0.1).fails
    assert alarms <= 20


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="`at` is nan"):
        pm.check_proposal(RandomWalk(), np.nan)
    with pytest.raises(TypeError, match="not a proposal"):
        pm.check_proposal(3)
    with pytest.raises(ValueError, match=r"Write 1\.0 for a real"):
        pm.check_proposal(Custom(multiply, log_normal), 1)
    with pytest.raises(ZeroDivisionError):
        pm.check_proposal(Custom(lambda rng, x: 1 / 0, symmetric=True))
