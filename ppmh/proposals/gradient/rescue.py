"""The only place where warm-up moves a chain, which it does only if no mode can be lost.

A lagging chain may be all that shows of a mode, so its place is credited with the most mass that
the other steps' unknowns could add. If that is still little, the chain climbs with those unknowns
fixed, and keeps its new place if it reaches the leaders' level: it was on a slope. If a peak stops
it, it joins the leaders only where that peak's mass is negligible.
"""

import math

import numpy as np

from ppmh.graph import FLOAT, Array, Node
from ppmh.model.joint import Unknown
from ppmh.proposals.adaptation.schedule import Tuner, Window
from ppmh.proposals.adaptation.statistics import chain_levels, lag_one_correlations
from ppmh.proposals.elementwise.gibbs import known_range
from ppmh.proposals.gradient import settings
from ppmh.proposals.gradient.leapfrog import Leapfrog


def _most_entropy(unknown: Unknown) -> float:
    """Return the log of the number of values that a variable can take: 2^64 for any element."""
    ends = None if unknown.coordinate.dtype == FLOAT else known_range(unknown)
    each = 64 * math.log(2) if ends is None else np.log1p(ends[1] - ends[0])
    return np.broadcast_to(each, unknown.coordinate.shape).sum()


def rescue(
    tuner: Tuner, path: Leapfrog, window: Window, log_volumes: Array, leaders: Array, settled: Array
) -> bool:
    """Return whether any chain was moved. Only those that have `settled` may leave a peak.

    `log_volumes` are those of the chains' places, less that of the leaders'.
    """
    block, target, lagging = path.block, path.block.target, np.flatnonzero(~leaders)
    if target.boxes or not len(lagging):  # a refresh does not call black boxes
        return False
    others = [x for x in target.unknowns.values() if x not in block.unknowns]
    credit = sum(map(_most_entropy, others)) + block.size  # each width may be off by a factor e
    levels, moved = chain_levels(window["log_density"]), False
    deficits = levels[leaders].min() - (levels + log_volumes + credit)
    for chain in lagging[deficits[lagging] > settings.LITTLE_MASS]:
        leader = tuner.rng.choice(np.flatnonzero(leaders))
        draws = window["position"][[chain, leader]]
        own, other = np.ptp(draws, axis=1)
        shortfall = _climb(tuner, path, chain, np.where(own > 0, own, other), levels[leader])
        copied = [path.log_multiplier, path.metric.own]
        if shortfall > 0:
            slow = np.sum(~(lag_one_correlations(draws[:1]) < settings.SLOW))
            deficit = shortfall - log_volumes[chain] - credit - settings.UNSEEN_WIDTH * slow
            if not (settled[chain] and deficit > settings.NO_MASS):
                continue
            copied += target.coordinates
        for node in copied:
            _set(tuner, node, chain, tuner[node][leader])
        moved = True
    tuner.refresh()
    return moved


def _set(tuner: Tuner, node: Node, chain: int, value: Array) -> None:
    values = tuner[node]
    values[chain] = np.reshape(value, node.shape)
    tuner[node] = values


def _climb(tuner: Tuner, path: Leapfrog, chain: int, scales: Array, level: float) -> float:
    """Return how far below `level` a chain's climb ends. Unless it gets there, it stays put."""
    from scipy.optimize import minimize

    coordinates = path.block.coordinates
    start = np.concatenate([tuner[x][chain].ravel() for x in coordinates])
    cuts = np.cumsum([x.size for x in coordinates[:-1]], dtype=int)

    def place(step: Array) -> tuple[float, Array]:
        for node, part in zip(coordinates, np.split(start + scales * step, cuts), strict=True):
            _set(tuner, node, chain, part)
        height, slope = (x[chain] for x in tuner.refresh([path.log_density, path.gradient]))
        if not np.isfinite(height):  # the line search gives up at infinity
            height = -np.finfo(float).max / 2
        # On a log scale, a wall that rises exponentially takes few steps.
        return np.arcsinh(level - height), -scales * (slope / np.hypot(1, level - height))

    def stop(intermediate_result: dict[str, float]) -> None:
        if intermediate_result["fun"] <= 0:
            raise StopIteration

    origin, limits = np.zeros(len(start)), {"maxfun": settings.MOST_CLIMBING_STEPS, "gtol": 0}
    end = minimize(place, origin, jac=True, method="L-BFGS-B", callback=stop, options=limits).x
    if (shortfall := np.sinh(place(end)[0])) > 0:
        place(origin)
    return shortfall
