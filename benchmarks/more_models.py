"""Further posteriors of the same kinds as those in models.py. Run them with `race.py --models`.

references.py makes their reference quantiles. Those without a data set simulate their own.
"""

import numpy as np
from models import load

# Regressions


def earnings(pm):
    d = load("earnings")
    design = np.column_stack([np.ones(d["N"]), d["height"], d["male"], d["height"] * d["male"]])
    beta = pm.Normal("beta", 0, 100, shape=4)
    sigma = pm.HalfNormal("sigma", 10)
    pm.StudentT("y", nu=4, mu=design @ beta, sigma=sigma, observed=np.log(d["earn"]))


def kilpisjarvi(pm):
    d = load("kilpisjarvi_mod")
    level = pm.Normal("level", d["pmualpha"], d["psalpha"])
    trend = pm.Normal("trend", d["pmubeta"], d["psbeta"])
    pm.Normal("y", level + trend * d["x"], pm.HalfNormal("sigma", 10), observed=d["y"])


def counts(pm):
    rng = np.random.default_rng(21)
    design = rng.normal(size=(800, 60)) + rng.normal(size=(800, 1))
    means = np.exp(1 + design @ rng.normal(0, 0.07, 60))
    beta = pm.Normal("beta", 0, 1, shape=60)
    mu = pm.math.exp(pm.Normal("intercept", 0, 3) + design @ beta)
    observed = rng.negative_binomial(4, 4 / (4 + means))
    pm.NegativeBinomial("y", mu=mu, alpha=pm.Exponential("alpha", 0.2), observed=observed)


def horseshoe(pm):
    rng = np.random.default_rng(22)
    design = rng.normal(size=(120, 20))
    response = design[:, :3] @ [2.0, -1.0, 0.5] + rng.normal(size=120)
    spread = pm.HalfNormal("overall", 0.3) * pm.HalfStudentT("local", nu=3, sigma=1, shape=20)
    beta = pm.Deterministic("beta", pm.Normal("raw", 0, 1, shape=20) * spread)
    pm.Normal("y", design @ beta, pm.HalfNormal("sigma", 2), observed=response)


# Mixed models


def rats(pm):
    d = load("rats_data")
    rat, rats = d["rat"] - 1, int(d["N"])
    mean = pm.Normal("mean", 0, 300, shape=2)
    spread = pm.HalfNormal("spread", 30, shape=3)
    weight = pm.Normal("weight", mean[0], spread[0], shape=rats)
    growth = pm.Normal("growth", mean[1], spread[1], shape=rats)
    pm.Normal("y", weight[rat] + growth[rat] * (d["x"] - d["xbar"]), spread[2], observed=d["y"])


def surgical(pm):
    d = load("surgical_data")
    risk = pm.Normal("risk", pm.Normal("mu", 0, 10), pm.HalfNormal("sigma", 1), shape=int(d["N"]))
    pm.Binomial("deaths", n=d["n"], p=pm.math.invlogit(risk), observed=d["r"])


def pilots(pm):
    d = load("pilots")
    spread = pm.HalfNormal("spread", 1, shape=3)
    group = pm.Normal("group", 0, spread[0], shape=int(d["n_groups"]))
    scenario = pm.Normal("scenario", 0, spread[1], shape=int(d["n_scenarios"]))
    mu = pm.Normal("mu", 0, 5) + group[d["group_id"] - 1] + scenario[d["scenario_id"] - 1]
    pm.Normal("y", mu, spread[2], observed=d["y"])


def peregrines(pm):
    d = load("GLMM_Poisson_data")
    beta = pm.Normal("beta", 0, 10, shape=4)
    noise = pm.Normal("noise", 0, pm.HalfNormal("sigma", 1), shape=len(d["year"]))
    pm.Poisson("y", pm.math.exp(np.vander(d["year"], 4) @ beta + noise), observed=d["C"])


def election(pm):
    d = load("election88")
    beta = pm.Normal("beta", 0, 5, shape=3)
    logit_p = beta[0] + beta[1] * d["black"] + beta[2] * d["female"]
    for name in ("age", "edu", "state"):
        raw = pm.Normal(f"{name}_raw", 0, 1, shape=int(d[name].max()))
        logit_p = logit_p + pm.HalfNormal(f"{name}_sd", 1) * raw[d[name] - 1]
    pm.Bernoulli("y", logit_p=logit_p, observed=d["y"])


def radon_all(pm):
    d = load("radon_all")
    mean, spread = pm.Normal("mean", 0, 10), pm.HalfNormal("spread", 1)
    level = pm.Normal("level", mean, spread, shape=int(d["J"]))
    mu = level[d["county_idx"] - 1] + pm.Normal("floor", 0, 10) * d["floor_measure"]
    pm.Normal("y", mu, pm.HalfNormal("sigma", 1), observed=d["log_radon"])


def slopes(pm):
    d = load("radon_mn")
    county, sd_dist = d["county_idx"] - 1, pm.Exponential.dist(1.0, shape=2)
    chol, _, _ = pm.LKJCholeskyCov("chol", n=2, eta=2.0, sd_dist=sd_dist)
    mean = pm.Normal("mean", 0, 5, shape=2)
    effects = pm.MvNormal("effects", mu=mean, chol=chol, shape=(int(d["J"]), 2))
    mu = effects[county, 0] + effects[county, 1] * d["floor_measure"]
    pm.Normal("y", mu, pm.HalfNormal("sigma", 1), observed=d["log_radon"])


# Latent Gaussian processes


def _kernel(pm, x, scale, length, jitter):
    squared = (x[:, None] - x) ** 2
    return scale**2 * pm.math.exp(-0.5 * squared / length**2) + jitter * np.eye(len(x))


def gp_counts(pm):
    d = load("gp_pois_regr")
    cov = _kernel(pm, d["x"], pm.HalfNormal("alpha", 2), pm.Gamma("rho", 25, 4), 1e-10)
    f = pm.Deterministic("f", pm.math.cholesky(cov) @ pm.Normal("raw", 0, 1, shape=len(d["x"])))
    pm.Poisson("k", pm.math.exp(f), observed=d["k"])


def gp_centred(pm):
    rng = np.random.default_rng(23)
    x = np.sort(rng.uniform(0, 10, 30))
    cov = _kernel(pm, x, pm.HalfNormal("alpha", 2), pm.Gamma("rho", 10, 6), 0.01)
    f = pm.MvNormal("f", mu=np.zeros(30), cov=cov)
    pm.Poisson("k", pm.math.exp(1 + f), observed=rng.poisson(np.exp(1 + np.sin(x))))


def gp_classes(pm):
    rng = np.random.default_rng(24)
    x = np.sort(rng.uniform(0, 10, 80))
    cov = _kernel(pm, x, pm.HalfNormal("alpha", 3), pm.Gamma("rho", 10, 6), 1e-4)
    f = pm.Deterministic("f", pm.math.cholesky(cov) @ pm.Normal("raw", 0, 1, shape=80))
    pm.Bernoulli("y", logit_p=f, observed=rng.random(80) < 1 / (1 + np.exp(-2 * np.sin(x))))


def volatility(pm):
    rng = np.random.default_rng(25)
    returns = np.exp(np.cumsum(rng.normal(0, 0.12, 300))) * rng.normal(size=300)
    step, first = pm.Exponential("step", 10), pm.Normal.dist(0, 2)
    level = pm.GaussianRandomWalk("level", sigma=step, init_dist=first, shape=300)
    pm.Normal("returns", 0, pm.math.exp(level), observed=returns)


REGRESSIONS = [earnings, kilpisjarvi, counts, horseshoe]
MIXED = [rats, surgical, pilots, peregrines, election, radon_all, slopes]
LATENT = [gp_counts, gp_centred, gp_classes, volatility]
MODELS = {build.__name__: build for build in REGRESSIONS + MIXED + LATENT}
