"""The densities between the posterior and a proper reference, one for each temperature.

At inverse temperature β the density is posterior^β reference^(1 - β), which Hölder's inequality
keeps proper. The reference is the prior, except for variables whose own prior is improper or may
have several modes. For those it is a wide Student-t on their coordinates.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ppmh import math as m
from ppmh.distributions import Distribution, Flat, Mixture
from ppmh.distributions.custom import CustomDist
from ppmh.graph import FLOAT, Node, as_node, inputs_of, toposort
from ppmh.graph.control import CALL
from ppmh.model.joint import Role, Term, Unknown
from ppmh.target.state import Settings
from ppmh.target.target import Target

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


@dataclass(frozen=True)
class Reference:
    """The Student-t on one unknown's coordinate. Its centre and its scale are settings."""

    coordinate: Node
    centre: Node
    scale: Node
    times: float  # the scale to aim for, in standard deviations of one mode
    least: float

    def log_density(self) -> Node:
        squares = m.square((self.coordinate - self.centre) / self.scale) / _DEGREES_OF_FREEDOM
        return -0.5 * (_DEGREES_OF_FREEDOM + 1) * m.log1p(squares)


@dataclass(frozen=True)
class TemperedPath:
    """A target at the inverse temperature `beta`. `energy` is its log-density's slope in that."""

    target: Target
    beta: Node
    energy: Node
    references: Sequence[Reference]


def temper(target: Target) -> TemperedPath:
    """Temper a target. Jacobians stay as they are, since proposals on own values cancel them."""
    settings = Settings(target.settings)
    beta = settings.add(1.0)
    unknowns = {u.name: u for u in target.unknowns.values() if not _prior_is_a_reference(u)}
    terms, energy = [], as_node(0.0)
    for term in target.terms:
        tempered = term.role is Role.LIKELIHOOD or (
            term.role is Role.PRIOR and term.name in unknowns
        )
        if tempered and not term.total.is_constant:
            energy += term.total
            term = replace(term, elements=beta * term.elements, total=beta * term.total)
        terms.append(term)

    jacobians = [t for t in target.terms if t.role is Role.JACOBIAN and t.name in unknowns]
    transformed = {term.name for term in jacobians if not term.total.is_constant}
    added = [Term(t.name, Role.REFERENCE, -t.elements, -t.total) for t in jacobians]
    references = []
    for name, unknown in unknowns.items():
        times, least = _TRANSFORMED_WIDTH if name in transformed else _PLAIN_WIDTH
        centre, scale = (settings.add(np.full(unknown.coordinate.shape, x)) for x in (0.0, least))
        references.append(Reference(unknown.coordinate, centre, scale, times, least))
        added.append(Term.of(name, Role.REFERENCE, references[-1].log_density()))
    for term in added:
        energy -= term.total
        terms.append(
            replace(term, elements=(1 - beta) * term.elements, total=(1 - beta) * term.total)
        )
    untempered = tuple(term.total for term in target.terms)
    hot = replace(target, terms=tuple(terms), settings=settings.shared, untempered=untempered)
    return TemperedPath(hot, beta, energy, references)
