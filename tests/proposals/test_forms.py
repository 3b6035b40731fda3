"""Every form in which users write a proposal. Most are lopsided, so need their Hastings term."""

import math
from math import sqrt

import numpy as np
import pytest
from monte_carlo import assert_mean, assert_moments
from scipy import stats

import ppmh as pm
from ppmh.distributions.from_scipy import STANDARD, as_distribution, total_logqs
from ppmh.graph import INT, Noise, as_node, placeholder
from ppmh.graph.count_noise import CountNoise
from ppmh.kernel import accept
from ppmh.kernel import sweep as transition
from ppmh.proposals import Custom, RandomWalk
from ppmh.proposals.given.tracing import trace

QUIET = {"progressbar": False, "compute_convergence_checks": False, "random_seed": 3, "tune": 50}
NEW_STYLE = pytest.mark.skipif(not hasattr(stats, "Binomial"), reason="needs SciPy 1.16")


def run(variables, proposal, draws):
    result = pm.sample(draws, step=pm.MetropolisHastings(variables, proposal), **QUIET)
    return [result.posterior[x.name].values for x in variables]


def needing_numbers(function):
    return lambda *values: function(*(np.array(x)[()] for x in values))


def check_gamma(proposal, draws, shape=()):
    with pm.Model():
        (x,) = run([pm.Gamma("x", 3, 1, shape=shape)], proposal, draws)
    assert_moments(x, 3, 3)


def check_poisson(proposal, draws, shape=()):
    with pm.Model():
        (k,) = run([pm.Poisson("k", 3, shape=shape)], proposal, draws)
    assert k.dtype == np.int64
    assert_moments(k, 3, 3)


def scaled(rng, x):
    return x * np.exp(0.8 * rng.standard_normal(np.shape(x)))


def log_scaled(to, given):
    return -np.log(to) - 0.5 * (np.log(to / given) / 0.8) ** 2


def overwriting_scaled(rng, x):
    x *= np.exp(0.8 * rng.standard_normal(x.shape))
    return x


def overwriting_log_scaled(to, given):
    given /= to
    return -np.log(to, out=to) - 0.5 * (np.log(given) / 0.8) ** 2


def by_cases(x):
    if x > 3:
        return pm.Normal.dist(x - 1, 2)
    return stats.lognorm(1, scale=max(x, 0.5))


CONTINUOUS = {
    "fixed": (pm.Exponential.dist(0.3), 3000),
    "function": (lambda x: pm.LogNormal.dist(pm.math.log(x), 0.8), 3000),
    "frozen": (stats.expon(scale=3), 3000),
    "frozen and called": (stats.rayleigh(scale=4), 600),
    "function of frozen": (lambda x: stats.lognorm(0.8, scale=x), 3000),
    "function of called": (lambda x: stats.fisk(3, scale=x), 1000),
    "custom": (Custom(scaled, log_scaled), 3000),
    "symmetric": (Custom(lambda rng, x: rng.normal(x, 2), symmetric=True), 3000),
    "increment": (RandomWalk(pm.Uniform.dist(-2, 4)), 8000),
    "frozen increment": (RandomWalk(stats.norm(0.5, 2)), 5000),
    "scale": (RandomWalk(scale=2), 3000),
}
SCALAR_ONLY = {
    "math": (lambda x: pm.LogNormal.dist(math.log(x), sqrt(0.6)), 3000),
    "cases": (by_cases, 3000),
    "called increment": (RandomWalk(stats.gumbel_r(0, 2)), 1000),
    "numbers": (needing_numbers(lambda x: pm.LogNormal.dist(np.log(x), 1)), 300),
    "numbers and frozen": (needing_numbers(lambda x: stats.lognorm(1, scale=x)), 300),
}
COV = np.array([[4.0, 1.0], [1.0, 4.0]])
VECTOR_ONLY = {
    "multivariate": (pm.MvNormal.dist([2, 4], 3 * COV), 5000),
    "frozen normal": (stats.multivariate_normal([2, 4], 3 * COV), 5000),
    "frozen t": (stats.multivariate_t([2, 4], COV, df=4), 3000),
    "function of multivariate": (lambda x: stats.multivariate_normal(0.5 * x + 2, COV), 1000),
    "a scale each": (RandomWalk(scale=[1.5, 3]), 3000),
    "cov": (RandomWalk(cov=COV), 3000),
    "overwriting": (Custom(overwriting_scaled, overwriting_log_scaled), 2000),
}
ROWS = 1 / (1.0 + np.abs(np.arange(20)[:, None] - np.arange(20)))
DISCRETE = {
    "fixed": (pm.Poisson.dist(5), 1500),
    "function": (lambda k: pm.DiscreteUniform.dist(0, 2 * k + 2), 3000),
    "frozen": (stats.randint(0, 20), 3000),
    "called": (stats.geom(0.25, loc=-1), 600),
    "listed values": (stats.rv_discrete(values=(range(20), ROWS[0] / ROWS[0].sum())), 600),
    "function of frozen": (lambda k: stats.poisson(k + 1), 1500),
    "cases": (lambda k: pm.DiracDelta.dist(1) if k == 0 else stats.randint(k - 2, k + 3), 3000),
    "cases of counts": (lambda k: pm.Poisson.dist(k) if k > 0 else pm.Poisson.dist(2 - k), 3000),
    "cases in SciPy": (lambda k: stats.geom(1 / k, loc=-1) if k > 1 else stats.geom(0.5, -1), 400),
    "table": (lambda k: pm.Categorical.dist(ROWS[k] / ROWS[k].sum()), 1000),
    "custom": (Custom(lambda rng, k: k + rng.choice([-1, 1]), symmetric=True), 3000),
    "increment": (RandomWalk(pm.DiscreteUniform.dist(-2, 4)), 3000),
    "frozen increment": (RandomWalk(stats.binom(4, 0.6, loc=-2)), 3000),
    "scale": (RandomWalk(scale=2), 3000),
}


@pytest.mark.parametrize("form", CONTINUOUS | SCALAR_ONLY)
def test_a_scalar(form):
    check_gamma(*(CONTINUOUS | SCALAR_ONLY)[form])


@pytest.mark.parametrize("form", VECTOR_ONLY)
def test_a_vector(form):
    check_gamma(*VECTOR_ONLY[form], shape=2)


@pytest.mark.parametrize("form", [name for name in CONTINUOUS if "called" not in name])
def test_a_matrix(form):
    proposal, draws = CONTINUOUS[form]
    check_gamma(proposal, draws * (1 if isinstance(proposal, Custom) else 20), shape=(2, 2))


@pytest.mark.parametrize("form", DISCRETE)
def test_an_integer(form):
    check_poisson(*DISCRETE[form])


@pytest.mark.parametrize("form", ["function", "called", "scale"])
def test_a_vector_of_integers(form):
    proposal, draws = DISCRETE[form]
    check_poisson(proposal, 2 * draws, shape=2)


@pytest.mark.parametrize("form", ["fixed", "frozen and called", "custom", "cases", "increment"])
def test_these_checks_fail_without_the_hastings_term(monkeypatch, form):
    rule = accept.acceptance_probability
    monkeypatch.setattr(transition, "acceptance_probability", lambda ratio, _: rule(ratio, 0.0))
    with pytest.raises(AssertionError, match="z = "):
        check_gamma(*(CONTINUOUS | SCALAR_ONLY)[form])


@NEW_STYLE
def test_the_newer_classes_of_scipy():
    check_gamma(stats.Normal(mu=[3, 4], sigma=4), 2000, shape=2)
    check_gamma(lambda x: stats.Normal(mu=0.5 * x + 2, sigma=3), 500)
    check_poisson(stats.Binomial(n=30, p=0.15), 600)


def test_other_multivariate_families():
    with pm.Model():
        (w,) = run([pm.Dirichlet("w", [2, 3, 5])], stats.dirichlet([1, 2, 1]), 3000)
    assert_mean(w, [0.2, 0.3, 0.5])
    with pm.Model():
        counts = pm.Multinomial("counts", 4, [0.2, 0.3, 0.5])
        (counts,) = run([counts], stats.multinomial(4, [1 / 3] * 3), 300)
    assert_mean(counts, [0.8, 1.2, 2.0])


def shrunk(a, b):
    return [0.5 * a + 2, 0.5 * b + 2]


@pytest.mark.parametrize(
    ("proposal", "draws"),
    [
        (pm.Exponential.dist(0.3), 3000),
        ([pm.Exponential.dist(0.3), stats.gamma(2, scale=2)], 3000),
        (stats.multivariate_normal([2, 4], 3 * COV), 5000),
        (lambda a, b: (pm.LogNormal.dist(np.log(a), 0.8), pm.Normal.dist(b, a / 4 + 2)), 5000),
        (lambda a, b: pm.MvNormal.dist(shrunk(a, b), COV), 5000),
        (lambda a, b: stats.multivariate_normal(shrunk(a, b), COV), 1000),
        (
            Custom(
                lambda rng, a, b: (scaled(rng, a), scaled(rng, b)),
                lambda to, given: sum(map(log_scaled, to, given)),
            ),
            2000,
        ),
        (RandomWalk(pm.MvNormal.dist([0.5, -0.5], COV)), 5000),
    ],
)
def test_several_variables(proposal, draws):
    with pm.Model():
        a, b = run([pm.Gamma("a", 3, 1), pm.Gamma("b", 4, 1)], proposal, draws)
    assert_moments(np.stack([a, b], -1), [3, 4], [3, 4])


@pytest.mark.parametrize(
    "proposal",
    [
        lambda k, x: (pm.DiscreteUniform.dist(0, 2 * k + 2), pm.Normal.dist(x, 1)),
        Custom(lambda rng, k, x: (k + rng.integers(-2, 3), rng.normal(x)), symmetric=True),
        RandomWalk(scale=[2, 1, 1]),
    ],
)
def test_an_integer_and_a_vector_in_one_step(proposal):
    with pm.Model():
        k, x = run([pm.Poisson("k", 3), pm.Normal("x", [1, -1])], proposal, 3000)
    assert_moments(k, 3, 3)
    assert_moments(x, [1, -1], 1)


@pytest.mark.parametrize("family", [pm.Normal.dist, stats.norm])
def test_a_proposal_that_uses_another_variable(family):
    with pm.Model():
        a = pm.Gamma("a", 3, 1)
        b = pm.Normal("b", a, 0.5)
        step = pm.MetropolisHastings([b], lambda b: family(a if b > a else a + 0.2, 0.8))
        posterior = pm.sample(2000, step=step, **QUIET | {"tune": None}).posterior
    assert_moments((posterior["b"] - posterior["a"]).values, 0, 0.25)


@pytest.mark.parametrize("name", STANDARD)
def test_a_compiled_family_agrees_with_scipy(name):
    family = getattr(stats, name)
    special = {"truncnorm": (-0.5, np.inf), "bernoulli": (0.3,), "binom": (5, 0.3)}
    shapes = (special | {"randint": (-1, 3)}).get(name, (2.5, 1.5)[: family.numargs])
    continuous = hasattr(family, "pdf")
    frozen = family(*shapes, 2, **{"scale": 1.7} if continuous else {})
    ours, grid = as_distribution(frozen), np.arange(-2, 12) + (0.1 if continuous else 0)
    assert np.allclose(
        ours.logp(grid).eval(), (frozen.logpdf if continuous else frozen.logpmf)(grid)
    )
    draws = ours.with_shape(2000).sample(Noise(as_node(1))).eval()
    cut = frozen.ppf(0.3)
    assert_mean(draws.reshape(4, -1) <= cut, frozen.cdf(cut))


@pytest.mark.parametrize("mean", [1e-9, 0.02, 0.7, 3, 9, 30, 1e3, 1e6])
def test_compiled_counts_invert_their_distribution(monkeypatch, mean):
    tails = np.geomspace(2.0**-53, 0.47, 60)
    tails = np.concatenate([tails, 1 - tails[tails > 1e-12]])
    monkeypatch.setattr(CountNoise, "random", lambda *_: as_node(tails))
    noise = CountNoise(as_node(0))
    cases = [(noise.poisson(as_node(mean)), stats.poisson(mean))]
    for n in (math.ceil(mean), math.ceil(30 * mean)):
        for p in (mean / n, 1 - mean / n):
            cases.append((noise.binomial(as_node(n), as_node(p)), stats.binom(n, p)))
    for drawn, exact in cases:
        assert np.all((exact.sf(drawn.eval()) <= tails) & (tails < exact.sf(drawn.eval() - 1)))


def test_tracing_follows_every_path_or_gives_up():
    x, k = placeholder("x"), placeholder("k", (), INT)

    def piecewise(x):
        return math.log(x) if x > 1 else -float(x) if x < 0 and x > -5 else 7.0

    paths = trace(piecewise, [x])
    for value in (3.0, 0.5, -2.0, -9.0):
        (result,) = [as_node(y).eval({x: value}) for when, y in paths if when.eval({x: value})]
        assert result == pytest.approx(piecewise(value))

    def endless(k):
        while k > 0:
            k -= 1

    assert trace(endless, [k]) == []
    with pytest.raises(TypeError, match="cannot decide"):
        bool(x > 0)


@pytest.mark.parametrize(
    ("names", "proposal", "words"),
    [
        ("x", pm.Poisson.dist(3), "'x' is continuous, but its proposal is discrete"),
        ("x", stats.geom(0.5), "'x' is continuous"),
        ("k", stats.norm(0, 1), "'k' is discrete, but its proposal is continuous"),
        ("k", needing_numbers(lambda k: stats.norm(k, 1)), "'k' is discrete"),
        ("k", RandomWalk(pm.Normal.dist(0, 1)), "'k' is discrete"),
        ("kx", pm.MvNormal.dist([0, 0], COV), "'k' is discrete"),
        ("k", Custom(lambda rng, k: k + 0.5, symmetric=True), r"'k' is discrete.*\.5"),
        ("v", pm.Normal.dist([0, 0], 1), r"'v' does not fit.*\(2,\).*\(3,\)"),
        ("v", stats.multivariate_normal([0, 0]), r"'v' does not fit.*\(2,\).*\(3,\)"),
        ("v", stats.rayleigh([0, 0]), r"'v' does not fit.*\(2,\).*\(3,\)"),
        ("v", stats.wishart(3, np.eye(3)), r"'v' does not fit.*\(3, 3\)"),
        ("v", lambda v: stats.multivariate_normal(v[:2]), "'v' does not fit"),
        ("v", Custom(lambda rng, v: 0.0, symmetric=True), r"'v' drew shape \(\)"),
        ("v", RandomWalk(scale=[1, 2]), "one per element"),
        ("v", RandomWalk(cov=COV), "square matrix"),
        ("x", stats.norm(0, -1), "scale=-1"),
        ("x", stats.fisk(-1), "SciPy does not allow"),
        ("x", lambda x: x + 1, "not a distribution"),
        ("x", lambda x: None if x < 5 else pm.Normal.dist(x), "returned None, not a distribution"),
        ("x", lambda rng, x: pm.Normal.dist(x), r"one argument for each variable.*\(x\)"),
        ("xv", lambda x: pm.Normal.dist(x), r"one argument for each variable.*\(x, v\)"),
        ("x", [pm.Normal.dist()] * 2, "gives 2 distributions"),
        ("x", Custom(lambda rng, x: None, symmetric=True), "returned None"),
        ("x", Custom(lambda rng, x: x + 1, lambda to, given: None), "`logq` returned None"),
        ("xv", Custom(lambda rng, x, v: x, symmetric=True), "one value for each of x, v"),
    ],
)
def test_a_misfit_is_an_error(names, proposal, words):
    makers = {"x": pm.Normal, "k": lambda n: pm.Poisson(n, 3), "v": lambda n: pm.Normal(n, shape=3)}
    with pm.Model(), pytest.raises((TypeError, ValueError), match=words):
        run([makers[name](name) for name in names], proposal, 5)


def test_another_variable_cannot_enter_code_that_needs_numbers():
    with pm.Model(), pytest.raises(TypeError, match=r"uses the variable a.*pm\.math"):
        a, b = pm.Normal("a"), pm.Normal("b")
        run([b], needing_numbers(lambda b: pm.Normal.dist(a + b)), 5)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Custom(scaled), "needs `logq"),
        (lambda: Custom(scaled, log_scaled, symmetric=True), "not both"),
        (lambda: RandomWalk(2.0), "scale="),
        (lambda: RandomWalk(scale=0), "positive"),
        (lambda: RandomWalk(scale=1, cov=COV), "only one"),
        (lambda: RandomWalk(cov=[[1, 2], [2, 1]]), "positive definite"),
        (lambda: pm.MetropolisHastings(proposal=pm.Normal), "not a proposal"),
        (lambda: pm.MetropolisHastings(proposal=stats.gamma), "with its parameters"),
    ],
)
def test_a_malformed_proposal_is_an_error(make, words):
    with pytest.raises((TypeError, ValueError), match=words):
        make()


@pytest.mark.parametrize("proposal", [pm.proposals.RandomWalk(scale=0.1), pm.Beta.dist(1, 1)])
@pytest.mark.parametrize(
    "declare", [lambda: pm.Dirichlet("x", [1, 2, 3]), lambda: pm.ZeroSumNormal("x", shape=3)]
)
def test_a_proposal_that_can_never_keep_a_sum_is_refused(declare, proposal):
    with pm.Model(), pytest.raises(ValueError, match="'x' have a fixed sum"):
        pm.sample(step=pm.MetropolisHastings([declare()], proposal))


def test_densities_that_are_batched_equal_those_one_by_one():
    wide = stats.rv_histogram((np.array([1, 3]), np.array([0.0, 2.0, 8.0])), density=False)
    pairs = [
        (stats.fisk(3, scale=2), 1.0),
        (stats.fisk(c=4, scale=[1, 5]), [1.0, 2.0]),
        (wide(), 1.0),
        (stats.fisk(5, scale=1), 3.0),
        (stats.fisk(2, 0.5, 3), [4.0, 2.0]),
        (type(stats.norm)(a=0, name="norm")(), -1.0),
        (stats.norm(), -1.0),
        (stats.multivariate_normal([0, 1]), [1.0, 2.0]),
    ]
    expected = [np.sum(dist.logpdf(x)) for dist, x in pairs]
    np.testing.assert_allclose(total_logqs(*zip(*pairs, strict=True)), expected)
