"""Over many seeds, does the stated error of the log evidence cover the truth as often as it should?

python evidence.py [--seeds 200] [names in tests/known_evidence.py]
"""

import argparse
import runpy
import sys
import time
import warnings
from pathlib import Path

import numpy as np
from scipy import stats

import ppmh as pm

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", default=["schools", "skewed_modes", "selection"])
parser.add_argument("--seeds", type=int, default=200)
args = parser.parse_args()
known = runpy.run_path(str(Path(__file__).parents[1] / "tests" / "known_evidence.py"))
warnings.simplefilter("ignore")  # doubts are counted instead

passed = True
for name in args.names:
    with pm.Model() as model:
        truth = known[name]()
    found, seconds = [], []
    for seed in range(args.seeds):
        result = pm.sample(model=model, random_seed=seed, cores=1, quiet=True)
        began = time.process_time()
        found.append(pm.evidence(result, model, seed, cores=1, progressbar=False))
        seconds.append(time.process_time() - began)
    z = np.array([(each.log - truth) / each.error for each in found])
    covered = {width: int((np.abs(z) < width).sum()) for width in (1, 2)}
    for width, count in covered.items():
        passed &= stats.binomtest(count, len(z), 2 * stats.norm.cdf(width) - 1).pvalue > 0.002
    print(
        f"{name:26} error {np.median([each.error for each in found]):.3f}; within one "
        f"{covered[1] / len(z):.1%}, within two {covered[2] / len(z):.1%}; z has mean "
        f"{z.mean():+.2f}, sd {z.std():.2f} and at most {np.abs(z).max():.1f}; "
        f"{sum(bool(each.doubts) for each in found)} doubted; {np.median(seconds):.3f} s",
        flush=True,
    )
sys.exit(not passed)
