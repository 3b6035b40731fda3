"""Bayesian inference by compiled Metropolis-Hastings, with any proposal corrected for you."""

# ruff: noqa: F401, F403
from ppmh import advice, dispatch, distributions, markov, math, plots, proposals
from ppmh._errors import ConvergenceWarning
from ppmh.black_boxes.declare import BlackBox
from ppmh.distributions import *
from ppmh.engine.checkpoint import CheckpointError, CheckpointWarning, read_checkpoint
from ppmh.graph import scan
from ppmh.kernel.step import MetropolisHastings
from ppmh.marginal_likelihood import *
from ppmh.model import *
from ppmh.particles import particle_filter
from ppmh.prediction import *
from ppmh.proposal_check.report import check_proposal
from ppmh.results.export import to_csv
from ppmh.sampling import *

sample = dispatch.sample  # type: ignore[assignment]
evidence = dispatch.evidence  # type: ignore[assignment]

__version__ = "0.1.0"

__getattr__ = dispatch.with_plugin(advice.explainer(globals()))
