"""Exact finite chains, against closed forms and against the sampler."""

import math
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pytest
from monte_carlo import assert_mean
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats

import ppmh as pm
from ppmh.markov import MarkovChain, metropolis_hastings

TWO = [[1 / 3, 2 / 3], [1 / 2, 1 / 2]]
ISLANDS = np.arange(1, 7)


def ring(count, forward=0.5, back=0.5):
    here = np.arange(count)
    turn = sparse.csr_array((np.ones(count), (here, (here + 1) % count)))
    return forward * turn + back * turn.T + (1 - forward - back) * sparse.eye_array(count)


def random_matrix(count, seed=0):
    return np.random.default_rng(seed).dirichlet(np.ones(count), count)


@pytest.mark.parametrize(
    "form",
    [
        list,
        np.float32,
        pd.DataFrame,
        sparse.csr_matrix,
        sparse.coo_array,
        lambda x: pl.DataFrame(x, orient="row"),
        lambda x: [[Fraction(p).limit_denominator(9) for p in row] for row in x],
    ],
)
def test_two_states(form):
    chain = MarkovChain(form(TWO), ["rain", "sun"])
    assert_allclose(chain.stationary(), [3 / 7, 4 / 7], rtol=1e-7)
    assert chain.is_invariant([3, 4])
    assert not chain.is_invariant([0.5, 0.5])
    assert chain.is_reversible() and chain.is_irreducible() and chain.period() == 1
    assert chain.spectral_gap() == pytest.approx(5 / 6)
    for steps in (0, 1, 2, 5, 10**18):
        rain = 3 / 7 + 4 / 7 * (-1 / 6) ** steps
        assert_allclose(chain.law_after(steps, "rain"), [rain, 1 - rain], rtol=1e-7)


def test_a_cycle_keeps_the_uniform_law_but_is_not_reversible():
    chain = MarkovChain(ring(3, 1, 0).toarray())
    assert chain.is_invariant([1 / 3] * 3)
    assert_allclose(chain.stationary(), 1 / 3)
    assert not chain.is_reversible()
    assert chain.period() == 3 and chain.spectral_gap() == 0
    assert_array_equal(chain.law_after(1000, [0.25, 0.75, 0]), [0, 0.25, 0.75])
    assert not MarkovChain(ring(3, 0.6, 0.3)).is_reversible()
    assert MarkovChain(ring(6)).period() == 2 and MarkovChain(ring(7)).period() == 1


def test_king_markov_is_reversible_with_the_populations_as_its_law():
    chain = metropolis_hastings(ISLANDS, ring(6).toarray(), ISLANDS)
    assert chain.is_reversible()
    assert_allclose(chain.stationary(), ISLANDS / 21)
    assert_allclose(chain.P[5], [1 / 12, 0, 0, 0, 5 / 12, 1 / 2])


@pytest.mark.parametrize("forward", [0.5, 0.8])
def test_the_samplers_transitions_match_the_exact_matrix(forward):
    def draw(rng, island):
        return (island + (0 if rng.random() < forward else -2)) % 6 + 1

    def logq(to, given):
        return math.log(forward if to == given % 6 + 1 else 1 - forward)

    exact = metropolis_hastings(ISLANDS, ring(6, forward, 1 - forward).toarray()).P

    def agreement(proposal):
        result = pm.mh_sample(math.log, 1, 4000, proposal=proposal, tune=0, random_seed=1)
        x = result.posterior["x"].values - 1
        counts = np.zeros((6, 6))
        np.add.at(counts, (x[:, :-1], x[:, 1:]), 1)
        expected = counts.sum(axis=1, keepdims=True) * exact
        possible = exact > 1e-12
        statistic = ((counts - expected)[possible] ** 2 / expected[possible]).sum()
        return not counts[~possible].any() and stats.chi2.sf(statistic, possible.sum() - 6) > 1e-5

    assert agreement(pm.proposals.Custom(draw, logq))
    assert agreement(pm.proposals.Custom(draw, symmetric=True)) == (forward == 0.5)


def test_any_proposal_is_corrected_and_empty_states_are_left():
    weights, proposal = np.array([3, 0, 1, 0, 8]), random_matrix(5)
    proposal[0] = [0.2, 0.3, 0, 0.1, 0.4]  # so 2 can propose 0, but not the reverse
    chain = metropolis_hastings(weights, proposal)
    assert chain.P[2, 0] == 0
    assert_allclose(chain.stationary(), weights / 12)
    assert chain.is_reversible() and not chain.is_irreducible()


@pytest.mark.parametrize("count", [1, 3, 64, 65, 150])
def test_dense_chains_agree_with_matrix_powers(count):
    matrix = random_matrix(count)
    chain = MarkovChain(matrix)
    assert_allclose(chain.stationary(), np.linalg.matrix_power(matrix, 512)[0])
    assert_allclose(chain.law_after(3, 0), np.linalg.matrix_power(matrix, 3)[0])
    second = np.sort(np.abs([0, *np.linalg.eigvals(matrix)]))[-2]
    assert chain.spectral_gap() == pytest.approx(1 - second)


def test_rare_moves_keep_their_accuracy():
    weights = np.array([1, 1e-200, 3, 1e-100])
    assert_allclose(metropolis_hastings(weights, ring(4)).stationary(), weights / 4, rtol=1e-10)
    leaving = np.array([1e-30, 1e-18, 3e-30])
    chain = MarkovChain(np.eye(3) + leaving[:, None] * np.roll(np.eye(3), 1, axis=1))
    assert_allclose(chain.stationary(), (1 / leaving) / (1 / leaving).sum(), rtol=1e-12)
    assert chain.is_invariant(1 / leaving) and not chain.is_invariant([1, 1, 1])


def test_large_sparse_chains_stay_sparse():
    count = 30_001
    weights = np.exp(30 * np.cos(np.arange(count) * 4 * np.pi / count))
    chain = metropolis_hastings(weights, ring(count))
    assert sparse.issparse(chain.P) and chain.is_reversible()
    assert_allclose(chain.stationary(), weights / weights.sum(), rtol=1e-9)
    leaving = np.random.default_rng(0).uniform(0.1, 0.9, count)
    one_way = sparse.diags_array(leaving) @ ring(count, 1, 0) + sparse.diags_array(1 - leaving)
    assert_allclose(MarkovChain(one_way).stationary(), (1 / leaving) / (1 / leaving).sum())
    assert MarkovChain(ring(count)).law_after(2, 0)[0] == 0.5


def test_sparse_chains_that_mix_slowly_or_drift_are_still_exact():
    count, rare = 1500, 1e-14
    cycles = sparse.block_diag([ring(count, 1, 0)] * 2).tolil()
    cycles[0, 1], cycles[0, count] = 1 - rare, rare
    cycles[count, count + 1], cycles[count, 0] = 1 - 3 * rare, 3 * rare
    assert MarkovChain(cycles).stationary()[:count].sum() == pytest.approx(0.75, rel=1e-10)
    here = np.arange(20_000)
    for sign in (1, -1):  # the law spans far more than a float can
        ends = np.clip([here + 2 * sign, here - sign], 0, here[-1]).ravel()
        chain = MarkovChain(sparse.csr_array((np.full(len(ends), 0.5), (np.tile(here, 2), ends))))
        assert chain.is_invariant(chain.stationary()) and not chain.is_reversible()


def test_spectral_gaps_of_large_sparse_chains():
    count = 2501
    lazy, busy = MarkovChain(ring(count, 0.25, 0.25)), MarkovChain(ring(count))
    assert lazy.spectral_gap() == pytest.approx((1 - math.cos(2 * math.pi / count)) / 2)
    assert busy.spectral_gap() == pytest.approx(1 - math.cos(math.pi / count), rel=1e-4)
    first = sparse.csr_array(
        (np.ones(count), (np.arange(count), np.zeros(count, int))), (count, count)
    )
    slow = MarkovChain([[0.99, 0.01], [0.02, 0.98]]).P
    assert MarkovChain(sparse.kron(first, slow)).spectral_gap() == pytest.approx(0.03)


def test_a_simulated_path_obeys_the_law_of_large_numbers():
    chain = metropolis_hastings(ISLANDS, ring(6), ISLANDS)
    path = chain.simulate(50_000, 3, random_seed=1)
    assert path[0] == 3 and len(path) == 50_001
    assert_mean(path[None, :, None] == ISLANDS, ISLANDS / 21)
    assert_array_equal(path[:100], chain.simulate(99, 3, random_seed=1))
    pairs = MarkovChain([[0, 1], [1, 0]], [(0, 1), (1, 0)])
    assert list(pairs.simulate(2, (1, 0))) == [(1, 0), (0, 1), (1, 0)]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: MarkovChain([[0.5, 0.5], [0.5, 0.4]]), "Row 1 of `P` sums to 0.9. .* sum to 1"),
        (lambda: MarkovChain(np.transpose(TWO)), "transpose it"),
        (lambda: MarkovChain([[1.5, -0.5], [0, 1]]), "holds -0.5"),
        (lambda: MarkovChain([[np.nan, 1], [0, 1]]), "holds nan"),
        (lambda: MarkovChain([[0.5, 0.5]]), "square"),
        (lambda: MarkovChain(TWO, "aa"), "2 different labels"),
        (lambda: MarkovChain(np.eye(2), "ab").stationary(), "not unique.*'a'"),
        (lambda: MarkovChain(TWO).law_after(1, "fog"), "'fog' is not a state"),
        (lambda: MarkovChain(TWO).law_after(-1, 0), "`steps` is -1"),
        (lambda: MarkovChain(TWO).is_invariant([1, 2, 3]), "Give 2 values"),
        (lambda: metropolis_hastings([1, -2], TWO), "`weights` holds -2"),
        (lambda: metropolis_hastings([0, 0], TWO), "all zeros"),
        (lambda: metropolis_hastings([1, 2], np.ones((2, 2))), "`proposal_matrix` sums to 2"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
