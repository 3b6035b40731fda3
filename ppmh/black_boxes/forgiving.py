"""Calls at points far from the posterior, where a user's function is allowed to fail."""

import numpy as np

from ppmh.graph import INT, Array, Callback, Node


class Forgiving(Callback):
    """Gives NaN, and so no density, for each row at which the calls raise."""

    def __init__(self, calls: Callback, like: Node) -> None:
        self.calls, self.blank = calls, np.full(like.shape, np.nan if like.dtype != INT else 0)

    def __call__(self, *rows: Array) -> Array:
        try:
            with np.errstate(all="ignore"):
                return self.calls(*(x.copy() for x in rows))
        except Exception:
            if len(rows[0]) == 1:
                return self.blank[None]
        return np.array([self(*(x[None] for x in row))[0] for row in zip(*rows, strict=True)])
