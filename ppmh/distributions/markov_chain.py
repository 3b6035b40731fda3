"""A Markov chain over the states 0, 1, ..., K - 1."""

from typing import Any

import numpy as np

from ppmh import math as m
from ppmh._errors import warn
from ppmh.distributions.arguments import check_component
from ppmh.distributions.base import Distribution
from ppmh.distributions.categorical import Categorical
from ppmh.distributions.formulas import category_draw, log_chance, pick
from ppmh.distributions.sized import Sized
from ppmh.distributions.supports import EXTENDED, SIMPLEX, Arrays, Integers, Support
from ppmh.graph import FLOAT, INT, Array, Node, Shape, as_node
from ppmh.graph.views import as_shape


class _Transitions(Support):
    event_ndim = 2

    def contains(self, value: Node) -> Node:
        return m.broadcast_to(SIMPLEX.contains(value), value.shape[:-1]).all(-1)

    def describe(self) -> str:
        return "a matrix in which each row holds probabilities that sum to 1"


class _Paths(Arrays):
    """Vectors of states, whose elements have these ends."""

    def __init__(self, count: int) -> None:
        super().__init__(Integers(0, count - 1))
        self.lower, self.upper = 0, count - 1


class DiscreteMarkovChain(Sized):
    """A series of states, each drawn given the one before it, or the last few.

    Density: f(x[0]) Π P[x[t - 1], x[t]], where f is that of `init_dist`.
    Support: Series of 0, 1, ..., K - 1, with time along the last axis.

    Args:
        P: The K by K probabilities of going from a row's state to a column's. With more lags it
            has one axis for each, the earliest first. Any axes before those are a batch.
        logit_P: Values whose softmax along the last axis is P, in place of `P`.
        steps: The length less `n_lags`. `shape`, `dims` or the data may give the length instead.
        init_dist: The `.dist()` of each of the first `n_lags` states. By default all are equally
            likely.
        n_lags: The number of earlier states on which each depends.
    """

    parameters = {"logit_P": Arrays(EXTENDED, 2), "P": _Transitions()}
    dtype = INT
    P: Node  # with one row for each run of `n_lags` states
    logit_P: Node
    init_dist: Distribution

    def configure(
        self,
        P: Any = None,
        logit_P: Any = None,
        steps: Any = None,
        init_dist: Any = None,
        n_lags: int = 1,
    ) -> None:
        if not isinstance(n_lags, int | np.integer) or n_lags < 1:
            raise ValueError(f"DiscreteMarkovChain got n_lags={n_lags!r}. Give 1, 2, 3 or more.")
        self.n_lags = int(n_lags)
        given = {"P": self._as_rows(P), "logit_P": self._as_rows(logit_P)}
        if self.set_one_of("P", "logit_P", **given) == "logit_P":
            self.P = m.softmax(self.logit_P, -1)
        count = self.P.shape[-1]
        if init_dist is None:
            init_dist = Categorical.dist(np.full(count, 1 / count))
            message = "DiscreteMarkovChain starts in any state. Give init_dist= to choose how."
            warn(message, UserWarning)
        check_component("DiscreteMarkovChain", init_dist, Distribution)
        if init_dist.dtype == FLOAT or init_dist.event_shape:
            raise ValueError(
                f"DiscreteMarkovChain cannot start from {init_dist!r}. Give init_dist a "
                "distribution of one state, such as pm.Categorical.dist(p)."
            )
        for end in (getattr(init_dist.support, x, None) for x in ("lower", "upper")):
            end = as_node(np.inf if end is None else end)
            if end.is_constant and not ((end.attr >= 0) & (end.attr < count)).all():
                raise ValueError(
                    f"DiscreteMarkovChain has the states 0 to {count - 1}, but {init_dist!r} has "
                    "others. Change init_dist or P."
                )
        self.init_dist = init_dist
        self.set_lengths((None if steps is None else as_shape(steps)[0] + self.n_lags,), "steps")

    def _as_rows(self, table: Any) -> Node | None:
        if table is None:
            return None
        table, axes = as_node(table), self.n_lags + 1
        if table.ndim < axes or len(set(table.shape[-axes:])) > 1:
            raise ValueError(
                f"DiscreteMarkovChain got transitions of shape {table.shape}. With "
                f"n_lags={self.n_lags}, the last {axes} axes must each have one place per state."
            )
        count = table.shape[-1]
        return table if axes == 2 else table.reshape(*table.shape[:-axes], -1, count)

    def check_lengths(self) -> None:
        if self.lengths[0] < self.n_lags:
            raise ValueError(
                f"DiscreteMarkovChain has the length {self.lengths[0]}. It needs at least "
                f"n_lags={self.n_lags}."
            )

    @property
    def support(self) -> Support:
        return _Paths(self.P.shape[-1])

    def density(self, x: Node) -> Node:
        count, lags, length = self.P.shape[-1], self.n_lags, self.lengths[0]
        by_logits = "logit_P" in vars(self)
        table = m.log_softmax(self.logit_P, -1) if by_logits else log_chance(self.P)
        entries = sum(x[..., lags - n : length - n] * count**n for n in range(lags + 1))
        moves = pick(table.reshape(*table.shape[:-2], 1, -1), entries).sum(-1)
        return sum((self.init_dist.masked_density(x[..., n]) for n in range(lags)), moves)

    def random(self, rng: Any, size: Shape) -> Any:
        shape = size + self.lengths
        return self.continued(rng, np.zeros(shape, INT), np.zeros(self.lengths, bool))

    def continued(self, rng: np.random.Generator, values: Array, known: Array) -> Array:
        """Return chains with the states after the `known` ones drawn. Parameters are arrays."""
        if not isinstance(rng, np.random.Generator):
            raise TypeError("Only NumPy draws a DiscreteMarkovChain.")
        if (known[..., 1:] > known[..., :-1]).any():
            raise NotImplementedError("A DiscreteMarkovChain can only go on from its known end.")
        size, (rows, count) = values.shape[:-1], self.P.shape[-2:]
        table = np.broadcast_to(np.asarray(self.P), (*size, rows, count))
        result, row = np.where(known, values, 0).astype(INT), np.zeros(size, INT)
        batch = np.indices(size, sparse=True)
        for t in range(values.shape[-1]):
            if not known[..., t].all():
                if t < self.n_lags:
                    drawn = self.init_dist.draw_with(rng, size)
                else:
                    drawn = category_draw(rng, table[(*batch, row)], size)
                result[..., t] = np.where(known[..., t], result[..., t], drawn)
            row = (row * count + result[..., t]) % rows
        return result

    def typical(self) -> Node:
        """Take the likeliest step each time, doubling the length of the path."""
        rows, count = self.P.shape[-2:]
        first = m.broadcast_to(m.cast(self.init_dist.typical(), INT), self.parameter_shape)
        path = first[..., None] * sum(count**n for n in range(self.n_lags))
        jumps = (m.argmax(self.P, -1) + np.arange(rows) * count) % rows
        while path.shape[-1] < self.lengths[0]:
            path = m.concatenate([path, pick(jumps[..., None, :], path)], -1)
            jumps = pick(jumps[..., None, :], jumps)
        return (path % count)[..., np.maximum(np.arange(self.lengths[0]) - self.n_lags + 1, 0)]
