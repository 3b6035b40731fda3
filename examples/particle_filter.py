"""Particle marginal Metropolis-Hastings: counts whose log-rate is a hidden AR(1) series.

The filter's estimate of the likelihood is noisy but unbiased, so the posterior is exact.
"""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np

import ppmh as pm

LENGTH, PARTICLES, PERSISTENCE = 25, 100, 0.5


def simulate(level, sigma, rng):
    hidden, counts = 0.0, []
    for _ in range(LENGTH):
        hidden = PERSISTENCE * hidden + sigma * rng.standard_normal()
        counts.append(rng.poisson(np.exp(level + hidden)))
    return np.array(counts)


def log_likelihood(level, sigma, counts, rng):
    """A bootstrap filter with systematic resampling."""
    hidden, total = np.zeros(PARTICLES), 0.0
    shocks = sigma * rng.standard_normal((LENGTH, PARTICLES))
    combs = (rng.random((LENGTH, 1)) + np.arange(PARTICLES)) / PARTICLES
    for count, shock, comb in zip(counts, shocks, combs, strict=True):
        hidden = PERSISTENCE * hidden + shock
        log_weights = count * (level + hidden) - np.exp(level + hidden)
        largest = log_weights.max()
        cumulative = np.exp(log_weights - largest).cumsum()
        total += largest + np.log(cumulative[-1] / PARTICLES)
        hidden = hidden[cumulative.searchsorted(comb * cumulative[-1])]
    return total


counts = simulate(1.5, 0.5, np.random.default_rng(1))

with pm.Model():
    level = pm.Normal("level", 1, 1)
    sigma = pm.Gamma("sigma", 3, 5)
    pm.Potential("fit", pm.BlackBox(log_likelihood, level, sigma, counts, rng=True))
    result = pm.sample(1500, random_seed=1)

print("True values: level 1.5, sigma 0.5")
print(az.summary(result))

pm.plots.overview(result)
plt.savefig("particle_filter.png")
