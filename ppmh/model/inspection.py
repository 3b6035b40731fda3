"""A model's log-density at points of the user's choice, which hold the variables' own values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ppmh import math as m
from ppmh.graph import FLOAT, Array, Node, as_node, evaluate, gradient
from ppmh.graph.control import calls_in
from ppmh.model.base import BaseModel
from ppmh.model.joint import Joint
from ppmh.model.points import Values, inputs_at, plain_joint


def initial_point(model: BaseModel) -> dict[str, Array]:
    """Return each free variable's `initval`, or else a value in the bulk of its prior."""
    joint = plain_joint(model)
    inputs = inputs_at(joint, None)
    return {unknown.name: inputs[unknown.coordinate] for unknown in joint.unknowns.values()}


def _names(model: BaseModel, vars: Any) -> list[str]:
    return [str(node.name) for node in model.nodes_named(vars)]


def _check_jacobian(jacobian: bool) -> None:
    if jacobian:
        raise ValueError("Points hold untransformed values, so there is no Jacobian. Leave it out.")


def compile_logp(
    model: BaseModel, vars: Any = None, jacobian: bool = False, sum: bool = True
) -> Callable[[Values], Any]:
    """Return a function from a point to the log-density of some variables, by default all.

    With `sum=False` it returns a list with each variable's elements.
    """
    _check_jacobian(jacobian)
    joint = plain_joint(model)
    terms = joint.terms
    if vars is not None:
        by_name = {term.name: term for term in terms}
        if others := [name for name in _names(model, vars) if name not in by_name]:
            raise ValueError(f"{others[0]!r} has no density. Choose among {list(by_name)}.")
        terms = [by_name[name] for name in _names(model, vars)]
    nodes = [term.total if sum else term.elements for term in terms]

    def logp(point: Values) -> Any:
        values = evaluate(nodes, inputs_at(joint, point))
        return np.sum(values) if sum else values

    return logp


def has_gradient(joint: Joint) -> bool:
    """Return whether every black box in the log-density comes with its derivative."""
    return all(getattr(box.attr, "has_gradient", False) for box in joint.boxes)


def compile_dlogp(
    model: BaseModel, vars: Any = None, jacobian: bool = False
) -> Callable[[Values], Any]:
    """Return a function from a point to the gradient by some variables, joined into a vector."""
    _check_jacobian(jacobian)
    joint = plain_joint(model)
    if not has_gradient(joint):
        raise ValueError("A black box hides the gradient. Give it `grad=`.")
    real = {u.name: u.coordinate for u in joint.unknowns.values() if u.dist.dtype == FLOAT}
    names = list(real) if vars is None else _names(model, vars)
    if others := [name for name in names if name not in real]:
        raise ValueError(f"There is no gradient by {others[0]!r}. Choose among {list(real)}.")
    total = sum((term.total for term in joint.terms), as_node(0.0))
    slopes = m.concatenate([*map(m.ravel, gradient(total, [real[name] for name in names]))])
    return lambda point: evaluate([slopes], inputs_at(joint, point))[0]


def point_logps(
    model: BaseModel, point: Values | None = None, round_vals: int = 2
) -> dict[str, float]:
    """Return each variable's and potential's log-density, by default at the initial point."""
    joint = plain_joint(model)
    totals = evaluate([term.total for term in joint.terms], inputs_at(joint, point))
    pairs = zip(joint.terms, totals, strict=True)
    return {
        term.name: round(float(total), round_vals)
        for term, total in pairs
        if term.name in model or total != 0
    }


def debug(
    model: BaseModel, point: Values | None = None, fn: str = "logp", verbose: bool = False
) -> None:
    """Print why the log-density is not finite at a point, by default the initial one.

    `fn="dlogp"` also checks the gradient, and `verbose` prints every term.
    """
    if fn not in ("logp", "dlogp"):
        raise ValueError(
            f"`fn` is {fn!r}. Give 'logp' or 'dlogp'; to check draws, call "
            "pm.sample_prior_predictive."
        )
    joint = plain_joint(model)
    inputs = inputs_at(joint, point)
    with np.printoptions(threshold=12, precision=6):
        lines = [f"{u.name} = {inputs[u.coordinate]}" for u in joint.unknowns.values()]
        if verbose:
            lines += [f"log p({k}) = {v}" for k, v in point_logps(model, point, 6).items()]
        problems = _problems(joint, inputs)
        if fn == "dlogp" and not problems:
            for unknown in joint.unknowns.values():
                if unknown.dist.dtype == FLOAT:
                    slope = compile_dlogp(model, unknown.name)(point or {})
                    if not np.isfinite(slope).all():
                        problems.append(f"The gradient by {unknown.name!r} is {slope}.")
    print("\n".join([*lines, "", *(problems or ["No problems found."])]))


def _problems(joint: Joint, inputs: dict[Node, Any]) -> list[str]:
    problems: list[str] = []
    for term in joint.terms:
        if problems and calls_in([term.elements]):
            continue  # a black box is not called at a point that is already ruled out
        (elements,) = evaluate([term.elements], inputs)
        bad = np.argwhere(~np.isfinite(elements))
        if len(bad):
            first = tuple(bad[0].tolist())
            where = f" at index {list(first)}" * bool(first)
            where += f", and {len(bad) - 1} more are not finite" * (len(bad) > 1)
            problems.append(f"The log-density of {term.name!r} is {elements[first]}{where}.")
            if (variable := joint.variables.get(term.name)) is not None:
                value = variable.observed
                value = joint.unknowns[variable.node].value if value is None else value
                problems.append(f"  {_reason(variable.dist, value, first, inputs)}")
    return problems


def _reason(dist: Any, value: Node, index: tuple[int, ...], inputs: dict[Node, Any]) -> str:
    known = dist.map(lambda node: as_node(evaluate([node], inputs)[0]))
    try:
        known.check_parameters()
    except ValueError as error:
        return str(error)
    values = evaluate([value], inputs)[0]
    inside = np.broadcast_to(known.support.contains(as_node(values)).eval(), known.batch_shape)
    index = index[: inside.ndim]
    if not inside[index]:
        return f"Its value there is {values[index]}, but it must be {known.support.describe()}."
    return f"Its value there is {values[index]}, which its parameters or its transform rule out."
