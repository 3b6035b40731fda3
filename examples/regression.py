"""Fit a line and a parabola, compare them, and predict at new inputs with the better one."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np

import ppmh as pm

rng = np.random.default_rng(1)
x = rng.uniform(-2, 2, 80)
y = rng.normal(1 + 0.5 * x - 0.6 * x**2, 0.5)

models, results = {}, {}
for name, powers in {"line": [0, 1], "parabola": [0, 1, 2]}.items():
    with pm.Model(coords={"power": powers}) as models[name]:
        inputs = pm.Data("x", x, dims="row")
        beta = pm.Normal("beta", 0, 2, dims="power")
        sigma = pm.HalfNormal("sigma", 2)
        pm.Normal("y", inputs[:, None] ** powers @ beta, sigma, observed=y, dims="row")
        results[name] = pm.compute_log_likelihood(pm.sample(random_seed=1))

comparison = az.compare(results)
best = comparison.index[0]
print(comparison, az.summary(results[best]), sep="\n\n")

grid = np.linspace(-3, 3, 50)
with models[best]:
    pm.set_data({"x": grid})
    new = pm.sample_posterior_predictive(results[best], predictions=True, random_seed=1)

low, middle, high = new.predictions["y"].quantile([0.05, 0.5, 0.95], ("chain", "draw"))
plt.fill_between(grid, low, high, alpha=0.3, label="90% of predictions")
plt.plot(grid, middle, label=best)
plt.plot(x, y, "k.", label="data")
plt.xlabel("x")
plt.ylabel("y")
plt.legend()
plt.savefig("regression.png")
