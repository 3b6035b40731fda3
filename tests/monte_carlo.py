"""Assertions whose tolerance is the Monte Carlo error of the draws themselves."""

import arviz as az
import numpy as np

STANDARD_ERRORS = 4.5  # a right sampler fails one check in about 150,000
FEWEST_EFFECTIVE_DRAWS = 50  # below this the error is too wide to prove anything


def z_scores(draws, expected):
    """Return each element's error in standard errors, for draws shaped (chain, draw, ...)."""
    draws = np.asarray(draws, float)
    columns = draws.reshape(*draws.shape[:2], -1)
    sizes = np.array([az.ess(columns[..., i], method="mean") for i in range(columns.shape[2])])
    assert sizes.min() > FEWEST_EFFECTIVE_DRAWS, f"only {sizes.min():.0f} effective draws"
    errors = columns.std(axis=(0, 1)) / np.sqrt(sizes)
    return (draws.mean(axis=(0, 1)) - expected) / errors.reshape(draws.shape[2:])


def assert_mean(draws, expected):
    z = z_scores(draws, expected)
    found = np.asarray(draws).mean(axis=(0, 1))
    assert np.all(np.abs(z) < STANDARD_ERRORS), f"mean {found} is not {expected}: z = {z}"


def assert_moments(draws, mean, variance):
    assert_mean(draws, mean)
    assert_mean((np.asarray(draws) - mean) ** 2, variance)


def assert_quantiles(draws, quantile, levels=(0.05, 0.25, 0.5, 0.75, 0.95)):
    """Compare the share of draws below each true quantile with its level."""
    for level in levels:
        assert_mean(np.asarray(draws) <= quantile(level), level)
