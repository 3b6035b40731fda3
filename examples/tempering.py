"""0.25 Normal(-10, 1) + 0.75 Normal(10, 1) in five dimensions, started in the smaller mode.

The search for modes would find the other one at once. It is off, to show tempering by itself.
"""

import matplotlib.pyplot as plt
import numpy as np

import ppmh as pm

smaller = np.full(5, -10.0)
with pm.Model():
    modes = [pm.MvNormal.dist(centre, np.eye(5)) for centre in (smaller, -smaller)]
    x = pm.Flat("x", shape=5, initval=smaller)
    pm.Potential("fit", pm.logp(pm.Mixture.dist([0.25, 0.75], modes), x))
    results = {
        "Plain": pm.sample(2000, mode_search=False, random_seed=1),
        "Tempered": pm.sample(2000, mode_search=False, temperatures=True, random_seed=1),
    }

figure, axes = plt.subplots(1, 3, figsize=(11, 3.2), layout="constrained")
for axis, (name, result) in zip(axes, results.items(), strict=False):
    first = result.posterior["x"].values[..., 0]
    print(f"{name}: {(first > 0).mean():.3f} of the draws are in the larger mode (exact: 0.75)")
    axis.plot(first[0], ".", markersize=2)
    axis.set(title=name, xlabel="draw", ylabel="x[0]", ylim=(-15, 15))

stats = results["Tempered"].sample_stats.mean(["chain", "draw"])
axes[2].semilogx(stats["temperature"][1:], stats["swap_rate"], "o-")
axes[2].set(
    title="Swaps with the next colder rung", xlabel="temperature", ylabel="swap rate", ylim=(0, 1)
)
figure.savefig("tempering.png")
