"""Kill a checkpointed run at random moments, and check that every resume equals the unbroken run.

    python benchmarks/kills.py [kills]

Each run is a fork of this process, which has already compiled the model. It saves every few
milliseconds, so that many kills strike in the middle of a save.
"""

import argparse
import collections
import multiprocessing
import tempfile
import time
from pathlib import Path

import numpy as np

import ppmh as pm
from ppmh.engine import chains
from ppmh.engine.checkpoint import resume as journal

GROUPS = ("posterior", "sample_stats", "warmup_posterior", "warmup_sample_stats")


def make_model():
    """Every kind of default move: Hamiltonian, discrete, and one without gradients."""
    with pm.Model() as model:
        theta = pm.Normal("theta", pm.Normal("mu", 0, 5), pm.HalfNormal("tau", 5), shape=4)
        wide = pm.Bernoulli("wide", 0.5)
        pm.Normal("y", theta, 8 + 4 * wide, observed=[28, 8, -3, 12])
        pm.Potential("fit", pm.BlackBox(lambda x: -abs(x - 1), pm.Normal("x")))
    return model


def run(model, path=None):
    return pm.sample(
        200, tune=150, thin=30, model=model, checkpoint=path, cores=1, random_seed=1,
        discard_tuned_samples=False, progressbar=False, compute_convergence_checks=False,
    )  # fmt: skip


def run_saving_often(model, path):
    journal.SAVE_SECONDS, chains._BLOCK_SECONDS = 0.001, 0.003
    run(model, path)


def place(path):
    """Say where a killed run had got to."""
    try:
        saved = pm.read_checkpoint(path)
    except (FileNotFoundError, pm.CheckpointError):
        return "before the first save"
    return "in sampling" if saved.posterior.sizes["draw"] else "in warm-up"


def main(kills, seed):
    model, rng, counts = make_model(), np.random.default_rng(seed), collections.Counter()
    whole = run(model)

    def forked(path, seconds):
        child = multiprocessing.get_context("fork").Process(
            target=run_saving_often, args=(model, path)
        )
        child.start()
        child.join(seconds)
        child.kill()
        child.join()
        return child.exitcode

    with tempfile.TemporaryDirectory() as folder:
        path, began = Path(folder, "run.ppmh"), time.perf_counter()
        assert forked(path, None) == 0
        duration = time.perf_counter() - began
        while counts["kills"] < kills:
            path.unlink(missing_ok=True)
            exit_code = forked(path, rng.uniform(0, duration))
            assert exit_code <= 0, "a run failed by itself"
            if exit_code == 0:  # it ended first, so runs are now quicker than the one timed
                duration *= 0.9
                continue
            counts["kills"] += 1
            counts["of which in the middle of a save"] += Path(f"{path}-journal").exists()
            counts[place(path)] += 1
            for result in (run(model, path), pm.read_checkpoint(path)):
                for group in GROUPS:
                    for name, expected in whole[group].data_vars.items():
                        np.testing.assert_array_equal(result[group][name], expected, strict=True)
    print(*(f"{count:4} {what}" for what, count in counts.items()), sep="\n")
    print("Every resume equals the unbroken run.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kills", nargs="?", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0, help="of the moments")
    main(**vars(parser.parse_args()))
