import multiprocessing
import signal
import threading
import time

import numpy as np
import pytest
from safety.runs import QUIET, Density, assert_prefix, assert_same, boxed, length

import ppmh as pm
from ppmh.compiler import Machine
from ppmh.engine.chains import Chains
from ppmh.engine.plan import ADVANCE

pytestmark = pytest.mark.filterwarnings("ignore:Sampling was interrupted")
WALK = pm.proposals.RandomWalk()


@pytest.fixture(autouse=True)
def usual_ctrl_c():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    threads = threading.active_count()
    yield
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler
    assert threading.active_count() <= threads and not multiprocessing.active_children()


@pytest.mark.parametrize("cores", [1, 2])
@pytest.mark.parametrize("call", [1, 50, 300])
def test_an_interrupting_box_returns_the_finished_draws(call, cores):
    options = {"draws": 500, "tune": 100, "discard_tuned_samples": False, "proposal": WALK}
    with pytest.warns(pm.ConvergenceWarning, match="interrupted after"):
        result = boxed(Density(stop=call), cores=cores, **options)
    finished = length(result, "warmup_posterior"), length(result)
    if cores == 1:  # a worker counts its own calls
        assert finished == {1: (0, 0), 50: (23, 0), 300: (100, 48)}[call]
    assert call // 2 - 2 <= sum(finished) <= call
    assert_prefix(result, boxed(**options))


@pytest.mark.portable
def test_a_failing_box_carries_the_finished_draws(tmp_path):
    options = {"tune": 10, "proposal": WALK}
    with pytest.raises(ZeroDivisionError) as caught:
        boxed(Density(100, ZeroDivisionError), checkpoint=tmp_path / "run", **options)
    assert length(caught.value.idata) == 38
    assert "error.idata" in caught.value.__notes__[-1]
    assert_prefix(caught.value.idata, boxed(**options))
    assert_same(pm.read_checkpoint(tmp_path / "run"), caught.value.idata)


@pytest.mark.filterwarnings("error")
def test_a_warning_turned_into_an_error_carries_the_draws():
    with pytest.raises(pm.ConvergenceWarning) as caught:
        boxed(draws=20, compute_convergence_checks=True)
    assert length(caught.value.idata) == 20


@pytest.mark.parametrize("swallows", [False, True])
def test_ctrl_c_in_a_box_stops_within_the_iteration(swallows):
    density = Density()

    def pressed(x):
        if density.calls == 500:
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:
                if not swallows:
                    raise
        return density(x)

    assert length(boxed(pressed, 10, tune=0, thin=100, proposal=WALK)) == 2
    assert density.calls == (502 if swallows else 500)


@pytest.mark.parametrize("cores", [pytest.param(1, marks=pytest.mark.portable), 2])
def test_ctrl_c_halts_compiled_code_and_the_run_resumes(cores, monkeypatch, tmp_path):
    run, start, halts, plans = Machine.run, Chains.start, [], []

    def endless(machine, entry, *arguments, **options):
        """Press Ctrl-C in a block that was left to another thread, once it cannot end by itself."""
        if entry == ADVANCE and threading.current_thread() is not threading.main_thread():
            halts.append(machine)
            machine[plans[0].sweeps] = 10**15
            threading.Timer(0.02, signal.raise_signal, [signal.SIGINT]).start()
        return run(machine, entry, *arguments, **options)

    with pm.Model() as model:
        pm.StudentT("x", 5, shape=20)
    options = QUIET | {"model": model, "chains": 16, "cores": cores, "random_seed": 1, "thin": 999}
    with monkeypatch.context() as patch:
        patch.setattr(Machine, "run", endless)
        patch.setattr(Chains, "start", lambda x, at: plans.append(x.plan) or start(x, at))
        stopped = pm.sample(10_000, checkpoint=tmp_path / "run", **options)
    time.sleep(0.01)  # for the timer's thread to end
    assert len(halts) == 1
    draws = length(stopped) + 2
    resumed = pm.sample(draws, checkpoint=tmp_path / "run", **options)
    assert_same(resumed, pm.sample(draws, **options))
    assert np.isfinite(resumed.posterior["x"]).all()
