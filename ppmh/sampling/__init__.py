"""The entry points that sample or maximise a posterior, and their options."""

from ppmh.sampling.find_map import find_MAP
from ppmh.sampling.from_function import mh_sample
from ppmh.sampling.mcmc import sample

__all__ = ["find_MAP", "mh_sample", "sample"]
