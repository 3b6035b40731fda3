"""Yearly counts whose rate drops in an unknown year. Two missing years are imputed."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np

import ppmh as pm

rng = np.random.default_rng(1)
years = np.arange(1900, 2000)
counts = rng.poisson(np.where(years < 1940, 3.2, 0.9)).astype(float)
counts[[25, 70]] = np.nan

with pm.Model(coords={"year": years}):
    change = pm.DiscreteUniform("change", years[0], years[-1])
    early = pm.Exponential("early", 0.5)
    late = pm.Exponential("late", 0.5)
    rate = pm.Deterministic("rate", pm.math.switch(years < change, early, late), dims="year")
    pm.Poisson("counts", rate, observed=counts, dims="year")
    result = pm.sample(random_seed=1)

print(az.summary(result, var_names=["change", "early", "late", "counts_unobserved"]))

_, (top, bottom) = plt.subplots(2, sharex=True)
top.plot(years, counts, "k.", label="observed")
top.plot(years, result.posterior["rate"].mean(("chain", "draw")), label="mean rate")
top.set_ylabel("count")
top.legend()
bottom.hist(result.posterior["change"].values.ravel(), years - 0.5, density=True)
bottom.set(xlabel="year", ylabel="P(change)")
plt.savefig("change_point.png")
