"""The evidence against known answers, its doubts, and what it refuses."""

import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import known_evidence as known
import numpy as np
import pytest
from monte_carlo import STANDARD_ERRORS
from scipy import special, stats

import ppmh as pm
from ppmh.marginal_likelihood import integration, priors
from ppmh.marginal_likelihood.bridge import Bridge
from ppmh.marginal_likelihood.chart import Chart
from ppmh.results.inference_data import group_of, inference_data

pytestmark = pytest.mark.filterwarnings("ignore::ppmh.model.imputation.ImputationWarning")


def sampled(declare, seed=1, **options):
    with pm.Model() as model:
        truth = declare()
    options = {"cores": 1, "quiet": True, "compute_convergence_checks": False} | options
    return pm.sample(model=model, random_seed=seed, **options), model, truth


def assert_evidence(found, truth, most_error=0.05):
    assert not found.doubts and found.error < most_error, found
    assert abs(found.log - truth) < STANDARD_ERRORS * found.error, f"{found} is not {truth}"


def check(declare, seed=1, **options):
    result, model, truth = sampled(declare, seed, **options)
    assert_evidence(pm.evidence(result, model, seed, cores=1), truth)


def normal_mean(y=1.0, prior_mean=0.0):
    pm.Normal("y", pm.Normal("x", prior_mean), 1, observed=y)
    return stats.norm.logpdf(y, prior_mean, np.sqrt(2))


def of_draws(draws):
    """Return a result that another sampler might have made."""
    import xarray as xr

    return inference_data({"posterior": xr.Dataset({"x": (("chain", "draw"), draws)})})


@pytest.mark.parametrize(
    "name",
    [
        *["schools", "many_schools", "skewed_modes", "selection", "noisy_box", "labelled_mixture"],
        *["labels_beside_a_box", "unknown_total", "spins", "angles", "gaps", "reduced_data"],
        *["structured_priors", "ordered_alike", "ordered_unlike", "restricted_below_a_parent"],
        *["unnormalised_formula", "formula_below_a_scale", "recentred_priors"],
    ],
)
def test_known_answers(name):
    check(getattr(known, name))


def test_few_integers_are_summed_exactly():
    result, model, truth = sampled(partial(known.spins, 6))
    assert_evidence(pm.evidence(result, model), truth, most_error=1e-8)


def test_a_tempered_run():
    check(normal_mean, temperatures=3)


def test_the_error_is_the_scatter_over_seeds():
    with pm.Model():
        truth, z = known.schools(), []
        for seed in range(20):
            result = pm.sample(300, random_seed=seed, cores=1, compute_convergence_checks=False)
            found = pm.evidence(result, random_seed=seed, cores=1)
            z.append((found.log - truth) / found.error)
    assert 1e-4 < stats.chi2.cdf(np.square(z).sum(), len(z)) < 1 - 1e-4


def test_a_lost_jacobian_is_caught(monkeypatch):
    vectors = Chart.vectors
    monkeypatch.setattr(Chart, "vectors", lambda *a: (vectors(*a)[0], np.zeros(len(a[1]))))
    with pytest.raises(AssertionError):
        check(known.unknown_total)


def test_a_lost_normaliser_is_caught(monkeypatch):
    monkeypatch.setattr(priors, "_restrictions", lambda _: [])
    with pytest.raises(AssertionError, match="is not 2"):
        check(known.ordered_unlike)


@pytest.mark.parametrize("declare", [partial(known.bananas, 8), known.selection, known.noisy_box])
def test_annealing_is_right(declare, monkeypatch):
    def annealed(self, may_anneal):
        return self._annealed(self._fitted(), Bridge(np.full((1, 8), 50.0), np.full(8, -50.0)))

    monkeypatch.setattr(integration.Integration, "bridged", annealed)
    check(declare)


def test_gradients_fit_a_normal_exactly():
    rng = np.random.default_rng(0)
    factor = np.tril(rng.normal(size=(30, 30))) + 5 * np.eye(30)
    normal = stats.multivariate_normal(np.arange(30), factor @ factor.T)
    points = normal.rvs(100, rng)
    slopes = -np.linalg.solve(normal.cov, (points - normal.mean).T).T
    fit = integration.references.score_matched(points, slopes, np.zeros(100))
    np.testing.assert_allclose(fit.shares(points)[1], normal.logpdf(points), atol=0.01)


def test_a_box_is_called_seldom_inside_the_support_and_may_fail_far_out():
    seen, failed = [], []

    def fit(p):
        seen.append(p)
        if p > limit:
            failed.append(p)
            raise RuntimeError("The solver gave up.")
        return stats.binom.logpmf(3, 50, p)

    def declare():
        pm.Potential("fit", pm.BlackBox(fit, pm.Uniform("p", 0, 1)))

    limit = 1
    result, model, _ = sampled(declare)
    seen.clear()
    limit = float(result.posterior["p"].max()) * 1.001
    found = pm.evidence(result, model, 1, cores=1)
    assert_evidence(found, -np.log(51))
    assert failed and min(seen) > 0 and max(seen) < 1 and len(seen) < 2000


def test_cores_and_executors_change_nothing():
    result, model, _ = sampled(known.noisy_box)
    found = pm.evidence(result, model, 1, cores=1)
    with ThreadPoolExecutor(2) as executor:
        assert pm.evidence(result, model, 1, executor=executor) == found
    assert pm.evidence(result, model, 1, cores=2) == found != pm.evidence(result, model, 2, cores=1)


def test_a_result_from_a_file(tmp_path):
    import arviz as az

    result, model, _ = sampled(known.noisy_box)
    result.to_netcdf(tmp_path / "result.nc")
    loaded = az.from_netcdf(tmp_path / "result.nc")
    assert pm.evidence(loaded, model, 1, cores=1) == pm.evidence(result, model, 1, cores=1)


def test_the_integral_of_a_function():
    def logp(x):
        return np.where(x > 0, 2 * np.log(np.abs(x)) - x, -np.inf)

    result = pm.mh_sample(logp, 1.0, vectorized=True, random_seed=1, cores=1)
    assert_evidence(pm.evidence(result, random_seed=1), special.gammaln(3))
    saved = pickle.loads(pickle.dumps(result))
    with pytest.raises(TypeError, match=r"pm.evidence\(result, logp\)"):
        pm.evidence(saved)
    assert_evidence(pm.evidence(saved, logp, 1), special.gammaln(3))
    function = weakref.ref(logp)
    del logp, result
    gc.collect()
    assert function() is None


@pytest.mark.parametrize(
    ("draws", "reason"),
    [
        (lambda z: z + np.arange(4)[:, None], "not converged .R-hat is .* for x"),
        (lambda z: 0.5 + 0.7 * z[:, :50].repeat(20, axis=1)[:1], "not converged .ESS is"),
        (lambda z: 0.5 + 1.1 * z, "do not follow the model's density"),
        (lambda z: 0.5 + 0.2 * z, "heavy tail|do not follow"),
    ],
)
def test_wrong_draws_are_doubted(draws, reason):
    with pm.Model(), pytest.warns(pm.ConvergenceWarning, match=reason):
        normal_mean()
        result = of_draws(draws(np.random.default_rng(0).normal(size=(4, 1000))))
        assert pm.evidence(result, random_seed=1).doubts


def test_another_samplers_right_draws_are_not():
    with pm.Model():
        truth, draws = normal_mean(), np.random.default_rng(0).normal(0.5, 0.5**0.5, (4, 1000))
        assert_evidence(pm.evidence(of_draws(draws), random_seed=1), truth)


def test_poor_overlap_and_missed_mass_are_doubted():
    z = np.random.default_rng(0).normal(size=(8, 1000))
    assert not list(Bridge(0.5 + z[:4], z[4:].ravel() - 0.5).doubts())
    assert "overlap" in next(Bridge(50 + 10 * z[:4], 10 * z[4:].ravel() - 50).doubts())
    missed = np.append(z[4:] - 0.5, np.full(8, 9.0))
    assert "heavy tail" in next(Bridge(0.5 + z[:4], missed).doubts())


@pytest.mark.parametrize(
    "prior",
    [
        pm.HalfFlat,
        partial(pm.Flat, shape=2, transform=pm.distributions.transforms.ordered),
        partial(pm.GaussianRandomWalk, init_dist=pm.Flat.dist(), shape=2),
        partial(pm.CustomDist, logp=lambda x: -0.5 * pm.math.log1p(x**2)),
        partial(
            pm.CustomDist, logp=lambda x: -pm.math.log(x), transform=pm.distributions.transforms.log
        ),
    ],
)
def test_an_improper_prior_is_named(prior):
    def declare():
        pm.Normal("y", prior("level").sum(), 1, observed=9.0)

    result, model, _ = sampled(declare, draws=50, tune=50)
    with pytest.raises(ValueError, match="prior of 'level' is improper"):
        pm.evidence(result, model)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (partial(normal_mean, y=2.0), "other data for 'y'"),
        (partial(normal_mean, prior_mean=0.1), "does not belong to this model"),
        (known.schools, "no draws of 'mu', 'tau', 'theta'"),
        (known.noisy_box, r"'x' has shape \(2,\) in the model"),
    ],
)
def test_another_models_result_is_refused(other, message):
    result, _, _ = sampled(normal_mean)
    with pm.Model(), pytest.raises(ValueError, match=message):
        other()
        pm.evidence(result)


def test_a_changed_box_is_refused():
    def declare(at):
        pm.Potential("fit", pm.BlackBox(lambda x: -((x - at) ** 2), pm.Normal("x")))

    result, _, _ = sampled(partial(declare, 0), draws=50)
    with pm.Model(), pytest.raises(ValueError, match="does not belong"):
        declare(1)
        pm.evidence(result)


def test_too_little_of_a_result_is_refused():
    result, model, _ = sampled(known.noisy_box, draws=50)
    with pytest.raises(ValueError, match="noisy black box needs"):
        pm.evidence(group_of(result, "posterior"), model)
    with pytest.raises(ValueError, match="sample more `draws`"):
        pm.evidence(result.isel(draw=slice(5)), model)


def test_comparison_carries_priors_and_errors():
    found = {
        "a": pm.Evidence(-1001, 0.03),
        "b": pm.Evidence(-1000, 0.04),
        "c": pm.Evidence(-999, 0.1),
    }
    table = pm.compare_evidence(found, prior={"a": 6, "b": 1, "c": 0})
    logs = np.random.default_rng(0).normal([-1001, -1000], [0.03, 0.04], (20_000, 2))
    shares = special.softmax(logs + np.log([6, 1]), axis=1)
    assert list(table.index) == ["a", "b", "c"]
    np.testing.assert_allclose(table["probability"], [6 / (6 + np.e), np.e / (6 + np.e), 0])
    np.testing.assert_allclose(table["probability_error"], [*shares.std(axis=0), 0], 0.03)
    np.testing.assert_allclose(table.loc["b", "log_bayes_factor":], [1, 0.05])
    with pytest.raises(ValueError, match="for each of"):
        pm.compare_evidence(found, prior={"a": 1})
    with pytest.raises(TypeError, match="a dict from names"):
        pm.compare_evidence(list(found.values()))
    with pytest.warns(pm.ConvergenceWarning, match=r"\['d'\] cannot be trusted"):
        pm.compare_evidence(found | {"d": pm.Evidence(0, 1, ("a reason",))})
