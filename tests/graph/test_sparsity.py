"""Dependence patterns against brute-force perturbation, and their colourings."""

import numpy as np
import pytest
from hypothesis import given, settings
from random_graphs import graphs

from ppmh import math as m
from ppmh.graph import BOOL, INT, Callback, call, evaluate, placeholder
from ppmh.graph.sparsity import colouring, dependence

rng = np.random.default_rng(0)


def perturbed(outputs, variable, point, shifts):
    """Return, for each output, which elements were seen to change with which of the variable."""
    before = evaluate(outputs, point)
    seen = [np.zeros((node.size, variable.size), bool) for node in outputs]
    for element in range(variable.size):
        for shift in shifts:
            value = np.array(point[variable])
            old = value.flat[element]
            value.flat[element] = not old if variable.dtype == BOOL else old + shift
            after = evaluate(outputs, point | {variable: value})
            for found, one, two in zip(seen, before, after, strict=True):
                found[:, element] |= np.ravel((one != two) & (one == one) & (two == two))
    return seen


def assert_proper(patterns, colours):
    for pattern in patterns:
        for row in pattern.toarray():
            assert len(set(colours[row])) == row.sum()


@settings(max_examples=200, derandomize=True, deadline=None)
@given(graphs(lengths=(0, 1, 2, 2, 3, 3)))
def test_no_dependence_is_missed(graph):
    point = dict(zip(graph.inputs, graph.values(), strict=True))
    for variable in graph.inputs[:3]:
        patterns = dependence(graph.outputs, variable)
        seen = perturbed(graph.outputs, variable, point, [-1])
        for pattern, found in zip(patterns, seen, strict=True):
            assert pattern is None or not np.any(found & ~pattern.toarray())
        known = [pattern for pattern in patterns if pattern is not None]
        assert_proper(known, colouring(known, variable.size))


z, mu = placeholder("z", (12,), INT), placeholder("mu", (3,))
grid, transition = z.reshape(3, 4), rng.random((3, 3))
parents, shuffled = np.arange(11) // 2, rng.permutation(12)
banded = np.eye(12) + 2 * np.eye(12, k=1)
matrices = (1.0 + z.reshape(6, 2)[:, None, :]) * np.eye(2)

EXACT = {
    "mixture": ([m.square(rng.random(12) - mu[z])], 1),
    "categorical": ([(mu * rng.random((12, 3)))[np.arange(12), z]], 1),
    "repeated readings": ([z[rng.integers(0, 12, 40)] * mu[0]], 1),
    "joined": ([m.concatenate([grid, np.ones((3, 1)), 2 * grid], axis=1).T], 1),
    "masked": ([m.where(np.arange(12) < 5, z, z[::-1])], 1),
    "markov chain": ([m.as_node(transition)[z[:-1], z[1:]]], 2),
    "chain by rows": ([m.as_node(transition)[z[:-1]][np.arange(11), z[1:]]], 2),
    "grid": ([grid[1:] - grid[:-1], grid[:, 1:] - grid[:, :-1]], 2),
    "shuffled tree": ([z[shuffled[1:]] - z[shuffled[parents]]], 2),
    "sparse matrix": ([banded @ z, z @ banded], 2),
    "sparse product": ([(banded * z).sum(axis=1)], 2),
    "row sums": ([grid.sum(axis=1)], 4),
    "group totals": ([m.scatter_add(z, [np.arange(12) % 4], (5,))], 3),
    "stacked matrices": ([m.logdet(matrices)], 2),
    "counts": ([m.scatter_add(1, [z], (3,))], 12),
    "total": ([z.sum() + mu], 12),
    "unrelated": ([mu], 1),
}


@pytest.mark.parametrize("name", EXACT)
def test_usual_structures_are_found_exactly(name):
    outputs, count = EXACT[name]
    patterns = dependence(outputs, z)
    point = {z: np.zeros(12, int), mu: np.array([1.0, 2.5, 4.0])}
    for pattern, found in zip(patterns, perturbed(outputs, z, point, [1, 2]), strict=True):
        np.testing.assert_array_equal(pattern.toarray(), found)
    colours = colouring(patterns, 12)
    assert set(colours) == set(range(count))
    assert_proper(patterns, colours)


def test_large_patterns_stay_sparse_or_give_up():
    long = placeholder("long", (50_000,), INT)
    chain, dense, running = dependence(
        [long[1:] * long[:-1], long - long.sum(), long.cumsum()], long
    )
    assert chain.nnz == 2 * 49_999
    assert dense is None
    assert running is None
    assert colouring([chain], long.size).max() == 1
    np.testing.assert_array_equal(colouring([chain, dense], long.size), np.arange(long.size))


def test_black_boxes_are_dense():
    assert dependence([call(Callback(), z) + mu], z) == [None]
