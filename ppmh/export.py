"""Draws as a CSV file."""

import contextlib
import os
from collections.abc import Sequence
from typing import Any, TextIO

import numpy as np

from ppmh.columns import element_names, unknown_name, variables, wanted_names

_CELLS_AT_ONCE = 50_000
_FORMULA_STARTS = ("=", "+", "-", "@")


def _text(label: Any) -> str:
    """Quote a cell. An apostrophe keeps a spreadsheet from running it as a formula."""
    text = str(label)
    if text.lstrip().startswith(_FORMULA_STARTS):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"'


def _cells(values: Any) -> Any:
    return values if values.dtype.kind in "fiub" else np.vectorize(_text, [object])(values)


def to_csv(
    result: Any,
    path: str | os.PathLike[str] | TextIO,
    *,
    var_names: str | Sequence[str] | None = None,
    group: str = "posterior",
) -> None:
    """Write one row per chain and draw, and one column per element, at full precision.

    Args:
        result: What `pm.sample` or a prediction returned.
        path: A file name or an open text file.
        var_names: The variables to write; all by default.
        group: The group to write, such as "sample_stats" or "posterior_predictive".
    """
    available = variables(result, group)
    names = wanted_names(var_names, available)
    for name in names:
        if name not in available:
            raise unknown_name(name, available)
    header = ["chain", "draw", *(x for n in names for x in element_names(n, available[n]))]
    chains, draws = (_cells(available[names[0]][dim].values) for dim in ("chain", "draw"))
    arrays = [_cells(available[name].values) for name in names]
    row = ",".join(["%s"] * len(header)) + "\n"  # a float's str is the shortest that is exact
    rows_at_once = max(_CELLS_AT_ONCE // len(header), 1)

    with (
        open(path, "w", encoding="utf-8", newline="")
        if isinstance(path, str | os.PathLike)
        else contextlib.nullcontext(path)
    ) as file:
        file.write(",".join(map(_text, header)) + "\n")
        for number, chain in enumerate(chains.tolist()):
            for start in range(0, len(draws), rows_at_once):
                rows = slice(start, start + rows_at_once)
                count = len(draws[rows])
                parts = [np.full(count, chain), draws[rows], *(x[number, rows] for x in arrays)]
                cells = np.hstack([part.reshape(count, -1) for part in parts], dtype=object)
                file.write(row * count % tuple(cells.ravel().tolist()))
