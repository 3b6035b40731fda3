"""With every setting at its default, report the worst R-hat and ESS of each posterior.

python defaults.py [--seeds 5] [names]
"""

import argparse
import sys
import warnings

import arviz as az
import models
import more_models
import numpy as np
from race import declare

import ppmh

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", default=list(models.MODELS))
parser.add_argument("--seeds", type=int, default=5)
args = parser.parse_args()


def extreme(diagnostic, posterior, pick):
    with warnings.catch_warnings(action="ignore"):  # an element that never moves has no R-hat
        values = diagnostic(posterior).data_vars.values()
    return pick(np.concatenate([x.values.ravel() for x in values]))


passed = True
for name in args.names:
    model = declare(ppmh, (models.MODELS | more_models.MODELS)[name])
    seeds = range(1, args.seeds + 1)
    runs = [ppmh.sample(model=model, random_seed=seed, progressbar=False) for seed in seeds]
    rhat = max(extreme(az.rhat, run.posterior, np.nanmax) for run in runs)
    ess = min(extreme(az.ess, run.posterior, np.nanmin) for run in runs)
    print(f"{name:17} R-hat {rhat:.4f}  ESS {ess:,.0f}", flush=True)
    passed &= bool(rhat < 1.01 and ess > 400)
sys.exit(not passed)
