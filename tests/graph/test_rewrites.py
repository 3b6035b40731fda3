"""Each rewrite against the unreduced sum: same value, same gradient, less work."""

import numpy as np
import pytest
from hypothesis import given, settings
from random_graphs import graphs

from ppmh import math as m
from ppmh.graph import INT, Callback, call, evaluate, gradient, inputs_of, placeholder, toposort
from ppmh.graph import elementwise as ew
from ppmh.graph.indexing import GATHER
from ppmh.graph.rewrites import cost, reduced_sum

N = 600
ARITHMETIC = [ew.add, ew.subtract, ew.multiply, ew.divide, ew.negative, ew.square]
rng = np.random.default_rng(0)
X, x, y = rng.normal(size=(N, 4)), rng.normal(size=N), rng.normal(size=N)
positive = rng.uniform(0.5, 2, N)
group, other = rng.integers(0, 10, N), rng.integers(0, 3, N)
flag, counts, dose = rng.integers(0, 2, N), rng.poisson(2, N), rng.choice([0.1, 0.5, 2.0], N)
design = np.column_stack([np.ones(N), flag, dose, other])
Y = rng.normal(size=(N, 3))

a, c, s = placeholder("a"), placeholder("c"), placeholder("s")
b, effect = placeholder("b", (4,)), placeholder("effect", (4,))
theta, slope, spread = (placeholder(name, (10,)) for name in ("theta", "slope", "spread"))
B, varying = placeholder("B", (4, 3)), placeholder("varying", (10, 4))
latent, wide = placeholder("latent", (N,)), placeholder("wide", (12,))


def normal(value, mu, sigma):
    sigma = m.as_node(sigma)
    standard = (value - mu) * (1 / sigma)
    return m.guard(sigma > 0, -0.5 * m.square(standard) - (m.log(sigma) + 0.9))


def poisson(value, mu):
    return m.guard(mu >= 0, m.xlogy(value, mu) - mu - m.gammaln(value + 1))


def binomial(value, n, p):
    return m.guard((p >= 0) & (p <= 1), m.xlogy(value, p) + m.xlog1py(n - value, -p))


def random_point(term, seed=1):
    rng = np.random.default_rng(seed)
    return {node: rng.uniform(0.3, 1.5, node.shape) for node in inputs_of([term])}


def assert_same(term, point, rtol=1e-10):
    reduced, unknowns = reduced_sum(term), list(point)
    assert reduced.shape == ()
    expected = evaluate([term.sum(), *gradient(term.sum(), unknowns)], point)
    found = evaluate([reduced, *gradient(reduced, unknowns)], point)
    for one, two in zip(found, expected, strict=True):
        np.testing.assert_allclose(one, two, rtol=rtol, atol=rtol * np.abs(two).max())
    return cost(term.sum()) / max(cost(reduced), 1)


# Each case is a term and the least factor by which its cost must fall.
CASES = {
    "mean": (normal(y, a, s), 30),
    "line": (normal(y, a + c * x, s), 30),
    "indexed line": (normal(y, b[0] + b[1] * x, s), 30),
    "centred line": (normal(y, a + c * (x - b[0]), s), 30),
    "matrix": (normal(y, a + X @ b, s), 30),
    "matrix on the right": (normal(y, b @ X.T, s), 30),
    "scaled matrix": (normal(y, c * (X @ b) / 3, s), 30),
    "selection": (normal(y, X @ (b * effect), 1.0), 30),
    "row sums": (normal(y, (X * b).sum(axis=1), s), 30),
    "known sigmas": (normal(y, X @ b, positive), 30),
    "weights": (positive * normal(y, X @ b, s), 30),
    "precision": (-0.5 * s * (y - X @ b) ** 2, 30),
    "written as a product": (-(y - X @ b) * (y - X @ b) / s, 30),
    "masked": (m.where(flag, normal(np.where(flag, y, np.nan), X @ b, s), 0.0), 30),
    "picked rows": (normal(y, X @ b, s)[x > -1], 30),
    "picked means": (normal(y[x > 0], (X @ b)[x > 0], s), 20),
    "two regimes": (normal(y, m.where(x > 0, a, c + s * x), 1.0), 30),
    "group means": (normal(y, theta[group], s), 25),
    "unread groups": (normal(y, wide[group + 1], s), 20),
    "negative indices": (normal(y, GATHER(theta, group - 5), s), 20),
    "non-centred": (normal(y, a + c * theta[group], s), 15),
    "binary slopes": (normal(y, theta[group] + slope[group] * flag, s), 15),
    "varying slopes": (normal(y, theta[group] + slope[group] * x + X @ b, s), 10),
    "varying vectors": (normal(y, (X * varying[group]).sum(-1), s), 5),
    "groups and covariates": (normal(y, theta[group] + X @ b, s), 15),
    "crossed groups": (normal(y, theta[group] + b[other], s), 10),
    "sigma by group": (normal(y, theta[group], spread[group]), 25),
    "sigma by other group": (normal(y, theta[group] + a * x, b[other]), 8),
    "curve at few doses": (normal(y, a * m.exp(-c * dose), s), 50),
    "columns": (normal(Y, b[:3], effect[:3]), 30),
    "several responses": (normal(Y, X @ B, s), 20),
    "repeated measures": (normal(Y, latent[:, None], s), 1.5),
    "prior": (normal(latent, a, s), 1.5),
    "poisson": (poisson(counts, m.exp(X @ b)), 1.05),
    "poisson rate": (poisson(counts, s), 20),
    "poisson by group": (poisson(counts, theta[group]), 30),
    "poisson table": (poisson(counts, m.exp(design @ b)), 20),
    "binomial table": (binomial(counts, 12, m.sigmoid(design @ b)), 20),
    "logistic table": (-m.softplus((1 - 2 * flag) * (design @ b)), 10),
    "logistic by cases": (m.where(flag, -m.softplus(-(X @ b)), -m.softplus(X @ b)), 1.7),
    "gamma": ((a - 1) * np.log(positive) - c * positive + a * m.log(c) - m.gammaln(a), 5),
    "negative binomial": (m.gammaln(counts + a) - m.gammaln(a) - counts * m.log1p(c), 30),
    "mixture of counts": (m.logsumexp(poisson(counts[:, None], b), axis=-1), 20),
    "bounds": (m.guard((y >= -9 * a) & (y < 9 * c), m.broadcast_to(-m.log(c + a), N)), 30),
    "exposure": (m.log(positive * theta[group]) - positive * theta[group], 30),
    "log exposure": (-m.exp(a + np.log(positive) + theta[group]), 30),
    "sigma times data": (normal(y, X @ b, s * positive), 30),
    "precision times data": (-m.square((y - X @ b) * m.sqrt(s * positive)), 30),
    "scalar potential": (a - 0.5 * m.square(y - X @ b).sum() / s, 30),
    "correlated": (-m.square(m.solve_triangular(B[:3], (Y - b[:3]).T, lower=True).T).sum(-1), 20),
    "correlated regression": (-positive * m.square((Y - X @ B) @ B[1:]).sum(-1), 15),
    "correlated without a mean": (-m.square(m.solve_triangular(B[:3], Y.T, lower=True)), 20),
    "linear": (y * (a + X @ b + theta[group]), 50),
}


@pytest.mark.parametrize("name", CASES)
def test_value_and_gradient_stay_and_cost_falls(name):
    term, gain = CASES[name]
    assert assert_same(term, random_point(term)) >= gain


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("bad", [0.0, -1.0, np.inf, -np.inf, np.nan])
def test_infinities_and_nan_keep_their_meaning(name, bad):
    term, _ = CASES[name]
    reduced = reduced_sum(term)
    for unknown in inputs_of([term]):
        point = random_point(term)
        point[unknown] = np.array(point[unknown])
        point[unknown].flat[0] = bad
        expected, found = evaluate([term.sum(), reduced], point)
        if np.isnan(expected):
            assert not np.isfinite(found), unknown
        else:
            np.testing.assert_allclose(found, expected, rtol=1e-9, err_msg=unknown.name)


BADLY_SCALED = {
    "scales": X * [1e9, 1e-9, 1, 1e4],
    "offsets": np.column_stack([np.ones(N), X[:, 1:] + np.array([1e9, 0, 1e6])]),
    "nearly collinear": X[:, :1] + 1e-9 * X,
    "rank deficient": np.column_stack([x, 2 * x, np.zeros(N), np.ones(N)]),
}


@pytest.mark.parametrize("name", BADLY_SCALED)
@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("offset", [0.0, 1e9])
def test_badly_scaled_data_loses_no_more_than_rounding_it(name, grouped, offset):
    matrix = BADLY_SCALED[name]
    truth = np.array([1.0, -1, 2, 1]) / np.maximum(matrix.std(axis=0), 1e-9).clip(None, 1e9)
    levels = offset + np.arange(10.0) * grouped
    data = matrix @ truth + levels[group] + y
    term = m.square(data - (X[:, 0] * 0 + matrix @ b) - (theta[group] if grouped else a))
    point = {b: truth, theta: levels, a: offset}
    reduced = reduced_sum(term)
    assert cost(reduced) * 10 < cost(term.sum())

    residual = data - matrix.astype(np.longdouble) @ truth - levels[group]
    rounding = np.finfo(float).eps * (np.abs(matrix) @ np.abs(truth) + np.abs(data))
    value, by_b = evaluate([reduced, *gradient(reduced, [b])], point)
    assert abs(value - residual @ residual) < 8 * np.abs(residual) @ rounding
    assert np.all(np.abs(by_b + 2 * residual @ matrix) <= 16 * rounding @ np.abs(matrix) + 1e-300)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(graphs(8, lengths=(1, 2, 3, 12, 40), elementwise=[*ARITHMETIC, m.exp], without=["loop"]))
def test_random_graphs(graph):
    point = dict(zip(graph.inputs, graph.values(), strict=True))
    for output in graph.outputs:
        data = np.random.default_rng(0).integers(0, 3, (12, *output.shape)) + 0.5
        for term in (output * 1.5, data * output, m.square(data - output), m.sin(data * output)):
            size = abs(term).sum().eval(point)
            expected, found = evaluate([term.sum(), reduced_sum(term)], point)
            if np.isfinite(size):
                assert abs(found - expected) <= 1e-9 * (1 + size)
            else:
                assert found == expected or (np.isnan(expected) and not np.isfinite(found))


def test_nothing_dearer_is_returned():
    for term in [m.sin(latent * x), m.square(y[:8] - rng.normal(size=(8, N)) @ latent), a * c]:
        assert assert_same(term, random_point(term)) >= 1


def test_one_failing_element_makes_the_sum_minus_infinity():
    term = m.guard(latent > 0, m.log(latent) - 3.0)
    assert reduced_sum(term).eval({latent: np.arange(N) - 0.5}) == -np.inf
    assert reduced_sum(m.guard(x < 2, normal(y, a, s))).eval({a: 0, s: 1}) == -np.inf


def test_integer_unknowns():
    included = placeholder("included", (4,), INT)
    term = normal(y, X @ (included * b), 1.0)
    assert assert_same(term, {b: np.arange(4.0), included: [1, 0, 1, 1]}) > 30


class Doubled(Callback):
    def __init__(self, shape):
        self.shape = shape

    def __call__(self, rows):
        return 2 * rows

    def pullback(self, node, cotangent, position):
        return 2 * cotangent


@pytest.mark.parametrize("source", [b, latent])
def test_black_boxes_stay_the_same_nodes(source):
    box = call(Doubled(source.shape), source)
    term = normal(y, X @ box if source is b else box, s)
    reduced = reduced_sum(term)
    assert {node for node in toposort([reduced]) if node.op.name == "call"} == {box}
    assert assert_same(term, random_point(term)) > 1


def test_ten_thousand_terms_and_shared_subexpressions():
    total = doubled = a * x[:20]
    for k in range(10_000):
        total = total + c * (k + 1.0)
    for _ in range(100):
        doubled = 0.5 * (doubled * c + doubled)
    for term in (normal(y[:20], total, s), doubled, m.square(doubled)):
        point = random_point(term)
        np.testing.assert_allclose(*evaluate([reduced_sum(term), term.sum()], point))
