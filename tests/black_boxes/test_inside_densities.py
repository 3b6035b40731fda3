"""Black boxes that only a custom density calls."""

import numpy as np
from monte_carlo import assert_moments

import ppmh as pm
from ppmh.kernel.step import assign
from ppmh.proposals import Fitted


def logp(value, mu):
    return pm.BlackBox(lambda value, mu: -0.5 * np.sum((value - mu) ** 2), value, mu)


def test_their_unknowns_get_the_move_without_gradients_for_any_data():
    with pm.Model() as model:
        pm.CustomDist("y", pm.Normal("mu"), logp=logp, observed=pm.Data("seen", [2.0]))
        for data in ([2.0], [1.0, 2.0, 3.0]):
            pm.set_data({"seen": data})
            assert [type(step.proposal) for step in assign(model, None)] == [Fitted]
            draws = pm.sample(random_seed=1, progressbar=False).posterior["mu"]
            assert_moments(draws, sum(data) / (1 + len(data)), 1 / (1 + len(data)))
