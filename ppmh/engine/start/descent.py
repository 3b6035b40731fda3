"""Leads a point from beyond a density's walls to their inside."""

from collections.abc import Mapping, Sequence

import numpy as np

from ppmh.graph import Array, Node, evaluate, gradient

_OVERSHOOT = 1.7  # of the step that would just reach a flat wall; below 2, a thin gap is still hit
_PATIENCE, _MOST_STEPS = 50, 5000


def descend(
    excess: Node, given: Mapping[Node, Array], movable: Sequence[Node]
) -> dict[Node, Array] | None:
    """Return values at which the excess is zero, or None. This is Polyak's subgradient method."""
    outputs, values = [*gradient(excess, movable), excess], dict(given)
    reach, least, idle = 1.0, np.inf, 0
    for _ in range(_MOST_STEPS):
        *slopes, beyond = evaluate(outputs, values)
        if (distance := float(beyond)) == 0:
            return {x: values[x] for x in movable}
        least, idle = (distance, 0) if distance < 0.99 * least else (least, idle + 1)
        steepest = max((np.abs(slope).max(initial=0) for slope in slopes), default=0)
        if idle > _PATIENCE or not 0 < steepest < np.inf:
            break
        slopes = [slope / steepest for slope in slopes]
        length = _OVERSHOOT * distance / steepest / sum(np.vdot(slope, slope) for slope in slopes)
        # A slope in a logarithm holds only nearby, so long steps must be earned.
        length, reach = (length, reach) if length < reach else (reach, 2 * reach)
        values |= {x: values[x] - length * slope for x, slope in zip(movable, slopes, strict=True)}
    return None
