"""The default on densities with steps, walls, thin ridges and angles. Any warning is a failure."""

import arviz as az
import numpy as np
import pytest
from monte_carlo import assert_moments
from scipy import special, stats

import ppmh as pm
from ppmh.proposals.default import default_proposals
from ppmh.proposals.gradient import settings
from ppmh.proposals.steps.moves import ElementWalk
from ppmh.target.build import build_target

pytestmark = pytest.mark.filterwarnings("error::ppmh.ConvergenceWarning")
switch, T = pm.math.switch, np.arange(1990.0, 2020.0)
Y = np.random.default_rng(0).normal(np.where(T > 2003.5, 1.2, 0.0))


def sample(**options):
    return pm.sample(**{"random_seed": 1, "quiet": True, "cores": 1} | options)


def moments(grid, log_weights):
    weights = special.softmax(log_weights)
    return grid @ weights, (grid - grid @ weights) ** 2 @ weights


STEPS = {
    "comparison": lambda k, b: switch(k < T, b, 0),
    "indicator": lambda k, b: b * (k < T),
    "sign": lambda k, b: b * pm.math.sign(T - k),
    "floor": lambda k, b: b * pm.math.floor((T - k) / 10),
    "remainder": lambda k, b: b * ((T - k) % 7),
    "index": lambda k, b: pm.math.stack([0, b])[(k < T).astype(int)],
    "switched off at first": lambda k, b: pm.Bernoulli("on", 0.4) * b * (k < T),
    "after a black box": lambda k, b: pm.BlackBox(np.exp, b) * (k < T),
}
SMOOTH = {
    "hinge": lambda k, b: switch(k < T, b * T - b * k, 0),
    "maximum": lambda k, b: b * pm.math.maximum(T - k, 0) + abs(k - T),
    "root": lambda k, b: switch(k < T, b * pm.math.sqrt(T - k), 0),
    "periodic": lambda k, b: b * pm.math.sin((T - k) % (2 * np.pi)),
    "sorted": lambda k, b: pm.math.sort(pm.math.stack([k / 2000, b]))[0],
}


def walked(model):
    steps = default_proposals(model, model.free_RVs)
    return [x.name for nodes, each in steps if isinstance(each, ElementWalk) for x in nodes]


@pytest.mark.parametrize("form", [*STEPS, *SMOOTH])
@pytest.mark.parametrize("prior", [lambda: pm.Uniform("k", 1990, 2020), lambda: pm.Flat("k")])
def test_only_unknowns_with_real_steps_leave_the_hamiltonian(form, prior):
    with pm.Model() as model:
        mean = (STEPS | SMOOTH)[form](prior(), pm.Normal("b"))
        pm.Normal("y", mean, pm.HalfNormal("s"), observed=Y)
    assert walked(model) == (["k"] if form in STEPS else [])


def test_walls_and_floors_under_a_rate_are_no_steps():
    with pm.Model() as model:
        x = pm.Normal("x", shape=3)
        pm.Potential("limit", switch(x.sum() < 0, 0, -np.inf) + switch(x[0] > 1, -1e9, 0))
        pm.Poisson("y", switch(x[1] > 0, x[1], 1e-6), observed=[0, 3])
        pm.Uniform("z", 0, pm.HalfNormal("top"), observed=0.5)
    assert walked(model) == []


def test_the_bound_of_a_mixtures_component_is_a_step():
    with pm.Model() as model:
        parts = [pm.Uniform.dist(0, pm.HalfNormal("top")), pm.Normal.dist(pm.Normal("mu"), 2)]
        pm.Mixture("y", [0.5, 0.5], parts, observed=Y)
    assert walked(model) == ["top"]


@pytest.mark.parametrize("temperatures", [None, 2])
def test_change_times_of_several_series(temperatures):
    series = np.stack([Y, np.roll(Y, 4), Y[::-1]])
    with pm.Model():
        when, rise = pm.Uniform("when", 1990, 2019, shape=(3, 1)), pm.Normal("rise", 1, 0.5)
        pm.Normal("y", rise * (when < T), 1, observed=series)
        draws = sample(temperatures=temperatures).posterior
    rises, gaps = np.linspace(-1, 3, 400), T[1:] - 0.5
    means = rises[:, None, None, None] * (gaps[:, None] < T)
    terms = -0.5 * ((series[:, None] - means) ** 2).sum(-1)  # by rise, series and gap
    each = special.logsumexp(terms, -1)
    log_weights = each.sum(1) + stats.norm.logpdf(rises, 1, 0.5)
    assert_moments(draws["rise"], *moments(rises, log_weights))
    law = special.logsumexp((log_weights - each[:, 0])[:, None] + terms[:, 0], 0)
    mean, variance = moments(gaps, law)
    assert_moments(draws["when"][..., 0, 0], mean, variance + 1 / 12)


LIMITS = {
    "switch": lambda total: switch(total < 2, 0, -np.inf),
    "penalty": lambda total: switch(total >= 2, -1e8, 0),
    "logarithm": lambda total: pm.math.log(switch((total > 0.01) & (total < 2), 1, 0)),
    "product": lambda total: -1e8 * (total > 2),
}


@pytest.mark.parametrize("form", LIMITS)
def test_a_limit_that_the_prior_all_but_rules_out(form):
    with pm.Model():
        pm.Potential("limit", LIMITS[form](pm.Gamma("x", 2, 1, shape=12).sum()))
        totals = sample().posterior["x"].values.sum(-1)
    grid = (np.arange(4000) + 0.5) / 2000
    assert_moments(totals, *moments(grid, stats.gamma.logpdf(grid, 24)))


def test_a_thin_gap_does_not_shorten_the_steps_along_it():
    with pm.Model():
        x = pm.Normal("x", shape=8)
        pm.Potential("gap", switch(abs(x.sum() - 12) < 0.01, 0, -np.inf))
        result = sample()
    assert_moments(result.posterior["x"][..., 0], 1.5, 7 / 8)
    assert result.sample_stats["step_size"].median() > 0.2


def test_checks_that_always_hold_are_no_walls():
    with pm.Model() as model:
        share = pm.Uniform("share", 0.5, 1)
        pm.NormalMixture("y", pm.math.stack([share, 1 - share]), [0, 1], observed=Y)
    assert build_target(model, model.free_RVs).walls is None


def test_a_wall_that_cannot_be_entered_is_named():
    with pm.Model(), pytest.raises(ValueError, match="'limit'"):
        pm.Potential("limit", switch(pm.HalfNormal("x", shape=3).sum() < -1, 0, -np.inf))
        sample()


def test_the_narrow_ends_of_a_curved_ridge_are_reached_without_divergences():
    with pm.Model():
        x = pm.Normal("x")
        pm.Potential("ridge", -0.5 * ((pm.Flat("y") - x**2) / 0.1) ** 2)
        results = [sample(draws=4000, random_seed=seed) for seed in range(3)]
    for result in results:
        assert result.sample_stats["diverging"].mean() < 0.005
        assert_moments(result.posterior["x"] ** 2, 1, 2)


def test_windings_of_a_flat_angle_are_not_taken_for_slow_mixing():
    with pm.Model():
        pm.Normal("y", pm.HalfNormal("size") * np.cos(pm.VonMises("w", 0, 1e-6)), 1, observed=0.5)
        results = [sample(random_seed=seed) for seed in range(3)]
    for result in results:
        assert result.sample_stats["n_steps"].mean() < 60 and az.ess(result)["w"] > 1000


def test_transitions_are_not_repeated_where_they_buy_nothing(monkeypatch):
    monkeypatch.setattr(settings, "AFFORDABLE", 1)  # as if each were dear
    with pm.Model():
        pm.Normal("y", pm.Flat("a") + pm.Flat("b") + pm.Flat("c") ** 3, 1, observed=0.0)
        with pytest.warns(pm.ConvergenceWarning):
            assert sample(draws=100).posterior.attrs["transitions_per_draw"] == 1
