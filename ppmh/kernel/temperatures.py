"""The temperatures of parallel tempering: the first ladder, and the warm-up that adapts it."""

import copy
import itertools
import math
from collections.abc import Generator, Sequence
from typing import Any

import numpy as np

from ppmh.graph import Array, as_array
from ppmh.kernel.replica_exchange import Rungs, RungTuner
from ppmh.proposals.base import Proposal, Tuner, WarmUp, Window, interleave
from ppmh.proposals.gradient.hamiltonian import Hamiltonian
from ppmh.proposals.gradient_free.fitted import Fitted

Temperatures = bool | int | tuple[float, ...]  # True, a number of rungs, or a ladder

_MOST_AUTOMATIC_RUNGS = 48
_ROUNDS = (20, 20, 30, 30, 40, 60, 80, 120)  # iterations between changes of the ladder
# Rungs are spread until swaps fall to the first rate, or to the second to reach `_HOT`.
_GOOD_RATE, _LEAST_RATE = 0.35, 0.15
_HOT, _FIRST_HOTTEST, _HOTTEST = math.log(1e3), math.log(1e4), math.log(1e15)
_SHARES = (0.12, 0.18, 0.5)  # of a fixed `tune`: proposals, ladder, proposals; burn-in follows
_CAUTION = 0.5  # the share of Hamiltonian paths that take small steps
_LONGEST_MOVE = 1.5  # of the hottest log-temperature in one round


def checked_temperatures(temperatures: Any) -> Temperatures:
    """Return the option in a form that can be compared; False means no tempering."""
    if temperatures is None or isinstance(temperatures, bool | np.bool_):
        return bool(temperatures)
    problem = (
        f"`temperatures` is {temperatures!r:.80}. Give True, a number of rungs of at least 2, or "
        "finite, increasing temperatures that begin with 1, such as [1, 3, 10, 30]."
    )
    try:
        ladder = as_array(temperatures)
    except (TypeError, ValueError):
        raise TypeError(problem) from None
    if ladder.ndim == 0 and ladder.dtype.kind == "i" and ladder >= 1:
        return int(ladder) if ladder > 1 else False
    rising = ladder.ndim == 1 and len(ladder) > 1 and (np.diff(ladder) > 0).all()
    if not (rising and ladder[0] == 1 and np.isfinite(ladder).all()):
        raise ValueError(problem)
    return tuple(ladder.astype(float).tolist())


def first_betas(temperatures: Temperatures, size: int) -> list[float]:
    """Return inverse temperatures that suit a normal target with this many coordinates."""
    if isinstance(temperatures, tuple):
        return [1 / temperature for temperature in temperatures]
    automatic = min(2 + math.ceil(6 * math.sqrt(size)), _MOST_AUTOMATIC_RUNGS)
    count = automatic if temperatures is True else temperatures
    gap = min(_FIRST_HOTTEST / (count - 1), 2 / math.sqrt(size))
    return [math.exp(-gap * rung) for rung in range(count)]


def _distance(swap_rate: Any) -> Any:
    """Return a measure of neighbours' distance that adds up along the ladder.

    For a normal energy it is their difference in β times the energy's standard deviation.
    """
    from scipy.special import erfcinv

    return 2 * erfcinv(np.clip(swap_rate, 1e-4, 0.99))


def respaced(heats: Array, swap_rates: Array, keeps_ends: bool) -> Array:
    """Return log-temperatures between which swaps should be equally likely."""
    distances = _distance(swap_rates)
    along = np.concatenate([[0.0], np.cumsum(distances)])
    slope = distances[-1] / (heats[-1] - heats[-2])
    heats_beyond = np.append(heats, heats[-1] + 1e3)
    along_beyond = np.append(along, along[-1] + 1e3 * slope)
    hottest = heats[-1]
    if not keeps_ends:
        reaches = len(distances) * _distance([_GOOD_RATE, _LEAST_RATE])
        affordable = np.clip(_HOT, *np.interp(reaches, along_beyond, heats_beyond))
        # A rung that hardly feels the energy samples the reference, so none need be hotter.
        useful = hottest + (min(slope, _LONGEST_MOVE) if slope > 0.4 else 0.0)
        hottest = max(min(affordable, useful, _HOTTEST), hottest - _LONGEST_MOVE, hottest / 2)
    even = np.linspace(0, np.interp(hottest, heats_beyond, along_beyond), len(heats))
    return 0.3 * heats + 0.7 * np.interp(even, along_beyond, heats_beyond)


class Ladder:
    """Warms up a tempered run: proposals, then temperatures, then proposals again.

    Proposals adapt while swaps are off. Each chain then stays in one mode at the cold rungs, so
    they learn the modes' shape and not the distance between them. Only the fitted default, whose
    mixture can hold several modes, is shown them all.
    """

    def __init__(self, rungs: Rungs, proposals: Sequence[Proposal], keeps_ends: bool) -> None:
        self.rungs, self.proposals, self.keeps_ends = rungs, proposals, keeps_ends

    def stand_ins(self) -> list[Proposal]:
        """Return the steps as a run sees them: the first one's warm-up is the whole ladder's."""
        steps: list[Any] = [copy.copy(proposal) for proposal in self.proposals]
        for step in steps:
            step.warm_up = self.warm_up if step is steps[0] else lambda tuner: interleave({})
        return steps

    def warm_up(self, tuner: Tuner) -> WarmUp:
        path = self.rungs.path
        tune = tuner.remaining
        first, ladder, last = (None if tune is None else int(tune * share) for share in _SHARES)
        path.centre_on_starts(tuner)
        rates = np.full(self.rungs.count - 1, _GOOD_RATE)
        draws = yield from self._adapt_proposals(tuner, first, swapping=False)
        fits_modes = any(isinstance(proposal, Fitted) for proposal in self.proposals)
        for _ in range(2 if tune is None else 1):
            refitted = draws is not None and path.fit(tuner, draws)
            before = self._heats(tuner)
            rates = yield from self._adapt_ladder(tuner, ladder, rates)
            if tune is None and not refitted and np.abs(self._heats(tuner) - before).max() < 1:
                break
            draws = yield from self._adapt_proposals(tuner, last, swapping=fits_modes)
        # The modes get their weights only once points have gone round the ladder.
        round_trip = 2 * self.rungs.count * (1 + np.sum(1 / np.maximum(rates, 0.01) - 1))
        trips = 1 if self.rungs.target.boxes else 3  # a black box makes them dear
        wanted = tuner.remaining or int(np.clip(trips * round_trip, 300, 5000))
        for length in np.diff(np.linspace(0, wanted, 2 + wanted // 400, dtype=int)):
            yield int(length)

    def _heats(self, tuner: Tuner) -> Array:
        return -np.log(np.append(1.0, tuner[self.rungs.hot[self.rungs.path.beta]]))

    def _adapt_ladder(
        self, tuner: Tuner, budget: int | None, rates: Array
    ) -> Generator[int, Window, Array]:
        stretch = max(1, 4 / tuner.chains) if budget is None else budget / sum(_ROUNDS)
        for length in (int(stretch * length) for length in _ROUNDS):
            if length >= 3:
                rates = (yield length)["swap_rate"].mean(axis=(0, 1))
                heats = respaced(self._heats(tuner), rates, self.keeps_ends)
                tuner[self.rungs.hot[self.rungs.path.beta]] = np.exp(-heats[1:])
        return rates

    def _adapt_proposals(
        self, tuner: Tuner, budget: int | None, swapping: bool
    ) -> Generator[int, Window, Array | None]:
        """Run every rung's warm-up afresh. Without swaps, return the later cold draws."""
        rungs, target = self.rungs, self.rungs.target
        if budget == 0:
            return None
        firsts = target.settings | target.memories
        for node in (*rungs.adapted, *(rungs.hot[x] for x in rungs.adapted)):
            tuner[node] = firsts[node]
        views: list[Any] = [RungTuner(tuner, rungs, rung, budget) for rung in range(rungs.count)]
        schedule = interleave({f"{n}/": self._of_one_rung(view) for n, view in enumerate(views)})
        tuner[rungs.swapping] = swapping
        pieces, done = [], 0
        try:
            wanted = next(schedule, None)
            while wanted and done != budget:
                window = yield min(wanted, wanted if budget is None else budget - done)
                pieces.append(window.pop("position"))
                done += pieces[-1].shape[1]
                del window["swap_rate"]
                for view in views:
                    view.remaining = None if budget is None else budget - done
                wanted = schedule.send(
                    {f"{n}/{k}": v[:, :, n] for n in range(len(views)) for k, v in window.items()}
                )
        except StopIteration:
            pass
        finally:
            schedule.close()
            tuner[rungs.swapping], tuner[rungs.chosen] = True, 0
        self._keep_local_moves(views)
        return (
            np.concatenate(pieces, axis=1)[:, done // 2 :] if done >= 20 and not swapping else None
        )

    def _keep_local_moves(self, views: Sequence[Tuner]) -> None:
        """A point in a mode that warm-up has not seen must move too, or it never cools down."""
        for proposal, view in itertools.product(self.proposals, views):
            if isinstance(proposal, Hamiltonian):
                view[proposal.caution] = _CAUTION

    def _of_one_rung(self, view: Tuner) -> WarmUp:
        return interleave({f"{n}/": _warm_up(p, view) for n, p in enumerate(self.proposals)})


def _warm_up(proposal: Proposal, tuner: Tuner) -> WarmUp:
    kind = type(proposal)
    if kind.warm_up is Proposal.warm_up and kind.learn is Proposal.learn:
        yield 200  # nothing adapts, and the ladder has a burn-in of its own
    else:
        yield from copy.copy(proposal).warm_up(tuner)
