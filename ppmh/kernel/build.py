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
from ppmh.target.tempering import temper


def build_kernel(
    model: Model, steps: Sequence[Assignment], temperatures: Temperatures = False
) -> Kernel:
    """Give each variable the coordinates that its proposals need, and bind the proposals."""
    unconstrained = {x for each in steps if each.proposal.unconstrained for x in each.variables}
    fixed = {x for each in steps if not each.proposal.recentres for x in each.variables}
    recentrable = [node for node in model.free_RVs if node in unconstrained and node not in fixed]
    target = build_target(model, unconstrained, recentrable)
    if not temperatures:
        return Sweep(target, steps)
    path = temper(target)
    steps = [replace(each, proposal=each.proposal.at_temperature()) for each in steps]
    return ReplicaExchange(Sweep(path.target, steps), path, temperatures)
