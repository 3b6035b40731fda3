import itertools
import json
import logging
import multiprocessing
import os
import signal
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from multiprocessing.connection import wait
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import ppmh as pm
from ppmh._threads import single_threaded
from ppmh.black_boxes import pool as processes

QUIET = {"progressbar": False, "compute_convergence_checks": False, "random_seed": 7, "chains": 4}
WALK = pm.proposals.RandomWalk(scale=1.5)
CENTRE = 0.0


@pytest.fixture(autouse=True)
def workers_join_at_a_fixed_time(monkeypatch):
    """Wait for workers to start, so that short runs use them however busy the machine is."""
    ready = processes.SharedCalls._ready_workers

    def after_waiting(self):
        for worker in self.processes.workers:
            wait([worker.pipe], 60 if worker.busy else 0)
        return ready(self)

    monkeypatch.setattr(processes.SharedCalls, "_ready_workers", after_waiting)
    monkeypatch.setattr(processes, "_START_UP", 0.06)
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1}, raising=False)
    yield
    assert not multiprocessing.active_children()


def draws_of(logp, draws=40, **options):
    options = {"tune": 0, "proposal": WALK, **QUIET, **options}
    return pm.mh_sample(logp, 0.0, draws, **options).posterior["x"].values


def slow(x):
    time.sleep(0.001)
    return -0.5 * (x - CENTRE) ** 2


class Stiff(Exception):
    def __init__(self, step, size):
        super().__init__(f"step {step} of size {size}")


def give_up(*_):
    raise Stiff(3, 0.5)


def leaving_marks(folder, mark=lambda: ""):
    def logp(x):
        with open(folder / str(os.getpid()), "a") as file:
            print(mark(), file=file)
        return slow(x)

    return logp


def marks(folder):
    return {int(file.name): file.read_text().splitlines() for file in folder.iterdir()}


def in_workers(act):
    parent, calls = os.getpid(), []

    def logp(x):
        if os.getpid() != parent:
            calls.append(x)
            if len(calls) == 3:
                act()
        return slow(x)

    return logp


@contextmanager
def dask_executor(**settings):
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client.get_executor(**settings)


def process_pool():
    return ProcessPoolExecutor(2, multiprocessing.get_context("spawn"))


def noisy_fit(folder, **options):
    """Sample with the default proposal, a closure, data and noise."""
    marked = leaving_marks(folder)

    def loglike(a, data, rng):
        return marked(a) - np.sum((data - a) ** 2) + 0.1 * rng.standard_normal()

    folder.mkdir()
    with pm.Model():
        pm.Potential("fit", pm.BlackBox(loglike, pm.Normal("a"), np.arange(3.0), rng=True))
        result = pm.sample(10, tune=25, **QUIET, **options)
    return result.posterior["a"].values, set(marks(folder)) - {os.getpid()}


@pytest.mark.parametrize(
    "cores", [pytest.param(2, marks=[pytest.mark.portable, pytest.mark.processes]), None]
)
def test_draws_are_the_same_on_more_cores(tmp_path, cores):
    expected, workers = noisy_fit(tmp_path / "one", cores=1)
    assert not workers
    draws, workers = noisy_fit(tmp_path / "two", cores=cores)
    assert len(workers) == 1
    assert np.array_equal(draws, expected)


@pytest.mark.parametrize("pool", [process_pool, dask_executor])
def test_an_executor_gives_the_same_draws_and_errors(tmp_path, pool):
    expected, _ = noisy_fit(tmp_path / "one", cores=1)
    loads = tmp_path / "loads"
    loads.mkdir()

    class Counted:
        def __init__(self):
            self.load = leaving_marks(loads)

        def __setstate__(self, state):
            state["load"](0.0)

        def __call__(self, x):
            return -0.5 * x**2

    with pool() as executor:
        draws, workers = noisy_fit(tmp_path / "pool", executor=executor)
        assert workers and np.array_equal(draws, expected)
        draws_of(Counted(), 10, executor=executor)
        assert {len(lines) for lines in marks(loads).values()} == {1}
        with pytest.raises(ZeroDivisionError) as caught:
            draws_of(lambda x: 1 / float(x), executor=executor)
        assert "at x = 0." in "".join(caught.value.__notes__)
        assert "1 / float(x)" in str(caught.value.__cause__)
        with pytest.raises(json.JSONDecodeError) as caught:  # its pickle drops notes
            draws_of(lambda x: json.loads("{"), executor=executor)
        assert "at x = 0." in "".join(caught.value.__notes__)
        assert 'json.loads("{")' in str(caught.value.__cause__)
        with pytest.raises(RuntimeError, match=r"Stiff: step 3"):
            draws_of(give_up, executor=executor)
        with pytest.raises(ValueError, match="finite differences"):
            draws_of(
                slow, grad=lambda x: 3.0, proposal=pm.proposals.Hamiltonian(), executor=executor
            )
        lock = threading.Lock()
        with pytest.raises(TypeError, match="cannot be sent to the executor"):
            draws_of(lambda x: float(lock.locked()), executor=executor)


def test_dask_repeats_equal_calls_and_retries_failed_ones(tmp_path):
    marked, calls = leaving_marks(tmp_path), []

    def flaky(x):
        calls.append(x)
        if len(calls) == 3:
            raise ConnectionError("the licence server is busy")
        return marked(x)

    stay = pm.proposals.Custom(lambda rng, x: 1 - x, symmetric=True)  # all chains ask the same
    with dask_executor(retries=2) as executor:
        draws = draws_of(flaky, 8, proposal=stay, executor=executor)
    assert sum(map(len, marks(tmp_path).values())) == 4 * 9
    assert np.array_equal(draws, draws_of(slow, 8, proposal=stay, cores=1))


@pytest.mark.parametrize("failures", [2, 3])
def test_an_executor_sees_the_exception_itself(failures):
    class Retrying(ThreadPoolExecutor):
        def submit(self, task, *arguments):
            def attempts():
                for _ in range(2):
                    with suppress(Stiff):
                        return task(*arguments)
                return task(*arguments)

            return super().submit(attempts)

    calls = itertools.count()

    def flaky(x):
        return give_up() if 0 <= next(calls) - 4 * 6 < failures else -0.5 * x**2

    whole = draws_of(lambda x: -0.5 * x**2, 10, cores=1)
    with Retrying(1) as executor:
        if failures == 2:
            assert np.array_equal(draws_of(flaky, 10, executor=executor), whole)
        else:
            with pytest.raises(Stiff) as caught:
                draws_of(flaky, 10, executor=executor)
            assert caught.traceback[-1].name == "give_up"
            assert np.array_equal(caught.value.idata.posterior["x"], whole[:, :5])


@pytest.mark.portable
@pytest.mark.filterwarnings("ignore:Sampling was interrupted")
def test_ctrl_c_does_not_wait_for_an_executor():
    calls, returned, waited = itertools.count(), threading.Event(), []

    def logp(x):
        if next(calls) == 4 * 4:
            time.sleep(0.05)  # until the main thread waits, which this signal will not wake
            signal.raise_signal(signal.SIGINT)
            waited.append(not returned.wait(30))
        return -0.5 * x**2

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with ThreadPoolExecutor(1) as executor:
        draws = draws_of(logp, executor=executor)
        returned.set()
    signal.signal(signal.SIGINT, before)
    assert draws.shape == (4, 3) and waited == [False]


def test_threads_call_the_box_itself():
    lock, calls = threading.Lock(), []

    def logp(x):
        with lock:
            calls.append(x)
        return -0.5 * x**2

    with ThreadPoolExecutor(2) as executor:
        draws = draws_of(logp, executor=executor)
    assert len(calls) == 4 * 41
    assert np.array_equal(draws, draws_of(logp, cores=1))


def test_something_else_as_executor_is_an_error():
    with pytest.raises(TypeError, match="get_executor"):
        draws_of(slow, executor=2)


def test_cheap_calls_start_no_worker(monkeypatch):
    monkeypatch.setattr(processes.Processes, "start", lambda _: pytest.fail("started"))
    assert draws_of(lambda x: -0.5 * x**2, 2000, cores=2).shape == (4, 2000)


def test_a_box_that_counts_its_calls_sees_them_all():
    calls = []
    draws_of(lambda x: calls.append(x) or slow(x))
    assert len(calls) == 4 * 41


def test_a_box_that_cannot_be_pickled_stays(caplog):
    lock = threading.Lock()
    draws = draws_of(lambda x: slow(x) + lock.locked(), cores=2)
    assert "cannot be pickled" in caplog.text
    assert np.array_equal(draws, draws_of(slow, cores=1))


def test_globals_travel_as_they_are_now(monkeypatch, tmp_path):
    monkeypatch.setitem(globals(), "CENTRE", 3.0)
    draws = draws_of(leaving_marks(tmp_path), cores=2)
    assert len(marks(tmp_path)[(set(marks(tmp_path)) - {os.getpid()}).pop()]) > 20
    assert np.array_equal(draws, draws_of(slow, cores=1))


@pytest.mark.parametrize("read", [lambda: getattr(np, "centre", 0.0), lambda: np.centre])
def test_a_box_that_rests_on_state_left_behind_stays(monkeypatch, caplog, read):
    monkeypatch.setattr(np, "centre", 3.0, raising=False)
    with caplog.at_level(logging.INFO, "ppmh"):
        draws = draws_of(lambda x: slow(x - read()))
    assert "runs on one core" in caplog.text
    assert np.array_equal(draws, draws_of(lambda x: slow(x - 3.0), cores=1))


def test_an_exception_arrives_from_a_worker():
    with pytest.raises(RuntimeError, match=r"Stiff: step 3 of size 0\.5") as caught:
        draws_of(in_workers(give_up), cores=2)
    assert "in give_up" in str(caught.value.__cause__)
    assert "`logp` at x = " in "".join(caught.value.__notes__)


@pytest.mark.portable
@pytest.mark.processes
def test_a_worker_that_dies_in_its_trial_leaves_the_box_here(caplog):
    parent = os.getpid()
    with caplog.at_level(logging.INFO, "ppmh"):
        draws = draws_of(lambda x: slow(x) if os.getpid() == parent else os._exit(9))
    assert "died with exit code 9" in caplog.text
    assert np.array_equal(draws, draws_of(slow, cores=1))


@pytest.mark.portable
@pytest.mark.processes
def test_a_dead_worker_is_an_error():
    with pytest.raises(RuntimeError, match="died with exit code 9") as caught:
        draws_of(in_workers(lambda: os._exit(9)), cores=2)
    assert "`logp` at x = " in "".join(caught.value.__notes__)


@pytest.mark.filterwarnings("ignore")
def test_an_interrupt_in_a_worker_keeps_the_finished_draws():
    def interrupt():
        raise KeyboardInterrupt

    draws = draws_of(in_workers(interrupt), 200, cores=2)
    assert 0 < draws.shape[1] < 200
    assert np.array_equal(draws, draws_of(slow, draws.shape[1], cores=1))


def test_blas_threads_do_not_multiply(tmp_path):
    def threads():
        np.linalg.solve(np.eye(300), np.ones(300))
        return max(each["num_threads"] for each in threadpool_info())

    with threadpool_limits(2):
        np.ones((1000, 1000)) @ np.ones((1000, 1000))
        before = threadpool_info()
        draws_of(leaving_marks(tmp_path, threads), 15, cores=4)
        assert threadpool_info() == before
    assert len(marks(tmp_path)) > 1
    assert sum(max(map(int, lines)) for lines in marks(tmp_path).values()) <= 4


def test_overlapping_limits_restore_the_callers_threads():
    with threadpool_limits(2):
        before, first, second = threadpool_info(), single_threaded(), single_threaded()
        first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
        assert {x["num_threads"] for x in threadpool_info() if x["user_api"] == "blas"} == {1}
        second.__exit__(None, None, None)
        blas = [x for x in before if x["user_api"] == "blas"]
        assert [x for x in threadpool_info() if x["user_api"] == "blas"] == blas


def run_script(folder, script):
    (folder / "script.py").write_text(textwrap.dedent(script))
    return subprocess.run(
        [sys.executable, folder / "script.py"],
        env=os.environ | {"PYTHONPATH": str(Path(pm.__file__).parents[1])},
        capture_output=True,
        text=True,
        timeout=90,
        start_new_session=True,  # so that it can signal its own group
    )


def test_a_script_needs_no_main_guard(tmp_path):
    script = """
        import os, time
        import ppmh as pm

        print("start", flush=True)
        parent = os.getpid()

        def logp(x):
            if os.getpid() != parent:
                print("worker", flush=True)
                raise SystemExit(3)
            time.sleep(0.002)
            return -x * x

        pm.mh_sample(logp, 0.0, 10_000, cores=2, progressbar=False)
    """
    done = run_script(tmp_path, script)
    assert (done.stdout.split(), done.returncode) == (["start", "worker"], 3), done.stderr


@pytest.mark.skipif(os.name != "posix", reason="signals a process group")
def test_ctrl_c_at_a_terminal_keeps_draws_and_ends_the_workers(tmp_path):
    script = """
        import multiprocessing, os, signal, time
        import ppmh as pm

        parent, calls = os.getpid(), []

        def logp(x):
            if os.getpid() != parent:
                calls.append(x)
                if len(calls) == 5:
                    os.killpg(parent, signal.SIGINT)
                    time.sleep(600)
            time.sleep(0.002)
            return -x * x

        result = pm.mh_sample(logp, 0.0, 10_000, tune=0, cores=2, progressbar=False)
        print(0 < result.posterior.sizes["draw"] < 10_000, multiprocessing.active_children())
    """
    done = run_script(tmp_path, script)
    assert done.stdout.split() == ["True", "[]"] and "Traceback" not in done.stderr, done.stderr


def test_chains_with_a_python_proposal_are_not_copies():
    proposal = pm.proposals.Custom(lambda rng, x: x + 2 * rng.standard_normal(), symmetric=True)

    def run(seed):
        return draws_of(lambda x: -0.5 * x**2, 3000, proposal=proposal, random_seed=seed, cores=2)

    draws = run(7)
    assert np.array_equal(draws, run(7))
    # Steps are nearly uncorrelated in time, so their correlations have sd near 1 / sqrt(n).
    crossed = np.corrcoef(np.diff(draws))[np.triu_indices(4, 1)]
    assert np.abs(crossed).max() < 4.5 / np.sqrt(3000)
    assert len({tuple(chain) for chain in [*run(None), *run(None)]}) == 8
