"""What to use in place of the PyMC names and options that ppmh lacks."""

import difflib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

_CUSTOM = "Define it with pm.CustomDist."
_IN_PYMC = "Use PyMC for it; ppmh.sample(model=pymc_model) can still sample that model."

# Each key lists names with spaces between.
_NAMES: dict[str, dict[str, str]] = {
    "ppmh": {
        "NUTS HamiltonianMC init_nuts sampling_jax": (
            "Leave out `step`: the default proposal is Hamiltonian wherever there is a gradient."
        ),
        "Metropolis Slice DEMetropolis DEMetropolisZ BinaryMetropolis BinaryGibbsMetropolis "
        "CategoricalGibbsMetropolis": (
            "Use pm.MetropolisHastings(vars, proposal=...), or leave out `step` for the default."
        ),
        "CompoundStep": "Give `step` a list of pm.MetropolisHastings steps.",
        "NormalProposal UniformProposal CauchyProposal LaplaceProposal PoissonProposal "
        "MultivariateNormalProposal": "Use pm.proposals.RandomWalk.",
        "sample_smc smc": "pm.sample finds several modes, and pm.evidence the marginal likelihood.",
        "fit ADVI FullRankADVI SVGD ASVGD KLqp MeanField FullRank Empirical Approximation "
        "variational callbacks sample_approx Group adam adamax adagrad adagrad_window adadelta "
        "rmsprop sgd momentum nesterov_momentum": (
            "There is no variational inference. Use pm.sample, or pm.find_MAP for a mode."
        ),
        "Minibatch": "There are no minibatches. Observe all the data, with pm.Data if it changes.",
        "MutableData ConstantData": "Use pm.Data.",
        "Bound": "Use pm.Truncated.",
        "Lognormal": "Use pm.LogNormal.",
        "Constant": "Use pm.DiracDelta.",
        "Simulator": "Use pm.BlackBox(simulate, ..., rng=True) inside a likelihood.",
        "ode": "Solve the equation with SciPy inside pm.BlackBox.",
        "gp": "Build the covariance matrix with pm.math, and give it to pm.MvNormal.",
        "Wishart WishartBartlett": "Use pm.LKJCholeskyCov.",
        "MatrixNormal KroneckerNormal": "Use pm.MvNormal with pm.math.kron.",
        "CAR ICAR": "Use pm.MvNormal(tau=...), or a pm.Potential on neighbours' differences.",
        "StickBreakingWeights": "Use pm.Beta variables and pm.math.cumprod.",
        "MvStudentTRandomWalk": "Use pm.RandomWalk with pm.MvStudentT.dist.",
        "AsymmetricLaplace DiscreteWeibull ExGaussian Interpolated Kumaraswamy Moyal PolyaGamma "
        "Rice SkewStudentT OrderedMultinomial Continuous Discrete": _CUSTOM,
        "summary ess rhat mcse hdi loo waic compare stats plot_trace traceplot plot_posterior "
        "plot_forest plot_pair plot_ppc plot_autocorr plot_rank plot_energy": (
            "Use ArviZ: `import arviz as az`."
        ),
        "to_inference_data predictions_to_inference_data": "Results are already inference data.",
        "vectorize_over_posterior": "Use pm.compute_deterministics(idata, var_names=[...]).",
        "sample_posterior_predictive_w fast_sample_posterior_predictive": (
            "Use pm.sample_posterior_predictive."
        ),
        "compute_log_prior": "Evaluate model.compile_logp(model.free_RVs) at each draw.",
        "do observe": "Declare the changed model with a function; prediction matches by name.",
        "Point": "A point is a plain dict from names to values.",
        "get_data": "No data sets are included. Read yours with pandas or polars.",
        "floatX intX": "Data becomes float64 or int64 by itself. Leave the call out.",
        "gradient hessian jacobian find_hessian": "Use model.compile_dlogp() for the gradient.",
        "invlogit logit probit invprobit logsumexp logaddexp expand_packed_triangular": (
            "It is in pm.math."
        ),
        "find_constrained_prior model_to_networkx model_to_mermaid dims pytensorf compile "
        "compile_fn compile_pymc": _IN_PYMC,
    },
    "ppmh.math": {
        "scan": "Use pm.scan(step, start, series).",
        "set_subtensor inc_subtensor": "Use pm.math.where, concatenate or scatter_add.",
        "einsum tensordot batched_dot": "Use `@`, or multiply and then .sum(axis).",
        "kron_dot kron_solve_lower kron_solve_upper kron_diag": "Use pm.math.kron.",
        "block_diagonal": "Use pm.math.block_diag.",
        "batched_diag": "Multiply x[..., None] by pm.math.eye(n).",
        "cartesian": "Use np.meshgrid.",
        "logbern": "Use pm.Bernoulli.",
        "softmax_inverse": "Use pm.math.log.",
        "erfcx": "Use pm.math.log_ndtr, which is accurate in the tail.",
        "linalg": "Its functions, such as cholesky, solve and det, are in pm.math itself.",
        "eigh eig svd qr interp iv kv polygamma unique": (
            "Compute it with NumPy inside pm.BlackBox."
        ),
    },
    "ppmh.distributions.transforms": {
        "sum_to_1 SumTo1": "Use simplex.",
        "log_exp_m1 LogExpM1 LogTransform": "Use log.",
        "LogOddsTransform": "Use logodds.",
        "CircularTransform": "Use circular.",
        "IntervalTransform": "Use Interval(lower, upper).",
        "ChainedTransform": "Use Chain([...]).",
        "univariate_ordered multivariate_ordered": "Use ordered.",
        "CholeskyCorrTransform CholeskyCovTransform": "Use pm.LKJCholeskyCov.",
    },
    "Model": {
        "logp compile_fn datalogp varlogp observedlogp potentiallogp": "Use model.compile_logp().",
        "dlogp d2logp compile_d2logp logp_dlogp_function": "Use model.compile_dlogp().",
        "value_vars continuous_value_vars discrete_value_vars rvs_to_values rvs_to_transforms": (
            "Use model.free_RVs: points hold the variables' own values."
        ),
        "check_start_vals": "Use model.debug(point).",
        "set_initval": "Give `initval` to the variable, or `initvals` to pm.sample.",
        "eval_rv_shapes": "Read each variable's .shape.",
        "copy": "Declare the model with a function, and call that again.",
    },
}

_OPTIONS = {
    "mutable": "All Data can change. Leave it out.",
    "coords_mutable": "All dimensions can change. Give them as `coords`.",
    "samples": "Use `draws` for the prior; to thin a posterior, use idata.isel(draw=...).",
    "keep_size": "Results always have the posterior's chains and draws. Leave it out.",
    "idata_kwargs": "Labels come from the model's `coords` and `dims`. Leave it out.",
    **dict.fromkeys(
        ("backend", "compile_kwargs", "mode"), "ppmh has one compiler, with no options."
    ),
    **dict.fromkeys(
        ("use_hess", "use_hessp", "compute_hessian"), "There are no second derivatives."
    ),
    **dict.fromkeys(("jitter", "jitter_max_retries"), "Choose the start with `initvals`."),
    **dict.fromkeys(
        ("formatting", "node_formatters", "include_dim_lengths"),
        "There is one style. Leave it out.",
    ),
    **dict.fromkeys(("figsize", "dpi"), 'Use graph_attr={"size": "8,6", "dpi": "300"}.'),
    "progressbar_theme": "The progress bar has one look. Leave it out.",
    "include_transformed": "Results hold only the variables' own values. Leave it out.",
}


def missing(owner: str, name: str, present: Iterable[str] = ()) -> AttributeError:
    """Return the error for an attribute that `owner` lacks."""
    fixes = [fix for names, fix in _NAMES[owner].items() if name in names.split()]
    if not fixes and not name.startswith("_"):
        near = difflib.get_close_matches(name, [x for x in present if x[0] != "_"], 1, 0.8)
        fixes = [f"Did you mean {x!r}?" for x in near] or [
            "The page 'Coming from PyMC' lists the differences."
        ]
    return AttributeError(" ".join([f"{owner} has no attribute {name!r}.", *fixes]))


def explainer(namespace: Mapping[str, Any]) -> Callable[[str], Any]:
    """Return the `__getattr__` of the module with these globals."""

    def explain(name: str) -> Any:
        raise missing(namespace["__name__"], name, namespace)

    return explain


def reject_options(function: str, options: Mapping[str, Any]) -> None:
    """Raise if a function was given options that it does not have."""
    for name, value in options.items():
        if value is not None or name not in _OPTIONS:
            fix = _OPTIONS.get(name, f"See help(pm.{function}) for its options.")
            raise TypeError(f"{function} has no option `{name}`. {fix}")
