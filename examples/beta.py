"""Beta(2, 5) by independent uniform candidates."""

import math

import arviz as az
import matplotlib.pyplot as plt

import ppmh as pm


def logp(x):
    return math.log(x) + 4 * math.log1p(-x) if 0 < x < 1 else -math.inf


uniform = pm.Uniform.dist(0, 1)
result = pm.mh_sample(logp, 0.3, 5000, proposal=uniform, tune=500, thin=10, random_seed=1)

print(az.summary(result))
print(f"exact: mean {2 / 7:.3f}, sd {math.sqrt(10 / 392):.3f}")

_, (left, right) = plt.subplots(1, 2, figsize=(11, 3.8), layout="constrained")
pm.plots.path(logp, 0.3, 50, proposal=uniform, random_seed=1, ax=left)
pm.plots.histogram(result, logp=logp, ax=right)
plt.savefig("beta.png")
