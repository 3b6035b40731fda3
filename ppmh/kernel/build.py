"""From a model and its steps to a kernel."""

from collections.abc import Sequence
from dataclasses import replace

from ppmh.kernel.kernel import Kernel
from ppmh.kernel.ladder import Temperatures
from ppmh.kernel.replica_exchange import ReplicaExchange
from ppmh.kernel.step import Assignment
from ppmh.kernel.sweep import Sweep
from ppmh.model import Model
from ppmh.target.build import build_target
from ppmh.target.target import Target
from ppmh.target.tempering import temper


def target_for(model: Model, steps: Sequence[Assignment]) -> Target:
    """Give each variable the coordinates that its proposals need."""
    unconstrained = {x for each in steps if each.proposal.unconstrained for x in each.variables}
    fixed = {x for each in steps if not each.proposal.recentres for x in each.variables}
    recentrable = [node for node in model.free_RVs if node in unconstrained and node not in fixed]
    return build_target(model, unconstrained, recentrable)


def kernel_on(target: Target, steps: Sequence[Assignment], temperatures: Temperatures) -> Kernel:
    """Bind the steps' proposals to a target, tempered if that is asked for."""
    if not temperatures:
        return Sweep(target, steps)
    path = temper(target)
    steps = [replace(each, proposal=each.proposal.at_temperature()) for each in steps]
    return ReplicaExchange(Sweep(path.target, steps), path, temperatures)


def build_kernel(model: Model, steps: Sequence[Assignment]) -> Kernel:
    return kernel_on(target_for(model, steps), steps, False)
