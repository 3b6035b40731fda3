"""A proposal written in any Python."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ppmh import math as m
from ppmh._errors import DiscreteVariableError
from ppmh.black_boxes.box import fits, numbers_from
from ppmh.compiler.machine import Borrower, each_row
from ppmh.graph import FLOAT, INT, Array, Callback, Node, Noise, call
from ppmh.graph.noise import keyed_generator
from ppmh.model.joint import Unknown
from ppmh.proposals.base import Block, Candidate, Proposal, unflatten
from ppmh.target.point import Point

_REALS = (np.float64, float)


class _Draw(Borrower):
    """Returns each chain's candidate, several variables as one vector. Chains draw in turn."""

    def __init__(self, draw: Callable[..., Any], block: Block) -> None:
        self.draw, self.unknowns = draw, block.unknowns
        values = [unknown.value for unknown in block.unknowns]
        self.shape = values[0].shape if len(values) == 1 else (sum(x.size for x in values),)
        self.dtype = FLOAT if any(value.dtype == FLOAT for value in values) else INT
        # Results of these types need no check and no copy.
        plain = _REALS if self.dtype == FLOAT else (int, np.int64)
        self._plain = () if values[0].shape else plain

    def __call__(self, *rows: Array) -> Any:
        draw, rng = self.draw, keyed_generator(rows[0].item(0))
        if len(rows) > 2:
            return [self._joined(draw(rng, *row)) for row in _tuples(rows[1:])]
        plain, drawn = self._plain, []
        for x in each_row(rows[1]):
            y = draw(rng, x)
            drawn.append(y if type(y) in plain else _checked(self.unknowns[0], y))
        return drawn

    def _joined(self, drawn: Any) -> Array:
        listed = isinstance(drawn, list | tuple) or np.ndim(drawn) > 0
        if not listed or len(drawn) != len(self.unknowns):
            names = ", ".join(unknown.name for unknown in self.unknowns)
            raise ValueError(
                f"`draw` returned {drawn!r:.80}. Return one value for each of {names}."
            )
        return np.concatenate(list(map(_checked, self.unknowns, drawn)), axis=None)


def _checked(unknown: Unknown, drawn: Any) -> Array:
    """Return a copy of a candidate; raise unless the variable can hold it."""
    name, like = unknown.name, unknown.value
    if type(drawn) is np.ndarray and drawn.shape == like.shape and drawn.dtype == like.dtype:
        return drawn.copy()
    values = numbers_from(drawn, f"The proposal for {name!r}")
    if not fits(values.shape, like.shape):
        raise ValueError(
            f"The proposal for {name!r} drew shape {values.shape}. It must be {like.shape}."
        )
    if like.dtype != FLOAT and values.dtype == FLOAT:
        broken = ~np.isfinite(values) | (values != np.rint(values))
        if broken.any():
            raise DiscreteVariableError(
                f"{name!r} is discrete, but its proposal drew {values[broken][0]}. Draw whole "
                "numbers."
            )
    return values.reshape(like.shape).astype(like.dtype)


class _Hastings(Borrower):
    """Takes the current values, then the candidate's."""

    def __init__(self, logq: Callable[[Any, Any], Any]) -> None:
        self.logq = logq

    def __call__(self, *rows: Array) -> Any:
        logq, half, terms = self.logq, len(rows) // 2, []
        if half == 1 and rows[0].ndim == 1:  # numbers, which `logq` cannot overwrite
            for x, y in zip(rows[0].flat, rows[1].flat):  # noqa: B905  (a keyword doubles its cost)
                reverse = logq(x, y)
                reverse = float(reverse) if type(reverse) in _REALS else _total(reverse)
                forward = logq(y, x)
                forward = float(forward) if type(forward) in _REALS else _total(forward)
                terms.append(reverse - forward)
            return terms
        sides = (rows[:half], rows[half:]) * 2
        own = [_tuples(side) if half > 1 else each_row(side[0]) for side in sides]
        return [
            _total(logq(x, y)) - _total(logq(y_again, x_again))  # reverse less forward
            for x, y, x_again, y_again in zip(*own, strict=False)
        ]


def _tuples(rows: Sequence[Array]) -> Iterable[tuple[Any, ...]]:
    return zip(*map(each_row, rows), strict=False)


def _total(log_q: Any) -> float:
    return float(log_q if isinstance(log_q, float) else numbers_from(log_q, "`logq`").sum())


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

    def hastings(self) -> Callback | None:
        """Return what gives the Hastings terms, from the current values and the candidates."""
        return None if self.logq is None else _Hastings(self.logq)

    def propose(self, point: Point, noise: Noise, turn: Node) -> Candidate:
        old = self.block.values(point)
        drawn = unflatten(m.ravel(call(_Draw(self.draw, self.block), noise.key(), *old)), old)
        new = [m.cast(value, like.dtype) for value, like in zip(drawn, old, strict=True)]
        candidate = self.block.candidate(point, new, noise)
        if hastings := self.hastings():
            possible = m.isfinite(candidate.log_target_ratio()) & candidate.differs
            candidate.log_hastings += call(hastings, *old, *new, needed=possible)
        return candidate
