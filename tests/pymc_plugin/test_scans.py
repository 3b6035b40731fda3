"""PyTensor's scans, translated, against PyMC's own density and gradient."""

import numpy as np
import pytest

pm = pytest.importorskip("pymc")

import pytensor  # noqa: E402
import pytensor.tensor as pt  # noqa: E402
from pytensor.scan.utils import until  # noqa: E402

import ppmh  # noqa: E402
from ppmh.graph.control import all_nodes  # noqa: E402
from ppmh.graph.scans import SCAN  # noqa: E402
from ppmh.pymc.translation import Route, translated  # noqa: E402

Y = np.array([0.3, -1.2, 0.8, 2.0, -0.4, 0.9])


def scan(*arguments, **options):
    return pytensor.scan(*arguments, return_updates=False, **options)


def states_and_outputs(a):
    def step(y, level, count, a):
        return a[0] * level + y, count + 1, (level * a).sum() / count

    levels, _, fits = scan(step, [pt.as_tensor(Y)], [a * 2, pt.ones((), "int64"), None], [a])
    return levels[-1].sum() + fits.sum()


def taps(a):
    def step(before, y, third, first, a):
        return a[0] * third + a[1] * first + y * before

    series = {"input": pt.as_tensor(Y), "taps": [-1, 0]}
    return (scan(step, [series], [{"initial": a, "taps": [-3, -1]}], [a]) * Y[1:]).sum()


def backwards_and_short(a):
    path = scan(
        lambda y, s, a: pt.tanh(s * y + a[1]), [Y * a[2]], [a[0]], [a], n_steps=4, go_backwards=True
    )
    return (path * Y[:4]).sum()


def nested(a):
    def step(y, s, a):
        return scan(lambda x, inner: inner * x + y, [a], [s])[-1]

    return scan(step, [pt.as_tensor(Y)], [pt.zeros(())], [a]).sum()


def lookups(a):
    def step(k, s, a):
        return pt.set_subtensor(s[0], s[1] * a[k]) + 0.1

    return scan(step, [pt.as_tensor([2, 0, 1])], [pt.ones(2)], [a]).sum()


def garch(a):
    return pm.logp(pm.GARCH11.dist(a[0], a[1], a[2], 1.5, shape=6), Y)


@pytest.mark.parametrize(
    "build", [states_and_outputs, taps, backwards_and_short, nested, lookups, garch]
)
def test_scans_are_compiled(build):
    with pm.Model() as model:
        a = pm.Normal("a", 5, 0.1, shape=3)
        fit = pm.Potential("fit", build(a / 10))
    translation, at = translated(model), np.array([3.0, 6.0, 4.0])
    native = translation.model
    assert translation.routes["fit"] is Route.FORMULA and not translation.fallbacks()
    assert any(node.op is SCAN for node in all_nodes([native["fit"]]))
    expected = pytensor.function([a], fit, mode="FAST_COMPILE")(at)
    assert native["fit"].eval({native["a"]: at}) == pytest.approx(expected)


@pytest.mark.parametrize(
    "step", [lambda s, a: (s * a, until(s > 1e9)), lambda s, a: pt.jv(0, s * a)]
)
def test_other_scans_are_left_to_pytensor(step):
    with pm.Model() as model:
        pm.Potential("fit", scan(step, None, [pt.ones(())], [pm.Normal("a")], n_steps=3)[-1])
    with pytest.warns(ppmh.pymc.FallbackWarning, match="Scan"):
        translated(model)
