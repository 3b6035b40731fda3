"""Data in any container, and the messages for what cannot work."""

import operator
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr

from ppmh import Model
from ppmh import math as m
from ppmh.graph import FLOAT, INT, as_array, as_node, placeholder

x, k = placeholder("x", (3,)), placeholder("k", (), INT)

WHOLE = {
    "list": [1, 2, 200],
    "tuple": (1, 2, 200),
    "uint8": np.array([1, 2, 200], np.uint8),
    "uint64": np.array([1, 2, 200], np.uint64),
    "big-endian": np.array([1, 2, 200], ">i4"),
    "objects": np.array([1, 2, 200], object),
    "strided": np.array([200, 0, 2, 0, 1])[::-2],
    "unmasked": np.ma.array([1, 2, 200]),
    "series": pd.Series([1, 2, 200], index=[9, 4, 6]),
    "nullable": pd.Series([1, 2, 200], dtype="Int64"),
    "categorical": pd.Series([1, 2, 200], dtype="category"),
    "polars": pl.Series([1, 2, 200]),
    "xarray": xr.DataArray([1, 2, 200]),
}
GAPPED = {
    "none": [1, None, 0.5],
    "float32": np.array([1, np.nan, 0.5], np.float32),
    "masked": np.ma.array([1, 7, 0.5], mask=[0, 1, 0]),
    "masked items": list(np.ma.array([1, 7, 0.5], mask=[0, 1, 0])),
    "nullable": pd.Series([1, pd.NA, 0.5], dtype="Float64"),
    "polars": pl.Series([1.0, None, 0.5]),
    "exact numbers": [Decimal(1), None, Fraction(1, 2)],
}


@pytest.mark.parametrize("name", WHOLE)
def test_containers_of_integers(name):
    data = WHOLE[name]
    np.testing.assert_array_equal(as_array(data), np.array([1, 2, 200], INT), strict=True)
    np.testing.assert_array_equal((x * data).eval({x: [2, 2, 2]}), [2, 4, 400])


@pytest.mark.parametrize("name", ["list", "uint8", "series", "nullable"])
def test_containers_on_the_left(name):
    np.testing.assert_array_equal((WHOLE[name] - x).eval({x: [2, 2, 2]}), [-1, 0, 198])


@pytest.mark.parametrize("name", GAPPED)
def test_gaps_become_nan(name):
    np.testing.assert_array_equal(as_array(GAPPED[name]), np.array([1, np.nan, 0.5]), strict=True)


def test_the_rows_of_a_list_keep_their_masks():
    row = np.ma.array([1, 99], mask=[0, 1])
    np.testing.assert_array_equal(as_array([[row, (2, 3)]]), [[[1, np.nan], [2, 3]]])


@pytest.mark.parametrize("combine", [operator.mul, operator.pow, operator.lt, operator.matmul])
def test_polars_on_the_left_names_the_fix(combine):
    with pytest.raises(TypeError, match=r"series\.to_numpy\(\) \* x"), Model():
        combine(WHOLE["polars"], x)


def test_a_table_on_the_left_of_a_product():
    columns = {"a": [1, 2], "b": [0.5, 1.5], "c": [0, 1]}
    np.testing.assert_array_equal((pl.DataFrame(columns) @ x).eval({x: [1, 2, 4]}), [2, 9])
    with pytest.raises(TypeError, match=r"frame\.to_numpy\(\) @ x"):
        pd.DataFrame(columns) @ x


def test_tables_and_huge_integers():
    columns = {"a": [1, 2, 3], "b": [0.5, 1.5, 2.5], "c": [True, False, True]}
    for table in (pd.DataFrame(columns), pl.DataFrame(columns)):
        np.testing.assert_array_equal(m.dot(table, x).eval({x: [1, 2, 4]}), [6, 5, 12])
    assert as_array(np.array([2**63], np.uint64)).dtype == FLOAT


def test_constants_are_copies_and_equal_expressions_are_one_node():
    data = np.array([1.0, 2, 3])
    node = x + data
    assert node is x + data.copy()
    data[0] = 9
    assert node.eval({x: np.zeros(3)})[0] == 1
    assert as_node(1) is not as_node(1.0)
    assert placeholder("x", (3,)) is not x


def test_lists_of_nodes_are_stacked():
    np.testing.assert_array_equal(
        as_node([[x[0], 1], [2, k]]).eval({x: [7, 0, 0], k: 3}), [[7, 1], [2, 3]]
    )


def add_in_place():
    total = np.zeros(3)
    total += x


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: x + np.ones(4), ValueError, r"\(3,\) and \(4,\).*x\[:, None\]"),
        (lambda: np.ones((2, 4)) @ x, ValueError, r"\(2, 4\) and \(3,\).*matrix product"),
        (lambda: m.broadcast_to(x, (1,)), ValueError, r"\(3,\) does not fit"),
        (lambda: m.concatenate([x, np.ones((2, 2))]), ValueError, r"join shapes \(3,\), \(2, 2\)"),
        (lambda: m.cholesky(x), ValueError, r"square matrix.*\(3,\)"),
        (lambda: x.squeeze(0), ValueError, "length is not 1"),
        (lambda: x[:0].max(), ValueError, "empty"),
        (lambda: np.sum(x, 0, float), TypeError, "no dtype"),
        (lambda: x.eval(), ValueError, "x has no value"),
        (lambda: x[[0, 3]], IndexError, "Index 3 is out of range.*0 to 2"),
        (lambda: x[3], IndexError, "3 is out of"),
        (lambda: x[[0.5]], IndexError, "0.5 is not a whole number"),
        (lambda: x[x], IndexError, r"x holds floats.*astype\(int\)"),
        (lambda: x[:k], IndexError, "pm.math.switch"),
        (lambda: x[x > 0], IndexError, "pm.math.switch"),
        (lambda: x[[True, False]], IndexError, r"mask of shape \(2,\).*x"),
        (lambda: x[0, 0], IndexError, "x has shape.*too few axes"),
        (lambda: max(k, 1), TypeError, "pm.math.switch"),
        (lambda: float(k), TypeError, "k has no value.*pm.BlackBox"),
        (lambda: np.median(x), TypeError, "`median`.*pm.BlackBox"),
        (lambda: len(k), TypeError, "k is a scalar"),
        (lambda: x & x, TypeError, "brackets"),
        (lambda: x + np.array(["a", "b", "c"]), TypeError, "real numbers.*'a'"),
        (lambda: x[pd.Series(["7", None, "b"], name="shop")], TypeError, "'shop'.*'b'.*np.unique"),
        (lambda: x * 1j, TypeError, "real numbers"),
        (lambda: x + None, TypeError, "real numbers.*None"),
        (add_in_place, TypeError, "a = a \\+ x"),
    ],
)
def test_mistakes_name_the_cause_and_the_fix(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()
