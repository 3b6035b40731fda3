import numpy as np
import pytest
from monte_carlo import assert_moments
from scipy import stats

import ppmh as pm
from ppmh.proposals import Custom, RandomWalk

QUIET = {"progressbar": False, "compute_convergence_checks": False, "random_seed": 2}
STILL = Custom(lambda rng, x: x, symmetric=True)


def standard(x):
    return -0.5 * np.sum(x * x)


@pytest.mark.parametrize(
    ("initial", "dtype"),
    [
        (1.0, np.float64),
        (np.float32(1), np.float64),
        ([[1.0, 2, 3]] * 2, np.float64),
        (1, np.int64),
        (np.array([1, 2], np.uint8), np.int64),
        ((True, False), np.int64),
    ],
)
def test_logp_gets_values_like_initial(initial, dtype):
    def logp(x):
        assert x.shape == np.shape(initial) and x.dtype == dtype
        return standard(x)

    x = pm.mh_sample(logp, initial, 10, tune=10, chains=3, dtype=dtype, **QUIET).posterior["x"]
    assert x.shape == (3, 10, *np.shape(initial)) and x.dtype == dtype


@pytest.mark.parametrize("vectorized", [False, True])
def test_the_default_finds_the_moments(vectorized):
    def logp(x):
        return -0.5 * np.sum((x - [1, -2]) ** 2 / [1, 9], axis=-1)

    result = pm.mh_sample(logp, [0.0, 0.0], vectorized=vectorized, **QUIET)
    assert_moments(result.posterior["x"].values, [1, -2], [1, 9])


@pytest.mark.parametrize("initvals", [[{"x": 1.0}, {"x": 2.0}], [1, 2], np.array([1.0, 2.0])])
def test_each_chain_can_have_its_own_start(initvals):
    result = pm.mh_sample(standard, 0.0, 1, tune=0, proposal=STILL, initvals=initvals, **QUIET)
    assert result.posterior["x"].values.tolist() == [[1.0], [2.0]]


def test_an_open_model_is_left_alone():
    with pm.Model() as model:
        pm.Normal("x", 50)
        result = pm.mh_sample(standard, 0.0, 1, tune=0, proposal=STILL, **QUIET)
    assert list(model.named_vars) == ["x"] and not result.posterior["x"].values.any()


@pytest.mark.parametrize(
    "options",
    [
        {"proposal": stats.norm(0, 2)},
        {"proposal": lambda x: pm.Normal.dist(x, 1)},
        {"proposal": RandomWalk(pm.Uniform.dist(-1, 1))},
        {"proposal": Custom(lambda rng, x: rng.normal(x), symmetric=True)},
        {"proposal": pm.proposals.Hamiltonian()},
        {"grad": lambda x: -x},
    ],
)
def test_an_integer_start_with_real_moves_says_to_write_a_real(options):
    with pytest.raises(ValueError, match=r"`initial` holds integers.*write 1\.0"):
        pm.mh_sample(standard, 1, **options, **QUIET)


def test_rounded_steps_are_not_a_surprise(caplog):
    pm.mh_sample(standard, 1, 5, tune=0, proposal=RandomWalk(scale=2), **QUIET)
    assert "write 1.0" in caplog.text


@pytest.mark.parametrize("initial", [None, "one", [], np.nan, [1.0, np.inf], [[1.0], [1.0, 2.0]]])
def test_a_bad_initial_is_an_error(initial):
    with pytest.raises((TypeError, ValueError), match="`initial` is"):
        pm.mh_sample(standard, initial)


@pytest.mark.parametrize("value", [-np.inf, np.inf, np.nan])
def test_logp_must_be_finite_at_the_start(value):
    with pytest.raises(ValueError, match=rf"`logp` is {value} at x = 3\..*`initial`"):
        pm.mh_sample(lambda x: value, 3.0, **QUIET)


def test_swapped_or_misplaced_arguments_are_errors():
    with pytest.raises(TypeError, match=r"`logp` is 0\.0"):
        pm.mh_sample(0.0, standard)
    with pytest.raises(TypeError, match="`proposal=`"):
        pm.mh_sample(standard, 0.0, step=pm.MetropolisHastings())


def test_a_box_that_raises_stop_iteration_is_an_error():
    values = iter(range(10))
    with pytest.raises(RuntimeError, match="StopIteration"):
        pm.mh_sample(lambda x: next(values), 0.0, **QUIET)


@pytest.mark.parametrize("initial", [0, [1, 2], np.zeros((2, 2), np.int32)])
def test_an_integer_start_needs_a_dtype_or_a_proposal(initial):
    with pytest.raises(ValueError, match=r"write 1\.0.*dtype=int"):
        pm.mh_sample(standard, initial)


def test_dtype_says_what_an_integer_start_means():
    count = pm.mh_sample(lambda k: -abs(k) * np.log(2), 0, dtype=int, cores=1, **QUIET)
    assert_moments(count.posterior["x"].values, 0, 4)
    real = pm.mh_sample(lambda x: standard((x - 0.3) / 0.1), 0, dtype=float, cores=1, **QUIET)
    assert_moments(real.posterior["x"].values, 0.3, 0.01)
    with pytest.raises(ValueError, match="`dtype` is"):
        pm.mh_sample(standard, 0.5, dtype=int)
