"""Prediction keeps what is known: data, fitted gaps, fitted labels and a series' past."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from monte_carlo import assert_mean, assert_moments
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import ppmh as pm

pytestmark = pytest.mark.filterwarnings(
    "error::ppmh.ImplicitFreezeWarning", "ignore::ppmh.ImputationWarning"
)
NAN, ROWS = np.nan, 2000
COV = np.array([[2.0, 0.8, -0.5], [0.8, 1, 0.2], [-0.5, 0.2, 1.5]])


def repeated(coords=None, rows=ROWS, **variables):
    """A trace whose draws are all equal. A variable is a value, or dimensions and a value."""
    pairs = {name: x if isinstance(x, tuple) else ((), x) for name, x in variables.items()}
    point = xr.Dataset({name: (dims, np.array(x, float)) for name, (dims, x) in pairs.items()})
    return point.assign_coords(coords or {}).expand_dims(chain=1, draw=rows)


def predict(trace, *names, **options):
    return pm.sample_posterior_predictive(
        trace, var_names=names, random_seed=1, return_inferencedata=False, **options
    )


def given(mean, cov, values):
    """The mean and variance of a normal's NaN elements, given the others."""
    gap = np.isnan(values)
    gain = cov[gap][:, ~gap] @ np.linalg.inv(cov[~gap][:, ~gap])
    spread = cov[gap][:, gap] - gain @ cov[~gap][:, gap]
    return mean[gap] + gain @ (values - mean)[~gap], np.diag(spread)


# Observed variables that feed others


def with_predictor(x):
    with pm.Model() as model:
        seen = pm.Normal("x", 1, 2, observed=pm.Data("given", x))
        mu = pm.Deterministic("mu", pm.Normal("b", 2, 0.1) * seen)
        pm.Deterministic("largest", pm.Normal("y", mu, 0.1, observed=[2.0, 10, 6]).max())
    return model


@pytest.fixture(scope="module")
def fit():
    return pm.sample(500, model=with_predictor([1, NAN, 3]), random_seed=1)


def test_a_predictor_keeps_its_data_and_gaps_but_is_itself_replicated(fit):
    with with_predictor([1, NAN, 3]):
        drawn = predict(fit, "x", "x_observed", "mu", "y", "largest")
        redrawn = predict(fit, "x", "mu", sample_vars="x")
        gaps_only = predict(fit, "x", "mu", sample_vars="x_unobserved")
    b = fit.posterior["b"].values[..., None]
    assert_allclose(drawn["mu"], fit.posterior["mu"])
    assert_moments(drawn["x"], 1, 4)
    assert_array_equal(drawn["x_observed"], drawn["x"][..., [0, 2]])
    assert_array_equal(drawn["largest"], drawn["y"].max(-1))
    assert_moments(redrawn["mu"] / b, 1, 4)
    assert_allclose(redrawn["mu"], b * redrawn["x"])
    assert (gaps_only["x"][..., [0, 2]] == [1, 3]).all()
    assert_moments((gaps_only["mu"] / b)[..., 1], 1, 4)


@pytest.mark.parametrize(
    ("x", "fitted", "new"),
    [([7, NAN, 8], [], [1]), ([1, NAN, 3, NAN], [1], [3]), ([NAN, NAN, 3], [1], [0]),
     ([NAN, 1, 3], [], [0]), ([1, NAN], [1], []), ([4, 5], [], [])],
)  # fmt: skip
def test_only_the_gaps_that_were_fitted_keep_their_draws(fit, x, fitted, new):
    with with_predictor([1, NAN, 3]):
        pm.set_data({"given": x})
        used = predict(fit, "mu")["mu"] / fit.posterior["b"].values[..., None]
    assert np.allclose(used[..., ~np.isnan(x)], np.array(x)[~np.isnan(x)])
    for place in fitted:
        assert_allclose(used[..., place], fit.posterior["x_unobserved"][..., 0])
    for place in new:
        assert_moments(used[..., place], 1, 4)


def test_deterministics_that_a_result_lacks_can_be_had(fit):
    posterior = fit.posterior["x_unobserved"].to_dataset()
    with with_predictor([1, NAN, 3]):
        assert_array_equal(predict(posterior, "x", freeze_vars="x")["x"], fit.posterior["x"])
        posterior["b"] = fit.posterior["b"]
        again = pm.compute_deterministics(posterior, merge_dataset=True)
        for name in "x", "mu", "largest", "b":
            xr.testing.assert_allclose(again[name], fit.posterior[name])
        with pytest.raises(ValueError, match="lacks b"):
            pm.compute_deterministics(posterior.drop_vars("b"))
    with pm.Model():
        eta = pm.Normal("b") * pm.Normal("x", observed=[0.0, 1])
        pm.OrderedLogistic("y", eta, [0.0], observed=[0, 1])
        chances = predict([{"b": np.log(3)}], "y_probs")["y_probs"]
    assert_allclose(chances[0, 0], [[0.5, 0.5], [0.25, 0.75]])


def test_a_mediator_is_drawn_for_new_rows_and_warns_for_changed_ones():
    with pm.Model():
        middle = pm.Normal(
            "middle", pm.Normal("a") * pm.Data("dose", [1, 2, 3]), observed=[5, 6, 7]
        )
        pm.Normal("y", middle - 1, 1e-6, observed=[4, 5, 6])
        result = pm.sample(500, random_seed=1)
        pm.set_data({"dose": [0, 0]})
        assert_moments(predict(result, "y")["y"], -1, 1)
        pm.set_data({"dose": [0, 0, 0]})
        with pytest.warns(pm.ImplicitFreezeWarning, match=r"'middle' keeps its data.*dose"):
            assert np.allclose(predict(result, "y")["y"], [4, 5, 6], atol=1e-4)


def test_a_discrete_gap_that_never_moved_is_still_a_fitted_gap():
    with pm.Model(coords={"row": list("abcde")}):
        x = pm.Bernoulli(
            "x", 0.5, observed=pm.Data("seen", [0, NAN, 0, 1, 0], dims="row"), dims="row"
        )
        pm.Normal(
            "y", pm.Deterministic("mu", x + pm.Normal("a", 0, 0.01)), 0.1, observed=[0, 1, 0, 1, 0]
        )
        result = pm.sample(500, random_seed=1, compute_convergence_checks=False)
        pm.set_data({"seen": [NAN, NAN]}, coords={"row": ["d", "b"]})
        used = predict(result, "mu")["mu"].round()
    assert_mean(used[..., 0], 0.5)
    assert (used[..., 1] == 1).all()


def test_plain_observations_follow_their_labels():
    with pm.Model(coords={"site": list("abc")}) as model:
        x = pm.Normal("x", pm.Normal("m", 5, 1e-3), observed=[1, NAN, 3], dims="site")
        pm.Normal("y", pm.Deterministic("mu", x), observed=[1, 2, 3], dims="site")
        result = pm.sample(500, random_seed=1)
        model.set_dim("site", 3, ["b", "new", "a"])
        mu = predict(result, "mu")["mu"]
    assert_array_equal(mu[..., ::2], result.posterior["x"].sel(site=["b", "a"]))
    assert_moments(mu[..., 1], 5, 1)


# Series

WIDE = pm.Normal.dist(0, 3)


def ar_law(length):
    """The mean and covariance of x[t] = 1 + 0.5 x[t-1] - 0.3 x[t-2] + 0.7 z, from WIDE."""
    lags = np.eye(length) - 0.5 * np.eye(length, k=-1) + 0.3 * np.eye(length, k=-2)
    lags[1, 0], later = 0, np.arange(length) > 1
    root = np.linalg.inv(lags)
    return root @ later, root * np.where(later, 0.49, 9) @ root.T


def walk_law(length):
    times = np.arange(length)
    return 0.5 * times, 9 + 4.0 * np.minimum.outer(times, times)


def vector_walk_law(length):
    times = np.arange(length)
    return np.outer(times, [1, 0, -1]).ravel(), np.kron(1 + np.minimum.outer(times, times), COV)


SERIES = {
    "ar": (
        lambda one, **k: pm.AR("s", one * [1, 0.5, -0.3], 0.7, constant=True, init_dist=WIDE, **k),
        ar_law,
        (),
    ),
    "walk": (
        lambda one, **k: pm.GaussianRandomWalk("s", 0.5, 2 * one, init_dist=WIDE, **k),
        walk_law,
        (),
    ),
    "vectors": (
        lambda one, **k: pm.MvGaussianRandomWalk(
            "s", [1, 0, -1], cov=one * COV, init_dist=pm.MvNormal.dist(0, COV), **k
        ),
        vector_walk_law,
        (3,),
    ),
}


@pytest.mark.parametrize("family", SERIES)
def test_batched_series_go_on_from_their_ends(family):
    declare, law, vector = SERIES[family]
    dims = ("site", "t", "part")[: 2 + len(vector)]
    past = np.random.default_rng(1).normal(10, 3, (2, 4, *vector))
    trace = repeated({"site": ["a", "b"]}, one=1, s=(dims, past))
    with pm.Model(coords={"site": ["a", "b"], "part": range(3)}) as model:
        model.add_coord("t", length=4)
        declare(pm.HalfNormal("one"), dims=dims)
        model.set_dim("t", 3)
        assert (predict(trace, "s")["s"] == past[:, :3]).all()
        model.set_dim("t", 7)
        model.set_dim("site", 3, ["b", "new", "a"])
        drawn = predict(trace, "s")["s"].reshape(1, ROWS, 3, -1)
    mean, cov = law(7)
    assert_moments(drawn[:, :, 1], mean, np.diag(cov))
    for place, own in (0, past[1].ravel()), (2, past[0].ravel()):
        assert (drawn[:, :, place, : own.size] == own).all()
        values = np.r_[own, np.full(len(mean) - own.size, NAN)]
        assert_moments(drawn[:, :, place, own.size :], *given(mean, cov, values))


@pytest.mark.parametrize("gaps", [[0, 3, 4], [3, 5], [5]], ids=str)
@pytest.mark.parametrize("family", SERIES)
def test_gaps_in_a_series_are_drawn_and_integrated_out_exactly(family, gaps):
    declare, law, vector = SERIES[family]
    mean, cov = law(6)
    data = np.random.default_rng(1).normal(2, 2, (2, len(mean)))
    data[0, gaps], data[1, -2:] = NAN, NAN
    with pm.Model():
        pm.Normal("y", declare(pm.HalfNormal("one"), observed=data.reshape(2, 6, *vector)), 1e-9)
        drawn = predict(repeated(one=1), "y")["y"].reshape(1, ROWS, 2, -1)
        score = pm.compute_log_likelihood(repeated(rows=2, one=1), extend_inferencedata=False)
    for number, row in enumerate(data):
        seen = ~np.isnan(row)
        assert_moments(drawn[:, :, number, ~seen], *given(mean, cov, row))
        exact = stats.multivariate_normal(mean[seen], cov[seen][:, seen]).logpdf(row[seen])
        assert_allclose(score["s"][..., number], exact)


def test_a_walk_with_any_steps_goes_on_through_later_dates():
    days = pd.date_range("2020-01-01", periods=6)
    trace = repeated({"day": days[:3]}, s=("day", [5, 6, 9]))
    with pm.Model(coords={"day": days[:3]}) as model:
        pm.RandomWalk("s", pm.Flat.dist(), pm.Exponential.dist(2), dims="day")
        for later in days, days[2:], days[3:]:
            model.set_dim("day", len(later), later)
            steps = np.arange(1, 4)
            assert_moments(predict(trace, "s")["s"][..., -3:], 9 + steps / 2, steps / 4)
        for wrong in days[5:], days - pd.Timedelta(days=1):
            model.set_dim("day", len(wrong), wrong)
            with pytest.raises(ValueError, match=r"match s .*fitted end"):
                predict(trace, "s")


@pytest.mark.parametrize("data", [None, [1, 2, 4, NAN, NAN], [1, 2, 4, 0, 0]], ids=str)
def test_an_observed_series_goes_on_from_its_data(data):
    with pm.Model() as model:
        model.add_coord("t", length=3)
        seen = [1.0, 2, 4] if data is None else pm.Data("seen", [1.0, 2, 4], dims="t")
        pm.GaussianRandomWalk("s", pm.Normal("drift"), 1, init_dist=WIDE, observed=seen, dims="t")
        result = pm.sample(500, random_seed=1)
        assert_moments(predict(result, "s")["s"][..., 0], 0, 9)
        model.set_dim("t", 5) if data is None else pm.set_data({"seen": data})
        assert_mean(predict(result, "s")["s"][..., 3:], np.array([5, 6]))


def test_an_observed_series_goes_on_from_values_that_came_after_the_fit():
    with pm.Model():
        seen = pm.Data("seen", [1.0, 2, 4])
        pm.GaussianRandomWalk("s", pm.Normal("drift"), 1, init_dist=WIDE, observed=seen)
        result = pm.sample(500, random_seed=1)
        pm.set_data({"seen": [1, 2, 4, 20, NAN]})
        assert_mean(predict(result, "s")["s"][..., 4], 21)


def test_a_running_sum_of_innovations_goes_on_or_is_refused():
    trace = repeated({"t": [1, 2, 3], "site": ["a", "b"]}, z=(("t", "site"), [[1, 2]] * 3))
    with pm.Model(coords={"t": [1, 2, 3], "site": ["a", "b"]}) as model:
        pm.Deterministic("s", (2 * pm.Normal("z", dims=("t", "site"))).cumsum(0))
        model.set_dim("site", 2, ["b", "a"])
        model.set_dim("t", 5, range(1, 6))
        assert_moments(predict(trace, "s")["s"][:, :, 3:], np.array([12, 6]), np.array([[4], [8]]))
        model.set_dim("t", 2, [3, 4])
        with pytest.raises(ValueError, match=r"z goes into a running sum.*'t'"):
            predict(trace, "s")


def test_a_length_from_data_warns_only_if_the_rows_are_others():
    with pm.Model():
        t = pm.Data("t", [0.0, 1, 2])
        walk = pm.Deterministic("s", pm.Normal("z", shape=t.shape[0]).cumsum())
        pm.Normal("y", walk, observed=[1, 2, 3])
        result = pm.sample(500, random_seed=1)
        pm.set_data({"t": [0, 1, 2, 3]})
        assert_moments(predict(result, "s")["s"][..., 3] - result.posterior["s"][..., 2], 0, 1)
        pm.set_data({"t": [3, 4]})
        with pytest.warns(pm.ImplicitFreezeWarning, match=r"'z' keeps.*\[t\]"):
            predict(result, "s")


# Labels


def test_labels_are_matched_along_every_dimension():
    table = [[1, 2, 3], [4, 5, 6]]
    trace = repeated({"r": ["a", "b"], "c": [10, 20, 30]}, mean=50, e=(("r", "c"), table))
    with pm.Model(coords={"r": ["b", "a"], "c": [30, "other", 10]}):
        pm.Deterministic("twice", 2 * pm.Normal("e", pm.Normal("mean"), dims=("c", "r")))
        drawn = predict(trace, "twice")["twice"]
    assert (drawn[:, :, [0, 2]] == [[12, 6], [8, 2]]).all()
    assert_moments(drawn[:, :, 1], 100, 4)


@pytest.mark.parametrize("form", ["cov", "chol", "tau", "student"])
def test_a_new_element_of_a_vector_is_drawn_given_the_fitted_ones(form):
    trace = repeated({"site": ["a", "b"]}, one=1, e=("site", [3, -1]))
    mean, values = np.array([0.0, 1, 2]), np.array([-1, NAN, 3])
    centre, variance = given(mean, COV, values)
    matrices = {"cov": COV, "chol": np.linalg.cholesky(COV), "tau": np.linalg.inv(COV)}
    with pm.Model(coords={"site": ["b", "new", "a"]}) as model:
        one = pm.HalfNormal("one")
        if form == "student":
            pm.MvStudentT("e", 8 * one, mu=mean, scale=COV, dims="site")
            distance = np.array([-1, 1]) @ np.linalg.solve(COV[::2, ::2], [-1, 1])
            variance = variance * (8 + distance) / (8 + 2 - 2)
        else:
            pm.MvNormal("e", mean, **{form: one * matrices[form]}, dims="site")
        drawn = predict(trace, "e")["e"]
        model.set_dim("site", 3, ["b", "new", "other"])
        with pytest.raises(ValueError, match=r"match e .*every fitted label"):
            predict(trace, "e")
    assert (drawn[..., ::2] == [-1, 3]).all()
    assert_moments(drawn[..., 1:2], centre, variance)


@pytest.mark.parametrize(
    "declare",
    [lambda n: pm.ZeroSumNormal("e", dims="k"), lambda n: pm.Dirichlet("e", np.ones(n), dims="k")],
)
def test_elements_with_a_fixed_sum_can_be_reordered_but_not_added_to(declare):
    trace = repeated({"k": ["a", "b"]}, rows=2, e=("k", [0.2, 0.8]))
    with pm.Model(coords={"k": ["b", "a"]}):
        declare(2)
        assert (predict(trace, "e")["e"] == [0.8, 0.2]).all()
    with pm.Model(coords={"k": ["a", "b", "c"]}), pytest.raises(ValueError, match=r"match e .*'k'"):
        declare(3)
        predict(trace, "e")


def test_an_axis_without_labels_warns_when_its_parent_is_reordered():
    trace = repeated({"k": ["a", "b"]}, rows=2, e=("k", [0, 9]), z=("z_dim_0", [0, 9]))
    with pm.Model(coords={"k": ["b", "a"]}):
        pm.Normal("z", pm.Normal("e", dims="k"))
        with pytest.warns(pm.ImplicitFreezeWarning, match=r"'z' keeps.*'k'"):
            predict(trace, "z")


def test_a_factor_warns_when_its_vectors_are_reordered():
    trace = repeated({"k": ["a", "b"]}, rows=2, factor=("factor_dim_0", [1, 0, 5]))
    with pm.Model(coords={"k": ["b", "a"]}):
        chol, *_ = pm.LKJCholeskyCov("factor", n=2, eta=1, sd_dist=pm.Exponential.dist(1))
        pm.MvNormal("y", 0, chol=chol, observed=[0, 1], dims="k")
        for use in score, lambda trace: predict(trace, "y"):
            with pytest.warns(pm.ImplicitFreezeWarning, match=r"'factor' keeps.*'k'"):
                use(trace)


# The log-likelihood


def score(trace, **options):
    return pm.compute_log_likelihood(trace, extend_inferencedata=False, **options)


def test_the_log_likelihood_reads_draws_by_label():
    trace = repeated({"k": ["a", "b", "c"]}, rows=2, e=("k", [1, 2, 3]))
    with pm.Model(coords={"k": ["c", "a"]}) as model:
        pm.Normal("y", pm.Normal("e", dims="k"), observed=[0, 0], dims="k")
        assert_allclose(score(trace)["y"][0, 0], stats.norm.logpdf([3, 1]))
        model.set_dim("k", 2, ["c", "new"])
        with pytest.raises(ValueError, match=r"'e' has elements that the trace has no draws of"):
            score(trace)


@pytest.mark.parametrize("family", ["cov", "tau", "chol", "student", "mixture"])
def test_gaps_in_vectors_are_integrated_out(family):
    data = np.array([[1, NAN, 2], [NAN, NAN, NAN], [NAN, 3, NAN], [0, 1, 2]])
    matrices = {"cov": COV, "chol": np.linalg.cholesky(COV), "tau": np.linalg.inv(COV)}
    with pm.Model(coords={"row": list("abcd")}):
        one, options = pm.HalfNormal("one"), {"observed": data, "dims": ("row", "part")}
        if family == "student":
            pm.MvStudentT("y", 4 * one, mu=1, scale=COV, **options)
        elif family == "mixture":
            parts = pm.MvNormal.dist([[1], [-1]], one * COV)
            pm.Mixture("y", [0.3, 0.7], parts, **options)
        else:
            pm.MvNormal("y", 1, **{family: one * matrices[family]}, **options)
        found = score(repeated(rows=2, one=1))["y"]
    assert found["row"].values.tolist() == ["a", "c", "d"]
    for label, row in zip("acd", data[[0, 2, 3]], strict=True):
        seen = ~np.isnan(row)
        x, cov = row[seen], COV[seen][:, seen]
        near, far = (stats.multivariate_normal(cov=cov).pdf(x - mu) for mu in (1, -1))
        student = stats.multivariate_t(shape=cov, df=4).pdf(x - 1)
        exact = {"student": student, "mixture": 0.3 * near + 0.7 * far}.get(family, near)
        assert_allclose(found.sel(row=label), np.log(exact))


def test_a_walk_with_other_steps_is_scored_up_to_its_last_value_or_refused():
    with pm.Model():
        steps = pm.Laplace.dist(0, pm.HalfNormal("one"))
        pm.RandomWalk("y", WIDE, steps, observed=pm.Data("seen", [1, 3, NAN]))
        trace = repeated(rows=2, one=1)
        assert_allclose(score(trace)["y"], stats.norm(0, 3).logpdf(1) + stats.laplace.logpdf(2))
        pm.set_data({"seen": [1, NAN, 3]})
        with pytest.raises(NotImplementedError, match=r"'y' has no log-likelihood.*Laplace"):
            score(trace)


def test_arviz_counts_only_the_observations_that_exist(tmp_path):
    with pm.Model(coords={"row": list("abc"), "column": ["l", "r"]}):
        mu = pm.Normal("mu")
        x = pm.Normal("x", mu, observed=[1, NAN, 0], dims="row")
        pm.Normal("y", x + mu, observed=[1, 2, 0], dims="row")
        pm.Normal("grid", mu, observed=[[1, NAN], [0, 2], [NAN, 1]], dims=("row", "column"))
        pm.Multinomial(
            "counts", 3, pm.Dirichlet("p", [1, 1]), observed=[[NAN, NAN], [1, 2], [2, 1]]
        )
        result = pm.sample(300, random_seed=1, idata_kwargs={"log_likelihood": True})
        named = pm.sample(
            5, idata_kwargs={"log_likelihood": ["x"]}, compute_convergence_checks=False
        )
    assert named.log_likelihood["x"]["row"].values.tolist() == ["a", "c"]
    found = result.log_likelihood
    assert found["x"]["x_row"].values.tolist() == ["a", "c"]
    assert found["grid"]["grid_row"].values.tolist() == ["a", "b", "b", "c"]
    mean = result.posterior["x"] + result.posterior["mu"]
    assert_allclose(found["y"], stats.norm(mean).logpdf([1, 2, 0]))
    for name, count in {"x": 2, "y": 3, "grid": 4, "counts": 2}.items():
        assert az.loo(result, var_name=name, pointwise=True).n_data_points == count
    result.to_netcdf(tmp_path / "result.nc")
