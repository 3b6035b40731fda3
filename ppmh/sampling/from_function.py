"""`mh_sample`: sampling a log-density that is a plain function."""

import logging
import weakref
from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np

from ppmh._errors import DiscreteVariableError, StartError
from ppmh.black_boxes.declare import BlackBox
from ppmh.distributions import Distribution
from ppmh.distributions.supports import REAL, Integers, Support
from ppmh.graph import FLOAT, INT, Array, Node, as_array, as_node
from ppmh.kernel.step import MetropolisHastings
from ppmh.model import Model, Potential
from ppmh.proposals import RandomWalk
from ppmh.results.inference_data import group_of
from ppmh.sampling.mcmc import sample

_log = logging.getLogger("ppmh")
_WRITE_A_REAL = "`initial` holds integers, so x does too. For a real x, write 1.0 rather than 1."
_functions: dict[
    int, tuple[Any, Any]
] = {}  # `logp` and `grad`, by the id of a result that is alive


class Anything(Distribution):
    """A flat prior on all reals or all integers."""

    def configure(self, dtype: Any) -> None:
        self.dtype = dtype

    @property
    def support(self) -> Support:
        return REAL if self.dtype == FLOAT else Integers()

    def density(self, x: Node) -> Node:
        return as_node(0.0)

    def typical(self) -> Node:
        return as_node(0)


def mh_sample(
    logp: Callable[[Any], Any],
    initial: Any,
    draws: int = 1000,
    *,
    proposal: Any = None,
    vectorized: bool = False,
    grad: Callable[[Any], Any] | Literal["finite"] | None = None,
    rng: bool = False,
    dtype: Any = None,
    **options: Any,
) -> Any:
    """Draw from the density `exp(logp(x))`, which need not be normalised.

    Args:
        logp: Takes a value shaped like `initial` and returns a float, -inf outside the support.
        initial: Where every chain starts. Write 1.0 for a real x.
        draws: Draws kept per chain.
        proposal: Any form that `MetropolisHastings` takes.
        vectorized: Whether `logp` takes one row per chain and returns one value for each.
        grad: The gradient of `logp`, shaped like `initial`, or "finite" for a numerical one. The
            default proposal then uses it.
        rng: Whether `logp` is a noisy estimate that takes a NumPy generator as `rng=`.
        dtype: `int` or `float`, the type of x. By default it is that of `initial`, but a start of
            integers needs a `dtype` or a `proposal` to confirm it.
        **options: Those of `sample`. The result's variable is `x`. `initvals` may list a start
            for each chain.

    Examples:
        >>> result = pm.mh_sample(lambda x: -0.5 * (x - 3) ** 2, 0.0, random_seed=1)
        >>> round(float(result.posterior["x"].mean()))
        3
    """
    if not callable(logp):
        raise TypeError(f"`logp` is {logp!r:.60}. Pass a function: mh_sample(logp, initial).")
    if "step" in options or "model" in options:
        raise TypeError("mh_sample makes its own model and step. Pass `proposal=` instead.")
    start = _start(initial, dtype)
    if start.dtype == INT and grad is not None:
        raise ValueError(f"Integers have no gradient. {_WRITE_A_REAL}")
    if dtype is None and proposal is None and as_array(initial).dtype == INT:
        raise ValueError(f"{_WRITE_A_REAL} To sample integers, pass dtype=int or a `proposal`.")
    if start.dtype == INT and isinstance(proposal, RandomWalk) and proposal.increment is None:
        _log.warning("RandomWalk's normal steps are rounded. %s", _WRITE_A_REAL)
    if isinstance(starts := options.get("initvals"), list | tuple | np.ndarray):
        options["initvals"] = [
            x if x is None or isinstance(x, Mapping) else {"x": x} for x in starts
        ]
        options.setdefault("chains", len(starts))
    model = _model(logp, start, grad=grad, rng=rng, vectorized=vectorized)
    try:
        result = sample(
            draws, step=MetropolisHastings([model["x"]], proposal), model=model, **options
        )
    # The last sentence of these errors advises on a model, which this caller never wrote.
    except StartError as error:
        fault = str(error).rpartition(". ")[0].replace("the log-density of 'logp'", "`logp`")
        error.args = (f"{fault}. Choose `initial` or `initvals` where `logp` is finite.",)
        raise
    except DiscreteVariableError as error:
        error.args = (f"{str(error).rpartition('. ')[0]}. {_WRITE_A_REAL}",)
        raise
    result.posterior.attrs.update(logp_takes_rng=int(rng), logp_is_vectorized=int(vectorized))
    _functions[id(result)] = logp, grad
    weakref.finalize(result, _functions.pop, id(result))
    return result


def _model(logp: Callable[[Any], Any], start: Array, **options: Any) -> Model:
    with Model() as model:
        x = Anything("x", start.dtype, shape=start.shape, initval=start)
        Potential("logp", BlackBox(logp, x, **options))
    return model


def function_model(result: Any, logp: Any) -> Model | None:
    """Return the model of a result of `mh_sample`; None for another result, or if given a model.

    A result that was saved or cut no longer leads to its function, which must then be given.
    """
    posterior = group_of(result, "posterior")
    if posterior is None or "logp_takes_rng" not in posterior.attrs or isinstance(logp, Model):
        return None
    logp, grad = _functions.get(id(result), (None, None)) if logp is None else (logp, None)
    if not callable(logp):
        raise TypeError(
            "This result of mh_sample no longer knows its function. Pass that too: "
            "pm.evidence(result, logp)."
        )
    rng, vectorized = (bool(posterior.attrs[x]) for x in ("logp_takes_rng", "logp_is_vectorized"))
    start = _start(posterior["x"].isel(chain=0, draw=0).values, None)
    return _model(logp, start, grad=grad, rng=rng, vectorized=vectorized)


def _start(initial: Any, dtype: Any) -> Array:
    """Return `initial` as an array of reals or integers."""
    problem = f"`initial` is {initial!r:.80}. It must be a finite number or an array of them."
    try:
        start = as_array(initial)
    except (TypeError, ValueError):
        raise TypeError(problem) from None
    if not start.size or not np.isfinite(start).all():
        raise ValueError(problem)
    kind = start.dtype.kind if dtype is None else np.dtype(dtype).kind
    if kind not in "fiub" or (kind != "f" and (start != np.rint(start)).any()):
        raise ValueError(
            f"`dtype` is {dtype!r}. Give float, or int with whole numbers as `initial`."
        )
    return start.astype(FLOAT if kind == "f" else INT)
