"""The options of `sample`: their checks, and what to use in place of those only PyMC has."""

import difflib
import logging
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from ppmh._validation import listed_names, number_between
from ppmh.model import Model

_OWN_SAMPLER = "ppmh is the sampler. Choose its moves with `step=pm.MetropolisHastings(...)`."
_OWN_START = "ppmh scatters the starts and tunes itself. Set `initvals` and `tune`."
_OWN_COMPILER = "ppmh has its own compiler, with no settings. Leave the option out."
_NO_TREES = "ppmh tunes the length of its paths. Raise `target_accept` for smaller steps."
# Each with PyMC's default, which asks for nothing and is accepted.
_PYMC_ONLY: dict[str, tuple[Any, str]] = {
    "nuts_sampler": (None, _OWN_SAMPLER),
    "nuts_sampler_kwargs": (None, _OWN_SAMPLER),
    "init": ("auto", _OWN_START),
    "n_init": (200_000, _OWN_START),
    "jitter_max_retries": (10, _OWN_START),
    "start": (None, "Use `initvals`."),
    "trace": (None, "Use `checkpoint=path` to keep draws on disk, or `var_names` to keep fewer."),
    "callback": (None, "Use `target_ess` to stop when done, or watch a `checkpoint` as it grows."),
    "keep_warning_stat": (False, "Warnings come at the end of a run, as pm.ConvergenceWarning."),
    "return_inferencedata": (True, 'There is no MultiTrace. Use `idata.posterior["x"].values`.'),
    "progressbar_theme": (None, "The bar has one theme. Use `progressbar=False` to hide it."),
    "mp_ctx": (None, "Chains run on threads. To choose a black box's processes, use `executor`."),
    "blas_cores": ("auto", "Use `cores`, which limits BLAS threads too."),
    "backend": (None, _OWN_COMPILER),
    "compile_kwargs": (None, _OWN_COMPILER),
    "max_treedepth": (None, _NO_TREES),
    "nuts": (None, "Pass `target_accept=` to `sample`; there are no other such settings."),
}


def refuse_others(others: Mapping[str, Any], known: Collection[str]) -> None:
    """Raise for any option that would otherwise be ignored."""
    for name, value in others.items():
        if name not in _PYMC_ONLY:
            close = difflib.get_close_matches(name, known, 1)
            fix = f"Did you mean `{close[0]}`?" if close else f"It has: {', '.join(known)}."
            raise TypeError(f"`sample` has no option `{name}`. {fix}")
        default, fix = _PYMC_ONLY[name]
        if type(value) is not type(default) or value != default:
            raise TypeError(f"ppmh does not support `{name}={value!r:.60}`. {fix}")


def target_accept(value: Any, others: dict[str, Any]) -> float | None:
    """Return the option, which PyMC also takes as `nuts={"target_accept": ...}`."""
    nuts = others.get("nuts")
    if value is None and isinstance(nuts, Mapping) and list(nuts) == ["target_accept"]:
        value = others.pop("nuts")["target_accept"]
    return None if value is None else number_between("target_accept", value, 0, 1)


_quiet = ContextVar("quiet", default=False)  # each thread has its own
logging.getLogger("ppmh").addFilter(lambda x: x.levelno >= logging.WARNING or not _quiet.get())


@contextmanager
def silenced(quiet: bool) -> Iterator[None]:
    """Drop this thread's log messages below warnings, if `quiet`."""
    token = _quiet.set(quiet)
    try:
        yield
    finally:
        _quiet.reset(token)


def usable_cores() -> int:
    """Return the number of cores that this process is allowed."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def likelihood_names(model: Model, idata_kwargs: Any, recorded: Collection[str]) -> list[str]:
    """Return the observed variables whose pointwise log-likelihood the result should have."""
    others = dict(idata_kwargs or {})
    wanted = others.pop("log_likelihood", False)
    if others:
        raise TypeError(
            f"`idata_kwargs` takes only 'log_likelihood', not {list(others)}. Give `coords` and "
            "`dims` to the model and its variables, and record other values with pm.Deterministic."
        )
    if not wanted:
        return []
    observed = [(x.whole or x).name for x in model.variables.values() if x.observed is not None]
    names = observed if wanted is True else listed_names(wanted)
    if not names or not set(names) <= set(observed):
        raise ValueError(
            f"The log-likelihood is asked of {names}, but the observed variables are {observed}."
        )
    if missing := {str(node.name) for node in model.free_RVs} - set(recorded):
        raise ValueError(
            f"The log-likelihood needs draws of {sorted(missing)}: add to `var_names`."
        )
    return names
