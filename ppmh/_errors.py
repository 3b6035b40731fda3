"""How ppmh warns."""

import inspect
import warnings


class ConvergenceWarning(UserWarning):
    """The draws may not represent the posterior."""


def warn(message: str, category: type[Warning] = ConvergenceWarning) -> None:
    """Warn at the user's own line."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "ppmh":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
