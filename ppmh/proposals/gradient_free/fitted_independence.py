"""Independent candidates from a distribution that warm-up fits."""

from ppmh.proposals.gradient_free.adaptive_walk import WALK
from ppmh.proposals.gradient_free.fitted import AFRESH, Fitted


class FittedIndependence(Fitted):
    """Draws from a heavy-tailed mixture that follows the posterior's skew, bends and modes.

    Where the fit is good, nearly every call gives an independent draw. The worse it is, the
    larger the share of moves that are left to `AdaptiveWalk`.
    """

    kinds = (WALK, AFRESH)
