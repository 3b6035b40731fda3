"""A short run of the fuzzer, the faults that it found, and proof that it can fail."""

import numpy as np
import pytest
from fuzz.random_models import Inputs, Structure, Variable
from fuzz.run import fuzz, is_clear, outcomes

import ppmh as pm
from ppmh.model import reduction


def test_random_models_match_numpy_or_give_a_clear_error():
    tally = fuzz(100, seed=0, each=3)
    assert tally["matched"] > 25 and tally["clear error"] > 5


def test_a_wrong_density_shows(monkeypatch):
    total = reduction.reduced_sum
    monkeypatch.setattr(reduction, "reduced_sum", lambda elements: total(elements) + 1e-6)
    structure = Structure((Variable("Normal", (), None, (None, None), None),), False, "default", 4)
    with pytest.raises(AssertionError, match="lp is"):
        outcomes(structure, Inputs(0, (0, 0), "array", None, (None,), None))


def test_an_error_from_inside_a_library_is_not_clear():
    with pytest.raises(ValueError) as caught:
        np.ones(2) + np.ones(3)
    assert not is_clear(caught.value)


def test_a_count_cannot_start_beyond_the_integers():
    with pm.Model(), pytest.raises(ValueError, match=r"'k' cannot start at 1e\+300"):
        pm.Poisson("k", 3)
        pm.sample(initvals={"k": 1e300})


def test_a_model_whose_unknowns_are_all_empty():
    with pm.Model(), pytest.raises(ValueError, match=r"nothing to sample: x has shape \(0,\)"):
        pm.Normal("x", shape=0)
        pm.sample()


def test_a_single_index_out_of_range_names_its_variable():
    with pm.Model(), pytest.raises(IndexError, match=r"3 is out of range for x, of shape \(2, 3\)"):
        pm.Normal("x", shape=(2, 3))[None, ..., 3]


def test_a_log_density_so_large_that_its_mean_rounds_above_it():
    mean = Variable("Normal", (1,), None, (None, None), None)
    data = Variable("Normal", (2, 3), "constant", ((0, "slope"), None), None)
    inputs = Inputs(50000, (-150, -1), "array", None, (None,), None)
    assert outcomes(Structure((mean, data), False, "black box", 4), inputs) == ["matched"]


def test_chains_too_close_together_to_standardise():
    scale = Variable("Gumbel", (), None, (None, None), None)
    data = Variable("Normal", (), "constant", (None, (0, "largest")), 4)
    other = Variable("Normal", (3,), "varied", (None, None), None)
    inputs = Inputs(59507, (150, 300), "array", None, (None, 1e-09, 1e-300, 3), None)
    structure = Structure((scale, data, other), False, "black box", 4)
    assert outcomes(structure, inputs) == ["matched"] * 4


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("size", [19, 60])
def test_a_single_chain_with_any_short_warm_up(size):
    with pm.Model():
        pm.Gumbel("x", 0, 1, shape=size)
        for tune in range(30):
            idata = pm.sample(
                2, tune=tune, chains=1, random_seed=1, compute_convergence_checks=False
            )
            assert np.isfinite(idata.sample_stats["lp"]).all()
