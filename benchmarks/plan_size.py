"""Time to build and compile a run, as a model or its ladder of temperatures grows.

Usage: python benchmarks/plan_size.py [CASE ...]
"""

import sys
import time
from unittest import mock

import ppmh as pm
from ppmh.engine import plan


def continuous(size):
    for number in range(size):
        pm.Normal(f"y{number}", pm.Normal(f"x{number}"), 1, observed=1.0)


def discrete(size):
    for number in range(size):
        pm.Normal(f"y{number}", pm.Bernoulli(f"x{number}", 0.5), 1, observed=1.0)


def long_sum(size):
    x = pm.Normal("x")
    pm.Potential("sum", sum(-abs(x - number) for number in range(size)))


def rungs(size):
    pm.Potential("modes", -((pm.Flat("x", shape=5) ** 2 - 100) ** 2).sum())
    return size


CASES = {
    continuous: (250, 1000),
    discrete: (250, 1000),
    long_sum: (2500, 10_000),
    rungs: (0, 8, 48),
}


def main():
    for declare, sizes in CASES.items():
        for size in sizes if declare.__name__ in sys.argv[1:] or not sys.argv[1:] else ():
            with pm.Model() as model:
                temperatures = declare(size) or None
            began = time.process_time()
            with mock.patch.object(plan, "Program") as deferred:
                plan.plan_for(model, None, 4, temperatures)
            built = time.process_time()
            plan.Program(*deferred.call_args.args)
            seconds = (
                f"graph {built - began:.2f} s, machine code {time.process_time() - built:.2f} s"
            )
            print(f"{declare.__name__} {size}: {seconds}", flush=True)


if __name__ == "__main__":
    main()
