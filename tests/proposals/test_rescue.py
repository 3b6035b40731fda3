"""Warm-up rescues a chain from a worthless place, and from no other."""

import numpy as np
import pytest
from monte_carlo import assert_mean, assert_moments

import ppmh as pm
from ppmh.proposals import AdaptiveWalk, Hamiltonian


def fit(starts, seed, draws=20, **options):
    options |= {"initvals": [{"x": x} for x in starts], "compute_convergence_checks": False}
    return pm.sample(draws, random_seed=seed, quiet=True, **options).posterior["x"].values


def two_modes(weight=0.5, widths=(1, 1)):
    modes = pm.NormalMixture.dist([weight, 1 - weight], [-30, 30], widths)
    pm.Potential("modes", pm.logp(modes, x := pm.Flat("x")))
    return x


# Each sums or integrates to 1, so it leaves x's modes their weights, but lowers one's density.
BYSTANDERS = {
    "coins": lambda x: pm.Bernoulli("z", logit_p=(x - 30) / 6, shape=150),
    "counts": lambda x: pm.Poisson("z", pm.math.exp(x / 6), shape=40),
    "same step": lambda x: pm.Normal("z", 0, pm.math.exp(2 * pm.math.tanh(x)), shape=30),
    "other step": lambda x: pm.Normal("z", 0, pm.math.exp(4 * pm.math.tanh(x)), shape=10),
}


@pytest.mark.parametrize("kind", BYSTANDERS)
def test_a_mode_is_kept_whose_mass_lies_in_other_unknowns(kind):
    with pm.Model():
        BYSTANDERS[kind](two_modes())
        own = [
            pm.MetropolisHastings("x", Hamiltonian()),
            pm.MetropolisHastings("z", AdaptiveWalk()),
        ]
        for seed in range(6):
            x = fit([-30.0, -30.0, 30.0, 30.0], seed, step=own if kind == "other step" else None)
            assert 0 < (x > 0).mean() < 1


@pytest.mark.parametrize("size", [2, 20])
@pytest.mark.parametrize("gap", [0.0, 30.0])
def test_a_wide_low_mode_is_kept_beside_or_around_a_narrow_high_one(size, gap):
    with pm.Model():
        x = pm.Flat("x", shape=size)
        spike, slab = (pm.logp(pm.Normal.dist(*each), x).sum() for each in [(gap, 1e-4), (0, 1)])
        pm.Potential("modes", pm.math.logaddexp(spike, slab))
        for seed in range(6):
            noise = np.random.default_rng(seed).normal(size=(4, size))
            draws = fit([*(gap + 1e-4 * noise[:3]), noise[3]], seed)
            assert 0 < (np.abs(draws - gap).max(axis=-1) < 0.01).mean() < 1


def test_tempering_weighs_a_mode_whose_mass_lies_in_discrete_unknowns():
    with pm.Model():
        x = pm.Normal("x", 0, 3)
        pm.Normal("y", x**2, 0.3, observed=4.0)
        pm.Bernoulli("z", logit_p=2 * (x - 2), shape=80)
        assert_mean(fit([-2.0, -2.0, 2.0, 2.0], 1, 500, temperatures=True) > 0, 0.5)


@pytest.mark.parametrize("trapped", [1, 3])
def test_a_worthless_mode_is_left_though_there_are_discrete_unknowns(trapped):
    with pm.Model():
        pm.Bernoulli("z", logit_p=two_modes(1e-60, (0.1, 1)), shape=20)
        for seed in range(3):
            assert_moments(fit([-30.0] * trapped + [30.0] * (4 - trapped), seed, 500), 30, 1)
