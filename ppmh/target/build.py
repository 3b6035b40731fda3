"""The passes from a model to its target."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from ppmh.graph import Node
from ppmh.graph.traverse import substitute_into
from ppmh.model import Model
from ppmh.model.joint import Role, Term
from ppmh.model.reduction import reduce
from ppmh.target.recentring import find_recentrings
from ppmh.target.target import Target


def build_target(
    model: Model, unconstrained: Collection[Node] = (), recentrable: Sequence[Node] = ()
) -> Target:
    """Unconstrain, re-centre and reduce. Each pass returns a new target, as `temper` does."""
    return reduce(recentre(Target.of(model, unconstrained), recentrable))


def recentre(target: Target, variables: Sequence[Node]) -> Target:
    """Give those of these variables that have a funnel coordinates that undo it."""
    found = find_recentrings(target, [target.unknowns[node] for node in variables])
    if not found:
        return target
    stage: dict[Node, Node] = {}
    unknowns, terms, settings = dict(target.unknowns), list(target.terms), dict(target.settings)
    for node, each in found.items():
        terms.append(Term.of(unknowns[node].name, Role.JACOBIAN, each.install(stage)))
        unknowns[node] = replace(unknowns[node], coordinate=each.coordinate)
        settings |= each.settings
    terms = [Term.of(t.name, t.role, *substitute_into([t.elements], stage)) for t in terms]
    return target.after(
        stage, unknowns=unknowns, terms=tuple(terms), settings=settings, recentrings=found
    )
