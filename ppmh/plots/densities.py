"""Where the draws lie: histograms against a known density, and scatters with ellipses."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ppmh._validation import whole_number
from ppmh.distributions import Distribution
from ppmh.distributions import logp as log_density
from ppmh.graph import FLOAT, Array, as_array
from ppmh.plots.common import (
    Element,
    Names,
    elements,
    evenly,
    label,
    legend,
    panel_each,
    panels,
    whole_ticks,
)

_CURVE_POINTS = 1000
_MOST_BARS = 80
_FENCE = 8  # interquartile ranges; a heavy tail beyond would squeeze the bulk into one bar


def usual_limits(draws: Array) -> tuple[float, float]:
    """Return the draws' range, less any far tail that holds under a fiftieth of them."""
    some = draws[evenly(len(draws))]
    low, lower, upper, high = np.quantile(some, [0.02, 0.25, 0.75, 0.98], method="nearest")
    reach = _FENCE * (upper - lower) or np.inf
    return max(draws.min(), min(low, lower - reach)), min(draws.max(), max(high, upper + reach))


def _at_each(function: Any, points: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.array([function(point) for point in points], FLOAT).reshape(len(points))


def _density_at(density: Any, points: Array) -> Array:
    if isinstance(density, Distribution):
        if density.shape:
            raise ValueError(
                f"`density` has shape {density.shape}. Give a list with one for each element."
            )
        return np.exp(log_density(density, points).eval())
    if method := getattr(density, "pmf", None) or getattr(density, "pdf", None):
        return method(points)
    if not callable(density):
        raise TypeError(f"`density` is {density!r:.60}. Pass a distribution or a function.")
    return _at_each(density, points)


def _scaled(logp: Any, points: Array, area: float, width: float) -> Array:
    """Return exp(logp) at evenly spread points, scaled to this area over this width."""
    logs = _at_each(logp, points)
    if not (finite := np.isfinite(logs)).any():
        raise ValueError(f"`logp` is nowhere finite from {points[0]:g} to {points[-1]:g}.")
    heights = np.exp(np.where(finite, logs, -np.inf) - logs[finite].max())
    return heights * area / (heights.mean() * width)


def draw_histogram(
    ax: Any,
    element: Element,
    density: Any = None,
    logp: Any = None,
    bins: int | None = None,
    limits: tuple[float, float] | None = None,
) -> None:
    if density is not None and logp is not None:
        raise ValueError("Give `density` or `logp`, not both.")
    draws = element.finite
    low, high = usual_limits(draws) if limits is None else limits
    span: float
    if element.is_discrete:
        low, high = math.ceil(low), math.floor(high)
        if (span := high - low + 1) < 1:
            raise ValueError(f"`limits` is {limits}, which holds no value of {element.name!r}.")
        bars = math.ceil(span / math.ceil(span / (bins or _MOST_BARS)))
        ends = (low - 0.5, high + 0.5)
        points = low + evenly(int(span), _CURVE_POINTS)
        whole_ticks(ax.xaxis)
    else:
        bars = bins or int(np.clip(2 * draws.size ** (1 / 3), 10, _MOST_BARS))
        room = 1e-12 * abs(low)  # bins need distinct edges, even for a chain that never moved
        ends = (low, high) if high - low > room else (low - 0.5 - room, high + 0.5 + room)
        span = ends[1] - ends[0]
        points = ends[0] + span * (np.arange(_CURVE_POINTS) + 0.5) / _CURVE_POINTS
    counts, edges = np.histogram(draws, bars, ends)
    if element.is_discrete:  # a bar is as wide as the number of integers in it
        edges = np.ceil(edges) - 0.5
    heights, shown = counts / draws.size / np.diff(edges), counts.sum() / draws.size
    beyond = "" if shown > 0.999 else f" ({1 - shown:.1%} lie beyond)"
    label(ax, element.name + beyond, "probability" if element.is_discrete else "density")
    if span < 1e-3 * abs(low):  # the ticks will have an offset, which is written under them
        ax.xaxis.labelpad = 14
    separate = element.is_discrete and span == bars
    if separate:
        ax.bar(points, heights, alpha=0.6, label="draws")
    else:
        ax.stairs(heights, edges, fill=True, alpha=0.6, label="draws")
    if density is not None or logp is not None:
        curve = _density_at(density, points) if logp is None else _scaled(logp, points, shown, span)
        ax.plot(points, curve, "ko" if separate else "k-", markersize=4, label="target")
        ax.set_ylim(0, min(ax.get_ylim()[1], 3 * heights.max() or np.inf))  # a pole has no top
        legend(ax, loc="best")


def with_targets(chosen: list[Element], density: Any, logp: Any) -> list[tuple[Element, Any, Any]]:
    """Return each element with its own density and log-density."""
    targets = [x if isinstance(x, list | tuple) else [x] * len(chosen) for x in (density, logp)]
    if any(len(each) != len(chosen) for each in targets):
        raise ValueError(f"Give one target, or one for each of {[x.name for x in chosen]}.")
    return list(zip(chosen, *targets, strict=True))


def histogram(
    result: Any,
    var_names: Names = None,
    *,
    density: Any = None,
    logp: Any = None,
    bins: int | None = None,
    limits: tuple[float, float] | None = None,
    ax: Any = None,
) -> Any:
    """Draw each element's histogram, against the target if it is known.

    Args:
        result: A result, or an array of draws.
        var_names: Variables, or elements such as "beta[0]"; all by default.
        density: A `.dist()`, a SciPy distribution, or a function of one value. A list gives one
            for each element.
        logp: An unnormalised log-density of one value, or a list of them. It is scaled to the
            histogram's area, and called only within the limits.
        bins: The number of bars.
        limits: The range to show; by default that of the draws, less any very far tail.
        ax: The axes to draw in, one for each element.

    Returns:
        The axes, as an array if there are several.
    """
    chosen = with_targets(elements(result, var_names), density, logp)
    bins = None if bins is None else whole_number("bins", bins, 1)
    if limits is not None and not limits[0] < limits[1]:
        raise ValueError(f"`limits` is {limits}. Give the lower end, then the upper.")
    axes = panel_each(ax, len(chosen))
    for each, target in zip(axes, chosen, strict=True):
        draw_histogram(each, *target, bins, limits)
    return axes if len(axes) > 1 else axes[0]


def _moments(points: Array, mean: Any, cov: Any) -> tuple[Array, Array]:
    mean = points.mean(axis=0) if mean is None else as_array(mean)
    if mean.shape != (2,):
        raise ValueError(f"`mean` has shape {mean.shape}. Give two numbers.")
    if cov is None:
        return mean, np.cov(points.T, bias=True)
    cov = as_array(cov)
    if cov.shape != (2, 2) or not np.allclose(cov, cov.T) or np.linalg.eigvalsh(cov)[0] <= 0:
        raise ValueError(f"`cov` is {cov.tolist()}. Give a positive definite 2 by 2 matrix.")
    return mean, cov


def scatter(
    result: Any,
    var_names: Names = None,
    *,
    levels: Sequence[float] = (0.95, 0.99),
    mean: Any = None,
    cov: Any = None,
    ax: Any = None,
) -> Any:
    """Draw two elements against each other, with ellipses that would hold `levels` of a normal.

    The legend gives the share of all draws that each ellipse does hold. At most 5,000 are shown.

    Args:
        result: A result, or an array with a row per draw.
        var_names: Variables or elements. The first two elements are drawn.
        levels: The ellipses' probabilities. 95% is 2.448 standard deviations and 99% is 3.035.
        mean: The ellipses' centre; that of the draws by default.
        cov: Their covariance; that of the draws by default.
        ax: The axes to draw in.
    """
    pair = elements(result, var_names, most=2)
    if len(pair) < 2:
        raise ValueError(f"A scatter needs two elements, but has only {pair[0].name!r}.")
    if not all(0 < level < 1 for level in levels):
        raise ValueError(f"`levels` is {levels}. Give probabilities between 0 and 1.")
    points = np.column_stack([element.draws.ravel() for element in pair]).astype(FLOAT)
    points = points[np.isfinite(points).all(axis=1)]
    mean, cov = _moments(points, mean, cov)
    # Standardising first keeps the factor accurate when the two scales are far apart.
    scales = np.where(cov.diagonal() > 0, np.sqrt(cov.diagonal()), 1.0)
    variances, directions = np.linalg.eigh(cov / np.outer(scales, scales))
    factor = directions * np.sqrt(variances.clip(0))
    distances = np.linalg.norm((points - mean) / scales @ np.linalg.pinv(factor, 1e-7).T, axis=1)

    (ax,) = panels(ax, [(0, 0)], (6.0, 5.5))
    shown = points[evenly(len(points))]
    for number, (element, axis) in enumerate(zip(pair, (ax.xaxis, ax.yaxis), strict=True)):
        if element.is_discrete:  # spread out, or every count would look alike
            shown[:, number] += np.random.default_rng(number).uniform(-0.3, 0.3, len(shown))
            whole_ticks(axis)
    ax.scatter(*shown.T, s=6, alpha=0.35, linewidths=0)
    angles = np.linspace(0, 2 * np.pi, 361)
    outline = scales[:, None] * (factor @ np.stack([np.cos(angles), np.sin(angles)]))
    for number, level in enumerate(levels):
        radius = math.sqrt(-2 * math.log1p(-level))
        text = f"{100 * level:g}% ellipse: holds {np.mean(distances <= radius):.1%}"
        ax.plot(*(mean[:, None] + radius * outline), color=f"C{number + 1}", label=text)
    label(ax, pair[0].name, pair[1].name)
    if len(levels):
        legend(ax, loc="upper left" if cov[0, 1] >= 0 else "upper right")
    return ax
