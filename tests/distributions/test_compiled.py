"""Machine code gives the same densities, gradients and draws as NumPy."""

import numpy as np
import pytest
from distributions.cases import CASES
from numpy.testing import assert_allclose

import ppmh.distributions as d
from ppmh.compiler import Function
from ppmh.graph import INT, Noise, gradient, placeholder


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_compiled_agrees_with_numpy(case):
    given = {placeholder(k, np.shape(v)): v for k, v in case.given.items() if type(v) is not int}
    dist, key = case.make(**{node.name: node for node in given}), placeholder("key", (), INT)
    logp = dist.logp(d.draw(case.make(), 5, random_seed=1))
    outputs = [logp, *gradient(logp, list(given)), dist.sample(Noise(key))]
    given[key] = 5
    compiled = Function(list(given), outputs, width=2)(*([value] for value in given.values()))
    for node, rows in zip(outputs, compiled, strict=True):
        assert_allclose(rows[0], node.eval(given), rtol=1e-7, atol=1e-9)
