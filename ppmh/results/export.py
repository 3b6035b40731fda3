"""Draws as a CSV file."""

import bz2
import contextlib
import gzip
import lzma
import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from ppmh.results.columns import chosen_columns, variables

_CELLS_AT_ONCE = 50_000
_FORMULA_STARTS = ("=", "+", "-", "@")
_STREAMS = ("/dev/std", "/dev/fd/", "/proc/")
_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def _text(label: Any) -> str:
    """Quote a cell. An apostrophe keeps a spreadsheet from running it as a formula."""
    text = str(label)
    if text.lstrip().startswith(_FORMULA_STARTS):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"'


def _cells(values: Any) -> Any:
    return values if values.dtype.kind in "fiub" else np.vectorize(_text, [object])(values)


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """Yield a new file, which takes the place of `path` only once it is whole."""
    target = path.resolve()  # a link keeps pointing at it
    if target.exists():
        target.open("ab").close()  # raises if the user may not write to it
    with tempfile.TemporaryDirectory(prefix=".", dir=target.parent) as folder:
        yield (draft := Path(folder, target.name))
        with draft.open("ab") as file:
            os.fsync(file)
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)


@contextlib.contextmanager
def _opened(path: Any) -> Iterator[TextIO]:
    if not isinstance(path, str | os.PathLike):
        yield path
        return
    path = Path(path).expanduser()
    opener = _OPENERS.get(path.suffix.lower(), open)
    # /dev/stdout and /dev/fd/3 stand for open streams, even where those lead to a file.
    is_stream = path.as_posix().startswith(_STREAMS) or (path.exists() and not path.is_file())
    with (
        contextlib.nullcontext(path) if is_stream else _replacing(path) as destination,
        opener(destination, "wt", encoding="utf-8", newline="") as file,
    ):
        yield file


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
        path: A file name or an open text file. A name ending in .gz, .bz2 or .xz is compressed.
            If the export fails, an older file of that name is left as it was.
        var_names: Variables, or elements such as "beta[0]"; all by default.
        group: The group to write, such as "sample_stats" or "posterior_predictive".

    Examples:
        >>> result = pm.mh_sample(lambda x: -x * x, 0.0, random_seed=1)
        >>> pm.to_csv(result, "draws.csv")
        >>> with open("draws.csv") as file:
        ...     print(file.readline().strip())
        "chain","draw","x"
    """
    available = variables(result, group)
    columns, first = chosen_columns(available, var_names), next(iter(available.values()))
    header = ["chain", "draw", *(name for each in columns for name in each.names)]
    titles = list(map(_text, header))
    if len(set(titles)) < len(titles):
        raise ValueError(
            f"Two columns would be called {Counter(titles).most_common(1)[0][0]}. Rename a "
            "variable or a label, as with .assign_coords, or choose other `var_names`."
        )
    chains, draws = (_cells(first[dim].values) for dim in ("chain", "draw"))
    arrays = [_cells(each.values) for each in columns]
    row = ",".join(["%s"] * len(header)) + "\n"  # a float's str is the shortest that is exact
    rows_at_once = max(_CELLS_AT_ONCE // len(header), 1)

    with _opened(path) as file:
        file.write(",".join(titles) + "\n")
        for number, chain in enumerate(chains.tolist()):
            for start in range(0, len(draws), rows_at_once):
                rows = slice(start, start + rows_at_once)
                count = len(draws[rows])
                parts = [np.full(count, chain), draws[rows], *(x[number, rows] for x in arrays)]
                cells = np.hstack([part.reshape(count, -1) for part in parts], dtype=object)
                file.write(row * count % tuple(cells.ravel().tolist()))
