"""A short chain, drawn with the candidates that it rejected."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from ppmh._validation import whole_number
from ppmh.graph import FLOAT, Array, Callback, Node, Noise, as_array, call
from ppmh.kernel.step import MetropolisHastings
from ppmh.model import Model
from ppmh.plots.common import evenly, label, legend_above, panels, whole_ticks
from ppmh.proposals import Block, Candidate, Proposal, RandomWalk
from ppmh.proposals.base import flatten
from ppmh.proposals.given.from_distribution import as_proposal
from ppmh.results.columns import element_names
from ppmh.sampling import mh_sample, sample
from ppmh.target.point import Point

_MOST_SPOKES = 500  # beyond this, lines to the rejected candidates hide the path
_CONTOUR_POINTS = 50


class _Log(Callback):
    """Keeps the current point and the candidate of each decision, and returns zero."""

    def __init__(self) -> None:
        self.decisions: list[tuple[Array, Array]] = []
        self.moved: list[tuple[str, Node]] = []

    def __call__(self, *rows: Array) -> Any:
        self.decisions.append((rows[0][0], rows[1][0]))
        return np.zeros(len(rows[0]))


class _Logged(Proposal):
    """Another proposal, unchanged but for a log of its first two elements."""

    def __init__(self, inner: Proposal, log: _Log) -> None:
        self.inner, self.log, self.unconstrained = inner, log, inner.unconstrained

    def setup(self, block: Block) -> None:
        self.inner = self.inner.bind(block)
        self.passes = self.inner.passes
        self.log.moved = [(unknown.name, unknown.value) for unknown in block.unknowns]

    def alternatives(self, noise: Noise) -> list[tuple[Proposal, Node, Node]]:
        found: list[tuple[Proposal, Node, Node]] = []
        for part, chosen, rate in self.inner.alternatives(noise):
            logged = _Logged(part, self.log)
            logged.block, logged.passes = self.block, part.passes
            found.append((logged, chosen, rate))
        return found

    def propose(self, point: Point, noise: Noise, turn: Node) -> Candidate:
        candidate = self.inner.propose(point, noise, turn)
        ends = [flatten(self.block.values(end))[:2] for end in (point, candidate.point)]
        candidate.log_hastings += call(self.log, *ends)  # so that the accept rule waits for it
        return candidate


def _elements(log: _Log, model: Model) -> Iterator[tuple[str, bool]]:
    """Yield the name of each element that moves, and whether it is discrete."""
    for name, value in log.moved:
        dims: Any = model.named_vars_to_dims.get(name, [None] * value.ndim)
        axes = [model.coords.get(dim) or range(n) for dim, n in zip(dims, value.shape, strict=True)]
        yield from ((element, value.dtype != FLOAT) for element in element_names(name, axes))


def _draw_contours(ax: Any, logp: Any) -> None:
    x, y = (np.linspace(a, b, _CONTOUR_POINTS) for a, b in (ax.get_xlim(), ax.get_ylim()))
    with np.errstate(all="ignore"):
        logs = np.ma.masked_invalid([[np.squeeze(logp(np.array([a, b]))) for a in x] for b in y])
    levels = logs.max() - np.array([4, 3, 2, 1]) ** 2 / 2  # a normal's standard deviations
    ax.contour(x, y, logs, levels, colors="0.75", linewidths=0.8, linestyles="solid", zorder=0)


def path(
    target: Any,
    initial: Any = None,
    steps: int = 50,
    *,
    proposal: Any = None,
    var_names: Any = None,
    contours: bool = True,
    random_seed: Any = None,
    ax: Any = None,
) -> Any:
    """Run one chain without tuning, and draw its path and its rejected candidates.

    A scalar is drawn against the step. Otherwise the first two elements are drawn.

    Args:
        target: A log-density function, as `mh_sample` takes, or a model.
        initial: The start: a value for a function, or a dict by name for a model.
        steps: The number of candidates.
        proposal: Any form that `MetropolisHastings` takes; a walk of scale 1 by default.
        var_names: The variables of a model that the proposal moves; all by default.
        contours: Whether to draw the contours of a function of two real values.
        random_seed: An integer or a NumPy generator.
        ax: The axes to draw in.
    """
    steps, log = whole_number("steps", steps, 1), _Log()
    logged = _Logged(RandomWalk() if proposal is None else as_proposal(proposal), log)
    # A candidate was accepted if the next step starts from it, so one more step is made.
    run: dict[str, Any] = {"draws": steps + 1, "tune": 0, "chains": 1, "cores": 1}
    run |= {"random_seed": random_seed, "progressbar": False, "compute_convergence_checks": False}
    if isinstance(target, Model):
        sample(step=MetropolisHastings(var_names, logged), initvals=initial, model=target, **run)
    elif callable(target) and initial is not None:
        mh_sample(target, initial, proposal=logged, **run)
    else:
        raise TypeError("`path` takes a model, or a log-density function and then a start.")

    visited, candidates = np.array(log.decisions[: steps + 1], FLOAT).swapaxes(0, 1)
    rejected = np.flatnonzero((candidates[:-1] != visited[1:]).any(axis=1))
    moved = _elements(log, target if isinstance(target, Model) else Model())
    names, discrete = zip(*itertools.islice(moved, 2), strict=True)
    if is_scalar := len(names) == 1:
        times = np.arange(steps + 1)[:, None]
        visited, candidates = np.hstack([times, visited]), np.hstack([times + 1, candidates])
        names, discrete = ("step", *names), (True, *discrete)

    (ax,) = panels(ax, [(0, 0)], (7.5, 4.2) if is_scalar else (6.0, 5.5))
    ax.plot(*visited[evenly(steps + 1)].T, "C0.-", linewidth=1, zorder=3, label="path")
    shown = candidates[rejected[evenly(len(rejected))]]
    ax.plot(*shown.T, "C3x", markersize=5, label=f"rejected: {len(rejected):,} of {steps:,}")
    ax.plot(*visited[0], "ko", zorder=4, label="start")
    if len(rejected) <= _MOST_SPOKES:
        spokes = np.stack([visited[rejected], shown, np.full_like(shown, np.nan)], axis=1)
        ax.plot(*spokes.reshape(-1, 2).T, "C3:", linewidth=0.7, alpha=0.7)
    for axis, is_discrete in zip((ax.xaxis, ax.yaxis), discrete, strict=True):
        if is_discrete:
            whole_ticks(axis)
    is_plane = not isinstance(target, Model) and as_array(initial).shape == (2,)
    if contours and is_plane and not any(discrete):
        _draw_contours(ax, target)
    label(ax, *names)
    legend_above(ax)
    return ax
