"""Pictures of runs, on matplotlib. Each function takes `ax=` and returns axes."""

from ppmh.plots.densities import histogram, scatter
from ppmh.plots.paths import path
from ppmh.plots.runs import compare_proposals, overview, running_mean

__all__ = ["compare_proposals", "histogram", "overview", "path", "running_mean", "scatter"]
