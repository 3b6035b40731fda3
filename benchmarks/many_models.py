"""The memory of one process that samples many models, each of which is compiled afresh (Linux).

python benchmarks/many_models.py [models]
"""

import gc
import os
import sys
from pathlib import Path

import numpy as np

import ppmh as pm


def resident_megabytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def fit(number):
    data = np.random.default_rng(number).normal(size=10 + number)  # a new shape needs new code
    with pm.Model():
        pm.Laplace("y", pm.Normal("mu"), 1, observed=data)
        walk = pm.MetropolisHastings(proposal=pm.proposals.RandomWalk())  # compiles faster
        step = walk if number % 10 else None
        pm.sample(200, tune=60, step=step, quiet=True, compute_convergence_checks=False)


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 1000
    for number in range(1, count + 1):
        fit(number)
        if number % max(1, count // 10) == 0:
            print(f"{number:5} models: {resident_megabytes():.1f} MB", flush=True)
