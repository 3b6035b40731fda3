"""Bayesian inference by compiled Metropolis-Hastings, with any proposal corrected for you."""

# ruff: noqa: F401, F403
from ppmh import advice, dispatch, distributions, markov, math, plots, proposals
from ppmh.distributions import *
from ppmh.export import to_csv
from ppmh.model import *
from ppmh.sampling import *
from ppmh.sampling.mode import find_MAP
from ppmh.sampling.prediction import *

sample = dispatch.sample  # type: ignore[assignment]

__version__ = "0.1.0"

__getattr__ = dispatch.with_plugin(advice.explainer(globals()))
