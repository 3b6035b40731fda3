"""Markov chains on finitely many states, computed exactly rather than sampled."""

import bisect
import functools
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from ppmh._validation import whole_number
from ppmh.graph import FLOAT, Array, as_array
from ppmh.kernel.accept import acceptance_probability

__all__ = ["MarkovChain", "metropolis_hastings"]

_TOLERANCE = 5e-7  # admits probabilities that were computed in single precision
_LARGEST_DENSE = 2000  # sparse chains with more states use sparse linear algebra
_DENSE_SHARE = 0.03  # of nonzero entries, from which dense elimination is faster
_RAREST = 1e-150  # rarer moves are rounded up, so that a product of two is never zero
_PANEL = 64  # states eliminated per matrix product


def _stochastic(name: str, matrix: Any) -> Any:
    """Return a checked copy of a transition matrix: an array, or CSR if it came sparse."""
    from scipy import sparse

    if sparse.issparse(matrix):
        matrix = sparse.csr_array(matrix, dtype=FLOAT, copy=True)
        matrix.sum_duplicates()
        entries = matrix.data
    else:
        matrix = entries = as_array(matrix).astype(FLOAT, copy=False)
    if matrix.ndim != 2 or not 0 < matrix.shape[0] == matrix.shape[1]:
        raise ValueError(f"`{name}` has shape {matrix.shape}. It must be a square matrix.")
    if not (entries >= 0).all():
        wrong = entries[~(entries >= 0)][0]
        raise ValueError(f"`{name}` holds {wrong}. Its entries must be probabilities.")
    sums = matrix.sum(axis=1)
    if (wrong := np.flatnonzero(np.abs(sums - 1) > _TOLERANCE)).size:
        transposed = np.allclose(matrix.sum(axis=0), 1)
        raise ValueError(
            f"Row {wrong[0]} of `{name}` sums to {sums[wrong[0]]:.9g}. Each row must sum to 1: it "
            "holds the chances of the moves from one state."
            + (" The columns do, so transpose it." if transposed else "")
        )
    return matrix


def _weights(name: str, values: Any, count: int) -> Array:
    weights = as_array(values).astype(FLOAT, copy=False)
    if weights.shape != (count,):
        raise ValueError(f"`{name}` has shape {weights.shape}. Give {count} values, one per state.")
    if (wrong := weights[~(np.isfinite(weights) & (weights >= 0))]).size:
        raise ValueError(f"`{name}` holds {wrong[0]}. Its values must be finite and at least 0.")
    if not weights.any():
        raise ValueError(f"`{name}` is all zeros. Give some state a positive value.")
    return weights


def _normalised(weights: Array) -> Array:
    scaled = weights / weights.max()
    return scaled / scaled.sum()


def _balance(moves: Any) -> tuple[Array, float]:
    """Return weights that meet detailed balance along a tree, and its worst log-ratio elsewhere.

    Working in logs keeps the answer exact however deep the valleys between modes are.
    """
    from scipy.sparse.csgraph import breadth_first_order

    edges, count = moves.tocoo(), moves.shape[0]
    if ((moves > 0) != (moves.T > 0)).nnz:
        return np.ones(count), np.inf
    log_ratios = np.log(edges.data) - np.log(moves[edges.col, edges.row])
    order, parents = breadth_first_order(moves, 0)
    in_tree = parents[edges.col] == edges.row
    logs = np.zeros(count)
    logs[edges.col[in_tree]] = log_ratios[in_tree]
    for state in order[1:]:
        logs[state] += logs[parents[state]]
    return np.exp(logs - logs.max()), np.abs(logs[edges.row] + log_ratios - logs[edges.col]).max()


def _eliminate(matrix: Array) -> Array:
    """Return stationary weights by removing states in turn (Grassmann, Taksar and Heyman, 1985).

    Unlike a linear solver it never subtracts, so rare moves keep their accuracy.
    """
    count = len(matrix)
    for end in range(count, 1, -_PANEL):
        start = max(end - _PANEL, 1)
        for k in range(end - 1, start - 1, -1):
            removed = slice(k + 1, end)
            matrix[k, :k] += matrix[k, removed] @ matrix[removed, :k]
            matrix[:k, k] += matrix[:k, removed] @ matrix[removed, k]
            matrix[:k, k] /= max(matrix[k, :k].sum(), _RAREST**2)
        matrix[:start, :start] += matrix[:start, start:end] @ matrix[start:end, :start]
    weights = np.ones(count)
    for k in range(1, count):
        weights[k] = weights[:k] @ matrix[:k, k]
        weights[: k + 1] /= max(weights[k], 1.0)  # they may span more than a float can
    return weights


def _eliminate_sparse(moves: Any) -> Array:
    """Do as `_eliminate`, but while moves are few, remove many unconnected states at once."""
    from scipy import sparse

    rounds, rng = [], np.random.default_rng(0)
    while moves.nnz < _DENSE_SHARE * moves.shape[0] ** 2:
        moves = moves - sparse.diags_array(moves.diagonal())
        moves.data = moves.data.clip(_RAREST)
        links = moves + moves.T
        # States with few neighbours go first, since removing them adds few moves.
        rank = np.diff(links.indptr) + rng.random(links.shape[0])
        gone = rank < np.minimum.reduceat(rank[links.indices], links.indptr[:-1])
        exits, rest = moves[gone], moves[~gone]
        visits = rest[:, gone] @ sparse.diags_array(1 / exits.sum(axis=1))
        moves = rest[:, ~gone] + visits @ exits[:, ~gone]
        rounds.append((gone, visits))
    weights = _eliminate(moves.toarray())
    for gone, visits in reversed(rounds):
        known, weights = _normalised(weights), np.empty(len(gone))
        weights[~gone], weights[gone] = known, known @ visits
    return weights


class MarkovChain:
    """A chain that moves from state i to state j with probability `P[i, j]`.

    Args:
        P: A square matrix, dense or SciPy sparse, whose rows sum to 1.
        states: A label for each state; 0, 1, 2, ... by default. Laws are arrays in this order.
    """

    def __init__(self, P: Any, states: Iterable[Hashable] | None = None) -> None:
        from scipy import sparse

        self.P = _stochastic("P", P)
        count = self.P.shape[0]
        labels = range(count) if states is None else states
        self.states = [x.item() if isinstance(x, np.generic) else x for x in labels]
        self._numbers = {state: number for number, state in enumerate(self.states)}
        if not len(self.states) == len(self._numbers) == count:
            raise ValueError(f"`states` is {self.states!r:.80}. Give {count} different labels.")
        self._moves = sparse.csr_array(self.P)
        self._moves.eliminate_zeros()
        self._is_large = sparse.issparse(self.P) and count > _LARGEST_DENSE

    def __repr__(self) -> str:
        return f"<MarkovChain on {len(self.states)} states>"

    def stationary(self) -> Array:
        """Return the law that a step leaves unchanged. Raise if there is more than one."""
        members, moves = self._recurrent()
        law = np.zeros(len(self.states))
        weights, imbalance = _balance(moves)
        if imbalance > 1e-10:
            weights = _eliminate_sparse(moves)
        law[members] = _normalised(weights)
        return law

    def law_after(self, steps: int, initial: Any) -> Array:
        """Return the chance of each state after `steps` steps from a state, or from a law."""
        steps, law = whole_number("steps", steps, 0), self._law_of(initial)
        squarings = steps.bit_length() * (len(law) ** 3 // 50)  # in multiplications of one step
        if self._is_large or steps * (self.P.size + 10_000) < squarings:
            transposed = self.P.T
            for _ in range(steps):
                law = transposed @ law
        else:
            power = self._moves.toarray()
            while steps:
                steps, odd = divmod(steps, 2)
                law = law @ power if odd else law
                power = power @ power
                power /= power.sum(axis=1, keepdims=True)  # or rounding would grow with the power
        return law / law.sum()

    def is_invariant(self, p: Any) -> bool:
        """Whether a step leaves the law `p` unchanged. It need not be normalised."""
        from scipy import sparse

        law = _normalised(_weights("p", p, len(self.states)))
        # Ignore the diagonal: for a chain that seldom moves, any distribution is nearly unchanged.
        moves = self._moves - sparse.diags_array(self._moves.diagonal())
        inflow, outflow = law @ moves, law * moves.sum(axis=1)
        return bool(np.allclose(inflow, outflow, rtol=_TOLERANCE, atol=1e-15 * moves.max()))

    def is_reversible(self) -> bool:
        """Whether the stationary law meets detailed balance: p[i] P[i, j] = p[j] P[j, i]."""
        return bool(_balance(self._recurrent()[1])[1] < _TOLERANCE)

    def is_irreducible(self) -> bool:
        """Whether every state can be reached from every other."""
        return len(self._closed_classes[0]) == len(self.states)

    def period(self) -> int:
        """Return the greatest common divisor of the return times; 1 means aperiodic.

        States that the chain leaves for good are ignored.
        """
        from scipy.sparse.csgraph import shortest_path

        edges = self._recurrent()[1].tocoo()
        depths = shortest_path(edges.tocsr(), "D", unweighted=True, indices=0).astype(int)
        return int(np.gcd.reduce(depths[edges.row] + 1 - depths[edges.col]))

    def spectral_gap(self) -> float:
        """Return 1 less the second largest modulus of an eigenvalue.

        The chain forgets its start in some 1 / gap steps. The gap is 0 if it never does.
        """
        from scipy.sparse.linalg import eigs, eigsh

        if len(self._closed_classes) > 1 or self.period() > 1:
            return 0.0
        if self.is_irreducible() and self.is_reversible():
            roots = self._moves.sqrt()
            symmetric = roots.multiply(roots.T).tocsc()  # it has the eigenvalues of P
            if self._is_large:
                nearest = functools.partial(eigsh, symmetric, return_eigenvectors=False)
                values = [*nearest(2, sigma=1 + 1e-9), *nearest(1, sigma=-1 - 1e-9, tol=1e-4)]
            else:
                values = [*np.linalg.eigvalsh(symmetric.toarray())]
        elif self._is_large:
            values = [*eigs(self._moves, 2, return_eigenvectors=False)]
        else:
            values = [*np.linalg.eigvals(self._moves.toarray())]
        return max(1 - float(np.sort(np.abs([0, *values]))[-2]), 0.0)

    def simulate(self, steps: int, initial: Any = None, *, random_seed: Any = None) -> Array:
        """Return the labels of a random path: its start, then the state after each step.

        `initial` is a state or a law; the first state by default.
        """
        steps, rng = whole_number("steps", steps, 0), np.random.default_rng(random_seed)
        moves = self._moves

        @functools.cache
        def exits(state: int) -> tuple[list[int], list[float]]:
            row = slice(*moves.indptr[state : state + 2])
            return moves.indices[row].tolist(), np.cumsum(moves.data[row])[:-1].tolist()

        law = self._law_of(self.states[0] if initial is None else initial)
        path = [int(rng.choice(len(law), p=law))]
        for chance in rng.random(steps).tolist():
            targets, thresholds = exits(path[-1])
            path.append(targets[bisect.bisect(thresholds, chance)])
        kinds = set(map(type, self.states))
        plain = kinds <= {int, float, bool} or kinds == {str}
        return (np.array(self.states) if plain else np.fromiter(self.states, object))[path]

    def _law_of(self, initial: Any) -> Array:
        count = len(self.states)
        if isinstance(initial, Hashable) and initial in self._numbers:
            return np.eye(1, count, self._numbers[initial])[0]
        if np.ndim(initial) == 0:
            raise ValueError(f"{initial!r} is not a state. Choose from {self.states!r:.80}.")
        return _normalised(_weights("initial", initial, count))

    @functools.cached_property
    def _closed_classes(self) -> list[Array]:
        """The sets of states that reach each other and no others."""
        from scipy.sparse.csgraph import connected_components

        _, classes = connected_components(self._moves, connection="strong")
        edges = self._moves.tocoo()
        left = classes[edges.row][classes[edges.row] != classes[edges.col]]
        kept = np.flatnonzero(~np.isin(classes, left))
        kept = kept[np.argsort(classes[kept], kind="stable")]
        return np.split(kept, np.flatnonzero(np.diff(classes[kept])) + 1)

    def _recurrent(self) -> tuple[Array, Any]:
        """Return the states where the chain ends up, and the matrix of its moves among them."""
        members, *others = self._closed_classes
        if others:
            raise ValueError(
                f"The stationary law is not unique: the chain has {len(others) + 1} sets of states "
                f"that it never leaves, one with {self.states[members[0]]!r} and another with "
                f"{self.states[others[0][0]]!r}. Connect them, or study each alone."
            )
        return members, self._moves[members][:, members].sorted_indices()


def metropolis_hastings(
    weights: Any, proposal_matrix: Any, states: Iterable[Hashable] | None = None
) -> MarkovChain:
    """Return the exact Metropolis-Hastings chain, by the accept rule that the sampler uses.

    Args:
        weights: The target's probabilities, up to a factor. A state of weight 0 is never
            entered, and accepts every move out.
        proposal_matrix: Entry (i, j) is the chance of proposing j from i. Dense or sparse.
        states: A label for each state.
    """
    from scipy import sparse

    proposal = _stochastic("proposal_matrix", proposal_matrix)
    weights = _weights("weights", weights, proposal.shape[0])
    q = sparse.csr_array(proposal)
    edges = q.tocoo()
    current, candidate = edges.row, edges.col
    with np.errstate(divide="ignore", invalid="ignore"):
        log_p = np.log(weights)
        log_target_ratio = log_p[candidate] - log_p[current]
        log_hastings = np.log(q[candidate, current]) - np.log(edges.data)
    accepted = acceptance_probability(log_target_ratio, log_hastings).eval()
    accepted = np.where(weights[current] > 0, accepted, 1.0)
    rejected = np.bincount(current, edges.data * (1 - accepted), len(weights))
    moves = sparse.csr_array((edges.data * accepted, (current, candidate)), q.shape)
    moves = moves + sparse.diags_array(rejected)
    return MarkovChain(moves if sparse.issparse(proposal) else moves.toarray(), states)
