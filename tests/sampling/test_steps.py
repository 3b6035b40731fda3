"""Steps act on the variables that they name, see each other's moves, and can be reused."""

import logging

import numpy as np
import pytest
from monte_carlo import assert_mean, assert_moments
from scipy import stats

import ppmh as pm
from ppmh.engine.plan import plan_for
from ppmh.graph import Noise, placeholder
from ppmh.proposals import Custom, RandomWalk
from ppmh.target.build import build_target
from ppmh.target.point import Point
from ppmh.target.state import StateLayout

QUIET = {"random_seed": 1, "compute_convergence_checks": False}
Step = pm.MetropolisHastings


def test_each_proposal_moves_its_own_variable_whatever_the_order():
    with pm.Model():
        a, b = pm.Normal("a", -5, 1), pm.Gamma("b", 3, 1, shape=2)
        on_b = Step([b], lambda x: pm.LogNormal.dist(pm.math.log(x), 0.6))
        result = pm.sample(4000, step=[on_b, Step([a], pm.Normal.dist(-4, 2))], **QUIET)
    assert_moments(result.posterior["a"], -5, 1)
    assert_moments(result.posterior["b"], 3, 3)
    assert list(result.sample_stats["step"].values) == ["0: b", "1: a"]


def test_only_whole_free_variables_take_a_step():
    with pm.Model():
        stranger = pm.Normal("b")
    with pm.Model():
        b = pm.Gamma("b", 3, 1, shape=2)
        refused = {
            "is observed": pm.Normal("y", b, 1, observed=[1, 2]),
            "is computed from": pm.Deterministic("total", b.sum()),
            "is not a whole variable": b[0],
            "belongs to another model": stranger,
        }
        for reason, variable in refused.items():
            with pytest.raises(ValueError, match=f"{reason}.*Choose from: b"):
                pm.sample(step=Step([variable]))
        with pytest.raises(ValueError, match="List each once"):
            pm.sample(step=Step([b, b]))


def test_each_step_compares_with_the_state_that_the_last_one_left():
    with pm.Model():
        a = pm.Normal("a", 0, 1)
        b = pm.Normal("b", a, 0.5)
        result = pm.sample(8000, step=[Step([x], RandomWalk(scale=1)) for x in (a, b)], **QUIET)
    a, b = result.posterior["a"].values, result.posterior["b"].values
    assert_moments(a, 0, 1), assert_moments(b, 0, 1.25), assert_mean(a * b, 1)
    fresh = stats.norm.logpdf(a) + stats.norm.logpdf(b, a, 0.5)
    np.testing.assert_allclose(result.sample_stats["lp"], fresh)


def test_many_steps_of_many_kinds_share_their_state():
    """With more than a few steps, points keep only what they changed."""
    with pm.Model():
        chain = [pm.Normal("x0")]
        for number in range(1, 4):
            chain.append(pm.Normal(f"x{number}", 0.6 * chain[-1], 0.8))
        z = pm.Bernoulli("z", pm.math.sigmoid(chain[1]), shape=3)
        k = pm.Binomial("k", 30, 0.2 + 0.1 * z[0] * z[1])
        pm.Potential("box", pm.BlackBox(lambda x: 0 * x, chain[3], vectorized=True))
        either = pm.proposals.Mixture([RandomWalk(scale=1.5), pm.proposals.Langevin()])
        steps = [Step([chain[0]], RandomWalk(scale=1.5)), Step([chain[2]], either), Step([k])]
        result = pm.sample(3000, step=steps, **QUIET)
    x = [result.posterior[f"x{number}"].values for number in range(4)]
    z, k = result.posterior["z"].values, result.posterior["k"].values
    assert_moments(np.stack(x, -1), 0, 1), assert_mean(z, 0.5), assert_mean(x[0] * x[3], 0.6**3)
    fresh = (
        stats.norm.logpdf(x[0])
        + sum(stats.norm.logpdf(x[i], 0.6 * x[i - 1], 0.8) for i in range(1, 4))
        + stats.bernoulli.logpmf(z, stats.logistic.cdf(x[1])[..., None]).sum(-1)
        + stats.binom.logpmf(k, 30, 0.2 + 0.1 * z[..., 0] * z[..., 1])
    )
    np.testing.assert_allclose(result.sample_stats["lp"], fresh)


def test_a_move_touches_only_what_it_changes():
    with pm.Model() as model:
        for number in range(50):
            pm.Normal(f"x{number}")
    target = build_target(model)
    layout = StateLayout(target)
    point = Point(layout, layout.cached).rebased()
    moved = point.moved({target.coordinates[7]: 1.0}, Noise(placeholder("key", (), np.dtype(int))))
    moved.log_ratio(point)
    assert len(moved.choose(placeholder("coin") > 0, point)._memo) <= 3


def test_a_variable_without_a_step_gets_the_default_and_a_line_in_the_log(caplog):
    with pm.Model(), caplog.at_level(logging.INFO, "ppmh"):
        a, _ = pm.Normal("a"), pm.Exponential("b", 1)
        result = pm.sample(4000, step=Step([a], RandomWalk(scale=2)), **QUIET)
    assert "No step names b" in caplog.text
    assert_moments(result.posterior["b"], 1, 1)


def test_adaptation_ends_with_tune():
    class Learning(pm.proposals.Proposal):
        """Steps by exactly its scale, so the draws show it. Left alone, it would never stop."""

        def setup(self, block):
            self.scale = block.setting(1.0, per_chain=True)

        def suggest(self, position, noise):
            return position + self.scale * pm.math.sign(noise.standard_normal(1)), 0.0

        def learn(self, candidate, probability):
            return {self.scale: self.scale * pm.math.exp(0.05 * (probability - 0.5))}

    with pm.Model():
        x, w = pm.Normal("x", initval=50), pm.Normal("w", initval=50)
        draws = pm.sample(
            2000, tune=1000, step=[Step([x], Learning()), Step([w])], **QUIET
        ).posterior
    assert draws["x"].shape == (4, 2000) and max(draws["x"].max(), draws["w"].max()) < 6
    for chain in draws["x"].values:
        sizes = np.abs(np.diff(chain))
        np.testing.assert_allclose(sizes[sizes > 0], sizes.max())
        assert sizes.max() != pytest.approx(1)


@pytest.mark.parametrize(
    "proposal",
    [
        None,
        RandomWalk(scale=2),
        pm.Normal.dist(0, 2),
        Custom(lambda rng, x: x + rng.normal(), symmetric=True),
        pm.proposals.Mixture([RandomWalk(), pm.proposals.Hamiltonian()]),
    ],
)
def test_a_repeated_run_reuses_its_plan_and_repeats_its_draws(proposal):
    with pm.Model() as model:
        step = Step([pm.Normal("x")], proposal)
        first, second = (pm.sample(20, tune=100, step=step, **QUIET).posterior for _ in range(2))
    assert plan_for(model, step, 4) is plan_for(model, step, 4)
    np.testing.assert_array_equal(first["x"], second["x"])


def test_a_plan_is_not_reused_after_anything_changed():
    walk, centre = RandomWalk(scale=[1.0]), [0.0]
    with pm.Model() as model:
        x = pm.Normal("x", shape=1)
        step = Step([x], walk)
        plan = plan_for(model, step, 4)
        walk.scale[0] = 2
        assert plan is not (plan := plan_for(model, step, 4))
        pm.Potential("more", -x * x)
        assert plan is not plan_for(model, step, 4)
        step = Step([x], lambda x: pm.Uniform.dist(centre[0] - 1, centre[0] + 1))
        pm.sample(20, tune=0, step=step, initvals={"x": 0}, **QUIET)
        centre[0] = -1.0
        assert (
            pm.sample(20, tune=0, step=step, initvals={"x": 0}, **QUIET).posterior["x"].max() <= 0
        )
