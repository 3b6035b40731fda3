"""Censoring, users' own families, and the errors for bad arguments."""

import numpy as np
import pytest
from distributions.cases import LEVEL, assert_gradients, fit, noise_draws
from numpy.testing import assert_allclose
from scipy import stats

import ppmh.distributions as d
from ppmh import math as m
from ppmh.graph import placeholder

INF, NORMAL = np.inf, d.Normal.dist()


def test_censoring_piles_the_tails_on_the_limits():
    dist, whole = d.Censored.dist(d.Normal.dist(1, 2), 0, 2), stats.norm(1, 2)
    x = [-1, 0, 1, 2, 3]
    assert_allclose(
        dist.logp(x).eval(), [-INF, whole.logcdf(0), whole.logpdf(1), whole.logsf(2), -INF]
    )
    assert_allclose(dist.logcdf(x).eval(), [-INF, whole.logcdf(0), whole.logcdf(1), 0, 0])
    kinds = d.Categorical.dist([whole.cdf(0), whole.cdf(2) - whole.cdf(0), whole.sf(2)])
    for drawn in (d.draw(dist, 4000, 1), noise_draws(dist, 4000)):
        assert fit(1 * (drawn > 0) + (drawn == 2), kinds) > LEVEL
    with pytest.raises(ValueError, match="must be observed"):
        dist.support.transform()


def test_limits_may_be_infinite_in_some_rows():
    times, upper = np.array([0.5, 2.0, 90.0]), np.array([INF, 2.0, 90.0])
    whole = stats.weibull_min(1.5, 0, 2)

    def censored(alpha, beta):
        return d.Censored.dist(d.Weibull.dist(alpha, beta), None, upper).logp(times)

    assert_allclose(censored(1.5, 2).eval(), [whole.logpdf(0.5), *whole.logsf(times[1:])])
    assert_gradients(censored, {"alpha": 1.5, "beta": 2.0})

    lower, upper = np.array([-INF, 1, -INF, 60]), np.array([INF, INF, 3, 99])
    x = np.array([0.5, 2.0, 2.5, 60.1])

    def truncated(mu, sigma):
        return d.TruncatedNormal.dist(mu, sigma, lower=lower, upper=upper)

    assert_allclose(truncated(0, 1).logp(x).eval(), stats.truncnorm(lower, upper).logpdf(x))
    assert_gradients(lambda **given: truncated(**given).logp(x), {"mu": 0.0, "sigma": 1.0})
    assert np.isfinite(truncated(0, 1).logp(truncated(0, 1).typical()).eval()).all()
    for column, start, end in zip(d.draw(truncated(0, 1), 3000, 1).T, lower, upper, strict=True):
        assert stats.kstest(column, stats.truncnorm(start, end).cdf).pvalue > LEVEL


def test_a_component_outside_its_support_leaves_the_gradient_finite():
    def logp(mu, rate):
        parts = [d.LogNormal.dist(mu, 1), d.Gamma.dist(2, rate), NORMAL]
        return d.Mixture.dist([0.5, 0.2, 0.3], parts).logp([-1.0, 0.0, 2.0])

    assert_gradients(logp, {"mu": 0.3, "rate": 1.5})


def test_a_chance_of_zero_leaves_the_gradient_finite():
    present, seen = np.array([0, 1]), np.array([0, 2])
    assert_gradients(lambda p: d.Binomial.dist(3, present * p).logp(seen), {"p": 0.4})
    assert_gradients(lambda mu: d.Poisson.dist(present * mu).logp(seen), {"mu": 0.4})


def test_a_mixture_spans_its_components():
    support = d.Mixture.dist([0.5, 0.5], d.Uniform.dist([0, 3], [1, 5])).support
    assert (support.lower, support.upper) == (0, 5)


def test_a_custom_logp_that_sums_its_rows_counts_once():
    x = np.array([1.0, 2, 3])
    dist = d.CustomDist.dist(0.5, logp=lambda x, mu: -m.square(x - mu).sum(), shape=3)
    assert_allclose(dist.logp(x).sum().eval(), -np.square(x - 0.5).sum())


def test_a_custom_random_sees_one_draw_of_its_parameters():
    def random(mu, scale, rng, size):
        assert (mu.shape, scale.shape, size) == ((3,), (), None)
        return scale * mu[::-1]

    mu = placeholder("mu", (3,))
    dist = d.CustomDist.dist(mu, 2.0, random=random, signature="(n),()->(n)")
    rows = np.arange(12.0).reshape(4, 3)
    assert_allclose(dist.draw_many(np.random.default_rng(1), 4, {mu: rows}), 2 * rows[:, ::-1])


def test_a_custom_dist_may_compose_families():
    def dist(mu, size):
        return d.Truncated.dist(d.Normal.dist(mu, size=size) * 2, lower=0)

    expected = stats.truncnorm(-1, INF, 2, 2).logpdf([-1, 0.5])
    assert_allclose(d.CustomDist.dist(1.0, dist=dist).logp([-1, 0.5]).eval(), expected)


def test_series_follow_a_new_length_unless_steps_fixed_it():
    assert d.AR.dist(0.5, init_dist=NORMAL, shape=4).with_shape((2, 6)).event_shape == (6,)
    with pytest.raises(ValueError, match="does not fit"):
        d.GaussianRandomWalk.dist(init_dist=NORMAL, steps=3, shape=6)
    with pytest.warns(UserWarning, match="init_dist"):
        d.GaussianRandomWalk.dist(steps=3)


def test_known_weights_are_rescaled_with_a_warning():
    with pytest.warns(UserWarning, match="rescaled"):
        assert_allclose(d.Categorical.dist([1, 3]).logp(1).eval(), np.log(0.75))


def test_draw_takes_lists_seeds_and_sizes():
    first, second = d.draw([NORMAL, d.MvNormal.dist(0, np.eye(2), size=3)], random_seed=1)
    assert (first, second.shape) == (d.draw(NORMAL, random_seed=1), (3, 2))


def test_a_drawn_parameter_out_of_range_is_named():
    sigma = placeholder("sigma")
    with pytest.raises(ValueError, match=r"sigma=-1\.0 in a draw"):
        d.Normal.dist(0, sigma).draw_many(np.random.default_rng(1), 2, {sigma: np.array([1.0, -1])})


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: d.Normal.dist(0, sd=1), "Normal.*'sd'.*Use sigma="),
        (lambda: d.Gamma.dist(alpha=1, rate=1), "'rate'.*beta=None"),
        (lambda: d.Normal.dist(observed=1), "named variable"),
        (lambda: d.Normal.dist(0, 1, 1), "got sigma and tau. Give sigma, or tau"),
        (lambda: d.Beta.dist(1, mu=0.5), "got alpha and mu. Give alpha and beta, or"),
        (lambda: d.Bernoulli.dist(), "no parameter. Give p, or logit_p"),
        (lambda: d.Poisson.dist(), "Poisson.*'mu'"),
        (lambda: d.Normal.dist(NORMAL), "unnamed distribution as `mu`"),
        (lambda: d.Normal(0, 1), "must be a name"),
        (lambda: d.Normal.dist([1, 2], shape=3), r"shape \(2,\), which does not fit"),
        (lambda: d.Normal.dist([1, 2], [1, 2, 3]), "do not fit together"),
        (lambda: d.Normal.dist(0, [1, -2]), "sigma=-2"),
        (lambda: d.Uniform.dist([0, 3], 2), "lower=3, upper=2. It needs lower < upper"),
        (lambda: d.Dirichlet.dist(1), "must be a vector"),
        (lambda: d.MvNormal.dist([0, 0], np.eye(3)), "one row per element"),
        (lambda: d.MvNormal.dist(0, [[1, 2], [2, 1]]), "positive definite"),
        (lambda: d.MvNormal.dist(0, [[1, 0], [0.5, 1]]), "symmetric"),
        (lambda: d.MvStudentT.dist(3, scale=np.eye(2), chol=np.eye(2)), "got scale and chol"),
        (lambda: d.Mixture.dist([0.5, 0.5], [NORMAL] * 3), "2 weights for 3 components"),
        (lambda: d.Mixture.dist([0.5, 0.5], [NORMAL, d.Poisson.dist(1)]), "all continuous"),
        (lambda: d.Truncated.dist(placeholder("x"), 0), "unnamed distribution"),
        (lambda: d.Truncated.dist(d.Dirichlet.dist([1, 1]), 0), "family of scalars"),
        (lambda: d.Truncated.dist(d.Beta.dist(1, 1), 2), "some probability"),
        (lambda: d.Truncated.dist(d.VonMises.dist(), 0), "no logcdf"),
        (lambda: d.Censored.dist(d.Poisson.dist(1), 0.5), "whole numbers"),
        (lambda: d.ZeroSumNormal.dist(), "Give shape, dims or support_shape"),
        (lambda: d.ZeroSumNormal.dist([1, 2], shape=2), "length 1"),
        (lambda: d.AR.dist([1], constant=True, steps=3), "one element per lag"),
        (lambda: d.LKJCholeskyCov.dist(1, 2, NORMAL), "positive sd_dist"),
        (lambda: d.CustomDist.dist(1, lambda x: x), "by keyword"),
        (lambda: d.CustomDist.dist(logp=lambda x: x), "random="),
        (lambda: d.CustomDist.dist(random=lambda rng, size: 1.0, shape=2), "Pass `size`"),
        (lambda: d.MvNormal.dist(0, chol=[[1, 0.5], [0, 1]]), "lower=False"),
        (lambda: d.CustomDist.dist(dist=lambda size: d.Normal.dist() ** 2), "through `power`"),
    ],
)
def test_bad_arguments_are_explained(make, message):
    with pytest.raises((TypeError, ValueError, NotImplementedError), match=message):
        d.draw(make())


@pytest.mark.parametrize(
    ("curve", "oracle"),
    [
        (lambda x: 3 / x, stats.invgamma(2.5, scale=3)),
        (m.sqrt, stats.gengamma(2.5, 2)),
        (lambda x: x**2, stats.gengamma(2.5, 0.5)),
    ],
)
def test_a_custom_dist_follows_powers_of_a_positive_family(curve, oracle):
    dist, x = d.CustomDist.dist(dist=lambda size: curve(d.Gamma.dist(2.5, 1))), [-1, 0.4, 2.0]
    assert_allclose(d.logp(dist, x).eval(), oracle.logpdf(x))
    assert_allclose(d.logcdf(dist, x).eval(), oracle.logcdf(x))


@pytest.mark.parametrize(
    ("dist", "positive"),
    [
        (d.HurdleGamma.dist(0.7, 1, 2), stats.expon(0, 0.5)),  # which has a density at zero too
        (d.HurdleLogNormal.dist(0.7, 0, 2), stats.lognorm(2)),
    ],
)
def test_a_continuous_hurdle_has_an_atom_at_zero(dist, positive):
    x = np.array([-1, 0, 0.4, 3])
    assert_allclose(np.exp(d.logp(dist, x).eval()), np.where(x == 0, 0.3, 0.7 * positive.pdf(x)))
    assert_allclose(np.exp(d.logcdf(dist, x).eval()), 0.3 * (x >= 0) + 0.7 * positive.cdf(x))
    drawn = d.draw(dist, 4000, random_seed=1)
    assert stats.binomtest(int((drawn == 0).sum()), 4000, 0.3).pvalue > LEVEL
    assert stats.kstest(drawn[drawn > 0], positive.cdf).pvalue > LEVEL


def test_mixed_multinomials_keep_their_own_totals():
    dist = d.Mixture.dist([0.3, 0.7], [d.Multinomial.dist(n, [0.5, 0.5]) for n in (1, 2)])
    assert_allclose(np.exp(d.logp(dist, [[1, 0], [1, 1], [2, 1]]).eval()), [0.15, 0.35, 0])
