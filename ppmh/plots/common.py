"""What the plots share: choosing draws, finding axes, and writing labels."""

import itertools
import re
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ppmh._errors import warn
from ppmh.graph import BOOL, FLOAT, INT, Array, as_array
from ppmh.results.columns import Columns, chosen_columns, variables

Names = str | Sequence[str] | None

MOST_ELEMENTS = 8  # panels stay legible
MOST_POINTS = 5000  # more would only paint over each other
_MARGINS = (1.1, 0.3, 0.75, 0.5)  # inches at the left, right, bottom and top of a lone panel
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}  # users' labels are not formulas


class Element(NamedTuple):
    """One scalar's draws, shaped (chain, draw)."""

    name: str
    draws: Array

    @property
    def is_discrete(self) -> bool:
        return self.draws.dtype != FLOAT

    @property
    def finite(self) -> Array:
        """All chains' draws that are not NaN or infinite."""
        is_finite = np.isfinite(self.draws)
        return self.draws.ravel() if is_finite.all() else self.draws[is_finite]


def _available(result: Any) -> dict[str, Any]:
    import xarray as xr

    if isinstance(result, xr.DataArray):
        return variables(result.to_dataset(name=result.name or "x"))
    if isinstance(result, xr.Dataset | xr.DataTree) or hasattr(result, "groups"):
        return variables(result)
    values = as_array(result)
    if not values.ndim or not values.size:
        raise ValueError(f"There are no draws in {result!r:.60}. Pass a result, or an array.")
    is_one_chain = values.ndim == 1 or (values.ndim == 2 and len(values) >= values.shape[1])
    values = values[None] if is_one_chain else values
    return {"x": xr.DataArray(values, dims=["chain", "draw", *map(str, range(values.ndim - 2))])}


def _elements_of(columns: Columns) -> Iterator[Element]:
    for name, index in zip(columns.names, np.ndindex(columns.values.shape[2:]), strict=True):
        yield Element(name, columns.values[:, :, *index])


def _numbers(draws: Array) -> Array:
    values = as_array(draws)
    return values.astype(INT) if values.dtype == BOOL else values


def elements(result: Any, var_names: Names, most: int | None = None) -> list[Element]:
    """Return the first `most` elements asked for. By default, warn if some have no room."""
    asked = chosen_columns(_available(result), var_names)
    every = itertools.chain(*map(_elements_of, asked))
    room = most or max(MOST_ELEMENTS, 0 if var_names is None else len(asked))
    chosen = [Element(name, _numbers(draws)) for name, draws in itertools.islice(every, room)]
    if most is None and (omitted := next(every, None)):
        warn(
            f"Only the first {room} elements are drawn. List others by name, as in "
            f"var_names=[{omitted.name!r}].",
            UserWarning,
        )
    for name, draws in chosen:
        if not np.isfinite(draws).any():
            raise ValueError(f"{name!r} has no finite draws. Leave it out with `var_names`.")
    if not chosen:
        raise ValueError("These variables hold no elements. Choose others with `var_names`.")
    return chosen


def panels(ax: Any, cells: Sequence[Any], size: tuple[float, float]) -> Array:
    """Return axes for cells of a grid, each a (row, column or slice), of about `size` inches.

    `ax` is None for a new figure, one axes to divide, or as many axes as there are cells.
    """
    import matplotlib.pyplot as plt

    if ax is not None and np.size(ax) == len(cells):
        return np.ravel(ax)
    rows = 1 + max(row for row, _ in cells)
    columns = 1 + max(column for _, column in cells if isinstance(column, int))
    if ax is None and len(cells) == 1:  # fixed margins: a layout engine would draw it all twice
        figure = plt.figure(figsize=size)
        left, right, bottom, top = np.divide(_MARGINS, np.repeat(size, 2))
        grid = figure.add_gridspec(left=left, right=1 - right, bottom=bottom, top=1 - top)
    elif ax is None:
        figure = plt.figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
        grid = figure.add_gridspec(rows, columns)
    elif np.size(ax) == 1:
        whole = np.ravel(ax)[0]
        figure, grid = whole.figure, whole.get_subplotspec().subgridspec(rows, columns)
        whole.remove()
    else:
        raise ValueError(f"`ax` holds {np.size(ax)} axes. Pass {len(cells)}, or one to divide.")
    return np.array([figure.add_subplot(grid[cell]) for cell in cells])


def panel_each(ax: Any, count: int) -> Array:
    """Return `count` axes, in rows of up to four."""
    size = (6.4, 4.2) if count == 1 else (3.6, 2.8)
    return panels(ax, [divmod(number, 4) for number in range(count)], size)


def _wrapped(ax: Any, text: str, pixels: float) -> str:
    """Break a text that is longer than a side of the axes, first of all before a bracket."""
    from matplotlib import rcParams

    letter = 0.55 * rcParams["font.size"] / 72 * ax.figure.dpi
    room = max(int(pixels / letter), 20)
    parts = [text] if len(text) <= room else re.split(r"(?=\[)", text, maxsplit=1)
    return "\n".join(line for part in parts for line in textwrap.wrap(part, room))


def label(ax: Any, x: str, y: str) -> None:
    for axis, text, side in zip((ax.xaxis, ax.yaxis), (x, y), ax.bbox.size, strict=True):
        axis.set_label_text(lines := _wrapped(ax, text, side), **PLAIN)
        if "\n" in lines:
            axis.label.set_fontsize("small")
        if set_limits := getattr(axis.get_major_formatter(), "set_powerlimits", None):
            set_limits((-3, 5))  # longer numbers would run into each other


def title(ax: Any, *lines: str) -> None:
    text = "\n".join(_wrapped(ax, line, ax.bbox.width) for line in lines)
    ax.set_title(text, fontsize="medium", **PLAIN)


def legend(ax: Any, **options: Any) -> None:
    for text in ax.legend(fontsize="small", **options).get_texts():
        text.set(**PLAIN)


def legend_above(ax: Any) -> None:
    legend(ax, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)


def whole_ticks(axis: Any) -> None:
    from matplotlib.ticker import MaxNLocator

    axis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))


def evenly(count: int, most: int = MOST_POINTS) -> Array:
    """Return up to `most` evenly spaced positions among `count`, with the first and the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)
