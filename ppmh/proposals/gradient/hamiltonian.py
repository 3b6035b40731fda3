"""The proposals that follow the gradient."""

from ppmh.graph import Array
from ppmh.proposals.adaptation.schedule import Schedule, Tuner
from ppmh.proposals.base import Proposal
from ppmh.proposals.gradient import settings
from ppmh.proposals.gradient.leapfrog import Leapfrog
from ppmh.proposals.gradient.warm_up import HamiltonianWarmUp


class Hamiltonian(Leapfrog):
    """Hamiltonian Monte Carlo that adapts its metric, step size and path length.

    Each step of angle h kicks by tan(h/2), drifts by sin(h) and kicks again. That is a leapfrog
    step, and also the exact rotation of a standard normal: on a near-Gaussian posterior h
    reaches π/2, and one gradient gives a nearly independent draw.
    """

    recentres = True

    def __init__(self, target_accept: float = settings.TARGET_ACCEPT) -> None:
        if not 0 < target_accept < 1:
            raise ValueError(f"target_accept is {target_accept}. It must lie between 0 and 1.")
        self.target_accept = target_accept

    def with_target_accept(self, target_accept: float) -> Proposal:
        return self.replace(target_accept=target_accept)

    def prepare_for_swaps(self, tuner: Tuner) -> None:
        """A point in a narrower mode must move too, or it never cools down."""
        tuner[self.small_step_share] = settings.SMALL_STEPS_WHEN_TEMPERED

    def diagnose(self, accepted: Array) -> dict[str, str]:
        return {"diverging": "Try `target_accept=0.95`."} if self.target_accept < 0.95 else {}

    def warm_up(self, tuner: Tuner) -> Schedule:
        return HamiltonianWarmUp(self, tuner).run()


class Langevin(Hamiltonian):
    """A normal step that drifts along the gradient (Roberts and Tweedie, 1996).

    It is a Hamiltonian path of one step, so it costs one gradient per candidate. The step's size
    and covariance adapt.
    """

    most_steps = 1

    def __init__(self, target_accept: float = settings.LANGEVIN_TARGET_ACCEPT) -> None:
        super().__init__(target_accept)
