"""Named variables and data, and the target that their terms sum to."""

from ppmh.model.black_box import BlackBox
from ppmh.model.model import Data, Deterministic, Model, Potential, modelcontext

__all__ = ["BlackBox", "Data", "Deterministic", "Model", "Potential", "modelcontext"]
