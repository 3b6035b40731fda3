"""Small runs that can be stopped at a chosen place."""

import numpy as np

import ppmh as pm

PRECISION = np.linalg.inv([[1, 0.8], [0.8, 1]])
QUIET = {"progressbar": False, "compute_convergence_checks": False}


class Density:
    """A correlated normal that raises `error` on call number `stop`."""

    def __init__(self, stop=None, error=KeyboardInterrupt, mean=0.0):
        self.stop, self.error, self.mean, self.calls = stop, error, mean, 0

    def __call__(self, x):
        self.calls += 1
        if self.calls == self.stop:
            raise self.error
        return -0.5 * (x - self.mean) @ PRECISION @ (x - self.mean)


def boxed(density=None, draws=200, **options):
    options = {"tune": 150, "chains": 2, "cores": 1, "random_seed": 1} | QUIET | options
    return pm.mh_sample(density or Density(), np.ones(2), draws, **options)


def schools(last=12.0, spread=5.0):
    """A re-centred hierarchy with a discrete unknown and labels."""
    with pm.Model(coords={"school": list("ABCD")}) as model:
        tau = pm.HalfNormal("tau", spread)
        theta = pm.Normal("theta", pm.Normal("mu", 0, 5), tau, dims="school")
        wide = pm.Bernoulli("wide", 0.5)
        pm.Deterministic("double", 2 * theta, dims="school")
        pm.Normal("y", theta, 8 + 4 * wide, observed=[28, 8, -3, last], dims="school")
    return model


def arrays(result):
    """Return every variable of every group."""
    names = result.groups() if callable(result.groups) else result.children
    return {(g, name): x.values for g in names for name, x in result[g].data_vars.items()}


def assert_same(result, expected):
    found, wanted = arrays(result), arrays(expected)
    assert found.keys() == wanted.keys()
    for key, values in wanted.items():
        np.testing.assert_array_equal(found[key], values, err_msg=str(key), strict=True)


def assert_prefix(result, whole):
    wanted = arrays(whole)
    for (group, name), values in arrays(result).items():
        expected = wanted[group, name]
        expected = expected if group.endswith("_data") else expected[:, : values.shape[1]]
        np.testing.assert_array_equal(values, expected, err_msg=f"{group} {name}", strict=True)


def length(result, group="posterior"):
    return result[group].sizes["draw"]
