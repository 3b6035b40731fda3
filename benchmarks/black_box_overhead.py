"""A sampler's own time per call of a cheap black box: ppmh beside emcee.

Own time is the whole run, warm-up included, less the function's time when called alone.
"""

import time

import emcee
import numpy as np

import ppmh as pm

DIMENSIONS, CALLS = 5, 100_000


class Target:
    def __init__(self, vectorized):
        self.batches = []
        self.function = self.rows if vectorized else self.row

    def row(self, x):
        self.batches.append(1)
        return -0.5 * x.dot(x)

    def rows(self, x):
        self.batches.append(len(x))
        return -0.5 * np.einsum("ij,ij->i", x, x)


def own_microseconds(run, vectorized, chains):
    target = Target(vectorized)
    began = time.perf_counter()
    run(target.function, vectorized, chains)
    total = time.perf_counter() - began
    points = [np.ones((n, DIMENSIONS) if vectorized else DIMENSIONS) for n in target.batches]
    calls, began = sum(target.batches), time.perf_counter()
    for point in points:
        target.function(point)
    return 1e6 * (total - (time.perf_counter() - began)) / calls


def run_ppmh(logp, vectorized, chains):
    options = {"progressbar": False, "compute_convergence_checks": False, "random_seed": 1}
    start = np.zeros(DIMENSIONS)
    pm.mh_sample(logp, start, CALLS // chains, chains=chains, vectorized=vectorized, **options)


def run_emcee(logp, vectorized, walkers):
    start = np.random.default_rng(1).normal(size=(walkers, DIMENSIONS))
    sampler = emcee.EnsembleSampler(walkers, DIMENSIONS, logp, vectorize=vectorized)
    sampler.run_mcmc(start, CALLS // walkers)


def main():
    print(f"{'':12}{'chains':>7}{'ppmh, µs':>10}{'emcee with 32 walkers, µs':>27}{'ratio':>7}")
    for vectorized in (False, True):
        theirs = min(own_microseconds(run_emcee, vectorized, 32) for _ in range(2))
        for chains in (4, 32):
            ours = min(own_microseconds(run_ppmh, vectorized, chains) for _ in range(2))
            form = "vectorized" if vectorized else "scalar"
            print(f"{form:12}{chains:7}{ours:10.2f}{theirs:27.2f}{ours / theirs:7.2f}")


if __name__ == "__main__":
    main()
