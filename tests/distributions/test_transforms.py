"""Transforms invert, land in their set, and know their Jacobians."""

import numpy as np
import pytest
from distributions.cases import assert_gradients
from numpy.testing import assert_allclose

from ppmh import math as m
from ppmh.distributions import transforms as t
from ppmh.graph import as_node, placeholder

INF = np.inf
TRANSFORMS = {
    "log": (t.log, (3,)),
    "logodds": (t.logodds, (3,)),
    "upper": (t.Interval(None, 2), (3,)),
    "infinite": (t.Interval(-INF, INF), (3,)),
    "partly infinite": (t.Interval([-INF, 1, -INF, -2], [INF, INF, 3, 5]), (2, 4)),
    "ordered": (t.ordered, (2, 3)),
    "ordered interval": (t.Chain([t.Interval(2, 6), t.ordered]), (3,)),
    "positive, descending": (t.Ordered(True, ascending=False), (2, 3)),
    "ordered zero sum": (t.ZeroSumTransform().narrowed(t.ordered), (2, 3)),
    "ordered, bounds by element": (
        t.Interval([-INF, 1, -INF, -2], [INF, 9, 3, INF]).narrowed(t.ordered),
        (2, 4),
    ),
    "circular": (t.circular, (3,)),
    "simplex": (t.simplex, (3,)),
    "zero sum": (t.ZeroSumTransform((-2, -1)), (2, 3)),
    "cholesky": (t.CholeskyCovPacked(3), (2, 6)),
}


@pytest.mark.parametrize(("transform", "shape"), TRANSFORMS.values(), ids=TRANSFORMS)
def test_round_trip_and_jacobian(transform, shape):
    point, free = np.random.default_rng(1).normal(size=shape), placeholder("free", shape)
    value = transform.backward(free)
    assert transform.restriction(value).eval({free: point}).all()
    assert_allclose(transform.forward(as_node(value.eval({free: point}))).eval(), point)

    steps = 1e-6 * np.eye(point.size).reshape(-1, *shape)
    change = [value.eval({free: point + h}) - value.eval({free: point - h}) for h in steps]
    jacobian = np.reshape(change, (point.size, -1)) / 2e-6
    if transform is t.simplex:  # its density is over all but the last probability
        jacobian = jacobian[:, :-1]
    volume = 0.5 * np.linalg.slogdet(jacobian @ jacobian.T)[1]
    assert_allclose(transform.log_jacobian(free).sum().eval({free: point}), volume, atol=1e-7)

    def total(free):
        return m.sin(transform.backward(free)).sum() + transform.log_jacobian(free).sum()

    assert_gradients(total, {"free": point})
    assert_gradients(total, {"free": 0 * point})


def test_unknown_bounds_may_be_stacked_with_infinities():
    bound = placeholder("bound")
    transform = t.Interval(m.stack([bound, -INF]), m.stack([INF, bound]))
    assert_allclose(transform.backward(as_node([0.0, 0.0])).eval({bound: 3}), [4, 2])


def test_angles_wrap():
    assert_allclose(
        t.circular.backward(as_node([4.0, -10.0])).eval(), [4 - 2 * np.pi, 4 * np.pi - 10]
    )


def test_values_that_cannot_be_reached_have_no_coordinates():
    for transform, value in [
        (t.log, [-1.0]),
        (t.simplex, [0, 1.0]),
        (t.CholeskyCovPacked(2), [1, 1, -1.0]),
    ]:
        assert not np.isfinite(transform.forward(as_node(value)).eval()).all()
