"""`sample`: from a model to labelled, checked draws."""

import operator
import os
import time
from concurrent.futures import Executor
from typing import Any

import numpy as np

from ppmh.model import Model, modelcontext
from ppmh.sampling.chains import Chains
from ppmh.sampling.convergence import check_convergence, check_nans
from ppmh.sampling.plan import plan_for
from ppmh.sampling.progress import Progress
from ppmh.sampling.results import dataset, inference_data
from ppmh.sampling.warm_up import warm_up
from ppmh.sampling.workers import serving

DEFAULT_CHAINS = 4


def whole_number(name: str, value: Any, least: int) -> int:
    """Return an option as an int; raise unless it is a whole number of at least `least`."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"`{name}` is {value!r}. It must be an integer of at least {least}.")
    if value < least:
        raise ValueError(f"`{name}` is {value}. It must be at least {least}.")
    return operator.index(value)


def seed_sequence(random_seed: Any) -> np.random.SeedSequence:
    """Return the root of a run's randomness, from None, integers or a NumPy generator."""
    return np.random.SeedSequence(np.random.default_rng(random_seed).integers(2**63, size=2))


def sample(
    draws: int = 1000,
    *,
    tune: int | None = None,
    thin: int = 1,
    chains: int | None = None,
    cores: int | None = None,
    step: Any = None,
    initvals: Any = None,
    random_seed: Any = None,
    progressbar: bool = True,
    compute_convergence_checks: bool = True,
    model: Model | None = None,
    executor: Executor | None = None,
    temperatures: Any = None,
) -> Any:
    """Draw from a model's posterior by Metropolis-Hastings, and return ArviZ inference data.

    Args:
        draws: Draws kept per chain.
        tune: Iterations of burn-in and adaptation. By default, as many as the proposals need.
        thin: Iterations per kept draw.
        chains: The number of chains; 4 by default.
        cores: The most cores to use; all by default. The draws do not depend on it.
        step: A `MetropolisHastings` step or a list of them. Other variables get the default.
        initvals: Starting values by name, or a list of such dicts, one per chain.
        random_seed: An integer or a NumPy generator.
        progressbar: Whether a run that takes a while shows its progress.
        compute_convergence_checks: Whether to warn if the draws look unreliable.
        model: The model; the open one by default.
    """
    draws, thin = whole_number("draws", draws, 1), whole_number("thin", thin, 1)
    tune = None if tune is None else whole_number("tune", tune, 0)
    chains = DEFAULT_CHAINS if chains is None else whole_number("chains", chains, 1)
    cores_given = cores is not None
    cores = os.cpu_count() or 1 if cores is None else whole_number("cores", cores, 1)
    model = modelcontext(model)
    plan = plan_for(model, step, chains, temperatures)

    began = time.perf_counter()
    with (
        Chains(plan, chains, cores, seed_sequence(random_seed)) as run,
        Progress(progressbar) as bar,
        serving(run.machine, cores, executor, cores_given),
    ):
        run.start(initvals)
        bar.phase("Warming up", tune)
        tune, sweeps = warm_up(run, tune)
        run[plan.tuning], run[plan.recording], run[plan.sweeps] = False, True, sweeps * thin
        bar.phase("Sampling", draws)
        records = {x: run.empty(x, draws) for x in (*plan.outputs.values(), *plan.stats.values())}
        run.advance(range(draws), records)

    posterior = {name: records[node] for name, node in plan.outputs.items()}
    stats = {name: records[node] for name, node in plan.stats.items()}
    attrs = {
        "sampling_time": time.perf_counter() - began,
        "tuning_steps": tune,
        "transitions_per_draw": sweeps * thin,
    }
    stat_dims = {name: list(axes) for name, axes in plan.stat_axes.items()}
    stat_coords = {dim: labels for axes in plan.stat_axes.values() for dim, labels in axes.items()}
    labelled: dict[str, Any] = {"dims": model.named_vars_to_dims, "coords": model.coords}
    result = inference_data(
        {
            "posterior": dataset(posterior, **labelled, **attrs),
            "sample_stats": dataset(stats, dims=stat_dims, coords=stat_coords),
            "observed_data": dataset(
                {k: np.array(v, ndmin=1) for k, v in plan.target.observed.items()}, (), **labelled
            ),
        }
    )
    check_nans(*plan.nans.read(run))
    if compute_convergence_checks:
        check_convergence(plan, posterior, stats)
    return result
