"""Draws and densities for every row of a prior or a posterior, all rows at once."""

from ppmh.prediction.known import ImplicitFreezeWarning
from ppmh.prediction.likelihood import compute_log_likelihood
from ppmh.prediction.predictive import (
    compute_deterministics,
    draw,
    sample_posterior_predictive,
    sample_prior_predictive,
)

__all__ = [
    "ImplicitFreezeWarning",
    "compute_deterministics",
    "compute_log_likelihood",
    "draw",
    "sample_posterior_predictive",
    "sample_prior_predictive",
]
