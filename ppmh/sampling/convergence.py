"""The checks at the end of a run."""

import warnings
from collections.abc import Mapping

import numpy as np

from ppmh.graph import Array


class ConvergenceWarning(UserWarning):
    """The draws may not represent the posterior."""


def check_convergence(draws: Mapping[str, Array]) -> None:
    """Warn if R-hat or the effective sample size is poor."""
    import arviz as az

    from ppmh.sampling.results import dataset

    data = dataset(draws)
    if data.sizes["draw"] < 4:
        return
    with warnings.catch_warnings(action="ignore"):
        rhat = (
            {name: float(x.max()) for name, x in az.rhat(data).items()}
            if data.sizes["chain"] > 1
            else {}
        )
        ess = {name: float(x.min()) for name, x in az.ess(data).items()}
    if poor := [name for name, value in rhat.items() if value > 1.01]:
        message = f"The chains disagree on {poor}: R-hat is up to {np.max([rhat[n] for n in poor]):.3f}. Run longer."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    if poor := [name for name, value in ess.items() if value < 400]:
        message = f"Few effective draws of {poor}: ESS is down to {min(ess[n] for n in poor):.0f}. Raise `draws`."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
