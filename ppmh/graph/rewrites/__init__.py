"""Rewrites that reduce data once, so that every later evaluation does less work."""

from ppmh.graph.rewrites.sums import reduced_sum
from ppmh.graph.traverse import cost

__all__ = ["cost", "reduced_sum"]
