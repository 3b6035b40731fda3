"""A search for combinations of discrete values that the ties allow. It is no part of a chain."""

from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

import numpy as np

from ppmh.graph import Array, Node
from ppmh.graph.traverse import evaluate_rows
from ppmh.model.joint import Unknown
from ppmh.proposals.tied.lattice import rank_within
from ppmh.proposals.tied.listing import likely_states
from ppmh.proposals.tied.ties import STEEP, Ties, Values

_MOST_ROUNDS = 200
_EFFORTS = (0.05, 0.3, 1.0)  # of listing, in each search for a start
_STRICT = 1e-4  # stands for the gap in a strict inequality
_MOST_BRANCHES, _SOLVED_AT_ONCE = 2000, 1000


def _short_step(matrix: Any, room: Array, rng: np.random.Generator) -> Array:
    """Return small whole numbers x with `matrix @ x <= room`, or zeros if none are found."""
    from scipy import optimize, sparse

    both = sparse.hstack([matrix, -matrix])  # of the rises, and of the falls
    # For plain sums and margins, the answer in real numbers is whole anyway.
    for is_whole in (False, True) if len(room) else ():
        found = optimize.milp(
            1 + rng.random(both.shape[1]),
            constraints=optimize.LinearConstraint(both, ub=room),
            integrality=int(is_whole),
            options={"mip_rel_gap": 0.9, "node_limit": _MOST_BRANCHES},
        )
        if found.x is None:
            break
        step = np.subtract(*np.rint(found.x).reshape(2, -1)).astype(int)
        if is_whole or (matrix @ step <= room).all():
            return step
    return np.zeros(matrix.shape[1], int)


class Search:
    """Changes the vector of elements. The other unknowns keep these `values`, by coordinate.

    All groups are searched at once, each by itself.
    """

    def __init__(self, ties: Ties, values: Mapping[Node, Array], rng: np.random.Generator) -> None:
        from scipy import sparse

        self.ties, self.rng, self.groups = ties, rng, ties.groups
        self.values = {x: np.asarray(value, x.dtype)[None] for x, value in values.items()}
        self.pattern = sparse.vstack(ties.patterns, format="csr").astype(float)
        self.by_group = sparse.vstack(ties.owners, format="csr")

    def vectors(self, values: Values) -> Array:
        parts = [values[x].reshape(len(values[x]), -1) for x in self.ties.elements.coordinates]
        return np.hstack([np.broadcast_to(x, (max(map(len, parts)), x.shape[1])) for x in parts])

    def at(self, vectors: Array) -> Values:
        """Return all the unknowns' values, given rows of elements."""
        ties = self.ties
        values = evaluate_rows(ties.written_values, self.values | {ties.elements.vector: vectors})
        return self.values | dict(zip(ties.coordinates, values, strict=True))

    def factors(self, vectors: Array) -> Array:
        """Return every factor's log-density, by row; -inf for any that is not finite."""
        return np.hstack(self.ties.evaluated(range(len(self.ties.factors)), self.values, vectors))

    def varied(self, vector: Array, chosen: Array, free: Array, count: int) -> Array:
        """Return rows with guesses for the chosen elements. Free children adjust to them."""
        ties, values = self.ties, self.at(vector[None])
        for unknown in ties.unknowns:
            x = unknown.coordinate
            if unknown in ties.elements.followers:
                (values[x],) = evaluate_rows([ties.elements.followers[unknown]], values)
                continue
            place = ties.elements.places[unknown]
            guesses = ties.guesses(unknown, values, count, self.rng)
            changes = chosen[:, place].reshape(-1, *x.shape)
            if unknown in ties.confined:
                (prior,) = evaluate_rows([ties.priors[unknown].elements], values)
                ruled_out = ~np.isfinite(prior).reshape(
                    prior.shape + (1,) * (x.ndim + 1 - prior.ndim)
                )
                changes = changes | (ruled_out & free[place].reshape(x.shape))
            values[x] = np.where(changes, guesses, values[x])
        return self.vectors(values)

    def mend(
        self, vector: Array, free: Array, patience: int, floor: Array | float = -np.inf
    ) -> tuple[Array, Array]:
        """Change free elements until no factor is at or below its floor, or nothing helps.

        Return the vector, and its factors. Above a finite floor, denser combinations are preferred.
        """
        count, groups, idle = self.ties.points, self.groups, 0
        (factors,) = self.factors(vector[None])
        for _ in range(_MOST_ROUNDS):
            broken = factors <= floor
            blamed = (broken @ self.pattern > 0) & free
            if idle > 1:  # a neighbour may have to give way too
                blamed = ((self.pattern @ blamed) @ self.pattern > 0) & free
            if idle >= patience or not blamed.any():
                break
            suspects = np.maximum(np.bincount(groups, blamed)[groups], 1)
            shares = suspects ** -self.rng.random((count, 1)) if idle else 1.5 / suspects
            chosen = blamed & (self.rng.random((count, len(vector))) < shares)
            rows = np.vstack([vector, self.varied(vector, chosen, free, count)])
            tried = self.factors(rows)
            faults = (tried <= floor) @ self.by_group
            if np.ndim(floor):
                scores = np.maximum(tried, floor - 10 * STEEP) @ self.by_group
            else:
                scores = self.rng.random(faults.shape) - faults
            best = scores.argmax(axis=0)
            vector = rows[best[groups], np.arange(len(vector))]
            (factors,) = self.factors(vector[None])
            idle = 0 if (factors <= floor).sum() < broken.sum() else idle + 1
        return vector, factors

    def nearest(self, vector: Array, free: Array) -> Array:
        """Return a near vector that meets the linear conditions, by integer programming."""
        from scipy import sparse

        upper = [(each, x) for each, x in self.ties.conditions if 1 not in each.signs]
        if not any(np.diff(matrix.indptr).max() > 1 for _, matrix in upper):
            return vector
        given = self.values | {self.ties.elements.vector: vector[None]}
        excesses = evaluate_rows([each.difference for each, _ in upper], given)
        gaps = [0 if 0 in each.signs else _STRICT for each, _ in upper]
        room = -np.hstack([x.ravel() + gap for x, gap in zip(excesses, gaps, strict=True)])
        matrix = sparse.vstack([x for _, x in upper], format="csr")
        broken = np.isin(self.groups, self.groups[(room < 0) @ abs(matrix) > 0]) & free
        # The solver's time grows faster than the problem, so it gets a few groups at a time.
        batches = np.cumsum(np.bincount(self.groups, broken))[self.groups] // _SOLVED_AT_ONCE
        matrix, vector = matrix.tocsc(), vector.copy()
        for batch in np.unique(batches[broken]):
            (columns,) = np.nonzero(broken & (batches == batch))
            part = matrix[:, columns].tocsr()
            (rows,) = np.nonzero((np.diff(part.indptr) > 0) & np.isfinite(room))
            vector[columns] += _short_step(part[rows], room[rows], self.rng)
        return vector

    def listed(self, vector: Array, free: Array, effort: float) -> Array:
        """Return the vector with a likely state in each group that is small enough to list."""
        rows, scores = likely_states(self.ties, self.values, vector, free, self.rng, effort, True)
        return np.where(np.isfinite(scores[0, self.groups]), rows[0], vector)

    def _broken(self, factors: Array) -> Array:
        return (np.isinf(factors) @ self.by_group > 0)[self.groups]

    def start(self, movable: Collection[Unknown]) -> dict[Node, Array]:
        """Return random values of the discrete unknowns, as nearly allowed as can be found."""
        ties, vector = self.ties, self.vectors(self.values)[0]
        free = np.zeros(len(vector), bool)
        for unknown, place in ties.elements.places.items():
            free[place] = unknown in movable
        chosen = free & (ties.tied | ties.leading)
        for effort in _EFFORTS:
            (vector,) = self.varied(vector, chosen[None], free, 1)
            (factors,) = self.factors(vector[None])
            for leap in (self.nearest, partial(self.listed, effort=effort)):
                if (chosen := self._broken(factors) & free).any():
                    vector, factors = self.mend(leap(vector, chosen), free, 8)
            chosen = self._broken(factors) & free
            if not chosen.any():
                break
        values = self.at(vector[None])
        return {x: values[x][0] for x in ties.coordinates}

    def rivals(self, draws: Values, suspects: Array, attempts: int, log_odds: float) -> Array:
        """Return the elements that differ from the best of some draws, in a state about as dense.

        Each attempt changes one suspect in each group, and then whatever must change with it.
        """
        rows, groups = self.vectors(draws), self.groups
        best = (self.factors(rows) @ self.by_group).argmax(axis=0)
        vector = rows[best[groups], np.arange(len(groups))]
        (factors,) = self.factors(vector[None])
        factors = np.where(np.isfinite(factors), factors, 0.0)
        turns = rank_within(groups, self.rng.random(len(groups)), ~suspects)
        sizes = np.maximum(np.bincount(groups, suspects).astype(int), 1)
        doubted = (np.bincount(groups, suspects) > 0)[groups]
        rows, scores = likely_states(
            self.ties, self.values, vector, doubted, self.rng, _EFFORTS[0], True
        )
        are_rivals = scores[:attempts] - factors @ self.by_group > log_odds
        found = list(np.where(are_rivals[:, groups], rows[:attempts], vector))
        for attempt in range(min(attempts, 3 * sizes.max())):
            pinned = suspects & (turns == attempt % sizes[groups])
            guesses = self.varied(vector, pinned[None], np.zeros_like(pinned), 16)
            other = guesses[(guesses != vector).argmax(axis=0), np.arange(len(vector))]
            other, reached = self.mend(other, ~pinned, 3, factors - STEEP / 2)
            is_rival = (reached - factors) @ self.by_group > log_odds
            found.append(np.where(is_rival[groups], other, vector))
        return np.array([vector, *found])
