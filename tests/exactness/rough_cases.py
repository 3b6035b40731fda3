"""Models that a plain Hamiltonian path cannot serve: narrow places, steps and walls."""

import numpy as np
from exactness.targets import Case, case, hamiltonian_of

import ppmh as pm
from ppmh.proposals import Hamiltonian
from ppmh.proposals.gradient.retries import ALL_STAGES


class Coarse(Hamiltonian):
    """Its step is unstable in much of a funnel, and so is that of the first retry in the neck."""

    def warm_up(self, tuner):
        tuner[self.step], tuner[self.duration], tuner[self.stages] = 1.0, 3.0, ALL_STAGES
        yield from ()

    def learn(self, candidate, probability):
        return {}


@case
def retried_paths():
    v, x = pm.Normal("v", 0, 1.5), pm.Flat("x", shape=2)
    pm.Potential("hidden from re-centring", -0.5 * (x / np.exp(v)) ** 2 - v)

    def exact(rng, n):
        v = rng.normal(0, 1.5, n)
        return {"v": v, "x": rng.normal(0, np.exp(v)[:, None], (n, 2))}

    def retries(plan, settings):
        return settings[hamiltonian_of(plan).stages] > 1

    return Case(exact, pm.MetropolisHastings(proposal=Coarse()), adapted=retries)
