"""The passes from a model to its target."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from ppmh import math as m
from ppmh.graph import Node
from ppmh.graph.traverse import substitute_into
from ppmh.model import Model
from ppmh.model.joint import Role, Term
from ppmh.model.reduction import reduce
from ppmh.target.recentring import Recentring, find_recentrings
from ppmh.target.target import Target

_LEAST_LOG_JACOBIAN = -1e7


def build_target(
    model: Model, unconstrained: Collection[Node] = (), recentrable: Sequence[Node] = ()
) -> Target:
    """Unconstrain, re-centre and reduce. Each pass returns a new target, as `temper` does."""
    return reduce(recentre(Target.of(model, unconstrained), recentrable))


def _own_terms(each: Recentring) -> dict[tuple[str, Role], Term]:
    """Split the density that a map gives its plain coordinate into a prior and a Jacobian.

    Only their sum matters to chains. The Jacobian is cut off long after the value has rounded onto
    its bound, and before it could swamp that sum.
    """
    if (density := each.log_prior()) is None:
        return {}
    unknown = each.unknown
    is_plain = unknown.value is each.plain
    jacobian = 0.0 if is_plain else unknown.transform.log_jacobian(each.plain)
    jacobian = m.stop_gradient(m.maximum(jacobian, _LEAST_LOG_JACOBIAN))
    prior = m.guard(unknown.dist.valid(), density - jacobian)
    parts = {Role.PRIOR: prior, Role.JACOBIAN: jacobian}
    return {(each.name, role): Term.of(each.name, role, x) for role, x in parts.items()}


def recentre(target: Target, variables: Sequence[Node]) -> Target:
    """Give those of these variables that have a funnel coordinates that undo it."""
    found = find_recentrings(target, [target.unknowns[node] for node in variables])
    if not found:
        return target
    stage: dict[Node, Node] = {}
    unknowns, settings = dict(target.unknowns), dict(target.settings)
    restated = {key: x for each in found.values() for key, x in _own_terms(each).items()}
    terms = [restated.get((term.name, term.role), term) for term in target.terms]
    for node, each in found.items():
        terms.append(Term.of(unknowns[node].name, Role.JACOBIAN, each.install(stage)))
        unknowns[node] = replace(unknowns[node], coordinate=each.coordinate)
        settings |= each.settings
    terms = [Term.of(t.name, t.role, *substitute_into([t.elements], stage)) for t in terms]
    return target.after(
        stage, unknowns=unknowns, terms=tuple(terms), settings=settings, recentrings=found
    )
