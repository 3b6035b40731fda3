"""The errors that callers tell apart, and how ppmh warns."""

import sys
import warnings


class ConvergenceWarning(UserWarning):
    """The draws may not represent the posterior."""


class StartError(ValueError):
    """No start with a finite log-density was found."""


class DiscreteVariableError(ValueError):
    """A proposal for continuous variables was given a discrete one."""


def warn(message: str, category: type[Warning] = ConvergenceWarning) -> None:
    """Warn at the user's own line, under the user's filters."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "ppmh":
        frame = frame.f_back
    module = frame.f_globals.get("__name__", "<string>")
    # The registry makes Python drop a repeat at the same line, but each doubtful run is news.
    is_news = issubclass(category, ConvergenceWarning)
    registry = None if is_news else frame.f_globals.setdefault("__warningregistry__", {})
    warnings.warn_explicit(
        message, category, frame.f_code.co_filename, frame.f_lineno, module, registry
    )
