"""`find_MAP`: the posterior's mode."""

from collections.abc import Mapping
from contextlib import closing
from typing import Any

import numpy as np

from ppmh import advice
from ppmh import math as m
from ppmh._errors import warn
from ppmh._progress import Progress
from ppmh.compiler import Function
from ppmh.graph import FLOAT, INT, Array, Node, as_node, evaluate, gradient, placeholder, substitute
from ppmh.graph.control import KEY, LIVE
from ppmh.model import Model, modelcontext
from ppmh.model.index_guards import in_range, stray_index
from ppmh.model.inspection import has_gradient
from ppmh.model.joint import Role
from ppmh.model.points import inputs_at, plain_joint
from ppmh.results.inference_data import data_groups, dataset, inference_data
from ppmh.target.build import build_target

_WITHOUT_GRADIENT = ("nelder-mead", "powell", "cobyla", "cobyqa")
_OPTIONS = ("tol", "options", "callback")


def find_MAP(
    method: Any = None,
    *,
    vars: Any = None,
    use_grad: bool | None = None,
    initvals: Mapping[Any, Any] | None = None,
    random_seed: Any = None,
    progressbar: bool = True,
    maxeval: int = 5000,
    return_raw: bool = False,
    return_inferencedata: bool = False,
    model: Model | None = None,
    **options: Any,
) -> Any:
    """Return a local maximum of the posterior density, as a dict of variables and deterministics.

    Args:
        method: One of `scipy.optimize.minimize`'s; L-BFGS-B, or Powell if there is no gradient.
        vars: The continuous variables to change; by default all. The rest stay at their start.
        use_grad: Whether to use the gradient; by default, if there is one.
        initvals: Starting values by name; by default `model.initial_point()`.
        random_seed: Fixes the noise of black boxes, which is the same at every evaluation.
        progressbar: Whether a run that takes a while shows its progress.
        maxeval: The most evaluations of the density.
        return_raw: Whether to return SciPy's result as well.
        return_inferencedata: Whether to return a posterior of one draw in place of the dict.
        model: The model; the open one by default.
        **options: `tol`, `options`, `callback` and `maxiter`, for SciPy. PyMC 5's `start` and
            `seed` stand for `initvals` and `random_seed`.

    Examples:
        >>> import ppmh as pm
        >>> with pm.Model():
        ...     mu = pm.Normal("mu", 0, 1)
        ...     y = pm.Normal("y", mu, 1, observed=10)
        ...     print(pm.find_MAP()["mu"].round(3))
        5.0
    """
    from scipy import optimize

    if isinstance(method, Mapping):  # PyMC 5 takes the start first
        method, initvals = None, method
    initvals, random_seed = options.pop("start", initvals), options.pop("seed", random_seed)
    if options.get("jitter") is False:
        del options["jitter"]
    if "maxiter" in options:
        options["options"] = {"maxiter": options.pop("maxiter"), **options.get("options", {})}
    advice.reject_options("find_MAP", {k: v for k, v in options.items() if k not in _OPTIONS})
    options = {name: value for name, value in options.items() if name in _OPTIONS}
    model = modelcontext(model)
    is_smooth = has_gradient(plain_joint(model))
    if use_grad and not is_smooth:
        raise ValueError("A black box hides the gradient. Give it `grad=`, or drop `use_grad`.")
    use_grad = is_smooth and use_grad is not False and str(method).lower() not in _WITHOUT_GRADIENT
    objective = _Objective(model, _moving(model, vars), initvals, random_seed, use_grad)
    method = method or ("L-BFGS-B" if objective.has_gradient else "Powell")
    if method == "L-BFGS-B" and "tol" not in options:  # the default stops early on a ridge
        options["options"] = {"ftol": 1e-13, **options.get("options", {})}
    raw = None
    with closing(Progress(progressbar)) as bar:

        def counted(position: Array) -> Any:
            if objective.calls >= maxeval:
                raise _Exhausted
            bar.show("Optimising", objective.calls, maxeval)
            return objective(position)

        try:
            with np.errstate(invalid="ignore"):
                raw = optimize.minimize(
                    counted, objective.best, method=method, jac=objective.has_gradient, **options
                )
        except _Exhausted:
            warn(f"find_MAP stopped after {maxeval} evaluations. Raise `maxeval`.")
    if raw is not None and not raw.success and not objective.is_level():
        warn(
            f"find_MAP may not have reached a mode ({raw.message}). The density may have none, "
            "as in many hierarchical models; otherwise try other `initvals` or another `method`."
        )
    point = objective.point()
    if return_inferencedata:
        draw = {name: value[None, None] for name, value in point.items()}
        posterior = dataset(draw, dims=model.named_vars_to_dims, coords=model.coords)
        point = inference_data({"posterior": posterior} | data_groups(model))
    return (point, raw) if return_raw else point


class _Exhausted(Exception):
    pass


def _moving(model: Model, vars: Any) -> list[Node]:
    real = [node for node in model.free_RVs if node.dtype == FLOAT]
    nodes = real if vars is None else model.nodes_named(vars)
    if not nodes or not set(nodes) <= set(real):
        raise ValueError(
            f"find_MAP changes only continuous free variables, which here are {real}. For "
            "discrete ones, use pm.sample."
        )
    return nodes


class _Objective:
    """Minus the log-density of the variables' own values, over their unconstrained coordinates."""

    def __init__(
        self, model: Model, moving: list[Node], start: Any, seed: Any, use_grad: bool
    ) -> None:
        plain, self.target = plain_joint(model), build_target(model, set(moving))
        values = inputs_at(plain, start)
        key = np.random.default_rng(seed).integers(2**63, dtype=INT)
        inputs: dict[Node, Any] = {LIVE: True, KEY: key}
        for node, unknown in self.target.unknowns.items():
            free = unknown.transform.forward(as_node(values[plain.unknowns[node].coordinate]))
            (inputs[unknown.coordinate],) = evaluate([free], inputs)
        coordinates = [self.target.unknowns[node].coordinate for node in moving]
        self.best = np.concatenate([inputs[x].ravel() for x in coordinates])

        self.position, end = placeholder("position", self.best.shape), 0
        self.bound = {node: as_node(value) for node, value in inputs.items()}
        for x in coordinates:
            self.bound[x] = m.reshape(self.position[end : (end := end + x.size)], x.shape)
        terms = (term.total for term in self.target.terms if term.role is not Role.JACOBIAN)
        outputs = substitute([-sum(terms, as_node(0.0))], self.bound)
        self.has_gradient = use_grad
        if self.has_gradient:
            outputs += gradient(outputs[0], [self.position])
        self.function = Function([self.position], outputs, width=1)
        self.calls, self.lowest = 0, np.inf
        self.slope: list[Array] = []
        if np.isfinite(self.best).all():
            self(self.best)
        if not np.isfinite(self.lowest):
            raise ValueError(
                "find_MAP needs a start with a finite log-density, strictly inside any bounds. "
                f"Give one as `initvals`. The terms there are {model.point_logps(start)}."
            )

    def __call__(self, position: Array) -> Any:
        self.calls += 1
        value, *slope = (result[0] for result in self.function(position[None]))
        if not (np.isfinite(value) and np.isfinite(slope).all()):
            # Line searches give up at an infinity, but back away from a large number.
            value, slope = self.lowest + 1e3 + abs(self.lowest), [np.zeros_like(position)]
        elif value < self.lowest:
            self.lowest, self.best, self.slope = value, position.copy(), slope
        return (value, *slope) if self.has_gradient else value

    def is_level(self) -> bool:
        """Return whether the gradient at the best point is as small as rounding allows."""
        return bool(self.slope) and np.abs(self.slope).max() < 1e-4 * (1 + abs(self.lowest)) ** 0.5

    def point(self) -> dict[str, Array]:
        """Return the variables and deterministics at the best position so far."""
        nodes = self.target.model.unobserved_RVs
        outputs = substitute(map(self.target.resolve, nodes), self.bound)
        for node, output in zip(nodes, outputs, strict=True):
            if not in_range(output).eval({self.position: self.best}):
                raise stray_index(str(node.name))
        values = evaluate(outputs, {self.position: self.best})
        return {str(node.name): np.array(x) for node, x in zip(nodes, values, strict=True)}
