"""`sample` and `evidence` for any model: ppmh's own, or PyMC's through the plugin."""

import functools
import importlib
import sys
from collections.abc import Callable
from typing import Any

from ppmh import marginal_likelihood, sampling
from ppmh.distributions.base import OPEN_MODEL


def _pymc_model(model: Any) -> Any:
    """Return the PyMC model that is given or open. If PyMC is not imported, there is none."""
    pymc = sys.modules.get("pymc")
    if pymc is None:
        return None
    if model is None and OPEN_MODEL.get() is None:
        return pymc.Model.get_context(error_if_none=False)
    return model if isinstance(model, pymc.Model) else None


@functools.wraps(sampling.sample)
def sample(*args: Any, **options: Any) -> Any:
    if (source := _pymc_model(options.get("model"))) is not None:
        from ppmh.pymc.options import native_options

        options = native_options(source, options)
    return sampling.sample(*args, **options)


@functools.wraps(marginal_likelihood.evidence)
def evidence(result: Any, model: Any = None, *args: Any, **options: Any) -> Any:
    if (source := _pymc_model(model)) is not None:
        from ppmh.pymc.translation import translated

        model = translated(source, quiet=True).model
    return marginal_likelihood.evidence(result, model, *args, **options)


def with_plugin(missing: Callable[[str], Any]) -> Callable[[str], Any]:
    """Return a `__getattr__` for ppmh that imports the plugin, and so PyMC, on first use."""
    return lambda name: importlib.import_module("ppmh.pymc") if name == "pymc" else missing(name)
