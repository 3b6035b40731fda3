"""Families of whole numbers."""

from typing import Any

import numpy as np

from ppmh import math as m
from ppmh.distributions.base import Distribution
from ppmh.distributions.formulas import (
    cheap_log,
    log_chance,
    log_choose,
    log_complement_power,
    log_power,
)
from ppmh.distributions.supports import (
    COUNTS,
    EXTENDED,
    INTEGERS,
    NONNEGATIVE,
    POSITIVE,
    REAL,
    UNIT,
    Integers,
    WithAtoms,
)
from ppmh.distributions.tails import log_betainc, log_gammainc, log_gammaincc
from ppmh.graph import FLOAT, INT, Node, Shape, as_node, inputs_of
from ppmh.graph.composite import log_rising


class Discrete(Distribution):
    """A family of whole numbers."""

    dtype: np.dtype = INT


def _whole(x: Any) -> Node:
    return m.cast(m.rint(x), INT)


class _Trials(Discrete):
    parameters = {"n": COUNTS, "logit_p": EXTENDED, "p": UNIT}
    p: Node
    logit_p: Node

    def set_chance(self, p: Any, logit_p: Any) -> None:
        if self.set_one_of("p", "logit_p", p=p, logit_p=logit_p) == "logit_p":
            self.p = m.sigmoid(self.logit_p)

    def log_odds(self) -> Node | None:
        """Return the log-odds, if the chance was written through them."""
        if "logit_p" in vars(self):
            eta = as_node(self.logit_p)
            return m.clip(eta, -1e200, 1e200) if eta.is_constant else eta  # 0 * inf is NaN
        p = as_node(self.p)
        return p.inputs[0] if p.op is m.sigmoid else None


class Bernoulli(_Trials):
    """One trial.

    Density: p at x = 1, and 1 - p at x = 0.
    Support: x = 0 or 1.

    Args:
        p: The probability of success, in [0, 1].
        logit_p: Its log-odds, in place of `p`.
    """

    support = Integers(0, 1)

    def configure(self, p: Any = None, logit_p: Any = None) -> None:
        self.set_chance(p, logit_p)

    def density(self, x: Node) -> Node:
        eta, shared = self.log_odds(), self.p.size < x.size
        if eta is not None and not shared:
            return -m.softplus((1.0 - 2.0 * x) * eta)
        if eta is not None:  # a shared chance needs its two logarithms only once
            return m.where(x == 1, -m.softplus(-eta), -m.softplus(eta))
        if shared:
            return m.where(x == 1, log_chance(self.p), log_chance(1 - self.p))
        return m.log(m.where(x == 1, self.p, 1 - self.p))

    def log_below(self, x: Node) -> Node:
        return m.log1p(-self.p) if (eta := self.log_odds()) is None else -m.softplus(eta)

    def log_above(self, x: Node) -> Node:
        return m.log(self.p) if (eta := self.log_odds()) is None else -m.softplus(-eta)

    def random(self, rng: Any, size: Shape) -> Any:
        return rng.random(size) < self.p

    def typical(self) -> Node:
        return m.cast(self.p >= 0.5, INT)


class Binomial(_Trials):
    """The successes in independent trials.

    Density: C(n, x) p^x (1 - p)^(n - x).
    Support: x = 0, 1, ..., n.

    Args:
        n: The number of trials.
        p: The probability of success, in [0, 1].
        logit_p: Its log-odds, in place of `p`.
    """

    n: Node

    def configure(self, n: Any, p: Any = None, logit_p: Any = None) -> None:
        self.set_parameters(n=n)
        self.set_chance(p, logit_p)

    @property
    def support(self) -> Integers:
        return Integers(0, self.n)

    def density(self, x: Node) -> Node:
        if (eta := self.log_odds()) is not None:
            return x * eta - self.n * m.softplus(eta) + log_choose(self.n, x)
        kernel = log_power(self.p, x) + log_complement_power(self.p, self.n - x)
        return kernel + log_choose(self.n, x)

    def log_below(self, x: Node) -> Node:
        return log_betainc(self.n - x, x + 1, 1 - self.p)

    def log_above(self, x: Node) -> Node:
        return log_betainc(x + 1, self.n - x, self.p)

    def random(self, rng: Any, size: Shape) -> Any:
        return rng.binomial(self.n.astype(INT), self.p, size)

    def typical(self) -> Node:
        return _whole(self.n * self.p)


class _Summed(Discrete):
    """A family on 0 to `n` whose tails have no closed form."""

    n: Node

    def _log_mass(self, x: Node, below: bool) -> Node:
        if inputs_of([n := as_node(self.n)]):
            raise NotImplementedError(f"The logcdf of {type(self).__name__} needs a known `n`.")
        counts = as_node(np.arange(int(n.eval().max()) + 1))
        masses = self.rearrange(lambda value, _: as_node(value)[..., None]).masked_density(counts)
        chosen = (counts <= x[..., None]) == below
        return m.logsumexp(m.where(chosen, masses, -np.inf), -1)

    def log_below(self, x: Node) -> Node:
        return self._log_mass(x, True)

    def log_above(self, x: Node) -> Node:
        return self._log_mass(x, False)


class BetaBinomial(_Summed):
    """A Binomial whose probability is drawn from a Beta.

    Density: C(n, x) B(x + alpha, n - x + beta) / B(alpha, beta).
    Support: x = 0, 1, ..., n.

    Args:
        alpha: The Beta's first shape, positive.
        beta: Its second shape, positive.
        n: The number of trials.
    """

    parameters = {"alpha": POSITIVE, "beta": POSITIVE, "n": COUNTS}
    support: Any = Binomial.support
    alpha: Node
    beta: Node

    def configure(self, alpha: Any, beta: Any, n: Any) -> None:
        self.set_parameters(alpha=alpha, beta=beta, n=n)

    def density(self, x: Node) -> Node:
        kernel = log_rising(self.alpha, x) + log_rising(self.beta, self.n - x)
        return kernel + log_choose(self.n, x) - log_rising(self.alpha + self.beta, self.n)

    def random(self, rng: Any, size: Shape) -> Any:
        return rng.binomial(self.n.astype(INT), rng.beta(self.alpha, self.beta, size))

    def typical(self) -> Node:
        return _whole(self.n * self.alpha / (self.alpha + self.beta))


class HyperGeometric(_Summed):
    """The marked items in a sample taken without replacement.

    Density: C(k, x) C(N - k, n - x) / C(N, n).
    Support: Whole numbers from max(0, n + k - N) to min(k, n).

    Args:
        N: The number of items.
        k: How many of them are marked.
        n: How many are taken.
    """

    parameters = {"N": COUNTS, "k": COUNTS, "n": COUNTS}
    N: Node
    k: Node

    def configure(self, N: Any, k: Any, n: Any) -> None:
        self.set_parameters(N=N, k=k, n=n)

    @property
    def support(self) -> Integers:
        return Integers(m.maximum(0, self.n + self.k - self.N), m.minimum(self.k, self.n))

    def conditions(self) -> dict[str, Node]:
        return {"k <= N": self.k <= self.N, "n <= N": self.n <= self.N}

    def density(self, x: Node) -> Node:
        ways = log_choose(self.k, x) + log_choose(self.N - self.k, self.n - x)
        return ways - log_choose(self.N, self.n)

    def random(self, rng: Any, size: Shape) -> Any:
        counts = (self.k, self.N - self.k, self.n)
        return rng.hypergeometric(*(count.astype(INT) for count in counts), size)

    def typical(self) -> Node:
        return _whole(self.n * self.k / m.maximum(self.N, 1))


def _poisson_draw(rng: Any, mu: Any, size: Shape) -> Any:
    # NumPy refuses larger means, which vague priors give; int64 could not hold the draws.
    return rng.poisson(np.minimum(mu, 9e18), size)


class Poisson(Discrete):
    """The Poisson distribution.

    Density: mu^x exp(-mu) / x!.
    Support: x = 0, 1, 2, ...

    Args:
        mu: The mean, at least 0.
    """

    parameters = {"mu": NONNEGATIVE}
    support = COUNTS
    mu: Node

    def configure(self, mu: Any) -> None:
        self.set_parameters(mu=mu)

    def density(self, x: Node) -> Node:
        return log_power(self.mu, x) - self.mu - m.gammaln(x + 1)

    def log_below(self, x: Node) -> Node:
        return m.where(x == 0, -self.mu, log_gammaincc(x + 1, self.mu))

    def log_above(self, x: Node) -> Node:
        return log_gammainc(x + 1, self.mu)

    def random(self, rng: Any, size: Shape) -> Any:
        return _poisson_draw(rng, self.mu, size)

    def typical(self) -> Node:
        return _whole(self.mu)


class NegativeBinomial(Discrete):
    """Counts that vary more than a Poisson's: the failures before n successes.

    Density: Γ(x + alpha) p^alpha (1 - p)^x / (Γ(alpha) x!), where p = alpha / (mu + alpha).
    Support: x = 0, 1, 2, ...

    Args:
        mu: The mean of the negative binomial, at least 0.
        alpha: Its shape, positive: the variance is mu + mu² / alpha.
        p: The probability of success alpha / (mu + alpha), in place of `mu`.
        n: The number of successes, which is another name for `alpha`.
    """

    parameters = {"p": UNIT, "n": POSITIVE, "mu": NONNEGATIVE, "alpha": POSITIVE}
    support = COUNTS
    mu: Node
    alpha: Node
    p: Node
    n: Node

    def configure(self, mu: Any = None, alpha: Any = None, p: Any = None, n: Any = None) -> None:
        self.set_one_of("mu alpha", "p n", "mu n", "p alpha", mu=mu, alpha=alpha, p=p, n=n)
        if alpha is None:
            self.alpha = self.n
        if mu is None:
            self.mu = self.alpha * (1 - self.p) / self.p

    def density(self, x: Node) -> Node:
        if "p" in vars(self):
            ways = log_rising(self.alpha, x) - m.gammaln(x + 1)
            return self.alpha * m.log(self.p) + log_complement_power(self.p, x) + ways
        rising = log_rising(self.alpha, x) - x * cheap_log(self.alpha)
        spread = (x + self.alpha) * m.log1p(self.mu * (1 / self.alpha))
        return log_power(self.mu, x) - spread + rising - m.gammaln(x + 1)

    def log_below(self, x: Node) -> Node:
        return log_betainc(self.alpha, x + 1, self.alpha / (self.alpha + self.mu))

    def log_above(self, x: Node) -> Node:
        return log_betainc(x + 1, self.alpha, self.mu / (self.alpha + self.mu))

    def random(self, rng: Any, size: Shape) -> Any:
        rate = rng.standard_gamma(self.alpha, size) * (self.mu / self.alpha)
        return _poisson_draw(rng, rate, size)

    def typical(self) -> Node:
        return _whole(self.mu)


class Geometric(Discrete):
    """The number of trials up to and including the first success.

    Density: p (1 - p)^(x - 1).
    Support: x = 1, 2, 3, ...

    Args:
        p: The probability of success, in (0, 1].
    """

    parameters = {"p": UNIT}
    support = Integers(1)
    p: Node

    def configure(self, p: Any) -> None:
        self.set_parameters(p=p)

    def conditions(self) -> dict[str, Node]:
        return {"p > 0": POSITIVE.contains(self.p) | (m.log(self.p) > -np.inf)}

    def density(self, x: Node) -> Node:
        return m.log(self.p) + log_complement_power(self.p, x - 1)

    def log_above(self, x: Node) -> Node:
        return x * m.log1p(-self.p)

    def quantile(self, log_p: Node, log_q: Node) -> Node:
        return m.maximum(m.ceil(log_q / m.log1p(-self.p)), 1)

    def random(self, rng: Any, size: Shape) -> Any:
        return 1 + np.floor(np.minimum(rng.standard_exponential(size) / -np.log1p(-self.p), 9e18))

    def typical(self) -> Node:
        return _whole(1 / self.p)


class DiscreteUniform(Discrete):
    """Equally likely whole numbers.

    Density: 1 / (upper - lower + 1).
    Support: x = lower, lower + 1, ..., upper.

    Args:
        lower: The least value.
        upper: The greatest value.
    """

    parameters = {"lower": INTEGERS, "upper": INTEGERS}
    lower: Node
    upper: Node

    def configure(self, lower: Any, upper: Any) -> None:
        self.set_parameters(lower=lower, upper=upper)

    @property
    def support(self) -> Integers:
        return Integers(self.lower, self.upper)

    def conditions(self) -> dict[str, Node]:
        return {"lower <= upper": self.lower <= self.upper}

    def density(self, x: Node) -> Node:
        return -m.log(self.upper - self.lower + 1)

    def log_below(self, x: Node) -> Node:
        return m.log(x - self.lower + 1) + self.density(x)

    def log_above(self, x: Node) -> Node:
        return m.log(self.upper - x) + self.density(x)

    def random(self, rng: Any, size: Shape) -> Any:
        return rng.integers(self.lower.astype(INT), self.upper.astype(INT) + 1, size)

    def typical(self) -> Node:
        return m.cast((self.lower + self.upper) // 2, INT)


class DiracDelta(Discrete):
    """A constant.

    Density: 1.
    Support: x = c.

    Args:
        c: A whole number; any number as the `init_dist` of a series.
    """

    parameters = {"c": INTEGERS}
    c: Node

    def configure(self, c: Any) -> None:
        self.set_parameters(c=c)

    @property
    def support(self) -> Any:
        return (WithAtoms if self.dtype == FLOAT else Integers)(self.c, self.c)

    def density(self, x: Node) -> Node:
        return as_node(0.0)

    log_below = density

    def random(self, rng: Any, size: Shape) -> Any:
        return np.broadcast_to(self.c, size)

    def typical(self) -> Node:
        return m.cast(self.c, self.dtype)


class RealDelta(DiracDelta):
    """Always `c`, as a part of a continuous family."""

    parameters = {"c": REAL}
    dtype, has_atoms = FLOAT, True
