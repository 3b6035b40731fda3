"""The time that a checkpoint adds to a run.

    python benchmarks/checkpoint_cost.py [seconds per run] [case ...]

Two runs of equal length differ by a few percent from noise alone, so the time that the chains
wait for the checkpoint is given beside the ratio of the two runs.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

import ppmh as pm
from ppmh.engine.checkpoint import Checkpoint


def logistic_regression():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 20))
    y = rng.random(2000) < 1 / (1 + np.exp(-x.sum(axis=1) / 4))
    pm.Bernoulli("y", logit_p=x @ pm.Normal("beta", shape=20), observed=y)


def black_box():
    pm.Potential("fit", pm.BlackBox(lambda x: -np.abs(x - 1).sum(), pm.Normal("x", shape=5)))


def bare_normal():
    """The worst case: drawing a value costs no more than writing it to disk."""
    pm.Normal("x", shape=20)


CASES = {each.__name__: each for each in (logistic_regression, black_box, bare_normal)}
spent = []


def timing(method):
    def timed(*arguments):
        began, outer = time.perf_counter(), len(spent)
        method(*arguments)
        spent[outer:] = [time.perf_counter() - began]  # which includes any inner call

    return timed


def seconds_for(draws, **options):
    began = time.perf_counter()
    pm.sample(draws, random_seed=1, progressbar=False, compute_convergence_checks=False, **options)
    return time.perf_counter() - began


def main(seconds, names):
    for name in ("__init__", "attach", "_end_window", "_rest", "save"):
        setattr(Checkpoint, name, timing(getattr(Checkpoint, name)))
    for name in names:
        with pm.Model(), tempfile.TemporaryDirectory() as folder:
            CASES[name]()
            seconds_for(10)
            draws = 1000
            while (taken := seconds_for(draws)) < 0.3:
                draws *= 3
            per_draw = (seconds_for(2 * draws) - taken) / draws
            draws, path = min(int(seconds / per_draw), 1_000_000), Path(folder, "run.ppmh")
            spent.clear()
            plain, saved = seconds_for(draws), seconds_for(draws, checkpoint=path)
            print(
                f"{name}: {plain:.1f} s without, {saved:.1f} s with ({saved / plain - 1:+.1%}); "
                f"{sum(spent) / saved:.1%} in the checkpoint, {path.stat().st_size / 1e6:.0f} MB"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seconds", nargs="?", type=float, default=60)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    main(*vars(parser.parse_args()).values())
