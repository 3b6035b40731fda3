"""Noise has the stated laws, and its streams are independent."""

import numpy as np
import pytest
from scipy import stats

from ppmh.graph import INT, Noise, as_node, evaluate, loop, placeholder
from ppmh.graph.noise import GAMMA, scramble, unit_interval

N = 20_000
LEVEL = 1e-4

LAWS = {
    "random": (lambda noise: noise.random(N), stats.uniform()),
    "uniform": (lambda noise: noise.uniform(2, np.full(N, 5.0)), stats.uniform(2, 3)),
    "normal": (lambda noise: noise.normal(1, 2, (N // 4, 4)), stats.norm(1, 2)),
    "exponential": (lambda noise: noise.standard_exponential(N), stats.expon()),
    "gamma": (lambda noise: noise.standard_gamma(0.3, N), stats.gamma(0.3)),
    "python": (
        lambda noise: noise.python(lambda g, n: g.standard_t(n, N), 3, shape=(N,)),
        stats.t(3),
    ),
}


def stream(key):
    return Noise(as_node(key))


def are_independent(first, second):
    """Test two samples of uniform numbers on an 8 by 8 table."""
    table, *_ = np.histogram2d(first, second, 8, [[0, 1], [0, 1]])
    return stats.chisquare(table.ravel()).pvalue > LEVEL


@pytest.mark.parametrize("name", LAWS)
def test_laws(name):
    draw, law = LAWS[name]
    draws = draw(stream(1)).eval().ravel()
    assert stats.kstest(draws, law.cdf).pvalue > LEVEL
    assert stats.kstest(1.2 * draws, law.cdf).pvalue < LEVEL
    assert are_independent(law.cdf(draws[::2]), law.cdf(draws[1::2]))


def test_integers_cover_the_half_open_range():
    values, counts = np.unique(stream(2).integers(-2, 3, N).eval(), return_counts=True)
    assert values.tolist() == [-2, -1, 0, 1, 2]
    assert stats.chisquare(counts).pvalue > LEVEL


def test_words_are_splitmix64_and_never_reach_the_ends():
    assert int(scramble(GAMMA)) % 2**64 == 0xE220A8397B1DCDAF  # its first word from seed 0
    low, high = unit_interval([0, -1]).eval()
    assert 0 < low < high < 1


def test_streams_forks_and_neighbouring_keys_are_independent():
    noise = stream(0)
    sources = [noise, noise, stream(1), stream(-1), noise.fork(0), noise.fork(0)]
    sources += [stream(0).fork(1), stream(1).fork(0), stream(0).fork(2).fork(0)]
    samples = [source.random(N).eval() for source in sources]
    for i, first in enumerate(samples):
        assert not are_independent(first, first)
        assert all(are_independent(first, second) for second in samples[:i])
    assert len(np.unique(samples)) == N * len(samples)  # no stream is another one shifted


def test_first_draws_of_consecutive_keys_and_forks_are_independent():
    for noise in (stream(np.arange(N)), stream(7).fork(np.arange(N))):
        first, second = noise.random().eval(), noise.random().eval()
        assert are_independent(first, second)
        assert are_independent(first[::2], first[1::2])


def test_each_pass_of_a_loop_draws_afresh_and_a_key_repeats():
    key = placeholder("key", (), INT)
    noise = Noise(key)
    (walk,) = loop(9, [np.zeros(N)], lambda i, x: [x[0] + noise.fork(i).standard_normal(N)])
    outputs = [walk, noise.python(lambda generator: generator.random(), shape=())]
    first, other, again = (evaluate(outputs, {key: value}) for value in (5, 6, 5))
    assert stats.kstest(first[0], stats.norm(0, 3).cdf).pvalue > LEVEL
    np.testing.assert_equal(first, again)
    assert first[1] != other[1]
