"""Re-centring of a series `y[t] = weight[t] y[t-1] + drift[t] + scale[t] w[t]`.

The map is a Kalman smoother's: a backward pass gathers what later data says of each y[t], and a
forward pass then draws each step from it. Both take time linear in the length.
"""

from typing import Any

import numpy as np

from ppmh import math as m
from ppmh.graph import Node, as_node, placeholder
from ppmh.graph.recurrences import damped_recurrence, delayed, linear_recurrence
from ppmh.model.joint import Joint, Unknown
from ppmh.target.recentring.base import Recentring, data_slope


def _looking_ahead(weight: Node, drift: Node, scale: Node, precision: Any, pull: Any) -> list[Node]:
    """Return the precision and pull of the data from t onwards on y[t], and the shrinkage."""
    weight, drift, variance, precision, pull = (
        as_node(series)[..., ::-1] for series in (weight, drift, m.square(scale), precision, pull)
    )
    precision = damped_recurrence(precision, m.square(delayed(weight)), delayed(variance))
    shrinkage = 1 / (1 + variance * precision)
    passed = weight * shrinkage
    pull = linear_recurrence(delayed(passed), pull - delayed(passed * precision * drift))
    return [series[..., ::-1] for series in (precision, pull, shrinkage)]


class Series(Recentring):
    """Its parts are (variable, weight, drift, scale, loc, spread).

    A centred variable is the series itself. Otherwise it is the steps: `loc + spread w`.
    """

    def __init__(self, joint: Joint, unknown: Unknown, parts: list[Any], series: Node) -> None:
        x = unknown.coordinate
        self.centred, self._white = series is x, placeholder("white", x.shape)
        parts = [m.broadcast_to(m.cast(part, float), x.shape) for part in parts]
        super().__init__(unknown, [x, *parts], series)
        self.plain_slope = data_slope(joint, unknown, series)

    def restored(
        self, coordinate: Node, parts: list[Node], precision: Node, pull: Node
    ) -> tuple[Node, Node]:
        weight, drift, scale, loc, spread = parts
        precision, pull, shrinkage = _looking_ahead(weight, drift, scale, precision, pull)
        noise = m.sqrt(shrinkage) * coordinate
        steps = shrinkage * (drift + m.square(scale) * pull) + scale * noise
        series = linear_recurrence(shrinkage * weight, steps)
        expected = weight * delayed(series) + drift
        white = shrinkage * scale * (pull - precision * expected) + noise
        if self.centred:
            self.shortcuts = {self._white: white}
            return series, m.log(scale) + 0.5 * m.log(shrinkage)
        return loc + spread * white, m.log(spread) + 0.5 * m.log(shrinkage)

    def log_prior(self) -> Node | None:
        # Tiny steps round away in the series, where its prior would make a false peak.
        return self.unknown.dist.density_of_steps(self._white) if self.centred else None

    def standardised(self, parts: list[Any], precision: Any, pull: Any) -> Any:
        x, weight, drift, scale, loc, spread = map(as_node, parts)
        if self.centred:
            expected = weight * delayed(x) + drift
            white = (x - expected) / scale
        else:
            white = (x - loc) / spread
            expected = delayed(m.cumsum(drift + scale * white, axis=-1)) + drift
        if not isinstance(precision, Node) and not np.any(precision):
            return white
        precision, pull, shrinkage = _looking_ahead(weight, drift, scale, precision, pull)
        return (white - shrinkage * scale * (pull - precision * expected)) / m.sqrt(shrinkage)
