"""Two planets' periods, found blind in 100 radial velocities, and how many planets there are."""

import matplotlib.pyplot as plt
import numpy as np

import ppmh as pm


def velocity(m, days, period, speed, eccentricity, argument, phase):
    """The star's speed towards us. `m` is NumPy or pm.math, and the last axis counts planets."""
    mean = 2 * np.pi * days[:, None] / period + phase
    anomaly = mean + eccentricity * m.sin(mean)
    for _ in range(3):  # Newton's method on Kepler's equation
        distance = 1 - eccentricity * m.cos(anomaly)
        anomaly = anomaly - (anomaly - eccentricity * m.sin(anomaly) - mean) / distance
    squeeze = m.sqrt(1 - eccentricity**2)
    along = squeeze * m.cos(anomaly) * m.cos(argument) - m.sin(anomaly) * m.sin(argument)
    return (speed * squeeze * along / (1 - eccentricity * m.cos(anomaly))).sum(-1)


rng = np.random.default_rng(1)
days = np.sort(rng.uniform(-400, 400, 100))
truth = np.array([[11.3, 87.0], [6, 10], [0.2, 0.35], [1.0, -2.0], [0.5, 2.0]])
seen = velocity(np, days, *truth) + rng.normal(0, 2, len(days))

models, results = {}, {}
for count in range(3):
    with pm.Model() as models[count]:
        expected = pm.Normal("offset", 0, 10)
        if count:
            log_period = pm.Uniform("log_period", np.log(2), np.log(500), shape=count)
            period = pm.Deterministic("period", pm.math.exp(log_period))
            speed = pm.HalfNormal("speed", 20, shape=count)
            eccentricity = pm.Beta("eccentricity", 1, 4, shape=count)
            angles = (pm.Uniform(x, -np.pi, np.pi, shape=count) for x in ("argument", "phase"))
            expected += velocity(pm.math, days, period, speed, eccentricity, *angles)
        pm.Normal("velocity", expected, pm.HalfNormal("noise", 10), observed=seen)
        results[count] = pm.sample(random_seed=1)

evidences = {n: pm.evidence(results[n], models[n], random_seed=1) for n in models}
table = pm.compare_evidence(evidences).rename_axis("planets")
print(table[["probability", "log_evidence", "log_evidence_error"]].round(2))

# Either planet may come first, and the chains visit both orders.
periods = np.sort(results[2].posterior["period"].values.reshape(-1, 2))
print(f"Periods: {periods.mean(axis=0).round(2)} days (true: {truth[0]})")

figure, axes = plt.subplots(1, 3, figsize=(11, 3), layout="constrained")
axes[0].plot(days, seen, ".")
axes[0].set(xlabel="day", ylabel="velocity")
for axis, draws, exact in zip(axes[1:], periods.T, truth[0], strict=True):
    axis.hist(draws, 40)
    axis.axvline(exact, color="black")
    axis.set(xlabel="period in days", yticks=[])
figure.savefig("planets.png")
