"""Gets chains ready for warm-up: starts them, searches for modes, and adds jumps if need be."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import cast

import numpy as np

from ppmh._progress import Progress
from ppmh.black_boxes.forgiving import Forgiving
from ppmh.compiler import Machine
from ppmh.engine.chains import Chains
from ppmh.engine.plan import ModelPlan
from ppmh.engine.settings import Settings
from ppmh.proposals.jumps.mode_jump import ModeJump
from ppmh.proposals.jumps.modes import Modes
from ppmh.search.search import Search


class Launch:
    """`chains` are those that the run should use. The stack ends their threads."""

    def __init__(
        self,
        plan: ModelPlan,
        settings: Settings,
        cores: int,
        route: Callable[[Machine], None],
        stack: ExitStack,
    ) -> None:
        self.settings, self.cores, self.route, self.stack = settings, cores, route, stack
        self.plan, self.chains = plan, self._chains(plan)

    def _chains(self, plan: ModelPlan) -> Chains:
        seed = np.random.SeedSequence(self.settings.entropy)
        chains = self.stack.enter_context(Chains(plan, self.settings.chains, self.cores, seed))
        self.route(chains.machine)
        return chains

    def add_jumps(self, modes: Modes | None) -> None:
        # Stored modes may be another model's, which the checkpoint then refuses by name.
        if modes and modes.centres.shape[1] == self.plan.space.size:
            self.plan = self.plan.with_jumps(modes)
            self.chains = self._chains(self.plan)
            jump = cast(ModeJump, self.plan.kernel.proposals[-1])
            callbacks = self.chains.machine.callbacks
            for number, call in enumerate(self.plan.program.calls):
                if jump.explores(call):
                    callbacks[number] = Forgiving(callbacks[number], call)

    def start(self, progress: Progress) -> None:
        plan, settings = self.plan, self.settings
        self.chains.start(settings.initvals)
        effort = plan.is_default if settings.mode_search is None else settings.mode_search
        if not effort or settings.tune == 0 or plan.climber is None:
            return
        coordinates = {x: self.chains[x] for x in plan.target.coordinates}
        # A stream of its own leaves the draws as they were where the search finds nothing new.
        rng = np.random.default_rng([*settings.entropy, 1])
        is_costly = bool(plan.target.boxes)
        findings = Search(
            plan.climber, coordinates, rng, effort, self.route,
            lambda done, total: progress.show("Searching for modes", done, total, done * is_costly),
            self.stack.enter_context(ThreadPoolExecutor(self.cores)), self.cores,
        ).run()  # fmt: skip
        self.add_jumps(findings.modes)
        if findings.starts:
            self.chains.place(findings.starts)
