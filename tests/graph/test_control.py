"""Loops, callbacks and substitution."""

import numpy as np
import pytest

from ppmh import math as m
from ppmh.graph import (
    INT,
    Callback,
    as_node,
    call,
    evaluate,
    gradient,
    inputs_of,
    loop,
    placeholder,
    substitute,
)

x, n = placeholder("x"), placeholder("n", (), INT)


@pytest.mark.parametrize("count", [0, 1, 2, 7])
@pytest.mark.parametrize("known", [True, False])
def test_carried_values_change_together(count, known):
    def step(index, values):
        first, second, still = values
        return [second, first + second * x + index * still, still]

    expected, rate = [0.0, 1.0, 3], 0.5
    for index in range(count):
        expected = [expected[1], expected[0] + expected[1] * rate + index * 3, 3]
    results = loop(count if known else n, [0.0, 1.0, 3], step)
    assert evaluate(results, {x: rate, n: count}) == expected


def triangle(scale):
    def outer(i, values):
        return loop(i, values, lambda j, inner: [inner[0] + m.exp(scale) * (i * j)])

    return loop(n, [np.zeros(2)], outer)[0]


def test_nested_loops_see_outer_indices():
    expected = sum(i * j for i in range(5) for j in range(i))
    np.testing.assert_allclose(triangle(x).eval({x: 0.0, n: 5}), [expected] * 2)
    assert set(inputs_of([triangle(x)])) == {x, n}


@pytest.mark.parametrize("replacement", [as_node(0.5), 2 * placeholder("y"), x + 1, 1.0 * n])
def test_substitution_reaches_inside_loops(replacement):
    (replaced,) = substitute([triangle(x)], {x: replacement})
    point = {x: 0.1, n: 4} | {y: 0.3 for y in inputs_of([replacement]) if y.name == "y"}
    np.testing.assert_allclose(replaced.eval(point), triangle(replacement).eval(point))
    assert set(inputs_of([replaced])) == {n, *inputs_of([replacement])}


def test_substitution_is_simultaneous_and_resizes():
    y, data = placeholder("y"), placeholder("data", (1,), resizable=True)
    assert substitute([x - y], {x: y, y: x})[0] is y - x
    (resized,) = substitute([(data * x).mean() + m.ones_like(data)], {data: as_node([1.0, 2, 6])})
    np.testing.assert_allclose(resized.eval({x: 2}), [7, 7, 7])


class Recorder(Callback):
    shape = (2,)

    def __init__(self):
        self.calls = []

    def __call__(self, rows):
        self.calls.append(rows)
        return rows[:, None] * [1, 2]


def test_callbacks_run_once_and_only_when_needed():
    recorder = Recorder()
    result = call(recorder, x, needed=x > 0)
    np.testing.assert_array_equal((result + result).eval({x: 3}), [6, 12])
    np.testing.assert_array_equal(result.eval({x: -3}), [0, 0])
    assert not call(recorder, 1.0).is_constant
    assert [rows.tolist() for rows in recorder.calls] == [[3.0]]


def test_a_sum_of_ten_thousand_terms():
    total = sum(k * x for k in range(10_000))
    (doubled,) = substitute([total], {x: 2 * x})
    assert evaluate([doubled, *gradient(total, [x])], {x: 1.0}) == [99_990_000, 49_995_000]
