"""Ten models of the kinds that PyMC's tutorials teach, on simulated data.

Each builder takes the module, `ppmh` or `pymc`, and returns a model; nothing else differs.
"""

import numpy as np
from scipy import special

MODELS = {}


def model(build):
    MODELS[build.__name__] = build
    return build


@model
def robust_regression(pm):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(100, 3))
    y = 1 + X @ [2.0, -1.0, 0.0] + 0.5 * rng.standard_t(3, 100)
    with pm.Model(coords={"predictor": ["age", "dose", "weight"], "row": range(100)}) as m:
        design = pm.Data("design", X, dims=("row", "predictor"))
        intercept = pm.Normal("intercept", 0, 5)
        beta = pm.Normal("beta", 0, 5, dims="predictor")
        sigma = pm.HalfCauchy("sigma", 2)
        nu = pm.Gamma("nu", 2, 0.1)
        mu = intercept + pm.math.dot(design, beta)
        pm.StudentT("y", nu=nu, mu=mu, sigma=sigma, observed=y, dims="row")
    return m


@model
def hierarchical_logistic(pm):
    rng = np.random.default_rng(2)
    clinic, dose = rng.integers(8, size=200), rng.normal(size=200)
    cured = rng.binomial(1, special.expit(rng.normal(0.3, 1, 8)[clinic] + 0.8 * dose))
    with pm.Model(coords={"clinic": list("ABCDEFGH")}) as m:
        index = pm.Data("index", clinic, dims="patient")
        mean = pm.Normal("mean", 0, 1.5)
        spread = pm.Exponential("spread", 1)
        z = pm.Normal("z", 0, 1, dims="clinic")
        effect = pm.Deterministic("effect", mean + spread * z, dims="clinic")
        slope = pm.Normal("slope", 0, 1)
        pm.Bernoulli("cured", logit_p=effect[index] + slope * dose, observed=cured, dims="patient")
    return m


@model
def varying_slopes(pm):
    rng = np.random.default_rng(3)
    cafe, afternoon = np.repeat(np.arange(12), 10), np.tile([0, 1], 60)
    truth = rng.multivariate_normal([3.5, -1], [[1, -0.35], [-0.35, 0.25]], 12)
    wait = rng.normal(truth[cafe, 0] + truth[cafe, 1] * afternoon, 0.5)
    with pm.Model(coords={"cafe": range(12), "term": ["morning", "change"]}) as m:
        chol, _, _ = pm.LKJCholeskyCov("chol", n=2, eta=2, sd_dist=pm.Exponential.dist(1, shape=2))
        mean = pm.Normal("mean", [5, -1], [2, 0.5], dims="term")
        z = pm.Normal("z", 0, 1, dims=("term", "cafe"))
        terms = pm.Deterministic("terms", mean + pm.math.dot(chol, z).T, dims=("cafe", "term"))
        sigma = pm.Exponential("sigma", 1)
        pm.Normal("wait", terms[cafe, 0] + terms[cafe, 1] * afternoon, sigma, observed=wait)
    return m


@model
def ordinal_regression(pm):
    rng = np.random.default_rng(4)
    x = rng.normal(size=150)
    rating = np.digitize(1.2 * x + rng.logistic(size=150), [-1.5, 0, 1.2])
    with pm.Model() as m:
        cutpoints = pm.Normal(
            "cutpoints",
            mu=[-1, 0, 1],
            sigma=2,
            transform=pm.distributions.transforms.ordered,
            initval=np.array([-1.0, 0, 1]),
        )
        slope = pm.Normal("slope", 0, 2)
        pm.OrderedLogistic("rating", slope * x, cutpoints, observed=rating, compute_p=False)
    return m


@model
def censored_survival(pm):
    rng = np.random.default_rng(5)
    treated, follow_up = rng.integers(2, size=120), rng.uniform(1, 5, 120)
    time = np.minimum(np.exp(0.7 + 0.5 * treated) * rng.weibull(1.5, 120), follow_up)
    with pm.Model() as m:
        shape = pm.LogNormal("shape", 0, 0.5)
        base = pm.Normal("base", 0, 2)
        benefit = pm.Normal("benefit", 0, 1)
        lifetime = pm.Weibull.dist(alpha=shape, beta=pm.math.exp(base + benefit * treated))
        pm.Censored("time", lifetime, lower=None, upper=follow_up, observed=time)
    return m


@model
def gaussian_mixture(pm):
    rng = np.random.default_rng(6)
    cluster = rng.choice(3, 200, p=[0.3, 0.5, 0.2])
    y = rng.normal(np.array([-4, 0, 5])[cluster], np.array([0.7, 1, 0.8])[cluster])
    with pm.Model(coords={"cluster": range(3)}) as m:
        weights = pm.Dirichlet("weights", 2 * np.ones(3), dims="cluster")
        means = pm.Normal(
            "means",
            mu=[-4, 0, 4],
            sigma=1,
            transform=pm.distributions.transforms.ordered,
            initval=np.array([-4.0, 0, 4]),
            dims="cluster",
        )
        scales = pm.LogNormal("scales", 0, 0.4, dims="cluster")
        pm.NormalMixture("y", w=weights, mu=means, sigma=scales, observed=y)
    return m


@model
def stochastic_volatility(pm):
    rng = np.random.default_rng(7)
    returns = np.exp(np.cumsum(rng.normal(0, 0.2, 100))) * rng.standard_t(8, 100)
    with pm.Model(coords={"day": range(100)}) as m:
        step = pm.Gamma("step_size", 4, 20)
        volatility = pm.GaussianRandomWalk(
            "volatility", sigma=step, init_dist=pm.Normal.dist(0, 1), dims="day"
        )
        nu = pm.Gamma("nu", 4, 0.4)
        pm.StudentT("returns", nu=nu, lam=np.exp(-2 * volatility), observed=returns, dims="day")
    return m


@model
def imputation(pm):
    rng = np.random.default_rng(8)
    x = rng.normal(1, 2, 60)
    y = rng.normal(0.5 + 1.5 * x, 1)
    x[[3, 17, 30, 44]], y[[5, 17, 51]] = np.nan, np.nan
    with pm.Model() as m:
        centre = pm.Normal("centre", 0, 5)
        spread = pm.HalfNormal("spread", 5)
        filled = pm.Normal("x", centre, spread, observed=x)
        intercept = pm.Normal("intercept", 0, 5)
        slope = pm.Normal("slope", 0, 5)
        sigma = pm.HalfNormal("sigma", 2)
        pm.Normal("y", intercept + slope * filled, sigma, observed=np.ma.masked_invalid(y))
    return m


@model
def zero_inflated_counts(pm):
    rng = np.random.default_rng(9)
    lake, hours = rng.integers(5, size=200), rng.uniform(1, 4, 200)
    rate = hours * np.exp(0.8 + np.array([-0.5, -0.2, 0, 0.3, 0.4])[lake])
    catch = rng.binomial(1, 0.7, 200) * rng.negative_binomial(4, 4 / (4 + rate))
    with pm.Model(coords={"lake": range(5)}) as m:
        psi = pm.Beta("psi", 2, 2)
        base = pm.Normal("base", 0, 2)
        effect = pm.ZeroSumNormal("effect", sigma=0.5, dims="lake")
        alpha = pm.Gamma("alpha", 2, 0.3)
        mu = hours * pm.math.exp(base + effect[lake])
        pm.ZeroInflatedNegativeBinomial("catch", psi=psi, mu=mu, alpha=alpha, observed=catch)
    return m


@model
def autoregression(pm):
    rng = np.random.default_rng(10)
    y = np.zeros(200)
    for t in range(2, 200):
        y[t] = 0.4 + 0.6 * y[t - 1] - 0.3 * y[t - 2] + 0.5 * rng.normal()
    with pm.Model() as m:
        rho = pm.Normal("rho", 0, 1, shape=3)
        tau = pm.Exponential("tau", 0.2)
        pm.AR("y", rho, tau=tau, constant=True, init_dist=pm.Normal.dist(0, 5, shape=2), observed=y)
    return m
