"""CSV files, read back by pandas."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import ppmh as pm
from ppmh.results.inference_data import dataset, inference_data


def result_of(arrays, **labels):
    return inference_data({"posterior": dataset(arrays, **labels)})


def written(result, **options):
    file = io.StringIO(newline="")
    pm.to_csv(result, file, **options)
    file.seek(0)
    return file


def test_a_run_is_read_back_exactly(tmp_path):
    with pm.Model(coords={"town": ["Århus", 'the "old", town\n']}):
        pm.Normal("a", dims="town")
        pm.Poisson("k", 3)
        result = pm.sample(300, random_seed=1, compute_convergence_checks=False)
    pm.to_csv(result, tmp_path / "draws.csv")
    table = pd.read_csv(tmp_path / "draws.csv")
    assert list(table) == ["chain", "draw", "a[Århus]", 'a[the "old", town\n]', "k"]
    assert_array_equal(table[["chain", "draw"]], list(np.ndindex(result.posterior["k"].shape)))
    assert_array_equal(table.iloc[:, 2:4], result.posterior["a"].values.reshape(-1, 2))
    assert_array_equal(table["k"], result.posterior["k"].values.ravel(), strict=True)
    stats = pd.read_csv(written(result, group="sample_stats"))
    assert_array_equal(stats["lp"], result.sample_stats["lp"].values.ravel())


def test_every_bit_survives_across_blocks():
    bits = np.random.default_rng(0).integers(-(2**63), 2**63, (2, 7000, 2, 3))
    x = bits.view(float).copy()
    x[0, 0] = [[np.inf, -np.inf, np.nan], [5e-324, 0.1, -0.0]]
    result = result_of({"x": x, "n": bits[..., 0, 0], "none": x[..., :0]})
    table = pd.read_csv(written(result))
    assert list(table)[2:6] == ["x[0, 0]", "x[0, 1]", "x[0, 2]", "x[1, 0]"]
    assert_array_equal(table.iloc[:, 2:8], x.reshape(-1, 6))
    assert_array_equal(table["n"], bits[..., 0, 0].ravel(), strict=True)


def test_a_selection_keeps_its_labels_in_any_axis_order():
    x = np.arange(24.0).reshape(2, 4, 3)
    part = result_of({"x": x, "y": x}).posterior.isel(chain=[1], draw=slice(2, None))
    part = part["x"].transpose("x_dim_0", "draw", "chain").to_dataset()
    assert_array_equal(pd.read_csv(written(part)), [[1, 2, 18, 19, 20], [1, 3, 21, 22, 23]])


def test_one_chain_an_element_and_a_variable_itself_can_be_chosen():
    with pm.Model():
        y = pm.Normal("y")
    x = np.arange(12.0).reshape(2, 2, 3)
    part = result_of({"x": x, "y": -x[..., 0]}).posterior.sel(chain=1)
    table = pd.read_csv(written(part, var_names=[y, "x[2]"]))
    assert list(table) == ["chain", "draw", "y", "x[2]"]
    assert_array_equal(table, [[1, 0, -6, 8], [1, 1, -9, 11]])


@pytest.mark.parametrize("suffix", [".gz", ".bz2", ".xz"])
def test_a_files_name_means_what_it_does_to_pandas(suffix, tmp_path, monkeypatch):
    for home in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(home, str(tmp_path))
    pm.to_csv(result_of({"é": np.full((1, 1), 0.1)}), f"~/draws.csv{suffix}")
    assert pd.read_csv(tmp_path / f"draws.csv{suffix}")["é"].item() == 0.1


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1+2", "@SUM(A1)", "\t=1", "\r=1"])
def test_no_cell_is_a_formula(text):
    arrays = {text: np.zeros((1, 1)), "b%s": np.zeros((1, 1, 1))}
    result = result_of(arrays, dims={"b%s": ["d"]}, coords={"d": [text], "chain": [text]})
    header, row = csv.reader(written(result))
    assert header[2:] == ["'" + text, f"b%s[{text}]"]
    assert row[0] == "'" + text


def test_a_mistake_leaves_the_file_alone(tmp_path):
    result, file = result_of({"a": np.zeros((1, 2)), "b": np.ones((1, 2))}), tmp_path / "kept.csv"
    pm.to_csv(result, file, var_names="b")
    with pytest.raises(ValueError, match=r"no draws of 'c'. Choose from \['a', 'b'\]"):
        pm.to_csv(result, file, var_names=["a", "c"])
    with pytest.raises(ValueError, match="no group 'prior'"):
        pm.to_csv(result, file, group="prior")
    assert file.read_text() == '"chain","draw","b"\n0,0,1.0\n0,1,1.0\n'
