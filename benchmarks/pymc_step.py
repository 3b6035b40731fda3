"""Time ppmh's step beside `pymc.Metropolis`: alone, and inside `pymc.sample`.

"Moved" means that another step has changed the point since the last call.
"""

import logging
import time

import arviz as az
import numpy as np
import pymc as pm

import ppmh

CALLS, DRAWS = 3000, 4000


def gamma():
    x = pm.Gamma("x", 3, 2)
    pm.Normal("other", x, 1)
    return x


def regression():
    rng = np.random.default_rng(1)
    design = rng.normal(size=(1000, 10))
    x = pm.Normal("x", shape=10)
    pm.Normal("y", design @ x + pm.Normal("other"), observed=design.sum(1) + rng.normal(size=1000))
    return x


def microseconds_per_call(model, step, moved):
    point, others = model.initial_point(), [np.array(0.1), np.array(0.2)]
    for _ in range(1000):
        point, _ = step.step(point)
    step.stop_tuning()
    began = time.perf_counter()
    for call in range(CALLS):
        point["other"] = others[call % 2 if moved else 0]
        point, _ = step.step(point)
    return (time.perf_counter() - began) / CALLS * 1e6


def main():
    logging.getLogger("pymc").setLevel(logging.ERROR)
    steps = {
        "pymc.Metropolis": pm.Metropolis,
        "ppmh, default": ppmh.pymc.MetropolisHastings,
    }
    print(f"{'':30} {'µs a call':>10} {'moved':>8} {'µs a draw':>10} {'ESS per s':>10}")
    for build in (gamma, regression):
        with pm.Model() as model:
            x = build()
            other = pm.Metropolis([model["other"]])
            for label, make in steps.items():
                step = make([x])
                result = pm.sample(
                    DRAWS,
                    tune=1000,
                    chains=1,
                    step=[step, other],
                    random_seed=1,
                    progressbar=False,
                    compute_convergence_checks=False,
                )
                seconds = result.posterior.attrs["sampling_time"]
                ess = float(az.ess(result, var_names=["x"])["x"].min())
                still, moved = (microseconds_per_call(model, step, flag) for flag in (False, True))
                print(
                    f"{build.__name__:11} {label:18} {still:10.1f} {moved:8.1f} "
                    f"{seconds / (DRAWS + 1000) * 1e6:10.1f} {ess / seconds:10,.0f}"
                )


if __name__ == "__main__":
    main()
