"""Models for the default proposal, each of which needs one more of its parts."""

import numpy as np
from exactness.targets import (
    Case,
    bell,
    by_rejection,
    case,
    hamiltonian_of,
    is_recentred,
    skewed_pair,
)
from scipy import stats

import ppmh as pm
from ppmh.distributions import transforms
from ppmh.proposals import RandomWalk


@case
def dense_metric():
    def correlated(plan, settings):
        return settings[hamiltonian_of(plan).metric.matrix][..., 0, 1].all()

    return skewed_pair(adapted=correlated)


@case
def low_rank_metric():
    loadings = np.linspace(1, 3, 60)
    common = pm.Gumbel("common", 0, 1)
    pm.Logistic("x", loadings * common, 0.5, transform=None)  # keeps it from being re-centred

    def exact(rng, n):
        common = rng.gumbel(size=n)
        return {"common": common, "x": rng.logistic(np.outer(common, loadings), 0.5)}

    def has_directions(plan, settings):
        return settings[hamiltonian_of(plan).metric.chunks] > 0

    return Case(exact, chains=4000, adapted=has_directions)


SCORES, ERRORS = np.array([1.5, -0.8, 0.3, 2.0]), np.array([0.6, 1.0, 3.0, 1.5])


def hierarchy(centred):
    mu, tau = pm.Normal("mu", 0, 1), pm.HalfNormal("tau", 1.5)
    x = pm.Normal("x", *((mu, tau) if centred else (0, 1)), shape=4)
    pm.Normal("y", x if centred else mu + tau * x, ERRORS, observed=SCORES)

    def effects(mu, tau, x):
        return mu[:, None] + tau[:, None] * x

    def prior(rng, n):
        draws = {"mu": rng.normal(size=n), "tau": abs(rng.normal(0, 1.5, n))}
        x = rng.normal(size=(n, 4))
        return draws | {"x": effects(**draws, x=x) if centred else x}

    def likelihood(mu, tau, x):
        return bell(((x if centred else effects(mu, tau, x)) - SCORES) / ERRORS)

    return Case(by_rejection(prior, likelihood), adapted=is_recentred)


@case
def centred_hierarchy():
    return hierarchy(centred=True)


@case
def non_centred_hierarchy():
    return hierarchy(centred=False)


@case
def recentred_under_a_scale_that_the_user_moves():
    case = hierarchy(centred=True)
    case.step = pm.MetropolisHastings(["tau"], lambda x: pm.LogNormal.dist(pm.math.log(x), 0.7))
    return case


@case
def nested_hierarchy_of_positive_effects():
    top = pm.Normal("top", 0, (outer := pm.Exponential("outer", 2)), shape=2)
    rates = pm.LogNormal("rates", top[[0, 0, 1]], outer + 0.2)
    pm.Poisson("y", rates, observed=[0, 3, 1])

    def prior(rng, n):
        outer = rng.exponential(0.5, (n, 1))
        top = rng.normal(0, outer, (n, 2))
        rates = rng.lognormal(top[:, [0, 0, 1]], outer + 0.2)
        return {"outer": outer[:, 0], "top": top, "rates": rates}

    def likelihood(rates, **_):
        return np.exp(np.log(rates) @ [0, 3, 1] - rates.sum(axis=1) - 3 * np.log(3) + 4)

    return Case(by_rejection(prior, likelihood), adapted=is_recentred)


WEAK_DATA = np.array([[0.9, -0.4], [0.3, 1.2], [-1.0, 0.1]])


def scaled_normals(declare, effects, value=None):
    """`effects(scale, z)` for standard z is seen with noise. `declare` gives it as ppmh's."""
    pm.Normal("y", declare(pm.Uniform("scale", 0.1, 2)), 1.2, observed=WEAK_DATA)

    def prior(rng, n):
        return {"scale": rng.uniform(0.1, 2, n), "x": rng.normal(size=(n, *WEAK_DATA.shape))}

    def likelihood(scale, x):
        return bell((effects(scale[:, None, None], x) - WEAK_DATA).reshape(len(x), -1) / 1.2)

    def exact(rng, n):
        draws = by_rejection(prior, likelihood)(rng, n)
        return draws | {"x": (value or effects)(draws["scale"][:, None, None], draws["x"])}

    return Case(exact, chains=10_000, adapted=is_recentred)


FACTOR = np.array([[1.0, 0.0], [0.8, 0.6]])


@case
def recentred_vectors():
    return scaled_normals(
        lambda scale: pm.MvNormal("x", [0.3, 0], chol=scale * FACTOR, shape=(3, 2)),
        lambda scale, z: [0.3, 0] + scale * z @ FACTOR.T,
    )


@case
def recentred_matrix_product():
    return scaled_normals(
        lambda scale: pm.Normal("x", shape=(3, 2)) @ (scale * FACTOR.T),
        lambda scale, z: scale * z @ FACTOR.T,
        lambda scale, z: z,
    )


@case
def recentred_product_with_a_shift_and_a_gain():
    return scaled_normals(
        lambda scale: scale * (pm.Normal("x", shape=(3, 2)) @ (FACTOR.T + scale)) - scale,
        lambda scale, z: scale * (z @ (FACTOR.T + scale)) - scale,
        lambda scale, z: z,
    )


@case
def recentred_random_walk():
    def walk(scale, z):
        return np.cumsum(np.concatenate([z[..., :1], 0.2 + scale * z[..., 1:]], axis=-1), axis=-1)

    first = pm.Normal.dist(0, 1)
    return scaled_normals(
        lambda scale: pm.GaussianRandomWalk("x", 0.2, scale, init_dist=first, shape=(3, 2)), walk
    )


@case
def recentred_running_sum():
    return scaled_normals(
        lambda scale: (scale * pm.Normal("x", shape=(3, 2))).cumsum(axis=0),
        lambda scale, z: np.cumsum(scale * z, axis=1),
        lambda scale, z: z,
    )


@case
def warped_tails():
    pm.Cauchy("x", 1, 2)
    pm.Gamma("y", 0.2, 1)
    return Case(
        lambda rng, n: {"x": 1 + 2 * rng.standard_cauchy(n), "y": rng.gamma(0.2, size=n)},
        adapted=lambda plan, settings: settings[hamiltonian_of(plan).warp.used] > 0,
    )


def unknown_bounds(step=None):
    low = pm.Beta("low", 2, 3)
    inside = pm.Uniform("inside", low, 1 + 3 * low)
    pm.TruncatedNormal("below", 1, 1, upper=inside)
    pm.Pareto("above", 3, inside)

    def exact(rng, n):
        low = rng.beta(2, 3, n)
        inside = rng.uniform(low, 1 + 3 * low)
        below = 1 + stats.norm.ppf(rng.random(n) * stats.norm.cdf(inside - 1))
        return {
            "low": low,
            "inside": inside,
            "below": below,
            "above": inside * (1 + rng.pareto(3, n)),
        }

    return Case(exact, step)


@case
def bounds_that_are_unknowns():
    return unknown_bounds()


@case
def bounds_that_the_user_moves():
    return unknown_bounds(pm.MetropolisHastings(["low"], pm.Beta.dist(3, 2)))


@case
def bounded_variables_moved_on_both_scales():
    own_values = pm.MetropolisHastings(["inside", "low"], RandomWalk(scale=0.3))
    return unknown_bounds([own_values, pm.MetropolisHastings(["low", "inside", "below", "above"])])


@case
def simplex_order_angle_and_zero_sum():
    pm.Dirichlet("shares", [0.8, 2.0, 4.0])
    pm.Uniform("sorted", 2, 6, shape=3, transform=transforms.ordered)
    pm.VonMises("angle", 2.5, 1.2)
    pm.ZeroSumNormal("contrasts", 1.5, shape=3)

    def exact(rng, n):
        normals = rng.normal(0, 1.5, (n, 3))
        return {
            "shares": rng.dirichlet([0.8, 2.0, 4.0], n),
            "sorted": np.sort(rng.uniform(2, 6, (n, 3))),
            "angle": rng.vonmises(2.5, 1.2, n),
            "contrasts": normals - normals.mean(axis=1, keepdims=True),
        }

    return Case(exact)


@case
def cholesky_factor():
    # A Wishart matrix with an identity scale has LKJ correlations and chi-squared variances.
    freedom = 6
    sd = pm.CustomDist.dist(dist=lambda size: np.exp(0.5 * np.log(pm.ChiSquared.dist(freedom))))
    pm.LKJCholeskyCov("factor", eta=(freedom - 2) / 2, n=3, sd_dist=sd, compute_corr=False)

    def exact(rng, n):
        normals = rng.normal(size=(n, 3, freedom))
        return {"factor": np.linalg.cholesky(normals @ normals.mT)[:, *np.tril_indices(3)]}

    return Case(exact)


@case
def labels_counts_and_means():
    y = np.array([-0.7, 0.2, 1.6])
    weight, gap = pm.Beta("weight", 2, 2), pm.HalfNormal("gap", 1.5)
    labels, count = pm.Bernoulli("labels", weight, shape=3), pm.Poisson("count", 8 * gap)
    pm.Normal("y", gap * labels + 0.05 * count - 0.5, 1, observed=y)

    def prior(rng, n):
        weight, gap = rng.beta(2, 2, n), abs(rng.normal(0, 1.5, n))
        labels = rng.binomial(1, weight[:, None], (n, 3))
        return {"weight": weight, "gap": gap, "labels": labels, "count": rng.poisson(8 * gap)}

    def likelihood(gap, labels, count, **_):
        return bell(gap[:, None] * labels + 0.05 * count[:, None] - 0.5 - y)

    return Case(by_rejection(prior, likelihood))


@case
def counts_carried_with_their_rate():
    counts = pm.Poisson("counts", pm.Gamma("rate", 4, 1), shape=2)
    pm.Normal("y", counts * pm.Beta("share", 2, 2), 1.5, observed=[1.0, 3.0])

    def prior(rng, n):
        rate = rng.gamma(4, size=n)
        return {"rate": rate, "counts": rng.poisson(rate, (2, n)).T, "share": rng.beta(2, 2, n)}

    def likelihood(counts, share, **_):
        return bell((counts * share[:, None] - [1.0, 3.0]) / 1.5)

    return Case(by_rejection(prior, likelihood))


def two_bumps(rng, first, second):
    return np.where(rng.random(first.shape) < 0.3, first, second)


@case
def jumps_between_components():
    gap = pm.Uniform("gap", 0, 2)
    bumps = [pm.Triangular.dist(0, 1, 0.3), pm.Uniform.dist(1 + gap, 2 + 2 * gap)]
    elements = pm.Mixture("elements", [0.3, 0.7], bumps, shape=3)
    corners = [pm.Dirichlet.dist([6, 1, 2]), pm.Dirichlet.dist([1, 2, 6])]
    vectors = pm.Mixture("vectors", [0.3, 0.7], corners, shape=(2, 3))
    pm.Normal("y", elements[:2] + elements[2] * vectors[:, 0], 1.5, observed=[1, 2])

    def prior(rng, n):
        gap = rng.uniform(0, 2, (n, 1))
        low, high = rng.triangular(0, 0.3, 1, (n, 3)), (1 + gap) * rng.uniform(1, 2, (n, 3))
        elements = two_bumps(rng, low, high)
        first = rng.random((n, 2, 1)) < 0.3
        vectors = np.where(first, *(rng.dirichlet(a, (n, 2)) for a in ([6, 1, 2], [1, 2, 6])))
        return {"gap": gap[:, 0], "elements": elements, "vectors": vectors}

    def likelihood(elements, vectors, **_):
        return bell((elements[:, :2] + elements[:, 2:] * vectors[..., 0] - [1, 2]) / 1.5)

    return Case(by_rejection(prior, likelihood), chains=4000)


def noise_that_follows_its_mean(family, draw):
    """The mean is re-centred by the noise, so a jump of the noise changes its own prior."""
    mean = pm.Normal("mean", 0, pm.Uniform("spread", 0.5, 1.5))
    noise = pm.Mixture("noise", [0.3, 0.7], [family(mean - 1), family(mean + 1)])
    pm.Normal("y", mean, 0.2 + 0.3 * noise, observed=1.5)

    def prior(rng, n):
        mean = rng.normal(0, spread := rng.uniform(0.5, 1.5, n))
        noise = two_bumps(rng, draw(rng, mean - 1), draw(rng, mean + 1))
        return {"spread": spread, "mean": mean, "noise": noise}

    def likelihood(mean, noise, **_):
        sigma = 0.2 + 0.3 * noise
        return 0.2 / sigma * np.exp(-0.5 * ((mean - 1.5) / sigma) ** 2)

    return Case(by_rejection(prior, likelihood), adapted=is_recentred)


@case
def jumps_that_change_their_own_prior():
    return noise_that_follows_its_mean(
        lambda log: pm.LogNormal.dist(log, 0.5), lambda rng, log: rng.lognormal(log, 0.5)
    )


@case
def jumps_of_a_count_that_change_their_own_prior():
    return noise_that_follows_its_mean(
        lambda log: pm.Poisson.dist(np.exp(log)), lambda rng, log: rng.poisson(np.exp(log))
    )


@case
def behind_a_black_box():
    rate, shift = pm.Exponential("rate", 1), pm.Normal("shift", 0, 1)
    curve = pm.BlackBox(lambda a, b: b + np.exp(-a), rate, shift, vectorized=True)
    pm.Normal("y", curve, pm.Uniform("noise", 0.3, 1), observed=0.8)

    def prior(rng, n):
        noise = rng.uniform(0.3, 1, n)
        return {"rate": rng.exponential(size=n), "shift": rng.normal(size=n), "noise": noise}

    def likelihood(rate, shift, noise):
        return 0.3 / noise * np.exp(-0.5 * ((shift + np.exp(-rate) - 0.8) / noise) ** 2)

    return Case(by_rejection(prior, likelihood))


def _also_walking(case):
    mixed = pm.proposals.Mixture([pm.proposals.Hamiltonian(), RandomWalk(scale=0.3)], [1, 2])
    case.step = pm.MetropolisHastings(proposal=mixed)
    return case


@case
def recentred_beside_a_walk_on_own_values():
    return _also_walking(hierarchy(centred=True))


@case
def recentred_series_beside_a_walk_on_own_values():
    return _also_walking(
        scaled_normals(
            lambda scale: (scale * pm.Normal("x", shape=(3, 2))).cumsum(axis=1),
            lambda scale, z: scale * z.cumsum(axis=2),
            lambda scale, z: z,
        )
    )
