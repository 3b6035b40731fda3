"""ppmh's Metropolis-Hastings step, as a step method of `pymc.sample`."""

from typing import Any

import numpy as np
from pymc.model import modelcontext
from pymc.step_methods.compound import BlockedStep
from pymc.util import get_random_generator

from ppmh.engine.cache import description
from ppmh.kernel.build import build_kernel
from ppmh.kernel.step import Assignment
from ppmh.model.reuse import reused
from ppmh.proposals.default import default_proposals
from ppmh.proposals.given.from_distribution import as_proposal
from ppmh.pymc.arguments import free_variable, listed, native_proposal
from ppmh.pymc.chain import Chain, PointAdapter, PyMCPoint
from ppmh.pymc.translation import translated


class MetropolisHastings(BlockedStep):
    """Updates some of a PyMC model's variables with a proposal, corrected by its Hastings term.

    `vars` are whole free variables; all by default. `proposal` takes every form that
    `ppmh.MetropolisHastings` takes, and may also be written with PyMC's distributions.
    """

    name = "ppmh"
    # Steps that share a statistic must declare one type, and this is that of `pymc.Metropolis`.
    stats_dtypes_shapes: dict[str, Any] = {"accepted": (np.float64, [])}

    def __new__(cls, vars: Any = None, *args: Any, **options: Any) -> Any:
        model = modelcontext(options.get("model"))
        vars = model.value_vars if vars is None else vars
        return super().__new__(cls, vars, *args, **options | {"model": model})

    def __init__(
        self,
        vars: Any = None,
        proposal: Any = None,
        *,
        model: Any = None,
        blocked: bool = True,
        rng: Any = None,
    ) -> None:
        self.model, self.proposal = modelcontext(model), proposal
        chosen = self.model.free_RVs if vars is None else listed(vars)
        self._free = [free_variable(self.model, variable) for variable in chosen]
        if len(set(self._free)) < len(self._free):
            raise ValueError(f"A step lists the variables {self._free}. List each once.")
        self.vars = [self.model.rvs_to_values[rv] for rv in self._free]
        self.set_rng(rng)
        self._plan(quiet=False)  # so that faults show here, and not inside a worker

    def _plan(self, quiet: bool = True) -> PointAdapter:
        """Return the compiled step, for the model, its data and the proposal as they are now."""
        translation = translated(self.model, quiet)
        nodes = [translation.model[rv.name] for rv in self._free]
        if self.proposal is None:
            groups = default_proposals(translation.model, nodes)
        else:
            groups = [(nodes, as_proposal(native_proposal(translation, self.proposal, nodes)))]
        moves = [Assignment(variables, proposal, False) for variables, proposal in groups]
        return reused(
            translation.model,
            (PointAdapter, *map(id, nodes)),
            description(moves),
            lambda: PointAdapter(self.model, translation, build_kernel(translation.model, moves)),
        )

    def set_rng(self, rng: Any) -> None:
        """Begin a chain in PyMC 5. One step serves chain after chain, so nothing may carry over."""
        self.rng = get_random_generator(rng, copy=False)
        self.tune = True
        self._tune_length: int | None = None
        self._chain: Chain | None = None

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        """Begin a chain in PyMC 6, which also says how long warm-up is."""
        self.set_rng(rng)
        self._tune_length = tune

    def step(self, point: PyMCPoint) -> tuple[PyMCPoint, list[dict[str, float]]]:
        chain = self._chain
        if chain is None:
            chain = self._chain = Chain(self._plan(), self.rng, self._tune_length)
        if chain.tuning and not self.tune:
            chain.stop_tuning()
        point, accepted = chain.step(point)
        return point, [{"accepted": accepted}]

    def __getstate__(self) -> dict[str, Any]:
        """Machine code cannot be sent to a worker, which compiles its own."""
        return vars(self) | {"_chain": None}
