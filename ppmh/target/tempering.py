"""The densities between the posterior and a proper reference, one for each temperature.

At inverse temperature β the density is posterior^β reference^(1 - β), which Hölder's inequality
keeps proper. The reference is the prior, except for variables whose own prior is improper or may
have several modes. For those it is a wide Student-t on their coordinates.
"""

import numpy as np

from ppmh import math as m
from ppmh.distributions import Distribution, Flat, Mixture
from ppmh.distributions.custom import CustomDist
from ppmh.graph import FLOAT, Array, Node, as_node, inputs_of, toposort
from ppmh.graph.control import CALL
from ppmh.proposals.base import Tuner, flatten
from ppmh.target.target import Target, Term, Unknown

_DEGREES_OF_FREEDOM = 4
# The reference's scale, in standard deviations of one mode and at the least. Transformed
# coordinates are mostly logarithms, which overflow sooner.
_PLAIN_WIDTH, _TRANSFORMED_WIDTH = (300.0, 100.0), (50.0, 10.0)


def _is_plain_family(dist: Distribution) -> bool:
    built_in = type(dist).__module__.startswith("ppmh.distributions")
    doubtful = isinstance(dist, Flat | Mixture | CustomDist) or "Interpolated" in repr(type(dist))
    return built_in and not doubtful and all(map(_is_plain_family, dist.components()))


def _prior_is_a_reference(unknown: Unknown) -> bool:
    """A parameter that jumps, as one that an indicator picks, makes a mixture too."""
    parts = toposort(unknown.variable.dist.nodes())
    jumps = [x for x in parts if x.op is CALL or (x.dtype != FLOAT and not x.is_constant)]
    varying = any(x.attr.default is None for x in inputs_of(jumps))  # data has a default
    return _is_plain_family(unknown.dist) and not varying


class TemperedPath:
    """Rewrites a target's terms for the inverse temperature `beta`, which is a setting.

    `energy` is the log-density's derivative by `beta`. Jacobians are never tempered, since
    proposals on own values cancel them.
    """

    def __init__(self, target: Target) -> None:
        self.beta = target.setting(1.0)
        self.unknowns = [u for u in target.unknowns.values() if not _prior_is_a_reference(u)]
        names = {unknown.name for unknown in self.unknowns}
        jacobians = [t for t in target.terms if t.role == "jacobian" and t.name in names]
        transformed = {term.name for term in jacobians if not term.total.is_constant}
        self._widths = [
            _TRANSFORMED_WIDTH if u.name in transformed else _PLAIN_WIDTH for u in self.unknowns
        ]
        self._centres = [target.setting(np.zeros(u.coordinate.shape)) for u in self.unknowns]
        self._scales = [
            target.setting(np.full(u.coordinate.shape, least))
            for u, (_, least) in zip(self.unknowns, self._widths, strict=True)
        ]
        self.energy = as_node(0.0)
        for term in list(target.terms):
            tempered = term.role == "likelihood" or (term.role == "prior" and term.name in names)
            if tempered and not term.total.is_constant:
                self.energy += term.total
                term.elements, term.total = self.beta * term.elements, self.beta * term.total
                target.cached.append(term.total)
        for term in jacobians:
            self._add_reference(target, term.name, -term.elements, -term.total)
        for unknown, centre, scale in zip(self.unknowns, self._centres, self._scales, strict=True):
            squares = m.square((unknown.coordinate - centre) / scale) / _DEGREES_OF_FREEDOM
            elements = -0.5 * (_DEGREES_OF_FREEDOM + 1) * m.log1p(squares)
            self._add_reference(target, unknown.name, elements, m.sum(elements))

    def _add_reference(self, target: Target, name: str, elements: Node, total: Node) -> None:
        term = Term(name, "reference", (1 - self.beta) * elements)
        term.total = (1 - self.beta) * total
        target.terms.append(term)
        target.cached.append(term.total)
        self.energy -= total

    def position(self) -> Node:
        """Return the coordinates that `fit` needs, as one vector."""
        return flatten([*(u.coordinate for u in self.unknowns), as_node(0.0)])

    def centre_on_starts(self, tuner: Tuner) -> None:
        for unknown, centre in zip(self.unknowns, self._centres, strict=True):
            tuner[centre] = np.median(tuner[unknown.coordinate], axis=0)

    def fit(self, tuner: Tuner, draws: Array) -> bool:
        """Fit the Student-t to cold draws made without swaps. Return whether that changed it."""
        changed, end = False, 0
        for centre, scale, (times, least) in zip(
            self._centres, self._scales, self._widths, strict=True
        ):
            own = draws[..., end : (end := end + centre.size)]
            middle = np.median(own, axis=(0, 1)).reshape(centre.shape)
            width = np.maximum(times * np.median(own.std(axis=1), axis=0), least)
            width = width.reshape(scale.shape)
            off = np.abs(np.log(width / tuner[scale])) > 1
            off |= np.abs(middle - tuner[centre]) > width / 2
            if off.any() and np.isfinite(width).all():
                tuner[centre], tuner[scale], changed = middle, width, True
        return changed
