"""The evidence of a model, by bridge sampling from its posterior draws."""

from ppmh.marginal_likelihood.comparison import compare_evidence
from ppmh.marginal_likelihood.estimate import Evidence, evidence

__all__ = ["Evidence", "compare_evidence", "evidence"]
