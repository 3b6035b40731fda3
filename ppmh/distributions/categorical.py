"""Families of class labels 0, 1, ..., K - 1."""

from typing import Any

import numpy as np

from ppmh import math as m
from ppmh._errors import warn
from ppmh.distributions.counts import Discrete
from ppmh.distributions.formulas import category_draw, log_chance, pick
from ppmh.distributions.supports import (
    EXTENDED,
    POSITIVE,
    REAL,
    SIMPLEX,
    VECTORS,
    Arrays,
    Integers,
)
from ppmh.distributions.transforms import SUM_TOLERANCE
from ppmh.graph import INT, Node, Shape, as_node


def rescaled(family: str, p: Node) -> Node:
    """Return known weights scaled to sum to 1, with a warning, as PyMC does."""
    if not p.is_constant or not (p.attr >= 0).all():
        return p
    total = p.attr.sum(-1, keepdims=True)
    wrong = abs(total - 1) > SUM_TOLERANCE
    if not wrong.any() or not total.all():
        return p
    message = f"The p of {family} sums to {total[wrong][0]}, not 1, and has been rescaled."
    warn(message, UserWarning)
    return p / total


class Categorical(Discrete):
    """One of K classes.

    Density: p[..., x].
    Support: x = 0, 1, ..., K - 1.

    Args:
        p: K probabilities that sum to 1, along the last axis.
        logit_p: Values whose softmax is p, in place of `p`.
    """

    parameters = {"logit_p": Arrays(EXTENDED), "p": SIMPLEX}
    has_modes = True
    p: Node
    logit_p: Node

    def configure(self, p: Any = None, logit_p: Any = None) -> None:
        by_logits = self.set_one_of("p", "logit_p", p=p, logit_p=logit_p) == "logit_p"
        self.p = m.softmax(self.logit_p, -1) if by_logits else rescaled("Categorical", self.p)

    @property
    def support(self) -> Integers:
        return Integers(0, self.p.shape[-1] - 1)

    def density(self, x: Node) -> Node:
        if "logit_p" in vars(self):
            return pick(m.log_softmax(self.logit_p, -1), x)
        if self.p.is_constant or self.p.op is m.exp or self.p.size < x.size:
            return pick(log_chance(self.p), x)
        return m.log(pick(self.p, x))

    def log_below(self, x: Node) -> Node:
        return m.log(pick(m.cumsum(self.p, -1), x))

    def log_above(self, x: Node) -> Node:
        return m.log(pick(m.cumsum(self.p[..., ::-1], -1)[..., ::-1], x + 1))

    def random(self, rng: Any, size: Shape) -> Any:
        return category_draw(rng, self.p, size)

    def typical(self) -> Node:
        return m.argmax(self.p, -1)


class _Ordinal(Discrete):
    """The number of cutpoints below `eta` plus noise."""

    parameters = {"eta": REAL, "cutpoints": VECTORS, "sigma": POSITIVE}
    eta: Node
    cutpoints: Node

    @classmethod
    def add_to(
        cls, model: Any, name: str, options: Any, /, *args: Any, compute_p: bool = True, **kw: Any
    ) -> Any:
        variable = super().add_to(model, name, options, *args, **kw)
        if compute_p:
            chances = cls.dist(*args, **kw).probabilities()
            model.add_deterministic(f"{name}_probs", chances, automatic=True)
        return variable

    @property
    def support(self) -> Integers:
        return Integers(0, self.cutpoints.shape[-1])

    def conditions(self) -> dict[str, Node]:
        return {"cutpoints in increasing order": m.all(m.diff(self.cutpoints) >= 0, -1)}

    def log_noise_below(self, distance: Node) -> Node:
        """Return the logcdf of the noise, which is symmetric."""
        raise NotImplementedError

    def probabilities(self) -> Node:
        """Return each class's probability, along a new last axis."""
        spread = self.rearrange(lambda value, own_axes: value if own_axes else value[..., None])
        below = m.exp(spread.log_noise_below(self.cutpoints - spread.eta))
        return m.concatenate([below[..., :1], m.diff(below), 1 - below[..., -1:]], -1)

    def padded(self, table: Node, before: float, after: float) -> Node:
        """Return a table with one more entry at each end of its last axis."""
        ends = [np.full((*table.shape[:-1], 1), end) for end in (before, after)]
        return m.concatenate([ends[0], table, ends[1]], -1)

    def edges(self, x: Node) -> tuple[Node, Node]:
        """Return the noise at which class x begins and ends; far out for the outer classes."""
        table = self.padded(as_node(self.cutpoints), -1e100, 1e100)
        return pick(table[..., :-1], x) - self.eta, pick(table[..., 1:], x) - self.eta

    def log_below(self, x: Node) -> Node:
        return self.log_noise_below(pick(self.cutpoints, x) - self.eta)

    def log_above(self, x: Node) -> Node:
        return self.log_noise_below(self.eta - pick(self.cutpoints, x))

    def classify(self, latent: Any) -> Any:
        """Return the class of a latent value."""
        count = self.cutpoints.shape[-1]
        return sum((self.cutpoints[..., k] < latent).astype(INT) for k in range(count))

    def typical(self) -> Node:
        return self.classify(self.eta)


class OrderedLogistic(_Ordinal):
    """Ordinal regression with logistic noise.

    Density: P(X ≤ x) - P(X ≤ x - 1), where P(X ≤ k) = invlogit(cutpoints[k] - eta).
    Support: x = 0, 1, ..., K - 1.

    Args:
        eta: The predictor.
        cutpoints: K - 1 increasing values, along the last axis.
        compute_p: Whether a named variable records the classes' probabilities as `name_probs`.
    """

    def configure(self, eta: Any, cutpoints: Any) -> None:
        self.set_parameters(eta=eta, cutpoints=cutpoints)

    def log_noise_below(self, distance: Node) -> Node:
        return -m.softplus(-distance)

    def density(self, x: Node) -> Node:
        # σ(b) - σ(a) = σ(b) σ(-a) (1 - exp(a - b)), and the last factor is shared by a class.
        start, end = self.edges(x)
        widths = self.padded(m.log1mexp(-m.diff(self.cutpoints)), 0.0, 0.0)
        return pick(widths, x) - m.softplus(-end) - m.softplus(start)

    def random(self, rng: Any, size: Shape) -> Any:
        u = rng.random(size)
        return self.classify(self.eta + np.log(u / (1 - u)))


class OrderedProbit(_Ordinal):
    """Ordinal regression with normal noise.

    Density: P(X ≤ x) - P(X ≤ x - 1), where P(X ≤ k) = Φ((cutpoints[k] - eta) / sigma).
    Support: x = 0, 1, ..., K - 1.

    Args:
        eta: The predictor.
        cutpoints: K - 1 increasing values, along the last axis.
        sigma: The noise's standard deviation, positive.
        compute_p: Whether a named variable records the classes' probabilities as `name_probs`.
    """

    sigma: Node

    def configure(self, eta: Any, cutpoints: Any, sigma: Any = 1.0) -> None:
        self.set_parameters(eta=eta, cutpoints=cutpoints, sigma=sigma)

    def log_noise_below(self, distance: Node) -> Node:
        return m.log_ndtr(distance * (1 / self.sigma))

    def density(self, x: Node) -> Node:
        start, end = self.edges(x)
        mirrored = start + end > 0  # the lower tail is the accurate one
        far, near = m.where(mirrored, -end, start), m.where(mirrored, -start, end)
        outer = (x == 0) | (x == self.cutpoints.shape[-1])
        excluded = m.where(outer, -np.inf, self.log_noise_below(far))
        return m.logdiffexp(self.log_noise_below(near), excluded)

    def random(self, rng: Any, size: Shape) -> Any:
        return self.classify(self.eta + self.sigma * rng.standard_normal(size))
