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


counts = simulate(1.5, 0.5, np.random.default_rng(1))

with pm.Model():
    level = pm.Normal("level", 1, 1)
    sigma = pm.Gamma("sigma", 3, 5)
    fit = pm.particle_filter(
        pm.Normal.dist(0, sigma),
        lambda hidden: pm.Normal.dist(PERSISTENCE * hidden, sigma),
        lambda hidden: pm.Poisson.dist(pm.math.exp(level + hidden)),
        counts,
        particles=PARTICLES,
    )
    pm.Potential("fit", fit)
    result = pm.sample(1500, random_seed=1)

print("True values: level 1.5, sigma 0.5")
print(az.summary(result))

pm.plots.overview(result)
plt.savefig("particle_filter.png")
