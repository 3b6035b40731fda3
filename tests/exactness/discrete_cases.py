"""Small discrete models, each with a kernel and a mass function that does not use ppmh."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from exactness.enumeration import Die, assert_leaves_unchanged, transition_matrix
from scipy import stats

import ppmh as pm
from ppmh.proposals import Custom, Gibbs, IntegerWalk, Mixture, RandomWalk

CASES = {}


@dataclass
class Case:
    values: list  # the possible values of each unknown
    mass: Callable
    step: Any = None
    cells: int = 4
    settings: Callable = lambda plan: {}
    temperatures: Any = None


def case(build):
    CASES[build.__name__] = build
    return build


def check_matrix(build):
    with pm.Model() as model:
        case = build()
    states = [state for state in itertools.product(*case.values) if case.mass(*state) > 0]
    matrix = transition_matrix(
        model, case.step, states, case.cells, case.settings, case.temperatures
    )
    assert_leaves_unchanged(matrix, [case.mass(*state) for state in states])


def vectors(values, length):
    return [np.array(each) for each in itertools.product(values, repeat=length)]


def one_count(proposal, **options):
    k = pm.Binomial("k", 3, 0.3)
    pm.Normal("y", k, 1.5, observed=2.2)
    step = pm.MetropolisHastings([k], proposal)
    return Case(
        [range(4)],
        lambda k: stats.binom.pmf(k, 3, 0.3) * stats.norm.pdf(2.2, k, 1.5),
        step,
        **options,
    )


def chain_of(length, values, proposal, **options):
    """Neighbours attract, so the elements split into two colours."""
    z = pm.DiscreteUniform("z", values[0], values[-1], shape=length)
    field = np.linspace(-0.5, 0.9, length)
    pm.Potential("field", field * z)
    pm.Potential("bonds", -0.7 * abs(z[1:] - z[:-1]))
    return Case(
        [vectors(values, length)],
        lambda z: np.exp(field @ z - 0.7 * abs(np.diff(z)).sum()),
        pm.MetropolisHastings([z], proposal),
        **options,
    )


@case
def gibbs():
    return one_count(Gibbs())


@case
def gibbs_in_two_colours():
    return chain_of(3, [-1, 0, 1], Gibbs())


@case
def gibbs_with_unequal_ranges_and_forbidden_states():
    z = pm.DiscreteUniform("z", [0, 2], [3, 3])
    pm.Potential("apart", pm.math.switch(z[0] == z[1], -np.inf, 0.4 * z[0] * z[1] - z[0]))
    return Case(
        [[np.array(pair) for pair in itertools.product(range(4), (2, 3))]],
        lambda z: (z[0] != z[1]) * np.exp(0.4 * z[0] * z[1] - z[0]),
        pm.MetropolisHastings([z], Gibbs()),
    )


@case
def gibbs_on_labels_that_index_shared_means():
    weights, means, y = np.array([0.2, 0.3, 0.5]), np.array([-1.0, 0.5, 2.0]), [0.1, 1.4]
    z, flip = pm.Categorical("z", weights, shape=2), pm.Bernoulli("flip", 0.3)
    pm.Normal("y", pm.math.take(means, z) + flip, 1, observed=y)
    return Case(
        [vectors(range(3), 2), range(2)],
        lambda z, f: (0.7, 0.3)[f] * np.prod(weights[z] * stats.norm.pdf(y, means[z] + f)),
        [pm.MetropolisHastings([z], Gibbs()), pm.MetropolisHastings([flip], Gibbs())],
    )


@case
def fair_coins():
    for name in "abc":
        pm.Bernoulli(name, 0.5)
    return Case([range(2)] * 3, lambda *_: 1.0)


@case
def integer_walk():
    return one_count(
        IntegerWalk(), cells=8, settings=lambda plan: {plan.kernel.proposals[0].scale: 2.3}
    )


@case
def integer_walk_in_two_colours():
    return chain_of(2, [0, 1], IntegerWalk(), cells=2)


@case
def integer_walk_on_independent_elements():
    p = np.array([0.2, 0.7])
    step = pm.MetropolisHastings([pm.Bernoulli("z", p)], IntegerWalk())
    return Case([vectors(range(2), 2)], lambda z: stats.bernoulli.pmf(z, p).prod(), step)


@case
def integer_walk_under_an_unknown_bound():
    n = pm.DiscreteUniform("n", 1, 3)
    k = pm.Binomial("k", n, 0.4)
    steps = [pm.MetropolisHastings([n]), pm.MetropolisHastings([k], IntegerWalk())]
    return Case([range(1, 4), range(4)], lambda n, k: stats.binom.pmf(k, n, 0.4), steps)


@case
def index_that_can_be_out_of_range():
    table = np.array([0.3, 1.0, 2.5])
    pm.Normal("y", pm.math.take(table, pm.Poisson("k", 2.0)), 1, observed=1.5)
    return Case(
        [range(3)],
        lambda k: stats.poisson.pmf(k, 2) * stats.norm.pdf(1.5, table[k]),
        pm.MetropolisHastings(proposal=IntegerWalk()),
    )


@case
def indices_that_can_be_out_of_range():
    table = np.array([0.3, 1.0])
    pm.Potential("y", pm.math.take(table, pm.Binomial("k", 2, [0.4, 0.7])))
    return Case(
        [vectors(range(2), 2)],
        lambda k: np.prod(stats.binom.pmf(k, 2, [0.4, 0.7]) * np.exp(table[k])),
    )


@case
def black_box():
    z = pm.Bernoulli("z", [0.3, 0.6])
    pm.Potential("box", pm.BlackBox(lambda z: 1.3 * z[0] * z[1] - z[1], z))
    return Case(
        [vectors(range(2), 2)],
        lambda z: stats.bernoulli.pmf(z, [0.3, 0.6]).prod() * np.exp(1.3 * z[0] * z[1] - z[1]),
    )


@case
def exchange():
    p = [0.2, 0.3, 0.5]
    pm.Potential("tilt", 0.4 * pm.Multinomial("counts", 3, p)[0])
    return Case(
        [[counts for counts in vectors(range(4), 3) if counts.sum() == 3]],
        lambda counts: stats.multinomial.pmf(counts, 3, p) * np.exp(0.4 * counts[0]),
        cells=6,
        settings=lambda plan: {plan.kernel.proposals[0].scale: np.array([1.0, 2.5, 1.7])},
    )


def rows_of_counts(coupling):
    p, tilt = np.array([[0.3, 0.7], [0.6, 0.4]]), np.array([0.4, -0.9])
    counts = pm.Multinomial("counts", [2, 1], p)
    pm.Potential("tilt", (tilt * counts[:, 0]).sum() / 2 - coupling * counts[0, 0] * counts[1, 1])
    return Case(
        [[np.array([[a, 2 - a], [b, 1 - b]]) for a in range(3) for b in range(2)]],
        lambda x: (
            stats.multinomial.pmf(x, [2, 1], p).prod()
            * np.exp(tilt @ x[:, 0] / 2 - coupling * x[0, 0] * x[1, 1])
        ),
        cells=2,
        settings=lambda plan: {plan.kernel.proposals[0].scale: np.array([[1.0, 2.5], [1.7, 1.2]])},
    )


@case
def exchange_in_independent_rows():
    return rows_of_counts(0)


@case
def exchange_in_coupled_rows():
    return rows_of_counts(0.8)


@case
def gibbs_under_a_summed_potential():
    def energy(z, other):
        return -(0.4 + other) * (z[1:] != z[:-1]).sum() - (z[0] - 2 * z.sum()) / 3 + other

    z, other = pm.Bernoulli("z", 0.5, shape=3), pm.Bernoulli("other", 0.5)
    pm.Potential("energy", energy(z, other))
    step = pm.MetropolisHastings([z], Gibbs())
    return Case([vectors(range(2), 3), range(2)], lambda *state: np.exp(energy(*state)), step)


@case
def independent_distribution():
    return one_count(pm.Categorical.dist([0.5, 0.125, 0.25, 0.125]), cells=8)


ROWS = np.array([[1, 4, 2, 1], [1, 0, 6, 1], [4, 1, 1, 2], [2, 3, 3, 0]]) / 8


@case
def conditional_distribution():
    return one_count(lambda k: pm.Categorical.dist(pm.math.as_node(ROWS)[k]), cells=8)


@case
def lopsided_increment():
    return one_count(RandomWalk(pm.DiscreteUniform.dist(-1, 2)))


@case
def rounded_normal_increment():
    return one_count(RandomWalk(scale=1.5))


@case
def custom():
    proposal = Custom(
        lambda rng, k: Die.choice(range(4), ROWS[k]),
        lambda to, given: np.log(ROWS[given, to]),
    )
    return one_count(proposal, cells=8)


@case
def custom_symmetric():
    return one_count(Custom(lambda rng, k: k + Die.choice([-1, 1], [0.5, 0.5]), symmetric=True))


@case
def joint_proposal_then_separate_steps_twice():
    a = pm.Bernoulli("a", 0.3)
    b = pm.Bernoulli("b", 0.2 + 0.7 * a)
    joint = lambda a, b: [pm.Bernoulli.dist(0.9 - 0.6 * b), pm.Bernoulli.dist(0.2 + 0.5 * a)]  # noqa: E731
    steps = [
        pm.MetropolisHastings([a, b], joint),
        pm.MetropolisHastings([b], pm.Bernoulli.dist(0.8)),
        pm.MetropolisHastings([a]),
    ]
    return Case(
        [range(2), range(2)],
        lambda a, b: stats.bernoulli.pmf(a, 0.3) * stats.bernoulli.pmf(b, 0.2 + 0.7 * a),
        steps,
        settings=lambda plan: {plan.sweeps: 2},
    )


@case
def mixture():
    proposals = [Gibbs(), pm.Categorical.dist([0.5, 0.25, 0.25, 0]), RandomWalk(scale=1.5)]
    return one_count(Mixture(proposals, [1, 2, 1]))


@case
def tempering():
    k, temperatures = pm.Binomial("k", 2, 0.3), np.array([1, 2.5, 7])
    pm.Normal("y", k, 0.6, observed=1.8)

    def mass(cold, hotter):
        ks = np.array([cold, *hotter])
        return np.prod(
            stats.binom.pmf(ks, 2, 0.3) * stats.norm.pdf(1.8, ks, 0.6) ** (1 / temperatures)
        )

    return Case(
        [range(3), vectors(range(3), 2)],
        mass,
        settings=lambda plan: {plan.sweeps: 2},  # even pairs swap, then odd ones
        temperatures=temperatures.tolist(),
    )
