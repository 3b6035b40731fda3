"""PyMC's random variables as ppmh's distributions, by the name of their operation's class.

An operation's parameters are not always the user's: Gamma carries a scale, for one.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ppmh import distributions as d
from ppmh import math as m
from ppmh.distributions import Distribution
from ppmh.distributions.hurdles import Hurdle
from ppmh.graph import Node, Shape
from ppmh.pymc.expressions import Expressions, Untranslatable, is_random, positional
from ppmh.pymc.operations import without_padding

# The family, and its names for the operation's parameters. "_" marks one that PyMC fixes.
_SCALARS: dict[str, tuple[type[Distribution], str]] = {
    "NormalRV": (d.Normal, "mu sigma"),
    "HalfNormalRV": (d.HalfNormal, "_ sigma"),
    "SkewNormalRV": (d.SkewNormal, "mu sigma alpha"),
    "LogNormalRV": (d.LogNormal, "mu sigma"),
    "LogitNormal": (d.LogitNormal, "mu sigma"),
    "LogitNormalRV": (d.LogitNormal, "mu sigma"),
    "TruncatedNormalRV": (d.TruncatedNormal, "mu sigma lower upper"),
    "StudentTRV": (d.StudentT, "nu mu sigma"),
    "HalfStudentTRV": (d.HalfStudentT, "nu sigma"),
    "CauchyRV": (d.Cauchy, "alpha beta"),
    "HalfCauchyRV": (d.HalfCauchy, "beta"),
    "LaplaceRV": (d.Laplace, "mu b"),
    "LogisticRV": (d.Logistic, "mu s"),
    "GumbelRV": (d.Gumbel, "mu beta"),
    "UniformRV": (d.Uniform, "lower upper"),
    "TriangularRV": (d.Triangular, "lower c upper"),
    "BetaRV": (d.Beta, "alpha beta"),
    "GammaRV": (d.Gamma, "alpha 1/beta"),
    "InvGammaRV": (d.InverseGamma, "alpha beta"),
    "ExponentialRV": (d.Exponential, "1/lam"),
    "WeibullBetaRV": (d.Weibull, "alpha beta"),
    "ParetoRV": (d.Pareto, "alpha m"),
    "WaldRV": (d.Wald, "mu lam alpha"),
    "VonMisesRV": (d.VonMises, "mu kappa"),
    "FlatRV": (d.Flat, ""),
    "HalfFlatRV": (d.HalfFlat, ""),
    "BernoulliRV": (d.Bernoulli, "p"),
    "BinomialRV": (d.Binomial, "n p"),
    "BetaBinomialRV": (d.BetaBinomial, "n alpha beta"),
    "DiscreteUniformRV": (d.DiscreteUniform, "lower upper"),
    "PoissonRV": (d.Poisson, "mu"),
    "GeometricRV": (d.Geometric, "p"),
    "DiracDeltaRV": (d.DiracDelta, "c"),
}


def _made_by(variable: Any, *kinds: str) -> Any:
    """Return the inputs of a variable that one of these operations made, views aside."""
    while (apply := variable.owner) is not None:
        op = getattr(apply.op, "scalar_op", getattr(apply.op, "core_op", apply.op))
        if type(op).__name__ in kinds:
            return apply.inputs
        if type(op).__name__ != "ViewOp" and not getattr(op, "is_left_expand_dims", False):
            break
        variable = apply.inputs[0]
    return None


def _is_marked(factor: Any) -> bool:
    """PyMC marks a Cholesky factor with a tag, or from 6.5.2 with an operation."""
    is_tagged = getattr(factor.tag, "lower_triangular", False)
    return bool(is_tagged or _made_by(factor, "SpecifyAssumptions"))


class Families:
    """Reads the distribution of a random variable, with its parents as expressions."""

    def __init__(self, expressions: Expressions) -> None:
        self.expressions = expressions

    def __call__(self, variable: Any, shape: Shape | None = None) -> Distribution:
        """Without `shape`, the result has the least shape that its parameters allow."""
        if not is_random(variable := positional(variable)):
            raise Untranslatable(f"{variable} as a distribution")
        apply, kind = variable.owner, type(variable.owner.op).__name__
        dist = self.truncated(apply) if kind == "TruncatedRV" else self.read(apply)
        if shape is not None:
            dist = dist.with_shape(shape)
            dist.written_shape = shape
        return dist

    def read(self, apply: Any) -> Distribution:
        op, kind = apply.op, type(apply.op).__name__
        if kind not in _SCALARS and kind not in _OTHERS:
            raise Untranslatable(kind)
        parameters = op.dist_params(apply)
        if kind in _OTHERS:
            return _OTHERS[kind](self, op, *parameters)
        family, names = _SCALARS[kind]
        given = {}
        for name, parameter in zip(names.split(), parameters, strict=True):
            if name.startswith("1/"):
                rate = _made_by(parameter, "Reciprocal")
                given[name[2:]] = self.node(rate[0]) if rate else 1 / self.node(parameter)
            elif name == "sigma" and family in (d.Normal, d.LogNormal):
                given |= self.spread(parameter)
            elif name != "_":
                given[name] = self.node(parameter)
        return family.dist(**given)

    def node(self, variable: Any, event_ndim: int = 0) -> Node:
        return without_padding(self.expressions[variable], event_ndim)

    def spread(self, sigma: Any) -> dict[str, Node]:
        """PyMC writes a precision as `abs(tau) ** -0.5 * sign(tau)`."""
        factors = _made_by(sigma, "Mul") or []
        if len(factors) == 2 and (signed := _made_by(factors[1], "Sign")):
            power = _made_by(factors[0], "Pow")
            size = power and _made_by(power[0], "Abs")
            if size and size[0] is signed[0] and self.node(power[1]) is m.as_node(-0.5):
                return {"tau": self.node(signed[0])}
        return {"sigma": self.node(sigma)}

    def matrix(self, cov: Any, name: str) -> dict[str, Node]:
        """PyMC turns a Cholesky factor or a precision into a covariance; this turns it back."""
        if (inverse := _made_by(cov, "MatrixInverse")) is not None:
            return {"tau": self.node(inverse[0], 2)}
        product = _made_by(cov, "Dot")
        if product and _is_marked(product[0]):
            other = product[1].owner
            if other and other.inputs[0] is product[0] and self._is_lower(product[0]):
                return {"chol": self.node(product[0], 2)}
        return {name: self.node(cov, 2)}

    def _is_lower(self, factor: Any) -> bool:
        value = self.expressions[factor].eval(self.expressions.trial)
        return not np.triu(value, 1).any() and (value.diagonal(0, -2, -1) > 0).all()

    def truncated(self, apply: Any) -> Distribution:
        *inputs, lower, upper = apply.inputs
        whole = self.read(apply.op.base_rv_op.make_node(*inputs))
        return d.Truncated.dist(whole, self.node(lower), self.node(upper))

    def negative_binomial(self, op: Any, n: Any, p: Any) -> Distribution:
        """The mean is recovered where it was given, since `p` rounds to 1 for a small one."""
        alpha, mean = self.node(n), None
        if (logit := _made_by(p, "Sigmoid")) and (logs := _made_by(logit[0], "Sub")):
            first, second = (_made_by(each, "Log") for each in logs)
            mean = second[0] if first and second and self.node(first[0]) is alpha else None
        elif (ratio := _made_by(p, "TrueDiv")) and (total := _made_by(ratio[1], "Add")):
            fits = len(total) == 2 and self.node(ratio[0]) is alpha is self.node(total[1])
            mean = total[0] if fits else None
        if mean is None:
            return d.NegativeBinomial.dist(p=self.node(p), n=alpha)
        return d.NegativeBinomial.dist(self.node(mean), alpha)

    def categorical(self, op: Any, p: Any) -> Distribution:
        if logits := _made_by(p, "Softmax"):
            return d.Categorical.dist(logit_p=self.node(logits[0], 1))
        if ordinal := self._ordered_logistic(p):
            return ordinal
        return d.Categorical.dist(self.node(p, 1))

    def _ordered_logistic(self, p: Any) -> Distribution | None:
        """PyMC's chances are the differences of (0, sigmoid(cutpoints - eta[..., None]), 1)."""
        found: Any = [p]
        for kind, which in [("Sub", 0), ("Subtensor", 0), ("Join", 0), ("Sigmoid", -2), ("Sub", 0)]:
            if len(found) < -which or not (found := _made_by(found[which], kind)):
                return None
        cutpoints, eta = self.node(found[0], 1), self.expressions[found[1]]
        if eta.shape[-1:] != (1,) or cutpoints.shape[-1] + 1 != self.expressions[p].shape[-1]:
            return None
        return d.OrderedLogistic.dist(without_padding(eta[..., 0]), cutpoints)

    def mixture(self, op: Any, w: Any, *parts: Any) -> Distribution:
        weights, dists = self.node(w, 1), [self(part) for part in parts]
        if len(dists) == 1:
            batch = (*dists[0].batch_shape[:-1], weights.shape[-1])
            dists = [dists[0].with_shape(batch + dists[0].event_shape)]
        return d.Mixture.dist(weights, dists)

    def hurdle(self, op: Any, w: Any, _: Any, positive: Any) -> Distribution:
        psi, part = self.node(w, 1)[..., 1], self(positive)
        return Hurdle.dist(psi, part.whole if isinstance(part, d.Truncated) else part)

    def mv_normal(self, op: Any, mu: Any, cov: Any) -> Distribution:
        return d.MvNormal.dist(self.node(mu, 1), **self.matrix(cov, "cov"))

    def mv_student(self, op: Any, nu: Any, mu: Any, scale: Any) -> Distribution:
        return d.MvStudentT.dist(self.node(nu), mu=self.node(mu, 1), **self.matrix(scale, "scale"))

    def hypergeometric(self, op: Any, good: Any, bad: Any, n: Any) -> Distribution:
        marked = self.node(good)
        return d.HyperGeometric.dist(marked + self.node(bad), marked, self.node(n))

    def zero_sum(self, op: Any, sigma: Any, lengths: Any) -> Distribution:
        shape = tuple(map(int, self.expressions[lengths]))
        return d.ZeroSumNormal.dist(self.node(sigma), len(shape), shape)

    def lkj(self, op: Any, n: Any, eta: Any, sd: Any) -> Distribution:
        return d.LKJCholeskyCov.dist(self.node(eta), int(self.node(n)), self(sd))

    def random_walk(self, op: Any, first: Any, moves: Any, steps: Any) -> Distribution:
        def without_time(value: Node, own_axes: int) -> Node:
            """PyMC's steps have time as their first axis."""
            if value.ndim - own_axes < moves.ndim - moves.owner.op.ndim_supp:
                return value
            raise Untranslatable("a random walk whose steps differ over time")

        innovation = self(moves).rearrange(without_time)
        return d.RandomWalk.dist(self(first), innovation, int(self.node(steps)))

    def autoregression(self, op: Any, rho: Any, sigma: Any, first: Any, steps: Any) -> Distribution:
        return d.AR.dist(
            self.node(rho, 1),
            self.node(sigma),
            init_dist=self(first),
            steps=int(self.node(steps)),
            constant=op.constant_term,
        )


def _counts_over_classes(family: type[Distribution]) -> Callable[..., Distribution]:
    return lambda self, op, n, chances: family.dist(self.node(n), self.node(chances, 1))


_OTHERS: dict[str, Callable[..., Distribution]] = {
    "NegBinomialRV": Families.negative_binomial,
    "HyperGeometricRV": Families.hypergeometric,
    "CategoricalRV": Families.categorical,
    "MixtureRV": Families.mixture,
    "MarginalMixtureRV": Families.mixture,
    "_HurdleRV": Families.hurdle,
    "MvNormalRV": Families.mv_normal,
    "MvStudentTRV": Families.mv_student,
    "DirichletRV": lambda self, op, a: d.Dirichlet.dist(self.node(a, 1)),
    "MultinomialRV": _counts_over_classes(d.Multinomial),
    "DirichletMultinomialRV": _counts_over_classes(d.DirichletMultinomial),
    "ZeroSumNormalRV": Families.zero_sum,
    "_LKJCholeskyCovRV": Families.lkj,
    "RandomWalkRV": Families.random_walk,
    "AutoRegressiveRV": Families.autoregression,
    "CensoredRV": lambda self, op, whole, lower, upper: d.Censored.dist(
        self(whole), self.node(lower), self.node(upper)
    ),
}
