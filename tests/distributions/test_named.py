"""What families ask of the open model."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import ppmh.distributions as d
from ppmh.distributions.base import OPEN_MODEL
from ppmh.graph import inputs_of, placeholder


class Recorder(dict):
    def add_variable(self, name, make, **options):
        self[name] = make()
        return placeholder(name, self[name].shape, self[name].dtype, resizable=True)

    def matched(self, family, name, args, kwargs):
        return args, kwargs

    def add_deterministic(self, name, node, automatic):
        self[name] = node
        return node

    def dim_lengths(self, dims):
        return tuple({"group": 3, "time": 5}.get(dim) for dim in dims)


@pytest.fixture
def model():
    token = OPEN_MODEL.set(Recorder())
    yield OPEN_MODEL.get()
    OPEN_MODEL.reset(token)


def test_lengths_come_from_dims_or_data(model):
    start = d.Normal.dist()
    assert d.ZeroSumNormal("a", n_zerosum_axes=2, dims=("group", "time")).shape == (3, 5)
    assert d.GaussianRandomWalk("b", init_dist=start, dims=("time",)).shape == (5,)
    assert d.AR("c", [0.5, 0.1], init_dist=start, observed=[1.0, 2, 3, 4]).shape == (4,)
    with pytest.raises(ValueError, match="needs a length"):
        d.ZeroSumNormal("e", dims=("unknown",))


def test_lkj_returns_the_factor_correlations_and_scales(model):
    chol, corr, stds = d.LKJCholeskyCov("c", n=2, eta=2, sd_dist=d.Exponential.dist(1, shape=2))
    point = {inputs_of([chol])[0]: [2.0, 3, 4]}
    assert_allclose(chol.eval(point), [[2, 0], [3, 4]])
    assert_allclose(corr.eval(point), [[1, 0.6], [0.6, 1]])
    assert_allclose(stds.eval(point), [2, 5])
    assert list(model) == ["c", "c_corr", "c_stds"]


def test_ordinal_families_record_their_probabilities(model):
    d.OrderedLogistic("y", [0.0, 1.0], [-1, 2], observed=[0, 2])
    d.OrderedLogistic("z", 0.0, [-1, 2], compute_p=False)
    below = special.expit(np.array([-np.inf, -1, 2, np.inf]) - [[0], [1]])
    assert_allclose(model["y_probs"].eval(), np.diff(below))
    assert list(model) == ["y", "y_probs", "z"]
