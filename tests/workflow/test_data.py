"""Containers, labels, changed data and changed lengths."""

import datetime
import math
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from monte_carlo import assert_moments
from numpy.testing import assert_allclose, assert_array_equal

import ppmh as pm

X, Y = np.array([-1.0, 0, 1]), np.array([-2.0, 0, 2])


def test_column_shaped_data_is_not_broadcast_against_a_flat_mean():
    with pm.Model():
        b = pm.Normal("b")
        for mean, data in [(b * X, Y[:, None]), (b * X[:, None], Y)]:
            with pytest.raises(ValueError, match=r"'y'(?=.*\(3, 1\))(?=.*\(3,\))"):
                pm.Normal("y", mean, 1, observed=data)
        pm.Normal("y", b * X, 1, observed=Y)
        assert_moments(pm.sample(random_seed=1).posterior["b"], 4 / 3, 1 / 3)


def counts_model(counts):
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("r", 2, 1), observed=counts() if callable(counts) else counts)
    return model


def test_fractional_counts_are_refused_wherever_they_come_in():
    bad = [1.5, 2.9, 4.0]
    for counts in (bad, lambda: pm.Data("counts", bad)):
        with pytest.raises(ValueError, match=r"'y' is observed as 1\.5"):
            counts_model(counts)
    with counts_model(lambda: pm.Data("counts", [1, 2, 4])):
        pm.set_data({"counts": bad})
        with pytest.raises(ValueError, match=r"'y' is observed as 1\.5"):
            pm.sample()


def test_every_container_gives_the_same_draws():
    containers = [
        [1.0, 2.0, 4.0],
        pd.Series([1, 2, 4], index=[9, 4, 6]),
        pd.Series([1, 2, 4], dtype="Int64"),
        pl.Series([1, 2, 4]),
        xr.DataArray(np.array([1, 2, 4], np.uint8), coords={"t": [9, 4, 6]}),
        lambda: pm.Data("counts", pl.Series([1.0, 2, 4], dtype=pl.Float32)),
    ]
    draws = [pm.sample(model=counts_model(x), random_seed=1).posterior["r"] for x in containers]
    assert_moments(draws[0], 9 / 4, 9 / 16)
    for other in draws[1:]:
        assert_array_equal(other, draws[0])


def test_containers_work_by_position_on_either_side():
    with pm.Model():
        b = pm.Normal("b", shape=3)
    for x in (list(X), pd.Series(X, index=[2, 0, 1]), xr.DataArray(X, coords={"t": [2, 0, 1]})):
        for expression in (b * x + 1, x * b + 1):
            assert_allclose(pm.math.as_tensor(expression).eval({b: Y}), X * Y + 1)
    assert_allclose((b * pl.Series(X)).eval({b: Y}), X * Y)
    with pytest.raises(TypeError):  # polars never defers to its right operand
        pl.Series(X) * b


def test_later_edits_do_not_reach_the_model():
    x, y, new, labels, times = (
        X.copy(),
        Y.copy(),
        X.copy(),
        np.array([5, 6, 7]),
        np.array([1, 1, 1]),
    )
    with pm.Model(coords={"row": labels}) as model:
        data = pm.Data("x", x, dims="row")
        pm.Normal("y", pm.Normal("b") * pm.math.repeat(data, times) + x, observed=y)
        before = model.point_logps({"b": 1})
        pm.set_data({"x": new})
        for array in (x, y, new, labels, times, data.get_value()):
            array[:] = 9
        assert model.point_logps({"b": 1}) == before
        assert_array_equal(pm.sample_prior_predictive(1).constant_data["row"], [5, 6, 7])


def test_sampling_follows_new_data():
    with pm.Model():
        y = pm.Data("data", [1, 2])
        pm.Normal("y", pm.Normal("m"), 1, observed=y)
        assert_moments(pm.sample(random_seed=1).posterior["m"], 1, 1 / 3)
        pm.set_data({"data": [0.5, 0.5, 0.5, 1.0]})
        result = pm.sample(random_seed=1)
    assert_moments(result.posterior["m"], 0.5, 1 / 5)
    assert_array_equal(result.observed_data["y"], [0.5, 0.5, 0.5, 1])


SIZED = {
    "parameters": lambda x: pm.Normal("z", x),
    "dims": lambda x: pm.Normal("z", dims="row"),
    "shape": lambda x: pm.Normal("z", shape=x.shape),
    "length": lambda x: pm.Normal("z", shape=x.shape[0]),
    "size": lambda x: pm.Normal("z", size=x.size),
    "of a mean": lambda x: pm.Normal("z", shape=(pm.Normal("b") * x).shape),
    "of a variable": lambda x: pm.Normal("z", shape=pm.Normal("w", x).shape),
    "arithmetic": lambda x: pm.Normal("z", shape=2 * x.shape[0] - x[1:].size - 1),
    "of a dimension": lambda x: pm.Normal("z", shape=pm.modelcontext().dim_lengths["row"]),
    "a component": lambda x: pm.Truncated("z", pm.Normal.dist(shape=x.shape), lower=0),
    "a series": lambda x: pm.GaussianRandomWalk("z", init_dist=pm.Normal.dist(), dims="row"),
    "zero sum": lambda x: pm.ZeroSumNormal("z", shape=x.shape),
    "observed": lambda x: pm.ZeroSumNormal("z", observed=x - x.mean()),
    "ones": lambda x: pm.Dirichlet("z", pm.math.ones(x.shape[0])),
}


@pytest.mark.parametrize("how", SIZED)
def test_a_changed_length_reaches_variables(how):
    with pm.Model() as model:
        z = SIZED[how](pm.Data("x", X, dims="row"))
        for length in (5, 2):
            pm.set_data({"x": np.arange(length)})
            assert z.shape == pm.draw(z).shape == (length,)
            assert np.isfinite(model.compile_logp()({}))


EXPRESSIONS = [
    lambda m, x: x.sum() / x.shape[0] + 0.5 * x.size + x.shape[0] ** 2,
    lambda m, x: np.sqrt(x.shape[0] - 1) * x + np.ones(1) * x.shape[0],
    lambda m, x: x[: x.shape[0] // 2],
    lambda m, x: x[x.shape[0] - 1] + x[-2],
    lambda m, x: x[x > 0],
    lambda m, x: x.reshape(x.shape[0], 1) @ m.ones((1, x.shape[0])) + m.eye(x.shape[0]),
    lambda m, x: m.arange(x.shape[0]) + m.zeros(x.shape) + m.full(x.shape, 2.0),
    lambda m, x: m.linspace(0, 1, x.shape[0]) * np.std(x) + np.ones_like(x),
    lambda m, x: np.repeat(x, 2) + np.tile(x, 2) + np.hstack([x, np.flip(x)]),
    lambda m, x: np.sort(x) + np.argsort(x) + np.argmax(x) + np.cumprod(x) + np.roll(x, 1),
    lambda m, x: np.diag(x) + np.tril(np.outer(x, x)) + np.trace(np.triu(np.outer(x, x))),
    lambda m, x: np.kron(x, [1, 2]) + np.append(x, x) + np.vstack([x, x]).ravel(),
    lambda m, x: np.average(np.atleast_2d(x), 1, x**2) + np.round(np.cbrt(np.radians(x)), 2),
]


@pytest.mark.parametrize("number", range(len(EXPRESSIONS)))
def test_expressions_of_data_equal_numpy_at_every_length(number):
    function = EXPRESSIONS[number]
    with pm.Model():
        result = pm.Deterministic("result", function(pm.math, pm.Data("x", [0.5, -1.0, 2.0])))
        for x in (np.array([0.5, -1.0, 2.0]), np.array([3.0, 1, -2, 4, 0.5]), np.array([2.0, 1])):
            pm.set_data({"x": x})
            assert result.shape == np.shape(function(np, x))
            assert_allclose(result.eval(), function(np, x))
            assert_allclose(pm.draw(result), function(np, x))


@pytest.mark.parametrize(
    "use",
    [
        lambda x: pm.Normal("z", shape=len(x)),
        lambda x: pm.Normal("z", sum(x)),
        lambda x: pm.Normal("z", np.ones(x.shape)),
        lambda x: pm.Normal("z", math.log(x.size)),
        lambda x: pm.Normal("z", float(x.shape[0])),
        lambda x: pm.Normal("z", x[np.array([True, False, True])]),
        lambda x: pm.AR("z", 0.5, 1, init_dist=pm.Normal.dist(), steps=x.shape[0]),
    ],
)
def test_a_length_held_as_a_plain_number_cannot_change(use):
    with pm.Model():
        x = pm.Data("x", X)
        use(x)
        pm.set_data({"x": Y})
        with pytest.raises(ValueError, match=r"length of \[x\] would change from 3 to 4"):
            pm.set_data({"x": np.ones(4)})
        assert x.shape == (3,)
        assert_array_equal(x.eval(), Y)


def test_variables_can_be_declared_after_a_change():
    with pm.Model() as model:
        x, n = pm.Data("x", X), pm.Data("n", 2)
        mu = pm.Deterministic("mu", pm.Normal("b") * x)
        z = pm.Normal("z", shape=n + 1)
        assert len(x) == 3  # nothing is declared with it
        pm.set_data({"x": np.ones(5), "n": 4})
    with model:
        pm.Normal("y", mu + z, observed=np.ones(5))
    assert model.point_logps()["y"] == pytest.approx(5 * (-0.5 - 0.5 * np.log(2 * np.pi)), abs=0.01)


def test_bad_changes_name_the_cause_and_change_nothing():
    with pm.Model(coords={"row": list("abc")}) as model:
        x, _ = pm.Data("x", X, dims="row"), pm.Data("w", X, dims="row")
        pm.Normal("y", pm.Normal("b") * x, observed=Y)
        four = {"coords": {"row": list("wxyz")}}
        for error, message, data, options in [
            (KeyError, "no variable 'q'", {"q": X}, {}),
            (TypeError, "'b' is not changeable", {"b": 1}, {}),
            (TypeError, "'x'.*real numbers", {"x": list("abc")}, {}),
            (ValueError, r"'x' has shape \(3,\).*\(3, 1\)", {"x": X[:, None]}, {}),
            (ValueError, "'row' from 3 to 4.*coords", {"x": np.ones(4)}, {}),
            (ValueError, "4 from its labels, but 3 from 'w'", {"x": np.ones(4), "w": Y}, four),
            (ValueError, "no dimension 'column'", {"x": Y}, {"coords": {"column": [1]}}),
        ]:
            with pytest.raises(error, match=message):
                pm.set_data(data, **options)
        assert_array_equal(x.eval(), X)
        pm.set_data({"x": [1.0], "w": [1.0]}, coords={"row": ["z"]})
        with pytest.raises(ValueError, match=r"'y' has shape \(3,\).*\(1,\)"):
            pm.sample()
    assert model.coords["row"] == ("z",)


def test_an_index_in_new_data_is_checked():
    with pm.Model():
        pm.Normal("y", pm.Normal("a", shape=2)[pm.Data("group", [0, 1])], observed=[1, 2])
        pm.set_data({"group": [0, 2]})
        with pytest.raises(IndexError, match=r"'y'.*Index 2 is out of range"):
            pm.sample_prior_predictive()


def test_labels_reach_every_group_and_survive_saving(tmp_path):
    import arviz as az

    days = pd.date_range("2020-01-01", periods=3, tz="UTC")
    with pm.Model(coords={"day": days, "term": pl.Series(["u", "v"])}) as model:
        x = pm.Data("x", np.column_stack([X, Y + 1]), dims=("day", "term"))
        mu = pm.Deterministic("mu", x @ pm.Normal("b", dims="term"), dims="day")
        pm.MvNormal("y", mu[:, None] * np.ones(2), np.eye(2), observed=x, dims=("day", None))
        pm.Data(
            "w", pd.Series([1, 2], pd.Index(["p", "q"], name="lot")), infer_dims_and_coords=True
        )
        pm.Data("scale", 2.0), pm.Data("v", X, dims="day")
        result = pm.sample(50, random_seed=1, compute_convergence_checks=False)
        pm.sample_posterior_predictive(result, extend_inferencedata=True)
        pm.compute_log_likelihood(result).to_netcdf(tmp_path / "result.nc")
        prior = pm.sample_prior_predictive(5)
    result = az.from_netcdf(tmp_path / "result.nc")
    names = ["posterior", "posterior_predictive", "log_likelihood"]
    names += ["observed_data", "constant_data"]
    for group in (*(result[name] for name in names), prior.prior, prior.prior_predictive):
        assert_array_equal(group["day"], days.tz_localize(None))
    assert result.posterior_predictive["y"].dims == ("chain", "draw", "day", "y_dim_1")
    assert result.log_likelihood["y"].dims == ("chain", "draw", "day")
    assert list(result.posterior["term"].values) == list(model.coords["term"]) == ["u", "v"]
    assert result.constant_data["w"].sel(lot="q") == 2
    assert result.posterior.attrs["inference_library_version"] == pm.__version__


def test_any_labels_can_be_saved(tmp_path):
    coords = {
        "month": pd.period_range("2020", periods=2, freq="M"),
        "date": [datetime.date(2020, 1, 1), datetime.date(2020, 1, 2)],
        "band": pd.cut([1, 5], [0, 2, 9]),
        "mixed": ["a", 1],
    }
    with pm.Model(coords=coords):
        pm.Normal("z", dims=tuple(coords))
        result = pm.sample_prior_predictive(3)
    result.to_netcdf(tmp_path / "result.nc")
    labels = {"month": "2020-02", "date": "2020-01-02", "band": "(2, 9]", "mixed": "1"}
    assert_array_equal(result.prior["z"].sel(labels), result.prior["z"][..., 1, 1, 1, 1])


def test_integer_data_can_become_fractions():
    with pm.Model():
        x = pm.Data("x", [1, 2])
        both = pm.Deterministic("both", np.stack([x + 1, x.astype(int)]))
        pm.Normal("y", 0, x)
        pm.set_data({"x": [-0.5, 2.5]})
        assert_array_equal(pm.draw(both), [[0.5, 3.5], [0, 2]])
        with pytest.raises(ValueError, match=r"'y' cannot use its data.*sigma=-0\.5"):
            pm.sample()


def test_a_pickled_model_still_follows_its_data():
    with pm.Model() as model:
        x = pm.Data("x", X)
        pm.Normal("z", pm.math.arange(x.shape[0]) * pm.HalfNormal("s"), shape=x.shape)
    model.initial_point()
    copy = pickle.loads(pickle.dumps(model))
    pm.set_data({"x": np.ones(5)}, copy)
    assert (pm.draw(copy["z"]).shape, pm.draw(model["z"]).shape) == ((5,), (3,))


@pytest.mark.parametrize(
    ("function", "options"),
    [
        (lambda b, x: b * x, {}),
        (lambda b, x: b * x, {"grad": lambda b, x: x}),
        (lambda b, x, rng: b * x, {"rng": True}),
        (lambda b, x: b[:, None] * x, {"vectorized": True}),
    ],
)
def test_a_simulator_predicts_and_fits_at_another_length(function, options):
    with pm.Model():
        x, b = pm.Data("x", X), pm.Normal("b")
        mu = pm.Deterministic("mu", pm.BlackBox(function, b, x, shape=x.shape, **options))
        pm.Normal("y", mu, 1, observed=pm.Data("data", Y))
        result = pm.sample(500, random_seed=1, cores=1)
        assert_moments(result.posterior["b"], 4 / 3, 1 / 3)
        pm.set_data({"x": [2.0, 3.0], "data": [4.0, 2.0]})
        assert mu.shape == (2,)
        if "rng" not in options:
            assert_allclose(mu.eval({b: 2.0}), [4, 6])
        new = pm.sample_posterior_predictive(result, random_seed=1).posterior_predictive["y"]
        assert_moments(new, np.array([8 / 3, 4]), np.array([7 / 3, 4]))
        assert_moments(pm.sample(500, random_seed=1, cores=1).posterior["b"], 1, 1 / 14)


def test_a_custom_density_follows_data_from_outside_its_parameters():
    with pm.Model():
        x, b = pm.Data("x", 0 * X), pm.Normal("b")
        pm.CustomDist("y", b, logp=lambda y, b: -0.5 * (y - b * x) ** 2, observed=Y)
        pm.set_data({"x": X})
        result = pm.sample(random_seed=1, idata_kwargs={"log_likelihood": True})
        assert_moments(result.posterior["b"], 4 / 3, 1 / 3)
        pm.CustomDist("z", logp=lambda z: -abs(z - b), observed=1.0)
        with pytest.raises(ValueError, match="'z' uses the variable b"):
            pm.sample()


@pytest.mark.parametrize("family", [pm.Poisson, lambda *a, **k: pm.NegativeBinomial(*a, 3, **k)])
def test_a_row_without_exposure_says_nothing(family):
    def logp(offsets, counts):
        with pm.Model() as model:
            family("y", pm.math.exp(pm.Normal("a") + np.array(offsets)), observed=counts)
        return model.compile_logp()({"a": 0.3}), *model.compile_dlogp()({"a": 0.3})

    np.testing.assert_allclose(logp([-np.inf, 0], [0, 2]), logp([0], [2]))


def test_censored_data_in_single_precision_is_still_at_its_limit():
    dist = pm.Censored.dist(pm.Normal.dist(), 0.1, 0.7)
    found = pm.logp(dist, np.array([0.1, 0.7], np.float32)).eval()
    np.testing.assert_allclose(found, pm.logp(dist, [0.1, 0.7]).eval())
