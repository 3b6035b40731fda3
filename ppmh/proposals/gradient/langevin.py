"""The Metropolis-adjusted Langevin algorithm: a Hamiltonian path of one step."""

from ppmh.proposals.adaptation.schedule import Schedule, Tuner
from ppmh.proposals.gradient.hamiltonian import Hamiltonian
from ppmh.proposals.gradient.warm_up import HamiltonianWarmUp


class _OneStepWarmUp(HamiltonianWarmUp):
    def _set_path(self, step: float, duration: float, jitter: float) -> None:
        super()._set_path(step, step, 0.0)


class Langevin(Hamiltonian):
    """A normal step that drifts along the gradient (Roberts and Tweedie, 1996).

    It costs one gradient per candidate. The step's size and covariance adapt.
    """

    most_steps = 1

    def __init__(self, target_accept: float = 0.6) -> None:
        super().__init__(target_accept)

    def warm_up(self, tuner: Tuner) -> Schedule:
        return _OneStepWarmUp(self, tuner, self._probes).run()
