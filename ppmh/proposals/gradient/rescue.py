"""The only place where warm-up moves a chain, which it does only if no mode can be lost.

A lagging chain may be all that shows of a mode, so its place is credited with the most mass that
the other steps' unknowns could add. If that is still little, the chain climbs with those unknowns
fixed, and keeps its new place if it reaches the leaders' level: it was on a slope. If a peak stops
it, it joins the leaders only where that peak's mass is negligible.
"""

import math
from collections.abc import Sequence

import numpy as np

from ppmh.graph import FLOAT, Array, Node
from ppmh.model.joint import Unknown
from ppmh.proposals.adaptation.schedule import Tuner, Window
from ppmh.proposals.adaptation.statistics import chain_levels, lag_one_correlations
from ppmh.proposals.base import Block
from ppmh.proposals.elementwise.gibbs import known_range
from ppmh.proposals.gradient.metric import fisher_scales

_LITTLE_MASS, _NO_MASS = 4, 40
_CRAWLING = 0.6
_UNSEEN_WIDTH = 10
_MOST_CLIMBING_STEPS = 200


def _most_entropy(unknown: Unknown) -> float:
    """Return the log of the number of values that a variable can take: 2^64 for any element."""
    ends = None if unknown.coordinate.dtype == FLOAT else known_range(unknown)
    each = 64 * math.log(2) if ends is None else np.log1p(ends[1] - ends[0])
    return np.broadcast_to(each, unknown.coordinate.shape).sum()


class Rescue:
    """`per_chain` are the settings that a moved chain takes from a leader."""

    def __init__(
        self,
        tuner: Tuner,
        block: Block,
        log_density: Node,
        gradient: Node,
        per_chain: Sequence[Node],
    ) -> None:
        self.tuner, self.block, self.per_chain = tuner, block, per_chain
        self.probes = [log_density, gradient]

    def __call__(self, window: Window, log_masses: Array, leaders: Array, settled: Array) -> bool:
        """Move those `settled` chains that lag and are safe to move. Return whether any was."""
        tuner, block, target = self.tuner, self.block, self.block.target
        lagging = np.flatnonzero(settled & ~leaders)
        if target.boxes or not len(lagging):  # a refresh does not call black boxes
            return False
        others = [x for x in target.unknowns.values() if x not in block.unknowns]
        # Each width is known to within a factor of e.
        credit = sum(map(_most_entropy, others)) + block.size
        deficits = log_masses[leaders].min() - log_masses - credit
        levels, moved = chain_levels(window["log_density"]), False
        for chain in lagging[deficits[lagging] > _LITTLE_MASS]:
            leader, now = (
                tuner.rng.choice(np.flatnonzero(leaders)),
                window["log_density"][chain, -1],
            )
            x, g = window["position"][chain], window["gradient"][chain]
            scales = fisher_scales(x - x.mean(axis=0), g - g.mean(axis=0), 1.0)
            peak = now + self._climb(chain, scales, levels[leader] - now)
            copied = list(self.per_chain)
            if peak < levels[leader]:
                unseen = _UNSEEN_WIDTH * np.sum(~(lag_one_correlations(x[None]) < _CRAWLING))
                if not deficits[chain] - (peak - levels[chain]) - unseen > _NO_MASS:
                    continue
                copied += target.coordinates
            for node in copied:
                self._set(node, chain, tuner[node][leader])
            moved = True
        tuner.refresh()
        return moved

    def _set(self, node: Node, chain: int, value: Array) -> None:
        values = self.tuner[node]
        values[chain] = np.reshape(value, node.shape)
        self.tuner[node] = values

    def _climb(self, chain: int, scales: Array, wanted: float) -> float:
        """Return the log-density that a chain can gain uphill. It moves only to gain `wanted`."""
        from scipy.optimize import minimize

        coordinates = self.block.coordinates
        start = np.concatenate([self.tuner[x][chain].ravel() for x in coordinates])
        cuts = np.cumsum([x.size for x in coordinates[:-1]], dtype=int)

        def place(step: Array) -> tuple[float, Array]:
            for node, part in zip(coordinates, np.split(start + scales * step, cuts), strict=True):
                self._set(node, chain, part)
            height, slope = (values[chain] for values in self.tuner.refresh(self.probes))
            return -height if np.isfinite(height) else np.inf, -scales * slope

        def stop(intermediate_result: dict[str, float]) -> None:
            if depth - intermediate_result["fun"] >= wanted:
                raise StopIteration

        depth, _ = place(origin := np.zeros(len(start)))
        limit = {"maxfun": _MOST_CLIMBING_STEPS}
        end = minimize(place, origin, jac=True, method="L-BFGS-B", callback=stop, options=limit).x
        gain = depth - place(end)[0]
        if not gain >= wanted:
            place(origin)
        return gain
