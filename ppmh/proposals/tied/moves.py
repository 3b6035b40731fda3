"""Chooses the moves for the ties of a model."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ppmh.distributions import DiracDelta
from ppmh.graph import FLOAT, Array, inputs_of
from ppmh.graph.traverse import cost
from ppmh.model.joint import Unknown
from ppmh.proposals.choice import Choice
from ppmh.proposals.elementwise.gibbs import MOST_VALUES_TO_WEIGH, known_range
from ppmh.proposals.elementwise.prior_draws import has_compiled_draws
from ppmh.proposals.tied.joint_gibbs import WORK, JointGibbs
from ppmh.proposals.tied.lattice import completed, components, distinct, null_basis, whole_rows
from ppmh.proposals.tied.listed import Listed
from ppmh.proposals.tied.listing import MOST_ELEMENTS, likely_states
from ppmh.proposals.tied.redraw import DESCENDANT, PARENT, SLACK, Redraw
from ppmh.proposals.tied.shift import Shift
from ppmh.proposals.tied.swap import Swap
from ppmh.proposals.tied.ties import Ties, ties_of

_WHOLE_GROUP, _PART_OF_A_GROUP = (32, 4096), (8, 64)  # combinations, as the work allows
_MOST_IN_A_PAIR = 256
_MOST_IN_A_LINK = 4
_MOST_FAMILIES = 8
_TRIES_PER_ELEMENT = 2  # per sweep, where there are more sets than that


def move_ties(choice: Choice) -> None:
    """Add steps that move tied elements together. Claim the variables that need no others."""
    if sum(node.size for node in choice.variables if node.dtype != FLOAT) < 2:
        return
    if (ties := ties_of(choice.model, choice.variables)) is None or not ties.found:
        return
    unclaimed = set(choice.discrete())
    claimed = [x for x in ties.elements.leaders if x.variable.node not in unclaimed]
    moves = Moves(ties, any(x.variable.node in choice.costly for x in ties.unknowns), claimed)
    for proposal, members, extra in moves.kinds():
        if members.shape[0]:
            leaders, followers, columns = moves.block_of(members)
            names = [x.name for x in followers]
            own = [
                x if np.isscalar(x) else x[:, columns] if x.ndim == 2 else x[columns] for x in extra
            ]
            variables = [x.variable.node for x in ties.unknowns if x in leaders or x in followers]
            choice.add(variables, proposal(members[:, columns], names, *own))
    choice.drop([x.variable.node for x in moves.served() if x.variable.node in unclaimed])


def _sets(groups: list[Any], size: int) -> Any:
    from scipy import sparse

    ends = np.cumsum([0, *map(len, groups)])
    members = np.concatenate([np.zeros(0, int), *map(np.sort, groups)])
    matrix = sparse.csr_array((np.ones(len(members)), members, ends), shape=(len(groups), size))
    return matrix[distinct(matrix)]


def _labelled(labels: Array) -> Any:
    """Return a set for each label, apart from -1."""
    from scipy import sparse

    (members,) = np.nonzero(labels >= 0)
    rows = np.unique(labels[members], return_inverse=True)[1]
    shape = (rows.max(initial=-1) + 1, len(labels))
    return sparse.csr_array((np.ones(len(members)), (rows, members)), shape=shape)


def _held(matrix: Any) -> Array:
    """Return whether each column has an entry."""
    return np.bincount(matrix.indices[matrix.data != 0], minlength=matrix.shape[1]) > 0


class Moves:
    """The sets of elements for each kind of move. Their columns are those of `ties.elements`."""

    def __init__(self, ties: Ties, costly: bool, claimed: Sequence[Unknown]) -> None:
        from scipy import sparse

        self.ties, self.costly, self.size = ties, costly, ties.elements.size
        self.rng = np.random.default_rng(0)
        self.cost = cost(*ties.factors) + 100
        self.none = sparse.csr_array((0, self.size))
        equal = [whole_rows(x) for condition, x in ties.conditions if condition.signs == {0}]
        equalities = self._stack(equal)
        self.equalities = equalities[distinct(equalities)]
        # Earlier rules see to the ties between a few elements of a variable that they claim.
        sizes = np.diff(ties.links.indptr)
        is_open = np.ones(len(sizes), bool)
        for unknown in claimed:
            own = np.diff(ties.links[:, ties.elements.places[unknown]].indptr)
            is_open &= (own < sizes) | (sizes > _MOST_IN_A_LINK)
        tied = _held(ties.links[np.flatnonzero(is_open)])
        # A vector with a fixed total has its own move, unless something else holds it too.
        self.labels = components(self._stack([ties.links, self.equalities]))
        self.active = np.isin(self.labels, self.labels[tied | ties.leading])
        self.equalities = self._rows_in(self.equalities, self.active)
        self.lowest, self.widths = np.zeros((2, self.size), int)  # 0 for too many to count
        for unknown, place in ties.elements.places.items():
            if (ends := known_range(unknown)) is not None:
                lower, upper = (np.broadcast_to(x, unknown.value.shape).ravel() for x in ends)
                if (upper - lower).max() < MOST_VALUES_TO_WEIGH:
                    self.lowest[place], self.widths[place] = lower, upper - lower + 1

    def _stack(self, matrices: list[Any]) -> Any:
        from scipy import sparse

        return sparse.vstack([self.none, *matrices], format="csr").astype(float)

    @staticmethod
    def _rows_in(matrix: Any, elements: Array) -> Any:
        """Return the rows that have any of these elements."""
        return matrix[np.flatnonzero(abs(matrix) @ elements)]

    def kinds(self) -> Iterator[tuple[Any, Any, tuple[Any, ...]]]:
        """Yield each kind of proposal, its sets, and its further arguments."""
        values = self.lowest, np.maximum(self.widths, 1)
        yield JointGibbs, self.whole, values
        yield JointGibbs, self._neighbourhoods(), values
        yield Listed, *self._lists()
        yield Shift, self.directions, (self._share(self.directions),)
        yield Swap, (pairs := self._pairs()), (self._share(pairs),)
        families, sums = self._with_slack(self._families())
        yield Redraw, families, (self.lowest, self.widths, sums)

    def _share(self, members: Any) -> float:
        return min(1.0, 2 * _TRIES_PER_ELEMENT * _held(members).sum() / max(members.nnz, 1))

    def block_of(self, members: Any) -> tuple[list[Unknown], list[Unknown], Array]:
        """Return the variables in some sets, their followers, and the former's columns."""
        elements, held = self.ties.elements, _held(members)
        leaders = [x for x, place in elements.places.items() if held[place].any()]
        followers, moving = [], {x.coordinate for x in leaders}
        for unknown, value in elements.followers.items():
            if not moving.isdisjoint(inputs_of([value])):
                followers.append(unknown)
                moving.add(unknown.coordinate)
        return (
            leaders,
            followers,
            np.hstack([np.arange(self.size)[elements.places[x]] for x in leaders]),
        )

    def served(self) -> list[Unknown]:
        """Return the variables to which moves of single elements would add nothing."""
        ties = self.ties
        if not (members := self._stack([self.whole, self.directions])).nnz:
            return []
        leaders, followers, _ = self.block_of(members)
        done = _held(self.equalities) | self.solved
        leaders = [x for x in leaders if done[ties.elements.places[x]].all()]
        return [*leaders, *(x for x in followers if isinstance(x.dist, DiracDelta))]

    def _affordable(self, limits: tuple[int, int], passes: float) -> float:
        return math.log(np.clip(WORK / (self.cost * passes), *limits)) + 1e-9

    @cached_property
    def whole(self) -> Any:
        """The groups that are small enough to weigh whole, with what is loosely linked to them."""
        logs, most = np.log(np.maximum(self.widths, 1)), self._affordable(_WHOLE_GROUP, 1 / 4)
        most = self._affordable(_PART_OF_A_GROUP, 8) if self.costly else most
        labels = np.full(self.size, -1)
        for offset, each in enumerate([self.labels, self.ties.groups]):
            sizes = np.bincount(each, np.where(self.widths > 0, logs, np.inf))
            fits = (sizes <= most) & (sizes > 0) & (np.bincount(each, self.active) > 0)
            labels = np.where(fits[each], 2 * each + offset, labels)
        return _labelled(labels)

    @cached_property
    def solved(self) -> Array:
        """Whether each element is weighed with its whole group."""
        return _held(self.whole) & (not self.costly)

    @cached_property
    def _open(self) -> Array:
        return self.active & ~self.solved

    @cached_property
    def _nonlinear(self) -> Any:
        """The ties that are left to move, apart from known sums."""
        ties = self.ties
        pairs = zip(ties.parts, ties.part_links, strict=True)
        free = ~_held(self.equalities)
        links = self._stack(
            [self._rows_in(x, free) if ties.sums.only_sums(y) else x for y, x in pairs]
        )
        return self._rows_in(links, self._open & ~_held(self.whole))

    def _lists(self) -> tuple[Any, tuple[Array, Array]]:
        """List the groups' states where that is cheap, or where no other move fits their ties."""
        ties, groups = self.ties, self.ties.groups
        kinds = [self._open]
        if self.size > MOST_ELEMENTS:
            kinds += [_held(self._nonlinear), _held(self._stack(ties.part_links[: ties.findings]))]
        chosen = np.all([np.bincount(groups, x) > 0 for x in kinds], axis=0)[groups]
        if not chosen.any():
            return self.none, (chosen, chosen)
        others = {x: values[:1] for x, values in ties.probes.items()}
        states, scores = likely_states(ties, others, np.zeros(self.size, int), chosen, self.rng)
        labels = np.where(np.isfinite(scores).sum(axis=0) > 1, np.arange(scores.shape[1]), -1)
        return _labelled(labels[groups]), (states, scores[:, groups])

    def _neighbourhoods(self) -> Any:
        """Grow small connected sets around each element, through the ties that it is in."""
        logs = np.log(np.maximum(self.widths, 1)).tolist()
        most = self._affordable(_PART_OF_A_GROUP, 8)
        links = self._nonlinear.multiply(self.widths > 1).tocsr()
        links.eliminate_zeros()
        links = links[np.flatnonzero(np.diff(links.indptr) > 1)]
        by_element = links.tocsc()
        scopes = np.split(links.indices, links.indptr[1:-1])
        own = np.split(by_element.indices, by_element.indptr[1:-1])
        seeds = np.flatnonzero(_held(links)).tolist()
        groups = []
        for seed in seeds * int(np.clip(200 // max(len(seeds), 1), 1, 8)):
            group, total = [seed], logs[seed]
            for member in group:
                scope = scopes[own[member][self.rng.integers(len(own[member]))]]
                picks = self.rng.choice(scope, min(len(scope), 8), replace=False)
                for other in picks.tolist():
                    limit = math.log(_MOST_IN_A_PAIR) + 1e-9 if len(group) == 1 else most
                    if other not in group and total + logs[other] <= limit:
                        group.append(other)
                        total += logs[other]
            groups += [group] if len(group) > 1 else []
        return _sets(groups, self.size)

    @cached_property
    def directions(self) -> Any:
        """Directions that keep the equalities, and others that also keep further sums in ties."""
        from scipy import sparse

        ties, hard = self.ties, self._rows_in(self.equalities, self._open)
        forms: dict[bytes, tuple[Any, bool]] = {}
        for matrix, peaks in ties.sums.uses(ties.parts):
            if (rows := self._rows_in(whole_rows(matrix), self._open)).nnz:
                mark = abs(rows @ np.cos(np.arange(self.size))).round(9).tobytes()
                forms[mark] = rows, peaks or forms.get(mark, (None, False))[1]
        loose = [rows for rows, _ in forms.values()]
        families = [[], [rows for rows, peaks in forms.values() if peaks], loose]
        families += [[rows] for rows in loose] if len(loose) <= _MOST_FAMILIES else []
        alone = self._open & ties.leading & ~_held(hard)
        found, seen = [sparse.eye_array(self.size, format="csr")[np.flatnonzero(alone)]], set()
        for family in families:
            sums = self._stack([hard, *family])
            sums = sums[distinct(sums)]
            mark = np.sort(abs(sums @ np.cos(np.arange(self.size))).round(9)).tobytes()
            if sums.nnz and mark not in seen:
                seen.add(mark)
                found.append(completed(null_basis(sums), self.rng))
        directions = self._stack(found)
        directions = directions[distinct(directions)]
        widths = self.widths[directions.indices]
        too_long = directions.copy()
        too_long.data = ((widths > 0) & (abs(directions.data) >= widths)).astype(float)
        return directions[np.flatnonzero(too_long.sum(axis=1) == 0)]

    def _pairs(self) -> Any:
        """Random pairs of elements of one variable, in ties that treat many of them alike."""
        ties, groups = self.ties, []
        pairs = zip(ties.parts, ties.part_links, strict=True)
        alike = [x for part, x in pairs if not ties.sums.only_sums(part, wider_than=2)]
        links = self._rows_in(self._stack(alike), self._open & ~_held(self.equalities))
        for unknown, place in ties.elements.places.items():
            own = links[:, place]
            own = own[np.flatnonzero(np.diff(own.indptr) > 1)]
            if unknown.dist.event_shape or not own.nnz:
                continue
            lengths = np.diff(own.indptr)
            rows = np.tile(np.repeat(np.arange(len(lengths)), lengths), 4)
            partners = own.indices[own.indptr[rows] + self.rng.integers(lengths[rows])]
            both = np.column_stack([np.tile(own.indices, 4), partners]) + place.start
            both = self.rng.permutation(both[both[:, 0] != both[:, 1]])
            groups += list(both[: 8 * unknown.value.size])
        return _sets(groups, self.size)

    def _families(self) -> Any:
        """Each parent of a confined child, with all the descendants that it confines in turn."""
        from scipy import sparse

        ties, elements = self.ties, self.ties.elements
        rows = {
            x: sparse.csr_array((x.value.size, self.size), dtype=bool) for x in elements.leaders
        }
        is_parent = np.zeros(self.size, bool)
        for unknown in elements.leaders:  # parents first, so their own ancestors are known
            place = elements.places[unknown]
            is_parent[place] = not unknown.dist.event_shape
            if unknown in ties.confined and has_compiled_draws(unknown.dist):
                (pattern,) = elements.patterns(elements.written([ties.priors[unknown].elements]))
                events = math.prod(unknown.dist.batch_shape)
                event = np.arange(unknown.value.size) // (unknown.value.size // events)
                parents = pattern[event * (pattern.shape[0] == events)]
                parents = parents.multiply(np.arange(self.size) < place.start).tocsr()
                rows[unknown] = parents + parents @ sparse.vstack(list(rows.values()), format="csr")
        descendants = sparse.vstack(list(rows.values()), format="csr").T.tocsr().astype(float)
        descendants.eliminate_zeros()
        chosen = is_parent & self._open & (np.diff(descendants.indptr) > 0)
        members = DESCENDANT * descendants + PARENT * sparse.eye_array(self.size, format="csr")
        return members[np.flatnonzero(chosen)]

    def _with_slack(self, families: Any) -> tuple[Any, Any]:
        """Give each family that would break one known sum an element to make up for it.

        Return the families, and for each its sum, in which the slack has a weight of 1.
        """
        from scipy import sparse

        ties, equalities = self.ties, self.equalities
        can_absorb = np.bincount(equalities.indices, minlength=self.size) == 1
        can_absorb[families.indices[families.data == PARENT]] = False
        is_drawn = np.zeros(self.size, bool)
        for unknown in ties.confined:  # a draw keeps its own total
            is_drawn[ties.elements.places[unknown]] = bool(unknown.dist.event_shape)
        drawn = families.multiply(is_drawn) @ abs(equalities).T
        touched = ((families @ abs(equalities).T != 0) > (drawn != 0)).tocsr()
        slacks = []
        for row in np.flatnonzero(np.diff(touched.indptr) == 1).tolist():
            number = touched.indices[touched.indptr[row]]
            entries = slice(*equalities.indptr[number : number + 2])
            columns, weights = equalities.indices[entries], equalities.data[entries]
            own = families.indices[slice(*families.indptr[row : row + 2])]
            scores = can_absorb[columns] * (abs(weights) == 1) * (2 - np.isin(columns, own))
            if scores.any():
                place = (scores + self.rng.random(len(scores)) / 2).argmax()
                slacks.append((row, number, columns[place], weights[place]))
        rows, numbers, columns, signs = np.array(slacks, int).reshape(-1, 4).T
        marks = sparse.csr_array((np.full(len(rows), SLACK), (rows, columns)), families.shape)
        families = families.maximum(marks)
        picks = sparse.csr_array((signs, (rows, numbers)), touched.shape)
        return families, (picks @ equalities).multiply(families != 0).tocsr()
