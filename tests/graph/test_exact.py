"""Results that are exact in NumPy are exact here, since `floor` or `==` may look at them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ppmh import math as m
from ppmh.compiler import Function
from ppmh.graph import placeholder


def both_ways(function, *arrays):
    inputs = [placeholder("x", x.shape, x.dtype) for x in arrays]
    node = function(*inputs)
    compiled = Function(inputs, [node])(*(x[None] for x in arrays))[0][0]
    return node.eval(dict(zip(inputs, arrays, strict=True))), compiled


@pytest.mark.parametrize(
    ("function", "given", "exact"),
    [
        (lambda x: 2**x, np.arange(-60.0, 61), np.ldexp(1.0, np.arange(-60, 61))),
        (np.exp2, np.arange(53), 2 ** np.arange(53)),
        (lambda x: 3.0**x, np.arange(33), 3 ** np.arange(33)),
        (lambda x: 10**x, np.arange(16.0), 10 ** np.arange(16)),
        (lambda x: 0.25**x, np.array([-1.5, 0.5, 3]), [8, 0.5, 1 / 64]),
        (
            lambda x: x[0] ** x[1],
            np.array([[9, 1.5, 0.1, -2], [0.5, 2, 1, -3]]),
            [3, 2.25, 0.1, -1 / 8],
        ),
        (lambda x: x**5, np.arange(1000, 1100), np.arange(1000, 1100) ** 5),
        (np.log2, 2.0 ** np.arange(-60, 61), np.arange(-60, 61)),
        (np.log10, 10 ** np.arange(19), np.arange(19)),
        (np.cbrt, np.arange(-50.0, 50) ** 3, np.arange(-50, 50)),
        (lambda x: np.linspace(0, x, 11), np.array(10.0), np.arange(11)),
        (lambda x: np.round(x, -5), np.array([123456.0, 2.6e6]), [1e5, 2.6e6]),
        (lambda x: m.exp(x) / m.exp(x).sum(), np.full(5, 800.0), np.full(5, 0.2)),
    ],
)
def test_round_results(function, given, exact):
    for result in both_ways(function, given):
        assert_array_equal(result, exact)


@pytest.mark.parametrize(
    "function",
    [
        np.mean,
        np.var,
        np.std,
        np.linalg.norm,
        lambda x: np.hypot(x, x),
        lambda x: np.average(x, weights=np.arange(30)),
        lambda x: np.average(np.arange(30), weights=x),
        lambda x: np.linspace(-x[0] * 5, x[0] * 5, 3),
    ],
)
def test_real_functions_of_large_integers_do_not_overflow(function):
    nanoseconds = 1_700_000_000 * 10**9 + 86_400 * 10**9 * np.arange(30)
    for result in both_ways(function, nanoseconds):
        assert_allclose(result, function(nanoseconds.astype(float)), rtol=1e-9)
