"""Families of vectors and series against SciPy, and their draws against their density."""

import numpy as np
import pytest
from distributions.cases import LEVEL, assert_gradients, fit, noise_draws
from numpy.testing import assert_allclose
from scipy import special, stats

import ppmh.distributions as d
from ppmh import math as m
from ppmh.graph import gradient, placeholder

MU, P = np.array([1.0, -2.0, 0.5]), np.array([0.2, 0.5, 0.3])
CHOL = np.array([[1.5, 0, 0], [0.6, 0.8, 0], [-0.4, 0.3, 1.1]])
COV, RHO = CHOL @ CHOL.T, np.array([0.4, 0.6, -0.3])
NORMAL, START = stats.multivariate_normal(MU, COV), d.Normal.dist(1, 2)


def lkj(eta, rate, n=3, **options):
    return d.LKJCholeskyCov.dist(eta, n, d.Exponential.dist(rate), **options)


def two_normals(w, mu):
    return d.Mixture.dist(w, d.MvNormal.dist(m.stack([mu, -mu], -2), COV))


def two_normals_logpdf(x):
    return np.log(0.3 * NORMAL.pdf(x) + 0.7 * NORMAL.pdf(-x))


def walk_logpdf(x):
    return stats.norm(1, 2).logpdf(x[:, 0]) + stats.norm(0.3, 0.7).logpdf(np.diff(x)).sum(-1)


def vector_walk_logpdf(x):
    return NORMAL.logpdf(np.diff(x, axis=1, prepend=0)).sum(-1)


def ar_logpdf(x):
    noise = stats.norm(0.4 + 0.6 * x[:, 1:-1] - 0.3 * x[:, :-2], 0.7).logpdf(x[:, 2:])
    return stats.norm(1, 2).logpdf(x[:, :2]).sum(-1) + noise.sum(-1)


def garch_logpdf(x):
    variances = [np.full(len(x), 4.0)]
    for last in x.T[:-1]:
        variances.append(0.5 + 0.3 * last**2 + 0.4 * variances[-1])
    return stats.norm(0, np.sqrt(variances).T).logpdf(x).sum(-1)


def diffusion(dt, pull, noise):
    def rates(x, pull, noise):
        return -pull * m.tanh(x), noise * np.sqrt(1 + x**2)

    return d.EulerMaruyama.dist(dt, rates, (pull, noise), init_dist=START, steps=4)


def diffusion_logpdf(x):
    last = x[:, :-1]
    later = stats.norm(last - 0.375 * np.tanh(last), 0.4 * np.hypot(1, last)).logpdf(x[:, 1:])
    return stats.norm(1, 2).logpdf(x[:, 0]) + later.sum(-1)


def zero_sum_logpdf(x):
    centring = [np.eye(n) - 1 / n for n in x.shape[1:]]
    cov = 4 * (np.kron(*centring) if x.ndim == 3 else centring[0])
    return stats.multivariate_normal(cov=cov, allow_singular=True).logpdf(x.reshape(len(x), -1))


def fixed(family, **options):
    return lambda **given: family.dist(**given, **options)


# fmt: off
CASES = {
    "MvNormal-cov": (d.MvNormal.dist, {"mu": MU, "cov": COV}, NORMAL.logpdf),
    "MvNormal-tau": (d.MvNormal.dist, {"mu": MU, "tau": np.linalg.inv(COV)}, NORMAL.logpdf),
    "MvNormal-chol": (d.MvNormal.dist, {"mu": MU, "chol": CHOL}, NORMAL.logpdf),
    "MvNormal-upper": (fixed(d.MvNormal, lower=False), {"mu": MU, "chol": CHOL.T}, NORMAL.logpdf),
    "MvStudentT": (d.MvStudentT.dist, {"nu": 4.5, "mu": MU, "scale": COV},
                   stats.multivariate_t(MU, COV, 4.5).logpdf),
    "Dirichlet": (d.Dirichlet.dist, {"a": 20 * P}, lambda x: stats.dirichlet(20 * P).logpdf(x.T)),
    "Multinomial": (d.Multinomial.dist, {"n": 6, "p": P}, stats.multinomial(6, P).logpmf),
    "DirichletMultinomial": (d.DirichletMultinomial.dist, {"n": 6, "a": 3 * P},
                             stats.dirichlet_multinomial(3 * P, 6).logpmf),
    "Mixture": (two_normals, {"w": np.array([0.3, 0.7]), "mu": MU}, two_normals_logpdf),
    "GaussianRandomWalk": (fixed(d.GaussianRandomWalk, init_dist=START, steps=4),
                           {"mu": 0.3, "sigma": 0.7}, walk_logpdf),
    "MvGaussianRandomWalk": (
        fixed(d.MvGaussianRandomWalk, init_dist=d.MvNormal.dist(MU, COV), steps=1),
        {"mu": MU, "chol": CHOL}, vector_walk_logpdf),
    "AR": (fixed(d.AR, init_dist=START, constant=True, steps=4), {"rho": RHO, "sigma": 0.7},
           ar_logpdf),
    "AR-vector-start": (
        fixed(d.AR, init_dist=d.MvNormal.dist(1, 4 * np.eye(2)), constant=True, steps=4),
        {"rho": RHO, "sigma": 0.7}, ar_logpdf),
    "GARCH11": (fixed(d.GARCH11, steps=4),
                {"omega": 0.5, "alpha_1": 0.3, "beta_1": 0.4, "initial_vol": 2.0}, garch_logpdf),
    "EulerMaruyama": (diffusion, {"dt": 0.25, "pull": 1.5, "noise": 0.8}, diffusion_logpdf),
    "ZeroSumNormal": (fixed(d.ZeroSumNormal, support_shape=4), {"sigma": [2.0]}, zero_sum_logpdf),
    "ZeroSumNormal-2": (fixed(d.ZeroSumNormal, n_zerosum_axes=2, support_shape=(2, 3)),
                        {"sigma": [[2.0]]}, zero_sum_logpdf),
    "LKJCholeskyCov": (lambda eta, rate: lkj(eta, rate), {"eta": 2.5, "rate": [1.0, 2, 3]}, None),
}
# fmt: on
every_case = pytest.mark.parametrize(("make", "given", "oracle"), CASES.values(), ids=CASES)


@every_case
def test_density_matches_scipy_and_broadcasts(make, given, oracle):
    x = d.draw(make(**given), 4, random_seed=1)
    expected = make(**given).logp(x).eval()
    if oracle:
        assert_allclose(expected, oracle(x))
    for name, value in given.items():
        dist = make(**given | {name: np.broadcast_to(value, (2, 1, *np.shape(value)))})
        assert dist.batch_shape == (2, 1)
        assert_allclose(dist.logp(x).eval(), [expected] * 2)
        assert np.isfinite(dist.logp(m.broadcast_to(dist.typical(), dist.shape)).eval()).all()
        drawn = d.draw(dist.with_shape((2, 4, *dist.event_shape)), 3, 1)
        assert drawn.shape == (3, 2, *x.shape)
        assert np.isfinite(dist.logp(drawn).eval()).all()


@every_case
def test_gradients_match_finite_differences(make, given, oracle):
    def logp(x, **given):
        square = {k: (given[k] + given[k].T) / 2 for k in {"cov", "tau", "scale"} & set(given)}
        return make(**given | square).logp(x)

    assert_gradients(logp, given | {"x": d.draw(make(**given), 2, random_seed=1)})


def misfit(draws, dist):
    """Return the largest z-score among identities that hold if the draws follow the density."""
    if dist.dtype.kind == "i":
        values, counts = np.unique(draws, axis=0, return_counts=True)
        expected = len(draws) * np.exp(dist.logp(values).eval())
        return np.max(abs(counts - expected) / np.sqrt(expected + 3))
    # Stein's identities in unconstrained coordinates: E[f(u) score(u)] = -E[f'(u)].
    transform = dist.support.transform()
    u = transform.forward(m.as_node(draws)).eval()
    free = placeholder("free", u.shape)
    total = dist.logp(transform.backward(free)).sum() + transform.log_jacobian(free).sum()
    score = gradient(total, [free])[0].eval({free: u}).reshape(len(u), -1)
    u = u.reshape(len(u), -1)
    f = np.tanh((u - u.mean(0)) / u.std(0))
    slope = ((1 - f**2) / u.std(0))[:, :, None] * np.eye(u.shape[1])
    zeros = np.hstack([score, (f[:, :, None] * score[:, None] + slope).reshape(len(u), -1)])
    return np.max(abs(zeros.mean(0)) / zeros.std(0)) * np.sqrt(len(u))


@every_case
def test_draws_follow_the_density(make, given, oracle):
    dist = make(**given)
    unknowns = {node: placeholder("p", node.shape, node.dtype) for node in dist.nodes()}
    rows = {new: np.broadcast_to(old.eval(), (2000, *old.shape)) for old, new in unknowns.items()}
    many = dist.map(unknowns.get).with_shape((3, *dist.shape))
    draws = many.draw_many(np.random.default_rng(1), 2000, rows).reshape(-1, *dist.shape)
    for sample in (d.draw(dist, 6000, 2), noise_draws(dist, 6000), draws):
        assert misfit(sample, dist) < 4.8


def test_the_identities_notice_a_wrong_sampler():
    assert misfit(d.draw(lkj(2, 1), 6000, 1), lkj(2.5, 1)) > 4.8
    assert (
        misfit(d.draw(d.MvNormal.dist(MU, CHOL.T @ CHOL), 6000, 1), d.MvNormal.dist(MU, COV)) > 4.8
    )
    assert misfit(d.draw(d.Multinomial.dist(6, P[::-1]), 6000, 1), d.Multinomial.dist(6, P)) > 4.8


def test_mixture_of_vectors_has_its_weights():
    drawn = d.draw(two_normals([0.3, 0.7], 9 * MU), 4000, 1)
    assert fit((drawn[:, 1] < 0).astype(int), d.Bernoulli.dist(0.3)) > LEVEL


def test_lkj_has_the_known_margins_and_normaliser():
    chol = m.expand_packed_triangular(4, d.draw(lkj(1.5, 2, n=4), 5000, 1)).eval()
    cov = chol @ chol.transpose(0, 2, 1)
    sd = np.sqrt(np.einsum("nii->ni", cov))
    assert fit(sd[:, 3], d.Exponential.dist(2)) > LEVEL
    for i, j in [(1, 0), (3, 2)]:
        assert fit((cov[:, i, j] / sd[:, i] / sd[:, j] + 1) / 2, d.Beta.dist(2.5, 2.5)) > LEVEL
    # For n = 2 the factor is (s, t r, t √(1 - r²)), whose Jacobian is t / √(1 - r²).
    s, t, r = 0.7, 1.3, -0.4
    expected = stats.expon(0, 0.5).logpdf([s, t]).sum() + stats.beta(3, 3, -1, 2).logpdf(r)
    root = np.sqrt(1 - r * r)
    assert_allclose(lkj(3, 2, n=2).logp([s, t * r, t * root]).eval(), expected - np.log(t / root))


def test_lkj_is_normalised_in_higher_dimensions():
    # With eta = 1 the correlation matrix is uniform on a set of volume π² / 2.
    identity = np.array([1.0, 0, 1, 0, 0, 1])
    assert_allclose(lkj(1, 1).logp(identity).eval(), -3 - np.log(np.pi**2 / 2))


def test_values_outside_the_support_have_no_density():
    for dist, x in [
        (d.Dirichlet.dist(P), [[0.5, 0.5, 0.5], [-0.5, 1, 0.5]]),
        (d.Multinomial.dist(3, P), [[1, 1, 2], [-1, 2, 2], [0.5, 1.5, 1]]),
        (d.Multinomial.dist(3, [0, 0.5, 0.5]), [1, 1, 1]),
        (d.ZeroSumNormal.dist(shape=2), [1, -0.9]),
        (lkj(1, 1, n=2), [1, 0, -1]),
    ]:
        assert (dist.logp(x).eval() == -np.inf).all()
    assert_allclose(d.Dirichlet.dist([1, 2, 1]).logp([0, 1, 0]).eval(), np.log(6))
    assert_allclose(d.Multinomial.dist(2, [0, 0.5, 0.5]).logp([0, 1, 1]).eval(), np.log(0.5))
    cov = placeholder("cov", (3, 3))
    assert d.MvNormal.dist(MU, cov).logp(MU).eval({cov: -COV}) == -np.inf


def test_a_tiny_probability_keeps_its_digits_on_the_simplex():
    free = placeholder("free", (2,))
    value = d.transforms.simplex.backward(free)
    logits = d.transforms.ZeroSumTransform().backward(m.as_node([900.0, 0.0])).eval()
    expected = -0.5 * special.log_softmax(logits).sum() - np.log(2 * np.pi)
    assert_allclose(d.Dirichlet.dist([0.5] * 3).logp(value).eval({free: [900, 0]}), expected)


def test_lkj_corr_draws_follow_a_normalised_density():
    dist = d.LKJCorr.dist(3, 1.5)
    for factors in (d.draw(dist, 8000, random_seed=1), noise_draws(dist, 8000)):
        assert misfit(factors, dist) < 4.5
        correlations = (factors @ factors.swapaxes(1, 2))[:, 2, 1]
        assert stats.kstest(correlations, stats.beta(2, 2, -1, 2).cdf).pvalue > LEVEL
    assert_allclose(
        d.LKJCorr.dist(2, 3).logp([[1, 0], [0.6, 0.8]]).eval(), np.log(0.8**4 * 15 / 16)
    )
    assert_allclose(d.LKJCorr.dist(3, 1).logp(np.eye(3)).eval(), np.log(2 / np.pi**2))
    assert dist.logp(COV).eval() == -np.inf


def test_a_vector_walk_starts_as_in_pymc():
    with pytest.warns(UserWarning, match="MvNormal"):
        dist = d.MvGaussianRandomWalk.dist(MU, cov=COV, steps=0)
    assert_allclose(dist.logp([MU]).eval(), stats.norm(0, 10).logpdf(MU).sum())
