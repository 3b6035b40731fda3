"""Reads a result as points of the integrand, and checks that it belongs to the model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppmh.graph import Array, Node
from ppmh.marginal_likelihood.integrand import Evaluator
from ppmh.model import Model
from ppmh.prediction.traces import Trace
from ppmh.proposals.gradient.fit_recentring import Recentrer
from ppmh.results.fast_diagnostics import Screening
from ppmh.results.inference_data import SAMPLE_DIMS, data_groups, group_of
from ppmh.target.target import Target

_FEWEST_PER_CHAIN, _FEWEST = 20, 100
_PROBED = 16  # draws at which the data's curvature is measured
_CHECKED = 4  # draws at which black boxes are called again
_SAME = 1e-3  # log-densities that differ by less are those of one model
_MOST_RHAT, _LEAST_ESS, _MOST_EXACT = 1.05, 100, 10
_SAMPLE_AGAIN = "Pass the model and the data that were sampled, or sample this model again."


@dataclass(frozen=True)
class Draws:
    """Posterior draws, shaped (chain, draw, ...)."""

    vectors: Array
    heights: Array  # the integrand's logarithm
    modes: Array


class Posterior:
    """The values of a model's unknowns in a result, as rows."""

    def __init__(self, result: Any, model: Model) -> None:
        trace = Trace(result, None, model)
        if missing := [node.name for node in model.free_RVs if node not in trace]:
            raise ValueError(
                f"The result has no draws of {', '.join(map(repr, missing[:5]))}. The evidence "
                "needs every unknown: pass the model that was sampled, and leave out `var_names`."
            )
        self.shape, self.rows = trace.shape, trace.rows
        if self.shape[1] < _FEWEST_PER_CHAIN or self.rows < _FEWEST:
            raise ValueError(
                f"The result has {self.shape[0]} chains of {self.shape[1]} draws. The evidence "
                f"needs {_FEWEST_PER_CHAIN} per chain and {_FEWEST} in all: sample more `draws`."
            )
        self.values = {node: trace[node] for node in model.free_RVs}
        for node, values in self.values.items():
            if values.shape[1:] != node.shape:
                raise ValueError(
                    f"{node.name!r} has shape {node.shape} in the model, but {values.shape[1:]} "
                    f"in the result. {_SAMPLE_AGAIN}"
                )
        self._data = {"observed_data": trace.observed, "constant_data": trace.constant}
        stats = group_of(result, "sample_stats")
        # Other samplers' `lp` has Jacobians in it, and a group may have been cut by itself.
        is_ours = stats is not None and stats.attrs.get("inference_library") == "ppmh"
        is_ours = is_ours and all(np.array_equal(stats[x], trace.draws[x]) for x in SAMPLE_DIMS)
        self.lp, self.modes = (
            stats[name].transpose(*SAMPLE_DIMS).values.ravel()
            if is_ours and name in stats
            else None
            for name in ("lp", "mode")
        )

    def read(self, evaluator: Evaluator) -> Draws:
        """Fit the evaluator's re-centring, and return the draws in those coordinates."""
        integrand = evaluator.integrand
        inputs, program = integrand.reading
        values = {inputs[node]: x for node, x in self.values.items()}
        if integrand.target.recentrings:
            some = {node: x[self._spread(_PROBED)] for node, x in values.items()}
            coordinates = evaluator.run(program, some, _PROBED)[2:]
            tuner = _Tuner(evaluator, coordinates)
            Recentrer(tuner, integrand.probing[0]).refit(np.ones(_PROBED, bool))
        vectors, own = evaluator.run(program, values, self.rows)[:2]
        heights = self._heights(evaluator, vectors, own)
        modes = np.zeros(self.rows, int) if self.modes is None else self.modes
        return Draws(*(x.reshape(self.shape + x.shape[1:]) for x in (vectors, heights, modes)))

    def _spread(self, count: int) -> Array:
        return np.linspace(0, self.rows - 1, count).astype(int)

    def _heights(self, evaluator: Evaluator, vectors: Array, own: Array) -> Array:
        """The stored `lp` saves calls, and holds the very noise with which a draw was accepted."""
        integrand, is_finite = evaluator.integrand, np.isfinite(vectors).all(axis=1)
        if self.lp is None and integrand.is_noisy:
            raise ValueError(
                'The evidence of a noisy black box needs `sample_stats["lp"]`, draw for draw. '
                "Pass the whole result of pm.sample."
            )
        cheap, costly = evaluator.parts(vectors, is_finite & (self.lp is None))
        if self.lp is None or integrand.is_noisy:
            self._check_data(integrand.target)
        if self.lp is not None:
            stored, rows = self.lp - own, np.flatnonzero(is_finite)
            if integrand.target.boxes:
                rows = rows[:: len(rows) // _CHECKED + 1]
                first, again = (evaluator.parts(vectors[rows], True)[1] for _ in range(2))
                costly[rows] = first
                rows = rows[np.isclose(first, again, 1e-9, _SAME)]  # noise is no sign of a change
            agree = np.isclose(costly[rows] + own[rows], self.lp[rows], 1e-9, _SAME)
            if 2 * agree.sum() < len(rows):
                self._check_data(integrand.target)
                row = rows[~agree][0]
                raise ValueError(
                    f"The result does not belong to this model: a draw has the log-density "
                    f"{self.lp[row]:.6g} there, but {costly[row] + own[row]:.6g} here. "
                    f"{_SAMPLE_AGAIN}"
                )
            costly = stored if integrand.target.boxes else costly
        heights = np.where(is_finite, cheap + costly, np.nan)
        if 2 * np.isfinite(heights).sum() < self.rows:
            raise ValueError(f"The model gives most of these draws no density. {_SAMPLE_AGAIN}")
        return heights

    def _check_data(self, target: Target) -> None:
        for group, now in data_groups(target.model, target).items():
            for name in now.data_vars:
                then = self._data[group].get(name)
                if then is not None and not _are_equal(then.values, now[name].values):
                    raise ValueError(
                        f"The result was sampled with other data for {name!r}. {_SAMPLE_AGAIN}"
                    )

    def doubt(self, draws: Draws) -> str | None:
        """Say if the chains disagree, or hold too few effective draws."""
        named = {str(x.name): v.reshape(self.shape + x.shape) for x, v in self.values.items()}
        heights = np.nan_to_num(draws.heights, nan=np.nanmedian(draws.heights))
        screening = Screening(named | {"the log-density": heights})
        for element in screening.doubtful(_LEAST_ESS, _MOST_RHAT)[:_MOST_EXACT]:
            rhat, ess = screening.exact(element)
            # An integer that seldom changes has few effective draws, and little mass at stake.
            is_real = screening.series(element).dtype.kind == "f"
            if rhat > _MOST_RHAT or (is_real and ess < _LEAST_ESS):
                figure = f"R-hat is {rhat:.2f}" if rhat > _MOST_RHAT else f"ESS is {ess:.0f}"
                place = screening.label(element)
                return f"the chains have not converged ({figure} for {place}), so sample for longer"
        return None


def _are_equal(first: Array, second: Array) -> bool:
    first, second = first.ravel(), second.ravel()
    return first.shape == second.shape and np.allclose(first, second, 1e-6, 0, equal_nan=True)


class _Tuner:
    """Some draws in the place of chains, for `Recentrer`."""

    remaining: int | None = None
    rung, may_recentre = 0, True

    def __init__(self, evaluator: Evaluator, coordinates: Sequence[Array]) -> None:
        self.evaluator, self.rng, self.chains = evaluator, evaluator.rng, _PROBED
        self.place = dict(zip(evaluator.integrand.target.coordinates, coordinates, strict=True))

    def __getitem__(self, node: Node) -> Array:
        return (self.place if node in self.place else self.evaluator.settings)[node]

    def __setitem__(self, node: Node, value: Any) -> None:
        (self.place if node in self.place else self.evaluator.settings)[node] = value

    def refresh(self, probes: Sequence[Node] = ()) -> list[Array]:
        program = self.evaluator.integrand.probing[1]
        values = self.evaluator.run(program, self.place, self.chains)
        by_node = dict(zip(program.entries[0].records, values, strict=True))
        return [by_node[node] for node in probes]
