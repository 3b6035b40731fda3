"""Faults that other samplers have had with tuned state, between chains and across restarts."""

import os
import subprocess
import sys

import numpy as np
import pytest
from safety.runs import QUIET, Density, assert_prefix, assert_same, boxed, length

import ppmh as pm
from ppmh.proposals import AdaptiveWalk


def test_tuned_scales_and_draws_do_not_depend_on_the_cores():
    scales = []

    class Watched(AdaptiveWalk):
        def warm_up(self, tuner):
            yield from super().warm_up(tuner)
            scales.append(np.exp(tuner[self.log_scale]) * tuner[self.factor].item())

    with pm.Model():
        step = pm.MetropolisHastings([pm.Normal("x", 0, 100)], Watched())
        runs = [pm.sample(step=step, chains=4, cores=n, random_seed=1, **QUIET) for n in (1, 2, 4)]
    assert len(scales) == 3 and scales[0].min() > 50
    for run, tuned in zip(runs, scales, strict=True):
        assert_same(run, runs[0])
        np.testing.assert_array_equal(tuned, scales[0])


@pytest.mark.filterwarnings("ignore:Sampling was interrupted")
def test_resuming_at_steps_250_and_700(tmp_path):
    options = {"draws": 600, "tune": 400, "discard_tuned_samples": False, "chains": 1}
    options["proposal"], path = AdaptiveWalk(), tmp_path / "run.ppmh"
    whole = boxed(counter := Density(), **options)
    before_the_first_step = counter.calls - 1000

    first = boxed(Density(stop=before_the_first_step + 251), checkpoint=path, **options)
    assert (length(first, "warmup_posterior"), length(first)) == (250, 0)
    copy = tmp_path / "copy.ppmh"
    copy.write_bytes(path.read_bytes())
    boxed(counter := Density(), checkpoint=copy, **options)
    second = boxed(Density(stop=counter.calls - 299), checkpoint=path, **options)
    assert (length(second, "warmup_posterior"), length(second)) == (400, 300)
    assert_same(boxed(checkpoint=path, **options), whole)


# It saves every 10 draws, and waits to be killed between the last write of a save and its commit.
CHILD = """
import sys
from ppmh.engine import chains
from ppmh.engine.checkpoint import resume as journal
from ppmh.engine.checkpoint import store
from safety.runs import boxed

def every_ten_draws(self):
    global drawn
    self._witnesses.note()
    drawn = self.run.table.filled
    if drawn % 10 == 0:
        self.save()

def write_and_wait(self, number, entry):
    checksum = write(self, number, entry)
    if number == 0 and drawn == 50:
        print("saving", flush=True)
        sys.stdin.read()
    return checksum

drawn, write = 0, store.Store._write
chains._BLOCK_SECONDS = chains._TRIAL_SECONDS = 1e-9
journal.Checkpoint._rest, store.Store._write = every_ten_draws, write_and_wait
boxed(tune=0, checkpoint=sys.argv[1])
"""


def test_a_child_killed_during_a_save(tmp_path):
    path, cut = tmp_path / "run.ppmh", tmp_path / "cut.ppmh"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", CHILD, path], env=environment, **pipes) as child:
        line = child.stdout.readline()
        child.kill()
    assert line == "saving\n"
    saved, whole = pm.read_checkpoint(path), boxed(tune=0)
    assert length(saved) == 40
    assert_prefix(saved, whole)

    cut.write_bytes(half := path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(pm.CheckpointError, match="damaged"):
        boxed(tune=0, checkpoint=cut)
    assert cut.read_bytes() == half
    assert_same(boxed(tune=0, checkpoint=path), whole)
