"""A Normal(0, 1) prior and one observation of 10, by steps that are right, tiny and huge.

The posterior is normal with mean 5 and variance 1/2. The last two runs warn, as they should.
"""

import math

import matplotlib.pyplot as plt

import ppmh as pm

results = {}
with pm.Model():
    mu = pm.Normal("mu", 0, 1)
    pm.Normal("y", mu, 1, observed=10)
    for scale in (1, 0.1, 100):
        step = pm.MetropolisHastings([mu], pm.proposals.RandomWalk(scale=scale))
        results[f"scale {scale}"] = result = pm.sample(2000, step=step, random_seed=1)
        draws, accepted = result.posterior["mu"].values, result.sample_stats["accepted"].values
        exact = 2 / math.pi * math.atan(math.sqrt(2) / scale)
        print(
            f"scale {scale}: mean {draws.mean():.2f}, variance {draws.var():.2f}, "
            f"acceptance {accepted.mean():.3f} (exactly {exact:.3f})"
        )

pm.plots.compare_proposals(results, density=pm.Normal.dist(5, math.sqrt(0.5)))
plt.savefig("step_sizes.png")
