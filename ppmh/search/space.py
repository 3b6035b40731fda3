"""The target as a function of one real vector, and the prior as a distribution over that."""

from collections.abc import Collection, Mapping
from functools import cached_property

import numpy as np

from ppmh import math as m
from ppmh.distributions.transforms import Circular
from ppmh.graph import FLOAT, Array, Node, as_node, evaluate, gradient
from ppmh.graph.control import KEY, LIVE
from ppmh.model.joint import Unknown
from ppmh.proposals.base import unflatten
from ppmh.proposals.elementwise.summed_out import summable
from ppmh.search.concavity import is_concave
from ppmh.target.point import Point
from ppmh.target.state import StateLayout
from ppmh.target.target import Target

_PRIOR_DRAWS = 400
_LEVELS = np.array([0.01, 0.25, 0.75, 0.99])
_STANDARD_SCALE = 0.6  # of the logistic distribution that is nearest to N(0, 1)
_WIDEST = 30.0  # a wider scale for a logarithm or a logit would only overflow
_REACHES = np.array([0.3, 1.0, 3.0, 10.0, 30.0, 100.0])  # around a start, in units of its size


class Space:
    """Real coordinates as one vector, with each re-centring in its first, non-centred form.

    Discrete unknowns are summed out where they can be. The others, and the `kept` variables, are
    `held` at given values.
    """

    def __init__(self, target: Target, kept: Collection[Node] = ()) -> None:
        self.target, self.layout = target, StateLayout(target)
        unknowns = target.unknowns.values()
        self.unknowns = [u for u in unknowns if u.value.dtype == FLOAT and u.coordinate.size]
        self.coordinates = [unknown.coordinate for unknown in self.unknowns]
        self.size, real = sum(x.size for x in self.coordinates), target.mask(self.coordinates)
        linked = [
            unknown
            for unknown in unknowns
            if target.mask(term.total for term in target.terms_of([unknown.coordinate])) & real
        ]
        self.summed = summable(self.layout, (x for x in linked if x.variable.node not in kept))
        moving = {*self.coordinates, *(each.variable for each in self.summed)}
        self.held = [x for x in target.coordinates if x not in moving]
        self.is_conditional = any(x.coordinate not in moving for x in linked if x.coordinate.size)
        angles = [
            np.full(u.coordinate.size, isinstance(u.transform, Circular)) for u in self.unknowns
        ]
        self.periodic = np.concatenate([np.zeros(0, bool), *angles])
        self.settings = {node: as_node(first) for node, first in target.settings.items()}

    @cached_property
    def has_one_mode(self) -> bool:
        """Whether the graph rules out a second mode."""
        if self.summed or not self.size:
            return not self.size
        point = Point(self.layout, self.settings)
        return is_concave((point[term.total] for term in self.target.terms), self.coordinates)

    @cached_property
    def has_gradient(self) -> bool:
        boxes = self.target.boxes
        return all(getattr(box.attr, "has_gradient", False) and not box.attr.noisy for box in boxes)

    def at(self, position: Node, live: Node, sloped: bool) -> tuple[Node, Node, list[Node]]:
        """Return the log-density, its gradient if `sloped`, and the likeliest summed values."""
        known = dict(zip(self.coordinates, unflatten(position, self.coordinates), strict=True))
        known |= self.settings | {LIVE: live, KEY: KEY}
        known |= {x.variable: m.broadcast_to(x.lower, x.variable.shape) for x in self.summed}
        totals, slope = [], as_node(np.zeros(self.size))
        for each in self.summed:

            def given(values: Node, x: Node = each.variable) -> Point:
                return Point(self.layout, known | {x: m.broadcast_to(values, x.shape)})

            total, known[each.variable] = each.weigh(given)
            slope += each.mean_slope(given, total, position) if sloped else 0.0
            totals.append(total.sum())
        point = Point(self.layout, known)
        rest = point.log_density - sum(each.log_weight(point).sum() for each in self.summed)
        slope += gradient(rest, [position])[0] if sloped else 0.0
        return sum(totals, rest), slope, [known[each.variable] for each in self.summed]

    def flattened(self, coordinates: Mapping[Node, Array]) -> Array:
        """Return the vectors for coordinates that have a leading axis."""
        return np.hstack([coordinates[x].reshape(-1, x.size) for x in self.coordinates])

    def split(self, positions: Array) -> dict[Node, Array]:
        """Return the coordinates in vectors that have a leading axis."""
        parts = np.split(positions, np.cumsum([x.size for x in self.coordinates[:-1]]), axis=1)
        return {
            x: part.reshape(-1, *x.shape) for x, part in zip(self.coordinates, parts, strict=True)
        }

    def relabelled(self, coordinates: Mapping[Node, Array], order: Array) -> dict[Node, Array]:
        """Reorder the first axis of this length in every unknown that has one."""
        changed = dict(coordinates)
        for unknown in self.unknowns:
            x, shape, transform = unknown.coordinate, unknown.value.shape, unknown.transform
            if len(order) in shape and x.shape == shape:
                changed[x] = changed[x].take(order, 1 + shape.index(len(order)))
            elif shape[-1:] == order.shape:  # such as weights that sum to 1
                free = transform.forward(transform.backward(as_node(changed[x]))[..., order])
                changed[x] = free.attr if free.is_constant else changed[x]
        return changed

    @cached_property
    def prior(self) -> tuple[Array, Array]:
        """A logistic centre and scale for each coordinate, or NaN where the prior gives none."""
        rng, target, fits = np.random.default_rng(0), self.target, []
        typical: dict[Node, Array] = {**target.settings, LIVE: np.array(False), KEY: np.array(0)}
        typical |= {x: np.zeros(x.shape, x.dtype) for x in target.coordinates}
        for node, unknown in target.unknowns.items():
            x = unknown.coordinate
            if x.dtype != FLOAT:
                guess = target.rewritten(m.cast(unknown.dist.typical(), x.dtype))
                typical[x] = np.broadcast_to(guess.eval(typical), x.shape)
            elif x.size:
                fit = np.broadcast_to(np.array([[0.0], [_STANDARD_SCALE]]), (2, x.size))
                fits.append(fit if node in target.recentrings else self._fit(unknown, typical, rng))
                typical[x] = np.nan_to_num(fits[-1][0]).reshape(x.shape)
        centre, scale = np.hstack(fits)
        return centre, scale

    def _fit(
        self, unknown: Unknown, typical: Mapping[Node, Array], rng: np.random.Generator
    ) -> Array:
        """Match quantiles of draws from a prior whose parents are at their centres."""

        def known(node: Node) -> Node:
            return as_node(evaluate([self.target.rewritten(node)], typical)[0])

        x, dist = unknown.coordinate, unknown.dist.map(known)
        count = int(np.clip(1e6 // x.size, 20, _PRIOR_DRAWS))
        try:
            draws = dist.draw_many(rng, count, {})
        except (NotImplementedError, ValueError):  # it is improper, or has only a density
            return np.full((2, x.size), np.nan)
        free = known(unknown.transform.forward(as_node(draws))).attr.reshape(count, -1)
        if unknown.variable.has_own_transform and np.isnan(free).any():  # they are out of order
            free = known(unknown.transform.forward(as_node(np.sort(draws)))).attr.reshape(count, -1)
        ordered = np.sort(np.clip(np.nan_to_num(free), -1e100, 1e100), axis=0)
        far_low, low, high, far_high = ordered[(_LEVELS * count).astype(int)]
        widths = np.diff(np.log(_LEVELS / (1 - _LEVELS))[[[0, 3], [1, 2]]])
        scale = np.maximum((far_high - far_low) / widths[0], (high - low) / widths[1])
        centre = (low + high) / 2
        if unknown.value is not x:
            centre, scale = np.clip(centre, -_WIDEST, _WIDEST), np.minimum(scale, _WIDEST)
        return np.where(scale > 0, [centre, scale], np.nan)


class Reference:
    """Where the search looks: independent logistic distributions that match the priors.

    A coordinate without a proper prior is scattered around its start, over several widths.
    """

    def __init__(self, space: Space, starts: Array) -> None:
        centre, scale = space.prior
        is_free, start = np.isnan(centre), starts.mean(axis=0)
        self.centre = np.where(is_free, start, centre)
        self.scale = np.where(is_free, np.maximum(np.abs(starts).max(axis=0), 1.0), scale)
        self.scales = self.scale * (_REACHES[:, None] ** is_free if is_free.any() else [[1.0]])

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        scales = self.scales[np.arange(count) % len(self.scales)]
        return self.centre + scales * rng.logistic(size=scales.shape)

    def line(self, rng: np.random.Generator, axis: int, count: int) -> Array:
        """Return values of one coordinate, evenly spread by probability."""
        shares = (np.arange(count) + rng.random(count)) / count
        scales = self.scales[np.arange(count) % len(self.scales), axis]
        return self.centre[axis] + scales * np.log(shares / (1 - shares))

    def log_density(self, positions: Array) -> Array:
        z = np.abs(positions - self.centre) / self.scales[:, None]
        each = (-z - 2 * np.log1p(np.exp(-z)) - np.log(self.scales[:, None])).sum(axis=2)
        return np.logaddexp.reduce(each, axis=0) - np.log(len(each))
