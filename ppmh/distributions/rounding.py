"""Tells which data stands for a limit, from which only rounding separates it."""

import numpy as np

from ppmh.graph import FLOAT, Array

_DOUBLE, _SINGLE = 16 * float(np.finfo(FLOAT).eps), 4 * float(np.finfo(np.float32).eps)
_SHARE_OF_SPREAD = 1e-4  # keeps precise data that lies far from zero, such as timestamps, apart


def _was_stored_as(values: Array, dtype: type, decimals: int) -> bool:
    """Short decimals, such as 100 or 0.5, fit every dtype, and so say nothing."""
    values = values[np.isfinite(values)]
    return bool((values.astype(dtype) == values).all() and (values.round(decimals) != values).any())


@np.errstate(all="ignore")
def within_rounding(data: Array, limit: Array) -> Array:
    """Return where data differs from a limit only by arithmetic, or by a narrower dtype.

    0.3 - 0.2 - 0.1 counts as zero, but two positive numbers are compared only by their ratio.
    """
    data, limit = np.asarray(data, FLOAT), np.asarray(limit, FLOAT)
    gap, size = abs(data - limit), abs(limit)
    finite = np.isfinite(gap)
    unit = np.where(
        (data > 0) & (limit > 0), 0.0, min(1.0, np.max(abs(data), where=~np.isnan(data), initial=0))
    )
    spread = np.max(gap, where=finite, initial=0)
    near = gap <= _DOUBLE * np.maximum(size, unit)
    near |= gap <= np.minimum(_SINGLE * size, _SHARE_OF_SPREAD * spread)
    for dtype in np.float32, np.float16:
        if _was_stored_as(data, dtype, 0) or _was_stored_as(limit, dtype, 3):
            rounded: Array = limit.astype(dtype)
            near |= (data.astype(dtype) == rounded) & np.isfinite(rounded) & (rounded != 0)
    return near & finite
