"""Simulation-based calibration of `pm.sample()` with every option at its default.

Draw the unknowns from the prior and data from them, with NumPy alone, and sample the posterior.
If the sampler is right, each true value's rank among the draws is uniform.

    python tests/exactness/calibration.py 1000
"""

import sys
import warnings

import numpy as np
from scipy import special, stats

import ppmh as pm

RANKS, BINS = 100, 10
FALSE_ALARMS = 1e-3  # the chance that a right sampler fails one model


def regression(rng):
    """Correlated predictors of unlike scales, and an unknown noise level."""
    x = rng.normal(size=(12, 2)) @ [[1, 8], [0, 4]]
    truth = {"a": rng.normal(0, 5), "b": rng.normal(size=2), "sigma": rng.exponential()}
    y = rng.normal(truth["a"] + x @ truth["b"], truth["sigma"])

    a, b = pm.Normal("a", 0, 5), pm.Normal("b", 0, 1, shape=2)
    pm.Normal("y", a + x @ b, pm.Exponential("sigma", 1), observed=y)

    def quantities(a, b, sigma):
        fit = stats.norm.logpdf(y, a[:, None] + b @ x.T, sigma[:, None]).sum(axis=1)
        return {"a": a, "b[0]": b[:, 0], "b[1]": b[:, 1], "sigma": sigma, "log-likelihood": fit}

    return truth, quantities


def hierarchical(rng):
    """Binomial groups with few and many trials, written centred, so that it has a funnel."""
    trials = np.array([2, 5, 5, 10, 20, 40, 80, 200])
    truth = {"mu": rng.normal(), "tau": abs(rng.normal())}
    truth["effects"] = rng.normal(truth["mu"], truth["tau"], len(trials))
    y = rng.binomial(trials, special.expit(truth["effects"]))

    effects = pm.Normal("effects", pm.Normal("mu", 0, 1), pm.HalfNormal("tau", 1), shape=len(y))
    pm.Binomial("y", trials, logit_p=effects, observed=y)

    def quantities(mu, tau, effects):
        return {
            "mu": mu,
            "tau": tau,
            "effects[0]": effects[:, 0],
            "effects[7]": effects[:, 7],
            "log-likelihood": stats.binom.logpmf(y, trials, special.expit(effects)).sum(axis=1),
        }

    return truth, quantities


def mixed_discrete(rng):
    """Counts whose rate changes at an unknown time, some with an outburst of unknown chance."""
    times = np.arange(24)
    truth = {"change": rng.integers(0, 24), "rates": rng.gamma(3, 1, 2), "chance": rng.beta(2, 6)}
    truth["bursts"] = rng.binomial(1, truth["chance"], len(times))
    y = rng.poisson(np.where(times < truth["change"], *truth["rates"]) + 4 * truth["bursts"])

    change, rates = pm.DiscreteUniform("change", 0, 23), pm.Gamma("rates", 3, 1, shape=2)
    bursts = pm.Bernoulli("bursts", pm.Beta("chance", 2, 6), shape=len(times))
    pm.Poisson("y", pm.math.switch(times < change, rates[0], rates[1]) + 4 * bursts, observed=y)

    def quantities(change, rates, chance, bursts):
        means = np.where(times < change[:, None], rates[:, :1], rates[:, 1:]) + 4 * bursts
        return {
            "change": change,
            "rates[0]": rates[:, 0],
            "rates[1]": rates[:, 1],
            "chance": chance,
            "sum of bursts": bursts.sum(axis=1),
            "log-likelihood": stats.poisson.logpmf(y, means).sum(axis=1),
        }

    return truth, quantities


MODELS = [regression, hierarchical, mixed_discrete]


def replicate(simulate, number):
    """Return each quantity's rank among thinned draws, and whether the run warned."""
    rng = np.random.default_rng([MODELS.index(simulate), number])
    with pm.Model(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        truth, quantities = simulate(rng)
        posterior = pm.sample(random_seed=rng, progressbar=False).posterior
    rows = {}
    for name, value in truth.items():
        draws = posterior[name].values.reshape(-1, *np.shape(value))
        rows[name] = np.concatenate([[value], draws[:: len(draws) // RANKS][: RANKS - 1]])
    ranks = {
        name: rng.integers(np.sum(x[1:] < x[0]), np.sum(x[1:] <= x[0]), endpoint=True)
        for name, x in quantities(**rows).items()
    }
    return ranks, bool(caught)


def p_values(ranks):
    """Test uniformity overall, then for a shift, then for too wide or narrow a posterior."""
    counts = np.bincount(ranks * BINS // RANKS, minlength=BINS)
    scores = special.ndtri((np.arange(RANKS) + 0.5) / RANKS)
    z = [(f[ranks].mean() - f.mean()) / f.std() * len(ranks) ** 0.5 for f in (scores, abs(scores))]
    return [stats.chisquare(counts).pvalue, *2 * special.ndtr(-np.abs(z))]


def table(replications):
    """Return each quantity's p-values."""
    ranks = [each for each, _ in replications]
    return {name: p_values(np.array([each[name] for each in ranks])) for name in ranks[0]}


def passes(rows):
    values = np.array(list(rows.values()))
    return values.min() > FALSE_ALARMS / values.size


def report(simulate, replications):
    rows, warned = table(replications), sum(warned for _, warned in replications)
    for name, values in rows.items():
        print(f"| {simulate.__name__} | {name} |", *(f"{p:.3f} |" for p in values))
    verdict = "passes" if passes(rows) else "FAILS"
    print(f"{simulate.__name__} {verdict}; {warned} of {len(replications)} runs warned.")
    return passes(rows)


if __name__ == "__main__":
    numbers = range(int(sys.argv[1]))
    print("| Model | Quantity | Uniform | Shift | Width |")
    verdicts = [report(model, [replicate(model, n) for n in numbers]) for model in MODELS]
    sys.exit(not all(verdicts))
