"""A log-normal proposal inside `pymc.sample`, beside NUTS. It needs `ppmh[pymc]`."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm

import ppmh

with pm.Model():
    rate = pm.Gamma("rate", 3, 2)
    pm.Normal("reading", rate, 1)  # PyMC gives this one to NUTS
    step = ppmh.pymc.MetropolisHastings([rate], lambda x: pm.LogNormal.dist(np.log(x), 0.8))
    idata = pm.sample(3000, step=step, chains=2, cores=1, random_seed=1, progressbar=False)

print(az.summary(idata))
print("The exact mean of the rate is 1.5, and its standard deviation 0.866.")

ppmh.plots.histogram(idata, "rate", density=ppmh.Gamma.dist(3, 2))
plt.savefig("pymc_step.png")
