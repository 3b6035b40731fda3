import itertools
import os
import shutil
import sqlite3
import subprocess
import sys
import threading
import time
import traceback
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import scipy.stats
from safety.runs import QUIET, Density, assert_prefix, assert_same, boxed, length, schools

import ppmh as pm
from ppmh.engine import chains as chains_module
from ppmh.engine.checkpoint import resume as journal
from ppmh.engine.checkpoint.store import Store
from ppmh.engine.run import Run

pytestmark = pytest.mark.filterwarnings("ignore:Sampling was interrupted")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run%20#1 é.ppmh"


def stop_after(monkeypatch, blocks):
    """Make every run take tiny blocks, and stop as by Ctrl-C after that many."""
    monkeypatch.setattr(chains_module, "_BLOCK_SECONDS", 2e-5)
    monkeypatch.setattr(chains_module, "_TRIAL_SECONDS", 2e-5)
    count, rest = itertools.count(1), Run._rest

    def counted(run):
        rest(run)
        if next(count) % blocks == 0:
            run.chains.interrupt()

    monkeypatch.setattr(Run, "_rest", counted)


@pytest.mark.parametrize("keep", [False, True])
def test_stopping_in_warm_up_and_in_sampling_changes_nothing(path, keep):
    options = {"draws": 600, "tune": 400, "discard_tuned_samples": not keep, "mode_search": False}
    counter = Density()
    whole = boxed(counter, **options)
    first = boxed(Density(stop=counter.calls // 4), checkpoint=path, **options)
    second = boxed(Density(stop=counter.calls * 9 // 20), checkpoint=path, **options)
    assert length(first) == 0 < length(second) < 600
    assert_prefix(second, whole)
    assert_same(pm.read_checkpoint(path), second)
    last = Density()
    assert_same(boxed(last, checkpoint=path, **options), whole)
    assert last.calls < counter.calls // 3


def test_stopping_in_the_search_for_modes_changes_nothing(path):
    options = {"draws": 100, "tune": 100}
    assert length(boxed(Density(stop=300), checkpoint=path, **options)) == 0
    assert_same(boxed(Density(), checkpoint=path, **options), boxed(Density(), **options))


@pytest.mark.parametrize("options", [{}, {"tune": 120, "thin": 7, "discard_tuned_samples": False}])
def test_the_default_sampler_resumes_from_anywhere(path, monkeypatch, options):
    options = options | QUIET | {"model": schools(), "random_seed": 2, "chains": 9}
    whole = pm.sample(40, cores=2, **options)
    stop_after(monkeypatch, 29)
    for stops in range(200):  # noqa: B007
        result = pm.sample(40, checkpoint=path, cores=1, **options)
        assert_prefix(result, whole)
        if length(result) == 40:
            break
    assert stops > 2
    assert_same(result, whole)
    assert_same(pm.read_checkpoint(path), whole)


def test_another_vector_width_resumes(path, monkeypatch):
    options = QUIET | {"random_seed": 2, "chains": 3}
    first = pm.sample(20, model=schools(), checkpoint=path, **options)
    monkeypatch.setattr("ppmh.engine.plan.lane_width", lambda chains: 1)
    longer = pm.sample(40, model=schools(), checkpoint=path, **options)
    assert length(longer) == 40
    assert_prefix(first, longer)


@pytest.mark.portable
def test_more_draws_extend_a_run_and_fewer_leave_it(path):
    boxed(draws=50, checkpoint=path)
    assert_same(boxed(draws=120, checkpoint=path), boxed(draws=120))
    before = path.read_bytes()
    assert_same(boxed(draws=30, checkpoint=path), boxed(draws=30))
    assert path.read_bytes() == before


def test_without_a_seed_the_stored_one_is_used(path):
    first = boxed(draws=50, checkpoint=path, random_seed=None)
    assert_prefix(first, boxed(draws=80, checkpoint=path, random_seed=None))


def test_a_noisy_likelihood_keeps_its_estimate(path):
    def noisy(x, rng):
        return Density()(x) + rng.normal()

    boxed(noisy, 30, rng=True, checkpoint=path)
    assert_same(boxed(noisy, 60, rng=True, checkpoint=path), boxed(noisy, 60, rng=True))
    own = np.random.default_rng(0)
    path.unlink()
    first = boxed(lambda x: noisy(x, own), 30, checkpoint=path)
    assert_prefix(first, boxed(lambda x: noisy(x, own), 60, checkpoint=path))


def assert_refused(path, match, run):
    before = path.read_bytes()
    with pytest.raises(pm.CheckpointError, match=match):
        run()
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("change", "match"),
    [
        ({"model": schools(last=12.000001)}, "different data"),
        ({"model": schools(spread=5.1)}, "different model"),
        ({"tune": 60}, "tune=50, not 60"),
        ({"thin": 2}, "thin=1, not 2"),
        ({"chains": 3}, "chains=4, not 3"),
        ({"random_seed": 2}, "another `random_seed`"),
        ({"var_names": ["mu"]}, "var_names="),
        ({"initvals": {"mu": 1}}, "starting values"),
        ({"target_accept": 0.9}, "sampler settings"),
        ({"step": pm.MetropolisHastings("mu", pm.proposals.RandomWalk())}, "sampler settings"),
    ],
)
def test_another_run_is_refused(path, change, match):
    options = QUIET | {"model": schools(), "random_seed": 1, "tune": 50, "checkpoint": path}
    pm.sample(10, **options)
    assert_refused(path, match, lambda: pm.sample(10, **options | change))


def test_changed_python_functions_are_refused(path):
    def run(mean=0.0, scale=1.0):
        return boxed(
            Density(mean=mean), 5, tune=5, proposal=scipy.stats.norm(0, scale), checkpoint=path
        )

    run()
    assert_refused(path, "the black box `Density` gave other", lambda: run(mean=0.01))
    assert_refused(path, "different sampler settings", lambda: run(scale=2.0))


@pytest.mark.parametrize("damage", ["half", "one byte", "flipped bit", "text", "database", "newer"])
def test_a_damaged_checkpoint_is_refused(path, damage):
    draws = boxed(checkpoint=path).posterior["x"].values
    content = bytearray(path.read_bytes())
    content[content.index(draws[0, 100].tobytes())] ^= damage == "flipped bit"
    cuts = {"half": content[: len(content) // 2], "one byte": b"S", "text": b"a,b\n" * 99}
    path.write_bytes(cuts.get(damage, b"" if damage == "database" else content))
    if damage in ("database", "newer"):
        with closing(sqlite3.connect(path)) as db:
            db.execute("PRAGMA user_version = 2" if damage == "newer" else "CREATE TABLE t (a)")
    match = "Upgrade ppmh" if damage == "newer" else "is damaged"
    assert_refused(path, match, lambda: boxed(checkpoint=path))
    assert_refused(path, match, lambda: pm.read_checkpoint(path))


@pytest.mark.portable
def test_a_running_checkpoint_can_be_read_but_not_taken(path, monkeypatch):
    monkeypatch.setattr(journal, "SAVE_SECONDS", 0)
    monkeypatch.setattr(chains_module, "_BLOCK_SECONDS", 1e-9)
    monkeypatch.setattr(chains_module, "_TRIAL_SECONDS", 1e-9)
    density, seen = Density(), []

    def watching(x):
        if density.calls == 60:
            seen.append(pm.read_checkpoint(path))
            with pytest.raises(pm.CheckpointError, match="in use by another run"):
                boxed(checkpoint=path)
        return density(x)

    whole = boxed(watching, 60, tune=0, checkpoint=path)
    assert 0 < length(seen[0]) < 60
    assert_prefix(seen[0], whole)


def test_a_box_that_turns_slow_does_not_hold_up_saves(path, monkeypatch):
    monkeypatch.setattr(journal, "SAVE_SECONDS", 0)
    monkeypatch.setattr(chains_module, "_OVERDUE_SECONDS", 0.05)
    density, saved = Density(), []

    def slowing(x):
        if density.calls == 1000:
            time.sleep(0.06)
        if density.calls == 1020:
            saved.append(pm.read_checkpoint(path))
        return density(x)

    options = {"draws": 700, "tune": 0, "proposal": pm.proposals.RandomWalk()}
    assert_same(boxed(slowing, checkpoint=path, **options), boxed(**options))
    assert length(saved[0]) >= 499


def test_a_full_disk_costs_no_draws(path, monkeypatch):
    boxed(draws=10, checkpoint=path)
    connect = sqlite3.connect

    def cramped(*arguments, **options):
        db = connect(*arguments, **options)
        db.execute("PRAGMA max_page_count = 1")  # SQLite then answers as a full disk does
        return db

    with monkeypatch.context() as patch, pytest.warns(pm.CheckpointWarning, match="disk is full"):
        patch.setattr(sqlite3, "connect", cramped)
        result = boxed(draws=2000, checkpoint=path)
    assert_same(result, boxed(draws=2000))
    assert length(pm.read_checkpoint(path)) == 10
    assert_same(boxed(draws=2000, checkpoint=path), result)


def test_ctrl_c_while_waiting_for_the_disk_saves_each_draw_once(path, monkeypatch):
    boxed(draws=10, checkpoint=path)
    save, wait, waits = Store.save, threading.Condition.wait, itertools.count()
    freed = threading.Event()

    def interrupted(*arguments):
        """Ctrl-C ends the first wait for the writer, and the disk answers during the next."""
        if "_await_writer" in (frame.name for frame in traceback.extract_stack()):
            if next(waits) == 0:
                raise KeyboardInterrupt
            freed.set()
        return wait(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(journal, "SAVE_SECONDS", 0)
        patch.setattr(Store, "save", lambda *arguments: freed.wait() and save(*arguments))
        patch.setattr(threading.Condition, "wait", interrupted)
        stopped = boxed(draws=2000, checkpoint=path)
    assert 10 < length(stopped) < 2000
    assert_same(pm.read_checkpoint(path), stopped)
    assert_same(boxed(draws=2000, checkpoint=path), boxed(draws=2000))


def test_a_run_that_found_no_start_does_not_claim_the_path(path):
    with pytest.raises(ValueError, match="start"):
        boxed(lambda x: -np.inf, checkpoint=path, tune=3)
    assert_same(boxed(checkpoint=path), boxed())


def test_bad_paths_fail_before_sampling(tmp_path):
    for bad, error in [
        (tmp_path, IsADirectoryError),
        (tmp_path / "a/b", FileNotFoundError),
        (True, TypeError),
    ]:
        with pytest.raises(error, match="checkpoint"):
            boxed(Density(stop=1, error=AssertionError), checkpoint=bad)


@pytest.mark.portable
def test_format_1_is_still_read_whole(path):
    shutil.copy(Path(__file__).with_name("format_1.ppmh"), path)
    result = pm.read_checkpoint(path)
    theta = result.posterior["theta"]
    assert theta.dims == ("chain", "draw", "school") and theta.shape == (2, 6, 4)
    assert theta["school"].values.tolist() == list("ABCD")
    assert theta.values[1, 5, 3] == 0.760758352378685
    np.testing.assert_array_equal(result.posterior["double"], 2 * theta)
    assert result.posterior["wide"].dtype == np.int64
    assert result.posterior.attrs["tuning_steps"] == length(result, "warmup_posterior") == 4
    assert result.sample_stats["accepted"].dims == ("chain", "draw", "step")
    assert result.observed_data["y"].sel(school="A") == 28


def test_a_changed_kernel_is_refused_with_the_draws_still_readable(path, monkeypatch):
    stored = boxed(checkpoint=path)
    monkeypatch.setattr(pm, "__version__", "99")
    monkeypatch.setattr("ppmh.kernel.sweep.accepts", lambda chance, noise: chance > 0.5)
    assert_refused(path, "samples in another way.*read_checkpoint", lambda: boxed(checkpoint=path))
    assert_same(pm.read_checkpoint(path), stored)


def in_new_process(*arguments):
    root = Path(pm.__file__).parents[1]
    paths = os.pathsep.join([str(root), str(Path(__file__).parents[1])])
    subprocess.run([sys.executable, *arguments], env=os.environ | {"PYTHONPATH": paths}, check=True)


def test_another_process_resumes(path):
    options = QUIET | {"random_seed": 1}
    call = f"pm.sample(20, model=schools(), checkpoint={str(path)!r}, **{options})"
    in_new_process("-c", f"from safety.runs import pm, schools; {call}")
    resumed = pm.sample(40, model=schools(), checkpoint=path, **options)
    assert_same(resumed, pm.sample(40, model=schools(), **options))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="the script forks")
def test_killed_runs_resume():
    in_new_process(Path(__file__).parents[2] / "benchmarks" / "kills.py", "6")


def test_a_tempered_run_resumes(path):
    counter = Density()
    whole = boxed(counter, 40, temperatures=3)
    for _ in range(2):
        boxed(Density(stop=counter.calls * 9 // 20), 40, temperatures=3, checkpoint=path)
    assert_same(boxed(None, 40, temperatures=3, checkpoint=path), whole)
