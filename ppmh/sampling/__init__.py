"""The accept rule, warm-up, the run loop and results."""

from ppmh.sampling.convergence import ConvergenceWarning
from ppmh.sampling.function import mh_sample
from ppmh.sampling.sample import sample
from ppmh.sampling.step import MetropolisHastings

__all__ = ["ConvergenceWarning", "MetropolisHastings", "mh_sample", "sample"]
