"""Each form of proposal beside the loop that one would write by hand, on Gamma(3, 1) or Poisson(3).

Figures are microseconds per candidate. ppmh runs 4 chains on one core, and its time includes
building the sampler and the result; machine code is reused from a first run.
"""

import math
import time

import numpy as np
from scipy import stats

import ppmh as pm
from ppmh.proposals import Custom, RandomWalk


def log_gamma(x):
    return 2 * np.log(x) - x if x > 0 else -np.inf


def log_poisson(k):
    return k * math.log(3) - math.lgamma(k + 1) if k >= 0 else -np.inf


def loop(logp, x, count, draw, logq=None):
    rng, draws, here = np.random.default_rng(1), np.empty(count), logp(x)
    for number in range(count):
        y = draw(rng, x)
        there = logp(y)
        hastings = logq(x, y) - logq(y, x) if logq else 0.0
        if np.log(rng.random()) < there - here + hastings:
            x, here = y, there
        draws[number] = x


def with_scipy(function, density="logpdf"):
    """Return draw and logq from a SciPy distribution, freezing it only once per point."""
    made = {}

    def at(x):
        return made[x] if x in made else made.setdefault(x, function(x))

    return (
        lambda rng, x: at(x).rvs(random_state=rng),
        lambda to, given: getattr(at(given), density)(to),
    )


def scaled(rng, x):
    return x * np.exp(0.8 * rng.standard_normal())


def log_scaled(to, given):
    return -np.log(to) - 0.5 * (np.log(to / given) / 0.8) ** 2


def stepped(rng, x):
    return x + 2 * rng.standard_normal()


def known(x):
    return stats.lognorm(0.8, scale=x)


def unknown(x):
    return stats.fisk(3, scale=x)


def of_numbers(x):
    return stats.lognorm(0.8, scale=np.array(x))


EXPON, RAYLEIGH = stats.expon(scale=3), stats.rayleigh(scale=4)
BY_HAND = (scaled, log_scaled)
POISSON = (
    lambda rng, k: rng.poisson(k + 1),
    lambda to, given: to * math.log(given + 1) - given - math.lgamma(to + 1),
)
# name: ppmh's proposal, the loop's draw and logq, and the candidates that ppmh makes
FORMS = {
    "RandomWalk(scale=)": (RandomWalk(scale=2), (stepped,), 100_000),
    "ppmh distribution": (
        pm.Exponential.dist(1 / 3),
        (lambda rng, x: rng.exponential(3), lambda to, given: -to / 3),
        100_000,
    ),
    "function of x": (lambda x: pm.LogNormal.dist(pm.math.log(x), 0.8), BY_HAND, 100_000),
    "... with if and math.log": (
        lambda x: pm.LogNormal.dist(math.log(x) if x > 0 else 0, 0.8),
        BY_HAND,
        100_000,
    ),
    "... returning a Poisson": (lambda k: pm.Poisson.dist(k + 1), POISSON, 100_000),
    "SciPy, compiled family": (EXPON, with_scipy(lambda x: EXPON), 100_000),
    "SciPy, other family": (RAYLEIGH, with_scipy(lambda x: RAYLEIGH), 4000),
    "function, compiled family": (known, with_scipy(known), 100_000),
    "function, other family": (unknown, with_scipy(unknown), 4000),
    "function that needs numbers": (of_numbers, with_scipy(of_numbers), 1000),
    "Custom, symmetric": (Custom(stepped, symmetric=True), (stepped,), 100_000),
    "Custom with logq": (Custom(*BY_HAND), BY_HAND, 100_000),
}
OPTIONS = {"progressbar": False, "compute_convergence_checks": False, "tune": 0, "cores": 1}


def microseconds(run, count):
    run(4)
    began = time.perf_counter()
    run(count)
    return 1e6 * (time.perf_counter() - began) / count


def report(name, ours, theirs):
    print(f"{name:30}{ours:10.2f}{theirs:10.2f}{theirs / ours:10.1f}")


def compare_mh_sample(form, count):
    """Here ppmh calls the same Python log-density as the loop."""
    proposal, by_hand, _ = FORMS[form]

    def ours(n):
        pm.mh_sample(log_gamma, 3.0, n // 4, proposal=proposal, chains=4, **OPTIONS)

    theirs = microseconds(lambda n: loop(log_gamma, 3.0, n, *by_hand), count)
    report(f"{form}, {count:,}", microseconds(ours, count), theirs)


def compare(name, proposal, by_hand, count):
    discrete = by_hand is POISSON
    with pm.Model():
        x = pm.Poisson("x", 3) if discrete else pm.Gamma("x", 3, 1)
        step = pm.MetropolisHastings([x], proposal)
        ours = microseconds(lambda n: pm.sample(n // 4, step=step, chains=4, **OPTIONS), count)
    start = (log_poisson, 3) if discrete else (log_gamma, 3.0)
    count = 500 if "family" in name or "numbers" in name else 20_000
    theirs = microseconds(lambda n: loop(*start, n, *by_hand), count)
    report(name, ours, theirs)


if __name__ == "__main__":
    print(f"{'':30}{'ppmh':>10}{'loop':>10}{'gain':>10}")
    for name, form in FORMS.items():
        compare(name, *form)
    print("mh_sample, by form and number of candidates")
    for form in ("RandomWalk(scale=)", "function of x", "Custom with logq"):
        for count in (5000, 100_000):
            compare_mh_sample(form, count)
