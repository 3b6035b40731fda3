"""An epidemic's renewal equation as a scan: fit six weeks of cases, and forecast two more.

Each day's infections are those of the days before, weighted by how infectious they still are and
multiplied by a reproduction number that falls as people take care.
"""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np

import ppmh as pm

FITTED, DAYS = 42, 56
INFECTIOUSNESS = np.array([0.1, 0.25, 0.3, 0.2, 0.1, 0.05])  # by days since infection


def infections(first, fall, seeded, days):
    def step(recent, day):
        today = first * pm.math.exp(-fall * day) * (recent @ INFECTIOUSNESS)
        return pm.math.concatenate([today[None], recent[:-1]]), today

    return pm.scan(step, seeded * np.ones(len(INFECTIOUSNESS)), days)[1]


truth = infections(1.8, 0.018, 10.0, np.arange(DAYS)).eval()
cases = pm.draw(pm.NegativeBinomial.dist(truth, 30), random_seed=1)

with pm.Model():
    days = pm.Data("days", np.arange(FITTED))
    first, fall = pm.LogNormal("first", 0.5, 0.3), pm.Normal("fall", 0, 0.03)
    mean = infections(first, fall, pm.LogNormal("seeded", 2, 1), days)
    alpha = pm.LogNormal("alpha", 3, 1)
    pm.NegativeBinomial("cases", mean, alpha, observed=cases[:FITTED], shape=days.shape)
    result = pm.sample(random_seed=1)

    pm.set_data({"days": np.arange(DAYS)})
    forecast = pm.sample_posterior_predictive(result, random_seed=1).posterior_predictive["cases"]

print("True values: first 1.8, fall 0.018, seeded 10, alpha 30")
print(az.summary(result))

low, high = forecast.quantile([0.05, 0.95], ("chain", "draw"))
plt.fill_between(np.arange(DAYS), low, high, alpha=0.3, label="90% of predictions")
plt.plot(cases, "k.", label="cases")
plt.axvline(FITTED - 0.5, color="grey", linestyle=":", label="end of the fitted data")
plt.xlabel("day")
plt.legend()
plt.savefig("epidemic_forecast.png")
