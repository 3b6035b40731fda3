"""Gamma(3, rate 2) by a lopsided proposal, with its Hastings term and without."""

import math

import matplotlib.pyplot as plt

import ppmh as pm


def logp(x):
    return 2 * math.log(x) - 2 * x if x > 0 else -math.inf


proposals = {
    "Hastings term derived": lambda x: pm.LogNormal.dist(pm.math.log(x), 2),
    "wrongly declared symmetric": pm.proposals.Custom(
        lambda rng, x: x * rng.lognormal(0, 2), symmetric=True
    ),
}

_, axes = plt.subplots(1, 2, figsize=(10, 3.8), sharey=True, layout="constrained")
print("exact: mean 1.500, variance 0.750")
for ax, (title, proposal) in zip(axes, proposals.items(), strict=True):
    result = pm.mh_sample(logp, 1.5, 5000, proposal=proposal, tune=500, thin=10, random_seed=1)
    x = result.posterior["x"].values
    print(f"{title}: mean {x.mean():.3f}, variance {x.var():.3f}")
    pm.plots.histogram(result, logp=logp, limits=(0, 6), ax=ax).set(title=title, ylim=(0, 0.8))
plt.savefig("gamma.png")
