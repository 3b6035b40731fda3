"""`target_ess`: whether the draws so far are enough, and how many more to take if not."""

import math
from collections.abc import Mapping

import numpy as np

from ppmh.graph import Array
from ppmh.results.convergence import GOOD_RHAT, rhat_text
from ppmh.results.fast_diagnostics import FEWEST_DRAWS, Screening

_LEAST_GROWTH, _MOST_GROWTH = 1.25, 4.0


def shortfall(draws: Mapping[str, Array], target_ess: float) -> tuple[int, str] | None:
    """Return the draws per chain to try next and what falls short, or None if nothing does.

    Every element needs that bulk ESS and a good R-hat, by ArviZ's figures.
    """
    length = next(iter(draws.values())).shape[1]
    if length < FEWEST_DRAWS:
        return 4 * FEWEST_DRAWS, "there are too few draws to tell"
    screening = Screening(draws)
    # ArviZ gives an element that never changes an ESS of the number of draws.
    constants = np.flatnonzero(np.isnan(screening.ess))[:1]
    for element in (*screening.doubtful(1.2 * target_ess, GOOD_RHAT - 0.002), *constants):
        rhat, ess = screening.exact(element)
        if ess < target_ess or rhat > GOOD_RHAT:
            growth = np.nanmax([1.1 * target_ess / ess, (rhat - 1) / (GOOD_RHAT - 1)])
            figures = f"ESS {ess:.0f}" + (f" and {rhat_text(rhat)}" if rhat > 0 else "")
            following = math.ceil(length * np.clip(growth, _LEAST_GROWTH, _MOST_GROWTH))
            return following, f"{screening.label(element)} has {figures}"
    return None
