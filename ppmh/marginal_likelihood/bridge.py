"""The optimal bridge estimate of a ratio of normalising constants (Meng and Wong, 1996)."""

import math
from collections.abc import Iterator

import numpy as np

from ppmh.graph import Array
from ppmh.results.rank_diagnostics import mean_ess

_FARTHEST = 1e6  # a log ratio beyond this, from the median, might as well be infinite
_LEAST_SHARED = 30  # effective draws where both ends overlap, for the error to mean anything
_MISSED, _WITNESSES = 0.1, 5  # a share of the mass, and the fewest draws that can show it
_MOST_MISMATCH = 5.0  # standard errors


def _squared_error(values: Array) -> float:
    """Return the variance of the mean of values shaped (chain, draw)."""
    return float(values.var() / min(mean_ess(values), values.size))


class Bridge:
    """An estimate from the log of the target over the reference, at draws from each of them.

    `posterior` is shaped (chain, draw), and `reference` is of independent draws. Annealed
    weights serve as well as plain ratios, which is then Bennett's method (Crooks, 2000).
    """

    def __init__(self, posterior: Array, reference: Array) -> None:
        from scipy.special import expit

        finite = posterior[np.isfinite(posterior)]
        middle = np.median(finite) if finite.size else 0.0
        # A ratio that is NaN counts as a point where only its own end has a density.
        ours = np.fmin(posterior - middle, _FARTHEST).clip(-_FARTHEST)
        theirs = np.fmax(reference - middle, -_FARTHEST).clip(max=_FARTHEST)
        self.effective = min(mean_ess(expit(ours)), ours.size)
        odds, low, high = math.log(self.effective / len(theirs)), -_FARTHEST / 2, _FARTHEST / 2
        shift = 0.0
        for _ in range(100):  # Newton's method, within a bracket
            self._ours, self._theirs = expit(shift - ours - odds), expit(theirs - shift + odds)
            excess = self._theirs.sum() - self.effective * self._ours.mean()
            slope = self._theirs @ (1 - self._theirs)
            slope += self.effective * (self._ours * (1 - self._ours)).mean()
            low, high = (shift, high) if excess > 0 else (low, shift)
            if abs(step := excess / slope) < 1e-9:
                break
            shift = shift + step if low < shift + step < high else (low + high) / 2
        self.log, self._excesses = float(middle + shift), (ours - shift, theirs - shift)
        shared = self._theirs.sum()
        self.is_loose = shared < _LEAST_SHARED
        variance = _squared_error(self._ours / self._ours.mean())  # Frühwirth-Schnatter (2004)
        variance += (self._theirs / self._theirs.mean()).var() / len(theirs)
        # Where few draws overlap, their own scatter says too little.
        self.error = float(np.sqrt(np.fmax(variance, self.is_loose / shared)))

    def doubts(self) -> Iterator[str]:
        ours, theirs = self._excesses
        if self.is_loose:
            yield (
                "the draws overlap too little with any density that could be fitted to them, so "
                "sample more draws or choose simpler coordinates"
            )
            return
        # Beyond the greatest ratio that the chains met, there should be next to no mass.
        beyond = theirs[theirs > ours[ours < _FARTHEST / 2].max()]
        if np.minimum(np.exp(beyond) / len(theirs), _MISSED / _WITNESSES).sum() > _MISSED:
            yield (
                "the weights have a heavy tail, which shows mass where the chains have not been, "
                "so sample for longer or raise `mode_search`"
            )
        elif abs(z := self._mismatch()) > _MOST_MISMATCH:
            yield (
                f"the draws do not follow the model's density (by {abs(z):.0f} standard errors), "
                "so check the sampler's warnings and any proposal of your own"
            )

    def _mismatch(self) -> float:
        """Both ends are weighted to one density between them, so they must agree on any mean."""
        ours, theirs = (np.tanh(x / 2) for x in self._excesses)
        first, second = self._ours / self._ours.mean(), self._theirs / self._theirs.mean()
        means = (first * ours).mean(), (second * theirs).mean()
        variance = _squared_error(first * (ours - means[0]))
        variance += (second * (theirs - means[1])).var() / len(theirs)
        return float((means[0] - means[1]) / math.sqrt(variance + 1e-12))
