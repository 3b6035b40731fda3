"""The gain from a second core when a call takes 10 ms of pure Python, start-up included."""

import argparse
import time

import numpy as np

import ppmh as pm


def slow_logp(seconds):
    def logp(x):
        until = time.thread_time() + seconds
        while time.thread_time() < until:
            pass
        return -0.5 * x.dot(x)

    return logp


def timed(logp, iterations, cores):
    options = {"progressbar": False, "compute_convergence_checks": False, "random_seed": 1}
    half, began = iterations // 2, time.perf_counter()
    result = pm.mh_sample(logp, np.zeros(2), half, tune=half, chains=4, cores=cores, **options)
    return time.perf_counter() - began, result.posterior["x"].values


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--milliseconds", type=float, default=10)
    parser.add_argument("--iterations", type=int, default=150)
    options = parser.parse_args()
    timed(slow_logp(0), options.iterations, 1)  # imports and compiles
    logp = slow_logp(options.milliseconds / 1000)
    one, expected = timed(logp, options.iterations, 1)
    print(f"cores=1: {one:.2f} s")
    for cores in (2, None):
        seconds, draws = timed(logp, options.iterations, cores)
        same = np.array_equal(draws, expected)
        print(f"{cores=}: {seconds:.2f} s, {one / seconds:.2f} times as fast; same draws: {same}")


if __name__ == "__main__":
    main()
