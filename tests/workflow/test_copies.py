"""A pickled or deep-copied model is the same model."""

import copy
import pickle

import pytest
from monte_carlo import assert_moments
from numpy.testing import assert_array_equal

import ppmh as pm

pytestmark = pytest.mark.parametrize(
    "copied", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))], ids=["copy", "pickle"]
)


def noise(_, rng):
    return rng.normal()


def test_noisy_boxes_keep_streams_of_their_own(copied):
    with pm.Model() as model:
        pm.Deterministic("first", pm.BlackBox(noise, pm.Gamma("x", 3, 1), rng=True))
    with copied(model) as other:
        assert_array_equal(*(pm.draw(m["first"], 5, random_seed=1) for m in (model, other)))
        pm.Deterministic("second", pm.BlackBox(noise, other["x"], rng=True))
        draws = pm.sample(random_seed=1, cores=1).posterior
    assert_moments(draws["x"], 3, 3)
    assert_moments(draws["first"] - draws["second"], 0, 2)


def test_a_long_sum_does_not_overflow_the_stack(copied):
    with pm.Model() as model:
        x = pm.Normal("x")
        total = sum(x * (i / 1e6) for i in range(2000))
        pm.Normal("y", total, observed=1)
        pm.Potential("p", sum([x] * 2000))
    assert copied(model).point_logps({"x": 0.3}) == model.point_logps({"x": 0.3})
