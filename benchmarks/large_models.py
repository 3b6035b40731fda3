"""Time from model to draws, as a model built in a Python loop grows.

python benchmarks/large_models.py [sum|scalars|chain|hierarchy|coins|elements] [size ...]
"""

import sys
import time

import numpy as np

import ppmh as pm
from ppmh.engine.plan import plan_for


def long_sum(size):
    mu = pm.Normal("mu", 0, 1)
    pm.Potential("fit", sum(-0.5 * (y - mu) ** 2 for y in np.linspace(-1, 3, size)))


def scalars(size):
    for i in range(size):
        pm.Normal(f"x{i}", i / 10, 1 + i / size)


def chain(size):
    x = 0
    for i in range(size):
        x = pm.Normal(f"x{i}", 0.5 * x, 1)


def hierarchy(size):
    mu, tau = pm.Normal("mu", 0, 1), pm.HalfNormal("tau", 1)
    for i, y in enumerate(np.linspace(-2, 2, size)):
        pm.Normal(f"y{i}", pm.Normal(f"x{i}", mu, tau), 1, observed=y)


def elements(size):
    x = pm.Normal("x", 0, 1, shape=size)
    pm.Potential("fit", sum(-0.5 * (x[i] - i / size) ** 2 for i in range(size)))


def coins(size):
    for i in range(size):
        pm.Bernoulli(f"x{i}", (i + 1) / (size + 1))


MODELS = {
    "sum": long_sum,
    "scalars": scalars,
    "chain": chain,
    "hierarchy": hierarchy,
    "coins": coins,
    "elements": elements,
}


def measure(name, size):
    began = time.process_time()
    with pm.Model() as model:
        MODELS[name](size)
        built = time.process_time()
        plan_for(model, None, 4)
        compiled = time.process_time()
        pm.sample(100, random_seed=1, progressbar=False, compute_convergence_checks=False)
    seconds = np.diff([began, built, compiled, time.process_time()])
    print(f"| {name} | {size} |", *(f"{each:.2f} |" for each in seconds), flush=True)


if __name__ == "__main__":
    print("| Model | Size | Declare (s) | Compile (s) | Sample (s) |")
    for name in sys.argv[1:2] or MODELS:
        usual = (2500, 10_000) if name == "sum" else (250, 1000)
        for size in map(int, sys.argv[2:] or usual):
            measure(name, size)
