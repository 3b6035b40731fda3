"""What the user declared: named variables and data, and their joint density."""

from ppmh.model.api import (
    Data,
    Deterministic,
    Potential,
    icdf,
    logccdf,
    logcdf,
    logp,
    model_to_graphviz,
    set_data,
)
from ppmh.model.imputation import ImputationWarning
from ppmh.model.model import Model, modelcontext

__all__ = [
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
