"""The arguments of `ppmh.sample`, where they are written with PyMC's variables."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.util import get_untransformed_name, is_transformed_name
from pytensor.graph.basic import Variable

from ppmh.distributions import Distribution
from ppmh.graph import Node
from ppmh.kernel.step import MetropolisHastings
from ppmh.proposals.given.from_distribution import Conditional, as_proposal
from ppmh.pymc.expressions import Untranslatable
from ppmh.pymc.families import Families
from ppmh.pymc.reference import initial_point
from ppmh.pymc.translation import Translation, translated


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


def _native_steps(source: Any, translation: Translation, steps: list[Any]) -> list[Any]:
    from ppmh.pymc.step import MetropolisHastings as PyMCStep

    ours = [step for step in steps if isinstance(step, MetropolisHastings | PyMCStep)]
    model, nodes = translation.model, {}
    for step in ours:
        if step.vars is not None:
            nodes[step] = [model[free_variable(source, x).name] for x in step.vars]
    taken = {node for group in nodes.values() for node in group}
    rest = [node for node in model.free_RVs if node not in taken] or model.free_RVs
    natives = {}
    for step in ours:
        native = MetropolisHastings() if isinstance(step, PyMCStep) else copy.copy(step)
        proposal = native_proposal(translation, step.proposal, nodes.get(step, rest))
        native.vars = nodes.get(step)
        native.proposal = None if proposal is None else as_proposal(proposal)
        natives[id(step)] = native
    return [natives.get(id(step), step) for step in steps]


def _native_start(source: Any, start: Any) -> Any:
    """Let PyMC work out a start that is on its transformed scale, or is an expression."""
    if not isinstance(start, Mapping):
        return start
    start = {getattr(key, "name", key): value for key, value in start.items()}
    transformed = {x.name for x in source.value_vars} - {rv.name for rv in source.free_RVs}
    special = [k for k, x in start.items() if k in transformed or isinstance(x, Variable)]
    if not special:
        return start
    point = initial_point(source, {k: x for k, x in start.items() if not isinstance(x, str)})
    for key in special:
        del start[key]
        name = get_untransformed_name(key) if is_transformed_name(key) else key
        start[name] = np.asarray(point[name])
    return start


def native_options(source: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options with the translated model, and its variables in place of PyMC's."""
    translation = translated(source)
    native = {**options, "model": translation.model}
    if (step := options.get("step")) is not None:
        native["step"] = _native_steps(source, translation, listed(step))
    if isinstance(starts := options.get("initvals"), list | tuple):
        native["initvals"] = [_native_start(source, start) for start in starts]
    elif starts is not None:
        native["initvals"] = _native_start(source, starts)
    if isinstance(names := options.get("var_names"), list | tuple | Variable):
        native["var_names"] = [getattr(x, "name", x) for x in listed(names)]
    return native
