"""Draws and densities of SciPy's distribution objects."""

from typing import Any

import numpy as np

from ppmh.graph import Shape


def is_foreign(dist: Any) -> bool:
    """Return whether this is a SciPy distribution with its parameters set."""
    draws = hasattr(dist, "rvs") or hasattr(dist, "sample")
    return draws and not callable(dist) and (hasattr(dist, "logpdf") or hasattr(dist, "logpmf"))


def draw_foreign(dist: Any, rng: np.random.Generator, shape: Shape) -> Any:
    """Draw one value of a variable of this shape."""
    if not hasattr(dist, "rvs"):
        return dist.sample(shape[: len(shape) - np.ndim(dist.median())], rng=rng)
    if hasattr(dist, "ppf"):
        return dist.rvs(size=shape, random_state=rng)
    return np.reshape(dist.rvs(random_state=rng), shape)


def logq_foreign(dist: Any, value: Any) -> Any:
    """Return the log-density, or the log-probability of an integer value."""
    discrete = np.asarray(value).dtype.kind == "i"
    if not hasattr(dist, "logpmf" if discrete else "logpdf"):
        kind = "discrete" if discrete else "continuous"
        raise ValueError(f"The variable is {kind}, so propose from a {kind} distribution.")
    return dist.logpmf(value) if discrete else dist.logpdf(value)
