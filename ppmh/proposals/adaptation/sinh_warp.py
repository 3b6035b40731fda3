"""The warp `offset = sinh(bend w) / bend`, for arrays with `xp=numpy` or nodes with `ppmh.math`.

It is linear within `1 / bend` of zero and exponential beyond, so `w` has the shorter tails.
"""

from typing import Any


def inward(offset: Any, bend: Any, xp: Any) -> Any:
    """Return w."""
    size = bend * xp.abs(offset)
    return xp.sign(offset) * xp.log(size + xp.sqrt(1 + size * size)) / bend


def outward(w: Any, bend: Any, xp: Any) -> Any:
    """Return the offset."""
    grown = xp.exp(bend * xp.abs(w))
    return xp.sign(w) * (grown - 1 / grown) / (2 * bend)


def log_slope(offset: Any, bend: Any, xp: Any) -> Any:
    """Return the log of d offset / dw."""
    return 0.5 * xp.log(1 + xp.square(bend * offset))
