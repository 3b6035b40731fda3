"""Models whose log evidence is known. Each function declares one and returns that number."""

import itertools

import numpy as np
from scipy import special, stats

import ppmh as pm

EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


def quadrature(grid, log_values):
    return special.logsumexp(log_values) + np.log(grid[1] - grid[0])


def schools(y=EFFECTS, sigma=ERRORS, lib=pm):
    """The centred eight schools. All but the scale integrates out."""
    mu, tau = lib.Normal("mu", 0, 5), lib.HalfCauchy("tau", 5)
    lib.Normal("y", lib.Normal("theta", mu, tau, shape=len(y)), sigma, observed=y)
    logs = np.linspace(-15, 10, 2001)
    variances = sigma**2 + np.exp(2 * logs)[:, None]
    precision, pull = (1 / variances).sum(1) + 1 / 25, (y / variances).sum(1)
    marginal = stats.norm.logpdf(y, 0, np.sqrt(variances)).sum(1)
    marginal += 0.5 * (pull**2 / precision - np.log(25 * precision))
    return quadrature(logs, marginal + stats.halfcauchy.logpdf(np.exp(logs), scale=5) + logs)


def many_schools():
    rng = np.random.default_rng(0)
    sigma = rng.lognormal(size=300)
    return schools(rng.normal(0, np.hypot(sigma, 0.5)), sigma)


def skewed_modes():
    """A narrow mode and a wide one, each with a long tail on one side."""
    x = pm.Uniform("x", -40, 40, shape=3)
    parts = [pm.logp(pm.Gumbel.dist(at, scale), x).sum() for at, scale in [(-9, 0.3), (6, 1.0)]]
    pm.Potential("fit", pm.math.logaddexp(parts[0] + np.log(0.3), parts[1] + np.log(0.7)))
    return -3 * np.log(80)


def selection():
    """Indicators that share their likelihood, and so cannot be summed out one by one."""
    rng = np.random.default_rng(0)
    design = rng.normal(size=(40, 5))
    y = design @ [1, 0.4, 0, 0, 0.3] + rng.normal(size=40)
    slopes = pm.Normal("slope", shape=5) * pm.Bernoulli("used", 0.5, shape=5)
    pm.Normal("y", design @ slopes, 1, observed=y)
    each = [
        stats.multivariate_normal(cov=(design * used) @ design.T + np.eye(40)).logpdf(y)
        for used in itertools.product([0, 1], repeat=5)
    ]
    return special.logsumexp(each) - np.log(len(each))


def noisy_box():
    """The noise has the mean 1, as a pseudo-marginal likelihood's must."""

    def estimate(x, rng):
        return -0.5 * np.square(x - 1).sum() + rng.normal(-0.125, 0.5)

    pm.Potential("fit", pm.BlackBox(estimate, pm.Normal("x", shape=2), rng=True))
    return -0.5 - np.log(2)


def labelled_mixture():
    y = np.random.default_rng(0).normal(np.repeat([0, 2], 30))
    pm.Normal("y", pm.Normal("mu", 2, 1) * pm.Bernoulli("z", 0.5, shape=60), 1, observed=y)
    grid = np.linspace(-5, 8, 2001)
    mixed = np.log(0.5 * stats.norm.pdf(y) + 0.5 * stats.norm.pdf(y - grid[:, None])).sum(1)
    return quadrature(grid, mixed + stats.norm.logpdf(grid, 2))


def labels_beside_a_box():
    """The label is no argument of the box, but shares a term with it."""
    means = pm.BlackBox(lambda x: np.array([0.0, x]), pm.Normal("x"), shape=2)
    pm.Normal("y", means[pm.Bernoulli("z", 0.3)], 1, observed=2.0)
    pm.Normal("w", pm.Bernoulli("apart", 0.5), 1, observed=0.5)
    mixed = 0.7 * stats.norm.pdf(2) + 0.3 * stats.norm.pdf(2, 0, np.sqrt(2))
    return np.log(mixed) + stats.norm.logpdf(0.5)


def unknown_total():
    pm.Binomial("y", pm.Poisson("n", 3000), pm.Beta("p", 20, 20), observed=1400)
    p = np.linspace(0.3, 0.7, 2001)
    return quadrature(p, stats.beta.logpdf(p, 20, 20) + stats.poisson.logpmf(1400, 3000 * p))


def spins(count=24):
    """A chain of spins, which has no real unknown."""
    s = 2 * pm.Bernoulli("s", 0.5, shape=count) - 1
    pm.Potential("coupling", 0.4 * (s[1:] * s[:-1]).sum())
    return (count - 1) * np.log(np.cosh(0.4))


def angles():
    """One angle lies across the seam, and the other is all round the circle."""
    pm.Potential("fit", np.array([-4, 0]) * pm.math.cos(pm.VonMises("angle", 0, 0.5, shape=2)))
    return np.log(special.i0(3.5) / special.i0(0.5))


def gaps():
    pm.Normal("y", pm.Normal("mu"), 1, observed=[1, np.nan, 2])
    pm.MvNormal("v", np.zeros(2), np.eye(2) + 1, observed=[1, np.nan])
    return stats.multivariate_normal(cov=np.eye(2) + 1).logpdf([1, 2]) + stats.norm.logpdf(
        1, 0, 2**0.5
    )


def reduced_data():
    """Likelihoods that become a QR factor and counts of repeated rows."""
    rng = np.random.default_rng(0)
    design, counts = rng.normal(size=(300, 3)), rng.poisson(3, 500)
    y = design.sum(1) + rng.normal(size=300)
    pm.Normal("y", design @ pm.Normal("slope", shape=3), 1, observed=y)
    pm.Poisson("counts", pm.Exponential("rate", 1), observed=counts)
    poisson = special.gammaln(counts.sum() + 1) - (counts.sum() + 1) * np.log(501)
    poisson -= special.gammaln(counts + 1).sum()
    return stats.multivariate_normal(cov=design @ design.T + np.eye(300)).logpdf(y) + poisson


def structured_priors():
    pm.LKJCholeskyCov("cov", eta=2, n=3, sd_dist=pm.Exponential.dist(1))
    pm.LKJCorr("corr", n=3, eta=1.5)
    pm.ZeroSumNormal("effects", 2, shape=(3, 4), n_zerosum_axes=2)
    pm.Dirichlet("shares", [1, 2, 3])
    pm.Multinomial("counts", 12, [0.2, 0.3, 0.5])
    return 0.0


def recentred_priors():
    """Families whose density is restated as they are re-centred."""
    shape, scale = pm.LogNormal("shape", 1, 0.3), pm.LogNormal("scale", 0, 0.3)
    pm.Gamma("rates", shape, scale, shape=2)
    pm.InverseGamma("variances", shape, scale, shape=2)
    pm.Beta("chances", shape, 2, shape=2)
    pm.Dirichlet("shares", shape * np.ones(3))
    pm.TruncatedNormal("above", 1, scale, lower=0, shape=2)
    pm.TruncatedNormal("between", 1, scale, lower=0, upper=3, shape=2)
    pm.GaussianRandomWalk("walk", 0, scale, init_dist=pm.Normal.dist(), shape=4)
    return 0.0


def ordered_alike(lib=pm):
    ordered = lib.distributions.transforms.ordered
    lib.Normal("x", shape=(2, 3), transform=ordered, initval=[[-1, 0, 1]] * 2)
    lib.Gamma("g", 2, 1, shape=3, transform=ordered, initval=[1, 2, 3])
    return 0.0


def ordered_unlike(lib=pm):
    """The sum is independent of the order."""
    ordered = lib.distributions.transforms.ordered
    lib.Potential("fit", lib.Normal("x", [1, 0], 1, transform=ordered, initval=[0, 1]).sum())
    return 2.0


def restricted_below_a_parent():
    between = pm.distributions.transforms.Interval
    pm.Normal("x", pm.Normal("mu"), 1, transform=between(5, 7))
    pm.Flat("level", transform=between(0, 7))
    return 0.0


def unnormalised_formula():
    pm.Normal("y", pm.CustomDist("x", logp=lambda x: -0.5 * x**2), 1, observed=1.0)
    return stats.norm.logpdf(1, 0, np.sqrt(2))


def formula_below_a_scale():
    """The prior alone is a funnel, which the data closes."""

    def logp(x, scale):
        return pm.logp(pm.Normal.dist(0, scale), x)

    y = np.linspace(-6, 6, 12)
    pm.Normal("y", pm.CustomDist("x", pm.HalfNormal("s", 5), logp=logp, shape=12), 1, observed=y)
    grid = np.linspace(0, 25, 2001)
    marginal = stats.norm.logpdf(y, 0, np.hypot(grid, 1)[:, None]).sum(1)
    return quadrature(grid, marginal + stats.halfnorm.logpdf(grid, scale=5))


def bananas(count=40):
    """Many curved pairs, which no mixture fits."""
    x, y = pm.Normal("x", shape=count), pm.Normal("y", 0, 30, shape=count)
    bent = pm.Normal.dist(0.5 * x**2, 1)
    pm.Potential("fit", pm.logp(bent, y) - pm.logp(pm.Normal.dist(0, 30), y))
    return 0.0


def wide_regression():
    rng = np.random.default_rng(0)
    design = rng.normal(size=(500, 450)) * np.geomspace(0.1, 10, 500)[:, None]
    y = design @ rng.normal(size=450) + rng.normal(size=500)
    pm.Normal("y", design @ pm.Normal("slope", shape=450), 1, observed=y)
    return stats.multivariate_normal(cov=design @ design.T + np.eye(500)).logpdf(y)
