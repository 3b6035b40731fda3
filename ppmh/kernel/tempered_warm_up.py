"""The warm-up of a tempered run: proposals, then temperatures, then proposals again.

Proposals adapt while swaps are off. Each chain then stays in one mode at the cold rungs, so they
learn the modes' shape and not the distance between them, unless they can fit several modes.
"""

import copy
import itertools
from collections.abc import Generator, Sequence

import numpy as np

from ppmh.graph import Array
from ppmh.kernel.ladder import GOOD_RATE, respaced
from ppmh.kernel.rungs import Rungs, RungTuner
from ppmh.proposals.adaptation.schedule import Schedule, Tuner, Window, interleave
from ppmh.proposals.base import Proposal

_ROUNDS = (20, 20, 30, 30, 40, 60, 80, 120)  # iterations between changes of the ladder
_SHARES = (0.12, 0.18, 0.5)  # of a fixed `tune`: proposals, ladder, proposals; burn-in follows


class TemperedWarmUp:
    def __init__(
        self, rungs: Rungs, proposals: Sequence[Proposal], tuner: Tuner, keeps_ends: bool
    ) -> None:
        self.rungs, self.proposals, self.tuner = rungs, proposals, tuner
        self.keeps_ends, self.hot_betas = keeps_ends, rungs.hot[rungs.path.beta]

    def run(self) -> Schedule:
        rungs, tuner, tune = self.rungs, self.tuner, self.tuner.remaining
        first, ladder, last = (None if tune is None else int(tune * share) for share in _SHARES)
        if rungs.path.target.recentrings:
            # Rungs swap coordinates, so all use the maps that the cold one fits, and restart there.
            yield from self._adapt_proposals(first, recentring=True)
            for node in rungs.travelling:
                tuner[rungs.hot[node]] = np.repeat(tuner[node][:, None], rungs.count - 1, axis=1)
        for each in rungs.path.references:
            tuner[each.centre] = np.median(tuner[each.coordinate], axis=0)
        rates = np.full(rungs.count - 1, GOOD_RATE)
        draws = yield from self._adapt_proposals(first)
        for _ in range(2 if tune is None else 1):
            refitted = draws is not None and self._fit_references(draws)
            before = self._log_temperatures()
            rates = yield from self._adapt_ladder(ladder, rates)
            if tune is None and not refitted and abs(self._log_temperatures() - before).max() < 1:
                break
            swapping = any(proposal.fits_modes for proposal in self.proposals)
            draws = yield from self._adapt_proposals(last, swapping)
        # The modes get their weights only once points have gone round the ladder.
        round_trip = 2 * rungs.count * (1 + np.sum(1 / np.maximum(rates, 0.01) - 1))
        trips = 1 if rungs.path.target.boxes else 3  # a black box makes them dear
        wanted = tuner.remaining or int(np.clip(trips * round_trip, 300, 5000))
        for length in np.diff(np.linspace(0, wanted, 2 + wanted // 400, dtype=int)):
            yield int(length)

    def _fit_references(self, draws: Array) -> bool:
        """Fit the references to cold draws made without swaps. Return whether any changed."""
        tuner, changed, end = self.tuner, False, 0
        for each in self.rungs.path.references:
            own = draws[..., end : (end := end + each.centre.size)]
            middle = np.median(own, axis=(0, 1)).reshape(each.centre.shape)
            width = np.maximum(each.times * np.median(own.std(axis=1), axis=0), each.least)
            width = width.reshape(middle.shape)
            off = np.abs(np.log(width / tuner[each.scale])) > 1
            off |= np.abs(middle - tuner[each.centre]) > width / 2
            if off.any() and np.isfinite(width).all():
                tuner[each.centre], tuner[each.scale], changed = middle, width, True
        return changed

    def _log_temperatures(self) -> Array:
        return -np.log(np.append(1.0, self.tuner[self.hot_betas]))

    def _adapt_ladder(self, budget: int | None, rates: Array) -> Generator[int, Window, Array]:
        stretch = max(1, 4 / self.tuner.chains) if budget is None else budget / sum(_ROUNDS)
        for length in (int(stretch * length) for length in _ROUNDS):
            if length >= 3:
                rates = (yield length)["swap_rate"].mean(axis=(0, 1))
                better = respaced(self._log_temperatures(), rates, self.keeps_ends)
                self.tuner[self.hot_betas] = np.exp(-better[1:])
        return rates

    def _adapt_proposals(
        self, budget: int | None, swapping: bool = False, recentring: bool = False
    ) -> Generator[int, Window, Array | None]:
        """Run the rungs' warm-ups afresh. Without swaps, return the later cold draws."""
        rungs, tuner, firsts = self.rungs, self.tuner, self.rungs.settings.firsts
        if budget == 0:
            return None
        for node in (*rungs.adapted, *(rungs.hot[x] for x in rungs.adapted)):
            tuner[node] = firsts[node]
        numbers = range(1 if recentring else rungs.count)
        views = [RungTuner(tuner, rungs, rung, budget, recentring) for rung in numbers]
        pairs = list(itertools.product(views, enumerate(self.proposals)))
        schedule = interleave({f"{v.rung}/{n}/": _warm_up(each, v) for v, (n, each) in pairs})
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
                    {f"{n}/{k}": v[:, :, n] for n in numbers for k, v in window.items()}
                )
        except StopIteration:
            pass
        finally:
            schedule.close()
            tuner[rungs.swapping], tuner[rungs.chosen] = True, 0
        for view, (_, proposal) in pairs:
            proposal.prepare_for_swaps(view)
        return (
            np.concatenate(pieces, axis=1)[:, done // 2 :] if done >= 20 and not swapping else None
        )


def _warm_up(proposal: Proposal, tuner: Tuner) -> Schedule:
    if proposal.adapts:
        yield from copy.copy(proposal).warm_up(tuner)
    else:
        yield 200  # the ladder has a burn-in of its own
