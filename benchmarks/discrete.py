"""Effective draws per CPU second on hidden states and on a spike and slab, against PyMC's default.

python discrete.py [--draws 250] [names]

Both times include warm-up and leave out compiling. The ESS is the least over all continuous
elements, and over the discrete ones whose rarer value ppmh gives a chance of at least 5%. An
element that PyMC never moves is left out, which flatters PyMC.
"""

import argparse
import logging
import sys
import time
import warnings

import arviz as az
import numpy as np
import pymc

import ppmh

WANTED = 100


def sticky_chain(pm):
    rng = np.random.default_rng(1)
    y = rng.normal(np.cumsum(rng.random(300) > 0.98) % 2, 1)
    stay, gap = pm.Beta("stay", 50, 1), pm.Normal("gap", 1, 0.5)
    state = pm.Bernoulli("state", 0.5, shape=y.size)
    same = pm.math.eq(state[1:], state[:-1])
    pm.Potential("moves", pm.math.log(pm.math.switch(same, stay, 1 - stay)).sum())
    pm.Normal("y", gap * state, 1, observed=y)


def spike_and_slab(pm):
    rng, places = np.random.default_rng(1), np.arange(200)
    correlation = 0.9 ** np.abs(places - places[:, None])
    design = rng.normal(size=(150, 200)) @ np.linalg.cholesky(correlation).T
    y = design[:, 10::25] @ rng.choice([-1, -0.5, 0.5, 1], 8) + rng.normal(size=150)
    effects = pm.Bernoulli("keep", 0.05, shape=200) * pm.Normal("size", 0, 2, shape=200)
    pm.Normal("y", pm.math.dot(design, effects), pm.HalfNormal("noise", 2), observed=y)


def columns(result):
    values = sorted(result.posterior.data_vars.items())
    flat = [x.values.reshape(*x.shape[:2], -1) for _, x in values]
    is_real = np.hstack([np.full(x.shape[2], x.dtype.kind == "f") for x in flat])
    return np.concatenate(flat, axis=2), is_real


def least_ess(draws, counted):
    counted = counted & (draws.std(axis=(0, 1)) > 0)
    return min(az.ess(draws[..., n]) for n in np.flatnonzero(counted))


def ours(build):
    with ppmh.Model():
        build(ppmh)
        times = []
        for seed in (0, 1):
            began = time.process_time()
            result = ppmh.sample(random_seed=seed, cores=1, quiet=True)
            times.append(time.process_time() - began)
    return result, times


def theirs(build, draws):
    stamps = []
    with pymc.Model(), warnings.catch_warnings(action="ignore"):
        build(pymc)
        result = pymc.sample(
            draws,
            tune=draws,
            chains=2,
            cores=1,
            random_seed=1,
            progressbar=False,
            compute_convergence_checks=False,
            callback=lambda **_: stamps.append(time.process_time()),
        )
    return result, stamps[-1] - stamps[0]


if __name__ == "__main__":
    models = {build.__name__: build for build in (sticky_chain, spike_and_slab)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(models))
    parser.add_argument("--draws", type=int, default=250, help="of each of PyMC's two chains")
    args = parser.parse_args()
    logging.getLogger("pymc").setLevel(logging.ERROR)
    ratios = []
    for name in args.names:
        result, (cold, warm) = ours(models[name])
        draws, is_real = columns(result)
        counted = is_real | (np.abs(draws.mean(axis=(0, 1)) - 0.5) < 0.45)
        peer, seconds = theirs(models[name], args.draws)
        ess, peer_ess = least_ess(draws, counted), least_ess(columns(peer)[0], counted)
        ratios.append((ess / warm) / (peer_ess / seconds))
        print(
            f"{name}: ppmh ESS {ess:.0f} in {warm:.2f} s ({cold:.2f} s with compiling), "
            f"PyMC ESS {peer_ess:.1f} in {seconds:.1f} s, ratio {ratios[-1]:.0f}"
        )
    sys.exit(int(min(ratios) < WANTED))
