"""A normal random walk that learns the posterior's covariance."""

import contextlib
import math
from collections.abc import Mapping

import numpy as np

from ppmh import math as m
from ppmh.graph import Array, Node, Noise, as_node
from ppmh.proposals.adaptation.schedule import Schedule, Tuner
from ppmh.proposals.adaptation.statistics import effective_sizes
from ppmh.proposals.base import Block, Candidate, Proposal
from ppmh.proposals.gradient_free import settings
from ppmh.proposals.gradient_free.history import History
from ppmh.proposals.gradient_free.scale_search import ScaleSearch
from ppmh.proposals.gradient_free.surrogate.student_mixture import inverse
from ppmh.target.point import Point

WALK, PROBE = 0, 1  # kinds of move; subclasses add their own
Leap = tuple[Node, Node, dict[str, Node]]


class AdaptiveWalk(Proposal):
    """Adaptive Metropolis (Haario, Saksman and Tamminen, 2001), fitted to all chains at once.

    Warm-up first finds each coordinate's scale. If the log-density is noisy, it also measures
    the acceptance rate of steps of almost no length, and aims at a share of that.

    A subclass adds a bolder move with `leap`, and fits it in `refit`. The walk does the early
    work and keeps a share of the moves, so that no chain sticks where the fit is poor.
    """

    def setup(self, block: Block) -> None:
        block.require_continuous(self)
        size = block.size
        self.target_accept = 0.234 + 0.2 / size
        self.best_scale = 2.38 / math.sqrt(size)  # for a normal posterior
        self.search = ScaleSearch(block)
        self.factor = block.setting(np.eye(size))
        self.log_scale = block.setting(math.log(self.best_scale), per_chain=True)
        self.gain = block.setting(0.0)
        self.probe_share = block.setting(0.0)
        self.ceiling = block.setting(1.0)  # the acceptance rate that noise allows
        last_move = {
            "candidate": np.zeros(size),
            "candidate_log_density": np.nan,
            "change": 0.0,
            "probability": 0.0,
            "kind": WALK,
        }
        self.last_move = {k: block.setting(v, per_chain=True) for k, v in last_move.items()}

    def leap(self, point: Point, walked: Node, walking: Node, noise: Noise) -> Leap:
        """Return a candidate, its Hastings term, and notes that include its "kind".

        `walked` is the random walk's candidate, which must be the one where `walking`.
        """
        return walked, as_node(0.0), {"kind": as_node(WALK)}

    def propose(self, point: Point, noise: Noise, turn: Node) -> Candidate:
        position = self.block.position(point)
        chance, shortness = noise.random(2)
        probing = chance < self.probe_share
        scale = m.exp(point[self.log_scale]) * m.clip(
            (shortness / settings.SHORT_STEPS) ** 2, settings.SHORTEST_STEP, 1.0
        )
        step = self.factor @ noise.standard_normal(position.shape)
        step *= m.where(probing, settings.PROBE_LENGTH * m.exp(point[self.log_scale]), scale)
        walked = position + m.where(self.search.active, point[self.search.step(noise)], step)

        new, log_hastings, notes = self.leap(point, walked, probing | self.search.active, noise)
        differs = m.isfinite(log_hastings) & (new != position).any()
        notes["kind"] = m.where(probing, PROBE, notes["kind"])
        moved = self.block.at(point, new, noise, differs)
        return Candidate(point, moved, log_hastings, differs, notes=notes)

    def log_density(self, point: Point) -> Node:
        """Return the sum of the terms that these unknowns change."""
        terms = self.block.target.terms_of(self.block.coordinates)
        return sum((point[term.total] for term in terms), as_node(0.0))

    def nudge(self, candidate: Candidate, probability: Node, kind: int) -> Node:
        """Return the change to the log of this kind of move's length."""
        excess = (probability - self.target_accept * self.ceiling) / m.sqrt(self.ceiling)
        return m.where(candidate.notes["kind"] == kind, self.gain * excess, 0.0)

    def learn(self, candidate: Candidate, probability: Node) -> Mapping[Node, Node]:
        log_density = m.where(candidate.differs, self.log_density(candidate.point), np.nan)
        move = {
            "candidate": self.block.position(candidate.point),
            "candidate_log_density": log_density,
            "change": candidate.log_target_ratio(),
            "probability": probability,
            "kind": candidate.notes["kind"],
        }
        return {
            self.log_scale: self.log_scale + self.nudge(candidate, probability, WALK),
            **{self.last_move[name]: value for name, value in move.items()},
            **self.search.learn(move["change"]),
        }

    def watch(self, point: Point) -> dict[str, Node]:
        return {
            "position": self.block.position(point),
            "log_density": self.log_density(point),
            "log_scale": point[self.log_scale],
            **{name: point[memory] for name, memory in self.last_move.items()},
        }

    def warm_up(self, tuner: Tuner) -> Schedule:
        scales, noise = yield from self.search.run(tuner)
        typical = np.median(np.log(scales), axis=0)
        tuner[self.factor] = np.diag(np.exp(typical))
        tuner[self.log_scale] = math.log(self.best_scale) + (np.log(scales) - typical).mean(axis=1)
        if noise:
            tuner[self.probe_share] = settings.PROBES
            tuner[self.ceiling] = max(math.erfc(noise / 2), settings.LEAST_CEILING)
        history = History(tuner, self.block.size, noise)
        while tuner.remaining != 0:
            length = history.next_length()
            tuner[self.gain] = settings.GAIN / math.sqrt(length + settings.FIRST_WINDOW)
            history.add((yield length))
            if history.noisy:
                self._measure_ceiling(tuner, history)
            sizes = np.ones(1)
            # Chains that run away on an improper posterior fit nothing; the run's checks say so.
            with contextlib.suppress(np.linalg.LinAlgError):
                sizes = self._refit_walk(tuner, history)
            finished = tuner.remaining is None and self._has_enough(tuner, history, sizes)
            with contextlib.suppress(np.linalg.LinAlgError):
                self.refit(tuner, history, float(sizes.mean()), finished or tuner.remaining == 0)
            if finished:
                break
        tuner[self.gain] = tuner[self.probe_share] = 0.0

    def _measure_ceiling(self, tuner: Tuner, history: History) -> None:
        probes = history.recent["probability"][history.recent["kind"] == PROBE]
        rate = (probes.sum() + 2 * tuner[self.ceiling]) / (probes.size + 2)
        tuner[self.ceiling] = max(rate, settings.LEAST_CEILING)
        # What looked like noise may have been a steep slope, far from the bulk.
        if probes.size > settings.FIRST_WINDOW and probes.min() > 1 - settings.PROBES:
            tuner[self.ceiling], tuner[self.probe_share], history.noisy = 1.0, 0.0, False

    def refit(self, tuner: Tuner, history: History, effective: float, last: bool) -> None:
        """Fit `leap` to the history, which holds about this many independent draws."""

    def draws_needed(self, tuner: Tuner, history: History) -> float:
        """Return the number of independent draws that a good fit takes."""
        return settings.WALK_DRAWS * (self.block.size + 2)

    def _has_enough(self, tuner: Tuner, history: History, sizes: Array) -> bool:
        each = max(settings.MOST_CALLS / tuner.chains, settings.MOST_ITERATIONS)
        most = each * (self.block.size + 2)
        if len(history.tips) or history.calm < (1 - settings.KEPT) * history.iterations:
            return history.iterations > 3 * most
        slowest = np.quantile(sizes, settings.SLOWEST)
        needed = max(self.draws_needed(tuner, history), settings.WALK_DRAWS * history.leaders.sum())
        # A chain that lags may yet arrive. If it is in another mode, it stays there.
        waiting = not history.leaders.all() and history.iterations < most / 2
        return bool(slowest >= needed and not waiting) or history.iterations > most

    def _refit_walk(self, tuner: Tuner, history: History) -> Array:
        """Blend the step's covariance with the draws'. Return their effective sizes."""
        size, factor = self.block.size, tuner[self.factor]
        log_scales = settled(history, "log_scale")
        typical = np.median(log_scales[history.leaders])
        offsets = log_scales - typical
        whitening = inverse(factor)
        draws = history.draws()
        sizes = effective_sizes(draws @ whitening.T)

        centred = (draws - draws.mean(axis=1, keepdims=True)).reshape(-1, size) @ whitening.T
        moves = np.diff(draws[..., 0], axis=1).astype(bool).sum()
        weight = max(sizes.mean(), moves / size) if moves else 0.0
        weight /= weight + size + 2
        implied = max(np.exp(2 * typical) / self.best_scale**2, settings.JITTER)  # by the steps
        seen = centred.T @ centred / len(centred)
        seen = shrunk(seen, sizes.mean()) if size > settings.MANY else seen
        cov = weight * seen + (1 - weight) * implied * np.eye(size)
        if not np.isfinite(cov).all() or np.abs(factor).max() > settings.RUNAWAY:
            return sizes
        change = np.linalg.cholesky(cov + settings.JITTER * np.diag(np.diag(cov)))
        tuner[self.factor] = factor @ change
        # Keep the step as long as it was, measured by the new covariance.
        log_scales += 0.5 * np.log(np.square(np.linalg.inv(change)).sum() / size)
        lowest = math.log(settings.NOISY_STEP * self.best_scale) if history.noisy else -np.inf
        highest = math.log(2 * self.best_scale) + np.maximum(offsets, 0)  # for a wider mode
        tuner[self.log_scale] = np.clip(log_scales, lowest, highest)
        return sizes


def shrunk(cov: Array, effective: float) -> Array:
    """Keep only the share of the correlations that chance does not explain."""
    variances = np.diag(cov)
    squares = np.square(cov) / np.outer(variances, variances)
    found = (squares.sum() - len(cov)) / (squares.size - len(cov))
    share = np.fmax(1 - 1 / (effective * found), 0.0)
    return share * cov + (1 - share) * np.diag(variances)


def settled(history: History, name: str) -> Array:
    """Return each chain's recent value of a log-length. Chains that nearly agree share one."""
    values = history.latest[name]
    own = values[:, values.shape[1] // 2 :].mean(axis=1)
    typical = np.median(own[history.leaders])
    return np.where(np.abs(own - typical) < 1, typical, own)
