"""Preconditioned Crank-Nicolson moves about a distribution that warm-up fits."""

from ppmh.proposals.gradient_free.adaptive_walk import WALK
from ppmh.proposals.gradient_free.fitted import TURN, Fitted


class CrankNicolson(Fitted):
    """Rotates the position part of the way towards a new draw from the fitted distribution.

    The move leaves that distribution unchanged, so only its misfit causes rejections, in any
    dimension (Cotter, Roberts, Stuart and White, 2013). The angle adapts. A small share of the
    moves are those of `AdaptiveWalk`.
    """

    kinds = (WALK, TURN)
