"""`sample`: from a model to labelled, checked draws."""

import inspect
import os
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, closing
from typing import Any

from ppmh._errors import warn
from ppmh._progress import Progress
from ppmh._validation import whole_number
from ppmh.black_boxes.routing import serving
from ppmh.engine.checkpoint import Checkpoint
from ppmh.engine.interrupts import stopping_cleanly
from ppmh.engine.launch import Launch
from ppmh.engine.memory_limit import require_room
from ppmh.engine.plan import plan_for
from ppmh.engine.run import Run
from ppmh.engine.settings import Settings
from ppmh.model import Model, modelcontext
from ppmh.prediction import compute_log_likelihood
from ppmh.results.convergence import check_convergence, check_nans
from ppmh.results.inference_data import inference_data
from ppmh.results.modes import announce_modes, check_modes
from ppmh.sampling import options
from ppmh.sampling.automatic import with_automatic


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
    var_names: Sequence[str] | None = None,
    discard_tuned_samples: bool = True,
    target_accept: float | None = None,
    target_ess: float | None = None,
    max_draws: int | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    mode_search: bool | float | None = None,
    temperatures: Any = None,
    executor: Executor | None = None,
    progressbar: bool = True,
    quiet: bool = False,
    compute_convergence_checks: bool = True,
    idata_kwargs: Mapping[str, Any] | None = None,
    model: Model | None = None,
    **others: Any,
) -> Any:
    """Draw from a model's posterior by Metropolis-Hastings, and return ArviZ inference data.

    Ctrl-C returns the finished draws. Any other exception carries them as `error.idata`.

    Args:
        draws: Draws kept per chain.
        tune: Iterations of burn-in and adaptation. By default, as many as the proposals need.
        thin: Iterations per kept draw.
        chains: The number of chains; 4 by default.
        cores: The most cores to use; all by default. The draws do not depend on it.
        step: A `MetropolisHastings` step or a list of them. Other variables get the default.
        initvals: Starting values by name, or a list of such dicts, one per chain.
        random_seed: An integer or a NumPy generator.
        var_names: The unknowns and deterministics to store; all by default.
        discard_tuned_samples: If False, the result also has the draws of warm-up.
        target_accept: The acceptance rate that the default Hamiltonian proposal aims for.
        target_ess: Go on after `draws` until every element has this bulk ESS and a good R-hat.
        max_draws: The most draws per chain that `target_ess` may take; 100,000 by default.
        checkpoint: A file to save the run to. Repeating the call resumes from it.
        mode_search: False turns the search for modes off, and a number multiplies its effort.
            By default it runs if `step` leaves every proposal to ppmh.
        temperatures: Parallel tempering: True, a number of rungs or a ladder.
        executor: Where black boxes are called, such as a cluster.
        progressbar: Whether a run that takes a while shows its progress.
        quiet: If True, nothing is printed but warnings.
        compute_convergence_checks: Whether to warn if the draws look unreliable.
        idata_kwargs: `{"log_likelihood": True}` adds that group, for `az.loo`.
        model: The model; the open one by default.
        **others: PyMC's other options get an error that says what to use.

    Examples:
        >>> with pm.Model():
        ...     chance = pm.Beta("chance", 1, 1)
        ...     heads = pm.Binomial("heads", 10, chance, observed=5)
        ...     result = pm.sample(random_seed=1, quiet=True)
        >>> result.posterior["chance"].shape, round(float(result.posterior["chance"].mean()), 1)
        ((4, 1000), 0.5)
    """
    target_accept = options.target_accept(target_accept, others)
    options.refuse_others(others, _OPTIONS)
    usable = options.usable_cores() if cores is None else whole_number("cores", cores, 1)
    model, shows_bar = modelcontext(model), bool(progressbar) and not quiet
    settings = Settings(
        model, draws, tune, thin, chains, initvals, random_seed, var_names,
        not discard_tuned_samples, target_ess, max_draws, mode_search,
    )  # fmt: skip
    if var_names is None:
        settings.defer_automatic(model)
    observed = options.likelihood_names(model, idata_kwargs, settings.var_names)
    require_room({x: model[x].size for x in settings.var_names}, settings.chains, settings.rows)
    with options.silenced(quiet):
        plan = plan_for(
            model, step, settings.chains, temperatures, target_accept, settings.var_names
        )
    for proposal in plan.kernel.proposals if compute_convergence_checks else ():
        if caution := proposal.caution():
            warn(caution)

    with ExitStack() as stack:
        saved = None if checkpoint is None else stack.enter_context(closing(Checkpoint(checkpoint)))
        if saved and saved.entropy and random_seed is None:
            settings.entropy = saved.entropy
        route = stack.enter_context(serving(settings.chains, usable, executor, cores is not None))
        bar = stack.enter_context(closing(Progress(shows_bar)))
        launch = Launch(plan, settings, usable, route, stack)
        began = time.perf_counter()
        is_whole = _launch(launch, saved, bar)
        run = Run(launch.chains, settings, bar, time.perf_counter() - began)
        if saved and is_whole:
            kernel = {"step": step, "temperatures": temperatures, "target_accept": target_accept}
            saved.attach(run, launch.plan.modes, **kernel)
        is_whole = is_whole and _complete(run, saved)

    with run.carried_by_errors():
        result = inference_data(with_automatic(run.groups(), model, settings))
        if observed and is_whole:
            compute_log_likelihood(result, var_names=observed, model=model, progressbar=shows_bar)
        _check(run, is_whole, compute_convergence_checks)
        if is_whole and (modes := launch.plan.modes):
            found = modes, run.draws(), run.draws("sample_stats")["mode"]
            if compute_convergence_checks:
                check_modes(*found, settings.mode_search or 1)
            if not quiet:
                announce_modes(*found)
    return result


_OPTIONS = list(inspect.signature(sample).parameters)[:-1]


def _launch(launch: Launch, checkpoint: Checkpoint | None, progress: Progress) -> bool:
    """Start the chains unless they will be restored. Return whether no Ctrl-C came first."""
    try:
        if checkpoint and checkpoint.resumes:
            launch.add_jumps(checkpoint.modes)
        else:
            launch.start(progress)
    except KeyboardInterrupt:
        return False
    return True


def _complete(run: Run, checkpoint: Checkpoint | None) -> bool:
    """Take the run to its end, and return whether it got there before any Ctrl-C."""
    try:
        with run.carried_by_errors():
            if not run.is_started:
                run.start()
            with stopping_cleanly(run.chains):
                try:
                    run.finish()
                finally:
                    if checkpoint:
                        checkpoint.save()
    except KeyboardInterrupt:
        return False
    return True


def _check(run: Run, is_whole: bool, convergence: bool) -> None:
    check_nans(*run.plan.kernel.nans.read(run.chains))
    if not is_whole:
        warn(
            f"Sampling was interrupted after {run.warm_up.done} iterations of warm-up and "
            f"{run.drawn} draws per chain. The result holds those draws, not checked for "
            "convergence. Repeating a call that has a `checkpoint` goes on from where it stopped."
        )
        return
    if run.unmet:
        warn(
            f"The run stopped short of target_ess={run.settings.target_ess:g}: {run.unmet}. Raise "
            "`max_draws` or `thin`, or improve the proposal."
        )
    if convergence:
        check_convergence(run.plan.kernel, run.draws(), run.draws("sample_stats"))
