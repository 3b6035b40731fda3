"""The composed functions of `pm.math` against NumPy and SciPy."""

import inspect
import pydoc

import numpy as np
import pytest
from distributions.cases import assert_gradients
from numpy.testing import assert_allclose
from scipy import linalg, special

from ppmh import math as m
from ppmh.graph import placeholder

MATRIX = np.array([[0.0, 2.0, -1.0], [0.5, -0.3, 1.5], [-3.0, 1.0, 0.7]])  # needs a pivot
STACK, VECTOR = np.stack([MATRIX, MATRIX.T + 0.05]), np.array([0.6, 0.1, 0.8])
SPD = MATRIX @ MATRIX.T
ORACLES = {
    "matrix_inverse": np.linalg.inv,
    "logdet": lambda x: np.linalg.slogdet(x)[1],
    "kronecker": np.kron,
    "flat_outer": lambda a, b: np.outer(a, b).ravel(),
}
CALLS = [
    *[
        (name, VECTOR)
        for name in ["arctanh", "log2", "log10", "erfinv", "erfcinv", "gamma", "norm"]
    ],
    *[(name, MATRIX) for name in ["arcsinh", "i0", "i1", "trace", "triu", "argmax", "cumprod"]],
    *[(name, STACK) for name in ["det", "logdet", "matrix_inverse", "sort", "argsort"]],
    ("arccosh", 1 + VECTOR),
    ("solve", MATRIX, VECTOR),
    ("solve", STACK, MATRIX),
    ("argmin", STACK, 1),
    ("cumprod", MATRIX, 0),
    ("sort", MATRIX, 0),
    ("norm", MATRIX + 0.1, 1, 0),
    ("swapaxes", STACK, 0, -1),
    ("repeat", MATRIX, [1, 0, 2], 1),
    ("tile", VECTOR, (2, 2)),
    ("linspace", VECTOR, 2.0, 4),
    ("full", (2, 3), VECTOR),
    ("full_like", MATRIX, 2.5),
    ("kronecker", MATRIX, MATRIX[:2]),
    ("flat_outer", VECTOR, VECTOR[:2]),
    ("block_diag", MATRIX, MATRIX[:2, :1]),
    ("gammainc", 2.5, VECTOR),
    ("gammaincc", 900.0, 880 + VECTOR),
    ("betainc", 2.5, 0.5, VECTOR),
]


@pytest.mark.parametrize("call", CALLS, ids=lambda call: call[0])
def test_value_and_gradient(call):
    name, *arguments = call
    homes = [home for home in (np, np.linalg, special, linalg) if hasattr(home, name)]
    expected = (ORACLES.get(name) or getattr(homes[0], name))(*arguments)
    assert_allclose(getattr(m, name)(*arguments).eval(), expected, atol=1e-12)
    weights = np.cos(np.arange(np.size(expected))).reshape(np.shape(expected))
    given = {f"x{i}": argument for i, argument in enumerate(arguments)}
    assert_gradients(lambda **given: weights * getattr(m, name)(*given.values()), given)


def test_sorting_unknowns_with_ties():
    x, values = placeholder("x", (5,)), [2.0, 1, 2, 0, 1]
    assert_allclose(m.argsort(x).eval({x: values}), np.argsort(values, kind="stable"))


def test_solves_through_a_cholesky_factor():
    expected, factor = np.linalg.solve(SPD, VECTOR), np.linalg.cholesky(SPD)
    assert_allclose(m.solve(SPD, VECTOR, assume_a="pos").eval(), expected)
    assert_allclose(m.cho_solve((factor.T, False), VECTOR).eval(), expected)
    assert m.det(np.ones((3, 3))).eval() == 0


def test_packed_triangles():
    assert_allclose(m.expand_packed_triangular(2, [1, 2, 3]).eval(), [[1, 0], [2, 3]])
    assert_allclose(m.expand_packed_triangular(2, [1, 2, 3], lower=False).eval(), [[1, 2], [0, 3]])
    assert_allclose(m.expand_packed_triangular(2, [1, 2, 3], diagonal_only=True).eval(), [1, 3])


def test_where_pymc_and_numpy_differ_each_name_keeps_its_own_meaning():
    x, values = placeholder("x", (3,)), np.array([-2.0, 0.0, 2.0])
    assert_allclose(m.clip(x, 1, -1).eval({x: values}), [1, 1, -1])
    assert_allclose(x.clip(1, -1).eval({x: values}), [1, 1, -1])
    assert_allclose(np.clip(x, 1, -1).eval({x: values}), np.clip(values, 1, -1))
    assert_allclose(m.norm(STACK).eval(), np.linalg.norm(STACK, axis=(1, 2)), strict=True)
    assert_allclose(np.linalg.norm(m.constant(STACK)).eval(), np.linalg.norm(STACK), strict=True)
    assert_allclose(m.and_([6, 1], [3, 2]).eval(), [2, 0])
    assert_allclose(m.or_([6, 1], [3, 2]).eval(), [7, 3])


@pytest.mark.parametrize("order", [1, -1, np.inf, -np.inf, "fro", 0, 3])
def test_norms(order):
    axis = -1 if order in (0, 3) else (1, 2)
    assert_allclose(m.norm(STACK, order, axis).eval(), np.linalg.norm(STACK, order, axis))


def test_arithmetic_of_conditions_is_numpys():
    x, values = placeholder("x", (4,)), np.arange(4.0)
    for function in [
        lambda x: (x > 0) + (x > 1),
        lambda x: 1 * (x > 0) + (x > 1),
        lambda x: sum([x > 0, x > 1]),
        lambda x: ~((x > 0) * (x < 3)),
        lambda x: ~np.maximum(x < 1, x > 2),
        lambda x: (x > 0).sum(),
    ]:
        np.testing.assert_array_equal(function(x).eval({x: values}), function(values), strict=True)


def test_every_function_explains_itself():
    functions = {x for name, x in vars(m).items() if name[0] != "_" and callable(x)}
    assert len({function.__doc__ for function in functions} - {None}) == len(functions)
    for function in functions:
        assert "operands" not in inspect.signature(function).parameters
    assert "arctan2(y, x)" in pydoc.render_doc(m.arctan2)
