"""Sample the benchmark posteriors as PyMC models, beside the same models declared with ppmh.

    python benchmarks/pymc_models.py FOLDER [kidiq radon ...]

FOLDER holds data/ and reference/. Rates are effective draws per second, as race.py measures them.
"""

import argparse
import json
import os
import sys
import time
import warnings

import models
import numpy as np
import pymc
from race import KEPT, Z_LIMIT, declare, judge

import ppmh

LEAST_SHARE = 0.8


def timed(model, seed, chains):
    began = time.perf_counter()
    result = ppmh.sample(
        KEPT // chains,
        chains=chains,
        random_seed=seed,
        model=model,
        progressbar=False,
        compute_convergence_checks=False,
    )
    return result.posterior, time.perf_counter() - began


def compare(name, repeats, chains):
    """Print one row, and return whether the PyMC model was right and fast enough."""
    reference = json.loads((models.folder() / "reference" / f"{name}.json").read_text())
    pair = [declare(pm, models.MODELS[name]) for pm in (pymc, ppmh)]
    first, _ = (timed(model, 0, chains)[1] for model in pair)
    rates, worst = [[], []], 0.0
    for seed in range(1, repeats + 1):
        for own, model in zip(rates, pair, strict=True):
            posterior, seconds = timed(model, seed, chains)
            ess, z = judge(posterior, reference["variables"])
            own.append(ess / seconds)
            worst = max(worst, z) if model is pair[0] else worst
    translated, native = np.median(rates, axis=1)
    share = translated / native
    print(f"{name:17} {translated:11,.0f} {native:11,.0f} {share:6.0%} {worst:5.1f} {first:9.2f} s")
    return worst < Z_LIMIT and share >= LEAST_SHARE


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("names", nargs="*")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--chains", type=int, default=16)
    args = parser.parse_args()
    os.environ["PPMH_POSTERIORS"] = args.folder
    warnings.simplefilter("error", ppmh.pymc.FallbackWarning)
    print(f"{'':17} {'PyMC model':>11} {'ppmh model':>11} {'share':>6} {'z':>5} {'first call':>11}")
    passed = [compare(name, args.repeats, args.chains) for name in args.names or models.MODELS]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
