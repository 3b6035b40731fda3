"""Distributions: parameters, support, log-density and draw, by family."""

from ppmh.distributions import transforms
from ppmh.distributions.base import Distribution
from ppmh.distributions.bounded import Beta, Triangular, Uniform, VonMises
from ppmh.distributions.categorical import Categorical, OrderedLogistic, OrderedProbit
from ppmh.distributions.counts import (
    Bernoulli,
    BetaBinomial,
    Binomial,
    DiracDelta,
    DiscreteUniform,
    Geometric,
    HyperGeometric,
    NegativeBinomial,
    Poisson,
)
from ppmh.distributions.custom import CustomDist, DensityDist
from ppmh.distributions.functions import draw, icdf, logccdf, logcdf, logp
from ppmh.distributions.hurdles import (
    HurdleGamma,
    HurdleLogNormal,
    HurdleNegativeBinomial,
    HurdlePoisson,
)
from ppmh.distributions.limited import Censored, Truncated, TruncatedNormal
from ppmh.distributions.markov_chain import DiscreteMarkovChain
from ppmh.distributions.mixtures import (
    Mixture,
    NormalMixture,
    ZeroInflatedBinomial,
    ZeroInflatedNegativeBinomial,
    ZeroInflatedPoisson,
)
from ppmh.distributions.multivariate import (
    Dirichlet,
    DirichletMultinomial,
    Multinomial,
    MvNormal,
    MvStudentT,
)
from ppmh.distributions.normal import HalfNormal, LogitNormal, LogNormal, Normal, SkewNormal
from ppmh.distributions.positive import (
    ChiSquared,
    Exponential,
    Gamma,
    InverseGamma,
    Pareto,
    Wald,
    Weibull,
)
from ppmh.distributions.real_line import (
    Cauchy,
    Flat,
    Gumbel,
    HalfCauchy,
    HalfFlat,
    HalfStudentT,
    Laplace,
    Logistic,
    StudentT,
)
from ppmh.distributions.series import AR, GaussianRandomWalk, MvGaussianRandomWalk, RandomWalk
from ppmh.distributions.structured import LKJCholeskyCov, LKJCorr, ZeroSumNormal
from ppmh.distributions.volatility import GARCH11, EulerMaruyama

__all__ = [
    "AR",
    "GARCH11",
    "Bernoulli",
    "Beta",
    "BetaBinomial",
    "Binomial",
    "Categorical",
    "Cauchy",
    "Censored",
    "ChiSquared",
    "CustomDist",
    "DensityDist",
    "DiracDelta",
    "Dirichlet",
    "DirichletMultinomial",
    "DiscreteMarkovChain",
    "DiscreteUniform",
    "Distribution",
    "EulerMaruyama",
    "Exponential",
    "Flat",
    "Gamma",
    "GaussianRandomWalk",
    "Geometric",
    "Gumbel",
    "HalfCauchy",
    "HalfFlat",
    "HalfNormal",
    "HalfStudentT",
    "HurdleGamma",
    "HurdleLogNormal",
    "HurdleNegativeBinomial",
    "HurdlePoisson",
    "HyperGeometric",
    "InverseGamma",
    "LKJCholeskyCov",
    "LKJCorr",
    "Laplace",
    "LogNormal",
    "Logistic",
    "LogitNormal",
    "Mixture",
    "Multinomial",
    "MvGaussianRandomWalk",
    "MvNormal",
    "MvStudentT",
    "NegativeBinomial",
    "Normal",
    "NormalMixture",
    "OrderedLogistic",
    "OrderedProbit",
    "Pareto",
    "Poisson",
    "RandomWalk",
    "SkewNormal",
    "StudentT",
    "Triangular",
    "Truncated",
    "TruncatedNormal",
    "Uniform",
    "VonMises",
    "Wald",
    "Weibull",
    "ZeroInflatedBinomial",
    "ZeroInflatedNegativeBinomial",
    "ZeroInflatedPoisson",
    "ZeroSumNormal",
    "draw",
    "icdf",
    "logccdf",
    "logcdf",
    "logp",
    "transforms",
]
