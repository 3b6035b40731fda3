import numpy as np
import pytest
from scipy import special

from ppmh import math as m
from ppmh.compiler import Entry, Function, Machine, Program
from ppmh.graph import INT, Callback, Noise, call, evaluate, gradient, loop, placeholder
from ppmh.graph.control import loop_while
from ppmh.graph.indexing import GATHER
from ppmh.graph.linalg import solve_triangular
from ppmh.graph.recurrences import damped_recurrence, linear_recurrence

RNG = np.random.default_rng(0)
DESIGN, GROUP, OUTCOME = RNG.normal(size=(37, 5)), RNG.integers(-5, 5, 37), RNG.integers(0, 2, 37)
WIDE = RNG.normal(size=(19, 5, 21))
LONG, LONG_GROUP = RNG.normal(size=(301, 50)) / 7, RNG.integers(5, size=301)


def assert_matches_numpy(inputs, outputs, arguments, width=8):
    results = Function(inputs, outputs, width)(*arguments)
    for row in range(len(arguments[0])):
        given = {node: argument[row] for node, argument in zip(inputs, arguments, strict=True)}
        for result, expected in zip(results, evaluate(outputs, given), strict=True):
            np.testing.assert_allclose(result[row], expected, rtol=1e-11, atol=1e-12)


def covariance(x):
    return m.exp(-((DESIGN[:11, :1] - DESIGN[:11, 0]) ** 2) * x[0] ** 2) + np.eye(11)


DENSITIES = {
    "logistic": lambda x: -m.softplus((1 - 2 * OUTCOME) * (x[0] + DESIGN @ x)),
    "groups": lambda x: m.exp(GATHER(x, GROUP) * DESIGN[:, 0]) - m.log1p(GATHER(x, GROUP) ** 2),
    "mixture": lambda x: m.logsumexp(-((DESIGN[:, :1] - x) ** 2), axis=1),
    "large rows": lambda x: m.tanh(x @ WIDE).max(axis=1) * m.sigmoid(x @ WIDE).sum(),
    "cholesky": lambda x: solve_triangular(m.cholesky(covariance(x)), DESIGN[:11, 1]) ** 2,
    "small factors": lambda x: m.cholesky(
        covariance(x)[:5, :5] + np.eye(5) * LONG[:3, :1, None] ** 2
    ),
    "running sum": lambda x: m.sin(m.cumsum(m.concatenate([x[::-1], x[1:] * x[:-1]]))),
    "tiled product": lambda x: (m.cholesky(covariance(x)).T @ m.tril(covariance(-x / 2))) ** 2,
    "full product": lambda x: m.sin(covariance(x)[:9] @ (x[1] * WIDE[:11, 0])),
    "recurrences": lambda x: linear_recurrence(x, damped_recurrence(x**2, 0.5, x[::-1] ** 2)),
    "inner sums": lambda x: m.exp(WIDE * x[:, None]).sum(axis=2),
    "long rows": lambda x: m.softplus(LONG[:, :5] @ x + x[LONG_GROUP]) * LONG[:, 9],
    "long products": lambda x: (LONG @ m.sin(LONG[:50, :5] @ x)) ** 2,
    "long columns": lambda x: m.sigmoid(m.exp(LONG[:, :5] @ x) @ LONG[:, :21]),
    "long table": lambda x: m.softplus((LONG[:, :5] @ x)[:, None] * x - LONG[:, :5]).max(axis=0),
    "special": lambda x: m.gammaln(x + np.arange(20)[:, None]) + m.log_ndtr(x),
}


@pytest.mark.parametrize("width", [1, 2, 4, 8])
@pytest.mark.parametrize("name", DENSITIES)
def test_values_and_gradients_match_numpy_at_any_vector_width(name, width):
    x = placeholder("x", (5,))
    terms = DENSITIES[name](x)
    points = np.random.default_rng(1).normal(size=(11, 5))
    assert_matches_numpy([x], [terms, terms.sum(), *gradient(terms, [x])], [points], width)


EDGES = [0.0, -0.0, 1, -1, 2, 0.5, np.inf, -np.inf, np.nan, 5e-324, 1e-300, 1e300, 709.7, -745.0]
SIZES = np.geomspace(1e-12, 800, 300)


@pytest.mark.parametrize(
    ("ours", "exact"),
    [
        (m.exp, np.exp),
        (m.expm1, np.expm1),
        (m.log, np.log),
        (m.log1p, np.log1p),
        (m.tanh, np.tanh),
        (m.sin, np.sin),
        (m.cos, np.cos),
        (m.sigmoid, lambda x: np.exp(-np.logaddexp(0, -x.astype(np.longdouble)))),
        (m.softplus, lambda x: np.logaddexp(0, x)),
    ],
)
def test_vector_functions_are_accurate_everywhere(ours, exact):
    x, points = placeholder("x"), np.concatenate([EDGES, SIZES, -SIZES])
    with np.errstate(all="ignore"):
        expected = exact(points).astype(float)
    np.testing.assert_allclose(Function([x], [ours(x)])(points)[0], expected, 2e-15, 1e-320)


@pytest.mark.parametrize(
    ("ours", "exact"), [(m.gammaln, special.gammaln), (m.digamma, special.psi)]
)
def test_vector_gamma_functions_match_scipy(ours, exact):
    x, points = placeholder("x"), np.concatenate([EDGES[:9], SIZES, -SIZES, [1e-300, 1e300]])
    np.testing.assert_allclose(Function([x], [ours(x)])(points)[0], exact(points), 1e-14, 1e-14)


@pytest.mark.parametrize(("ours", "exact"), [(m.sin, np.sin), (m.cos, np.cos)])
def test_sines_are_accurate_beside_their_zeros_and_for_huge_angles(ours, exact):
    turns = np.rint(np.geomspace(1, 1e12, 2000))
    x, points = placeholder("x"), np.concatenate([turns * np.pi / 2, -1.1 * turns])
    np.testing.assert_allclose(Function([x], [ours(x)])(points)[0], exact(points), 2e-15)


def test_power_keeps_signs_edges_and_whole_results():
    x, y = placeholder("x"), placeholder("y")
    bases, exponents = (grid.ravel() for grid in np.meshgrid([*EDGES, 3, -3], [*EDGES[:9], 3, 7]))
    (result,) = Function([x, y], [x**y])(bases, exponents)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(result, bases**exponents, rtol=1e-12)
    assert result[(bases == 3) & (exponents == 7)] == 3**7


def test_an_unknown_index_never_reads_outside_its_array():
    x, k = placeholder("x", (4,)), placeholder("k", (), INT)
    indices = np.array([0, 3, -1, -4, 4, -5, 2**62, -(2**63)])
    outputs = [x[k], *gradient(x[k], [x]), m.take(np.arange(4.0), k)]
    assert_matches_numpy([x, k], outputs, [np.arange(32.0).reshape(8, 4), indices])


def test_nested_loops_swap_values_and_draw_fresh_noise():
    x, key = placeholder("x", (3,)), placeholder("key", (), INT)
    noise = Noise(key)

    def outer(i, pair):
        own = noise.fork(i)
        (total,) = loop(i, [pair[0]], lambda j, t: [t[0][::-1] + own.fork(j).standard_normal(3)])
        return [pair[1], total]

    arguments = [np.arange(15.0).reshape(5, 3), np.arange(5)]
    assert_matches_numpy([x, key], loop(4, [x, 2 * x], outer), arguments)


class Doubler(Callback):
    shape = (2,)

    def __init__(self):
        self.batches = []

    def __call__(self, rows):
        self.batches.append(len(rows))
        if rows.max() > 100:
            raise OverflowError("too large")
        return 2 * rows


def test_python_is_called_once_for_the_chains_that_need_it():
    x, doubler = placeholder("x", (2,)), Doubler()
    points = np.arange(42.0).reshape(21, 2)
    (result,) = Function([x], [call(doubler, x + 1, needed=x[0] > 9) + 1])(points)
    np.testing.assert_array_equal(result, np.where(points[:, :1] > 9, 2 * points + 3, 1))
    assert doubler.batches == [16]


def test_an_exception_leaves_the_last_whole_pass():
    x, passes = placeholder("x", (2,)), placeholder("passes", (), INT)
    entry = Entry({passes: passes + 1, x: call(Doubler(), x)}, [x])
    machine, record = Machine(Program([x], [passes], [entry], 2), 2), np.zeros((2, 20, 2))
    machine[x] = np.ones((2, 2))
    with pytest.raises(OverflowError, match="too large"):
        machine.run(0, range(20), [record])
    assert machine.finished_row == machine[passes] == 7
    np.testing.assert_array_equal(machine[x], 128)
    np.testing.assert_array_equal(record[0, :7, 0], 2.0 ** np.arange(7))


def test_other_data_of_the_same_shape_reuses_the_code():
    x = placeholder("x", (5,))
    first, second = (Function([x], [(scale * DESIGN) @ x + scale]) for scale in (1.5, 2.5))
    assert first.program.code is second.program.code
    np.testing.assert_allclose(second(np.ones((1, 5)))[0][0], 2.5 * DESIGN.sum(axis=1) + 2.5)


@pytest.mark.parametrize("width", [1, 4])
@pytest.mark.parametrize("in_python", [False, True])
def test_each_chain_leaves_a_while_loop_by_itself(width, in_python):
    x, doubler = placeholder("x", (2,)), Doubler()

    def double(index, values):
        going, y, _ = values
        y = call(doubler, y, needed=going) if in_python else 2 * y
        return [y[0] < 50, y, index + 1]

    _, y, passes = loop_while(5, [x[0] < 50, x, 0], double)
    starts, expected = np.array([60.0, 30, 1, 7, 99, 20]), np.array([0, 1, 5, 3, 0, 2])
    ends, counts = Function([x], [y, passes], width)(np.c_[starts, starts])
    np.testing.assert_array_equal(counts, expected)
    np.testing.assert_array_equal(ends[:, 1], starts * 2**expected)
    assert doubler.batches == ([4, 3, 2, 1, 1] if in_python else [])
    assert [evaluate([passes], {x: [each, each]})[0] for each in starts] == list(expected)
