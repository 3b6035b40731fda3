"""Exact-start cases for unknowns that feed separate black boxes, or separate rows of one."""

import numpy as np
from exactness.targets import Case, bell, by_rejection, case

import ppmh as pm
from ppmh.proposals.blockwise.blockwise import Blockwise

SEEN = np.array([1.2, 0.4, 0.9])


def layers_of(plan):
    return next(x for x in plan.kernel.proposals if isinstance(x, Blockwise)).layers


def is_framed(plan, settings):
    return settings[layers_of(plan)[-1].frames.in_use].any()


def curve(pair):
    return pair[..., 0] + np.tanh(pair[..., 1])


@case
def rows_with_parents():
    """A centred hierarchy, whose parents move alone and with the rows."""
    mean, scale = pm.Normal("mean"), pm.HalfNormal("scale")
    own = pm.Normal("own", mean, scale, shape=(3, 2))
    pm.Normal("y", pm.BlackBox(curve, own, over=0, vectorized=True), 0.8, observed=SEEN)

    def prior(rng, n):
        mean, scale = rng.normal(size=n), np.abs(rng.normal(size=n))
        return {"mean": mean, "scale": scale, "own": rng.normal(mean, scale, (2, 3, n)).T}

    exact = by_rejection(prior, lambda own, **_: bell((curve(own) - SEEN) / 0.8))
    return Case(exact, adapted=is_framed)


@case
def rows_with_two_levels_of_leaders():
    """A scale for all rows and a mean for each pair, not centred, and a wall in each row."""
    site, seen = np.array([0, 0, 1, 1]), np.array([1.2, 0.4, -0.3, 0.1])
    scale, mean, z = pm.HalfNormal("scale"), pm.Normal("mean", shape=2), pm.Normal("z", shape=4)

    def fit(effect, seen):
        return np.where(
            effect < 1.5, -0.5 * ((np.sinh(np.clip(effect, -9, 9)) - seen) / 0.8) ** 2, -np.inf
        )

    pm.Potential(
        "fit", pm.BlackBox(fit, mean[site] + scale * z, seen, over=0, vectorized=True).sum()
    )

    def prior(rng, n):
        normal = rng.normal(size=(n, 7))
        return {"scale": np.abs(normal[:, 0]), "mean": normal[:, 1:3], "z": normal[:, 3:]}

    def likelihood(scale, mean, z):
        return np.exp(fit(mean[:, site] + scale[:, None] * z, seen).sum(axis=1))

    return Case(by_rejection(prior, likelihood), adapted=is_framed)


@case
def rows_tied_by_their_prior():
    """Neighbours share a term, so they must not be accepted apart in one pass."""
    x = pm.Normal("x", shape=3)
    pm.Potential("smooth", -2 * ((x[1:] - x[:-1]) ** 2).sum())
    pm.Normal("y", pm.BlackBox(np.tanh, x, over=0, vectorized=True), 1, observed=SEEN)

    def likelihood(x):
        return bell(2 * np.diff(x)) * bell(np.tanh(x) - SEEN)

    return Case(by_rejection(lambda rng, n: {"x": rng.normal(size=(n, 3))}, likelihood))


@case
def slices_in_separate_boxes():
    """Groups of two sizes, one of which has a restriction that spares its box."""
    x, seen = pm.Exponential("x", 1, shape=6), np.r_[SEEN, 0.5, 0.7]
    pm.Potential("limit", pm.math.switch(x[2] < 1, 0, -np.inf))
    boxes = [(curve, x[:2]), *((np.sqrt, x[at]) for at in range(2, 6))]
    levels = pm.math.stack([pm.BlackBox(*each, vectorized=True) for each in boxes])
    pm.Normal("y", levels, 0.6, observed=seen)

    def likelihood(x):
        levels = np.column_stack([curve(x[:, :2]), np.sqrt(x[:, 2:])])
        return (x[:, 2] < 1) * bell((levels - seen) / 0.6)

    exact = by_rejection(lambda rng, n: {"x": rng.exponential(size=(n, 6))}, likelihood)
    return Case(exact, adapted=lambda plan, _: len(layers_of(plan)) == 2)


@case
def rows_with_numerical_gradients():
    rate, x = pm.Exponential("rate", 1), pm.Normal("x", shape=3)
    box = pm.BlackBox(lambda x, r: x + np.exp(-r), x, rate, over=0, grad="finite", vectorized=True)
    pm.Normal("y", box, 0.8, observed=SEEN)

    def prior(rng, n):
        return {"rate": rng.exponential(size=n), "x": rng.normal(size=(n, 3))}

    return Case(
        by_rejection(prior, lambda rate, x: bell((x + np.exp(-rate)[:, None] - SEEN) / 0.8))
    )
