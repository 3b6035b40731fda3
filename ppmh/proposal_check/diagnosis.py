"""The checks of a proposal near one point, and the words for what they find."""

from collections.abc import Callable, Iterator

import numpy as np

from ppmh.graph import Array
from ppmh.proposal_check.balance import FEWEST_MOVES, Balance, balance
from ppmh.proposal_check.harness import ProposalHarness
from ppmh.proposal_check.reference_density import covering

_PILOT_DRAWS = 1000
_RARE = 0.01  # a share of candidates that rounding alone may explain


class ProposalDiagnosis:
    """What is wrong with a proposal near `point`, as `problems` and `notes`.

    `logq(rows)` is the stated density of proposing each row from `point`, if there is one.
    """

    def __init__(
        self,
        harness: ProposalHarness,
        point: Array,
        logq: Callable[[Array], Array] | None,
        symmetric: bool,
        draws: int,
        level: float,
    ) -> None:
        self.harness, self.point, self.logq, self.symmetric = harness, point, logq, symmetric
        self.draws, self.level, self.rng = draws, level, harness.rng
        self.problems: list[str] = []
        self.notes: list[str] = []
        self.moves = 0
        self.first, self.first_hastings = self._from_point(_PILOT_DRAWS)
        if self._can_return():
            self._check_balance()

    def _from_point(self, count: int) -> tuple[Array, Array]:
        self.harness.error = None
        candidates, log_hastings = self.harness(np.tile(self.point, (count, 1)))
        drawn = np.isfinite(candidates).all(axis=1)
        if not drawn.any() and self.harness.error:
            raise self.harness.error
        return candidates[drawn], log_hastings[drawn]

    def _can_return(self) -> bool:
        log_hastings = self.first_hastings[(self.first != self.point).any(axis=1)]
        one_way, undefined, impossible = (
            np.count_nonzero(flags) / max(len(flags), 1)
            for flags in (log_hastings == -np.inf, np.isnan(log_hastings), log_hastings == np.inf)
        )
        if not len(self.first):
            self.problems.append("Its candidates are not finite numbers.")
        elif not len(log_hastings):
            self.problems.append("It never moves: every candidate is the current value.")
        elif impossible > _RARE:
            self.problems.append(
                f"Its density is zero at {impossible:.0%} of the candidates that it draws. The "
                "arguments of logq(to, given) may be swapped, or its range may be too narrow."
            )
        elif one_way + undefined > 1 - _RARE and one_way >= undefined:
            self.problems.append(
                "It cannot return: the reverse of its moves has no density, so they would all be "
                "rejected. It must be able to propose the current value from each candidate."
            )
        elif one_way + undefined > 1 - _RARE:
            self.problems.append(
                "Its Hastings term is NaN, so its moves would all be rejected. Its density must "
                "be finite at the candidates that it draws."
            )
        elif one_way + undefined > _RARE:
            self.notes.append(
                f"{one_way + undefined:.0%} of its moves have no way back. They are rejected, "
                "which costs time but is exact."
            )
        return not self.problems

    def _neighbourhood(self) -> tuple[Array, Array]:
        """Return the points of a few rounds of moves, and those of one round more.

        There is a round per element, since a move may change only one.
        """
        visited = [self.point[None], self.first]
        for _ in range(1 + min(len(self.point), 40)):
            count = max(200, _PILOT_DRAWS // len(self.point))
            candidates, _ = self.harness(self.rng.choice(visited[-1], count), scored=False)
            usable = (np.abs(candidates) < 1e100).all(axis=1)
            if usable.any():
                visited.append(candidates[usable])
        if len(self.point) > 1:
            visited[1] = self.first[:count]
        return np.vstack(visited[:-1] if len(visited) > 2 else visited), visited[-1]

    def _check_balance(self) -> None:
        reference = covering(*self._neighbourhood())
        before = reference.draw(self.rng, self.draws)
        after, log_hastings = self.harness(before)
        usable = np.isfinite(after).all(axis=1)
        if not usable.all():  # a point from which it cannot move is outside its support
            usable[usable] = np.isfinite(self.harness(after[usable], scored=False)[0]).all(axis=1)
        before, after, log_hastings = before[usable], after[usable], log_hastings[usable]
        ratio, key = (
            reference.log_density(after) - reference.log_density(before),
            int(self.rng.integers(2**63)),
        )

        def test(log_hastings: Array) -> Balance:
            return balance(before, after, ratio, log_hastings, key, self.level / 2)

        stated, shape = test(log_hastings), self._check_shape()
        self.moves = stated.moves
        if stated.fails:
            fixes = [(test(h), words) for h, words in _corrections(before, after, log_hastings)]
            fixes = sorted((fix for fix in fixes if fix[0].holds), key=lambda fix: fix[0].z)
            self.problems.append(
                f"{self._cause(fixes[0][1] if fixes else None, shape, before, after)} Moves and "
                f"their reverses are out of balance by {stated.z:.0f} standard errors, so the "
                "posterior would be wrong."
            )
        elif shape and shape.fails:
            self.problems.append(
                f"Its draws do not follow `logq` (off by {shape.z:.0f} standard errors), though no "
                "error showed in the Hastings term. Check that both use the same parameters."
            )
        elif not stated.holds:
            self.problems.append(
                f"It could not be checked: only {stated.moves} of {self.draws} trial moves were "
                f"accepted, and {FEWEST_MOVES} are needed. It may seldom be able to return. Raise "
                "`draws`, or check it with fewer elements."
            )

    def _check_shape(self) -> Balance | None:
        """Test whether draws from the point have the density `logq`, up to a constant."""
        whole = (self.first == np.rint(self.first)).all()
        if self.logq is None or not (whole or np.all(np.diff(np.sort(self.first, 0), axis=0))):
            return None  # some elements stay put or pile up, so no one density describes them
        before, _ = self._from_point(max(self.draws // 4, 1))
        before = before[(before != self.point).any(axis=1)]
        reference = covering(self.first[(self.first != self.point).any(axis=1)], before)
        after = reference.draw(self.rng, len(before))
        before, own = before[: len(after)], self.logq(before[: len(after)])
        if len(np.unique(own)) <= 1:
            return None  # a constant says nothing of where the draws may land
        log_hastings = reference.log_density(before) - reference.log_density(after)
        key = int(self.rng.integers(2**63))
        return balance(before, after, self.logq(after) - own, log_hastings, key, self.level / 2)

    def _cause(self, fix: str | None, shape: Balance | None, before: Array, after: Array) -> str:
        steps, is_real = after - before, _real_elements(before, after)
        one_way = ((steps >= 0).all(axis=0) != (steps <= 0).all(axis=0)).any()
        values, counts = np.unique(after[(steps != 0) & is_real], return_counts=True)
        claim = "It is declared symmetric, but is not. " if self.symmetric else ""
        if one_way:
            return f"{claim}It cannot return: its moves all go the same way."
        if len(counts) > FEWEST_MOVES and counts.max() > 10:
            return (
                f"{claim}Many candidates are exactly {values[counts.argmax()]:g}, as if clipped, "
                "and such a point has no density. Let candidates leave the support: they are "
                "rejected for you."
            )
        if self.symmetric:
            hint = f" {fix}" if fix else ""
            return f"{claim}Give `logq(to, given)` in place of `symmetric=True`.{hint}"
        if shape and shape.holds:
            constant = (
                "`logq` has the right shape, but lacks a constant that depends on `given`. After "
                "truncation or redrawing, subtract the log-probability of the allowed range; "
                "with a scale that depends on `given`, subtract its logarithm."
            )
            return f"Two causes fit the trials. {fix} Or else {constant}" if fix else constant
        missing = "Jacobian or truncation constant" if is_real.any() else "truncation constant"
        return fix or (
            "Its Hastings term does not match its draws. Look for swapped arguments, a missing "
            f"{missing}, or different parameters."
        )


def _real_elements(before: Array, after: Array) -> Array:
    """Return which elements move by fractions. Whole steps have a mass, and so no Jacobian."""
    steps = after - before
    return (np.abs(steps - np.rint(steps)) > 1e-9 * np.abs(steps).clip(max=1)).any(axis=0)


def _corrections(before: Array, after: Array, stated: Array) -> Iterator[tuple[Array, str]]:
    """Yield the Hastings terms that common mistakes would have spoilt, each with its words."""
    if np.any(np.abs(stated) > 1e-9):
        yield (
            -stated,
            "The Hastings term has the wrong sign, as when the arguments of logq(to, given) are "
            "swapped: it must be log q(current | candidate) - log q(candidate | current).",
        )
        yield np.zeros_like(stated), "Its draws are symmetric, but its stated density is not."
    scaled = (after != before) & _real_elements(before, after)
    if not scaled.any():
        return
    logs = np.log(np.abs(after / before))
    for jacobian, scale, term in (
        (logs, "log", "log(to)"),
        (logs + np.log((1 - after) / (1 - before)), "logit", "log(to * (1 - to))"),
    ):
        yield (
            stated + np.where(scaled, jacobian, 0.0).sum(axis=1),
            f"A Jacobian is missing: it steps on the {scale} scale, so the density of the "
            f"candidate itself needs the term -{term}.",
        )
