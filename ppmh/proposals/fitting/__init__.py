"""A distribution that is close to the posterior, fitted during warm-up without gradients."""

from ppmh.proposals.fitting.approximation import Approximation

__all__ = ["Approximation"]
