"""A local search for values that a model's declared terms allow.

It counts the elements of the terms that are not finite, redraws only the elements of unknowns
that those depend on, and keeps what lowers the count. No black box is called.
"""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ppmh import math as m
from ppmh.engine.scatter import centre
from ppmh.engine.start.initvals import prior_draw
from ppmh.graph import FLOAT, Array, Node, as_node, descendants, evaluate, placeholder, toposort
from ppmh.graph.control import CALL
from ppmh.graph.sparsity import dependence
from ppmh.model.joint import Unknown
from ppmh.model.points import plain_joint
from ppmh.target.target import Target

_PATIENCE = 60  # rounds without progress
_ROUNDS_BEFORE_DRIFT = 15  # then equal counts are kept too, as when two unknowns must both move
_MOST_MOVES_PER_ROUND = 6


def needs_no_box(nodes: Sequence[Node], hidden: Sequence[Node] = ()) -> set[Node]:
    """Return those expressions that depend on no black box, nor on anything `hidden`."""
    order = toposort(nodes)
    return set(nodes) - descendants(order, [*hidden, *(x for x in order if x.op is CALL)])


class Repair:
    """Works on a target of its own, in which coordinates are the variables' own values."""

    def __init__(self, sampled: Target, rng: np.random.Generator) -> None:
        self.rng, target = rng, plain_joint(sampled.model)
        self.own = {sampled.unknowns[node]: u for node, u in target.unknowns.items()}
        self.observed = target.observed
        self.data = [np.asarray(x, FLOAT) for x in target.observed.values() if x.size]
        checks = [(term.name, term.elements) for term in target.terms]
        for unknown, own in self.own.items():
            if unknown.unconstrained:  # a value on a bound has no coordinates
                free = own.variable.transform_for(own.dist).forward(own.coordinate)
                checks.append((own.name, m.where(m.isfinite(free), 0.0, -np.inf)))
        readable = needs_no_box([unknown.value for unknown in self.own])
        hidden = [own.coordinate for u, own in self.own.items() if u.value not in readable]
        plain = needs_no_box([node for _, node in checks], hidden)
        self.checks = [(name, node) for name, node in checks if node in plain]
        self.hidden = hidden
        self._touched: dict[Node, list[int]] = {x: [] for x in target.coordinates}
        for number, (_, node) in enumerate(self.checks):
            for x in toposort([node]):
                if x in self._touched:
                    self._touched[x].append(number)
        self._patterns: dict[Node, list[Any]] = {}

    def mend(
        self, start: Mapping[Unknown, Array], movable: Sequence[Unknown]
    ) -> tuple[dict[Unknown, Array], list[str]]:
        """Return the best values found, and the faults that remain at them."""
        first = {self.own[u].coordinate: np.asarray(value) for u, value in start.items()}
        self.values = dict(first)
        self.broken = self._broken(range(len(self.checks)), self.values)
        unknowns = [self.own[u] for u in movable if u in start]
        idle, best = 0, dict(first)
        drifted: dict[Unknown, Array] = {}
        while idle < _PATIENCE and (count := self._count()):
            suspects = [u for u in unknowns if self._count(self._touched[u.coordinate])]
            if not suspects:
                break
            if idle and len(suspects) > _MOST_MOVES_PER_ROUND:
                suspects = [suspects[i] for i in self.rng.permutation(len(suspects))]
                del suspects[max(_MOST_MOVES_PER_ROUND, len(suspects) // idle) :]
            for unknown in suspects:
                drift = idle >= _ROUNDS_BEFORE_DRIFT and self.rng.random() < 0.3
                if drift:
                    drifted.setdefault(unknown, self.values[unknown.coordinate])
                with np.errstate(all="ignore"):
                    self._move(unknown, self._candidate(unknown, idle), drift)
            idle = 0 if self._count() < count else idle + 1
            best = best if idle else dict(self.values)
        if self._count():
            self.values = best
        else:
            for unknown, before in drifted.items():  # undo the drift that proved needless
                if not self._count_at(unknown.coordinate, before)[0]:
                    self.values[unknown.coordinate] = before
        return {u: self.values[self.own[u].coordinate] for u in start}, self._faults()

    def _broken(self, numbers: Sequence[int], values: Mapping[Node, Array]) -> dict[int, Array]:
        results = evaluate([self.checks[number][1] for number in numbers], values)
        return {n: ~np.isfinite(x).ravel() for n, x in zip(numbers, results, strict=True)}

    def _count(self, numbers: Sequence[int] | None = None) -> int:
        return sum(int(self.broken[n].sum()) for n in (self.broken if numbers is None else numbers))

    def _count_at(self, x: Node, value: Array) -> tuple[int, dict[int, Array]]:
        broken = self._broken(self._touched[x], self.values | {x: value})
        return sum(int(flags.sum()) for flags in broken.values()), broken

    def _blame(self, x: Node, broken: Mapping[int, Array]) -> Array:
        """Return how many broken elements each element of an unknown has a part in."""
        numbers = self._touched[x]
        if x not in self._patterns:
            self._patterns[x] = dependence([self.checks[n][1] for n in numbers], x)
        blame = np.zeros(x.size)
        for number, pattern in zip(numbers, self._patterns[x], strict=True):
            flags = broken[number].astype(FLOAT)
            blame += flags.sum() if pattern is None else flags @ pattern
        return blame.reshape(x.shape)

    def _move(self, unknown: Unknown, value: Array, drift: bool) -> None:
        """Keep the elements of a candidate that help."""
        x = unknown.coordinate
        old, before = self.values[x], self._count(self._touched[x])
        if x.size > 1 and not _moves_whole(unknown):
            blame = self._blame(x, self.broken)
            share = self.rng.choice([1.0, 1.0, 0.5, 1 / max(int(np.count_nonzero(blame)), 1)])
            value = np.where((blame > 0) & (self.rng.random(x.shape) < share), value, old)
            new_blame = self._blame(x, self._count_at(x, value)[1])
            value = np.where(new_blame < blame + drift, value, old)
        after, broken = self._count_at(x, value)
        if after < before + drift:
            self.values[x] = value
            self.broken |= broken

    def _candidate(self, unknown: Unknown, idle: int) -> Array:
        """Return a value of one of several kinds, which reach further the longer nothing helps."""
        rng, dist, x = self.rng, unknown.dist, unknown.coordinate
        current, whole = self.values[x], _moves_whole(unknown)
        kind = rng.choice(["prior", "scatter", "step", "data"][: 2 if whole else 4])
        known = self.values | {node: np.zeros(node.shape, node.dtype) for node in self.hidden}
        if len(needs_no_box(parameters := list(dist.nodes()))) < len(parameters):
            return current  # its prior is out of reach here
        size = 10 ** rng.uniform(-1, 1 + idle / 8, x.shape) * rng.choice([-1, 1], x.shape)
        value = np.where(np.isfinite(current) & (rng.random() < 0.5), current, 0) + size
        if kind == "prior" or (whole and x.dtype != FLOAT):
            value = current
            with contextlib.suppress(NotImplementedError, ValueError):  # improper, or bad parents
                value = prior_draw(dist, known, rng)
        elif kind == "scatter" and x.dtype == FLOAT:
            transform = unknown.variable.transform_for(dist)
            free = centre(transform, m.broadcast_to(m.cast(dist.typical(), FLOAT), x.shape))
            offset = placeholder("offset", free.shape)
            known[offset] = 10 ** rng.uniform(-1, 0.3 + idle / 40) * rng.normal(size=free.shape)
            value = transform.backward(free + offset).eval(known)
        elif kind == "data" and self.data:
            value = self._from_data(x) + (rng.random() < 0.7) * size / 10 ** rng.uniform(0, 3)
        if x.dtype != FLOAT and not whole:
            ends = (getattr(dist.support, end, None) for end in ("lower", "upper"))
            lower, upper = (None if end is None else as_node(end).eval(known) for end in ends)
            if kind == "scatter" and lower is not None and upper is not None:
                value = np.floor(lower + (upper + 1 - lower) * rng.random(x.shape))
            value = np.clip(np.rint(value), lower, upper)
        return np.broadcast_to(value, x.shape).astype(x.dtype)

    def _from_data(self, x: Node) -> Array:
        """Data often bounds an unknown: return its extremes or its values, by row if they fit."""
        data = self.data[self.rng.integers(len(self.data))]
        rows = data.reshape(*x.shape, -1) if data.shape[: x.ndim] == x.shape else data.reshape(-1)
        picks = [rows.max(-1), rows.min(-1), self.rng.choice(data.ravel(), x.shape)]
        return picks[self.rng.integers(len(picks))]

    def _faults(self) -> list[str]:
        faults = []
        results = evaluate([node for _, node in self.checks], self.values)
        for (name, node), result in zip(self.checks, results, strict=True):
            if not np.isfinite(result).all():
                where = tuple(int(i) for i in np.argwhere(~np.isfinite(result))[0])
                notes = [f"index {where[0] if len(where) == 1 else where}"] if where else []
                if name in self.observed and self.observed[name].shape == result.shape:
                    notes.append(f"observed as {self.observed[name][where]}")
                if np.isnan(result[where]) and _uses_gaps(node):
                    notes.append("computed from data that has missing values: drop or impute them")
                detail = f" ({', '.join(notes)})" if notes else ""
                faults.append(f"{name!r}{detail} is {result[where]}")
        return faults


def _uses_gaps(node: Node) -> bool:
    """Whether data with NaN goes into an expression, as from a predictor with empty cells."""
    return any(x.is_constant and x.ndim and np.isnan(x.attr).any() for x in toposort([node]))


def _moves_whole(unknown: Unknown) -> bool:
    """Whether the elements constrain one another, as in a simplex or under an ordering."""
    return bool(unknown.dist.event_shape) or unknown.variable.has_own_transform
