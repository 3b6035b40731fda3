"""Re-centring and a proposal's statistics survive whatever wraps the proposal."""

import arviz as az
import numpy as np
import pytest
from monte_carlo import assert_moments, assert_quantiles
from scipy import stats

import ppmh as pm
from ppmh.proposals import AdaptiveWalk, Hamiltonian, Mixture, RandomWalk

QUIET = {"random_seed": 1, "quiet": True}
WRAPPED = {
    "default": (None, None),
    "mixture": (Mixture([Hamiltonian()]), None),
    "mixture with own values": (Mixture([Hamiltonian(), RandomWalk(scale=0.3)], [4, 1]), None),
    "nested mixture": (Mixture([Mixture([Hamiltonian()]), AdaptiveWalk()], [4, 1]), None),
    "tempered": (None, 3),
    "tempered mixture": (Mixture([Hamiltonian(), RandomWalk(scale=0.3)], [4, 1]), 3),
}


def funnel(proposal, temperatures):
    with pm.Model():
        pm.Normal("x", 0, pm.math.exp(pm.Normal("v", 0, 3) / 2), shape=9)
        step = pm.MetropolisHastings(proposal=proposal)
        return pm.sample(step=step, temperatures=temperatures, **QUIET)


@pytest.mark.parametrize("form", WRAPPED)
def test_neals_funnel_mixes_and_reports_its_paths(form):
    result = funnel(*WRAPPED[form])
    scale, sample_stats = result.posterior["v"].values, result.sample_stats
    assert az.ess(scale) > 1000
    assert_quantiles(scale, stats.norm(0, 3).ppf, (0.01, 0.25, 0.5, 0.75, 0.99))
    assert sample_stats["diverging"].dtype == bool and not sample_stats["diverging"].any()
    assert sample_stats["n_steps"].max() >= 1 and (sample_stats["step_size"] > 0).all()
    assert np.isfinite(sample_stats["energy"]).all()


def test_the_funnel_fails_without_recentring(monkeypatch):
    monkeypatch.setattr(Hamiltonian, "recentres", False)
    with pytest.warns(pm.ConvergenceWarning):
        assert az.ess(funnel(Hamiltonian(), None).posterior["v"].values) < 1000


def test_the_energy_of_a_normal_is_half_a_chi_square():
    with pm.Model():
        pm.Normal("x", 0, [0.1, 1, 10])
        result = pm.sample(**QUIET)
    assert_moments(result.sample_stats["energy"] - 1.5 * np.log(2 * np.pi), 3, 3)
    bfmi = az.bfmi(result)
    assert np.all(np.asarray(bfmi if isinstance(bfmi, np.ndarray) else bfmi["energy"]) > 0.7)


def test_an_iteration_counts_all_its_steps_and_any_divergence():
    class Untuned(Hamiltonian):
        def warm_up(self, tuner):
            tuner[self.step], tuner[self.duration], tuner[self.jitter] = 1.0, 2.5, 0.0
            yield from ()

        def learn(self, candidate, probability):
            return {}

    def run(scale):
        with pm.Model():
            step = pm.MetropolisHastings([pm.Normal("x", 0, scale)], Untuned())
            options = {"tune": 1, "compute_convergence_checks": False, **QUIET}
            return pm.sample(20, thin=5, step=step, **options).sample_stats

    assert (run(1)["n_steps"] == 15).all() and not run(1)["diverging"].any()
    assert run(1e-3)["diverging"].all()


def test_a_path_that_ends_at_a_wall_has_not_diverged():
    with pm.Model():
        pm.Potential("wall", pm.math.switch(pm.Normal("x") < 0.5, 0, -np.inf))
        sample_stats = pm.sample(**QUIET).sample_stats
    assert sample_stats["accepted"].mean() < 0.95 and not sample_stats["diverging"].any()
