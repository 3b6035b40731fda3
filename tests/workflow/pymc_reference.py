"""Regenerates pymc_reference.json: PyMC's posterior moments for the tutorial models.

Run `PYTHONPATH=tests python tests/workflow/pymc_reference.py [model ...]`, with PyMC and nutpie.
"""

import json
import sys
from pathlib import Path

import arviz as az
import numpy as np

FILE = Path(__file__).with_suffix(".json")
MOST_ELEMENTS = 12  # of one variable, evenly spaced


def columns(draws):
    """Return some elements of one variable, shaped (element, chain, draw)."""
    flat = np.asarray(draws, float).reshape(*draws.shape[:2], -1)
    return np.moveaxis(flat, -1, 0)[:: -(-flat.shape[-1] // MOST_ELEMENTS)]


def estimate(draws):
    """Return a mean and its Monte Carlo error."""
    error = draws.std() / np.sqrt(az.ess(draws, method="mean")) if draws.std() > 1e-9 else 0.0
    return float(draws.mean()), float(error)


def moments(draws):
    """Return each element's mean, its error, the variance, and its error."""
    return [[*estimate(x), *estimate((x - x.mean()) ** 2)] for x in columns(draws)]


def main():
    import pymc
    from tutorial_models import MODELS

    for name in sys.argv[1:] or MODELS:
        with MODELS[name](pymc) as model:
            result = pymc.sample(
                4000, chains=4, cores=1, nuts_sampler="nutpie", target_accept=0.95, random_seed=1,
                progressbar=False, compute_convergence_checks=False,
            )  # fmt: skip
        variables = {}
        for variable in model.unobserved_RVs:
            draws = result.posterior[variable.name]
            rows = [[float(f"{x:.7g}") for x in row] for row in moments(draws.values)]
            variables[variable.name] = {"dims": draws.dims[2:], "moments": rows}
        divergences = int(result.sample_stats["diverging"].sum())
        stored = json.loads(FILE.read_text()) if FILE.exists() else {}
        stored[name] = {"pymc": pymc.__version__, "divergences": divergences, "vars": variables}
        lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in stored.items())
        FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
        print(name, divergences, "divergences")


if __name__ == "__main__":
    main()
