"""Normal(0, 1) by a random walk whose steps are uniform on (-4, 4)."""

import arviz as az
import matplotlib.pyplot as plt
from scipy import stats

import ppmh as pm

walk = pm.proposals.RandomWalk(pm.Uniform.dist(-4, 4))
result = pm.mh_sample(
    lambda x: -(x**2) / 2, 1.0, 5000, proposal=walk, tune=500, thin=10, random_seed=1
)

print(az.summary(result))
print(f"acceptance rate {float(result.sample_stats['accepted'].mean()):.3f}")

pm.plots.overview(result, density=stats.norm())
plt.savefig("standard_normal.png")
