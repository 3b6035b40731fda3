"""Each discrete kernel's transition matrix leaves its target unchanged, to rounding."""

import numpy as np
import pytest
from exactness.discrete_cases import CASES, check_matrix
from exactness.enumeration import transition_matrix

import ppmh as pm


@pytest.mark.parametrize("name", CASES)
def test_the_target_is_unchanged(name):
    check_matrix(CASES[name])


def test_the_enumeration_gives_a_matrix_worked_by_hand():
    with pm.Model() as model:
        step = pm.MetropolisHastings([pm.Bernoulli("k", 0.2)], pm.Bernoulli.dist(0.6))
    up = 0.6 * (0.2 * 0.4) / (0.8 * 0.6)
    matrix = transition_matrix(model, step, [(0,), (1,)], cells=2)
    np.testing.assert_allclose(matrix, [[1 - up, up], [0.4, 0.6]])
