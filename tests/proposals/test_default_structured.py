"""The default on chains, fields and switches, written in many ways, against enumeration."""

import itertools

import numpy as np
import pytest
from monte_carlo import assert_mean, assert_moments
from scipy import special, stats

import ppmh as pm
from ppmh.engine.plan import plan_for
from ppmh.kernel.step import assign

pytestmark = pytest.mark.filterwarnings("error::ppmh._errors.ConvergenceWarning")


def moves(model):
    return [type(each).__name__ for each in plan_for(model, None, 4).kernel.proposals]


def posterior(model, **options):
    result = pm.sample(model=model, random_seed=1, cores=1, quiet=True, **options)
    return {name: x.values for name, x in result.posterior.data_vars.items()}


def all_states(count, length):
    return np.array(list(itertools.product(range(count), repeat=length)))


STICKY = np.full((3, 3), 1e-4) + np.diag([1 - 3e-4] * 3)
SIGNAL = np.array([[0.9, 1.6, 0.2, 1.4, 0.8, 1.3], [0.1, 0.9, 0.2, 0.5, 0.7, 0.6]])


def by_family(lib):
    start = lib.Categorical.dist(np.ones(3) / 3)
    return lib.DiscreteMarkovChain("x", P=STICKY, init_dist=start, shape=(2, 6))


def by_table(lib):
    x = lib.Categorical("x", np.ones(3) / 3, shape=(2, 6))
    lib.Potential("moves", lib.math.log(lib.math.constant(STICKY)[x[:, :-1], x[:, 1:]]).sum())
    return x


def time_first(lib):
    x = lib.Categorical("x", np.ones(3) / 3, shape=(2, 6))
    lib.Potential("moves", lib.math.eq(x.T[1:], x.T[:-1]).sum(0) * np.log(STICKY[0, 0] / 1e-4))
    return x


def step_by_step(lib):
    x = lib.DiscreteUniform("x", 0, 2, shape=(2, 6))
    table = lib.math.constant(np.log(STICKY))
    lib.Potential("moves", sum(table[x[b, t], x[b, t + 1]] for b in (0, 1) for t in range(5)))
    return x


def chains(lib, write, boxed=False):
    with lib.Model() as model:
        x, gap = write(lib), lib.Normal("gap", 1, 0.3)
        gap = lib.BlackBox(lambda gap: gap, gap) if boxed else gap
        lib.Normal("y", gap * x, 1.5, observed=SIGNAL)
    return model


def check_chains(draws):
    states, gaps = all_states(3, 6), np.linspace(-0.6, 2.6, 81)
    prior = np.log(STICKY)[states[:, :-1], states[:, 1:]].sum(1)
    means = gaps[:, None, None, None] * states[:, None]
    joint = prior[:, None] + stats.norm.logpdf(SIGNAL, means, 1.5).sum(-1)
    weights = special.softmax(special.logsumexp(joint, 1).sum(1) + stats.norm.logpdf(gaps, 1, 0.3))
    assert_mean(draws["gap"], weights @ gaps)
    assert_mean(draws["x"], np.einsum("g,gsb,st->bt", weights, special.softmax(joint, 1), states))


@pytest.mark.parametrize("write", [by_family, by_table, time_first, step_by_step])
def test_sticky_chains(write):
    model = chains(pm, write)
    assert {"ChainDraw", "SummingOut"} <= set(moves(model))
    check_chains(posterior(model))


def test_a_chain_beside_a_black_box():
    check_chains(posterior(chains(pm, by_family, boxed=True)))


def test_a_chain_behind_a_black_box():
    with pm.Model() as model:
        x, gap = by_family(pm), pm.Normal("gap", 1, 0.3)
        fit = pm.BlackBox(lambda x, gap: -np.square(SIGNAL - gap * x).sum() / 4.5, x, gap)
        pm.Potential("fit", fit)
    check_chains(posterior(model, draws=2000, compute_convergence_checks=False))


def test_a_chain_that_cannot_go_back_starts_and_moves():
    table = np.array([[0.9, 0.1, 0], [0, 0.9, 0.1], [0, 0, 1]])
    seen = np.array([0, 0, 0, 1, 0, 1, 1, 2, 1, 2, 2] + [2] * 30)
    emission = np.array([[0.9, 0.1, 0], [0.2, 0.6, 0.2], [0, 0.2, 0.8]])
    with pm.Model() as model:
        start = pm.Categorical.dist([1, 0, 0])
        x = pm.DiscreteMarkovChain("x", P=table, init_dist=start, shape=len(seen))
        pm.Categorical("y", pm.math.constant(emission)[x], observed=seen)
    times = itertools.combinations(range(1, len(seen) + 2), 2)
    paths = np.unique([np.searchsorted(t, np.arange(len(seen)), "right") for t in times], axis=0)
    weights = table[paths[:, :-1], paths[:, 1:]].prod(1) * emission[paths, seen].prod(1)
    assert_mean(posterior(model)["x"].sum(-1), weights @ paths.sum(1) / weights.sum())


SIDE = 10
AFTER = np.roll(np.arange(SIDE), 1)
SITES = np.arange(SIDE**2).reshape(SIDE, SIDE)
ADJACENT = np.zeros((SIDE**2, SIDE**2))
ADJACENT[SITES, SITES[AFTER]] = ADJACENT[SITES, SITES[:, AFTER]] = 1
NEIGHBOURS = np.nonzero(ADJACENT)[1].reshape(-1, 2)
ENERGIES = {
    "shifts": lambda s: s * s[AFTER] + s * s[:, AFTER],
    "factored": lambda s: (s * (s[AFTER] + s[:, AFTER])).sum(),
    "matrix": lambda s: s.ravel() @ (ADJACENT @ s.ravel()),
    "list": lambda s: s.ravel() * s.ravel()[NEIGHBOURS].sum(-1),
    "squares": lambda s: -((s - s[AFTER]) ** 2 + (s - s[:, AFTER]) ** 2).mean() * SIDE**2 / 2,
}


def cold_lattice(lib, form):
    with lib.Model() as model:
        spin = 2 * lib.Bernoulli("up", 0.5, shape=(SIDE, SIDE)) - 1
        lib.Potential("energy", 1.5 * ENERGIES[form](spin))
        lib.Normal("y", 0.05 * spin, 1, observed=np.full((SIDE, SIDE), 0.08))
    return model


def check_lattice(draws):
    assert_mean(draws["up"].mean((2, 3)) > 0.5, special.expit(2 * 0.05 * 0.08 * SIDE**2))


@pytest.mark.parametrize("form", ENERGIES)
def test_a_cold_lattice_changes_sign(form):
    check_lattice(posterior(cold_lattice(pm, form)))


def test_a_cold_potts_field_takes_every_colour():
    shares = np.array([0.1, 0.2, 0.3, 0.4])
    with pm.Model() as model:
        x = pm.Categorical("x", special.softmax(np.log(shares) / SIDE**2), shape=(SIDE, SIDE))
        pm.Potential("bonds", 3 * (1 * pm.math.eq(x, x[AFTER]) + pm.math.eq(x, x[:, AFTER])))
    assert_mean(posterior(model)["x"][..., 0, :1] == np.arange(4), shares)


X = np.linspace(0, 10, 40)[:, None] ** np.arange(1, 4)
Y = 1 + X @ [0.5, 0.1, 0] + np.random.default_rng(2).normal(size=40)
SUBSETS = all_states(2, 3)


def subset_weights(spike=0.0, subsets=SUBSETS):
    variances = np.where(subsets, 100, spike**2)
    covariances = [100 + np.eye(40) + (X * each) @ X.T for each in variances]
    return special.softmax([stats.multivariate_normal.logpdf(Y, cov=x) for x in covariances])


EFFECTS = {
    "product": lambda lib, z, b: lib.math.dot(X, z * b),
    "masked": lambda lib, z, b: (z * X) @ b,
    "switch": lambda lib, z, b: (lib.math.switch(z, b, 0) * X).sum(1),
    "each": lambda lib, z, b: sum(z[j] * X[:, j] * b[j] for j in range(3)),
}


def regression(lib, form):
    with lib.Model() as model:
        z, b = lib.Bernoulli("z", 0.5, shape=3), lib.Normal("b", 0, 10, shape=3)
        lib.Normal("y", lib.Normal("a", 0, 10) + EFFECTS[form](lib, z, b), 1, observed=Y)
    return model


def check_regression(draws):
    assert_mean(draws["z"], subset_weights() @ SUBSETS)


@pytest.mark.parametrize("form", EFFECTS)
def test_rival_predictors_with_vague_slabs(form):
    model = regression(pm, form)
    assert moves(model) == ["Subsets"]
    check_regression(posterior(model))


def test_a_coefficient_without_an_indicator_moves_too():
    with pm.Model() as model:
        z, b = pm.Bernoulli("z", 0.5), pm.Normal("b", 0, 10, shape=2)
        pm.Normal("y", b * pm.math.stack([1, z]), 1, observed=[2.0, 2.0])
    assert_moments(posterior(model)["b"][..., 0], 2 / 1.01, 1 / 1.01)


def test_a_narrow_spike():
    with pm.Model() as model:
        scale = pm.math.switch(pm.Bernoulli("z", 0.5, shape=3), 10, 0.002)
        pm.Normal("y", pm.Normal("a", 0, 10) + X @ pm.Normal("b", 0, scale), 1, observed=Y)
    assert_mean(posterior(model)["z"], subset_weights(0.002) @ SUBSETS)


COUNTS = np.array([[3, 1, 4, 2, 3, 2, 4, 3], [6, 4, 7, 5, 3, 8, 6, 5]])


def one_rate_or_two(lib):
    with lib.Model() as model:
        one, two = lib.Gamma("one", 0.01, 0.01), lib.Gamma("two", 0.01, 0.01, shape=(2, 1))
        lib.Poisson("y", lib.math.switch(lib.Bernoulli("z", 0.5), two, one), observed=COUNTS)
    return model


def check_rates(draws):
    def evidence(y):
        shape = 0.01 + y.sum()
        prior = 0.01 * np.log(0.01) - special.gammaln(0.01)
        return prior + special.gammaln(shape) - shape * np.log(0.01 + y.size)

    assert_mean(draws["z"], special.expit(sum(map(evidence, COUNTS)) - evidence(COUNTS)))


def test_sub_models_with_vague_priors():
    check_rates(posterior(one_rate_or_two(pm)))


def test_slabs_that_scale_with_the_noise():
    with pm.Model() as model:
        z, noise = pm.Bernoulli("z", 0.5), pm.HalfNormal("noise", 2)
        mean = pm.math.switch(z, pm.Normal("a", 0, 100 * noise), pm.Normal("b", 0, 300 * noise))
        pm.Normal("y", mean, noise, observed=COUNTS[0] - COUNTS[0].mean())
    assert_mean(posterior(model)["z"], 0.75)


def test_whether_there_is_a_change_at_an_unknown_time():
    times = np.arange(60)
    y = np.random.default_rng(3).normal(times > 30, 1)
    with pm.Model() as model:
        later = times > pm.DiscreteUniform("t", 0, 58)
        pm.Normal("y", pm.Bernoulli("z", 0.5) * pm.Normal("d", 0, 300) * later, 1, observed=y)
    steps = (times > times[:, None]) * 300  # the last is no change
    logs = [stats.multivariate_normal.logpdf(y, cov=np.eye(60) + np.outer(x, x)) for x in steps]
    odds = special.logsumexp(logs[:-1]) - np.log(59) - logs[-1]
    assert_mean(posterior(model)["z"], special.expit(odds))


CASES = {
    "chain": (lambda lib: chains(lib, by_table), check_chains),
    "lattice": (lambda lib: cold_lattice(lib, "factored"), check_lattice),
    "subsets": (lambda lib: regression(lib, "product"), check_regression),
    "sub-models": (one_rate_or_two, check_rates),
}


@pytest.mark.parametrize("name", CASES)
def test_under_tempering(name):
    build, check = CASES[name]
    check(posterior(build(pm), temperatures=3))


@pytest.mark.parametrize("name", CASES)
def test_through_the_plugin(name):
    build, check = CASES[name]
    check(posterior(build(pytest.importorskip("pymc"))))


@pytest.mark.parametrize("name", CASES)
def test_a_checkpoint_gives_the_same_draws(name, tmp_path):
    build, _ = CASES[name]
    options = {"compute_convergence_checks": False}
    whole = posterior(build(pm), draws=40, **options)
    posterior(build(pm), draws=20, checkpoint=tmp_path / "run.ppmh", **options)
    resumed = posterior(build(pm), draws=40, checkpoint=tmp_path / "run.ppmh", **options)
    np.testing.assert_equal(resumed, whole)


@pytest.mark.parametrize("name", CASES)
def test_one_chain_with_any_length_of_warm_up(name):
    model = CASES[name][0](pm)
    for tune in (0, 1, 11, 45):
        draws = posterior(model, draws=30, tune=tune, chains=1, compute_convergence_checks=False)
        assert any(x.std(axis=1).any() for x in draws.values())


def test_labels_and_change_times_switch_nothing_off():
    with pm.Model() as model:
        means, time = pm.Normal("means", shape=2), pm.DiscreteUniform("time", 0, 19)
        pm.Normal("a", means[pm.Bernoulli("labels", 0.5, shape=20)], observed=np.zeros(20))
        rate = pm.math.switch(np.arange(20) <= time, pm.Normal("early"), pm.Normal("late"))
        pm.Normal("b", rate, observed=np.zeros(20))
    assert not any("structured" in type(x.proposal).__module__ for x in assign(model, None))


def test_the_search_does_not_take_sub_models_for_modes():
    assert not plan_for(one_rate_or_two(pm), None, 4).space.summed
