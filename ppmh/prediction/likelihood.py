"""The log-likelihood of each observation at each draw, for comparing models."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ppmh import advice
from ppmh.graph import INT, Node, inputs_of, placeholder
from ppmh.graph.control import KEY
from ppmh.model import Model, modelcontext
from ppmh.model.resolver import Resolver
from ppmh.prediction.forward import ancestry, check_indices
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

    Args:
        idata: The result of sampling.
        var_names: Observed variables; all by default.
        extend_inferencedata: If false, leave `idata` alone and return the new dataset.
        model: The model; the open one by default.
        sample_dims: The dimensions that run over draws.
        progressbar: Whether a run that takes a while shows its progress.
    """
    advice.reject_options("compute_log_likelihood", options)
    model = modelcontext(model)
    trace = Trace(idata, sample_dims, model)
    nodes = _observed(model, var_names)
    resolve, densities, free = Resolver(), {}, {}
    for whole in ancestry(nodes):
        for part in whole.parts or [whole]:
            variable = resolve.conditioned(part)
            if variable.observed is None:
                value = placeholder(part.name, variable.dist.shape, part.node.dtype)
                resolve.bind(part, value)
                free[value] = part.node
            elif part.node in set(nodes):
                densities[part.name] = variable.dist.logp(variable.observed)
    sources = [x for node in nodes for x in model.variables[node].expressions()]
    checks = [(name, inside.all()) for name, inside in resolve.index_checks(sources)]
    outputs = [*densities.values(), *(inside for _, inside in checks)]
    given = {x: _draws(trace, free[x], x) for x in inputs_of(outputs) if x in free}
    if KEY in set(inputs_of(outputs)):  # a noisy black box; no seed is taken, so this repeats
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
    result = trace.labelled(model, dict(zip(densities, arrays, strict=True)))
    return extended(idata, {"log_likelihood": result}) if extend_inferencedata else result


def _observed(model: Model, var_names: Any) -> list[Node]:
    observed = model.observed_RVs
    nodes = observed if var_names is None else model.nodes_named(var_names)
    if others := [node for node in nodes if node not in observed]:
        raise ValueError(f"{others[0]!r} is not observed. The observed variables are {observed}.")
    if not nodes:
        raise ValueError(
            "The model has no observed variable, and a Potential has no observations to score. "
            "Use `observed=`, with pm.CustomDist for a density of your own."
        )
    return nodes


def _draws(trace: Trace, node: Node, like: Node) -> Any:
    if node not in trace:
        raise ValueError(f"The trace lacks {node!r}. Keep it in `var_names` when sampling.")
    if (values := trace[node]).shape[1:] != like.shape:
        raise ValueError(
            f"{node!r} has shape {values.shape[1:]} in the trace, but {like.shape} in the model. "
            "Restore the data that it was fitted to, with pm.set_data."
        )
    return values
