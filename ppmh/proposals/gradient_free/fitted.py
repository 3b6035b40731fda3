"""The default without gradients: moves on a fitted distribution, mixed as they prove useful."""

import copy
import math
from collections.abc import Mapping

import numpy as np

from ppmh import math as m
from ppmh.graph import Array, Node, Noise
from ppmh.proposals.adaptation.schedule import Schedule, Tuner
from ppmh.proposals.base import Block, Candidate
from ppmh.proposals.gradient_free import settings
from ppmh.proposals.gradient_free.adaptive_walk import WALK, AdaptiveWalk, Leap, settled
from ppmh.proposals.gradient_free.history import History
from ppmh.proposals.gradient_free.surrogate.density import Surrogate
from ppmh.proposals.gradient_free.surrogate.extra_components import VisitedMode, visited_modes
from ppmh.proposals.gradient_free.surrogate.selection import fit_surrogate
from ppmh.target.point import Point

PCN, INDEPENDENT = 2, 3
_KINDS = (WALK, PCN, INDEPENDENT)


def too_many(size: int, block: Block) -> str | None:
    """Return advice if this many of a block's unknowns are too many to move without gradients."""
    if size <= settings.MANY or not block.calls_python:
        return None
    return (
        f"A black box depends on {size} unknowns (in {block!s:.80}). Without gradients, warm-up "
        f"learns how at most {settings.MANY} interact, so the chains will mix very slowly unless "
        'these are nearly independent. Give the box `grad=`, or `grad="finite"` if it is smooth. '
        "If it is a sum over subjects or other rows, declare them with `BlackBox(..., over=0)`."
    )


class Fitted(AdaptiveWalk):
    """Mixes `AdaptiveWalk`, `CrankNicolson` and `FittedIndependence`, which share one fit.

    Each gets a share of the calls that grows with how far it moved the chains in warm-up.
    """

    fits_modes = True
    kinds: tuple[int, ...] = _KINDS
    modes: list[VisitedMode]  # the newest first
    is_exact: bool  # whether the latest fit matched the log-density at every candidate
    is_thin: bool  # whether it followed a thin, curved ridge, and not exactly

    def setup(self, block: Block) -> None:
        super().setup(block)
        self.surrogate = Surrogate(block)
        self.passes = block.setting(1)
        self.walk_share = block.setting(1.0)
        self.independent_share = block.setting(0.0)  # of the other moves
        self.too_light = block.setting(np.inf)  # a log of target over fit at which leaps fail
        self.log_angle = block.setting(math.log(min(1.0, self.best_scale)), per_chain=True)

    def caution(self) -> str | None:
        return too_many(self.block.size, self.block)

    def _walk_chance(self, point: Point, log_q: Node) -> Node:
        """Walks take over where the fit is too light for a leap to be accepted."""
        excess = m.sigmoid(2 * (self.log_density(point) - log_q - self.too_light))
        rescued = settings.RESCUE * m.where(excess < 1, excess, 1.0)  # NaN is out of reach
        return self.walk_share + (1 - self.walk_share) * rescued

    def leap(self, point: Point, walked: Node, walking: Node, noise: Noise) -> Leap:
        log_q_current, part, white = self.surrogate.weigh(self.block.position(point), noise)
        walk_chance = self._walk_chance(point, log_q_current)
        kind = m.where(noise.random() < self.independent_share, INDEPENDENT, PCN)
        kind = m.where(walking | (noise.random() < walk_chance), WALK, kind)
        angle = m.minimum(m.exp(point[self.log_angle]) * noise.uniform(0, 2), math.pi / 2)
        leapt = self.surrogate.move(part, white, angle, kind == INDEPENDENT, noise)
        new = m.where(kind == WALK, walked, leapt)
        (log_q_new,) = self.surrogate.weigh(new)
        notes = {"kind": kind, "chosen": ~walking, "walk_chance": walk_chance, "log_q": log_q_new}
        return new, m.where(kind == WALK, 0.0, log_q_current - log_q_new), notes

    def propose(self, point: Point, noise: Noise, turn: Node) -> Candidate:
        """The chance of choosing this kind of move differs between its two ends."""
        candidate = super().propose(point, noise, turn)
        notes = candidate.notes
        forward, reverse = notes["walk_chance"], self._walk_chance(candidate.point, notes["log_q"])
        ratio = m.where(notes["kind"] == WALK, reverse / forward, (1 - reverse) / (1 - forward))
        candidate.log_hastings += m.where(notes["chosen"], m.log(ratio), 0.0)
        return candidate

    def learn(self, candidate: Candidate, probability: Node) -> Mapping[Node, Node]:
        log_angle = self.log_angle + self.nudge(candidate, probability, PCN)
        log_angle = m.clip(log_angle, settings.LOG_SHORTEST, math.log(math.pi / 2))
        return {**super().learn(candidate, probability), self.log_angle: log_angle}

    def watch(self, point: Point) -> dict[str, Node]:
        return super().watch(point) | {"log_angle": point[self.log_angle]}

    def warm_up(self, tuner: Tuner) -> Schedule:
        run = copy.copy(self)  # a compiled proposal serves many runs, each with its own fit
        run.modes, run.is_exact, run.is_thin = [], False, False
        return super(Fitted, run).warm_up(tuner)

    def draws_needed(self, tuner: Tuner, history: History) -> float:
        if self.is_exact:
            return super().draws_needed(tuner, history)
        least, each = settings.FIT_DRAWS
        needed = (least + each * self.block.size) / (2 if history.noisy else 1)
        return needed * (settings.THIN_EFFORT if self.is_thin else 1)

    def refit(self, tuner: Tuner, history: History, effective: float, last: bool) -> None:
        walk = tuner[self.factor]
        if np.abs(walk).max() > settings.RUNAWAY:
            return
        self.modes = visited_modes(history, walk) + self.modes
        fit = fit_surrogate(history, walk, effective, self.modes, last)
        self.surrogate.install(tuner, fit, history.recent["position"])
        self.is_exact = fit.is_exact and not fit.map.linked  # links hold only near the draws
        if not history.noisy:  # or else an excess is luck, which no move cures
            usual = np.quantile(fit.log_ratios(), settings.USUAL)
            tuner[self.too_light] = usual + settings.TOLERATED_EXCESS
        # Chains enter and leave the part of a thin ridge beyond the fit too seldom for their
        # effective draws to show it, so both warm-up and each draw take more candidates there.
        self.is_thin = fit.gain > settings.THIN and not fit.is_exact
        if last and self.is_thin:
            matching = history.iterations // settings.USUAL_DRAWS  # to cost what warm-up did
            tuner[self.passes] = min(max(matching, settings.THIN_EFFORT), settings.MOST_PASSES)
        tuner[self.log_angle] = settled(history, "log_angle")

        # Each kind of move has a least share, which is larger while warm-up is still trying them.
        allowed = np.isin(_KINDS, self.kinds)
        chances = history.latest["probability"][history.latest["kind"] == INDEPENDENT]
        accepted = chances.sum() / (chances.size + 2) / tuner[self.ceiling]
        doubt = max(1 - accepted, 0.0) if last else 1.0
        floors = allowed * (settings.LEAST_SHARE + settings.TRIAL_SHARE * doubt**2)
        merits = allowed * self._progress(history, walk) ** settings.GREED
        merits = merits / merits.sum() if merits.sum() > 0 else allowed / allowed.sum()
        walks, pcn, independent = floors + (1 - floors.sum()) * merits
        tuner[self.walk_share] = walks
        tuner[self.independent_share] = independent / (pcn + independent)

    def _progress(self, history: History, walk: Array) -> Array:
        """Return how far each kind of move took the chains, as a mean squared jump."""
        latest = history.latest
        jumps = latest["candidate"][:, 1:] - latest["position"][:, :-1]
        squares = np.nan_to_num(np.square(jumps) / np.square(walk).sum(axis=1))
        squares = np.minimum(squares, settings.LONGEST_JUMP).mean(axis=2)
        progress, kinds = squares * latest["probability"][:, 1:], latest["kind"][:, 1:]
        return np.array([progress[kinds == x].sum() / ((kinds == x).sum() + 2) for x in _KINDS])


class CrankNicolson(Fitted):
    """Rotates the position part of the way towards a new draw from the fitted distribution.

    The move leaves that distribution unchanged, so only its misfit causes rejections, in any
    dimension (Cotter, Roberts, Stuart and White, 2013). The angle adapts. A small share of the
    moves are those of `AdaptiveWalk`.
    """

    kinds = (WALK, PCN)


class FittedIndependence(Fitted):
    """Draws from a heavy-tailed mixture that follows the posterior's skew, bends and modes.

    Where the fit is good, nearly every call gives an independent draw. The worse it is, the
    larger the share of moves that are left to `AdaptiveWalk`.
    """

    kinds = (WALK, INDEPENDENT)
