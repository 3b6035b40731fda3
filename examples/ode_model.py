"""Infer an epidemic's rates from daily counts, with SciPy's ODE solver as a black box."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
from scipy.integrate import odeint

import ppmh as pm

PEOPLE, DAYS = 800, np.arange(15.0)


def infected(infection, recovery):
    def slopes(state, _):
        new = infection * state[0] * state[1] / PEOPLE
        return -new, new - recovery * state[1]

    return odeint(slopes, [PEOPLE - 2, 2], DAYS, rtol=1e-6)[:, 1]


counts = np.random.default_rng(1).poisson(infected(1.6, 0.45))

with pm.Model():
    infection = pm.LogNormal("infection", 0, 0.7)
    recovery = pm.LogNormal("recovery", -1, 0.7)
    curve = pm.Deterministic("curve", pm.BlackBox(infected, infection, recovery, shape=len(DAYS)))
    pm.Poisson("counts", curve, observed=counts)
    result = pm.sample(500, random_seed=1)

print("True rates: infection 1.6, recovery 0.45")
print(az.summary(result, var_names=["infection", "recovery"]))

low, high = result.posterior["curve"].quantile([0.025, 0.975], dim=["chain", "draw"])
plt.fill_between(DAYS, low, high, alpha=0.5, label="expected count, 95% interval")
plt.plot(DAYS, counts, "k.", label="observed")
plt.xlabel("day")
plt.ylabel("people infected")
plt.legend(loc="upper right", fontsize="small")
plt.savefig("ode_model.png")
