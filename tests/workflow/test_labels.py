"""Labelled values go by their labels, and ambiguous labels are refused."""

import copy

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import ppmh as pm

SITES, YEARS = ["b", "c", "a"], [2021, 2020, 2022]
COORDS = {"site": SITES, "year": YEARS}
GRID = pd.DataFrame(np.arange(9.0).reshape(3, 3), SITES, YEARS)
SORTED = GRID.sort_index().sort_index(axis=1)
COLUMN = SORTED[2021]  # 0, 3, 6 in the order of SITES
BOTH = ("site", "year")


def logp(model, **point):
    return model.compile_logp()(point)


@pytest.mark.parametrize(
    "labels",
    [[1, "1"], [1, 1.0], [0.5, np.nan], ["a", None], pd.to_datetime(["2020", None]), ["a", "a"]],
    ids=str,
)
def test_repeated_or_missing_labels_are_refused_everywhere(labels):
    with pm.Model(coords={"g": ["x", "y"]}) as model:
        pm.Data("d", [1, 2], dims="g")
        series = pd.Series([1, 2], pd.Index(labels, name="h"))
        for attempt in (
            lambda: pm.Model(coords={"g": labels}),
            lambda: model.add_coord("h", labels),
            lambda: model.set_dim("g", 2, labels),
            lambda: pm.set_data({"d": [3, 4]}, coords={"g": labels}),
            lambda: pm.Data("e", series, infer_dims_and_coords=True),
        ):
            with pytest.raises(ValueError, match=r"repeat|names nothing"):
                attempt()
    assert model.coords == {"g": ("x", "y")} and model["d"].get_value().tolist() == [1, 2]


@pytest.mark.parametrize(
    "value",
    [
        SORTED,
        SORTED.T,
        xr.DataArray(SORTED.T, dims=("year", "site")),
        xr.DataArray(GRID.T.to_numpy(), dims=("year", "site")),
        pd.DataFrame(GRID.to_numpy()),
    ],
    ids=["frame", "transposed", "array", "names alone", "default index"],
)
def test_tables_are_matched(value):
    with pm.Model(coords=COORDS) as model:
        first = pm.Data("first", value, dims=BOTH)
        second = pm.Data("second", np.zeros((3, 3)), dims=BOTH)
        pm.set_data({"second": value})
        pm.Normal("seen", GRID.to_numpy(), observed=value, dims=BOTH)
        pm.Normal("mean", value, observed=GRID.to_numpy(), dims=BOTH)
        pm.Flat("start", initval=value, dims=BOTH)
    for got in (first.get_value(), second.get_value(), model.initial_point()["start"]):
        assert_array_equal(got, GRID)
    assert_allclose(logp(model), 18 * stats.norm.logpdf(0))


def test_a_series_broadcasts_along_its_own_dimension():
    with pm.Model(coords=COORDS) as model:
        pm.Normal("x", COLUMN, dims=BOTH)
    assert_array_equal(model.initial_point()["x"], [[0] * 3, [3] * 3, [6] * 3])


def test_a_covariance_is_matched_on_both_axes_and_a_factor_is_refused():
    cov = pd.DataFrame([[1, 0.5, 0], [0.5, 2, 0.3], [0, 0.3, 4]], SITES, SITES)
    other = cov.sort_index().sort_index(axis=1)
    with pm.Model(coords=COORDS) as model:
        pm.MvNormal("x", COLUMN, other, dims=("year", "site"))
        with pytest.raises(ValueError, match="`chol` of 'z'"):
            pm.MvNormal("z", chol=other * np.tri(3), dims="site")
    exact = 3 * stats.multivariate_normal([0, 3, 6], cov).logpdf(np.ones(3))
    assert_allclose(logp(model, x=np.ones((3, 3))), exact)


def test_starts_are_matched():
    still = pm.proposals.Custom(lambda rng, x: x, symmetric=True)
    with pm.Model(coords=COORDS):
        step = pm.MetropolisHastings([pm.Flat("x", dims="site")], still)
        result = pm.sample(
            1, tune=0, step=step, initvals={"x": COLUMN}, compute_convergence_checks=False
        )
    assert result.posterior["x"][0, 0].values.tolist() == [0, 3, 6]


def test_set_data_goes_by_the_new_labels():
    with pm.Model(coords=COORDS):
        data = pm.Data("d", COLUMN, dims="site")
        new = pd.Series([1.0, 2, 3], ["z", "a", "b"])
        with pytest.raises(ValueError, match=r"only in part: it lacks \['c'\].*to_numpy"):
            pm.set_data({"d": new})
        pm.set_data({"d": new}, coords={"site": ["a", "b", "z"]})
    assert data.get_value().tolist() == [2, 3, 1]


@pytest.mark.parametrize(
    ("labels", "index"), [(SITES, list("xyz")), (range(3), [4, 0, 2]), ([2, 0, 1], range(3))]
)
def test_an_unrelated_index_goes_by_position(labels, index):
    with pm.Model(coords={"row": labels}):
        assert pm.Data("d", pd.Series([1, 2, 3], index), dims="row").eval().tolist() == [1, 2, 3]


def test_shuffled_row_numbers_are_labels_only_if_named_so():
    series = pd.Series([1, 2, 3], [2, 0, 1])
    with pm.Model(coords={"row": range(3)}):
        with pytest.raises(ValueError, match="labels or old row numbers"):
            pm.Data("d", series, dims="row")
        assert pm.Data("d", series.rename_axis("row"), dims="row").eval().tolist() == [2, 3, 1]


@pytest.mark.parametrize(
    "declare",
    [
        lambda: pm.Normal("y", pm.Normal("b") * COLUMN, observed=COLUMN, dims="site"),
        lambda: pm.Normal("y", observed=pm.Data("d", COLUMN), dims="site"),
        lambda: pm.Normal("y", xr.DataArray(COLUMN, dims="site") * pm.Normal("b"), dims="site"),
        lambda: pm.Truncated("y", pm.Normal.dist(COLUMN), 0, dims="site"),
    ],
)
def test_orders_are_never_mixed(declare):
    with pm.Model(coords=COORDS), pytest.raises(ValueError, match=r"not in the order of.*site"):
        declare()


def test_a_copy_shares_nothing_and_arrays_are_copied():
    values = np.zeros(2)
    with pm.Model() as model:
        pm.Normal(
            "y", pm.Flat("m", initval=values, shape=2) + values, observed=pm.Data("d", values)
        )
    before, twin = logp(model), copy.copy(model)
    values += 7
    with twin:
        pm.set_data({"d": [1.0, 1.0]})
        pm.Potential("p", twin["m"] - 2)
    assert logp(model) == before
    assert_allclose(logp(twin), before - 5)


def test_observations_without_dims_must_be_in_the_order_of_their_parameters():
    y = pd.Series([1.0, 2.0], index=["b", "a"])
    with pm.Model(coords={"g": ["a", "b"]}):
        mean = pm.Normal("mean", dims="g")
        with pytest.raises(ValueError, match=r"'y' is ambiguous.*order of 'g'"):
            pm.Normal("y", 2 * mean, observed=y)
        pm.Normal("sorted", 2 * mean, observed=y.sort_index())
        pm.Normal("indexed", mean[[1, 0]], observed=y)
