"""The default without gradients: moves on a fitted distribution, mixed as they prove useful."""

import copy
import math
from collections.abc import Mapping

import numpy as np

from ppmh import math as m
from ppmh.graph import Array, Node, Noise, as_node
from ppmh.proposals.adaptation.schedule import Schedule, Tuner
from ppmh.proposals.base import Block, Candidate
from ppmh.proposals.gradient_free.adaptive_walk import WALK, AdaptiveWalk, Leap, settled
from ppmh.proposals.gradient_free.history import FEW, History
from ppmh.proposals.gradient_free.surrogate.density import Approximation
from ppmh.proposals.gradient_free.surrogate.selection import (
    Description,
    covering,
    describe,
    kept,
    still_holds,
)
from ppmh.proposals.gradient_free.surrogate.visited_modes import Landmark, latest_landmarks
from ppmh.target.point import Point

TURN, AFRESH, CREEP = 2, 3, 4  # a creep is a short turn, which follows the fit's local shape
_KINDS = (WALK, TURN, AFRESH)
_RESCUE = 0.8  # the most of the other moves that local ones take over
_CREEPS = 0.65  # their share of those, on a curved shape
_CURVED_WALKS = 0.12  # the least share there of walks, which go on where the fit's shape is wrong
_PUSH = 1.1  # the power of the squared distance by which warm-up favours the tails
_SETTLING = 0.2  # the length of the window that lets pushed chains return, beside that of the last
_GOOD_ENOUGH = 0.22  # where fewer independent draws are refused, a better fit has little to add
_WIDEST = math.log(math.pi / 2)


class Fitted(AdaptiveWalk):
    """Mixes `AdaptiveWalk`, `CrankNicolson` and `FittedIndependence`, which share one fit.

    Each gets a share of the calls that grows with how far it moved the chains in warm-up.
    """

    fits_modes = True
    kinds: tuple[int, ...] = _KINDS
    description: Description | None
    landmarks: list[Landmark]  # the newest first
    fresh_rates: list[float]  # of each window so far
    settling: int  # iterations that the chains need, if the latest window pushed them

    def setup(self, block: Block) -> None:
        super().setup(block)
        self.approximation = Approximation(block)
        self.walk_share = block.setting(1.0)
        self.fresh_share = block.setting(0.0)  # of the other moves
        self.creep_share = block.setting(0.0)  # of the local moves that take over
        self.pushing = block.setting(False)
        self.too_light = block.setting(np.inf)  # a log of target over fit at which leaps fail
        self.log_angle = block.setting(math.log(min(1.0, self.best_scale)), per_chain=True)

    def _rescued(self, point: Point, log_q: Node) -> Node:
        """Return the share that local moves take over, where the fit is too light for leaps."""
        excess = m.sigmoid(2 * (self.log_density(point) - log_q - self.too_light))
        return (1 - self.walk_share) * _RESCUE * m.where(excess < 1, excess, 1.0)

    def _chance(self, kind: Node, rescued: Node) -> Node:
        """Return the chance of a walk, of a creep, or of any leap."""
        creep, local = self.creep_share * rescued, self.walk_share + rescued
        return m.where(kind == WALK, local - creep, m.where(kind == CREEP, creep, 1 - local))

    def leap(self, point: Point, walked: Node, walking: Node, noise: Noise) -> Leap:
        fit = self.approximation
        log_q_current, part, white = fit.weigh(self.block.position(point), noise)
        rescued = self._rescued(point, log_q_current)
        freshness, choice, length = noise.random(), noise.random(), noise.random()
        kind = m.where(freshness < self.fresh_share, AFRESH, TURN)
        kind = m.where(choice < self.walk_share + rescued, WALK, kind)
        kind = m.where(walking, WALK, m.where(choice < self.creep_share * rescued, CREEP, kind))
        angle = m.minimum(m.exp(point[self.log_angle]) * (0.3 + length), math.pi / 2)
        angle = m.where(kind == CREEP, m.exp(-3 * length), angle)
        new = m.where(kind == WALK, walked, fit.move(part, white, angle, kind == AFRESH, noise))
        (log_q_new,) = fit.weigh(new)
        notes = {"kind": kind, "chosen": ~walking, "rescued": rescued, "log_q": log_q_new}
        return new, m.where(kind == WALK, 0.0, log_q_current - log_q_new), notes

    def _lift(self, point: Point) -> Node:
        """Return the log of a bounded factor on the target, which pushes chains into its tails.

        Otherwise they go only where the fit has mass, and it has mass only where they went.
        """
        if self.block.size > FEW:
            return as_node(0.0)
        fit = self.approximation
        squares = m.square((self.block.position(point) - fit.centre) / fit.scale)
        lift = _PUSH * m.log((1 + m.minimum(m.max(squares), 100.0)) / 3)  # about 0 in the bulk
        return m.where(self.pushing, lift, 0.0)

    def propose(self, point: Point, noise: Noise, turn: Node) -> Candidate:
        """The chance of choosing this kind of move differs between its two ends."""
        candidate = super().propose(point, noise, turn)
        notes = candidate.notes
        forward = self._chance(notes["kind"], notes["rescued"])
        reverse = self._chance(notes["kind"], self._rescued(candidate.point, notes["log_q"]))
        candidate.log_hastings += m.where(notes["chosen"], m.log(reverse / forward), 0.0)
        candidate.tuning_bias = self._lift(candidate.point) - self._lift(point)
        return candidate

    def learn(self, candidate: Candidate, probability: Node) -> Mapping[Node, Node]:
        log_angle = self.log_angle + self.nudge(candidate, probability, TURN)
        learned = super().learn(candidate, probability)
        return {**learned, self.log_angle: m.clip(log_angle, -6.0, _WIDEST)}

    def watch(self, point: Point) -> dict[str, Node]:
        return super().watch(point) | {
            "log_angle": point[self.log_angle],
            "lift": self._lift(point),
        }

    def warm_up(self, tuner: Tuner) -> Schedule:
        run = copy.copy(self)  # a compiled proposal serves many runs, each with its own fit
        run.description, run.fresh_rates, run.landmarks, run.settling = None, [], [], 0
        yield from super(Fitted, run).warm_up(tuner)
        tuner[self.pushing] = False
        if run.settling and tuner.remaining is None:
            yield run.settling

    def _fresh_acceptance(self, tuner: Tuner, history: History) -> float:
        """Return the rate for independent draws, as a share of what noise allows."""
        chances = history.latest["probability"][history.latest["kind"] == AFRESH]
        return min(1.0, chances.sum() / (chances.size + 3) / tuner[self.ceiling])

    def draws_needed(self, tuner: Tuner, history: History) -> float:
        size, rate = self.block.size, self._fresh_acceptance(tuner, history)
        if rate > 1 - _GOOD_ENOUGH and self.description and self.description.is_final:
            return 30 + 4 * size
        stalled = len(self.fresh_rates) > 1 and 0.2 < rate < 1.1 * min(self.fresh_rates[-2:])
        if history.noisy or rate > 1 - _GOOD_ENOUGH:
            return 60 + 40 * size
        return 300 + 25 * size if stalled and size > 2 else 150 + 80 * size

    def refit(self, tuner: Tuner, history: History, effective: float, last: bool) -> None:
        walk = tuner[self.factor]
        if np.abs(walk).max() > 1e100:
            return
        missed = 1 - self._fresh_acceptance(tuner, history)
        self.fresh_rates.append(1 - missed)
        earlier = self.description
        if earlier and missed < _GOOD_ENOUGH and still_holds(earlier, history):
            found = kept(earlier, history, walk)
        else:
            found = describe(history, walk, effective, earlier, last)
        middle, high = np.quantile(found.log_excess(history), [0.5, 0.9])
        latest = latest_landmarks(history, walk)
        self.landmarks = latest + self.landmarks
        self.description = covering(found, self.landmarks, len(latest), high)
        self.approximation.install(tuner, self.description, history)
        if not history.noisy:  # or else an excess is luck, which no move cures
            tuner[self.too_light] = max(high, middle + 1.0) + 0.7
        tuner[self.log_angle] = settled(history, "log_angle")
        self._share_out(tuner, history, missed, found.may_miss_tails, last)
        tuner[self.creep_share] = _CREEPS * found.may_miss_tails
        self.settling = int(_SETTLING * history.length) if tuner[self.pushing] else 0
        ending = history.next_length() == tuner.remaining
        tuner[self.pushing] = found.may_miss_tails and history.size <= FEW and not ending

    def _share_out(
        self, tuner: Tuner, history: History, missed: float, curved: bool, last: bool
    ) -> None:
        """Give each kind of move a least share, larger while warm-up is still trying them."""
        allowed = np.isin(_KINDS, self.kinds)
        merits = allowed * self._progress(history, tuner[self.factor]) ** 3
        least = [0.02 + 0.1 * missed**2, 0.15 * missed, 0.03] if last else [0.3 * missed, 0.2, 0.15]
        least[0] = max(least[0], _CURVED_WALKS * curved)
        floors = allowed * np.maximum(least, 0.03)
        merits = merits / merits.sum() if merits.sum() > 0 else allowed / allowed.sum()
        walks, turns, fresh = floors + (1 - floors.sum()) * merits
        tuner[self.walk_share], tuner[self.fresh_share] = walks, fresh / (turns + fresh)

    def _progress(self, history: History, walk: Array) -> Array:
        """Return how far each kind of move took the chains, as a mean squared jump."""
        latest = {name: values[:, -2000:] for name, values in history.latest.items()}
        jumps = latest["candidate"][:, 1:] - latest["position"][:, :-1]
        squares = np.minimum(np.nan_to_num(np.square(jumps) / np.square(walk).sum(axis=1)), 6.0)
        chances, kinds = latest["probability"][:, 1:], latest["kind"][:, 1:]
        used = [kinds == kind for kind in _KINDS]
        return np.array([(chances[x] @ squares[x]).mean() / (x.sum() + 3) for x in used])
