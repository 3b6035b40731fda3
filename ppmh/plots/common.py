"""What the plots share: choosing draws, finding axes, and writing labels."""

import itertools
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ppmh.columns import element_names, unknown_name, variables, wanted_names
from ppmh.graph import BOOL, FLOAT, INT, Array, as_array

Names = str | Sequence[str] | None

MOST_ELEMENTS = 8  # panels stay legible
MOST_POINTS = 5000  # more would only paint over each other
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
    if isinstance(result, xr.Dataset | xr.DataTree) or hasattr(result, "posterior"):
        return variables(result)
    values = as_array(result)
    if not values.ndim or not values.size:
        raise ValueError(f"There are no draws in {result!r:.60}. Pass a result, or an array.")
    is_one_chain = values.ndim == 1 or (values.ndim == 2 and len(values) >= values.shape[1])
    values = values[None] if is_one_chain else values
    return {"x": xr.DataArray(values, dims=["chain", "draw", *map(str, range(values.ndim - 2))])}


def _elements_of(name: str, array: Any) -> Iterator[Element]:
    values = array.values
    for label, index in zip(element_names(name, array), np.ndindex(values.shape[2:]), strict=True):
        yield Element(label, values[:, :, *index])


def _named(name: str, available: dict[str, Any]) -> Iterator[Element]:
    if name in available:
        return _elements_of(name, available[name])
    for whole, array in available.items():
        if str(name).startswith(whole + "["):
            for element in _elements_of(whole, array):
                if element.name == name:
                    return iter([element])
    raise unknown_name(name, available)


def _numbers(draws: Array) -> Array:
    values = as_array(draws)
    return values.astype(INT) if values.dtype == BOOL else values


def elements(result: Any, var_names: Names, most: int | None = None) -> list[Element]:
    """Return the first `most` elements asked for. By default, warn if some have no room."""
    available = _available(result)
    names = wanted_names(var_names, available)
    every = itertools.chain(*[_named(name, available) for name in names])
    room = most or max(MOST_ELEMENTS, 0 if var_names is None else len(names))
    chosen = [Element(name, _numbers(draws)) for name, draws in itertools.islice(every, room)]
    if most is None and (omitted := next(every, None)):
        warnings.warn(
            f"Only the first {room} elements are drawn. List others by name, as in "
            f"var_names=[{omitted.name!r}].",
            stacklevel=3,
        )
    for name, draws in chosen:
        if not np.isfinite(draws).any():
            raise ValueError(f"{name!r} has no finite draws. Leave it out with `var_names`.")
    if not chosen:
        raise ValueError(f"{names} hold no elements. Choose others with `var_names`.")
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
    if ax is None:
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
    size = (6.0, 3.8) if count == 1 else (3.6, 2.8)
    return panels(ax, [divmod(number, 4) for number in range(count)], size)


def label(ax: Any, x: str, y: str) -> None:
    ax.set_xlabel(x, **PLAIN)
    ax.set_ylabel(y, **PLAIN)


def legend(ax: Any, **options: Any) -> None:
    for text in ax.legend(fontsize="small", **options).get_texts():
        text.set(**PLAIN)


def whole_ticks(axis: Any) -> None:
    from matplotlib.ticker import MaxNLocator

    axis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))


def evenly(count: int, most: int = MOST_POINTS) -> Array:
    """Return up to `most` evenly spaced positions among `count`, with the first and the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)
