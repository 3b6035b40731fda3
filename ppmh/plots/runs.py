"""How the chains moved: traces, autocorrelation, running means and acceptance."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ppmh.graph import Array
from ppmh.plots.common import (
    Element,
    Names,
    elements,
    evenly,
    label,
    legend,
    legend_above,
    panel_each,
    panels,
    title,
    whole_ticks,
)
from ppmh.plots.densities import draw_histogram, usual_limits, with_targets

_LAGS = 50
_MOST_CHAINS = 10  # one for each of matplotlib's colours
_MOST_STEPS = 9  # three rows of a legend
_COLUMNS = 500  # about the pixels across a panel


def _label_draws(ax: Any, name: str, chains: int = 1) -> None:
    some = f" ({_MOST_CHAINS} of {chains} chains)" if chains > _MOST_CHAINS else ""
    label(ax, "draw" + some, name)
    whole_ticks(ax.xaxis)
    ax.locator_params(axis="x", nbins=4)


def _draw_trace(ax: Any, element: Element) -> None:
    count = element.draws.shape[1]
    starts = evenly(count, _COLUMNS)
    for number, chain in enumerate(element.draws[:_MOST_CHAINS]):
        if count <= 4 * _COLUMNS:
            ax.plot(chain, color=f"C{number}", alpha=0.7, linewidth=0.6, drawstyle="steps-post")
        else:  # the band that so dense a line would fill, with every excursion kept
            low, high = (extreme.reduceat(chain, starts) for extreme in (np.fmin, np.fmax))
            ax.fill_between(starts, low, high, color=f"C{number}", alpha=0.45, linewidth=0.6)
    if element.is_discrete:
        whole_ticks(ax.yaxis)
    _label_draws(ax, element.name, len(element.draws))


def _draw_autocorrelation(ax: Any, element: Element) -> None:
    lags = range(min(_LAGS + 1, element.draws.shape[1]))
    for number, chain in enumerate(element.draws[:_MOST_CHAINS]):
        if chain.min() == chain.max():
            correlations = np.ones(len(lags))  # it never moved
        else:
            centred = chain - chain.mean()
            correlations = np.array([centred[lag:] @ centred[: len(chain) - lag] for lag in lags])
        ax.plot(lags, correlations / correlations[0], color=f"C{number}", linewidth=1)
    ax.axhline(0, color="grey", linewidth=0.6)
    ax.set_ylim(min(ax.get_ylim()[0], -0.1), 1.05)
    label(ax, "lag", "autocorrelation")


def _draw_running_mean(ax: Any, element: Element) -> None:
    count = element.draws.shape[1]
    ends = np.union1d(evenly(count, _COLUMNS), np.arange(min(count, _COLUMNS)))
    for number, chain in enumerate(element.draws[:_MOST_CHAINS]):
        means = np.cumsum(chain, dtype=float)[ends] / (ends + 1)
        ax.plot(ends + 1, means, color=f"C{number}", linewidth=1)
    _label_draws(ax, "running mean", len(element.draws))


def _acceptance(result: Any) -> list[Element]:
    """Return each step's acceptance rates, if the result has them, under its variables' names."""
    stats: Any = getattr(result, "sample_stats", None)
    if "accepted" not in (stats or ()):
        return []
    steps = elements(stats, "accepted", stats["accepted"].size)
    return [Element(name.partition(": ")[2][:-1] or name, rates) for name, rates in steps]


def _draw_acceptance(ax: Any, steps: list[Element]) -> None:
    lowest = sorted(range(len(steps)), key=lambda n: steps[n].draws.mean())[:_MOST_STEPS]
    for name, rates in (steps[n] for n in sorted(lowest)):
        windows = np.array_split(rates.mean(axis=0), np.clip(rates.shape[1] // 20, 1, 100))
        edges = np.cumsum([0, *map(len, windows)])
        # The rate is first because matplotlib hides a label that starts with an underscore.
        text = f"{np.nanmean(rates):.1%} {name if len(name) <= 40 else name[:37] + '...'}"
        ax.stairs([x.mean() for x in windows], edges, baseline=None, linewidth=1.5, label=text)
    ax.set_ylim(-0.04, 1.04)
    _label_draws(ax, "acceptance rate")
    if len(steps) > _MOST_STEPS:
        ax.set_xlabel(f"draw (the {_MOST_STEPS} of {len(steps)} steps that accept least)")
    legend_above(ax)


def overview(
    result: Any, var_names: Names = None, *, density: Any = None, logp: Any = None, ax: Any = None
) -> Array:
    """Draw each element's trace, histogram, autocorrelation and running mean, then acceptance.

    Args:
        result: A result, or an array of draws.
        var_names: Variables, or elements such as "beta[0]"; all by default.
        density: The true density, as in `histogram`.
        logp: An unnormalised log-density, as in `histogram`.
        ax: Four axes per element and one for the acceptance rate, or one axes to divide.

    Returns:
        The axes, as a flat array in that order. Colours tell chains apart.
    """
    chosen, steps = with_targets(elements(result, var_names), density, logp), _acceptance(result)
    cells: list[Any] = [*np.ndindex(len(chosen), 4)] + [(len(chosen), slice(None))] * bool(steps)
    axes = panels(ax, cells, (3.1, 2.3))
    for row, (element, *target) in zip(axes[: 4 * len(chosen)].reshape(-1, 4), chosen, strict=True):
        _draw_trace(row[0], element)
        draw_histogram(row[1], element, *target)
        _draw_autocorrelation(row[2], element)
        _draw_running_mean(row[3], element)
    if steps:
        _draw_acceptance(axes[-1], steps)
    return axes


def running_mean(
    result: Any, var_names: Names = None, *, expected: Any = None, ax: Any = None
) -> Any:
    """Draw each chain's mean so far, which the law of large numbers takes to `expected`.

    Args:
        result: A result, or an array such as a simulated path.
        var_names: Variables or elements; all by default.
        expected: The true mean, or one for each element.
        ax: The axes to draw in, one for each element.

    Returns:
        The axes, as an array if there are several.
    """
    chosen = elements(result, var_names)
    if np.size(expected) not in (1, len(chosen)):
        raise ValueError(f"Give one `expected` mean, or one for each of {len(chosen)} elements.")
    axes = panel_each(ax, len(chosen))
    for each, element, mean in zip(axes, chosen, np.resize(expected, len(chosen)), strict=True):
        _draw_running_mean(each, element)
        each.set_xscale("log")
        title(each, element.name)
        if mean is not None:
            each.axhline(mean, color="k", linestyle="--", linewidth=1, label=f"exact: {mean:.4g}")
            legend(each, loc="best")
    return axes if len(axes) > 1 else axes[0]


def _own_rates(result: Any, element: Element) -> list[float]:
    """Return the acceptance rates of the steps that move an element, or else of all steps."""
    steps, variable = _acceptance(result), element.name.partition("[")[0]
    own = [step for step in steps if f", {variable}, " in f", {step.name}, "]
    return [np.nanmean(step.draws) for step in own or steps]


def _efficiency(result: Any, element: Element) -> list[str]:
    import arviz as az

    # ArviZ takes a chain that never moved for a perfect one.
    stuck = (element.draws.min(axis=1) == element.draws.max(axis=1)).any()
    size = 0.0 if stuck else float(az.ess(element.draws + 0.0))
    rates = sorted(_own_rates(result, element))
    extremes = " to ".join(dict.fromkeys(f"{rate:.1%}" for rate in rates[:1] + rates[-1:]))
    seconds = getattr(getattr(result, "posterior", None), "attrs", {}).get("sampling_time")
    lines = [f"acceptance {extremes}"] if rates else []
    lines += [f"ESS {size:,.0f}" + (f" ({size / seconds:,.0f} per second)" if seconds else "")]
    return lines


def compare_proposals(
    results: Mapping[Any, Any],
    var_name: str | None = None,
    *,
    density: Any = None,
    logp: Any = None,
    ax: Any = None,
) -> Array:
    """Draw runs side by side, each under its acceptance rate and effective draws per second.

    Args:
        results: Results by title, such as `{"scale 1": first, "scale 0.1": second}`.
        var_name: The element to show; the first by default.
        density: The true density, as in `histogram`.
        logp: An unnormalised log-density, as in `histogram`.
        ax: Three rows of axes with a column per run, or one axes to divide.

    Returns:
        Three rows of axes: traces, histograms and autocorrelations.
    """
    if not isinstance(results, Mapping) or not results or hasattr(results, "posterior"):
        raise TypeError('Pass results by title: compare_proposals({"small": a, "large": b}).')
    chosen = [elements(result, var_name, most=1)[0] for result in results.values()]
    axes = panels(ax, [*np.ndindex(3, len(results))], (3.6, 2.4)).reshape(3, -1)
    limits = usual_limits(np.concatenate([element.finite for element in chosen]))
    for column, (name, result), element in zip(axes.T, results.items(), chosen, strict=True):
        title(column[0], str(name), *_efficiency(result, element))
        _draw_trace(column[0], element)
        draw_histogram(column[1], element, density, logp, limits=limits)
        _draw_autocorrelation(column[2], element)
    for row in axes[::2]:
        ends = [each.get_ylim() for each in row]
        for each in row:
            each.set_ylim(np.min(ends), np.max(ends))
    return axes
