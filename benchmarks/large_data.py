"""Time whole fits of large data sets, model building and compiling included.

python large_data.py groups 10000      # that many group means, on 100 rows each
python large_data.py logistic 1000000  # a logistic regression on that many rows
python large_data.py logistic 1000000 --nutpie
"""

import argparse
import resource
import time

import arviz as az
import numpy as np


def groups(pm, count, rng):
    group = rng.integers(count, size=100 * count)
    y = rng.normal(size=count)[group] + rng.normal(size=len(group))
    means = pm.Normal("means", pm.Normal("mu", 0, 5), pm.HalfNormal("tau", 2), shape=count)
    pm.Normal("y", means[group], pm.HalfNormal("sigma", 2), observed=y)


def logistic(pm, rows, rng):
    design = rng.normal(size=(rows, 5))
    y = rng.random(rows) < 1 / (1 + np.exp(-design @ np.linspace(-1, 1, 5)))
    logit_p = pm.Normal("intercept", 0, 5) + design @ pm.Normal("beta", 0, 5, shape=5)
    pm.Bernoulli("y", logit_p=logit_p, observed=y)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", choices=["groups", "logistic"])
parser.add_argument("size", type=int)
parser.add_argument("--nutpie", action="store_true")
args = parser.parse_args()
if args.nutpie:
    import nutpie
    import pymc as pm
else:
    import ppmh as pm

began = time.perf_counter()
with pm.Model() as model:
    globals()[args.model](pm, args.size, np.random.default_rng(0))
if args.nutpie:
    compiled = nutpie.compile_pymc_model(model)
    result = nutpie.sample(compiled, draws=500, chains=4, seed=1, progress_bar=False)
else:
    result = pm.sample(500, chains=4, random_seed=1, progressbar=False, model=model)
seconds = time.perf_counter() - began
gibibytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
names = [variable.name for variable in model.free_RVs]
rhat = max(float(x.max()) for x in az.rhat(result, var_names=names).data_vars.values())
ess = min(float(x.min()) for x in az.ess(result, var_names=names).data_vars.values())
print(f"{seconds:.1f} s, {gibibytes:.2f} GiB, worst R-hat {rhat:.3f}, lowest ESS {ess:,.0f}")
