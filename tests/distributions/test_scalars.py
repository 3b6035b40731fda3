"""Every scalar family against SciPy, and its draws against its own density."""

import pickle

import numpy as np
import pytest
from distributions.cases import CASES, LEVEL, assert_gradients, fit, noise_draws
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import ppmh.distributions as d
from ppmh import math as m
from ppmh.graph import Noise, as_node, placeholder, toposort

every_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the oracles' own log(0)


def bulk(case, count=6):
    return d.draw(case.make(), count, random_seed=1)


def probes(case):
    """The bulk, both ends, beyond them, and the tails."""
    ends = np.array([end for end in case.oracle.support() if np.isfinite(end)])
    far = np.array([-60, -9, -1.5, 0, 2.5, 9, 60]) + np.median(bulk(case))
    return np.concatenate([bulk(case), ends, ends - 1, ends + 1, ends + 1e-3, far, far.round()])


def assert_matches(ours, expected, floor):
    # Below `floor` an oracle may underflow or cancel; there we must only be as small.
    known = expected > floor
    assert_allclose(ours[known], expected[known], rtol=1e-8, atol=1e-9)
    assert (ours[~known] < floor + 1).all()


@every_case
def test_density_matches_scipy(case):
    x = probes(case)
    expected = case.oracle.logpmf(x) if case.is_discrete else case.oracle.logpdf(x)
    ours = d.logp(case.make(), x).eval()
    assert_matches(ours, expected, -600)
    lower, upper = case.oracle.support()
    assert (ours[(x < lower) | (x > upper)] == -np.inf).all()
    assert (case.make().logp([-np.inf, np.inf]).eval() == -np.inf).all()
    unknown = placeholder("x", x.shape)  # checks and formulas differ for unknowns
    assert_allclose(case.make().logp(unknown).eval({unknown: x}), ours, rtol=1e-12)


@every_case
def test_tails_match_scipy(case):
    if not case.has_cdf:
        with pytest.raises(NotImplementedError, match="has no logcdf"):
            d.logcdf(case.make(), 0.0)
        return
    x = np.append(probes(case), [-np.inf, np.inf])
    at = np.clip(np.floor(x), -1000, 1000) if case.is_discrete else x
    assert_matches(d.logcdf(case.make(), x).eval(), case.oracle.logcdf(at), -15)
    assert_matches(d.logccdf(case.make(), x).eval(), case.oracle.logsf(at), -15)


@every_case
def test_quantiles_invert_the_cdf(case):
    if case.has_cdf:
        p = np.array([1e-4, 0.11, 0.49, 0.83, 1 - 1e-4])
        x = d.icdf(case.make(), p).eval()
        if case.is_discrete:
            assert ((case.oracle.cdf(x - 1) < p) & (p <= case.oracle.cdf(x))).all()
        else:
            assert_allclose(case.oracle.cdf(x), p, rtol=1e-7)


@pytest.mark.parametrize(
    "make",
    [
        lambda a: d.Gamma.dist(a, 2),
        lambda a: d.Beta.dist(a, 2),
        lambda a: d.StudentT.dist(a),
        lambda a: d.Truncated.dist(d.Wald.dist(a, 2), 1, 4),
        lambda a: d.NormalMixture.dist([0.3, 0.7], [0, a]),
    ],
)
def test_quantiles_have_gradients(make):
    point = {"a": np.array(2.5), "p": np.array([0.01, 0.3, 0.9])}
    assert_gradients(lambda a, p: d.icdf(make(a), p).sum(), point)


@every_case
def test_invalid_parameters_raise_if_known_and_give_no_density_if_not(case):
    x = bulk(case)
    for name, value in case.invalid.items():
        with pytest.raises(ValueError, match=r"got .*=.* It (must|needs)"):
            d.logp(case.make(**{name: value}), x)
        unknown = placeholder(name, np.shape(value))
        dist = case.make(**{name: unknown})
        assert (dist.logp(x).eval({unknown: value}) == -np.inf).all()
    for name, value in case.given.items():
        with pytest.raises(ValueError, match="nan"):
            case.make(**{name: np.nan * np.asarray(value)}).check_parameters()


@every_case
def test_parameters_broadcast(case):
    x = bulk(case, 4)
    expected = case.make().logp(x).eval()
    for name, value in case.given.items():
        own_axes = (3,) if case.family is d.NormalMixture else np.shape(value)
        dist = case.make(**{name: np.broadcast_to(value, (2, 1, *own_axes))})
        assert dist.shape == (2, 1)
        assert_allclose(dist.logp(x).eval(), [expected] * 2)
        assert d.draw(dist.with_shape((3, 2, 4)), 5, 1).shape == (5, 3, 2, 4)


@every_case
def test_each_draw_uses_its_own_parameters(case):
    name, value = next(iter(case.given.items()))
    other = (
        value[::-1]
        if isinstance(value, list)
        else value + 1
        if type(value) is int
        else 0.7 * value - 0.05
    )
    unknown = placeholder(name, np.shape(value), np.asarray(value).dtype)
    dist = case.make(**{name: unknown}).with_shape(400)
    rows = [value, other] * 5
    values = {node: np.array([node.eval({unknown: row}) for row in rows]) for node in dist.nodes()}
    draws = dist.draw_many(np.random.default_rng(2), 10, values)
    assert draws.dtype == dist.dtype
    assert fit(draws[::2].ravel(), case.make()) > LEVEL
    assert fit(draws[1::2].ravel(), case.make(**{name: other})) > LEVEL


@every_case
def test_draws_follow_the_density(case):
    dist = case.make()
    assert fit(d.draw(dist, 10_000, random_seed=3), dist) > LEVEL
    assert fit(noise_draws(dist, 3000), dist) > LEVEL


def test_the_fit_notices_a_wrong_sampler():
    assert fit(d.draw(d.Normal.dist(0, 1.15), 10_000, 3), d.Normal.dist()) < LEVEL
    assert fit(noise_draws(d.Poisson.dist(3.3), 3000), d.Poisson.dist(3)) < LEVEL


@every_case
def test_gradients_match_finite_differences(case):
    x = np.unique(bulk(case, 5))
    given = case.given | {"x": x[x < case.oracle.support()[1]]}
    for method in ["logp", "logcdf", "logccdf"][: 3 if case.has_cdf else 1]:
        assert_gradients(lambda x, f=method, **rest: getattr(case.make(**rest), f)(x), given)


@every_case
def test_the_start_and_the_transform_stay_in_the_support(case):
    dist = case.make()
    start, transform = dist.typical(), dist.support.transform()
    assert start.dtype == dist.dtype
    assert np.isfinite(dist.logp(start).eval())
    assert_allclose(transform.backward(transform.forward(start)).eval(), start.eval(), atol=1e-12)
    if not case.is_discrete:
        assert dist.support.contains(transform.backward(as_node([-9.0, 9.0]))).eval().all()
    if isinstance(case.family, type):
        assert pickle.loads(pickle.dumps(dist)).logp(start).eval() == dist.logp(start).eval()


@pytest.mark.parametrize(
    ("dist", "x", "expected"),
    [
        (d.Beta.dist(1, 5), 0.0, np.log(5)),
        (d.Beta.dist(3, 1), 1.0, np.log(3)),
        (d.Beta.dist(2, 2), 0.0, -np.inf),
        (d.Gamma.dist(1, 2), 0.0, np.log(2)),
        (d.Weibull.dist(1, 2), 0.0, -np.log(2)),
        (d.Triangular.dist(0, 1, 0), 0.0, np.log(2)),
        (d.Triangular.dist(0, 1, 1), 1.0, np.log(2)),
        (d.Poisson.dist(0), [0, 1], [0, -np.inf]),
        (d.NegativeBinomial.dist(0, 2), [0, 1], [0, -np.inf]),
        (d.NegativeBinomial.dist(3, 1e15), [0, 7], stats.poisson(3).logpmf([0, 7])),
        (d.StudentT.dist(1e15), 2.0, stats.norm.logpdf(2)),
        (d.Geometric.dist(1), [1, 2], [0, -np.inf]),
        (d.Bernoulli.dist([0, 1]), [[0], [1]], [[0, -np.inf], [-np.inf, 0]]),
        (d.Bernoulli.dist(logit_p=900), [True, False], [0, -900]),
        (d.Binomial.dist(3, [0, 1]), [[0], [3]], [[0, -np.inf], [-np.inf, 0]]),
        (d.Binomial.dist(3, logit_p=[-np.inf, 900, np.inf]), [0, 2, 3], [0, np.log(3) - 900, 0]),
        (d.Categorical.dist(logit_p=[0, -900, -np.inf]), [0, 1, 2], [0, -900, -np.inf]),
        (d.OrderedLogistic.dist(900, [0, 1]), [0, 2], [-900, 0]),
        (d.OrderedProbit.dist(-50, [0, 9]), 1, special.log_ndtr(-50)),
        (d.ZeroInflatedPoisson.dist([0, 1], 2), 0, [0, -2]),
        (d.NormalMixture.dist([0.5, 0.5], [0, 1]), -900, stats.norm.logpdf(900) - np.log(2)),
        (d.VonMises.dist(3, 900), -3, stats.vonmises(900, 3).logpdf(-3)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_ends_and_extreme_parameters(dist, x, expected):
    assert_allclose(d.logp(dist, x).eval(), expected, atol=1e-9)
    unknowns = {node: placeholder("p", node.shape, node.dtype) for node in dist.nodes()}
    if not isinstance(dist, d.Bernoulli | d.Binomial) or "logit_p" not in vars(dist):
        values = {new: old.eval() for old, new in unknowns.items()}
        assert_allclose(dist.map(unknowns.get).logp(x).eval(values), expected, atol=1e-9)


@pytest.mark.parametrize(
    ("dist", "x", "direction"),
    [
        (d.Normal.dist(), -60, -1),
        (d.HalfNormal.dist(), 60, 1),
        (d.LogNormal.dist(0, 0.02), 3, 1),
        (d.SkewNormal.dist(4), -0.8, -1),
        (d.SkewNormal.dist(4), -12, -1),
        (d.SkewNormal.dist(0.05), -45, -1),
        (d.SkewNormal.dist(4), 45, 1),
        (d.StudentT.dist(2000), -70, -1),
        (d.Laplace.dist(0, 1), 900, 1),
        (d.Logistic.dist(), -900, -1),
        (d.Gumbel.dist(0, 1), 900, 1),
        (d.Gamma.dist(3.3, 1), 900, 1),
        (d.Gamma.dist(2000, 1), 700, -1),
        (d.InverseGamma.dist(3.3, 9e4), 100, -1),
        (d.Weibull.dist(2, 1), 40, 1),
        (d.Wald.dist(1, 2), 900, 1),
        (d.Poisson.dist(900), 3, -1),
        (d.Poisson.dist(2), 300, 1),
        (d.Binomial.dist(5000, 0.5), 900, -1),
        (d.NegativeBinomial.dist(2, 3), 1000, 1),
    ],
    ids=lambda value: type(value).__name__,
)
def test_far_tails_match_the_integrated_density(dist, x, direction):
    if dist.dtype.kind == "i":
        expected = special.logsumexp(
            dist.logp(x + direction * np.arange(99) + (direction > 0)).eval()
        )
    else:
        edge = dist.logp(x).eval()
        rate = (edge - dist.logp(x + direction * 1e-6).eval()) / 1e-6
        steps = np.linspace(0, 40 / rate, 2**12 + 1)
        heights = np.exp(dist.logp(x + direction * steps).eval() - edge)
        expected = edge + np.log(integrate.romb(heights, steps[1]))
    tail = dist.logccdf(x) if direction > 0 else dist.logcdf(x)
    assert_allclose(tail.eval(), expected, rtol=0, atol=1e-6)


def test_tiny_shapes_give_no_nan():
    for draws in (
        d.draw(d.Beta.dist(1e-4, 3e-4), 4000, 1),
        noise_draws(d.Beta.dist(1e-4, 3e-4), 4000),
    ):
        assert abs(draws.mean() - 0.25) < 4.5 * np.sqrt(0.25 * 0.75 / 4000)
    assert_allclose(d.draw(d.Dirichlet.dist([1e-5] * 3), 100, 1).sum(-1), 1)


def operations(node):
    return [part.op.name for part in toposort([node]) if part.size > 1]


def test_draws_with_a_formula_need_no_callback():
    callbacks = ("Binomial", "Poisson", "HyperGeometric", "VonMises", "poissons", "functions")
    for case in CASES:
        if not any(name in case.name for name in (*callbacks, "censored")):
            assert "call" not in operations(case.make().with_shape(2).sample(Noise(as_node(1))))


def test_common_likelihoods_do_no_needless_work_per_row():
    eta, y = placeholder("eta", (5,)), np.array([0, 1, 1, 0, 1])
    costly = {"log", "log1p", "exp", "sigmoid", "softplus", "guard", "where", "gammaln", "divide"}
    scale, mu = m.exp(placeholder("scale")), placeholder("mu", (2,))
    for dist, expected in [
        (d.Bernoulli.dist(logit_p=eta), ["softplus"]),
        (d.Bernoulli.dist(m.invlogit(eta)), ["softplus"]),
        (d.Binomial.dist(3, m.invlogit(eta)), ["softplus"]),
        (d.Poisson.dist(m.exp(eta)), ["exp"]),
        (d.Poisson.dist((y + 1.5) * m.exp(eta)), ["exp"]),
        (d.Normal.dist(eta, scale), []),
        (d.StudentT.dist(3, eta, scale), ["log1p"]),
    ]:
        assert [name for name in operations(dist.logp(y)) if name in costly] == expected
    mixture = operations(d.NormalMixture.dist([0.3, 0.7], mu, scale).logp(y))
    assert [name for name in mixture if name in costly - {"where"}] == ["softplus"]


def test_flat_priors():
    assert_allclose(d.logp(d.Flat.dist(), [-1e9, 3]).eval(), 0)
    assert_allclose(d.logp(d.HalfFlat.dist(), [-1, 3]).eval(), [-np.inf, 0])
    assert_allclose(d.logcdf(d.Flat.dist(), [-np.inf, 3, np.inf]).eval(), [-np.inf, -np.log(2), 0])
    with pytest.raises(NotImplementedError, match="improper"):
        d.draw(d.HalfFlat.dist())


def test_location_and_scale_standardise_the_coordinates():
    for case in CASES:
        if (placement := case.make().location_scale()) is not None:
            dist, moved = case.make(), case.make()
            for node, factor in zip(placement, (3.0, 2.0), strict=True):
                name = next(
                    k
                    for k in ("mu", "sigma", "s", "b", "alpha", "beta")
                    if vars(moved).get(k) is node
                )
                setattr(moved, name, node * factor)
            z = [
                (one.support.transform().forward(noise_draws(one, 4)) - a) / b
                for one in (dist, moved)
                for a, b in [one.location_scale()]
            ]
            assert_allclose(z[0].eval(), z[1].eval(), err_msg=case.name)
