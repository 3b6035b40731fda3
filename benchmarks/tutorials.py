"""Time the ten tutorial models of the tests beside nutpie: lowest bulk ESS per second.

Each sampler compiles first, then keeps 4 chains of 1,000 draws with its default warm-up.
"""

import runpy
import sys
import time
import warnings
from pathlib import Path

import arviz as az
import numpy as np
import nutpie
import pymc

import ppmh

MODELS = runpy.run_path(Path(__file__).parents[1] / "tests" / "tutorial_models.py")["MODELS"]


def rate(sample, names):
    sample(10)
    began = time.perf_counter()
    result = sample(1000)
    seconds = time.perf_counter() - began
    sizes = az.ess(result, var_names=names).data_vars.values()
    return min(np.nanmin(size.values) for size in sizes) / seconds


def compare(build):
    model, compiled = build(ppmh), nutpie.compile_pymc_model(build(pymc))
    names = [variable.name for variable in model.free_RVs]
    quietly = {"progressbar": False, "compute_convergence_checks": False}
    ours = rate(lambda n: ppmh.sample(n, model=model, random_seed=1, **quietly), names)
    options = {"chains": 4, "seed": 1, "progress_bar": False}
    return ours, rate(lambda n: nutpie.sample(compiled, draws=n, **options), names)


warnings.simplefilter("ignore")
for name in sys.argv[1:] or MODELS:
    ours, theirs = compare(MODELS[name])
    print(f"{name:24} ppmh {ours:9,.0f}  nutpie {theirs:8,.0f}  {ours / theirs:5.1f}x", flush=True)
