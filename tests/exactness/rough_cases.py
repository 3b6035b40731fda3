"""Models that a plain Hamiltonian path cannot serve: narrow places, steps and walls."""

import numpy as np
from exactness.targets import Case, bell, by_rejection, case, hamiltonian_of

import ppmh as pm
from ppmh.proposals import Hamiltonian
from ppmh.proposals.gradient.retries import ALL_STAGES
from ppmh.proposals.steps.moves import ElementWalk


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


def reflects(plan, settings):
    return settings[hamiltonian_of(plan).reflection.used]


@case
def walls_with_corners():
    """A sum of unequal positive amounts is a curved wall for their logs. Two flat ones meet it."""
    scales = np.array([0.3, 1.0, 3.0])
    x, y = pm.Exponential("x", 1 / scales), pm.Normal("y", 0, [1.0, 4.0])
    pm.Potential("budget", pm.math.switch(x.sum() + y[0] < 2, 0, -np.inf))
    pm.Potential("order", pm.math.log(pm.math.all(y > np.array([-0.5, 1.0]) * y[::-1])))

    def prior(rng, n):
        return {"x": rng.exponential(scales, (n, 3)), "y": rng.normal(0, [1, 4], (n, 2))}

    def allowed(x, y):
        return (x.sum(1) + y[:, 0] < 2) & (y > [-0.5, 1.0] * y[:, ::-1]).all(1)

    return Case(by_rejection(prior, allowed), adapted=reflects)


TIMES, SERIES = np.linspace(0.1, 0.9, 4), np.array([[0.1, -0.3, 1.2, 0.9], [0.2, 1.1, 0.6, 1.4]])


def walks(plan, settings):
    return any(isinstance(each, ElementWalk) for each in plan.kernel.proposals)


@case
def change_times():
    when, rise = pm.Beta("when", 2, 1.5, shape=(2, 1)), pm.Normal("rise", 1, 0.5)
    pm.Normal("y", rise * (when < TIMES), 0.7, observed=SERIES)

    def prior(rng, n):
        return {"when": rng.beta(2, 1.5, (n, 2, 1)), "rise": rng.normal(1, 0.5, n)}

    def likelihood(when, rise):
        return bell((rise[:, None, None] * (when < TIMES) - SERIES).reshape(len(rise), -1) / 0.7)

    return Case(by_rejection(prior, likelihood), adapted=walks)


@case
def steps_in_a_simplex():
    ends = pm.Dirichlet("lengths", [1.0, 2.0, 1.5]).cumsum()
    pm.Normal("y", (ends[0] < TIMES) & (ends[1] > TIMES), 0.7, observed=SERIES[1])

    def likelihood(lengths):
        ends = lengths.cumsum(1)
        return bell((((ends[:, :1] < TIMES) & (ends[:, 1:2] > TIMES)) - SERIES[1]) / 0.7)

    exact = by_rejection(lambda rng, n: {"lengths": rng.dirichlet([1, 2, 1.5], n)}, likelihood)
    return Case(exact, adapted=walks)
