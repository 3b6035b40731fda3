"""`ppmh.sample` on PyMC's models, against known posteriors."""

import numpy as np
import pytest
from scipy import special, stats

pm = pytest.importorskip("pymc")

import pytensor  # noqa: E402
import pytensor.tensor as pt  # noqa: E402
from monte_carlo import assert_mean, assert_moments, assert_quantiles  # noqa: E402
from pytensor.graph.op import Op  # noqa: E402

import ppmh  # noqa: E402
from ppmh.proposals.default import default_proposals  # noqa: E402
from ppmh.proposals.gradient.hamiltonian import Hamiltonian  # noqa: E402
from ppmh.pymc.translation import translated  # noqa: E402

QUIET = {"random_seed": 1, "progressbar": False}


def test_results_serve_pymcs_predictive_functions():
    with pm.Model(coords={"row": list("abc")}):
        x = pm.Data("x", [-1.0, 0.0, 1.0], dims="row")
        b = pm.Normal("b")
        mu = pm.Deterministic("mu", b * x, dims="row")
        pm.Normal("y", mu, observed=[-2.0, 0.0, 2.0], dims="row")
        result = ppmh.sample(**QUIET)
        pm.sample_posterior_predictive(result, extend_inferencedata=True, **QUIET)
        pm.compute_log_likelihood(result, progressbar=False)
        pm.set_data({"x": [-2.0, 0.0, 2.0]})
        again = ppmh.sample(**QUIET)
    assert_moments(result.posterior["b"], 4 / 3, 1 / 3)
    assert_moments(result.posterior_predictive["y"].sel(row="c"), 4 / 3, 4 / 3)
    assert (
        result.posterior["mu"].dims == result.log_likelihood["y"].dims == ("chain", "draw", "row")
    )
    assert list(result.observed_data["y"]["row"]) == list("abc")
    assert result.constant_data["x"].sel(row="c") == 1
    assert_moments(again.posterior["b"], 8 / 9, 1 / 9)


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_gaps_transforms_and_formulas():
    transforms = pm.distributions.transforms
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("m"), observed=[1, np.nan, 3])
        pm.Uniform("sorted", 2, 6, shape=3, transform=transforms.ordered, initval=[3, 4, 5])
        pm.Normal("falling", shape=2, transform=transforms.Ordered(ascending=False), initval=[1, 0])
        k = pm.Kumaraswamy("k", 2, 1)
        above = transforms.Interval(bounds_fn=lambda *inputs: (inputs[-2], None))
        pm.Normal("above", k, 1, transform=above, initval=2.0)
        pm.DiscreteWeibull("count", 0.6, 1)
        pm.Potential("tilt", 1 * pm.Normal("z"))
    draws = ppmh.sample(model=model, **QUIET).posterior
    assert_moments(draws["y"][..., 1], 4 / 3, 4 / 3)
    assert draws["y_unobserved"].shape == (4, 1000, 1)
    assert_moments(draws["sorted"], np.array([3, 4, 5]), np.array([0.6, 0.8, 0.6]))
    assert_mean(draws["falling"], np.array([1, -1]) / np.sqrt(np.pi))
    assert_quantiles(draws["k"], np.sqrt)
    assert_quantiles(draws["above"] - draws["k"], stats.halfnorm.ppf)
    assert_mean(draws["count"], 1.5)
    assert_moments(draws["z"], 1, 1)


class Double(Op):
    itypes = otypes = [pt.dvector]

    def perform(self, node, inputs, outputs):
        outputs[0][0] = 2 * inputs[0]


class SmoothDouble(Double):
    def grad(self, inputs, cotangents):
        return [2 * cotangents[0]]


@pytest.mark.parametrize("op", [Double(), SmoothDouble()], ids=str)
@pytest.mark.filterwarnings("ignore:.*should implement `pullback`")
def test_an_unknown_operation_runs_in_pytensor(op):
    with pm.Model() as model:
        doubled = pm.Deterministic("doubled", op(pm.Normal("x", shape=2)))
        pm.Normal("y", doubled, observed=[5.0, -5.0])
    with pytest.warns(ppmh.pymc.FallbackWarning, match="Double"):
        draws = ppmh.sample(500, model=model, **QUIET).posterior
    assert_moments(draws["x"], np.array([2, -2]), 0.2)
    np.testing.assert_allclose(draws["doubled"], 2 * draws["x"])
    native = translated(model).model
    ((_, proposal),) = default_proposals(native, native.free_RVs)
    assert isinstance(proposal, Hamiltonian) == isinstance(op, SmoothDouble)


def test_a_term_of_changing_shape_runs_as_pymcs_density():
    with pm.Model() as model:
        x = pm.Normal("x", shape=2)
        pm.Potential("positives", -1.5 * x[x > 0] ** 2)
    with pytest.warns(ppmh.pymc.FallbackWarning, match="'positives'"):
        result = ppmh.sample(500, model=model, **QUIET)
    assert_mean(result.posterior["x"] > 0, 1 / 3)
    assert result.sample_stats["accepted"].mean() > 0.6


def test_loops_and_special_functions_have_pytensors_gradient():
    with pm.Model() as model:
        x = pm.Normal("x", 1, 0.5)
        path = pytensor.scan(
            lambda last, x: last * x, None, [pt.ones(())], [x], n_steps=2, return_updates=False
        )
        pm.Potential("fit", pt.jv(0, x) - path[-1])
    with pytest.warns(ppmh.pymc.FallbackWarning):
        native = translated(model).model
    (slope,) = ppmh.graph.gradient(native["fit"], [native["x"]])
    assert slope.eval({native["x"]: 0.7}) == pytest.approx(-special.j1(0.7) - 1.4)


def test_options_written_with_pymcs_variables():
    with pm.Model():
        x, p, s = pm.Gamma("x", 3, 2), pm.Beta("p", 2, 5), pm.HalfNormal("s")
        steps = [
            ppmh.MetropolisHastings(x, lambda x: pm.LogNormal.dist(pm.math.log(x), 0.8)),
            ppmh.MetropolisHastings([p], pm.Beta.dist(2, 2)),
        ]
        draws = ppmh.sample(2000, step=steps, var_names=[x, p], **QUIET).posterior
        still = ppmh.MetropolisHastings(proposal=ppmh.proposals.RandomWalk(scale=1e-9))
        starts = {x: 7.0, "p": 0.1, "s_log__": 1.0}
        first = ppmh.sample(
            1, tune=0, step=still, initvals=starts, compute_convergence_checks=False, **QUIET
        ).posterior
        with pytest.raises(ValueError, match="not a whole free variable"):
            ppmh.sample(step=ppmh.MetropolisHastings([2 * s]))
    assert set(draws.data_vars) == {"x", "p"}
    assert_moments(draws["x"], 1.5, 0.75)
    assert_quantiles(draws["p"], stats.beta(2, 5).ppf)
    assert [first[name][0, 0].item() for name in "xps"] == pytest.approx([7, 0.1, np.e])


def test_an_open_ppmh_model_comes_first():
    with pm.Model(), ppmh.Model():
        pm.Normal("theirs")
        ppmh.Normal("ours")
        assert list(ppmh.sample(**QUIET).posterior.data_vars) == ["ours"]
