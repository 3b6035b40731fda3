"""What the plots draw, read back from their axes."""

import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.path import Path as Outline
from monte_carlo import STANDARD_ERRORS
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal, stats

import ppmh as pm
from ppmh.results.inference_data import dataset, inference_data

COV = np.array([[4, 0.0016], [0.0016, 1e-6]])


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    plt.close("all")


@pytest.fixture
def rng():
    return np.random.default_rng(1)


@pytest.fixture(scope="module")
def result():
    with pm.Model(coords={"price": [r"$\oops$", "_b"]}):
        a, k = pm.Normal("a", dims="price"), pm.Poisson("$k_$", 3)
        steps = [pm.MetropolisHastings([x], pm.proposals.RandomWalk(scale=2)) for x in (a, k)]
        return pm.sample(500, step=steps, random_seed=1, compute_convergence_checks=False)


def legend_of(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_importing_ppmh_loads_no_heavy_library():
    code = "import sys, ppmh; ppmh.plots.path, ppmh.markov.MarkovChain; print(*sys.modules)"
    root = Path(pm.__file__).parents[1]
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True, cwd=root).split()
    assert not {"matplotlib", "scipy", "arviz", "xarray", "pandas"} & set(loaded)


def test_overview_of_vectors_and_integers_keeps_labels_as_text(result):
    axes = pm.plots.overview(result)
    axes[0].figure.canvas.draw()  # a label taken for a formula would raise here
    assert [ax.get_ylabel() for ax in axes[:12:4]] == [r"a[$\oops$]", "a[_b]", "$k_$"]
    assert all(ax.get_xlabel() and ax.get_ylabel() and ax.has_data() for ax in axes)
    k = result.posterior["$k_$"].values
    assert_array_equal(axes[8].lines[1].get_ydata(), k[1])
    assert_allclose([bar.get_height() for bar in axes[9].patches], np.bincount(k.ravel()) / k.size)
    assert axes[11].lines[0].get_ydata()[-1] == pytest.approx(k[0].mean())
    rates = result.sample_stats["accepted"].values.mean(axis=(0, 1))
    assert legend_of(axes[12]) == [f"{rates[0]:.1%} a", f"{rates[1]:.1%} $k_$"]


def run_of_many_steps(names, rng):
    rates = np.linspace(0.1, 0.9, len(names)) * np.ones((2, 100, 1))
    steps = {"step": [f"{n}: {name}" for n, name in enumerate(names)]}
    posterior = dataset({name: rng.normal(size=(2, 100)) for name in [*names, "derived"]})
    stats = dataset({"accepted": rates}, dims={"accepted": ["step"]}, coords=steps)
    return inference_data({"posterior": posterior, "sample_stats": stats})


def test_long_names_and_many_steps_stay_legible(rng):
    names = [f"_random_intercept_{n}[Lac qui Parle County, Minnesota]" for n in range(12)]
    run = run_of_many_steps(names, rng)
    for plot in (pm.plots.overview, pm.plots.histogram, pm.plots.running_mean, pm.plots.scatter):
        for count in (2, 3) if plot is pm.plots.scatter else (1, 3):
            axes = np.ravel(plot(run, names[:count]))
            figure = axes[0].figure
            figure.canvas.draw()
            texts = [x for ax in axes for x in (ax.xaxis.label, ax.yaxis.label, ax.title)]
            boxes = [x.get_window_extent() for x in texts if x.get_text()]
            assert all(figure.bbox.count_contains(box.corners()) == 4 for box in boxes)
            assert all(box.count_overlaps(boxes) == 1 for box in boxes)
    assert len(legend_of(pm.plots.overview(run, "derived")[-1])) == 9


def test_a_comparison_gives_the_rate_of_the_step_that_moves_the_element(rng):
    runs = {"one": run_of_many_steps(["ab", "a", "b"], rng)}
    for name, rate in {"a": "50.0%", "derived": "10.0% to 90.0%"}.items():
        assert f"acceptance {rate}\n" in pm.plots.compare_proposals(runs, name)[0, 0].get_title()


def test_bars_of_several_integers_are_level_for_a_uniform_law():
    heights, edges, _ = pm.plots.histogram(np.arange(5001)).patches[0].get_data()
    assert_allclose(heights, 1 / 5001)
    assert (edges[0], edges[-1]) == (-0.5, 5000.5)


def test_an_overview_takes_a_target_for_each_element(result):
    laws = [stats.norm(0, 1), stats.norm(0, 2)]
    for ax, law in zip(pm.plots.overview(result, "a", density=laws)[1::4], laws, strict=True):
        x, curve = ax.lines[0].get_data()
        assert_allclose(curve, law.pdf(x))


def test_a_path_names_elements_by_their_labels():
    with pm.Model(coords={"town": ["north", "south"]}) as model:
        pm.Normal("a", shape=(2, 1), dims=("town", None))
    ax = pm.plots.path(model, random_seed=1)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("a[north, 0]", "a[south, 0]")


def test_given_axes_are_used_or_divided(result):
    figure, given = plt.subplots(1, 5)
    assert list(pm.plots.overview(result, "a[_b]", ax=given)) == list(given)
    assert pm.plots.histogram(result, "$k_$", ax=given[0]) is given[0]
    assert pm.plots.scatter(result, ax=given[1]) is given[1]
    assert {ax.figure for ax in pm.plots.overview(result, "a", ax=given[2])} == {figure}
    assert len(plt.get_fignums()) == 1


def test_a_million_draws_become_few_points_and_lose_no_excursion(rng):
    x = signal.lfilter([1], [1, -0.9], rng.normal(size=1_000_000))
    x[123_457] = 40
    trace, _, autocorrelation, mean = pm.plots.overview(x)
    band = trace.collections[0].get_paths()[0].vertices
    assert len(band) < 2000 and band[:, 1].max() == 40 and band[:, 1].min() == x.min()
    error = np.sqrt(1.81 / 0.19 / len(x))  # Bartlett's formula, at long lags
    found = autocorrelation.lines[0].get_ydata()
    assert_allclose(found, 0.9 ** np.arange(51), atol=STANDARD_ERRORS * error)
    assert mean.lines[0].get_xydata()[-1] == pytest.approx([len(x), x.mean()])


@pytest.mark.parametrize(
    "target",
    [
        {"density": pm.Gamma.dist(3, 2)},
        {"density": stats.gamma(3, scale=0.5)},
        {"density": lambda x: 4 * x**2 * np.exp(-2 * x)},
        {"logp": lambda x: 2 * np.log(x) - 2 * x - 5000},
    ],
)
def test_every_form_of_target_gives_the_true_curve(rng, target):
    ax = pm.plots.histogram(rng.gamma(3, 0.5, (4, 20_000)), **target)
    x, curve = ax.lines[0].get_data()
    assert_allclose(curve, stats.gamma.pdf(x, 3, scale=0.5), rtol=1e-3)
    heights, edges, _ = ax.patches[0].get_data()
    assert heights @ np.diff(edges) == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("rate", [4, 10**6])
def test_discrete_targets_give_probabilities(rng, rate):
    law = stats.poisson(rate)
    for target in ({"density": law}, {"logp": lambda k: law.logpmf(k) + 7}):
        k, curve = pm.plots.histogram(rng.poisson(rate, 50_000), **target).lines[0].get_data()
        assert_allclose(curve, law.pmf(k), rtol=5e-3)


def test_a_heavy_tail_is_cut_without_inflating_the_rest(rng):
    ax = pm.plots.histogram(rng.standard_cauchy(200_000), logp=lambda x: -np.log1p(x * x))
    x, curve = ax.lines[0].get_data()
    assert np.abs(x).max() < 20 and "lie beyond" in ax.get_xlabel()
    assert_allclose(curve, stats.cauchy.pdf(x), rtol=3e-3)


@pytest.mark.parametrize("known", [{}, {"mean": [5, -1], "cov": COV}])
def test_ellipses_hold_their_share_of_exact_normal_draws(rng, known):
    x = rng.multivariate_normal([5, -1], COV, 100_000)
    ax = pm.plots.scatter(x, **known)
    assert len(ax.collections[0].get_offsets()) == 5000
    for line, text, level, radius in zip(
        ax.lines, legend_of(ax), (0.95, 0.99), (2.448, 3.035), strict=True
    ):
        inside = Outline(line.get_xydata()).contains_points(x).mean()
        assert abs(inside - level) < STANDARD_ERRORS * np.sqrt(level * (1 - level) / len(x))
        assert float(text.split()[-1][:-1]) == pytest.approx(100 * inside, abs=0.06)
        if known:
            assert np.ptp(line.get_xdata()) / 4 == pytest.approx(radius, abs=1e-3)


def test_a_path_is_the_samplers_own_and_shows_what_it_refused():
    seen = []

    def logp(x):
        seen.append(np.array(x))
        return -x @ x / 2

    options = {"proposal": pm.proposals.RandomWalk(scale=2), "random_seed": 3}
    line, crosses, *_ = pm.plots.path(logp, [1.0, 1.0], 60, **options).lines
    seen.clear()
    run = {"tune": 0, "chains": 1, "compute_convergence_checks": False}
    result = pm.mh_sample(logp, [1.0, 1.0], 60, **run, **options)
    assert_array_equal(line.get_xydata(), [[1, 1], *result.posterior["x"].values[0]])
    refused = result.sample_stats["accepted"].values[0] == 0
    assert 0 < refused.sum() < 60
    assert_array_equal(crosses.get_xydata(), np.array(seen[-60:])[refused])


def test_a_models_path_shows_candidates_outside_the_support():
    with pm.Model() as model:
        pm.Poisson("k", 1)
    ax = pm.plots.path(model, {"k": 2}, 100, random_seed=1)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("step", "k")
    assert ax.lines[0].get_ydata().min() == 0 > ax.lines[1].get_ydata().min()


def test_compared_runs_report_acceptance_and_speed(rng):
    def run(x, rate):
        groups = {"posterior": dataset({"x": x}, sampling_time=2.0)}
        return inference_data(groups | {"sample_stats": dataset({"accepted": 0 * x + rate})})

    runs = {"$_$": run(rng.normal(size=(4, 1000)), 0.25), "stuck": run(np.ones((4, 1000)), 0)}
    axes = pm.plots.compare_proposals(runs, density=stats.norm())
    axes[0, 0].figure.canvas.draw()
    title, rate, speed = axes[0, 0].get_title().split("\n")
    size, per_second = (int(word.strip("(").replace(",", "")) for word in speed.split()[1:3])
    assert (title, rate) == ("$_$", "acceptance 25.0%")
    assert 3000 < size < 5000 and per_second == pytest.approx(size / 2, abs=1)
    assert axes[0, 1].get_title().endswith("ESS 0 (0 per second)")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("x", [[1e20] * 9, [2.5], [True, False], [1.0, np.nan, np.inf, 2.0]])
def test_degenerate_draws_still_plot(x):
    assert all(ax.has_data() for ax in pm.plots.overview(x))
    assert pm.plots.scatter(np.column_stack([x, x])[None]).has_data()


def test_elements_without_room_are_mentioned(rng):
    with pytest.warns(UserWarning, match=r"first 8 elements.*x\[8\]"):
        assert len(pm.plots.running_mean(rng.normal(size=(2, 20, 5000)), expected=0)) == 8


def test_bad_input_is_named(result):
    with pytest.raises(ValueError, match=r"no draws of 'a\[9\]'. Choose from \['a'"):
        pm.plots.overview(result, "a[9]")
    with pytest.raises(ValueError, match="needs two elements"):
        pm.plots.scatter(result, "a[_b]")
    with pytest.raises(ValueError, match=r"holds 2 axes\. Pass 5"):
        pm.plots.overview(result, "a[_b]", ax=plt.subplots(2)[1])
    with pytest.raises(ValueError, match="nowhere finite"):
        pm.plots.histogram(result, logp=lambda x: -np.inf)
    with pytest.raises(TypeError, match="`bins` is array"):
        pm.plots.histogram(result, bins=np.arange(3))
    with pytest.raises(ValueError, match="holds no value"):
        pm.plots.histogram([0, 1], limits=(0.2, 0.8))
    with pytest.raises(ValueError, match=r"such as result\.prior"):
        pm.plots.histogram(inference_data({"prior": dataset({"x": np.ones((1, 5))})}))
    with pytest.raises(TypeError, match="by title"):
        pm.plots.compare_proposals(result)
