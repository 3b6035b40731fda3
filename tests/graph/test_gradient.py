"""Gradients against finite differences."""

import numpy as np
import pytest
from hypothesis import given, settings
from random_graphs import ELEMENTWISE, graphs
from scipy import special

from ppmh import math as m
from ppmh.graph import FLOAT, Callback, call, evaluate, gradient, loop, placeholder
from ppmh.graph import elementwise as ew

rng = np.random.default_rng(0)


def assert_gradient(output, point):
    """Compare with central differences along a random direction for each input."""
    rng = np.random.default_rng(1)
    total = (output * rng.normal(size=output.shape)).sum()
    inputs = [node for node in point if node.dtype == FLOAT]
    value, *slopes = evaluate([total, *gradient(total, inputs)], point)
    for node, slope in zip(inputs, slopes, strict=True):
        assert slope.shape == node.shape
        step = 1e-6 * rng.normal(size=node.shape)
        ahead, behind = (total.eval(point | {node: point[node] + h}) for h in (step, -step))
        rounding = 1e-13 * (1 + abs(value))
        np.testing.assert_allclose(np.sum(slope * step), (ahead - behind) / 2, 1e-6, rounding)


APART = {ew.stop_gradient, ew.ndtri_exp, ew.log1mexp}  # the last two need x < 0, and are below
DIFFERENTIABLE = [op for op in ELEMENTWISE if op.rule != "bits" and op not in APART]


@pytest.mark.parametrize("op", DIFFERENTIABLE, ids=str)
def test_elementwise(op):
    inputs = [placeholder("x", shape) for shape in [(3, 1), (4,), ()][: len(op.derivatives)]]
    assert_gradient(op(*inputs), {x: rng.uniform(0.1, 0.9, x.shape) for x in inputs})


@pytest.mark.parametrize(
    "function",
    [
        lambda x: abs(x - 0.5),
        lambda x: 0.3**x,
        lambda x: ew.ndtri_exp(-3 * x),
        lambda x: m.where(x > 0.5, x**2, x[0]),
        lambda x: m.guard(x > 0, x**3),
        lambda x: m.logsumexp(x, axis=1),
        lambda x: m.logaddexp(x, x[0, ::-1]),
        lambda x: m.softmax(x, axis=0),
        lambda x: m.log1mexp(-2 * x) + m.betaln(x, x[0]) + m.xlogy(x[0], x),
        lambda x: x.prod(axis=(0, 2)) + x.max(axis=(0, 1)) + x.std(),
        lambda x: x.cumsum(axis=1),
        lambda x: x[[1, 1, 0], :, [0, 0, 2]],
        lambda x: m.scatter_add(x, [[1, 1]], (3, 3, 3)),
        lambda x: x @ x[0] @ x[1, 0],
        lambda x: m.cholesky(x @ m.matrix_transpose(x) + np.eye(3)),
        lambda x: m.solve_triangular(x[0], x, lower=True),
        lambda x: m.solve_triangular(x, x[0, 0], lower=False),
        lambda x: m.solve_triangular(x, x[0], lower=True, trans=1),
        lambda x: gradient(m.sin(x * x[0]), [x])[0],
    ],
)
def test_array_operations(function):
    x = placeholder("x", (2, 3, 3))
    assert_gradient(function(x), {x: np.random.default_rng(2).uniform(0.2, 0.9, x.shape)})


SMOOTH = [ew.add, ew.subtract, ew.multiply, ew.negative, ew.sin, ew.tanh, ew.softplus, ew.square]


@settings(max_examples=200, derandomize=True, deadline=None)
@given(graphs(8, elementwise=SMOOTH, without=["loop", "cast", "where"]))
def test_random_graphs(graph):
    assert_gradient(graph.outputs[0], dict(zip(graph.inputs, graph.values(), strict=True)))


@pytest.mark.parametrize(
    ("function", "at", "expected"),
    [
        (lambda x: m.where(x > 0, m.sqrt(x), 2 * x), [-1, 0, 4], [2, 2, 0.25]),
        (lambda x: m.xlogy([0, 0, 2], x), [0, -1, 4], [0, 0, 0.5]),
        (lambda x: m.where([1, 0, 1], x * [2, np.nan, 3], 0), [1, 1, 1], [2, 0, 3]),
        (lambda x: x.prod(), [2, 0, 3], [0, 6, 0]),
        (lambda x: x.prod(), [0, 0, 3], [0, 0, 0]),
        (lambda x: (x[0] + np.zeros(2)).max() + x[1:][[0, 0]].max(), [1, 2, 3], [1, 1, 0]),
        (lambda x: m.logaddexp(x[0], x[1]), [1, 1, 0], [0.5, 0.5, 0]),
        (lambda x: m.logsumexp(x), [-np.inf, 5, 5], [0, 0.5, 0.5]),
        (lambda x: x ** np.array([0, 1, 2]), [0, 0, 0], [0, 1, 0]),
        (lambda x: np.array([0.0, 0, 1]) ** x, [1, 2, 3], [0, 0, 0]),
        (lambda x: x * ew.stop_gradient(x), [1, 2, 3], [1, 2, 3]),
    ],
)
def test_awkward_points(function, at, expected):
    x = placeholder("x", (3,))
    np.testing.assert_allclose(gradient(function(x), [x])[0].eval({x: at}), expected)


def test_by_inner_nodes_and_unrelated_ones():
    x, unrelated = placeholder("x"), placeholder("unrelated", (2,))
    by_inner, by_unrelated = gradient(3 * m.exp(x) + x, [m.exp(x), unrelated])
    assert by_inner.eval() == 3
    np.testing.assert_array_equal(by_unrelated.eval(), [0, 0])


def test_callback_with_a_known_derivative():
    class Cube(Callback):
        def __call__(self, rows):
            return rows**3

        def pullback(self, node, cotangent, position):
            return cotangent * 3 * node.inputs[1] ** 2

    x = placeholder("x")
    assert_gradient(m.sin(call(Cube(), 2 * x)), {x: 0.4})


def test_the_slope_of_digamma():
    points = np.array([-7.3, -0.5, 1e-8, 0.2, 1, 9.9, 1e3, 1e12])
    x = placeholder("x", points.shape)
    (slope,) = gradient(m.digamma(x), [x])
    np.testing.assert_allclose(slope.eval({x: points}), special.polygamma(1, points), 1e-12)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: loop(2, [x], lambda _, values: [values[0] ** 2])[0],
        lambda x: loop(2, [np.eye(2)], lambda _, values: [values[0] * x])[0],
        lambda x: call(Callback(), x),
        lambda x: gradient(m.cholesky(x), [x])[0],
    ],
)
def test_an_unknown_derivative_is_not_zero(function):
    x = placeholder("x", (2, 2))
    with pytest.raises(NotImplementedError, match="no derivative"):
        gradient(function(x), [x])
    (slope,) = gradient(m.stop_gradient(function(x)).sum() + m.floor(x) + x, [x])
    np.testing.assert_array_equal(slope.eval({x: np.eye(2)}), 1)
