"""Users' data, in whatever container, as arrays of the graph's three dtypes."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]

FLOAT, INT, BOOL = np.dtype(np.float64), np.dtype(np.int64), np.dtype(np.bool_)
_BY_KIND = {"f": FLOAT, "i": INT, "u": INT, "b": BOOL}
# An open model sets this, to be shown each pandas or xarray value that is taken by position.
ON_LABELS: ContextVar[Callable[[Any], None] | None] = ContextVar("on_labels", default=None)


def standard_dtype(dtype: Any) -> np.dtype:
    """Return the graph's dtype for any real NumPy dtype."""
    return _BY_KIND[np.dtype(dtype).kind]


def as_array(data: Any) -> Array:
    """Copy data by position into a float64, int64 or bool array. Gaps become NaN."""
    if hasattr(data, "loc") and (show := ON_LABELS.get()) is not None:
        show(data)
    values = np.asarray(_unmasked(data))
    if values.dtype == object and data is not None:
        values = _from_objects(values)
    if values.dtype.kind in "OU" and values.ndim and (text := _first_text(values)) is not None:
        name = getattr(data, "name", None)
        raise TypeError(
            f"Expected real numbers, but {f'the column {name!r}' if name else 'the data'} holds "
            f"text, such as {text!r:.40}. Convert it to numbers; for categories, use "
            "`labels, codes = np.unique(column, return_inverse=True)`."
        )
    if values.dtype.kind not in _BY_KIND:
        raise TypeError(f"Expected real numbers, but got {data!r:.80}. Convert it to numbers.")
    too_large = values.dtype == np.uint64 and values.max(initial=0) > np.iinfo(INT).max
    return np.array(values, FLOAT if too_large else standard_dtype(values.dtype), order="C")


def _first_text(values: Array) -> str | None:
    """Return an element that is text; one that is no number either, if there is such a one."""
    texts = (str(value) for value in values.flat if isinstance(value, str))
    first = next(texts, None)
    words = (x for x in (first, *texts) if x and x != "nan" and x.strip("-+.e0123456789"))
    return next(words, first)


def _unmasked(data: Any) -> Any:
    """Put NaN under masks, which NumPy would drop from the rows of a list."""
    if isinstance(data, np.ma.MaskedArray) and np.ma.is_masked(data):
        return np.ma.filled(data.astype(FLOAT), np.nan)
    kinds = set(map(type, data)) if isinstance(data, list | tuple) else ()
    is_nested = any(issubclass(kind, list | tuple | np.ma.MaskedArray) for kind in kinds)
    return [*map(_unmasked, data)] if is_nested else data


def _from_objects(values: Array) -> Array:
    import pandas as pd  # only columns with gaps or mixed types need it

    filled = np.array(np.where(pd.isna(values), np.nan, values).tolist())
    try:
        return filled.astype(FLOAT) if filled.dtype == object else filled  # Decimal, Fraction
    except (TypeError, ValueError):
        return filled
