"""A distribution that is close to the posterior, fitted during warm-up without gradients."""

from ppmh.proposals.fitting.approximation import Approximation
from ppmh.proposals.fitting.choice import Description, describe, kept, still_holds

__all__ = ["Approximation", "Description", "describe", "kept", "still_holds"]
