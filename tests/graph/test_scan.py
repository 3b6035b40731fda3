"""Scans against the same steps unrolled in Python, and their gradients against differences."""

from collections import namedtuple

import numpy as np
import pytest

import ppmh as pm
from ppmh import math as m
from ppmh.compiler import Function
from ppmh.graph import INT, as_node, evaluate, gradient, loop, placeholder, scan, toposort
from ppmh.graph.digest import digest
from ppmh.graph.sparsity import colouring, dependence
from ppmh.graph.traverse import cost

Y = np.array([0.3, -1.2, 0.8, 2.0, -0.4])
GAPS = np.array([0.3, np.nan, 0.8, 2.0, np.nan])


def unrolled(step, start, series=None, length=None):
    def each(function, tree):
        return tuple(map(function, tree)) if isinstance(tree, tuple) else function(tree)

    state, outputs = each(as_node, start), []
    for t in range(length or len(series[0] if isinstance(series, tuple) else series)):
        state, output = step(state, None if series is None else each(lambda x, t=t: x[t], series))
        outputs.append(output)
    return state, m.stack(outputs)


def smoothing(run, a):
    last, path = run(lambda s, y: (a[0] * s + m.exp(a[1] * y), s), a[2], Y)
    return last + (path * Y).sum()


def filtering(run, a):
    advance = np.array([[1.0, 1.0], [0.0, 1.0]])

    def step(state, y):
        mean, cov = state
        variance = cov[0, 0] + a[2] ** 2
        gain = cov[:, 0] / variance
        fit = pm.logp(pm.Normal.dist(mean[0], m.sqrt(variance)), y)
        mean, cov = mean + gain * (y - mean[0]), cov - gain[:, None] * gain * variance
        return (advance @ mean, advance @ cov @ advance.T + np.eye(2) * a[:2] ** 2), fit

    return run(step, (np.zeros(2), np.eye(2)), Y)[1].sum()


def counted_lookups(run, a):
    def step(state, y):
        k, total = state
        return (k + 1 + (y > 1), total * 0.5 + a[k % 3] * y), a[:, None][k % 2, [0, 0]] * total

    return run(step, (0, 0.0), Y)[1].sum()


def nested(run, a):
    def step(state, row):
        last, inner = run(lambda s, x: (m.tanh(s * a[0] + x * state), s), state, row)
        return last + a[1], inner

    last, rows = run(step, a[2], Y[:, None] * a)
    return last + (rows**2).sum()


def without_series(run, a):
    return run(lambda s, _: (s[::-1] * m.cos(s), s.sum()), a, length=4)[1].prod()


def skipping_gaps(run, a):
    def step(s, y):
        return m.where(m.isnan(y), s, s * m.exp(y * a[0]) + m.sqrt(a[1] * y)), s

    return run(step, a[2], GAPS)[1].sum()


def gap_in_an_unused_state(run, a):
    return run(lambda s, y: (s * y * a[0], s), a[1], np.append(Y, np.nan))[1].sum()


def unused_state_without_a_slope(run, a):
    return run(lambda s, y: ((s[0] * a[0] + y, m.sqrt(s[0] * 0)), s[0]), (a[1], 0.0), Y)[1].sum()


def matrices(run, a):
    def step(cov, y):
        factor = m.cholesky(cov)
        return 0.5 * cov + a[:, None] * a * y**2, m.solve_triangular(factor, a, lower=True)

    return run(step, np.eye(3), Y)[1].sum()


def wide(run, a):
    grid = np.linspace(0, 1, 203)
    step = lambda s, x: (m.softplus(s[::-1] * a[0] - x), s.mean())  # noqa: E731
    return run(step, a[1] * grid, Y[:, None] * grid * a[2])[1].sum()


def long_step(run, a):
    def step(s, y):
        for k in range(320):
            s = s * (1 - a[0] / (k + 50)) + y / 100
        return s, s

    return run(step, a[1], Y[:2])[1].sum()


def curvature(run, a):
    return (gradient(smoothing(run, a), [a])[0] ** 2).sum()


CASES = [
    smoothing, filtering, counted_lookups, nested, without_series, skipping_gaps,
    gap_in_an_unused_state, unused_state_without_a_slope, matrices, wide, long_step, curvature,
]  # fmt: skip


@pytest.mark.parametrize("build", CASES)
def test_values_and_gradients(build):
    a, points = placeholder("a", (3,)), np.random.default_rng(1).uniform(0.3, 0.9, (3, 3))
    value, plain = build(scan, a), build(unrolled, a)
    outputs = [value, *gradient(value, [a])]
    values, slopes = Function([a], outputs)(points)
    np.testing.assert_allclose(values, [plain.eval({a: x}) for x in points], 1e-10)
    at = points[0]
    differences = [(plain.eval({a: at + h}) - plain.eval({a: at - h})) for h in 1e-6 * np.eye(3)]
    np.testing.assert_allclose(slopes[0], np.divide(differences, 2e-6), 1e-6, 1e-7)
    for compiled, expected in zip((values, slopes), evaluate(outputs, {a: points[2]}), strict=True):
        np.testing.assert_allclose(compiled[2], expected, 1e-10)


def test_a_step_may_hold_a_loop():
    a = placeholder("a")
    doubled = lambda s, n: (loop(n, [s], lambda _, x: [2 * x[0]])[0], s)  # noqa: E731
    last, path = Function([a], scan(doubled, a, [1, 0, 3]))(np.arange(11.0))
    np.testing.assert_array_equal(last, 16 * np.arange(11))
    np.testing.assert_array_equal(path[1], [1, 2, 2])


def test_tuples_keep_their_arrangement():
    Pair = namedtuple("Pair", "low high")

    def step(state, x):
        return Pair(state.high, state.low + state.high), (state.low * x[0], (x[1], None))

    last, (scaled, (flags, nothing)) = scan(step, Pair(0, 1), ([1.0, 1, 1, 0.5], np.eye(4) > 0))
    assert (last.low.eval(), last.high.eval(), last.high.dtype, nothing) == (3, 5, INT, None)
    np.testing.assert_array_equal(scaled.eval(), [0, 1, 1, 1])
    np.testing.assert_array_equal(flags.eval(), np.eye(4) > 0, strict=True)


def test_no_steps_leave_the_start():
    a = placeholder("a", (2,))
    last, path = scan(lambda s, x: (s + x, s), a, [])
    assert last is a and path.shape == (0, 2)


def test_the_graph_stays_as_large_and_its_cost_grows_with_the_length():
    def slope(length):
        table = placeholder("table", (length,))
        step = lambda s, _: ((s[0] + 1, s[1] * table[s[0]]), s[1])  # noqa: E731
        return gradient(scan(step, (0, 1.0), length=length)[1].sum(), [table])[0]

    short, long = slope(100), slope(100_000)
    assert len(toposort([short])) == len(toposort([long]))
    assert 900 < cost(long) / cost(short) < 1100


def test_equal_scans_are_one_node_and_others_have_another_digest():
    a = placeholder("a")

    def path(weight=0.5, length=3, first=False):
        return scan(lambda s, _: (s * weight + a, s if first else s + a), a, length=length)[1]

    assert path() is path()
    assert len({digest([x]) for x in (path(), path(0.6), path(length=4), path(first=True))}) == 4


def test_subjects_that_never_meet_share_a_colour():
    z = placeholder("z", (6, 4), INT)
    apart = scan(lambda s, x: (0.5 * s + x, s + x), np.zeros(4), z)[1]
    passed_on = scan(lambda s, x: (m.concatenate([x[:1], s[:-1]]), s[-1]), np.zeros(4), z)[1]
    own, relayed = dependence([apart, passed_on], z)
    assert colouring([own], z.size).max() == 5
    assert set(relayed[[5]].indices) == set(range(0, 24, 4))


@pytest.mark.parametrize(
    ("step", "start", "options", "error", "words"),
    [
        (lambda s, x: (s + np.ones(2), s), 0.0, {}, ValueError, r"shape \(\).*shape \(2,\)"),
        (lambda s, x: (s.sum(), s), np.ones(2), {}, ValueError, r"shape \(2,\).*shape \(\)"),
        (lambda s, x: (s + x, s), 0, {}, TypeError, "starts as integer.*as real.*0.0"),
        (lambda s, x: (s[0], x), (0.0, 1.0), {}, ValueError, "tuple of 2.*one array"),
        (lambda s, x: s + x, 0.0, {}, TypeError, r"pair \(state, output\)"),
        (lambda s, x: (s if x > 0 else -s, s), 0.0, {}, TypeError, "`if`.*switch"),
        (lambda s, x: (s, s), 0.0, {"series": (Y, Y[1:])}, ValueError, "length 5, 4"),
        (lambda s, x: (s, s), 0.0, {"length": 3}, ValueError, "3 steps.*length 5"),
        (lambda s, x: (s, s), 0.0, {"series": (1.0, 2.0)}, ValueError, "is a scalar"),
        (lambda s, x: (s, s), 0.0, {"series": None}, TypeError, "or a `length`"),
        (lambda s, x: (s, s), 0.0, {"series": None, "length": -1}, ValueError, "0 or more"),
        (lambda s, x: (s, s), 0.0, {"series": None, "length": 2.5}, ValueError, "an integer"),
        (lambda s, x: (s + pm.Normal("e"), s), 0.0, {}, ValueError, "declares 'e'"),
        (lambda s, x: (pm.BlackBox(np.sin, s), s), 0.0, {}, TypeError, "black box `sin`"),
    ],
)
def test_bad_input_names_its_cause(step, start, options, error, words):
    with pm.Model() as model, pytest.raises(error, match=words):
        pm.scan(step, start, **{"series": Y} | options)
    assert not model.named_vars
