"""Bayesian inference by compiled Metropolis-Hastings, with any proposal corrected for you."""

# ruff: noqa: F401, F403
from ppmh import distributions, markov, math, plots, proposals
from ppmh.distributions import *
from ppmh.export import to_csv
from ppmh.model import *
from ppmh.sampling import *

__version__ = "0.1.0"
