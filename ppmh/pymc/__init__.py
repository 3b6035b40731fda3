"""The plugin for PyMC, and the only importer of it. It needs the extra `ppmh[pymc]`."""

try:
    import pymc  # noqa: F401
except ModuleNotFoundError as error:
    error.add_note("ppmh.pymc needs PyMC. In ppmh's source folder, run: pip install '.[pymc]'")
    raise

from ppmh.pymc.step import MetropolisHastings
from ppmh.pymc.translation import FallbackWarning

__all__ = ["FallbackWarning", "MetropolisHastings"]
