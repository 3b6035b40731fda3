"""Declaring a model, looking at it, and finding its mode."""

import html.parser

import numpy as np
import pytest
from monte_carlo import assert_mean
from numpy.testing import assert_allclose
from scipy import stats

import ppmh as pm

HOSTILE = '<b>"a" & $x_{1}$ \\input %\x1b[31m'


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: pm.Normal("a"), "already has a variable 'a'"),
        (lambda: pm.Normal("chain"), "'chain' cannot name a variable"),
        (lambda: pm.Normal("x/y"), "has no '/'"),
        (lambda: pm.Normal("group"), "'group' cannot name both"),
        (lambda: pm.Normal("a_dim_0"), "'a_dim_0' cannot name both"),
        (lambda: pm.Normal("x", shape=2, dims="x"), "'x' cannot name both"),
        (lambda: pm.Data("x", [1, 2], dims="a"), "'a' cannot name both"),
        (lambda: pm.Normal("x", shape=2, dims="draw"), "'draw' cannot name a dimension"),
        (lambda: pm.Normal("x", dims="other"), "length of 'other'.*unknown"),
        (lambda: pm.Normal("x", dims=("group", "group")), "repeats 'group'"),
        (lambda: pm.Normal("x", shape=(3, 2), dims="group"), "one dimension per axis"),
        (lambda: pm.Normal("x", [1, 2], dims="group"), r"'x'.*\(2,\).*\(3,\)"),
        (lambda: pm.Normal("x", observed=[1, 2], dims="group"), "length 2 along 'group'"),
        (lambda: pm.Deterministic("x", 1.0, dims="group"), "one dimension per axis"),
        (lambda: pm.Deterministic("x", None), "Cannot declare 'x'"),
        (lambda: pm.Normal("x", 0, -1), "'x'.*sigma=-1"),
        (lambda: pm.Normal("x", transform="log"), "transform of 'x'"),
        (lambda: pm.Normal("x", shape=3, observed=[1, 2]), r"shape \(3,\).*\(2,\)"),
        (lambda: pm.Normal("x", observed=[1, np.inf]), "'x' is observed as inf at index 1"),
        (lambda: pm.Gamma("x", 1, 1, observed=[np.nan, -1]), "'x' is observed as -1.0 at index 1"),
        (lambda: pm.Binomial("x", 5, 0.5, observed=6), "'x' is observed as 6"),
        (lambda: pm.Normal("x", observed=pm.modelcontext()["a"]), "depends on unknowns"),
        (lambda: pm.Data("x", 1, mutable=True), "All Data can change"),
        (lambda: pm.modelcontext().add_coord("group", [4, 5, 6]), "already declared"),
        (lambda: pm.modelcontext().add_coord("new"), "labels or a `length`"),
        (lambda: pm.modelcontext().add_coord("new", "abc"), "Give a list"),
        (lambda: 1 if pm.modelcontext()["a"][0] > 0 else 0, "pm.math.switch"),
    ],
)
def test_a_bad_declaration_is_named_and_leaves_no_trace(declare, message):
    with pm.Model(coords={"group": [1, 2, 3]}) as model:
        pm.Normal("a", shape=2)
        with pytest.raises((TypeError, ValueError), match=message):
            declare()
    assert (list(model.named_vars), list(model.coords)) == (["a"], ["group"])


def test_parts_of_another_model_are_refused():
    with pm.Model():
        others = pm.Normal("a"), pm.Data("x", 1.0)
    for other in others:
        with pm.Model(), pytest.raises(ValueError, match="belongs to another model"):
            pm.Normal("b", other)
            pm.sample()


def test_named_models_nest_and_unnamed_ones_do_not():
    with pm.Model() as model:
        top = pm.Normal("a", 5)
        with pm.Model("left", coords={"k": [1, 2]}) as left, pm.Model("inner"):
            x = pm.Normal("a", top, dims="k")
        with pm.Model():
            pm.Normal("a")
        assert_mean(pm.sample(random_seed=1).posterior["left::inner::a"].sel(k=2), 5)
    assert left["inner::a"] is x and model.a is top
    assert x in model.free_RVs and top not in model.observed_RVs
    assert model.free_RVs == [top, x] and model.basic_RVs.index(x) == 1


def small_model():
    with pm.Model() as model:
        s = pm.Exponential("s", 2)
        c = pm.Normal("c", shape=2, transform=pm.distributions.transforms.ordered)
        pm.Uniform("y", -s, s, observed=[0.1, -0.4])
        pm.Potential("tilt", -c[0])
    return model


def test_densities_and_gradients_at_a_point():
    model, point = small_model(), {"s": 2.0, "c": [0.0, 1.0]}
    terms = {
        "s": np.log(2) - 4,
        "c": stats.norm.logpdf([0, 1]).sum(),
        "y": -2 * np.log(4),
        "tilt": 0,
    }
    assert model.point_logps(point, round_vals=9) == pytest.approx(terms)
    assert model.compile_logp()(point) == pytest.approx(sum(terms.values()))
    assert_allclose(model.compile_dlogp()(point), [-3, -1, -1])
    assert np.diff(model.initial_point()["c"]) > 0
    with pytest.raises(ValueError, match=r"'s_log__'.*own values"):
        model.point_logps({"s_log__": 0})


@pytest.mark.parametrize(
    ("point", "said"),
    [
        ({"s": 2}, ["No problems found"]),
        ({"s": 0.2}, ["'y' is -inf at index [1]", "-0.4, but it must be"]),
        ({"s": -1}, ["'s' is -inf", "Uniform got lower=1"]),
        ({"s": 2, "c": [1, 0]}, ["'c' is -inf", "its transform"]),
    ],
)
def test_debug_says_what_is_wrong(point, said, capsys):
    small_model().debug(point, fn="dlogp")
    printed = capsys.readouterr().out
    assert all(words in printed for words in said), printed


def hostile_model():
    with pm.Model(coords={"<i>": [1, 2]}) as model:
        mu = pm.Deterministic("mu", pm.HalfNormal(HOSTILE, 2) * pm.Data("x", [1, 2]))
        pm.Normal("y", mu, observed=[1, 2], dims="<i>")
    return model


def test_a_model_reads_well_and_names_stay_text():
    model, tags, texts = hostile_model(), set(), []
    assert repr(model).splitlines()[-1].strip() == "y ~ Normal(mu=mu, sigma=1)  [<i> (2), observed]"
    parser = html.parser.HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed(model._repr_html_())
    assert tags == {"table", "tr", "td", "code"}
    assert texts[0] == HOSTILE.replace("\x1b", "\\x1b") and "\x1b" not in repr(model)
    latex = model._repr_latex_()[2:-2]
    assert "\\input" not in latex and "<" not in latex
    assert all(latex.count(char) == latex.count("\\" + char) for char in "$%_")


def test_the_graph_has_the_models_edges_and_names_stay_text():
    pytest.importorskip("graphviz")
    source = pm.model_to_graphviz(hostile_model()).source
    edges = [line.strip() for line in source.splitlines() if "->" in line]
    assert edges == ["v0 -> v2", "v1 -> v2", "v2 -> v3"]
    assert r'label="<b>\"a\" &amp; $x_{1}$ \\input' in source and "label=<" not in source
    assert "v3" not in hostile_model().to_graphviz(var_names=["mu"]).source


@pytest.mark.parametrize(
    ("owner", "name", "advice"),
    [
        (pm, "NUTS", "Leave out `step`"),
        (pm, "MutableData", "Use pm.Data"),
        (pm, "Normall", "Did you mean 'Normal'"),
        (pm.math, "scan", "pm.scan"),
        (pm.Model(), "logp", "compile_logp"),
    ],
    ids=range(5),
)
def test_a_missing_name_says_what_to_use(owner, name, advice):
    with pytest.raises(AttributeError, match=advice):
        getattr(owner, name)


@pytest.mark.filterwarnings("error")
def test_find_map_gives_the_mode_of_the_variables_own_values():
    with pm.Model():
        rate = pm.Gamma("rate", 2, 1)
        pm.Poisson("y", rate, observed=[1, 2, 4])
        p = pm.Dirichlet("p", [2, 3, 4])
        pm.Deterministic("twice", 2 * pm.Normal("m", pm.Binomial("k", 10, 0.3)))
        found = pm.find_MAP()
        only, raw = pm.find_MAP("BFGS", initvals={"rate": 7}, vars=[p], return_raw=True)
        result = pm.find_MAP(return_inferencedata=True)
    assert_allclose(result.posterior["rate"], [[2]], rtol=1e-5)
    assert_allclose([found["rate"], found["k"], found["twice"]], [2, 3, 6], rtol=1e-5)
    assert_allclose([found["p"], only["p"]], [np.array([1, 2, 3]) / 6] * 2, rtol=1e-4)
    assert only["rate"] == pytest.approx(7) and raw.success


def test_find_map_without_a_gradient_and_without_a_valid_start():
    with pm.Model():
        rate = pm.Exponential("rate", 1)
        pm.Potential("fit", pm.BlackBox(lambda r: np.log(r) - 2 * r, rate))
        assert pm.find_MAP()["rate"] == pytest.approx(1 / 3, rel=1e-3)
        with pytest.warns(pm.ConvergenceWarning, match="after 3 evaluations"):
            pm.find_MAP(maxeval=3)
        with pytest.raises(ValueError, match=r"finite log-density.*'rate': -inf"):
            pm.find_MAP({"rate": -1})
