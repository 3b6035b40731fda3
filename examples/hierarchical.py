"""Partial pooling, on made-up data: clinics with few patients are pulled most to the mean."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np

import ppmh as pm

clinics = list("ABCDEFGHIJ")
patients = np.array([3, 5, 8, 12, 20, 30, 50, 80, 120, 200])
recovered = np.array([0, 5, 3, 10, 9, 24, 21, 60, 66, 142])

with pm.Model(coords={"clinic": clinics}):
    mean = pm.Normal("mean", 0, 1.5)
    spread = pm.HalfNormal("spread", 1)
    log_odds = pm.Normal("log_odds", mean, spread, dims="clinic")
    rate = pm.Deterministic("rate", pm.math.invlogit(log_odds), dims="clinic")
    pm.Binomial("recovered", n=patients, p=rate, observed=recovered, dims="clinic")
    result = pm.sample(random_seed=1)

print(az.summary(result, var_names=["mean", "spread", "rate"]))

low, middle, high = result.posterior["rate"].quantile([0.05, 0.5, 0.95], ("chain", "draw")).values
labels = [f"{clinic}\n{count}" for clinic, count in zip(clinics, patients, strict=True)]
plt.errorbar(labels, middle, [middle - low, high - middle], fmt="o", label="posterior, 90%")
plt.plot(labels, recovered / patients, "kx", label="raw share")
plt.xlabel("clinic and its patients")
plt.ylabel("recovery rate")
plt.legend()
plt.savefig("hierarchical.png", bbox_inches="tight")
