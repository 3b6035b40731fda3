"""Prior prediction, posterior prediction and log-likelihood, beside PyMC.

    python benchmarks/prediction.py [small|large] [--tasks prior posterior likelihood]

Both libraries get the same model and the same 4,000 posterior draws; the prior takes 500 draws.
"first" is the first call on a new model, with PyMC's compilation cache as it is on disk.
"again" is the faster of the next two calls.
"""

import argparse
import logging
import time

import numpy as np
import pymc

import ppmh


def small(pm):
    """A line through 100 points."""
    rng = np.random.default_rng(1)
    x = rng.normal(size=100)
    with pm.Model() as model:
        mu = pm.Normal("a") + pm.Normal("b") * pm.Data("x", x)
        pm.Normal("y", mu, pm.HalfNormal("sigma"), observed=rng.normal(1 + 2 * x))
    return model


def large(pm):
    """A logistic regression on 10,000 rows, with 10 predictors and 100 groups."""
    rng = np.random.default_rng(2)
    X, group = rng.normal(size=(10_000, 10)), rng.integers(100, size=10_000)
    y = rng.logistic(size=10_000) < X @ rng.normal(0, 0.5, 10) + rng.normal(size=100)[group]
    with pm.Model() as model:
        effect = pm.Normal("effect", pm.Normal("mean"), pm.HalfNormal("spread"), shape=100)
        eta = effect[pm.Data("group", group)] + pm.Data("X", X) @ pm.Normal("beta", shape=10)
        pm.Bernoulli("y", logit_p=eta, observed=y.astype(int))
    return model


def posterior_for(build):
    """Return draws to predict from. Their values do not affect the time, so the prior's serve."""
    model = build(ppmh)
    names = [variable.name for variable in model.free_RVs]
    draws = ppmh.sample_prior_predictive(4000, model, names, 1, return_inferencedata=False)
    arrays = {name: x.reshape(4, 1000, *x.shape[1:]) for name, x in draws.items()}
    results = ppmh.results.inference_data
    return results.inference_data({"posterior": results.dataset(arrays)})


TASKS = {
    "prior": lambda pm, _: pm.sample_prior_predictive(500, random_seed=1),
    "posterior": lambda pm, draws: pm.sample_posterior_predictive(
        draws, random_seed=1, progressbar=False
    ),
    "likelihood": lambda pm, draws: pm.compute_log_likelihood(
        draws, extend_inferencedata=False, progressbar=False
    ),
}


def seconds(pm, build, task, draws):
    times = []
    np.ones(10**8)  # a virtual machine charges whoever first touches this much memory
    with build(pm):
        for _ in range(3):
            began = time.perf_counter()
            task(pm, draws)
            times.append(time.perf_counter() - began)
    return times[0], min(times[1:])


def main():
    models = {"small": small, "large": large}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(models))
    parser.add_argument("--tasks", nargs="+", default=list(TASKS), choices=TASKS)
    arguments = parser.parse_args()
    logging.getLogger("pymc").setLevel(logging.ERROR)
    print("| Model | Task | Call | ppmh (s) | PyMC (s) | Ratio |\n|---|---|---|---|---|---|")
    for name in arguments.models:
        draws = posterior_for(models[name])
        for task in arguments.tasks:
            both = [seconds(pm, models[name], TASKS[task], draws) for pm in (ppmh, pymc)]
            for call, ours, theirs in zip(("first", "again"), *both, strict=True):
                cells = f"{ours:.4f} | {theirs:.3f} | {theirs / ours:.1f}"
                print(f"| {name} | {task} | {call} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
