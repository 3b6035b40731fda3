"""Fits Beta-Binomial with an installed ppmh, and saves and reloads the result."""

import sys
from pathlib import Path

import arviz as az

import ppmh as pm

assert Path(pm.__file__).is_relative_to(sys.prefix), f"{pm.__file__} is not the installed copy"
assert Path(pm.__file__).with_name("py.typed").exists()

with pm.Model():
    theta = pm.Beta("theta", 1, 10)
    pm.Binomial("x", n=40, p=theta, observed=26)
    result = pm.sample(random_seed=1)

result.to_netcdf("beta_binomial.nc")
loaded = az.from_netcdf("beta_binomial.nc")
print(az.summary(loaded))
error = float(az.mcse(loaded)["theta"])
assert abs(float(loaded.posterior["theta"].mean()) - 27 / 51) < 4.5 * error < 0.02
