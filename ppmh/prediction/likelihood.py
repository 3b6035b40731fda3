"""The log-likelihood of each observation at each draw, for comparing models."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ppmh import advice
from ppmh import math as m
from ppmh._errors import warn
from ppmh.distributions import Distribution
from ppmh.graph import INT, Array, Node, placeholder, toposort
from ppmh.graph.control import KEY
from ppmh.model import Model, modelcontext
from ppmh.model.imputation import events_at, missing_events, parted
from ppmh.model.resolver import Resolver
from ppmh.model.variables import variable_of
from ppmh.prediction.forward import Inputs, check_indices
from ppmh.prediction.known import FittedDraws, ImplicitFreezeWarning, ancestry
from ppmh.prediction.partial import marginal_density
from ppmh.prediction.rows import Evaluator, Values, in_chunks
from ppmh.prediction.traces import Trace
from ppmh.results.inference_data import SAMPLE_DIMS, extended


def compute_log_likelihood(
    idata: Any,
    *,
    var_names: Any = None,
    extend_inferencedata: bool = True,
    model: Model | None = None,
    sample_dims: Sequence[str] = SAMPLE_DIMS,
    progressbar: bool = True,
    **options: Any,
) -> Any:
    """Add the group `log_likelihood`, which `az.loo` and `az.compare` need, and return `idata`.

    Gaps in the data are integrated out, and observations that are wholly missing are left out.

    Args:
        idata: The result of sampling.
        var_names: Observed variables; all by default.
        extend_inferencedata: If false, leave `idata` alone and return the new dataset.
        model: The model; the open one by default.
        sample_dims: The dimensions that run over draws.
        progressbar: Whether a run that takes a while shows its progress.

    Examples:
        >>> import ppmh as pm
        >>> with pm.Model():
        ...     y = pm.Normal("y", pm.Normal("mu"), 1, observed=[0.5, 1.5, 1.0])
        ...     result = pm.compute_log_likelihood(pm.sample(random_seed=1, quiet=True))
        >>> result.log_likelihood["y"].shape
        (4, 1000, 3)
    """
    advice.reject_options("compute_log_likelihood", options)
    model = modelcontext(model)
    trace = Trace(idata, sample_dims, model)
    nodes = _observed(model, var_names)
    fit, inputs, resolve = FittedDraws(model, trace), Inputs(), Resolver()
    densities, present = {}, {}
    for whole in ancestry(nodes):
        if whole.observed is None:
            resolve.unconditioned(whole)  # raises if its shape does not fit the data
            resolve.bind(whole, inputs.add(whole.node, fit.complete(whole)))
            continue
        for part in whole.parts or [whole]:
            variable = resolve.conditioned(part)
            if variable.observed is None:
                resolve.bind(part, placeholder(part.name, part.node.shape, part.node.dtype))
        if whole.gaps is not None:
            resolve.memo.update(parted(whole, inputs.add(whole.node, fit.complete(whole))))
        if whole.node not in set(nodes):
            continue
        if whole.gaps is None:
            densities[whole.name] = variable.dist.logp(variable.observed)
        else:
            dist, data = resolve.unconditioned(whole).dist, resolve(whole.observed).attr
            densities[whole.name], present[whole.name] = _observed_part(whole.name, dist, data)
    sources = [x for node in nodes for x in model.declared[node].expressions()]
    checks = [(name, inside.all()) for name, inside in resolve.index_checks(sources)]
    outputs = [*densities.values(), *(inside for _, inside in checks)]
    given = inputs.checked(order := toposort(outputs))
    for value, (_, known) in inputs.sources.items():
        if known.doubt and value in given:  # the advice after its first sentence is for prediction
            warn(f"{known.doubt.partition('. ')[0]}.", ImplicitFreezeWarning)
    if KEY in set(order):  # a noisy black box gets a fixed seed, so that results repeat
        given[KEY] = np.random.default_rng(0).integers(2**63, size=trace.rows, dtype=INT)
    evaluator = Evaluator(outputs, given, trace.rows)

    def work(_: int, chunk: slice) -> Values:
        values = {node: array[chunk] for node, array in given.items()}
        evaluator(values, chunk.stop - chunk.start)
        check_indices(checks, values)
        return values

    wanted = list(densities.values())
    arrays = in_chunks(
        work, wanted, trace.rows, evaluator.widest, evaluator.calls_python, progressbar
    )
    result = _labelled(trace, dict(zip(densities, arrays, strict=True)), present)
    return extended(idata, {"log_likelihood": result}) if extend_inferencedata else result


def _observed(model: Model, var_names: Any) -> list[Node]:
    def whole(node: Node) -> Node:
        variable = variable_of(node)
        is_seen_part = variable and variable.whole and variable.observed is not None
        return variable.whole.node if is_seen_part else node  # type: ignore[union-attr]

    observed = [whole(node) for node in model.observed_RVs]
    nodes = observed if var_names is None else [whole(x) for x in model.nodes_named(var_names)]
    if others := [node for node in nodes if node not in set(observed)]:
        raise ValueError(f"{others[0]!r} is not observed. The observed variables are {observed}.")
    if not nodes:
        raise ValueError(
            "The model has no observed variable, and a Potential has no observations to score. "
            "Use `observed=`, with pm.CustomDist for a density of your own."
        )
    return nodes


def _observed_part(name: str, dist: Distribution, data: Array) -> tuple[Node, Array]:
    """Return the log-density of each event that has any data, and which events those are."""
    gaps = np.isnan(data)
    present = np.asarray(~gaps.all(tuple(range(len(dist.batch_shape), data.ndim))))
    seen = events_at(dist, present)
    if missing_events(gaps, dist) is not None:
        return seen.logp(data[present]), present
    try:
        return m.guard(seen.valid(), marginal_density(seen, data[present])), present
    except NotImplementedError as error:
        raise NotImplementedError(
            f"The observed part of {name!r} has no log-likelihood in closed form. {error} Mark "
            "whole values as missing, or score only other variables, with `var_names`."
        ) from None


def _labelled(trace: Trace, arrays: dict[str, Array], present: Mapping[str, Array]) -> Any:
    """Return densities as a dataset, with labels for only those events that are `present`.

    ArviZ would count a stand-in for a missing event as an observation.
    """
    for name, mask in present.items():
        if mask.all():
            arrays[name] = arrays[name].reshape(trace.rows, *mask.shape)
    partial = {name: mask for name, mask in present.items() if not mask.all()}
    result = trace.labelled({name: x for name, x in arrays.items() if name not in partial})
    for name, mask in partial.items():
        named = trace.declared_dims.get(name) or [None] * mask.ndim
        dims = [dim or f"{name}_dim_{i}" for i, dim in enumerate(named[: mask.ndim])]
        places = np.nonzero(mask)
        used = [np.unique(index) for index in places]
        is_grid = mask[np.ix_(*used)].all()
        flat, coords = f"{name}_observed", {}
        for dim, index in zip(dims, used if is_grid else places, strict=True):
            every = trace.model.coords.get(dim)
            labels = index if every is None else every.array[index]
            if dim in result.coords and not (is_grid and np.array_equal(result[dim], labels)):
                dim = f"{name}_{dim}"  # one dimension cannot have two sets of labels
            coords[dim] = (dim if is_grid else flat, labels)
        shape = tuple(map(len, used)) if is_grid else (-1,)
        own = tuple(coords) if is_grid else (flat,)
        result[name] = ((*trace.dims, *own), arrays[name].reshape(trace.shape + shape))
        result = result.assign_coords(coords if is_grid else coords | {flat: np.arange(mask.sum())})
    if partial:
        indexes = trace.draws.indexes
        lacking = [dim for dim in trace.dims if dim in indexes and dim not in result.indexes]
        result = result.assign_coords({dim: trace.draws.coords[dim] for dim in lacking})
    return result
