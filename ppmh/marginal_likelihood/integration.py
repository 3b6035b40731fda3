"""The integral of a density, from its draws: a bridge to a fitted reference, annealed if need be.

The start of each chain fits references, its middle chooses among them, and only its end enters
the estimate. A reference that has seen those draws would make the estimate too low.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ppmh.graph import Array
from ppmh.marginal_likelihood import reference as references
from ppmh.marginal_likelihood.annealing import Path
from ppmh.marginal_likelihood.bridge import Bridge
from ppmh.marginal_likelihood.chart import Chart
from ppmh.marginal_likelihood.draws import Draws
from ppmh.marginal_likelihood.integrand import Evaluator
from ppmh.marginal_likelihood.reference import Reference
from ppmh.proposals.adaptation.statistics import effective_sizes
from ppmh.proposals.elementwise.gibbs import known_range
from ppmh.search.fitting import log_sum

_FITTED, _JUDGED = 0.45, 0.6  # where in each chain those parts end
_MOST_FITTED = 4000  # draws, which bounds the time of a fit
_WANTED, _TOLERATED = 0.015, 0.04  # errors: the aim, and that above which annealing starts
_GOOD_FIT = 0.5  # an sd of the log ratio at which a better reference would gain little
_LEAST_GAIN = 0.05  # in mean log-density, for which a mixture goes on growing
_FAR = 10.0  # above the median, a log ratio counts against a reference no further
_FIRST_DRAWS, _CHEAP_DRAWS, _MOST_DRAWS = 1000, 4000, 40_000  # from the reference
_CALLS, _ANNEALED_CALLS = 3, 12  # of a black box, per posterior draw
_PLAIN_WORK, _ANNEALED_WORK = 3e9, 3e11  # additions, of which 1e10 take about a second
_WORK_PER_SCORE = 500  # NumPy's share of that
_PARTICLES, _FIRST_STEPS, _MOST_STEPS = 1000, 8, 1000
_NUMBERS_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class _Sample:
    """Draws in a chart, as rows. Beyond it the scores are 0 and the heights +inf.

    A bridge needs the reference and the target only where both are charted, so that is exact.
    """

    scores: Array
    heights: Array
    modes: Array

    def charted(self) -> "_Sample":
        kept = self.heights < np.inf
        return _Sample(self.scores[kept], self.heights[kept], self.modes[kept])


@dataclass(frozen=True)
class _Fit:
    chart: Chart
    fitted: _Sample
    judged: _Sample
    reference: Reference
    loss: float = math.inf  # the Kullback-Leibler divergence, plus a constant
    spread: float = math.inf

    def tried(self, reference: Reference) -> "_Fit":
        log_ratios = self.judged.heights - reference.shares(self.judged.scores)[1]
        log_ratios = np.fmin(log_ratios, np.median(log_ratios) + _FAR)
        loss = np.nan_to_num(log_ratios.mean(), nan=np.inf)
        return replace(self, reference=reference, loss=loss, spread=log_ratios.std())


def _best(*fits: _Fit) -> _Fit:
    return min(fits, key=lambda fit: fit.loss)


class Integration:
    """`show(stage, done, total)` reports progress."""

    def __init__(
        self, evaluator: Evaluator, draws: Draws, show: Callable[[str, int, int], None]
    ) -> None:
        self.evaluator, self.draws, self.show = evaluator, draws, show
        self.integrand, self.rng = evaluator.integrand, evaluator.rng
        self.chains, length = draws.heights.shape
        first, second = int(_FITTED * length), int(_JUDGED * length)
        stride = -(-self.chains * first // max(_MOST_FITTED, 8 * self.integrand.size))
        self._cuts = slice(0, first, stride), slice(first, second, stride), slice(second, None)
        self._noise = self.rng.random(draws.vectors[..., self.integrand.reals :].shape)

    def _affordable(self, calls: int, work: float) -> int:
        """Return how many evaluations a budget allows."""
        each = self.integrand.work + _WORK_PER_SCORE * self.integrand.size
        most = max(work / max(each, 1), _FIRST_DRAWS)
        return int(calls * self.draws.heights.size if self.integrand.target.boxes else most)

    def enumerated(self) -> float | None:
        """Return the exact sum, if all unknowns are integers with few values between them."""
        integrand, ends = self.integrand, [np.zeros((2, 0), int)]
        if integrand.reals or integrand.is_noisy:
            return None
        unknowns = {u.coordinate: u for u in integrand.target.unknowns.values()}
        for x in integrand.parts:
            if (known := known_range(unknowns[x])) is None:
                return None
            ends.append(np.array([np.broadcast_to(end, x.shape).ravel() for end in known]))
        lower, upper = np.hstack(ends)
        counts = (upper - lower + 1).tolist()
        if math.prod(counts) > self._affordable(1, _PLAIN_WORK):
            return None
        places = np.arange(math.prod(counts))[:, None] // np.cumprod([1, *counts])[:-1]
        heights = sum(self.evaluator.parts(lower + places % np.array(counts, int), True))
        return float(log_sum(np.where(np.isfinite(heights), heights, -np.inf)))

    def bridged(self, may_anneal: bool) -> Bridge:
        fit = self._fitted()
        bridge = self._plain(fit)
        if bridge.error <= _TOLERATED or not may_anneal:
            return bridge
        if self.integrand.has_gradient and (better := self._matched(fit)) is not fit:
            fit, bridge = better, self._plain(better)
        return bridge if bridge.error <= _TOLERATED else self._annealed(fit, bridge)

    def _sample(self, chart: Chart, cut: slice) -> _Sample:
        vectors, heights, modes, noise = (
            np.concatenate(x[:, cut]) for x in (*vars(self.draws).values(), self._noise)
        )
        scores = chart.scores(vectors, noise)
        heights = heights + chart.vectors(scores)[1]
        is_charted = np.isfinite(heights)
        scores[~is_charted] = 0.0
        return _Sample(scores, np.where(is_charted, heights, np.inf), modes)

    def _density(
        self, chart: Chart, scores: Array, sloped: bool = False
    ) -> tuple[Array, Array | None]:
        vectors, log_jacobians = chart.vectors(scores)
        cheap, costly, *slopes = self.evaluator.parts(vectors, log_jacobians > -np.inf, sloped)
        heights = cheap + costly + log_jacobians
        heights[~np.isfinite(heights)] = -np.inf
        return heights, chart.pulled(scores, *slopes) if sloped else None

    def _fitted(self) -> _Fit:
        vectors, heights = (
            self.draws.vectors[:, self._cuts[0]],
            self.draws.heights[:, self._cuts[0]],
        )
        plain = Chart.around(vectors[np.isfinite(heights)], self.integrand.space.periodic)
        fitted = self._sample(plain, self._cuts[0])
        series = fitted.scores[:, :: plain.periodic.size // 32 + 1].reshape(*heights.shape, -1)
        efficiency = min(float(np.median(effective_sizes(series))) / heights.size, 1.0)

        def first_fit(chart: Chart, fitted: _Sample) -> _Fit:
            fitted, judged = fitted.charted(), self._sample(chart, self._cuts[1])
            normals = references.sparse_normals(fitted.scores, fitted.modes, efficiency)
            return _Fit(chart, fitted, judged, normals).tried(normals)

        if not np.isfinite(fitted.heights).any():
            raise ValueError("The chains have not moved, so they say nothing of the evidence.")
        best = first_fit(plain, fitted)
        if self.integrand.reals and not best.spread < _GOOD_FIT:
            bent = plain.straightened(best.fitted.scores, efficiency * heights.size)
            best = _best(best, first_fit(bent, self._sample(bent, self._cuts[0])))
        if best.spread < _GOOD_FIT:
            return best
        idle = 0
        for mixture in references.student_mixtures(best.fitted.scores, best.fitted.modes):
            fit = best.tried(mixture)
            idle = 0 if fit.loss < best.loss - _LEAST_GAIN else idle + 1
            best = _best(best, fit)
            # A ring gains nothing from its first cut.
            if best.spread < _GOOD_FIT or idle > 1 + (best.spread > 2 * _GOOD_FIT):
                break
        return best

    def _matched(self, fit: _Fit) -> _Fit:
        """Try a reference that also knows the gradients, which many correlations need."""
        slopes = self._density(fit.chart, fit.fitted.scores, True)[1]
        assert slopes is not None
        matched = references.score_matched(fit.fitted.scores, slopes, fit.fitted.modes)
        return fit if matched is None else _best(fit, fit.tried(matched))

    def _plain(self, fit: _Fit) -> Bridge:
        """Draw from the reference until the error is small, or the budget is spent."""
        chart, reference = fit.chart, fit.reference
        kept = self._sample(chart, self._cuts[2])
        posterior = (kept.heights - reference.shares(kept.scores)[1]).reshape(self.chains, -1)
        most = max(min(self._affordable(_CALLS, _PLAIN_WORK), _MOST_DRAWS), _FIRST_DRAWS)
        batch = min(_FIRST_DRAWS, _NUMBERS_AT_ONCE // self.integrand.size + 1)
        log_ratios, wanted = np.zeros(0), _FIRST_DRAWS
        if not self.integrand.target.boxes:  # more draws find more of what the chains missed
            wanted = min(most, _CHEAP_DRAWS)
        while True:
            while len(log_ratios) < wanted:
                points = reference.draw(self.rng, batch)
                more = self._density(chart, points)[0] - reference.shares(points)[1]
                log_ratios = np.append(log_ratios, more)
                self.show("Evidence", len(log_ratios), wanted)
            bridge = Bridge(posterior, log_ratios)
            if bridge.error <= _WANTED or wanted >= most:
                return bridge
            wanted = min(most, int(wanted * 1.3 * min(bridge.error / _WANTED, 1.75) ** 2))

    def _annealed(self, fit: _Fit, bridge: Bridge) -> Bridge:
        """Lengthen the path until the error is small, or the budget is spent."""
        chart, reference, sloped = fit.chart, fit.reference, self.integrand.has_gradient
        length = self.draws.heights.shape[1] - self._cuts[2].start
        count = min(_PARTICLES, 4 * _NUMBERS_AT_ONCE // self.integrand.size + 1)
        stride = max(1, min(-(-self.chains * length // count), length // 8))
        starts = self._sample(chart, slice(self._cuts[2].start, None, stride))
        left = self._affordable(_ANNEALED_CALLS, _ANNEALED_WORK / 3) // (count + len(starts.modes))
        path = Path(reference, lambda x: self._density(chart, x, sloped), sloped, self.rng)
        if left >= _FIRST_STEPS:
            path.tune(fit.fitted.scores, fit.fitted.heights)
        steps, best = _FIRST_STEPS, bridge
        while left >= steps and best.error > _TOLERATED and steps <= _MOST_STEPS:
            self.show("Annealing", steps, min(steps + left, _MOST_STEPS))
            points = reference.draw(self.rng, count)
            upwards = path.log_weights(points, self._density(chart, points)[0], steps, True)
            downwards = path.log_weights(starts.scores, starts.heights, steps, False)
            bridge = Bridge(downwards.reshape(self.chains, -1), upwards)
            best = bridge if bridge.error < best.error or best.is_loose else best
            left -= steps
            steps = left if 2 * steps <= left < 12 * steps else 4 * steps
        return best
