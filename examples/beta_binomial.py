"""26 successes in 40 trials under a Beta(1, 10) prior. The posterior is Beta(27, 24)."""

import arviz as az
import matplotlib.pyplot as plt

import ppmh as pm

with pm.Model():
    theta = pm.Beta("theta", 1, 10)
    pm.Binomial("x", n=40, p=theta, observed=26)
    step = pm.MetropolisHastings([theta], proposal=pm.Beta.dist(2, 2))
    result = pm.sample(5000, tune=500, thin=10, step=step, random_seed=1)

print(az.summary(result))

pm.plots.overview(result, density=pm.Beta.dist(27, 24))
plt.savefig("beta_binomial.png")
