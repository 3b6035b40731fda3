"""The arguments of `ppmh.sample`, where they are written with PyMC's variables."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
from pymc.util import get_untransformed_name, is_transformed_name
from pytensor.graph.basic import Variable

from ppmh.kernel.step import MetropolisHastings
from ppmh.proposals.given.from_distribution import as_proposal
from ppmh.pymc.arguments import free_variable, listed, native_proposal
from ppmh.pymc.reference import initial_point
from ppmh.pymc.step import MetropolisHastings as PyMCStep
from ppmh.pymc.translation import Translation, translated


def _native_steps(source: Any, translation: Translation, steps: list[Any]) -> list[Any]:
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
