"""Posterior probabilities of several models, from their evidence."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ppmh._errors import warn
from ppmh.marginal_likelihood.estimate import Evidence


def compare_evidence(
    evidences: Mapping[Any, Evidence], prior: Mapping[Any, float] | None = None
) -> Any:
    """Return a pandas table of models of the same data, with the most probable first.

    Its columns are `probability`, `log_evidence` and `log_bayes_factor`, which is against the
    first row. Each has its standard error beside it, as in `probability_error`.

    Args:
        evidences: What `evidence` returned for each model, by the model's name.
        prior: Each model's prior probability, or any multiple of those; equal by default.

    Examples:
        >>> found = {"flat": pm.Evidence(-12, 0.02), "wave": pm.Evidence(-9, 0.02)}
        >>> pm.compare_evidence(found)["probability"].round(2).to_dict()
        {'wave': 0.95, 'flat': 0.05}
    """
    import pandas as pd

    is_named = isinstance(evidences, Mapping) and len(evidences) > 0
    if not is_named or not all(isinstance(each, Evidence) for each in evidences.values()):
        raise TypeError(
            f"`evidences` is {evidences!r:.80}. Give a dict from names to what pm.evidence returns."
        )
    if doubted := [name for name, each in evidences.items() if each.doubts]:
        warn(f"The evidence of {doubted} cannot be trusted, and so neither can this comparison.")
    names = list(evidences)
    logs, errors = np.array([(each.log, each.error) for each in evidences.values()], float).T
    with np.errstate(divide="ignore"):
        scores = logs + np.log(_weights(names, prior))
    shares = np.exp(scores - scores.max())
    shares /= shares.sum()
    slopes = shares[:, None] * (np.eye(len(names)) - shares)  # of each share in each logarithm
    best = scores.argmax()
    columns = {
        "probability": shares,
        "probability_error": np.sqrt(np.square(slopes * errors).sum(axis=1)),
        "log_evidence": logs,
        "log_evidence_error": errors,
        "log_bayes_factor": logs - logs[best],
        "log_bayes_factor_error": np.hypot(errors, errors[best]) * (np.arange(len(names)) != best),
    }
    return pd.DataFrame(columns, names).iloc[np.argsort(-scores, kind="stable")]


def _weights(names: list[Any], prior: Any) -> np.ndarray:
    if prior is None:
        return np.ones(len(names))
    try:
        weights = np.array([prior[name] for name in names], float)
        is_valid = len(prior) == len(names) and weights.min() >= 0 and 0 < weights.sum() < np.inf
    except (LookupError, TypeError, ValueError):
        is_valid = False
    if not is_valid:
        raise ValueError(
            f"`prior` is {prior!r:.80}. Give a dict with a non-negative probability for each of "
            f"{names}, not all zero."
        )
    return weights
