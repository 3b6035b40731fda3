"""Times CSV export, the plots and exact chains against what a user would otherwise write.

Run as `python benchmarks/plots_and_export.py [csv] [plots] [markov]`.
"""

import io
import sys
import tempfile
import timeit
from pathlib import Path

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import ppmh as pm


def seconds(job):
    """Return the best of three runs, or the time of one that is slow."""
    first = timeit.timeit(job, number=1)
    return first if first > 0.5 else min(first, *timeit.repeat(job, number=1, repeat=2))


def race(name, ours, other_name, other):
    print(f"{name:34} ppmh {seconds(ours):6.3f} s   {other_name} {seconds(other):6.3f} s")


def run(draws, size):
    with pm.Model():
        pm.Normal("x", shape=size)
        return pm.sample(draws, chains=4, random_seed=1, compute_convergence_checks=False)


def export(draws, size):
    result = run(draws, size)
    table = pd.DataFrame(result.posterior["x"].values.reshape(-1, size))
    table.index = pd.MultiIndex.from_product([range(4), range(draws)], names=["chain", "draw"])
    table = table.reset_index()
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "draws.csv")
        race(
            f"CSV, {4 * draws:,} rows of {size}",
            lambda: pm.to_csv(result, file),
            "DataFrame.to_csv",
            lambda: table.to_csv(file, index=False),
        )


def csv():
    for draws, size in ((1000, 5), (250_000, 1), (250, 1000)):
        export(draws, size)


def rendered(plot):
    def job():
        plot()
        plt.savefig(io.BytesIO(), format="png")
        plt.close("all")

    return job


def plots():
    plt.switch_backend("agg")
    rendered(lambda: az.plot_trace(run(100, 1)))()  # imports and fonts are not timed
    result = run(250_000, 2)
    x = result.posterior["x"].values
    race(
        "overview, a million draws of 2",
        rendered(lambda: pm.plots.overview(result)),
        "az.plot_trace",
        rendered(lambda: az.plot_trace(result)),
    )
    race(
        "histogram, a million draws",
        rendered(lambda: pm.plots.histogram(result, "x[0]")),
        "plt.hist",
        rendered(lambda: plt.hist(x[..., 0].ravel(), 80)),
    )
    race(
        "scatter, a million draws",
        rendered(lambda: pm.plots.scatter(result)),
        "plt.scatter",
        rendered(lambda: plt.scatter(*x.reshape(-1, 2).T, s=6)),
    )


def markov():
    rng = np.random.default_rng(1)
    matrix = rng.dirichlet(np.ones(1000), 1000)
    pm.markov.MarkovChain([[1]]).stationary()  # imports are not timed
    race(
        "stationary law, 1,000 states",
        lambda: pm.markov.MarkovChain(matrix).stationary(),
        "np.linalg.eig",
        lambda: np.linalg.eig(matrix.T),
    )
    small = rng.dirichlet(np.ones(6), 6)

    def by_hand():
        path = [0]
        for _ in range(100_000):
            path.append(rng.choice(6, p=small[path[-1]]))

    race(
        "a path of 100,000 steps",
        lambda: pm.markov.MarkovChain(small).simulate(100_000),
        "a loop of rng.choice",
        by_hand,
    )


if __name__ == "__main__":
    jobs = {"csv": csv, "plots": plots, "markov": markov}
    for name in sys.argv[1:] or jobs:
        jobs[name]()
