"""The deterministics that ppmh adds by itself, where the run did not record them."""

from typing import Any

from ppmh._errors import warn
from ppmh.engine.memory_limit import is_too_large
from ppmh.engine.settings import Settings
from ppmh.model import Model
from ppmh.prediction import compute_deterministics


def with_automatic(groups: dict[str, Any], model: Model, settings: Settings) -> dict[str, Any]:
    """Return a run's groups with those that are small enough, and say which are left out."""
    if not settings.deferred:
        return groups
    drawn = [x for x in ("posterior", "warmup_posterior") if x in groups]
    drawn = [x for x in drawn if groups[x].sizes["draw"]]
    count = settings.chains * sum(groups[x].sizes["draw"] for x in drawn)
    names = [name for name in settings.deferred if not is_too_large(count * model[name].size)]
    for group in drawn if names else ():
        added = compute_deterministics(
            groups[group], var_names=names, model=model, progressbar=False
        )
        groups[group] = groups[group].assign(added.data_vars)
    for name in settings.deferred:
        if name not in names:
            warn(
                f"{name!r} is left out of the result, where it would take "
                f"{8e-6 * count * model[name].size:,.0f} MB. To get it, call "
                f"pm.compute_deterministics(result.posterior, var_names=[{name!r}], model=model), "
                "or name it in the `var_names` of pm.sample.",
                UserWarning,
            )
    return groups
