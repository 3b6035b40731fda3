"""A huge shape parameter leaves the limiting family, not the rounding error of log-gammas."""

import numpy as np
import pytest
from monte_carlo import assert_mean
from scipy import stats

import ppmh as pm

COUNTS, CHANCES = np.array([0, 3, 7]), np.array([0.2, 0.3, 0.5])
LIMITS = {
    "Beta": lambda a: (
        pm.logp(pm.Beta.dist(2.5, a), 3 / a) - np.log(a),
        stats.gamma(2.5).logpdf(3),
    ),
    "BetaBinomial": lambda a: (
        pm.logp(pm.BetaBinomial.dist(0.3 * a, 0.7 * a, 10), COUNTS),
        stats.binom(10, 0.3).logpmf(COUNTS),
    ),
    "DirichletMultinomial": lambda a: (
        pm.logp(pm.DirichletMultinomial.dist(10, a * CHANCES), COUNTS),
        stats.multinomial(10, CHANCES).logpmf(COUNTS),
    ),
    "NegativeBinomial": lambda a: (
        pm.logp(pm.NegativeBinomial.dist(4, a), COUNTS),
        stats.poisson(4).logpmf(COUNTS),
    ),
    "StudentT": lambda a: (pm.logp(pm.StudentT.dist(a), 1.5), stats.norm.logpdf(1.5)),
}


@pytest.mark.parametrize("shape", [1e3, 1e5, 1e9, 1e12, 1e17, 1e100])
@pytest.mark.parametrize("family", LIMITS)
def test_the_density_nears_its_limit(family, shape):
    density, limit = LIMITS[family](shape)
    np.testing.assert_allclose(density.eval(), limit, rtol=0, atol=1e-10 + 30 / shape)


def test_counts_without_extra_spread_leave_the_tail_of_a_vague_concentration():
    with pm.Model():
        log_size = pm.Uniform("log_size", 20, 60)  # all as good as binomial
        size = pm.math.exp(log_size)
        pm.BetaBinomial("y", 0.3 * size, 0.7 * size, 10, observed=[2, 3, 4, 3])
        draws = pm.sample(random_seed=1, progressbar=False).posterior["log_size"]
    assert_mean(draws, 40)
