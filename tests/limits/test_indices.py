"""An index out of range is an error or a rejection, never a stray read."""

import numpy as np
import pytest
from monte_carlo import assert_mean
from scipy import stats

import ppmh as pm
from ppmh.compiler import Function
from ppmh.graph import INT, gradient, placeholder
from ppmh.proposals import RandomWalk

TABLE = np.array([0.3, 1.0, 2.5])


def sampled(**options):
    return pm.sample(2000, random_seed=1, **options).posterior


def assert_frequencies(draws, values, weights):
    assert set(np.unique(draws)) == set(values)
    assert_mean(np.asarray(draws)[..., None] == np.array(values), weights / weights.sum())


USES = {
    "a parameter": lambda at: pm.Normal("y", at, 1, observed=1.5),
    "a potential": lambda at: pm.Potential("fit", -0.5 * (at - 1.5) ** 2),
    "a black box": lambda at: pm.Potential("fit", pm.BlackBox(lambda x: -0.5 * (x - 1.5) ** 2, at)),
    "a prior": lambda at: pm.Normal("y", pm.Normal("x", at, 0.6), 0.8, observed=1.5),
}


@pytest.mark.parametrize("use", USES)
def test_an_unknown_index_is_rejected_outside_its_table(use):
    with pm.Model():
        USES[use](pm.math.take(TABLE, pm.Poisson("k", 2)))
        weights = stats.poisson.pmf(range(3), 2) * stats.norm.pdf(1.5, TABLE)
        assert_frequencies(sampled()["k"], range(3), weights)


def test_negative_indices_count_from_the_end_and_no_further():
    with pm.Model():
        k = pm.DiscreteUniform("k", -(10**15), 10**15, initval=0)
        pm.Potential("fit", 0 * pm.Deterministic("at", pm.math.take(TABLE, k)))
        posterior = sampled(step=pm.MetropolisHastings([k], RandomWalk(scale=4)))
    assert_frequencies(posterior["k"], range(-3, 3), np.ones(6))
    np.testing.assert_array_equal(posterior["at"], TABLE[posterior["k"]])


def test_each_element_and_axis_has_its_own_range():
    with pm.Model():
        rows, column = pm.Poisson("rows", 1, shape=4), pm.Poisson("column", 2)
        pm.Potential("at", 0 * pm.Normal("x", shape=(2, 3))[rows, column])
        posterior = sampled()
    assert_frequencies(posterior["rows"], range(2), np.ones(2))
    assert_frequencies(posterior["column"], range(3), stats.poisson.pmf(range(3), 2))


def test_an_index_cast_from_a_continuous_unknown():
    with pm.Model():
        x = pm.Exponential("x", 0.5)
        pm.Potential("steps", np.log(pm.math.take(TABLE, x.astype(int))))
        assert_frequencies(np.floor(sampled()["x"]), range(3), TABLE * np.exp(-0.5 * np.arange(3)))


def test_an_index_that_is_never_in_range_is_named():
    with pm.Model():
        pm.Potential("at", pm.Normal("x", shape=3)[pm.DiscreteUniform("k", 5, 9)])
        with pytest.raises(ValueError, match="index into x"):
            sampled()


def test_compiled_code_reads_and_writes_inside_the_array():
    x, index = placeholder("x", (3,)), placeholder("index", (), INT)
    indices = np.array([3, -4, 2**40, -(2**40), 2**63 - 1, -(2**63), 2**61, 2**32])
    function = Function([x, index], [x[index], *gradient(x[index], [x])])
    values, slopes = function(np.tile(TABLE, (len(indices), 1)), indices)
    assert np.isin(values, TABLE).all()
    np.testing.assert_array_equal(slopes.sum(axis=1), 1)


@pytest.mark.parametrize("bad", [3, 2**40])
def test_a_known_index_out_of_range_is_an_error(bad):
    with pm.Model(), pytest.raises(IndexError, match=f"{bad} is out of range"):
        pm.Normal("x", shape=3)[[0, bad]]


def grouped():
    with pm.Model() as model:
        group = pm.Data("group", [0, 1, 2])
        effects = pm.Normal("effects", pm.Data("means", TABLE), 1)
        pm.Normal("y", effects[group], 1, observed=[0.1, 0.2, 0.3])
    return model


@pytest.mark.parametrize(
    "new",
    [{"group": [0, 1, 3]}, {"group": [0, -4, 1]}, {"group": [0, 2**40, 1]}, {"means": [1, 2]}],
)
@pytest.mark.parametrize(
    "then", [lambda _: sampled(), lambda idata: pm.sample_posterior_predictive(idata)]
)
def test_set_data_cannot_put_an_index_out_of_range(new, then):
    with grouped():
        idata = pm.sample(random_seed=1)
        with pytest.raises((IndexError, ValueError), match=r"out of range|shape|missing category"):
            pm.set_data(new)
            then(idata)


def test_an_unknown_index_follows_a_table_that_set_data_shortens():
    with pm.Model():
        pm.Potential("at", 0 * pm.Data("table", TABLE)[pm.DiscreteUniform("k", 0, 4)])
        assert_frequencies(sampled()["k"], range(3), np.ones(3))
        pm.set_data({"table": TABLE[:2]})
        assert_frequencies(sampled()["k"], range(2), np.ones(2))


def test_a_prediction_does_not_clamp_an_index():
    with pm.Model():
        pm.Deterministic("at", pm.math.take(TABLE, pm.Poisson("k", 2)))
        with pytest.raises((IndexError, ValueError), match="out of range"):
            pm.sample_prior_predictive(200, random_seed=1)


@pytest.mark.parametrize("rows", [False, True])
@pytest.mark.parametrize("shape", [(), (2,)])
def test_an_index_in_a_branch_that_is_not_taken_rules_nothing_out(shape, rows):
    with pm.Model():
        k = pm.DiscreteUniform("k", 0, 5, shape=shape)
        at = pm.math.take(np.outer(TABLE, [0.5, 0.5]) if rows else TABLE, k, axis=0)
        beyond = k[..., None] > 3 if rows else k > 3  # 3 itself is still out of range
        pm.Potential("fit", pm.math.switch(beyond, 0.0, -2 * at))
        weights = np.append(np.exp(-2 * TABLE), [1, 1])
        draws = sampled()["k"]
    assert set(np.unique(draws)) == {0, 1, 2, 4, 5}
    assert_mean(draws.values[..., None] == [0, 1, 4, 5], (weights / weights.sum())[[0, 1, 3, 4]])


def test_an_index_that_is_also_used_outside_the_branch_must_be_in_range():
    with pm.Model():
        k = pm.DiscreteUniform("k", 0, 5)
        at = pm.math.take(TABLE, k)
        pm.Potential("fit", pm.math.switch(k < 3, at, 0.0) - at)
        assert_frequencies(sampled()["k"], range(3), np.ones(3))


ROWS = np.outer(TABLE, [0.25, 0.75])
BEFORE_THE_SWITCH = {
    "a sum": lambda k: pm.math.take(ROWS, k, axis=0).sum(-1),
    "a maximum": lambda k: pm.math.take(ROWS, k, axis=0).max(-1) / 0.75,
    "a product": lambda k: pm.math.take(ROWS, k, axis=0) @ np.ones(2),
    "slices": lambda k: pm.math.take(TABLE, k[::-1])[::-1, None][:, 0],
    "a stack": lambda k: pm.math.stack(list(pm.math.take(TABLE, k))),
    "another lookup": lambda k: pm.math.take(TABLE, pm.math.take([0, 1, 2], k[[1, 0]]))[[1, 0]],
}


@pytest.mark.parametrize("between", BEFORE_THE_SWITCH)
def test_a_switch_protects_each_element_through_other_operations(between):
    with pm.Model() as model:
        k = pm.DiscreteUniform("k", 0, 5, shape=2)
        pm.Potential("fit", pm.math.switch(k > 3, 0.0, BEFORE_THE_SWITCH[between](k)))
    logp, each = model.compile_logp(), np.append(TABLE, [-np.inf, 0, 0]) - np.log(6)
    found = [[logp({"k": [a, b]}) for b in range(6)] for a in range(6)]
    np.testing.assert_allclose(found, each[:, None] + each)


def test_a_density_that_is_zero_outside_its_classes_rules_nothing_out():
    with pm.Model():
        k = pm.DiscreteUniform("k", 0, 3)
        pm.Potential("fit", pm.math.logaddexp(pm.logp(pm.Categorical.dist([0.2, 0.8]), k), 0))
        assert_frequencies(sampled()["k"], range(4), np.array([1.2, 1.8, 1, 1]))


def table_logp(_, k):
    return np.log(pm.math.take(TABLE, k))


@pytest.mark.parametrize(
    "use",
    [
        lambda k: pm.CustomDist("y", k, logp=table_logp, observed=1.0),
        lambda k: pm.Potential("fit", pm.math.scatter_add(1.0, [k], (3,)) * np.log(TABLE)),
    ],
)
def test_an_index_in_a_custom_density_or_a_scatter_is_not_clamped(use):
    with pm.Model():
        use(pm.Poisson("k", 2))
        assert_frequencies(sampled()["k"], range(3), stats.poisson.pmf(range(3), 2) * TABLE)


def test_a_deterministic_never_changes_the_posterior():
    with pm.Model():
        k = pm.DiscreteUniform("k", 0, 4)
        pm.Deterministic("safe", pm.math.switch(k < 3, pm.math.take(TABLE, k), 0))
        pm.Deterministic("cost", pm.math.take(TABLE, k))
        with pytest.raises(IndexError, match="deterministic 'cost' is out of range"):
            sampled()
        assert_frequencies(sampled(var_names=["k", "safe"])["k"], range(5), np.ones(5))


def test_a_mode_does_not_clamp_a_deterministics_index():
    with pm.Model(), pytest.raises(IndexError, match="deterministic 'cost'"):
        pm.Deterministic("cost", pm.math.take(TABLE, pm.Normal("x", 7.5).astype(int)))
        pm.find_MAP(progressbar=False)


CODES = np.array([0, -1, 1, 2], "int8")
LOOKUPS = {
    "an array": lambda pm, x: x[CODES],
    "a list": lambda pm, x: x[None][0, CODES.tolist()],
    "data": lambda pm, x: x[pm.Data("codes", CODES)],
    "shifted data": lambda pm, x: x[pm.Data("codes", CODES + 1) - 1],
    "take": lambda pm, x: x.take(CODES),
}


@pytest.mark.parametrize("lookup", LOOKUPS)
@pytest.mark.parametrize("library", ["ppmh", "pymc"])
def test_a_negative_code_is_refused(library, lookup):
    own = pytest.importorskip(library)
    with pytest.raises(IndexError, match=r"into .* holds -1.*missing category.*% length"):
        with own.Model() as model:
            own.Normal("y", LOOKUPS[lookup](own, own.Normal("x", shape=3)), observed=CODES)
        sampled(model=model)


@pytest.mark.filterwarnings("error:ppmh cannot translate")
@pytest.mark.parametrize("library", ["ppmh", "pymc"])
def test_a_short_list_counts_from_the_end(library):
    own = pytest.importorskip(library)
    with own.Model() as model:
        x = own.Normal("x", shape=(2, 3))
        own.Deterministic("ends", x[..., [0, -1]])
    draws = pm.sample(20, model=model, random_seed=1, compute_convergence_checks=False).posterior
    np.testing.assert_array_equal(draws["ends"], draws["x"][..., [0, 2]])


def test_counting_from_the_end_can_be_said():
    x = placeholder("x", (2, 3))
    values = np.arange(6.0).reshape(2, 3)
    for pick in [lambda x: x[-1, -2:], lambda x: x[[1, 0], -1], lambda x: x[0, CODES % 3]]:
        np.testing.assert_array_equal(pick(x).eval({x: values}), pick(values))
