"""PyMC's own reading of a model: its densities, deterministics and initial point."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from pymc.distributions.distribution import support_point
from pymc.initial_point import make_initial_point_fn
from pymc.logprob.basic import conditional_logp
from pymc.logprob.utils import replace_rvs_by_values
from pymc.pytensorf import rewrite_pregrad
from pytensor.graph.traversal import ancestors

from ppmh.graph import Array
from ppmh.pymc.expressions import is_random
from ppmh.pymc.fallback import function_of, interpreted


def initial_point(model: Any, overrides: Any = None) -> dict[str, Array]:
    """Return PyMC's start, by name, on the variables' own scales."""
    with interpreted():
        # PyMC would draw these from the prior too, but with a warning that does not apply here.
        unset = [rv for rv in model.free_RVs if model.rvs_to_initial_values.get(rv) is None]
        drawn = {rv: "prior" for rv in unset if not _has_support_point(rv)}
        overrides = drawn | dict(overrides or {})
        return make_initial_point_fn(model=model, overrides=overrides, return_transformed=False)(0)


def _has_support_point(rv: Any) -> bool:
    try:
        support_point(rv)
    except NotImplementedError:
        return False
    return True


class Reference:
    """`graphs` holds, by name, each density, potential and deterministic in terms of `values`."""

    def __init__(self, model: Any) -> None:
        self.values = {rv.name: rv.type(rv.name) for rv in model.free_RVs}
        given = {rv: self.values[rv.name] for rv in model.free_RVs}
        given |= {rv: model.rvs_to_values[rv] for rv in model.observed_RVs}
        deterministics = [x.name for x in model.deterministics]
        others = [*model.potentials, *model.deterministics]
        with interpreted():
            densities = conditional_logp(given, warn_rvs=False)
            replaced = replace_rvs_by_values(others, rvs_to_values=given) if others else []
        self.graphs = {rv.name: densities[value] for rv, value in given.items()}
        # A Potential renames its expression, which may be a variable or serve twice.
        self.potentials: list[str] = []
        for x in model.potentials:
            self.potentials.append(x.name)
            while self.potentials[-1] in (*self.graphs, *self.potentials[:-1], *deterministics):
                self.potentials[-1] += "'"
        self.graphs |= dict(zip([*self.potentials, *deterministics], replaced, strict=True))
        self.start = initial_point(model)

    def stable(self, name: str) -> Any:
        """Return a graph after the rewrites that PyMC relies on for accuracy."""
        with interpreted():
            return rewrite_pregrad(self.graphs[name])

    def require_repeatable(self, name: str) -> None:
        if draws := [x for x in ancestors([self.stable(name)]) if is_random(x)]:
            raise ValueError(
                f"{name!r} depends on random draws from {draws[0].owner.op}, as with a Simulator, "
                "a Minibatch or an unnamed `.dist()`, so it has no fixed value to sample by. Name "
                "the distribution, use the full data, or sample this model with PyMC."
            )

    @functools.cached_property
    def _function(self) -> Any:
        with interpreted():
            return function_of(list(self.values.values()), list(self.graphs.values()))

    def at(self, point: Mapping[str, Array]) -> dict[str, Array]:
        """Return the value of every graph."""
        function = self._function
        with interpreted():
            results = function(*(point[name] for name in self.values))
        return {name: np.array(x) for name, x in zip(self.graphs, results, strict=True)}
