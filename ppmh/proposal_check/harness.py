"""Any proposal as a function from rows of points to candidates and their Hastings terms."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ppmh import math as m
from ppmh.compiler import Entry, Machine, Program, lane_width
from ppmh.distributions import DiscreteUniform, Normal
from ppmh.engine.chains import Chains
from ppmh.engine.plan import Plan
from ppmh.engine.warm_up import warm_up
from ppmh.graph import FLOAT, INT, Array, Noise, as_node, placeholder
from ppmh.graph.control import KEY, LIVE
from ppmh.kernel.build import build_kernel
from ppmh.kernel.step import MetropolisHastings, assign
from ppmh.model import Model, Potential
from ppmh.proposals.base import Proposal, flatten
from ppmh.proposals.elementwise.gibbs import Gibbs
from ppmh.target.point import Point

_BATCH = 250
_CHAINS = 4


def _stand_in_model(point: Mapping[str, Array], proposal: Proposal | None) -> Model:
    """Return a broad bump around a point, for the proposals that look at their target."""
    with Model() as model:
        for name, value in point.items():
            spread = 2.0 + 0.3 * np.abs(value)
            if value.dtype == FLOAT:
                Normal(name, value, spread, initval=value)
            else:
                reach = 8 if isinstance(proposal, Gibbs) else 2**52
                x: Any = DiscreteUniform(name, value - reach, value + reach, initval=value)
                Potential(f"bump of {name}", -0.5 * m.square((x - value) / spread))
    return model


class ProposalHarness:
    """A proposal as the sampler runs it. One that adapts is first warmed up near `point`."""

    def __init__(
        self, proposal: Proposal | None, point: Mapping[str, Array], rng: np.random.Generator
    ) -> None:
        self.rng = rng
        self.error: Exception | None = None
        model = _stand_in_model(point, proposal)
        assignment = assign(model, MetropolisHastings(None, proposal))[0]
        kernel = build_kernel(model, [assignment])
        (bound,), target, settings = kernel.proposals, kernel.layout.target, kernel.settings
        self.coordinates, self.passes = target.coordinates, bound.passes
        self.fixed = settings.firsts
        if bound.adapts:
            seed = np.random.SeedSequence(rng.integers(2**63))
            with Chains(Plan(kernel, lane_width(_CHAINS)), _CHAINS, 1, seed) as chains:
                chains.start(None)
                warm_up(chains, None)
                self.fixed = {x: chains[x] for x in settings.shared}
                self.fixed |= {x: chains[x][0] for x in settings.per_chain}
        self.key, self.common, self.turn = (placeholder("noise", (), INT) for _ in range(3))
        noise = Noise(self.key, Noise(self.common))
        current = Point(kernel.layout, {LIVE: as_node(True), KEY: noise.key()})
        candidate = bound.propose(current, noise, self.turn)
        outputs = [
            flatten([m.cast(candidate.point[x], FLOAT) for x in self.coordinates]),
            m.cast(m.sum(candidate.log_hastings), FLOAT),
        ]
        self.program = Program(
            [*self.coordinates, *settings.per_chain, self.key],
            [*settings.shared, self.common, self.turn],
            [Entry(records=outputs[:1]), Entry(records=outputs)],
            lane_width(_BATCH),
        )
        self._machines: dict[int, Machine] = {}

    def __call__(self, rows: Array, scored: bool = True) -> tuple[Array, Array]:
        """Return a candidate and a log Hastings term per row; NaN where the proposal raises.

        Unless `scored`, it only draws.
        """
        candidates, log_hastings = np.full(rows.shape, np.nan), np.full(len(rows), np.nan)
        parts = [slice(start, start + _BATCH) for start in range(0, len(rows), _BATCH)]
        while parts:
            part = parts.pop()
            try:
                candidates[part], log_hastings[part] = self._run(rows[part], scored)
            except Exception as error:  # the user's code, perhaps outside its domain
                self.error = error
                if len(rows[part]) > 1:
                    parts += [slice(row, row + 1) for row in range(len(rows))[part]]
        return candidates, log_hastings

    def _run(self, rows: Array, scored: bool) -> tuple[Array, Array]:
        count, rng = len(rows), self.rng
        if count not in self._machines:
            self._machines[count] = Machine(self.program, count)
            for node, value in self.fixed.items():
                self._machines[count][node] = value
        machine, end = self._machines[count], 0
        for x in self.coordinates:
            machine[x] = rows[:, end : (end := end + x.size)].reshape(count, *x.shape)
        machine[self.key], machine[self.common] = (
            rng.integers(2**63, size=count),
            rng.integers(2**63),
        )
        machine[self.turn] = rng.integers(max(1, int(as_node(self.passes).eval(self.fixed))))
        candidates, log_hastings = np.empty((count, 1, rows.shape[1])), np.zeros((count, 1))
        machine.run(int(scored), records=[candidates, log_hastings])
        return candidates[:, 0], log_hastings[:, 0]
