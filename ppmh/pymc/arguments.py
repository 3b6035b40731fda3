"""The variables and the proposal of a step, where they are written with PyMC's objects."""

from collections.abc import Mapping
from typing import Any

import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from ppmh.distributions import Distribution
from ppmh.graph import Node
from ppmh.proposals.given.from_distribution import Conditional
from ppmh.pymc.expressions import Untranslatable
from ppmh.pymc.families import Families
from ppmh.pymc.translation import Translation


def listed(items: Any) -> list[Any]:
    return list(items) if isinstance(items, list | tuple) else [items]


def free_variable(source: Any, variable: Any) -> Any:
    """Return the free variable that this is, names, or holds the value of."""
    for rv in source.free_RVs:
        value = source.rvs_to_values[rv]
        if (
            variable is rv
            or variable is value
            or (isinstance(variable, str) and variable == rv.name)
        ):
            return rv
    names = ", ".join(rv.name for rv in source.free_RVs)
    raise ValueError(
        f"A step cannot move {variable}, which is not a whole free variable of this model. "
        f"Choose from: {names}."
    )


def _distributions(translation: Translation, draws: Any, given: Mapping[Any, Node]) -> Any:
    """Return ppmh's distributions for PyMC's unnamed ones."""
    expressions = translation.expressions.given(given)
    try:
        dists = [Families(expressions)(x, expressions.shape_of(x)) for x in listed(draws)]
    except Untranslatable as error:
        raise ValueError(
            f"ppmh cannot propose from {error}. Use one of ppmh's distributions, or write the "
            "draw and its density with ppmh.proposals.Custom."
        ) from None
    return dists


def native_proposal(translation: Translation, proposal: Any, nodes: list[Node]) -> Any:
    """Return the proposal as it is, unless it is written with PyMC's distributions."""
    if proposal is not None and all(isinstance(part, Variable) for part in listed(proposal)):
        return _distributions(translation, proposal, {})
    function = proposal.function if isinstance(proposal, Conditional) else proposal
    if not callable(function) or isinstance(function, Distribution | type):
        return proposal
    arguments = [pt.tensor(node.name, dtype=str(node.dtype), shape=node.shape) for node in nodes]
    try:
        draws = function(*arguments)
    except Exception:  # it is written for ppmh or for numbers; a real fault shows there
        return proposal
    if not all(isinstance(draw, Variable) for draw in listed(draws)):
        return proposal
    _distributions(translation, draws, dict(zip(arguments, nodes, strict=True)))
    return lambda *now: _distributions(translation, draws, dict(zip(arguments, now, strict=True)))
