"""Distributions: parameters, support, log-density and draw, by family."""

from ppmh.distributions import transforms
from ppmh.distributions.base import Distribution
from ppmh.distributions.normal import Normal

__all__ = ["Distribution", "Normal", "transforms"]
