"""A proposal written in any Python."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ppmh import math as m
from ppmh.graph import FLOAT, Array, Callback, Node, Noise, call
from ppmh.graph.noise import keyed_generator
from ppmh.model.point import Point
from ppmh.proposals.base import Block, Candidate, Proposal, unflatten


class _Draw(Callback):
    def __init__(self, draw: Callable[..., Any], block: Block) -> None:
        self.draw, self.unknowns = draw, block.unknowns
        self.shape = (sum(unknown.value.size for unknown in block.unknowns),)

    def __call__(self, *rows: Array) -> Any:
        drawn = [self.draw(keyed_generator(key), *row) for key, *row in zip(*rows, strict=True)]
        if len(self.unknowns) == 1:
            return self._checked(0, drawn)
        if any(
            np.ndim(np.array(row, object)) == 0 or len(row) != len(self.unknowns) for row in drawn
        ):
            raise ValueError(f"`draw` must return {len(self.unknowns)} values, one per variable.")
        return np.hstack([self._checked(*pair) for pair in enumerate(zip(*drawn, strict=True))])

    def _checked(self, number: int, drawn: Any) -> Array:
        name, like = self.unknowns[number].name, self.unknowns[number].value
        values = np.asarray(drawn, FLOAT)
        if values.shape[1:] != like.shape and not values[0].size == like.size == 1:
            raise ValueError(
                f"The proposal for {name!r} drew shape {values.shape[1:]}. It must be {like.shape}."
            )
        if like.dtype != FLOAT and (values != np.rint(values)).any():
            raise ValueError(
                f"{name!r} holds integers, but its proposal drew "
                f"{values[values != np.rint(values)][0]}. Draw whole numbers, or start from floats."
            )
        return values.reshape(len(values), -1)


class _Hastings(Callback):
    def __init__(self, logq: Callable[[Any, Any], Any]) -> None:
        self.logq = logq

    def __call__(self, *rows: Array) -> Any:
        half = len(rows) // 2
        old, new = rows if half == 1 else (zip(*r, strict=True) for r in (rows[:half], rows[half:]))
        logq = self.logq
        pairs = np.array([(logq(x, y), logq(y, x)) for x, y in zip(old, new, strict=True)], FLOAT)
        log_q_reverse, log_q_forward = pairs.reshape(len(pairs), 2, -1).sum(axis=2).T
        with np.errstate(invalid="ignore"):
            return log_q_reverse - log_q_forward


class Custom(Proposal):
    """Candidates from `draw(rng, x)`, corrected by `logq(to, given)`.

    `logq` is the log-density of proposing `to` from `given`; its elements are summed. Declare
    `symmetric=True` instead if that equals the reverse. With several variables, `draw` takes
    and returns one value for each, and `to` and `given` are tuples.
    """

    unconstrained = False

    def __init__(
        self,
        draw: Callable[..., Any],
        logq: Callable[[Any, Any], Any] | None = None,
        *,
        symmetric: bool = False,
    ) -> None:
        if logq is None and not symmetric:
            raise ValueError(
                "A Custom proposal needs `logq(to, given)` for its Hastings term, or "
                "`symmetric=True` if proposing y from x is as likely as x from y."
            )
        if logq is not None and symmetric:
            raise ValueError("Give a Custom proposal `logq` or `symmetric=True`, not both.")
        if not callable(draw) or not (symmetric or callable(logq)):
            raise TypeError("Custom takes functions: draw(rng, x) and logq(to, given).")
        self.draw, self.logq = draw, logq

    def propose(self, point: Point, noise: Noise, turn: Node) -> Candidate:
        old = self.block.values(point)
        drawn = unflatten(call(_Draw(self.draw, self.block), noise.key(), *old), old)
        new = [m.cast(value, like.dtype) for value, like in zip(drawn, old, strict=True)]
        candidate = self.block.candidate(point, new, noise)
        if self.logq is not None:
            possible = m.isfinite(candidate.log_target_ratio()) & candidate.differs
            candidate.log_hastings += call(_Hastings(self.logq), *old, *new, needed=possible)
        return candidate
