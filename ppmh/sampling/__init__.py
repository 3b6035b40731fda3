"""The accept rule, warm-up, the run loop and results."""

from ppmh.sampling.check_proposal import check_proposal
from ppmh.sampling.checkpoint import CheckpointError, CheckpointWarning, read_checkpoint
from ppmh.sampling.convergence import ConvergenceWarning
from ppmh.sampling.function import mh_sample
from ppmh.sampling.sample import sample
from ppmh.sampling.step import MetropolisHastings

__all__ = [
    "CheckpointError",
    "CheckpointWarning",
    "ConvergenceWarning",
    "MetropolisHastings",
    "check_proposal",
    "mh_sample",
    "read_checkpoint",
    "sample",
]
