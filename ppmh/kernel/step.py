"""The step that users configure, and the assignment of every unknown to one."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ppmh.graph import Node
from ppmh.model import Model
from ppmh.proposals.base import Proposal
from ppmh.proposals.default import default_proposals
from ppmh.proposals.given.from_distribution import as_proposal

_log = logging.getLogger("ppmh")


class MetropolisHastings:
    """Updates some variables with one proposal, corrected by its Hastings term.

    `vars` are whole free variables; None means all that no other step names. `proposal` is None
    for the default, a distribution, a function from the current values to a distribution, or an
    object from `pm.proposals`. A step holds only these settings, so it can be reused.

    Examples:
        >>> with pm.Model():
        ...     x = pm.Gamma("x", 3, 1)
        ...     step = pm.MetropolisHastings([x], lambda now: pm.LogNormal.dist(np.log(now), 1))
        ...     result = pm.sample(step=step, random_seed=1, quiet=True)
        >>> round(float(result.posterior["x"].mean()))
        3
    """

    def __init__(self, vars: Any = None, proposal: Any = None) -> None:
        vars = [vars] if hasattr(vars, "owner") else vars  # one of PyMC's variables
        if vars is not None and not isinstance(vars, Node | str | list | tuple):
            raise TypeError(
                f"The first argument lists variables, but is {vars!r}. Pass a proposal by name: "
                "MetropolisHastings(proposal=...)."
            )
        self.vars = [vars] if isinstance(vars, Node | str) else None if vars is None else list(vars)
        self.proposal = None if proposal is None else as_proposal(proposal)


@dataclass(frozen=True)
class Assignment:
    variables: list[Node]
    proposal: Proposal
    is_default: bool


def _free_variable(model: Model, variable: Any) -> Node:
    node = model[variable] if isinstance(variable, str) else variable
    if isinstance(node, Node) and node in model.variables:
        if model.variables[node].observed is None:
            return node
        reason = "is observed"
    elif not isinstance(node, Node) or node.name is None:
        reason = "is not a whole variable"
    elif model.named_vars.get(node.name) is node:
        reason = "is computed from other variables"
    else:
        reason = "belongs to another model"
    names = ", ".join(map(repr, model.free_RVs))
    raise ValueError(f"A step cannot move {node!r}, which {reason}. Choose from: {names}.")


def assign(model: Model, step: Any) -> list[Assignment]:
    """Return the moves of one iteration, in order. Unnamed variables get the default."""
    steps: Sequence[Any] = (
        [] if step is None else step if isinstance(step, list | tuple) else [step]
    )
    for each in steps:
        if not isinstance(each, MetropolisHastings):
            raise TypeError(
                f"`step` takes pm.MetropolisHastings objects, not {each!r}. Wrap a proposal: "
                "pm.MetropolisHastings(proposal=...)."
            )
    if not model.free_RVs:
        raise ValueError("The model has no unknowns. Declare a variable without `observed`.")
    if not any(node.size for node in model.free_RVs):
        shapes = ", ".join(f"{node!r} has shape {node.shape}" for node in model.free_RVs)
        raise ValueError(f"There is nothing to sample: {shapes}. Give an unknown some elements.")
    named = [s.vars and [_free_variable(model, x) for x in s.vars] for s in steps]
    taken = {node for nodes in named for node in nodes or ()}
    rest = [node for node in model.free_RVs if node not in taken]

    assignments = []
    for each, nodes in zip(steps, named, strict=True):
        nodes = (rest or model.free_RVs) if nodes is None else nodes
        if not nodes or len(set(nodes)) < len(nodes):
            raise ValueError(
                f"A step lists the variables {nodes}. List each once, and at least one."
            )
        if each.proposal is None:
            assignments += [Assignment(*group, True) for group in default_proposals(model, nodes)]
        else:
            assignments.append(Assignment(nodes, each.proposal, False))
    if rest and all(nodes is not None for nodes in named):
        if steps:
            _log.info("No step names %s: using the default proposal.", ", ".join(map(repr, rest)))
        assignments += [Assignment(*group, True) for group in default_proposals(model, rest)]
    return assignments


def aimed_at(target_accept: float | None, steps: Sequence[Assignment]) -> Sequence[Assignment]:
    """Return the steps with this acceptance rate as the aim of the default Hamiltonian."""
    if target_accept is None:
        return steps
    aimed = [
        replace(each, proposal=each.proposal.with_target_accept(target_accept))
        if each.is_default
        else each
        for each in steps
    ]
    if aimed == steps:
        raise ValueError(
            "`target_accept` tunes the default Hamiltonian proposal, which no variable of this "
            "run uses. Leave it out, or give it to pm.proposals.Hamiltonian."
        )
    return aimed
