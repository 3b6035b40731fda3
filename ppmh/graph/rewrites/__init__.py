"""Rewrites that reduce data once, so that every later evaluation does less work."""

from ppmh.graph.rewrites.cost import cost
from ppmh.graph.rewrites.sums import reduced_sum

__all__ = ["cost", "reduced_sum"]
