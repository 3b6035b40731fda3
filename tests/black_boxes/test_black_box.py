import math

import numpy as np
import pytest
from monte_carlo import assert_mean, assert_moments

import ppmh as pm
from ppmh.graph import gradient, placeholder

QUIET = {"progressbar": False, "compute_convergence_checks": False, "random_seed": 1, "cores": 1}
WALK = pm.proposals.RandomWalk(scale=1.5)


def draws_of(logp, initial=0.0, draws=30, **options):
    options = {"tune": 0, "proposal": WALK, **QUIET, **options}
    return pm.mh_sample(logp, initial, draws, **options).posterior["x"].values


def with_gradient(logp, initial, grad, draws=500, **options):
    options = {"tune": None, "proposal": pm.proposals.Hamiltonian(), **options}
    return draws_of(logp, initial, draws, grad=grad, **options)


def standard(x):
    return -0.5 * np.sum(x * x)


def test_a_box_that_changes_or_keeps_its_argument_does_no_harm():
    kept = []

    def careless(x):
        kept.append((x, x.copy()))
        return standard(x)

    def destructive(x):
        value = standard(x)
        x[:] = 99.0
        return value

    expected = draws_of(standard, np.zeros(2))
    assert np.array_equal(draws_of(careless, np.zeros(2)), expected)
    assert all(np.array_equal(*pair) for pair in kept)
    assert np.array_equal(draws_of(destructive, np.zeros(2)), expected)


def simulated(simulate, *data):
    with pm.Model():
        a = pm.Normal("a")
        pm.Normal("y", pm.BlackBox(simulate, a, *data, shape=3), 1, observed=[1.0, 2.0, 3.0])
        step = pm.MetropolisHastings(proposal=WALK)
        return pm.sample(30, tune=0, step=step, **QUIET).posterior["a"].values


def test_a_box_may_refill_one_result_and_write_to_its_data():
    times, buffer = np.arange(3.0), np.empty(3)
    expected = simulated(lambda a: a * times)
    assert np.array_equal(simulated(lambda a: np.multiply(a, times, out=buffer)), expected)
    assert np.array_equal(simulated(lambda a, t: np.multiply(a, t, out=t), times), expected)


@pytest.mark.parametrize("container", [np.asarray, lambda x: pm.Data("t", x)])
def test_data_is_bound_once_in_plain_memory(container):
    seen = []

    def loglike(counts, a, order):
        seen.append(counts)
        assert counts.flags.c_contiguous and counts.dtype == np.int64
        return -(a**2) * len(range(order))

    with pm.Model():
        pm.Potential("fit", pm.BlackBox(loglike, container([7, 7, 7]), pm.Normal("a"), 2))
        pm.sample(10, tune=0, step=pm.MetropolisHastings(proposal=WALK), **QUIET)
    assert len(seen) == 4 * 11
    assert len({id(each) for each in seen}) == 1


def test_a_vectorized_box_gets_a_row_per_chain_of_every_input():
    def loglike(a, data):
        assert data.shape == (len(a), 2)
        return -0.5 * np.sum((data - a[:, None]) ** 2, axis=1)

    with pm.Model():
        pm.Potential("fit", pm.BlackBox(loglike, pm.Normal("a"), [1.0, 2.0], vectorized=True))
        result = pm.sample(1500, tune=50, step=pm.MetropolisHastings(proposal=WALK), **QUIET)
    assert_moments(result.posterior["a"].values, 1.0, 1 / 3)


@pytest.mark.parametrize(
    ("result", "error", "words"),
    [
        (None, TypeError, "returned None.*`return`"),
        ([None], TypeError, r"returned \[None\]"),
        ("1.5", TypeError, "real numbers"),
        (1j, TypeError, "real numbers"),
        ({"logp": 1.0}, TypeError, "real numbers"),
        ((1.0, [1.0, 2.0]), TypeError, "real numbers"),
        (np.zeros(3), ValueError, r"shape \(3,\), not \(\)"),
    ],
)
def test_a_bad_result_is_an_error(result, error, words):
    with pytest.raises(error, match=words):
        draws_of(lambda x: result if x > 1 else 0.0)


@pytest.mark.parametrize("form", [int, np.float32, np.array, lambda x: [x], pm.math.as_node])
def test_any_form_of_a_number_is_a_result(form):
    expected = draws_of(lambda x: -float(math.floor(abs(x))))
    assert np.array_equal(draws_of(lambda x: form(-math.floor(abs(x)))), expected)


def test_a_vectorized_box_must_not_sum_over_chains():
    with pytest.raises(ValueError, match="one result per row"):
        draws_of(standard, vectorized=True)


def test_an_exception_names_the_point_as_it_was_given():
    seen = []

    def fragile(x):
        if x[0] > 1:
            seen.append(x.tolist())
            x[:] = 0
            raise ZeroDivisionError("stiff")
        return 0.0

    with pytest.raises(ZeroDivisionError) as caught:
        draws_of(fragile, np.zeros(2))
    assert caught.traceback[-1].name == "fragile"
    (note,) = [note for note in caught.value.__notes__ if "`fragile` at x = " in note]
    assert [float(x) for x in note.split("[")[1].rstrip("].").split(",")] == seen[0]


def test_no_call_is_made_where_the_prior_is_zero():
    with pm.Model():
        r = pm.Exponential("r", 1)
        pm.Potential("fit", pm.BlackBox(lambda r: math.log(r) - 2 * r, r))
        step = pm.MetropolisHastings(proposal=pm.proposals.RandomWalk(scale=3))
        result = pm.sample(4000, tune=50, step=step, **QUIET)
    assert_moments(result.posterior["r"].values, 2 / 3, 2 / 9)


@pytest.mark.parametrize("vectorized", [False, True])
def test_an_unbiased_estimate_gives_the_exact_posterior(vectorized):
    noises = []

    def estimate(t, *, rng):
        noises.extend(np.ravel(z := rng.standard_normal(np.shape(t))))
        return -0.5 * t**2 - 0.5 * (1 - t) ** 2 + z - 0.5

    options = {"draws": 2500, "tune": 50, "rng": True, "vectorized": vectorized}
    draws = draws_of(estimate, **options)
    assert_moments(draws, 0.5, 0.5)
    assert len(noises) == len(set(noises)) == 4 * 2551
    assert np.array_equal(draws_of(estimate, **options | {"draws": 20}), draws[:, :20])


def test_each_noisy_box_has_its_own_noise():
    def noise(_, rng):
        return rng.standard_normal()

    def drawn():
        with pm.Model():
            a, b = pm.Normal("a"), pm.Normal("b")
            pm.Deterministic(
                "z", pm.math.stack([pm.BlackBox(noise, x, rng=True) for x in (a, a, b)])
            )
            step = pm.MetropolisHastings(proposal=WALK)
            return pm.sample(300, tune=0, step=step, **QUIET).posterior["z"].values

    z = drawn()
    assert_mean(z * np.roll(z, 1, axis=2), 0.0)
    assert np.array_equal(z, drawn())


def test_noise_in_separate_likelihoods_is_independent():
    def estimate(value, t, rng):
        return -0.5 * (value - t) ** 2 + 0.3 * t * rng.standard_normal() - (0.3 * t) ** 2 / 2

    with pm.Model():
        t = pm.Normal("t")
        for name in "xy":
            logp = lambda value, t: pm.BlackBox(estimate, value, t, rng=True)  # noqa: E731
            pm.CustomDist(name, t, logp=logp, observed=3.0)
        result = pm.sample(5000, tune=50, step=pm.MetropolisHastings(proposal=WALK), **QUIET)
    assert_moments(result.posterior["t"].values, 2.0, 1 / 3)  # shared noise gives a mean of 2.13


def test_gradients_reach_each_input():
    a, b, t = placeholder("a"), placeholder("b", (2,)), np.arange(3.0)
    k = pm.math.cast(a, np.dtype(np.int64))
    by_a, by_b = (lambda a, t: a * 0 + t), (lambda b: np.tile(2 * b, (3, 1)))
    for grad in (
        lambda a, t, b, k: (by_a(a, t), None, by_b(b), None),
        lambda a, t, b, k: [by_a(a, t), by_b(b)],
    ):
        box = pm.BlackBox(lambda a, t, b, k: a * t + b @ b, a, t, b, k, shape=3, grad=grad)
        assert box.attr.has_gradient
        ours, exact = (gradient(pm.math.sin(x).sum(), [a, b]) for x in (box, a * t + b @ b))
        for found, expected in zip(ours, exact, strict=True):
            point = {a: 0.3, b: [0.5, -1.0]}
            assert np.allclose(found.eval(point), expected.eval(point))


@pytest.mark.parametrize("vectorized", [False, True])
def test_a_gradient_guides_the_chains_and_is_never_computed_twice(vectorized):
    scales, places = np.array([0.1, 1.0, 10.0]), []

    def grad(x):
        places.extend(map(tuple, np.atleast_2d(x)))
        return -x / scales**2

    def logp(x):
        return -0.5 * np.sum((x / scales) ** 2, axis=-1)

    draws = with_gradient(logp, np.ones(3), grad, vectorized=vectorized)
    assert_moments(draws, 0.0, scales**2)
    moves = [place for place in places if place != (1.0, 1.0, 1.0)]
    assert len(moves) == len(set(moves))
    assert len(places) - len(moves) == 4 + 1  # the starts, and the check
    assert abs(np.corrcoef(draws[0, 1:, 2], draws[0, :-1, 2])[0, 1]) < 0.5


def test_the_gradient_is_not_called_where_the_value_is_not_finite():
    def grad(x):
        assert x > 0
        return 2 / x - 1

    assert_mean(with_gradient(lambda x: 2 * math.log(x) - x if x > 0 else -np.inf, 1.0, grad), 3)


@pytest.mark.parametrize("initial", [np.zeros(2), np.array([1.0, -2.0])])
@pytest.mark.parametrize("grad", [lambda x: x, lambda x: -2 * x, lambda x: -x * [1, 0]])
def test_a_wrong_gradient_is_caught_even_from_the_mode(initial, grad):
    with pytest.raises(ValueError, match=r"derivative by x\[\d\], but finite differences"):
        with_gradient(standard, initial, grad, 5, tune=5)


@pytest.mark.parametrize(
    ("logp", "initial", "grad"),
    [
        (lambda x: -abs(x), 0.0, lambda x: -np.sign(x)),
        (lambda x: -x if x >= 0 else -np.inf, 0.0, lambda x: -1),
        (lambda x: np.float32(standard(x)), 1.3, lambda x: -x),
        (lambda x: 1e9 + standard(x), 1e-3, lambda x: -x),
        (lambda x: standard(x * 1e9), 1e-9, lambda x: -x * 1e18),
    ],
)
def test_a_right_gradient_passes_at_awkward_points(logp, initial, grad):
    assert np.isfinite(with_gradient(logp, initial, grad, 5, tune=5)).all()


@pytest.mark.parametrize(
    ("result", "words"), [(None, "returned None"), (np.zeros(3), r"shape \(3,\).*\(2,\) for x")]
)
def test_a_gradient_of_the_wrong_form_is_an_error(result, words):
    with pytest.raises((TypeError, ValueError), match=words):
        with_gradient(standard, np.ones(2), lambda x: result)
