"""Translations are compared with PyMC's values as they are made, so these check the routes."""

import numpy as np
import pytest

pm = pytest.importorskip("pymc")

import pytensor.tensor as pt  # noqa: E402
from monte_carlo import assert_moments  # noqa: E402
from tutorial_models import MODELS  # noqa: E402

import ppmh  # noqa: E402
from ppmh.pymc import families, operations  # noqa: E402
from ppmh.pymc.translation import Route, Translation, translated  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
transforms = pm.distributions.transforms


def slower_routes(model):
    """Return the variables that are not one of ppmh's families; fail on any black box."""
    translation = Translation(model)
    assert translation.fallbacks() == []
    return {rv.name for rv in model.basic_RVs if translation.routes[rv.name] > Route.FAMILY}


def test_scalar_families():
    with pm.Model() as model:
        a, b, u = pm.HalfNormal("a", 2), pm.Gamma("b", 5, 2), pm.Beta("u", 2, 3)
        arguments = {
            **dict.fromkeys(["Normal", "LogNormal", "LogitNormal", "Cauchy", "Laplace"], (a, b)),
            **dict.fromkeys(["Logistic", "Gumbel", "Beta", "Gamma", "InverseGamma"], (a, b)),
            **dict.fromkeys(["Weibull", "Pareto", "Wald", "VonMises", "HalfStudentT"], (a, b)),
            **dict.fromkeys(["HalfNormal", "HalfCauchy", "ChiSquared", "Exponential"], (a,)),
            **dict.fromkeys(["Bernoulli", "Geometric"], (u,)),
            **dict.fromkeys(["Flat", "HalfFlat"], ()),
            "SkewNormal": (u, a, b),
            "Uniform": (-a, b),
            "Triangular": (-a, 1 + b, u),
            "Binomial": (7, u),
            "BetaBinomial": (a, b, 7),
            "DiscreteUniform": (2, 9),
            "HyperGeometric": (20, 8, 7),
            "Poisson": (b,),
            "NegativeBinomial": (b, a),
            "ZeroInflatedPoisson": (u, b),
            "ZeroInflatedBinomial": (u, 9, u**2),
            "ZeroInflatedNegativeBinomial": (u, b, a),
        }
        for name, given in arguments.items():
            getattr(pm, name)(name, *given, shape=3)
        pm.StudentT("t", 1 + b, mu=u, sigma=a)
        pm.Normal("by precision", u, tau=b)
        pm.NegativeBinomial("by chance", p=u, n=b)
        pm.Bernoulli("by log-odds", logit_p=a - b)
        pm.TruncatedNormal("cut", a, b, lower=u)
        pm.Truncated("cut gamma", pm.Gamma.dist(b, a), lower=0.5, upper=9)
        pm.Censored("censored", pm.Weibull.dist(a, b), None, 3, observed=[1.0, 3.0])
    assert slower_routes(model) == set()


def test_vector_families_and_transforms():
    with pm.Model(coords={"k": list("abc")}) as model:
        s, start = pm.HalfNormal("s"), pm.Normal.dist(0, 2)
        w = pm.Dirichlet("w", np.ones(3) + s, dims="k")
        chol, *_ = pm.LKJCholeskyCov("L", 2, 3, pm.Exponential.dist(1))
        cov = chol @ chol.T + np.eye(3)
        x = pm.MvNormal("by factor", w, chol=chol, shape=(2, 3))
        pm.MvNormal("by precision", w, tau=cov)
        pm.MvStudentT("t", 3 + s, mu=w, scale=cov)
        pm.ZeroSumNormal("zero sum", s, dims="k")
        pm.GaussianRandomWalk("walk", 0.1, s, init_dist=start, shape=(2, 4))
        pm.AR("ar", w, s, init_dist=start, constant=True, shape=5)
        pm.Multinomial("counts", 4, w, observed=[[1, 2, 1], [4, 0, 0]])
        pm.DirichletMultinomial("spread counts", 4, s * w, observed=[1, 2, 1])
        pm.Categorical("class", w, shape=4)
        pm.Categorical("by logits", logit_p=x)
        cuts = pm.Normal("cuts", shape=2, transform=transforms.ordered, initval=[-1, 1])
        pm.OrderedLogistic("logistic", x[0], cuts, observed=[0, 2, 1])
        pm.OrderedProbit("probit", x[0], cuts, observed=[0, 2, 1])
        pm.NormalMixture("mixture", w, x[1], s, shape=4)
        pm.Mixture("listed", [0.2, 0.8], [pm.Normal.dist(0, s), pm.Laplace.dist(1, 2)], shape=2)
        pm.Uniform("sorted", -s, 2, shape=2, transform=transforms.ordered, initval=[0.5, 1])
        pm.Normal("bounded", 0, s, transform=transforms.Interval(1, 2), initval=1.5)
        pm.HalfNormal("plain", s, default_transform=None)
        pm.HurdleGamma("hurdle", w[0], 2, s, observed=[0.0, 1.5])
        pm.HurdlePoisson("count hurdle", w, s, observed=[0, 1, 4])
        pm.Normal("gaps", w, s, observed=[1, np.nan, 2])
    assert slower_routes(model) == set()


def test_other_families_are_translated_from_their_formulas():
    with pm.Model() as model:
        s = pm.HalfNormal("s")
        pm.Kumaraswamy("kumaraswamy", 1 + s, 2)
        pm.Moyal("sorted", 0, s, shape=3, transform=transforms.ordered, initval=[1, 2, 3])
        pm.DiscreteWeibull("discrete", 0.9, s)
        pm.CustomDist("by density", s, logp=lambda x, s: -s * x**2, shape=2)
        pm.CustomDist("by graph", s, dist=lambda s, size: pm.Normal.dist(0, s, size=size) + 2)
        pm.MvNormal("gaps", s * np.ones(2), [[1, 0.5], [0.5, 1]], observed=[1, np.nan])
    assert slower_routes(model) == {rv.name for rv in model.basic_RVs} - {"s"}


def test_tensor_operations():
    with pm.Model() as model:
        x, v = pm.Normal("x", shape=(3, 3)), pm.Normal("v", shape=3)
        u, k = pm.Beta("u", 2, 2, shape=3), pm.DiscreteUniform("k", 0, 2)
        index = pm.Data("index", [2, 0, 2])
        positive = x @ x.T + pt.eye(3)
        factor = pt.linalg.cholesky(positive)
        unary = "exp expm1 log log1p log2 log10 sqrt sin cos tan arcsin arccos arctan sinh cosh"
        unary += " tanh arcsinh arctanh erf erfc erfcx erfinv erfcinv gamma gammaln psi sigmoid"
        unary += " softplus i0 i1 sqr reciprocal exp2 deg2rad"
        results = [getattr(pt, name)(u) for name in unary.split()]
        results += [f(3 * v) for f in (pt.floor, pt.ceil, pt.trunc, pt.round, pt.sign, pt.abs)]
        reductions = (pt.sum, pt.prod, pt.max, pt.min, pt.mean, pt.std, pt.cumsum, pt.cumprod)
        reductions += (pt.argmax, pt.logsumexp, pt.special.softmax, pt.special.log_softmax, pt.sort)
        results += [f(x, axis=axis) for f in reductions for axis in (0, 1)]
        results += [v // u, v % u, u**v, pt.maximum(u, v), pt.clip(v, 0, u), pt.arctan2(u, v)]
        results += [pt.switch((v > 0) & ~(u < 0.5), u, v), pt.logaddexp(u, v), pt.log1mexp(-u)]
        results += [x[1], x[::-1, 1:], x[k], x[index], x[:, index], x[index, index], v[None, index]]
        results += [v[np.array([True, False, True])], pt.as_tensor([4.0, 5, 7])[k], x.T.ravel()]
        results += [x[0].set(v), x[1:, 0].inc(2), v[index].inc(u), v[[2, 0]].set(u[1:])]
        results += [pt.stack([u, v], 1), pt.concatenate([x, v[None]]), pt.stack([u[0], v[1]])]
        results += [pt.tile(v, 2), pt.repeat(v, 2), pt.diff(v), pt.diag(v), pt.diag(x), pt.tril(x)]
        results += [x @ v, v @ x, v @ u, pt.dot(x, v), pt.outer(u, v), pt.einsum("ij,j->i", x, v)]
        results += [factor, pt.linalg.solve(positive, v), pt.linalg.inv(positive), pt.linalg.det(x)]
        results += [pt.linalg.solve_triangular(factor, x, lower=True), pt.linalg.kron(x, x)]
        results += [pt.arange(index.shape[0]) * v, pt.full((2, 3), v), pt.zeros_like(x) + k]
        for number, result in enumerate(results):
            pm.Deterministic(f"result {number}", result)
    assert slower_routes(model) == set()


@pytest.mark.parametrize("name", MODELS)
def test_tutorial_models(name):
    with pm.Model() as model:
        MODELS[name](pm)
    assert slower_routes(model) == set()


def test_a_wrong_family_is_caught(monkeypatch):
    monkeypatch.setitem(families._SCALARS, "GammaRV", (ppmh.Gamma, "alpha beta"))
    with pm.Model() as model:
        pm.Gamma("x", 3, 2)
    assert slower_routes(model) == {"x"}


def test_a_wrong_operation_is_caught(monkeypatch):
    monkeypatch.setitem(operations.SCALAR, "Tanh", ppmh.math.sin)
    with pm.Model() as model:
        pm.Deterministic("d", pt.tanh(pm.Normal("x")))
    assert Translation(model).routes == {"x": Route.FAMILY, "d": Route.COMPILED}


def test_pymcs_lost_digits_are_no_disagreement():
    with pm.Model() as model:
        slope = pm.Normal("slope")
        pm.Bernoulli("y", logit_p=slope * np.linspace(-900, 900, 200), observed=np.arange(200) % 2)
    assert slower_routes(model) == set()


def test_a_translation_lasts_until_the_model_changes():
    with pm.Model() as model:
        data = pm.Data("data", [1.0, 2.0])
        x = pm.Normal("x")
        pm.Normal("y", x, observed=data)
        seen = [translated(model)]
        assert translated(model) is seen[0]
        for change in (
            lambda: pm.set_data({"data": [1.0, 3.0]}),
            lambda: data.get_value(borrow=True).fill(5.0),
            lambda: model.set_initval(x, 1.0),
            lambda: pm.Potential("more", -(x**2)),
        ):
            change()
            assert translated(model) not in seen
            seen.append(translated(model))


def test_an_expression_may_be_two_potentials():
    with pm.Model() as model:
        tilt = 2 * pm.Normal("x")
        pm.Potential("first", tilt), pm.Potential("second", tilt)
    native = Translation(model).model
    assert sum(native.potentials).eval({native["x"]: 1.0}) == 4


def test_named_axes():
    dims = pytest.importorskip("pymc.dims")
    with pm.Model(coords={"group": [1, 2], "row": [1, 2, 3]}) as model:
        x = dims.Normal("x", 0, dims.HalfNormal("s"), dims=("group",))
        slope = dims.Data("slope", np.arange(3.0), dims=("row",)) * dims.Beta("b", 2, 2)
        mean = dims.Deterministic("mean", slope + x + x.sum("group"))
        data = dims.Data("data", np.ones((3, 2)), dims=("row", "group"))
        dims.Dirichlet("w", dims.as_xtensor(np.ones(3), dims=("row",)), core_dims=("row",))
        dims.ZeroSumNormal("z", core_dims=("row",))
        dims.Normal("y", mean, 1, observed=data)
    assert slower_routes(model) <= {"z"}
    draws = ppmh.sample(model=model, random_seed=1, compute_convergence_checks=False).posterior
    assert draws["mean"].dims == ("chain", "draw", "row", "group")
    assert_moments(draws["z"], 0, 2 / 3)


def test_a_censored_unknown_is_refused():
    with pm.Model() as model:
        pm.Censored("x", pm.Normal.dist(), -1, 1)
    with pytest.raises(ValueError, match="must be observed"):
        Translation(model)


def test_random_draws_in_a_density_are_refused():
    with pm.Model() as model:
        pm.Potential("noise", pm.Normal("x") * pm.Normal.dist())
    with pytest.raises(ValueError, match="'noise' depends on random draws"):
        ppmh.sample(model=model)


def test_a_cholesky_factor_is_not_multiplied_out_and_factored_again():
    with pm.Model() as model:
        chol, *_ = pm.LKJCholeskyCov("L", 2, 3, pm.Exponential.dist(1))
        pm.MvNormal("x", np.zeros(3), chol=chol)
    ours = Translation(model).model
    assert ours.variables[ours["x"]].dist.form == "chol"


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (lambda: pm.Data("counts", [1.0, 2.9]), r"'y' is observed as 2\.9"),
        (lambda: pt.as_tensor([1.0, np.nan]), "'y' holds NaN"),
    ],
)
def test_data_that_pymc_would_misread_is_refused(data, message):
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("r", 2, 1), observed=data())
    with pytest.raises(ValueError, match=message):
        Translation(model)
