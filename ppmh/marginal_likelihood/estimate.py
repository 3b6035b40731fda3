"""`evidence`: from a result to the log marginal likelihood, its error and any doubts."""

import math
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppmh._errors import warn
from ppmh._progress import Progress
from ppmh._threads import single_threaded
from ppmh._validation import seed_entropy, whole_number
from ppmh.black_boxes.routing import serving
from ppmh.marginal_likelihood.draws import Posterior
from ppmh.marginal_likelihood.integrand import CALLS_AT_ONCE, Evaluator, Integrand
from ppmh.marginal_likelihood.integration import Integration
from ppmh.marginal_likelihood.priors import Prior
from ppmh.model import modelcontext
from ppmh.model.reuse import reused
from ppmh.sampling import options, sample
from ppmh.sampling.from_function import function_model

_ROUNDING = 1e-10  # relative: the error of an exact sum
_MOST_ERROR = 0.25  # above it, the error is itself unreliable
_PRIOR_DRAWS = 2000  # per chain, of a prior whose mass has no formula
_NORMALISED = 3.0  # standard errors within which a user's formula is taken to have the mass 1


@dataclass(frozen=True)
class Evidence:
    """The natural logarithm of a marginal likelihood, and its standard error.

    `doubts` lists the reasons not to trust them, of which a sound estimate has none.
    """

    log: float
    error: float
    doubts: tuple[str, ...] = ()

    def __repr__(self) -> str:
        doubts = f", doubts={self.doubts}" if self.doubts else ""
        return f"Evidence(log={self.log:.3f}, error={self.error:.2g}{doubts})"


def evidence(
    result: Any,
    model: Any = None,
    random_seed: Any = None,
    *,
    cores: int | None = None,
    executor: Executor | None = None,
    progressbar: bool = True,
) -> Evidence:
    """Estimate the log marginal likelihood of a model, from its posterior draws.

    Priors are normalised, and a `Potential` counts as likelihood. For a result of `mh_sample`,
    this is the log of the integral of `exp(logp)`. A doubtful estimate warns.

    Args:
        result: What `sample` or `mh_sample` returned, with the draws of every unknown.
        model: The model that was sampled, ppmh's or PyMC's; the open one by default. For a result
            of `mh_sample` that was saved or cut, its `logp`.
        random_seed: An integer or a NumPy generator.
        cores: The most cores to use; all by default. The estimate does not depend on it.
        executor: Where black boxes are called, such as a cluster.
        progressbar: Whether an estimate that takes a while shows its progress.

    Returns:
        An object with the estimate as `log`, and its standard error as `error`.

    Examples:
        >>> with pm.Model():
        ...     p = pm.Uniform("p", 0, 1)
        ...     heads = pm.Binomial("heads", 9, p, observed=6)
        ...     z = pm.evidence(pm.sample(random_seed=1), random_seed=1)
        >>> round(float(np.exp(z.log)), 2)  # each of the ten counts is as likely
        0.1
    """
    usable = options.usable_cores() if cores is None else whole_number("cores", cores, 1)
    rng = np.random.default_rng([*seed_entropy(random_seed), 2])  # apart from a sampler's stream
    function = function_model(result, model)
    model = modelcontext(model) if function is None else function
    if not model.free_RVs:
        raise ValueError("The model has no unknowns. Pass the model that was sampled.")

    with ExitStack() as stack:
        route = stack.enter_context(serving(CALLS_AT_ONCE, usable, executor, cores is not None))
        pool = stack.enter_context(ThreadPoolExecutor(usable))
        bar = stack.enter_context(closing(Progress(bool(progressbar))))
        stack.enter_context(single_threaded())  # BLAS rounds differently on more threads

        def integral(integrand: Integrand, posterior: Posterior) -> Evidence:
            settings = dict(integrand.target.settings)
            evaluator = Evaluator(integrand, rng, route, pool, usable, settings)
            with np.errstate(all="ignore"):
                return _integral(evaluator, posterior, bar.show)

        integrand = reused(model, Integrand, None, lambda: Integrand(model))
        prior = Prior(integrand.target) if function is None else None
        posterior, mass = Posterior(result, model), Evidence(0.0, 0.0)

        def prior_integral(prior: Prior, given_parents: bool) -> Evidence:
            with np.errstate(all="ignore"):
                alone = prior.alone({x: v[-1] for x, v in posterior.values.items()}, given_parents)
            quietly: Any = {"quiet": True, "compute_convergence_checks": False}
            drawn = sample(_PRIOR_DRAWS, model=alone, random_seed=rng, cores=usable, **quietly)
            return integral(Integrand(alone), Posterior(drawn, alone))

        if prior:
            mass = _prior_mass(prior, prior_integral)
        whole = integral(integrand, posterior)

    log, error = whole.log - mass.log, math.hypot(whole.error, mass.error)
    doubts = whole.doubts + mass.doubts
    if getattr(result, "posterior", result).attrs.get("lacks_modes"):
        doubts += ("the search for modes was incomplete, so raise `mode_search`",)
    if doubts:
        warn(f"The log evidence {log:.2f} ± {error:.2g} cannot be trusted: {'; '.join(doubts)}.")
    return Evidence(log, error, doubts)


def _integral(
    evaluator: Evaluator, posterior: Posterior, show: Callable[[str, int, int], None]
) -> Evidence:
    draws = posterior.read(evaluator)
    integration = Integration(evaluator, draws, show)
    if (log := integration.enumerated()) is not None:
        return Evidence(log, _ROUNDING * (1 + abs(log)))
    unconverged = posterior.doubt(draws)
    bridge = integration.bridged(may_anneal=not unconverged)  # no effort would mend that
    # A draw that has rounded onto a bound has no coordinates, so its share of the mass is unsure.
    error = math.hypot(bridge.error, np.mean(~np.isfinite(draws.heights)))
    doubts = [unconverged] if unconverged else list(bridge.doubts())
    if not doubts and error > _MOST_ERROR:
        doubts.append("its error is too large to be known well, so sample more draws")
    return Evidence(bridge.log, error + _ROUNDING * (1 + abs(bridge.log)), tuple(doubts))


def _prior_mass(prior: Prior, integral: Callable[[Prior, bool], Evidence]) -> Evidence:
    known = Evidence(prior.log_mass, 0.0)
    if not prior.doubtful:
        return known
    # Most formulas are normalised, which is easier to see without their parents' funnels.
    part = integral(prior, not prior.is_restricted)
    if not prior.is_restricted:
        if not part.doubts and abs(part.log) < _NORMALISED * part.error:
            return known
        part = integral(prior, False) if prior.has_parents else part
    names = ", ".join(repr(unknown.name) for unknown in prior.doubtful[:5])
    doubt = f"the prior of {names} could not be normalised, so check that it is proper"
    return Evidence(known.log + part.log, part.error, (doubt,) if part.doubts else ())
