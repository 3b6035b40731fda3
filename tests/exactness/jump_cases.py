"""Jumps between modes. The components fit badly on purpose: that must cost no exactness."""

import numpy as np
from exactness.default_cases import hierarchy
from exactness.targets import Case, bell, by_rejection, case
from scipy import special

import ppmh as pm
from ppmh.graph import as_node
from ppmh.proposals.elementwise.summed_out import SummedOut
from ppmh.proposals.jumps.mode_jump import ModeJump
from ppmh.proposals.jumps.modes import Modes


def rough_modes(size, periodic=False, dense=True):
    rng = np.random.default_rng(0)
    factors = np.tril(0.3 * rng.normal(size=(3, size, size)), -1)
    scales = np.array([[0.5], [1.0], [0.8]]) * np.ones(size)
    factors = factors + scales[:, None] * np.eye(size) if dense else scales
    centres, weights = 0.8 * rng.normal(size=(3, size)), np.array([0.6, 0.3, 0.1])
    return Modes(centres, factors, weights, np.arange(3), np.broadcast_to(periodic, size))


def two_signs(fit, **options):
    a, b = pm.Uniform("a", -2, 3), pm.HalfNormal("b", 1)
    pm.Potential("fit", fit(lambda a, b: -2 * (a * a * b - 1) ** 2, a, b))

    def prior(rng, n):
        return {"a": rng.uniform(-2, 3, n), "b": abs(rng.normal(size=n))}

    exact = by_rejection(prior, lambda a, b: np.exp(-2 * (a * a * b - 1) ** 2))
    return Case(exact, **{"modes": rough_modes(2)} | options)


@case
def jumps_between_bounded_modes():
    return two_signs(lambda function, *inputs: function(*inputs))


@case
def jumps_with_diagonal_factors_behind_a_black_box():
    return two_signs(pm.BlackBox, modes=rough_modes(2, dense=False), chains=5000)


@case
def jumps_under_recentring():
    case = hierarchy(centred=True)
    case.modes = rough_modes(6)
    return case


@case
def jumps_with_labels():
    x = pm.Normal("x", 0, 1.5)
    z = pm.Bernoulli("z", logit_p=x, shape=3)
    pm.Normal("y", x * z, 1, observed=[1.0, 0.0, -1.0])

    def prior(rng, n):
        x = rng.normal(0, 1.5, n)
        return {"x": x, "z": 1 * (rng.random((n, 3)) < special.expit(x)[:, None])}

    exact = by_rejection(prior, lambda x, z: bell(x[:, None] * z - [1, 0, -1]))
    return Case(exact, modes=rough_modes(1))


@case
def jumps_of_an_angle():
    angle, x = pm.VonMises("angle", 2.5, 0.5), pm.Normal("x")
    pm.Normal("y", x + 2 * pm.math.cos(2 * angle), 1, observed=1.0)

    def prior(rng, n):
        return {"angle": rng.vonmises(2.5, 0.5, n), "x": rng.normal(size=n)}

    exact = by_rejection(prior, lambda angle, x: bell((x + 2 * np.cos(2 * angle) - 1)[:, None]))
    return Case(exact, modes=rough_modes(2, periodic=np.array([True, False])))


def drop_the_mixtures_ratio(monkeypatch):
    weigh = ModeJump._weigh
    monkeypatch.setattr(ModeJump, "_weigh", lambda *x: [as_node(0.0), *weigh(*x)[1:]])


def drop_the_change_of_volume(monkeypatch):
    monkeypatch.setattr(ModeJump, "_log_volume", lambda *_: as_node(0.0))


def take_the_likeliest_labels(monkeypatch):
    weigh = SummedOut.weigh
    monkeypatch.setattr(SummedOut, "weigh", lambda self, at, noise=None: weigh(self, at))
