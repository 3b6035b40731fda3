"""Named variables and data, and the target that their terms sum to."""

from ppmh.model.black_box import BlackBox
from ppmh.model.densities import icdf, logccdf, logcdf, logp
from ppmh.model.functions import Data, Deterministic, Potential, model_to_graphviz, set_data
from ppmh.model.imputation import ImputationWarning
from ppmh.model.model import Model, modelcontext

__all__ = [
    "BlackBox",
    "Data",
    "Deterministic",
    "ImputationWarning",
    "Model",
    "Potential",
    "icdf",
    "logccdf",
    "logcdf",
    "logp",
    "model_to_graphviz",
    "modelcontext",
    "set_data",
]
