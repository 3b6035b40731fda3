"""The default without gradients: moves on a fitted distribution, mixed as they prove useful."""

import math
from collections.abc import Mapping

import numpy as np

from ppmh import math as m
from ppmh.graph import Array, Node, Noise
from ppmh.model.point import Point
from ppmh.proposals.adaptive_walk import WALK, AdaptiveWalk, settled
from ppmh.proposals.base import Block, Candidate, Tuner
from ppmh.proposals.fitting import Approximation
from ppmh.proposals.history import History

TURN, AFRESH = 2, 3
_KINDS = (WALK, TURN, AFRESH)
_WIDEST = math.log(math.pi / 2)


class Fitted(AdaptiveWalk):
    """Mixes `AdaptiveWalk`, `CrankNicolson` and `FittedIndependence`, which share one fit.

    Each gets a share of the calls that grows with how far it moved the chains in warm-up.
    """

    kinds: tuple[int, ...] = _KINDS

    def setup(self, block: Block) -> None:
        super().setup(block)
        self.approximation = Approximation(block)
        self.shares = block.setting(np.array([1.0, 0.0, 0.0]))
        self.log_angle = block.setting(math.log(min(1.0, self.best_scale)), per_chain=True)

    def leap(self, position: Node, walked: Node, noise: Noise) -> tuple[Node, Node, Node]:
        chance = noise.random()
        kind = m.where(chance < self.shares[0], WALK, TURN)
        kind = m.where(chance > 1 - self.shares[2], AFRESH, kind)
        angle = m.minimum(m.exp(self.log_angle) * noise.uniform(0.4, 1.3), math.pi / 2)
        return *self.approximation.move(position, angle, kind == AFRESH, noise), kind

    def learn(self, candidate: Candidate, probability: Node) -> Mapping[Node, Node]:
        log_angle = self.log_angle + self.nudge(candidate, probability, TURN)
        learned = super().learn(candidate, probability)
        return {**learned, self.log_angle: m.clip(log_angle, -6.0, _WIDEST)}

    def watch(self, point: Point) -> dict[str, Node]:
        return super().watch(point) | {"log_angle": point[self.log_angle]}

    def _fresh_acceptance(self, tuner: Tuner, history: History) -> float:
        """Return the rate for independent draws, as a share of what noise allows."""
        chances = history.latest["probability"][history.latest["kind"] == AFRESH]
        return min(1.0, chances.sum() / (chances.size + 3) / tuner[self.ceiling])

    def draws_needed(self, tuner: Tuner, history: History) -> float:
        size = self.block.size
        if self._fresh_acceptance(tuner, history) > 0.72:  # a better fit has little to add
            return 40 + 4 * size
        return 100 + 80 * size

    def refit(self, tuner: Tuner, history: History, effective: float, last: bool) -> None:
        walk = tuner[self.factor]
        if np.abs(walk).max() > 1e100:
            return
        self.approximation.fit(tuner, history, walk, effective, last)
        tuner[self.log_angle] = settled(history, "log_angle")
        allowed = np.isin(_KINDS, self.kinds)
        merits = allowed * np.square(self._progress(history, walk))
        missed = 1 - self._fresh_acceptance(tuner, history)
        least = (
            [0.03 + 0.15 * missed**2, 0.15 * missed, 0.03] if last else [0.3 * missed, 0.2, 0.15]
        )
        floors = allowed * np.maximum(least, 0.03)
        merits = merits / merits.sum() if merits.sum() > 0 else allowed / allowed.sum()
        tuner[self.shares] = floors + (1 - floors.sum()) * merits

    def _progress(self, history: History, walk: Array) -> Array:
        """Return how far each kind of move took the chains, as a mean squared jump."""
        latest = {name: values[:, -2000:] for name, values in history.latest.items()}
        jumps = latest["candidate"][:, 1:] - latest["position"][:, :-1]
        squares = np.minimum(np.nan_to_num(np.square(jumps) / np.square(walk).sum(axis=1)), 6.0)
        chances, kinds = latest["probability"][:, 1:], latest["kind"][:, 1:]
        used = [kinds == kind for kind in _KINDS]
        return np.array([(chances[x] @ squares[x]).mean() / (x.sum() + 3) for x in used])
