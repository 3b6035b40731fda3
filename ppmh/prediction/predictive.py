"""Prior and posterior prediction."""

import logging
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ppmh import advice
from ppmh._validation import whole_number
from ppmh.distributions import Distribution
from ppmh.graph import BOOL, INT, Array, Node, as_node, descendants, toposort
from ppmh.graph.reductions import COUNT
from ppmh.model import Model, modelcontext
from ppmh.model.declaration import declare
from ppmh.model.dims import Dimensions
from ppmh.model.variables import variable_of
from ppmh.prediction.forward import Simulation, ancestry
from ppmh.prediction.traces import Trace
from ppmh.results.inference_data import data_groups, dataset, extended, inference_data

_log = logging.getLogger("ppmh")


class ImplicitFreezeWarning(UserWarning):
    """A variable keeps its draws from the trace, although what it was fitted under has changed."""


def draw(vars: Any, draws: int = 1, random_seed: Any = None, **options: Any) -> Any:
    """Draw from a distribution, a variable or an expression, or jointly from a list of them.

    The variables that they depend on are drawn from their priors. One draw has no leading axis.
    """
    advice.reject_options("draw", options)
    draws, listed = whole_number("draws", draws, 1), isinstance(vars, list | tuple)
    nodes: dict[int, Node] = {}
    for each in (items := vars if listed else [vars]):
        if isinstance(each, Distribution):
            nodes[id(each)] = _unnamed(each)
        else:
            nodes[id(each)] = as_node(each)
    results = Simulation([nodes[id(each)] for each in items], {}, draws).run(random_seed)
    results = [array[0] if draws == 1 else array for array in results]
    return results if listed else results[0]


def _unnamed(dist: Distribution) -> Node:
    return declare(type(dist).__name__, lambda: dist, None, None, Dimensions()).node


def _simulate(
    model: Model, simulation: Simulation, nodes: Sequence[Node], seed: Any, progressbar: bool
) -> dict[str, Array]:
    named = {str(node.name): node for node in nodes}
    simulation.resolve.check_dims(named, model.named_vars_to_dims, model.coords)
    _log.info("Drawing %s", [each.name for each in simulation.draws])
    arrays = zip(named, simulation.run(seed, progressbar), strict=True)
    return {name: x.astype(INT) if x.dtype == BOOL else x for name, x in arrays}


def _available(nodes: Iterable[Node]) -> list[Node]:
    """Leave out the parts of a variable whose gaps no longer match its shape."""
    wholes = {node: getattr(variable_of(node), "whole", None) for node in nodes}
    return [x for x, whole in wholes.items() if not whole or whole.gaps.shape == whole.node.shape]


def _observables(model: Model) -> list[Node]:
    """Return the observed variables, and the deterministics computed from their values."""
    observed = [node for node, variable in model.declared.items() if variable.observed is not None]
    downstream = set(observed) | set(model.observed_RVs)
    for node in toposort(model.deterministics):
        if node.op is not COUNT and not downstream.isdisjoint(node.inputs):
            downstream.add(node)
    return _available(x for x in model.observed_RVs + model.deterministics if x in downstream)


def sample_prior_predictive(
    draws: int = 500,
    model: Model | None = None,
    var_names: Any = None,
    random_seed: Any = None,
    return_inferencedata: bool = True,
    **options: Any,
) -> Any:
    """Draw from a model's prior, and return the groups `prior` and `prior_predictive`.

    Args:
        draws: The number of draws, in one chain.
        model: The model; the open one by default.
        var_names: What to return; by default every variable and deterministic.
        random_seed: An integer or a NumPy generator.
        return_inferencedata: If false, return a dict of arrays.
    """
    advice.reject_options("sample_prior_predictive", options)
    draws, model = whole_number("draws", draws, 1), modelcontext(model)
    everything = model.basic_RVs + model.deterministics
    nodes = _available(everything) if var_names is None else model.nodes_named(var_names)
    _warn_of_potentials(model.potentials)
    arrays = _simulate(model, Simulation(nodes, {}, draws), nodes, random_seed, False)
    if not return_inferencedata:
        return arrays
    groups: dict[str, dict[str, Array]] = {"prior": {}, "prior_predictive": {}}
    observed = {node.name for node in model.observed_RVs}
    for name, array in arrays.items():
        groups["prior_predictive" if name in observed else "prior"][name] = array[None]
    labels: dict[str, Any] = {"dims": model.named_vars_to_dims, "coords": model.coords}
    datasets = {name: dataset(group, **labels) for name, group in groups.items() if group}
    return inference_data(datasets | data_groups(model))


def _warn_of_potentials(potentials: Sequence[Node]) -> None:
    if potentials:
        warnings.warn(
            f"Forward draws ignore the potentials {list(potentials)}. To include them, use "
            "pm.sample on a model without the observations.",
            stacklevel=3,
        )


def sample_posterior_predictive(
    trace: Any,
    model: Model | None = None,
    *,
    var_names: Any = None,
    sample_vars: Any = None,
    freeze_vars: Any = None,
    sample_dims: Sequence[str] | None = None,
    random_seed: Any = None,
    progressbar: bool = True,
    return_inferencedata: bool = True,
    extend_inferencedata: bool = False,
    predictions: bool = False,
    **options: Any,
) -> Any:
    """Draw the observed variables once for each draw of a posterior, under the present data.

    Free variables are taken from the trace by name; any that it lacks come from their priors.

    Args:
        trace: Inference data, one of its groups, or a list of points.
        model: The model; the open one by default. It need not be the one that was fitted.
        var_names: What to return; by default `sample_vars`, or else the observed variables.
        sample_vars: Variables to draw afresh, although the trace has them.
        freeze_vars: Variables or deterministics to take from the trace, whatever has changed.
        sample_dims: The dimensions that run over draws; chain and draw by default.
        random_seed: An integer or a NumPy generator.
        progressbar: Whether a run that takes a while shows its progress.
        return_inferencedata: If false, return a dict of arrays.
        extend_inferencedata: Whether to add the new groups to `trace`, and return that.
        predictions: Whether the group is `predictions`, rather than `posterior_predictive`.
    """
    advice.reject_options("sample_posterior_predictive", options)
    model = modelcontext(model)
    draws = Trace(trace, sample_dims, model)
    fresh, frozen = model.nodes_named(sample_vars), model.nodes_named(freeze_vars)
    nodes = (fresh or _observables(model)) if var_names is None else model.nodes_named(var_names)
    if not nodes:
        raise ValueError("The model has no observed variable. Name what to draw with `var_names`.")
    given = _given(model, draws, fresh, frozen)
    simulation = Simulation(nodes, given, draws.rows)
    _warn_of_changes(model, draws, simulation, given, fresh, frozen)
    arrays = _simulate(model, simulation, nodes, random_seed, progressbar)
    if not return_inferencedata:
        return draws.unflattened(arrays)

    data = data_groups(model)
    if predictions:
        groups = {"predictions": draws.labelled(model, arrays)}
        if "constant_data" in data:
            groups["predictions_constant_data"] = data["constant_data"]
        data = {}
    else:
        groups = {"posterior_predictive": draws.labelled(model, arrays)}
    return extended(trace, groups, data) if extend_inferencedata else inference_data(groups | data)


def _given(model: Model, trace: Trace, fresh: list[Node], frozen: list[Node]) -> dict[Node, Array]:
    """Return the rows of everything that is taken from the trace."""
    fresh_set = set(fresh)
    for node in fresh:
        if node in model.data_vars:
            raise ValueError(f"`sample_vars` names the data {node!r}. Use pm.set_data for that.")
    for node in frozen:
        if node in fresh_set or node not in trace:
            reason = "is also in `sample_vars`" if node in fresh_set else "is not in the trace"
            raise ValueError(f"{node!r} cannot be in `freeze_vars`: it {reason}.")
    free = [node for node, variable in model.declared.items() if variable.observed is None]
    kept = [node for node in free if node in trace and node not in fresh_set]

    # A deterministic is computed again, unless the trace has it but lacks its unchanged sources.
    lacking = {node for node in free if node not in trace} - fresh_set
    changed = {*fresh, *trace.changed_data(model), *(set(model.declared) - set(free))}
    if lacking:
        order = toposort(model.deterministics)
        stored = descendants(order, lacking) - descendants(order, changed)
        kept += [node for node in model.deterministics if node in stored and node in trace]
    return {node: trace[node] for node in (*kept, *frozen)}


def _warn_of_changes(
    model: Model,
    trace: Trace,
    simulation: Simulation,
    given: Mapping[Node, Array],
    fresh: list[Node],
    frozen: list[Node],
) -> None:
    """Warn where draws from the trace, or the lack of them, are probably not what was meant."""
    changed, fitted = {*fresh, *trace.changed_data(model)}, trace.group("observed_data")
    for node in given.keys() - set(frozen):
        variable = variable_of(node)
        if variable is None or simulation.resolve.memo.get(node) not in simulation.given:
            continue
        causes = [x for x in toposort(variable.expressions()) if x in changed]
        if causes or trace.has_other_labels(model, node):
            warnings.warn(
                f"{node!r} keeps its draws from the trace, although {causes or 'its labels'} "
                "changed. Put it in `sample_vars` to draw it afresh, or in `freeze_vars`.",
                ImplicitFreezeWarning,
                stacklevel=3,
            )
    drawn = {variable.node: variable for variable in simulation.variables.values()}
    informed = {x.node for x in ancestry(y for y in model.observed_RVs if y.name in fitted)}
    lost = [
        node
        for node, variable in drawn.items()
        if variable.observed is None and node in informed and node not in changed
    ]
    if lost:
        warnings.warn(
            f"The trace lacks {lost}, so they are drawn from their priors. Keep them in "
            "`var_names` when sampling, or list them in `sample_vars` if that is meant.",
            stacklevel=3,
        )
    _warn_of_potentials([x for x in model.potentials if not drawn.keys().isdisjoint(toposort([x]))])
