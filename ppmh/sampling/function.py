"""`mh_sample`: sampling a log-density that is a plain function."""

from collections.abc import Callable
from typing import Any

from ppmh.distributions import Distribution
from ppmh.distributions.supports import REAL, Integers, Support
from ppmh.graph import BOOL, FLOAT, INT, Node, as_array, as_node
from ppmh.model import BlackBox, Model, Potential
from ppmh.sampling.sample import sample
from ppmh.sampling.step import MetropolisHastings


class _Anything(Distribution):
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
    grad: Callable[[Any], Any] | None = None,
    rng: bool = False,
    **options: Any,
) -> Any:
    """Draw from the density `exp(logp(x))`, which need not be normalised.

    Args:
        logp: Takes a value shaped like `initial` and returns a float, -inf outside the support.
        initial: Where every chain starts. Integers stay integers, so write 1.0 for a real.
        draws: Draws kept per chain.
        proposal: Any form that `MetropolisHastings` takes.
        vectorized: Whether `logp` takes one row per chain and returns one value for each.
        grad: The gradient of `logp`, shaped like `initial`. The default proposal then uses it.
        rng: Whether `logp` is a noisy estimate that takes a NumPy generator as `rng=`.
        **options: Those of `sample`. The result's variable is `x`.
    """
    start = as_array(initial)
    with Model() as model:
        x = _Anything(
            "x", INT if start.dtype == BOOL else start.dtype, shape=start.shape, initval=start
        )
        Potential("logp", BlackBox(logp, x, grad=grad, rng=rng, vectorized=vectorized))
    return sample(draws, step=MetropolisHastings([x], proposal), model=model, **options)
