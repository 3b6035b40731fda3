"""A digest follows every value that went into a graph, and nothing else."""

import numpy as np

import ppmh as pm
from ppmh.graph import Callback, call, calls_in, loop, placeholder
from ppmh.graph.digest import digest


def _digest(data=(1.0, np.nan), factor=2.0, shift=1, name="x", function=np.exp, extra="a"):
    with pm.Model():
        x, given = pm.Normal(name, shape=2), pm.Data("given", np.array(data))
        mu = pm.Deterministic("mu", np.roll(given, shift) * function(x))
        (twice,) = loop(2, [placeholder("start")], lambda _, v: [v[0] * factor])
    return digest([mu, twice], {"labels": np.array([extra])})


def test_equal_graphs_have_one_digest_and_any_change_shows():
    assert _digest() == _digest() == _digest(data=(1.0, -np.nan))
    changes = [
        {},
        {"data": (np.nextafter(1, 2), np.nan)},
        {"data": (np.nan, 1.0)},
        {"factor": np.nextafter(2, 3)},
        {"shift": 0},
        {"name": "z"},
        {"function": np.sin},
        {"extra": "b"},
    ]
    assert len({_digest(**change) for change in changes}) == len(changes)


def test_calls_are_found_inside_loops():
    first = call(Callback(), placeholder("x"))
    (last,) = loop(3, [first], lambda _, values: [call(Callback(), values[0])])
    assert len(found := calls_in([last, first])) == 2 and found[0] is first
