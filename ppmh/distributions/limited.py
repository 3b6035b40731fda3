"""Any scalar family, truncated or censored."""

from typing import Any

import numpy as np

from ppmh import math as m
from ppmh.distributions.arguments import check_component
from ppmh.distributions.base import Distribution
from ppmh.distributions.normal import Normal
from ppmh.distributions.supports import EXTENDED, Integers, Range, WithAtoms
from ppmh.distributions.transforms import is_bounded, plain_bound
from ppmh.graph import FLOAT, Array, Node, Noise, Shape, as_node


class _Limited(Distribution):
    parameters = {"lower": EXTENDED, "upper": EXTENDED}
    whole: Distribution
    lower: Node
    upper: Node

    def limit(self, whole: Any, lower: Any, upper: Any) -> None:
        family = type(self).__name__
        check_component(family, whole, Distribution)
        if whole.event_shape:
            raise ValueError(f"{family} needs a family of scalars, not {type(whole).__name__}.")
        if whole.has_atoms and whole.dtype == FLOAT:
            raise ValueError(
                f"{family} got a censored distribution. Censor once, as the last step."
            )
        self.whole, self.dtype = whole, whole.dtype
        lower, upper = -np.inf if lower is None else lower, np.inf if upper is None else upper
        self.set_parameters(lower=lower, upper=upper)

    def ends(self) -> tuple[Node, Node]:
        """Return the least and the greatest value, which may be infinite."""
        own: Any = self.whole.support
        least, most = own.ends()
        lower = self.lower if own.lower is None else _tighter(least, self.lower, m.maximum)
        upper = self.upper if own.upper is None else _tighter(most, self.upper, m.minimum)
        return as_node(lower), as_node(upper)

    def conditions(self) -> dict[str, Node]:
        return {"lower <= upper": as_node(self.lower <= self.upper)}

    def just_below(self, x: Any) -> Node:
        """Return the value whose logcdf is log P(X < x)."""
        return as_node(x) if self.dtype == FLOAT else m.ceil(x) - 1


class Truncated(_Limited):
    """A distribution, given that its value lies within limits.

    Density: f(x) / P(lower ≤ X ≤ upper), where f is the density of X ~ `dist`.
    Support: That of `dist`, from lower to upper, both included.

    Args:
        dist: A `.dist()` of scalars that has a logcdf.
        lower: The lower limit; None or -inf for none.
        upper: The upper limit; None or inf for none.
        max_n_steps: Unused: draws never fail.
    """

    def configure(
        self, dist: Any, lower: Any = None, upper: Any = None, max_n_steps: int = 10_000
    ) -> None:
        # `max_n_steps` is not needed: where rejection is slow, draws use the inverse CDF.
        self.limit(dist, lower, upper)

    @property
    def support(self) -> Range:
        lower, upper = self.ends()
        if self.dtype == FLOAT:
            return Range(lower, upper)
        return Integers(m.ceil(lower), m.floor(upper))

    def conditions(self) -> dict[str, Node]:
        has_mass = self.log_mass() > -np.inf
        return super().conditions() | {"some probability from lower to upper": has_mass}

    def _log_between(self, start: Node, end: Node) -> Node:
        """Return log P(start < X ≤ end) before truncation, from the tail that is accurate."""
        whole = self.whole
        if plain_bound(start) is None:
            return whole.logcdf(end)
        if plain_bound(end) is None:
            return whole.logccdf(start)
        below, above = whole.logcdf(start), whole.logccdf(end)
        from_left = m.logdiffexp(whole.logcdf(end), below)
        return m.where(below < above, from_left, m.logdiffexp(whole.logccdf(start), above))

    def log_mass(self) -> Node:
        """Return the log-probability of the part that is kept."""
        return self._log_between(self.just_below(self.lower), self.upper)

    def density(self, x: Node) -> Node:
        return self.whole.masked_density(x) - self.log_mass()

    def log_below(self, x: Node) -> Node:
        return self._log_between(self.just_below(self.lower), x) - self.log_mass()

    def log_above(self, x: Node) -> Node:
        return self._log_between(x, self.upper) - self.log_mass()

    def quantile(self, log_p: Node, log_q: Node) -> Node:
        below = m.logaddexp(self.whole.logcdf(self.just_below(self.lower)), log_p + self.log_mass())
        above = m.logaddexp(self.whole.logccdf(self.upper), log_q + self.log_mass())
        # The probability near 1 is inaccurate, so it is recomputed from the small one.
        log_p = m.where(below < above, below, m.log1mexp(above))
        log_q = m.where(below < above, m.log1mexp(below), above)
        return m.clip(self.whole.quantile(log_p, log_q), self.support.lower, self.support.upper)

    def random(self, rng: Any, size: Shape) -> Any:
        if isinstance(rng, Noise):
            return self._inverted(rng, size)
        drawn, left, places = np.empty(size, self.dtype), self, np.arange(np.prod(size, dtype=int))
        while places.size:  # rejection is fastest while it keeps a fair share
            tried = left.whole.draw_with(rng, size)
            drawn.flat[places] = tried.ravel()
            refused = ~((tried >= left.lower) & (tried <= left.upper))
            left, places, size = left._subset(refused), places[refused.ravel()], (refused.sum(),)
            if places.size > 0.95 * tried.size:
                drawn.flat[places] = left.map(as_node)._inverted(rng, size).eval()
                break
        return drawn

    def _subset(self, chosen: Array) -> "Truncated":
        def select(value: Array, own_axes: int) -> Array:
            shape = chosen.shape + value.shape[value.ndim - own_axes :]
            return np.broadcast_to(value, shape)[chosen] if value.ndim > own_axes else value

        return self.rearrange(select)

    def _inverted(self, rng: Any, size: Shape) -> Node:
        log_q = -as_node(rng.standard_exponential(size))
        return self.quantile(m.log1mexp(log_q), log_q)

    def typical(self) -> Node:
        (lower, upper), start = self.ends(), self.whole.typical()
        if self.dtype != FLOAT:
            return m.cast(m.clip(start, m.ceil(lower), m.floor(upper)), self.dtype)
        one_sided = m.where(is_bounded(lower), lower + 1, upper - 1)
        inside = m.where(is_bounded(lower) & is_bounded(upper), 0.5 * (lower + upper), one_sided)
        return m.where((start > lower) & (start < upper), start, inside)


class TruncatedNormal(Truncated):
    """A normal, given that its value lies within limits.

    Density: f(x) / P(lower ≤ X ≤ upper), where f is the density of X ~ Normal(mu, sigma).
    Support: lower ≤ x ≤ upper.

    Args:
        mu: The mean of X.
        sigma: The standard deviation of X, positive; 1 by default.
        tau: The precision 1 / sigma², in place of `sigma`.
        lower: The lower limit; None or -inf for none.
        upper: The upper limit; None or inf for none.
    """

    def configure(  # type: ignore[override]
        self,
        mu: Any = 0.0,
        sigma: Any = None,
        *,
        tau: Any = None,
        lower: Any = None,
        upper: Any = None,
    ) -> None:
        self.limit(Normal.dist(mu, sigma, tau), lower, upper)


class Censored(_Limited):
    """A distribution whose values beyond a limit are recorded as that limit.

    Data that misses a limit only by rounding counts as censored.

    Density: P(X ≤ lower) at lower, P(X ≥ upper) at upper, and that of X ~ `dist` between them.
    Support: That of `dist`, clipped to the limits.

    Args:
        dist: A `.dist()` of scalars that has a logcdf.
        lower: The lower limit; None or -inf for none.
        upper: The upper limit; None or inf for none.
    """

    has_atoms = True

    def configure(self, dist: Any, lower: Any = -np.inf, upper: Any = np.inf) -> None:
        self.limit(dist, lower, upper)

    @property
    def support(self) -> Range:
        lower, upper = self.ends()
        lower = _tighter(lower, self.upper, m.minimum)  # a limit may lie beyond every value
        upper = _tighter(upper, self.lower, m.maximum)
        return (WithAtoms if self.dtype == FLOAT else Integers)(lower, upper)

    def conditions(self) -> dict[str, Node]:
        needs = super().conditions()
        if self.dtype != FLOAT:
            whole = (m.floor(self.lower) == self.lower) & (m.floor(self.upper) == self.upper)
            needs["whole numbers as limits"] = whole
        return needs

    def censoring_limits(self) -> list[Node]:
        own: Any = self.whole.support  # a limit at its end has no tail beyond it
        least, most = own.ends()
        lower = m.where(self.lower > least, self.lower, -np.inf)
        upper = m.where(self.upper < most, self.upper, np.inf)
        return [limit for limit in (lower, upper) if plain_bound(limit) is not None]

    def density(self, x: Node) -> Node:
        result = self.whole.masked_density(x)
        if plain_bound(self.upper) is not None:
            # The smaller array is cheaper; at equal sizes, x shares its work with the density.
            limit = self.upper if self.upper.size < x.size else x
            result = m.where(x == self.upper, self.whole.logccdf(self.just_below(limit)), result)
        if plain_bound(self.lower) is not None:
            limit = self.lower if self.lower.size < x.size else x
            piled = m.where(self.lower == self.upper, 0.0, self.whole.logcdf(limit))
            result = m.where(x == self.lower, piled, result)
        return result

    def log_below(self, x: Node) -> Node:
        return self.whole.logcdf(x)

    def log_above(self, x: Node) -> Node:
        return self.whole.logccdf(x)

    def quantile(self, log_p: Node, log_q: Node) -> Node:
        return m.clip(self.whole.quantile(log_p, log_q), self.lower, self.upper)

    def random(self, rng: Any, size: Shape) -> Any:
        return np.minimum(np.maximum(self.whole.draw_with(rng, size), self.lower), self.upper)

    def typical(self) -> Node:
        return m.cast(m.clip(self.whole.typical(), self.lower, self.upper), self.dtype)


def _tighter(end: Node, limit: Node, nearer: Any) -> Node:
    return end if plain_bound(end) is None or plain_bound(limit) is None else nearer(end, limit)
