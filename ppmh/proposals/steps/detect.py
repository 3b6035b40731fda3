"""Finds the continuous unknowns in which a density has steps, where its gradient misleads.

The graph shows each place where a step can arise: a comparison, `floor` or the like. Many of those
are kinks or walls, so each is crossed at a few points, to see whether the density really jumps.
"""

import contextlib
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from ppmh import math as m
from ppmh.distributions import Distribution, Mixture
from ppmh.graph import FLOAT, Array, Node, as_node, descendants, evaluate, placeholder, toposort
from ppmh.graph import elementwise as ew
from ppmh.graph.control import CALL
from ppmh.graph.scans import SCAN, along
from ppmh.model import Model
from ppmh.model.joint import Unknown
from ppmh.target.target import Target
from ppmh.target.walls import find_walls

_ROUNDING = {ew.floor, ew.ceil, ew.rint, ew.sign, ew.floor_divide, ew.remainder}
_SPREADS = (1, 1, 1, 3, 3, 10, 30, 100, 1e3, 1e4, 1e4, 1e6)  # of the points, in prior scales
_CROSSINGS = 3  # without a jump, after which a place counts as smooth
_HALVINGS = 32
_BESIDE = 2.0**-24  # the distance along a line at which the slope on each side is measured
_SMALLEST_JUMP = 1e-4  # in log-density; series that families join agree more closely

Values = Mapping[Node, Array]


def _breaks(order: Sequence[Node], sources: Iterable[Node]) -> list[Node]:
    """Return the nodes that are not continuous in real inputs that depend on the sources."""
    moving = descendants(order, sources)
    scans = [node for node in order if node.op is SCAN and node in moving]
    return [x for node in scans for x in _breaks_in_step(node, moving)] + [
        node
        for node in order
        if (node.dtype != FLOAT or node.op in _ROUNDING)
        and node.op is not CALL
        and any(x.dtype == FLOAT and x in moving for x in node.inputs)
    ]


def _has_moving_bound(dist: Distribution) -> bool:
    """At the bound of one component, a mixture's density falls but does not vanish."""
    parts = dist.parts() if isinstance(dist, Mixture) else []
    ends = (getattr(part.support, end, None) for part in parts for end in ("lower", "upper"))
    return any(isinstance(end, Node) and not end.is_constant for end in ends)


def _breaks_in_step(scan: Node, moving: set[Node]) -> list[Node]:
    """Return the breaks of a scan's step at all times, but not the checks that make a wall."""
    step = scan.attr
    order, used = step.order(), set(step.roots)
    for node in reversed(order):
        used.update(node.inputs[node.op is ew.guard :] if node in used else ())
    pairs = zip(step.parameters, scan.inputs[1:], strict=True)
    sources = [*step.carried, *(inner for inner, outer in pairs if outer in moving)]
    found = _breaks([node for node in order if node in used], sources)
    pieces = (ew.floor_divide(*x.inputs) if x.op is ew.remainder else x for x in found)
    return [along(scan, [piece])[1][0] for piece in pieces]


def may_have_steps(model: Model, variables: Collection[Node]) -> bool:
    """Tell without tracing the density."""
    dists = [variable.dist for variable in model.variables.values()]
    if any(dist.has_user_code or _has_moving_bound(dist) for dist in dists):
        return True
    written = [*(node for dist in dists for node in dist.nodes()), *model.potentials]
    return bool(_breaks(toposort(written), variables))


class StepFinder:
    """Works on a target whose coordinates are the variables' own values."""

    def __init__(self, target: Target) -> None:
        self.target, self.rng = target, np.random.default_rng(0)  # a plan has no seed
        self._points: dict[int, Values] = {}
        self.terms = [term.elements for term in target.terms]

    def stepped(self, variables: Sequence[Node]) -> list[Node]:
        """Return those of these variables that lead to a step."""
        target, found = self.target, 0
        coordinates = [target.unknowns[node].coordinate for node in variables]
        wanted = target.mask(coordinates)
        walls = find_walls(self.terms, coordinates)
        for node in _breaks(toposort(self.terms, set(target.boxes)), coordinates):
            mask = target.mask([node]) & wanted
            if mask & ~found and not (walls and node in walls.comparisons) and self._jumps(node):
                found |= mask
        return [
            x for x, own in zip(variables, coordinates, strict=True) if target.bits[own] & found
        ]

    def width(self, variable: Node) -> Array:
        """Return roughly how far each element ranges under its prior."""
        coordinate = self.target.unknowns[variable].coordinate
        values = [self._point(i)[coordinate] for i, spread in enumerate(_SPREADS) if spread <= 3]
        widths = np.ptp(values, axis=0)
        return np.where((widths > 0) & (widths < np.inf), widths, 1.0)

    def _jumps(self, node: Node) -> bool:
        piece = ew.floor_divide(*node.inputs) if node.op is ew.remainder else node
        sources = [x for x in toposort([node], set(self.target.boxes)) if x in self.target.bits]
        terms = [term.elements for term in self.target.terms_of(sources)]
        changed = descendants(toposort(terms), [node])
        # A break in a scan's step is no node of any term.
        terms, crossings = [term for term in terms if term in changed] or terms, 0
        leaves = [x for x in toposort(terms, set(self.target.boxes)) if x in self._point(0)]
        for number in range(1, len(_SPREADS)):
            start = {x: self._point(number % _CROSSINGS - 1)[x] for x in leaves}
            end = {x: self._point(number)[x] for x in sources if x.dtype == FLOAT}
            jumps = self._jumps_between(piece, terms, start, end)
            crossings += jumps is not None
            if jumps or crossings == _CROSSINGS:
                return bool(jumps)
        return False

    def _jumps_between(
        self, piece: Node, terms: list[Node], start: Values, end: Values
    ) -> bool | None:
        """Bisect a line for a change of `piece`. Return None if there is none."""

        def at(share: float) -> Values:
            return {**start, **{x: start[x] + share * (end[x] - start[x]) for x in end}}

        def is_as_at_start(share: float) -> bool:
            return np.array_equal(evaluate([piece], at(share))[0], first)

        (first,), low, high = evaluate([piece], start), 0.0, 1.0
        if not all(np.isfinite(x).all() for x in end.values()) or is_as_at_start(high):
            return None
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            low, high = (middle, high) if is_as_at_start(middle) else (low, middle)
        sides = (evaluate(terms, at(x)) for x in (low - _BESIDE, low, high, high + _BESIDE))
        for before, left, right, after in zip(*sides, strict=True):
            # A wall or a pole gives NaN here, or as great a change beside the crossing as at it.
            slopes = np.abs(left - before) + np.abs(after - right)
            if (np.abs(right - left) > 10 * slopes + _SMALLEST_JUMP).any():
                return True
        return False

    def _point(self, number: int) -> Values:
        """Return values scattered around the priors' centres. No black box is called."""
        if number not in self._points:
            values = {box: self.rng.uniform(0.2, 0.8, box.shape) for box in self.target.boxes}
            for unknown in self.target.unknowns.values():
                value = self._value(unknown, values, _SPREADS[max(number, 0)])
                values[unknown.coordinate] = np.broadcast_to(value, unknown.coordinate.shape)
            self._points[number] = values
        return self._points[number]

    def _value(self, unknown: Unknown, values: Values, spread: float) -> Array:
        written = unknown.dist.map(self.target.rewritten)
        dist = written.map(lambda node: as_node(evaluate([node], values)[0]))
        typical = m.broadcast_to(m.cast(dist.typical(), dist.dtype), dist.shape)
        if dist.dtype != FLOAT:  # an indicator may switch a step off
            with contextlib.suppress(NotImplementedError, ValueError):  # improper, or bad parents
                return dist.draw_many(self.rng, 1, {})[0]
            return evaluate([typical], values)[0]
        transform, prior = unknown.variable.transform_for(dist), dist.location_scale()
        free = transform.forward(typical)
        offset = placeholder("offset", free.shape)
        free = m.where(m.isfinite(free), free, 0.0) + (prior[1] if prior else 1.0) * offset
        return transform.backward(free).eval({offset: spread * self.rng.normal(size=free.shape)})
