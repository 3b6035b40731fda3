"""A bivariate normal with correlation 0.8, by a Gaussian random walk."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np

import ppmh as pm

cov = np.array([[1, 0.8], [0.8, 1]])
precision = np.linalg.inv(cov)


def logp(x):
    return -x @ precision @ x / 2


walk = pm.proposals.RandomWalk(scale=1.0)
result = pm.mh_sample(logp, [1.0, 1.0], 5000, proposal=walk, tune=500, thin=10, random_seed=1)

print(az.summary(result))
draws = result.posterior["x"].values.reshape(-1, 2)
print(f"correlation {np.corrcoef(draws.T)[0, 1]:.3f}, exactly 0.8")

_, (left, right) = plt.subplots(1, 2, figsize=(10, 4.6), layout="constrained")
pm.plots.path(logp, [1.0, 1.0], 50, proposal=walk, random_seed=1, ax=left)
pm.plots.scatter(result, mean=[0, 0], cov=cov, ax=right)
plt.savefig("bivariate_normal.png")
