"""CPU time of long scans, and of the particle filter against one in NumPy."""

import time

import numpy as np

import ppmh as pm
from ppmh.compiler import Function
from ppmh.graph import gradient, placeholder
from ppmh.graph.control import KEY

CHAINS = 4


def seconds(work, repeats=5):
    start = time.process_time()
    for _ in range(repeats):
        work()
    return (time.process_time() - start) / repeats


def long_scan(length):
    y, a = np.random.default_rng(1).normal(size=length), placeholder("a", (2,))
    fit = pm.scan(lambda s, y: (a[0] * y + a[1] * (y - s), (y - s) ** 2), 0.0, y)[1].sum()
    start = time.process_time()
    function = Function([a], [fit, *gradient(fit, [a])], CHAINS)
    built = time.process_time() - start
    each = seconds(lambda: function(np.full((CHAINS, 2), 0.3))) / length
    size = function.program.workspace_size / length
    print(
        f"{length:>9,} steps: compiled in {built:.2f} s; {1e9 * each:.1f} ns, {size:.0f} B a step"
    )


def numpy_filter(move, log_weights, observed, x, rng):
    total, comb = 0.0, np.arange(len(x))
    for y in observed:
        logs = log_weights(x, y)
        cumulative = np.exp(logs - (largest := logs.max())).cumsum()
        total += largest + np.log(cumulative[-1] / len(x))
        x = move(x[cumulative.searchsorted((comb + rng.random()) * (cumulative[-1] / len(x)))])
    return total


def filters(particles):
    rng, a = np.random.default_rng(1), placeholder("a")
    y, normal, poisson = rng.poisson(5, 200), pm.Normal.dist, pm.Poisson.dist
    cases = {
        "real": (
            (normal(5), lambda x: normal(a * x + 1, 0.5), lambda x: normal(x, 2)),
            (lambda x: rng.normal(0.8 * x + 1, 0.5), lambda x, y: -0.125 * (y - x) ** 2),
        ),
        "count": (
            (poisson(5), lambda x: poisson(a * x + 1), lambda x: poisson(x + 0.5)),
            (lambda x: rng.poisson(0.8 * x + 1), lambda x, y: y * np.log(x + 0.5) - x),
        ),
    }
    for name, (ours, theirs) in cases.items():
        function = Function([a, KEY], [pm.particle_filter(*ours, y, particles)])
        arguments = np.full(CHAINS, 0.8), np.arange(CHAINS)
        function(*arguments)
        compiled = seconds(lambda f=function, x=arguments: f(*x)) / CHAINS
        plain = seconds(lambda f=theirs: numpy_filter(*f, y, np.full(particles, 5), rng))
        print(f"{particles} particles, {name}: {1e3 * compiled:.2f} ms, NumPy {1e3 * plain:.2f} ms")


if __name__ == "__main__":
    for steps in (100_000, 1_000_000):
        long_scan(steps)
    for count in (200, 1000):
        filters(count)
