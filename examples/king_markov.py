"""Six islands in a ring, island i with population i. A coin picks the neighbour to try."""

import math

import matplotlib.pyplot as plt
import numpy as np

import ppmh as pm

islands = np.arange(1, 7)


def neighbour(rng, island):
    return island % 6 + 1 if rng.random() < 0.5 else (island - 2) % 6 + 1


coin = pm.proposals.Custom(neighbour, symmetric=True)
result = pm.mh_sample(math.log, 1, 10_000, proposal=coin, tune=100, random_seed=1)

coin_matrix = (np.roll(np.eye(6), 1, axis=1) + np.roll(np.eye(6), -1, axis=1)) / 2
chain = pm.markov.metropolis_hastings(islands, coin_matrix, states=islands)

visits = result.posterior["x"].values
print("island  sampled  exact")
for island, share in zip(islands, chain.stationary(), strict=True):
    print(f"{island:6}  {np.mean(visits == island):7.3f}  {share:.3f}")
print(f"reversible: {chain.is_reversible()}; spectral gap {chain.spectral_gap():.3f}")

_, axes = plt.subplots(1, 3, figsize=(13, 3.8), layout="constrained")
pm.plots.path(math.log, 1, 40, proposal=coin, random_seed=1, ax=axes[0]).set_ylabel("island")
pm.plots.histogram(result, density=lambda i: i / 21, ax=axes[1]).set_xlabel("island")
tour = chain.simulate(10_000, random_seed=1)
pm.plots.running_mean(tour, expected=islands @ chain.stationary(), ax=axes[2])
axes[2].set(title="", xlabel="step of the exact chain", ylabel="mean island so far")
plt.savefig("king_markov.png")
