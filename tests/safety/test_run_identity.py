"""Which runs a checkpoint takes for its own."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.stats
from safety.runs import QUIET, assert_prefix, assert_same, length

import ppmh as pm
from ppmh.engine.checkpoint.witnesses import differs

X = np.random.default_rng(0).normal(size=(30, 2))
WALK = pm.proposals.RandomWalk()


def fit(declare, value, path, draws):
    with pm.Model():
        options = declare(value, pm.Normal("b"))
        options = options if isinstance(options, dict) else {}
        settings = QUIET | {"tune": 30, "cores": 1, "random_seed": 1}
        return pm.sample(draws, checkpoint=path, **settings | options)


def check(declare, old, new, path, match):
    """A changed run is refused and the file is left whole, and the same run then goes on."""
    first = fit(declare, old, path, 20)
    with pytest.raises(pm.CheckpointError, match=match):
        fit(declare, new, path, 30)
    assert_same(pm.read_checkpoint(path), first)
    longer = fit(declare, old, path, 30)
    assert length(longer) == 30
    assert_prefix(first, longer)


def step(proposal):
    return {"step": pm.MetropolisHastings(proposal=proposal)}


def one_cell(value):
    return np.r_[X[:-1, 0], value]


def own_proposal(value):
    class Shrinking(pm.proposals.Proposal):
        def suggest(self, position, noise):
            return position + value * noise.standard_normal(position.shape), 0.0

    return Shrinking()


GIVEN = {
    "observed": lambda v, b: pm.Normal("y", b, observed=one_cell(v)),
    "Data": lambda v, b: pm.Normal("y", b * pm.Data("x", one_cell(v)), observed=X[:, 1]),
    "unused Data": lambda v, b: pm.Data("x", one_cell(v)),
    "array": lambda v, b: pm.Normal("y", b * one_cell(v), observed=X[:, 1]),
    "folded array": lambda v, b: pm.Normal("y", b + pm.math.exp(4 * one_cell(v)), observed=X[:, 1]),
    "prior": lambda v, b: pm.Truncated("t", pm.Normal.dist(v, 1), lower=0),
    "deterministic": lambda v, b: pm.Deterministic("d", v * b),
    "box's data": lambda v, b: pm.Potential("p", pm.BlackBox(lambda b, _: -b * b, b, one_cell(v))),
    "logp": lambda v, b: pm.CustomDist("y", b, logp=lambda y, b: -v * (y - b) ** 2, observed=1.0),
    "labels": lambda v, b: pm.modelcontext().add_coord("site", [v, 2.0]),
    "initval": lambda v, b: pm.Normal("c", initval=v),
    "initvals": lambda v, b: {"initvals": {"b": v}},
    "ladder": lambda v, b: {"temperatures": [1, 2 * v]},
    "scale": lambda v, b: step(pm.proposals.RandomWalk(scale=v)),
    "mixture": lambda v, b: step(pm.proposals.Mixture([WALK, lambda x: pm.Normal.dist(x, v)])),
    "SciPy": lambda v, b: step(scipy.stats.gumbel_r(0, v)),
    "subclass": lambda v, b: step(own_proposal(v)),
}


@pytest.mark.parametrize("name", GIVEN)
def test_a_change_of_the_last_bit_is_refused(name, tmp_path):
    check(GIVEN[name], 1.0, np.nextafter(1.0, 2), tmp_path / "run", "different")


def box(function, b, **options):
    pm.Potential("p", pm.BlackBox(function, b, **options))


def stored(function, b):
    pm.Deterministic("d", pm.BlackBox(function, b, shape=2))


def noise():
    return NOISE.normal(0, 0.5)


NOISE = np.random.default_rng(0)
FUNCTIONS = {
    "-inf": lambda new, b: box(lambda b: -np.inf if new and b > -0.5 else 0.0, b),
    "NaN": lambda new, b: box(lambda b: np.nan if new else -b * b, b),
    "wall removed": lambda new, b: box(lambda b: 0.0 if new or b < -0.5 else -np.inf, b),
    "large constant": lambda new, b: box(lambda b: 1e10 - (b - 0.1 * new) ** 2, b),
    "small element": lambda new, b: stored(lambda b: [1e14 * b, b + 1e-3 * new], b),
    "beside NaN": lambda new, b: stored(lambda b: [np.nan, b + new], b),
    "beside noise": lambda new, b: stored(lambda b: [noise(), b + 1e-6 * new], b),
    "own noise": lambda new, b: box(lambda b: noise() - (b - 4 * new) ** 2, b),
    "given noise": lambda new, b: box(lambda b, rng: rng.normal() + 1e-6 * new, b, rng=True),
    "vectorized": lambda new, b: box(lambda b: -abs(b - 1e-6 * new), b, vectorized=True),
    "gradient": lambda new, b: box(lambda b: -b * b, b, grad=lambda b: (0.01 * new - 2) * b),
    "draw": lambda new, b: step(
        pm.proposals.Custom(lambda rng, x: x + (1 + new) * rng.normal(), symmetric=True)
    ),
    "logq": lambda new, b: step(
        pm.proposals.Custom(lambda rng, x: rng.normal(), lambda y, x: (new - 0.5) * y * y)
    ),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_changed_function_is_refused(name, tmp_path):
    check(FUNCTIONS[name], False, True, tmp_path / "run", "gave other results")


def test_a_box_may_round_differently(tmp_path):
    def declare(error, b):
        stored(lambda b: [np.exp(b) * (1 + 80 * error), error], b)

    first = fit(declare, 0.0, tmp_path / "run", 20)
    assert_prefix(first, fit(declare, 1e-17, tmp_path / "run", 30))


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: rng.normal(size=1),
        lambda rng: rng.standard_cauchy(size=50),
        lambda rng: np.where(rng.random(1) < 0.1, 0.0, -np.inf),
        lambda rng: np.where(rng.random(1) < 0.9, rng.poisson(0.3), np.nan),
    ],
)
def test_noise_of_any_kind_is_not_a_change(draw):
    rng = np.random.default_rng(1)
    for _ in range(30):
        calls = [[np.zeros(1), draw(rng)[None]] for _ in range(16)]
        assert not differs(lambda _: draw(rng), calls)


def test_an_older_file_is_refused_and_stays_readable(tmp_path):
    path = shutil.copy(Path(__file__).with_name("format_1.ppmh"), tmp_path)
    before = pm.read_checkpoint(path)
    with pytest.raises(pm.CheckpointError, match=r"samples in another way.*read_checkpoint"):
        fit(lambda v, b: None, None, path, 10)
    assert_same(pm.read_checkpoint(path), before)


def test_a_state_that_does_not_fit_is_refused(tmp_path, monkeypatch):
    setup = pm.proposals.RandomWalk.setup

    def declare(size, b):
        grown = lambda self, block: (block.setting(np.zeros(size)), setup(self, block))  # noqa: E731
        monkeypatch.setattr(pm.proposals.RandomWalk, "setup", grown)
        return step(WALK)

    check(declare, 1, 2, tmp_path / "run", "does not fit this sampler")


COLLINEAR = """
import sys, numpy as np, ppmh as pm
rng = np.random.default_rng(0)
x, mixing, y = rng.random((200, 9)), rng.random((9, 9)), rng.random(200)
with pm.Model():
    design = pm.math.concatenate([pm.math.dot(x, mixing), x, pm.math.exp(x)], axis=1)
    b = pm.MvNormal("b", 0, np.eye(27) + 0.3)
    s = pm.CustomDist("s", logp=lambda s: -pm.math.tanh(x).sum() * s**2)
    pm.Normal("y", design @ b + s * pm.math.log1p(y), pm.Gamma("sd", mu=1, sigma=0.3), observed=y)
    pm.Potential("box", pm.BlackBox(lambda b: -np.exp(x @ b[:9] / 99).sum() / 99, b))
    walk = pm.MetropolisHastings(b, pm.proposals.RandomWalk(cov=np.eye(27) / 99 + 0.01))
    pm.sample(int(sys.argv[2]), tune=20, step=walk, checkpoint=sys.argv[1], quiet=True)
print(design.eval().tobytes().hex())
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="chooses among x86 kernels")
def test_another_processor_resumes(tmp_path):
    def run(draws, **environment):
        environment = os.environ | {"PYTHONPATH": str(Path(pm.__file__).parents[1])} | environment
        command = [sys.executable, "-W", "ignore", "-c", COLLINEAR, tmp_path / "run", str(draws)]
        return subprocess.check_output(command, env=environment)

    features = np.show_config("dicts")["SIMD Extensions"].get("found", [])
    design = run(10)
    older = run(20, OPENBLAS_CORETYPE="Nehalem", NPY_DISABLE_CPU_FEATURES=" ".join(features))
    assert length(pm.read_checkpoint(tmp_path / "run")) == 20
    if older == design:
        pytest.skip("this NumPy rounds in the same way with both settings")
