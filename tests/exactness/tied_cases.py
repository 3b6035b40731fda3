"""Small models whose unknowns must move together, as cases for `check_matrix`."""

import numpy as np
from exactness.discrete_cases import Case, vectors
from scipy import sparse, stats

import ppmh as pm
from ppmh.proposals.tied.joint_gibbs import JointGibbs
from ppmh.proposals.tied.listed import Listed
from ppmh.proposals.tied.redraw import Redraw
from ppmh.proposals.tied.shift import Shift
from ppmh.proposals.tied.swap import Swap

CASES = {}
coin = stats.bernoulli.pmf


def case(build):
    CASES[build.__name__] = build
    return build


def rows(*each):
    return sparse.csr_array(np.array(each, float))


def require(condition):
    pm.Potential("required", pm.math.switch(condition, 0, -np.inf))


def step(proposal):
    return pm.MetropolisHastings(None, proposal)


@case
def gate_by_default():
    a, b = pm.Bernoulli("a", 0.3), pm.Bernoulli("b", 0.6)
    pm.Normal("y", pm.Bernoulli("either", 1.0 * pm.math.maximum(a, b)), 1, observed=0.2)
    return Case(
        [range(2)] * 3,
        lambda a, b, c: coin(a, 0.3) * coin(b, 0.6) * (c == (a | b)) * stats.norm.pdf(0.2, c),
    )


@case
def joint_gibbs_in_rows_of_unequal_size():
    z, p = pm.DiscreteUniform("z", [1, 0, 0, 0], [3, 1, 1, 1]), np.array([0.3, -0.8, 0.5, 0.1])
    pm.Potential("field", p * z)
    require((z[0] + z[1] != 3) & (z[2] == z[3]))
    gibbs = JointGibbs(
        rows([1, 1, 0, 0], [0, 0, 1, 1]), [], np.eye(4, dtype=int)[0], 2 + np.eye(4, dtype=int)[0]
    )
    return Case(
        [[z + np.array([k, 0, 0, 0]) for z in vectors(range(2), 4) if not z[0] for k in (1, 2, 3)]],
        lambda z: np.exp(p @ z) * (z[0] + z[1] != 3) * (z[2] == z[3]),
        step(gibbs),
    )


@case
def joint_gibbs_with_a_follower_that_is_not_fixed():
    a = pm.Bernoulli("a", [0.3, 0.6, 0.8])
    b = pm.Bernoulli("b", 0.1 + 0.7 * (a[0] ^ a[2]))
    gibbs = JointGibbs(rows([1, 1, 0], [0, 1, 1]), ["b"], np.zeros(3, int), np.full(3, 2))
    return Case(
        [vectors(range(2), 3), range(2)],
        lambda a, b: coin(a, [0.3, 0.6, 0.8]).prod() * coin(b, 0.1 + 0.7 * (a[0] ^ a[2])),
        [pm.MetropolisHastings([a, b], gibbs), pm.MetropolisHastings([b])],
    )


@case
def joint_gibbs_behind_a_black_box():
    a = pm.Bernoulli("a", [0.3, 0.6])
    pm.Potential("box", pm.BlackBox(lambda b: 1.3 * b, pm.DiracDelta("b", a[0] ^ a[1])))
    return Case(
        [vectors(range(2), 2), range(2)],
        lambda a, b: coin(a, [0.3, 0.6]).prod() * (b == a[0] ^ a[1]) * np.exp(1.3 * b),
        cells=3,
    )


def with_total(total, means, proposal, **options):
    require(pm.math.eq(pm.Poisson("k", means).sum(), total))
    return Case(
        [vectors(range(total + 1), len(means))],
        lambda k: stats.poisson.pmf(k, means).prod() * (k.sum() == total),
        step(proposal),
        **options,
    )


@case
def shift():
    scale = lambda plan: {plan.kernel.proposals[0].scale: np.array([[1.0], [2.3]])}  # noqa: E731
    return with_total(3, [1.0, 2.0, 0.5], Shift(rows([1, -1, 0], [0, 1, -1]), []), settings=scale)


@case
def shifts_side_by_side_under_one_sum():
    directions = rows([1, -1, 0, 0], [0, 0, 1, -1], [0, 1, -1, 0])
    return with_total(2, [1.0, 2.0, 0.5, 3.0], Shift(directions, []), cells=2)


@case
def shifts_in_a_random_order():
    directions = rows([1, -1, 0], [0, 1, -1], [1, 0, -1])
    return with_total(2, [1.0, 2.0, 0.5], Shift(directions, [], 0.3), cells=6)


@case
def listed_states_that_miss_one():
    states = np.array([[0, 3], [3, 0], [2, 1], [1, 1], [7, 7]])
    log_weights = np.tile([[0.3], [-1.0], [2.0], [0.0], [-np.inf]], 2)
    case = with_total(3, [1.0, 2.0], Listed(rows([1, 1]), [], states, log_weights), cells=2)
    case.step = [case.step, step(Shift(rows([1, -1]), []))]
    return case


@case
def listed_states_in_rows():
    p = np.array([[0.3, 0.6], [0.8, 0.4]])
    require(pm.math.eq(pm.Binomial("k", 2, p).sum(axis=1), [1, 2]))
    states = np.array([[0, 1, 2, 0], [1, 0, 1, 1], [0, 0, 0, 2]])
    log_weights = np.repeat([[0.0, 1.0], [0.7, -0.5], [-np.inf, 0.2]], 2, axis=1)
    return Case(
        [[k.reshape(2, 2) for k in vectors(range(3), 4)]],
        lambda k: stats.binom.pmf(k, 2, p).prod() * (k.sum(axis=1) == [1, 2]).all(),
        step(Listed(rows([1, 1, 0, 0], [0, 0, 1, 1]), [], states, log_weights)),
    )


@case
def swap():
    z, tilt = pm.DiscreteUniform("z", 0, 2, shape=3), np.array([0.4, -0.3, 0.9])
    pm.Potential("tilt", tilt * z)
    require(pm.math.neq(z, z[[1, 2, 0]]))
    return Case(
        [vectors(range(3), 3)],
        lambda z: np.exp(tilt @ z) * (len(set(z)) == 3),
        step(Swap(rows([1, 1, 0], [0, 1, 1]), [])),
    )


def redraw(members, sums=None):
    size = members.shape[1]
    sums = sparse.csr_array(members.shape) if sums is None else sums
    return Redraw(members, [], np.zeros(size, int), np.full(size, 2), sums)


@case
def redraw_in_rows_over_two_generations():
    psi = np.array([0.3, 0.6])
    a = pm.Bernoulli("a", psi)
    c = pm.Bernoulli("c", 0.1 + 0.5 * (b := pm.Bernoulli("b", 0.8 * a)))
    pm.Potential("y", 0.7 * c - 0.4 * b)
    return Case(
        [vectors(range(2), 2)] * 3,
        lambda a, b, c: np.prod(
            coin(a, psi) * coin(b, 0.8 * a) * coin(c, 0.1 + 0.5 * b) * np.exp(0.7 * c - 0.4 * b)
        ),
        step(redraw(rows([1, 0, 2, 0, 2, 0], [0, 1, 0, 2, 0, 2]))),
    )


@case
def redraw_with_slack():
    a = pm.Bernoulli("a", 0.3)
    b, rest = pm.Bernoulli("b", a * np.array([0.8, 0.4])), pm.Poisson("rest", 1.5)
    require(pm.math.eq(b[0] + 2 * b[1] + rest, 2))
    return Case(
        [range(2), vectors(range(2), 2), range(3)],
        lambda a, b, rest: (
            (coin(a, 0.3) * coin(b, a * np.array([0.8, 0.4])).prod() * stats.poisson.pmf(rest, 1.5))
            * (b[0] + 2 * b[1] + rest == 2)
        ),
        step(redraw(rows([1, 2, 2, 3]), rows([0, 1, 2, 1]))),
    )
