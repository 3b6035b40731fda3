"""An angle keeps its law under every proposal, broad or sharp, and on the seam at ±π."""

import numpy as np
import pytest
from monte_carlo import assert_mean
from numpy.testing import assert_allclose
from scipy import special

import ppmh as pm
from ppmh.distributions.transforms import circular
from ppmh.graph import as_node

p = pm.proposals
PROPOSALS = {
    "Hamiltonian": p.Hamiltonian,
    "Fitted": p.Fitted,
    "AdaptiveWalk": p.AdaptiveWalk,
    "RandomWalk": lambda: p.RandomWalk(scale=0.5),
    "Mixture": lambda: p.Mixture([p.Fitted(), p.Hamiltonian()]),
    "with own values": lambda: p.Mixture([p.Fitted(), pm.Uniform.dist(-np.pi, np.pi)]),
}


def assert_von_mises(angles, mu, kappa):
    assert_mean(np.cos(angles - mu), special.i1e(kappa) / special.i0e(kappa))
    assert_mean(np.sin(angles - mu), 0)


def test_the_shares_of_an_angle_sum_to_one():
    free = np.linspace(-np.pi, np.pi, 9)[:, None] + 2 * np.pi * np.arange(-30, 31)
    assert_allclose(np.exp(circular.log_winding(as_node(free)).eval()).sum(1), 1)


@pytest.mark.parametrize("name", [*PROPOSALS, "tempering"])
def test_an_angle_keeps_its_law(name):
    with pm.Model():
        mu, kappa = pm.Data("mu", 0.0), pm.Data("kappa", 1.0)
        pm.Potential("fit", kappa * pm.math.cos(pm.VonMises("angle", 0, 0) - mu))
        options = {"temperatures": 3}
        if name in PROPOSALS:
            options = {"step": pm.MetropolisHastings(proposal=PROPOSALS[name]())}
        for law in [(1.0, 0.3), (np.pi, 4.0), (np.pi, 50.0)]:
            pm.set_data({"mu": law[0], "kappa": law[1]})
            result = pm.sample(3000, random_seed=1, compute_convergence_checks=False, **options)
            assert_von_mises(result.posterior["angle"].values, *law)


def test_broad_angles_feed_a_black_box():
    with pm.Model():
        angles = pm.Uniform("angles", -np.pi, np.pi, shape=2, transform=circular)
        pm.Potential("fit", pm.BlackBox(lambda x: 0.4 * np.cos(x - 2).sum(), angles))
        result = pm.sample(random_seed=1, cores=1)
    assert_von_mises(result.posterior["angles"].values, 2, 0.4)


def test_an_angle_of_pymc_keeps_its_law_beside_another_step():
    pymc = pytest.importorskip("pymc")
    from ppmh.pymc import MetropolisHastings

    with pymc.Model():
        angle, other = pymc.VonMises("angle", 3.0, 1.0), pymc.Normal("other")
        steps = [MetropolisHastings([angle], p.Fitted()), MetropolisHastings([other])]
        result = pymc.sample(4000, step=steps, chains=2, cores=1, random_seed=1, progressbar=False)
    assert_von_mises(result.posterior["angle"].values, 3, 1)
