"""Prior and posterior prediction."""

import logging
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ppmh import advice
from ppmh._errors import warn
from ppmh._validation import whole_number
from ppmh.distributions import Distribution
from ppmh.graph import BOOL, INT, Array, Node, as_node, descendants, toposort
from ppmh.graph.reductions import COUNT
from ppmh.model import Model, modelcontext
from ppmh.model.declaration import declare
from ppmh.model.dims import Dimensions
from ppmh.model.variables import RandomVariable, variable_of
from ppmh.prediction.forward import Simulation
from ppmh.prediction.known import FittedDraws, ImplicitFreezeWarning, Known, ancestry, predictors
from ppmh.prediction.traces import Trace
from ppmh.results.inference_data import data_groups, dataset, extended, inference_data

_log = logging.getLogger("ppmh")


def draw(vars: Any, draws: int = 1, random_seed: Any = None, **options: Any) -> Any:
    """Draw from a distribution, a variable or an expression, or jointly from a list of them.

    The variables that they depend on are drawn from their priors. One draw has no leading axis.

    Examples:
        >>> import ppmh as pm
        >>> pm.draw(pm.Normal.dist(0, 1, shape=3), draws=100, random_seed=1).shape
        (100, 3)
    """
    advice.reject_options("draw", options)
    draws, listed = whole_number("draws", draws, 1), isinstance(vars, list | tuple)
    nodes: dict[int, Node] = {}
    for each in (items := vars if listed else [vars]):
        if isinstance(each, Distribution):
            nodes[id(each)] = _unnamed(each)
        else:
            nodes[id(each)] = as_node(each)
    results = Simulation([nodes[id(each)] for each in items], draws).run(random_seed)
    results = [array[0] if draws == 1 else array for array in results]
    return results if listed else results[0]


def _unnamed(dist: Distribution) -> Node:
    return declare(type(dist).__name__, lambda: dist, None, None, Dimensions()).node


def _simulate(
    model: Model, simulation: Simulation, nodes: Sequence[Node], seed: Any, progressbar: bool
) -> dict[str, Array]:
    named = {str(node.name): node for node in nodes}
    simulation.resolve.check_dims(named, model.named_vars_to_dims, model.coords)
    if simulation.draws:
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

    Examples:
        >>> import ppmh as pm
        >>> with pm.Model():
        ...     y = pm.Normal("y", pm.Normal("mu"), 1, observed=[0.5, 1.5])
        ...     prior = pm.sample_prior_predictive(200, random_seed=1)
        >>> prior.prior["mu"].shape, prior.prior_predictive["y"].shape
        ((1, 200), (1, 200, 2))
    """
    advice.reject_options("sample_prior_predictive", options)
    draws, model = whole_number("draws", draws, 1), modelcontext(model)
    everything = model.basic_RVs + model.deterministics
    nodes = _available(everything) if var_names is None else model.nodes_named(var_names)
    _warn_of_potentials(model.potentials)
    arrays = _simulate(model, Simulation(nodes, draws), nodes, random_seed, False)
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
        warn(
            f"Forward draws ignore the potentials {list(potentials)}. To include them, use "
            "pm.sample on a model without the observations.",
            UserWarning,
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

    Free variables are taken from the trace by name and label. New labels and later times are
    drawn given the fit. An observed variable keeps its data for the variables that it feeds.

    Args:
        trace: Inference data, one of its groups, or a list of points.
        model: The model; the open one by default. It need not be the one that was fitted.
        var_names: What to return; by default `sample_vars`, or else the observed variables.
        sample_vars: Variables to draw afresh, although the trace or the data has them.
        freeze_vars: Variables or deterministics to take from the trace, whatever has changed.
        sample_dims: The dimensions that run over draws; chain and draw by default.
        random_seed: An integer or a NumPy generator.
        progressbar: Whether a run that takes a while shows its progress.
        return_inferencedata: If false, return a dict of arrays.
        extend_inferencedata: Whether to add the new groups to `trace`, and return that.
        predictions: Whether the group is `predictions`, rather than `posterior_predictive`.

    Examples:
        >>> import ppmh as pm
        >>> with pm.Model():
        ...     mu = pm.Normal("slope", 0, 5) * pm.Data("x", [1.0, 2.0, 3.0])
        ...     y = pm.Normal("y", mu, 0.1, observed=[2.0, 4.0, 6.0])
        ...     result = pm.sample(random_seed=1, quiet=True)
        ...     pm.set_data({"x": [10.0]})
        ...     new = pm.sample_posterior_predictive(result, predictions=True, random_seed=1)
        >>> round(float(new.predictions["y"].mean()))
        20
    """
    advice.reject_options("sample_posterior_predictive", options)
    model = modelcontext(model)
    draws = Trace(trace, sample_dims, model)
    fresh, frozen = model.nodes_named(sample_vars), model.nodes_named(freeze_vars)
    nodes = (fresh or _observables(model)) if var_names is None else model.nodes_named(var_names)
    if not nodes:
        raise ValueError("The model has no observed variable. Name what to draw with `var_names`.")
    simulation = Simulation(nodes, draws.rows, *_given(model, draws, nodes, fresh, frozen))
    _warn_of_changes(model, draws, simulation, fresh)
    arrays = _simulate(model, simulation, nodes, random_seed, progressbar)
    if not return_inferencedata:
        return draws.unflattened(arrays)

    data = data_groups(model)
    if predictions:
        groups = {"predictions": draws.labelled(arrays)}
        if "constant_data" in data:
            groups["predictions_constant_data"] = data["constant_data"]
        data = {}
    else:
        groups = {"posterior_predictive": draws.labelled(arrays)}
    return extended(trace, groups, data) if extend_inferencedata else inference_data(groups | data)


def compute_deterministics(
    dataset: Any,
    *,
    var_names: Any = None,
    model: Model | None = None,
    sample_dims: Sequence[str] | None = None,
    merge_dataset: bool = False,
    progressbar: bool = True,
    **options: Any,
) -> Any:
    """Return a dataset of deterministics, computed from the draws and the data. Nothing is drawn.

    Args:
        dataset: A result, one of its groups, or a list of points.
        var_names: Deterministics, or variables with gaps; all by default.
        model: The model; the open one by default.
        sample_dims: The dimensions that run over draws; chain and draw by default.
        merge_dataset: Whether the dataset also holds the draws that were given.
        progressbar: Whether a run that takes a while shows its progress.

    Examples:
        >>> import ppmh as pm
        >>> with pm.Model():
        ...     area = pm.Deterministic("area", pm.HalfNormal("side") ** 2)
        ...     found = pm.compute_deterministics([{"side": 2.0}, {"side": 3.0}])
        >>> found["area"].values.tolist()
        [[4.0, 9.0]]
    """
    advice.reject_options("compute_deterministics", options)
    model = modelcontext(model)
    trace = Trace(dataset, sample_dims, model)
    nodes = _available(model.deterministics) if var_names is None else model.nodes_named(var_names)
    fit = FittedDraws(model, trace)
    simulation = Simulation(nodes, trace.rows, {x.node: fit.complete(x) for x in ancestry(nodes)})
    _warn_of_changes(model, trace, simulation, [])
    result = trace.labelled(_simulate(model, simulation, nodes, 0, progressbar))
    return trace.draws.assign(result.data_vars) if merge_dataset else result


def _given(
    model: Model, trace: Trace, outputs: list[Node], fresh: list[Node], frozen: list[Node]
) -> tuple[dict[Node, Known], dict[Node, Known | None]]:
    """Return what is known of each value, and of the predictors' own predictions."""
    redrawn, kept = set(fresh), set(frozen)
    for node in fresh:
        if node in model.data_vars:
            raise ValueError(f"`sample_vars` names the data {node!r}. Use pm.set_data for that.")
    feeding = predictors(model)
    for node in frozen:
        has_data = node in feeding or bool(getattr(variable_of(node), "parts", None))
        has_data = has_data and node not in model.free_RVs
        if node in redrawn or not (node in trace or has_data):
            reason = "is also in `sample_vars`" if node in redrawn else "is not in the trace"
            raise ValueError(f"{node!r} cannot be in `freeze_vars`: it {reason}.")
    fit = FittedDraws(model, trace, redrawn)
    given = {x: fit.stored(x, True) for x in frozen if variable_of(x) is None}
    apart: dict[Node, Known | None] = {}
    for variable in ancestry(outputs):
        node = variable.node
        if node in redrawn:
            continue
        if variable.observed is None:
            known = fit.stored(node, node in kept) if node in trace else None
        elif node in kept or node in feeding or kept & {x.node for x in variable.parts}:
            known = _kept_data(fit, variable, node in feeding, redrawn, kept)
            if not {node, *(x.node for x in variable.parts)} & (kept | redrawn):
                apart[node] = fit.continued(variable)
        else:
            known = fit.continued(variable)
        if known is not None:
            given[node] = known

    # A deterministic is computed again, unless the trace has it but lacks its unchanged sources.
    free = {node for node, variable in model.declared.items() if variable.observed is None}
    if lacking := {node for node in free if node not in trace} - redrawn:
        changed = {*fresh, *trace.changed_data, *(model.declared.keys() - free)}
        order = toposort(model.deterministics)
        stored = descendants(order, lacking) - descendants(order, changed) - kept
        found = {x: fit.stored(x) for x in model.deterministics if x in stored and x in trace}
        given |= {node: known for node, known in found.items() if not known.error}
    return given, apart


def _kept_data(
    fit: FittedDraws,
    variable: RandomVariable,
    is_predictor: bool,
    redrawn: set[Node],
    kept: set[Node],
) -> Known | None:
    """Return an observed variable's data and fitted gaps, less any part that is to be drawn."""
    if variable.node in kept and variable.node in fit.trace:
        return fit.stored(variable.node, True)
    known = fit.relabelled(variable) or fit.observed(variable)
    if known is None or known.data is None or known.slots is None:
        return known
    is_kept = is_predictor or variable.node in kept
    for part in variable.parts:
        if part.node in redrawn or not (is_kept or part.node in kept):
            if part.observed is None:
                known.slots = np.full(known.shape, -1)
            else:
                known.data = np.full(known.shape, np.nan)
            known.mask = ~np.isnan(known.data) | (known.slots >= 0)
    if variable.node in kept and known.mask is None:
        known.doubt = ""
    return known


def _warn_of_changes(model: Model, trace: Trace, simulation: Simulation, fresh: list[Node]) -> None:
    """Warn where draws from the trace, or the lack of them, are probably not what was meant."""
    for doubt in dict.fromkeys(simulation.doubts):
        warn(doubt, ImplicitFreezeWarning)
    drawn = {variable.node: variable for variable in simulation.variables.values()}
    lost = [x for x, each in drawn.items() if each.observed is None and x not in trace]
    if lost:
        fitted = ancestry(y for y in model.observed_RVs if y.name in trace.observed)
        informed = {x.node for x in fitted} - set(fresh)
        if lost := [node for node in lost if node in informed]:
            warn(
                f"The trace lacks {lost}, so they are drawn from their priors. Keep them in "
                "`var_names` when sampling, or list them in `sample_vars` if that is meant.",
                UserWarning,
            )
    _warn_of_potentials([x for x in model.potentials if not drawn.keys().isdisjoint(toposort([x]))])
