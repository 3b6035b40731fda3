"""A model's log-density at points of the user's choice, which hold the variables' own values."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ppmh import math as m
from ppmh.graph import FLOAT, Array, Node, as_array, as_node, evaluate, gradient, toposort
from ppmh.graph.control import CALL, KEY, LIVE
from ppmh.target.target import Target, Unknown

if TYPE_CHECKING:
    from ppmh.model.model import Model

Point = Mapping[Any, Any]


def plain_target(model: Model) -> Target:
    """Return the target whose coordinates are the variables' own values."""
    if Target not in model.compiled:
        model.compiled[Target] = Target(model)
    return model.compiled[Target]


def inputs_at(target: Target, point: Point | None) -> dict[Node, Any]:
    """Return the target's inputs. Variables that the point leaves out get their typical values."""
    given = {getattr(key, "name", key): value for key, value in (point or {}).items()}
    for name in given:
        if name not in target.model:
            raise ValueError(
                f"The point names {name!r}. It takes the variables' own values, not transformed "
                f"ones: {[unknown.name for unknown in target.unknowns.values()]}."
            )
    inputs: dict[Node, Any] = {LIVE: True, KEY: 0}
    for unknown in target.unknowns.values():
        value, like = given.get(unknown.name, unknown.variable.initval), unknown.value
        if value is None or isinstance(value, str):  # such as initval="prior"
            value = _typical(unknown, inputs)
        elif isinstance(value, Node):
            (value,) = evaluate([target.resolve(value)], inputs)
        try:
            array = np.broadcast_to(as_array(value), like.shape)
            if like.dtype != FLOAT and (array != np.rint(array)).any():
                raise ValueError
        except (TypeError, ValueError):
            kind = "numbers" if like.dtype == FLOAT else "integers"
            raise ValueError(
                f"{unknown.name!r} cannot be {value!r:.60}. Give {kind} of shape {like.shape}."
            ) from None
        inputs[unknown.coordinate] = array.astype(like.dtype)
    return inputs


def _typical(unknown: Unknown, inputs: dict[Node, Any]) -> Array:
    dist = unknown.dist
    value = m.broadcast_to(m.cast(dist.typical(), dist.dtype), dist.shape)
    if unknown.variable.has_own_transform:  # equal values are not in order
        transform = unknown.variable.transform_for(dist)
        free = transform.forward(value)
        value = transform.backward(m.where(m.isfinite(free), free, 0.0))
    return evaluate([value], inputs)[0]


def initial_point(model: Model) -> dict[str, Array]:
    """Return each free variable's `initval`, or else a value in the bulk of its prior."""
    target = plain_target(model)
    inputs = inputs_at(target, None)
    return {unknown.name: inputs[unknown.coordinate] for unknown in target.unknowns.values()}


def _names(model: Model, vars: Any) -> list[str]:
    return [str(node.name) for node in model.nodes_named(vars)]


def _check_jacobian(jacobian: bool) -> None:
    if jacobian:
        raise ValueError("Points hold untransformed values, so there is no Jacobian. Leave it out.")


def compile_logp(
    model: Model, vars: Any = None, jacobian: bool = False, sum: bool = True
) -> Callable[[Point], Any]:
    """Return a function from a point to the log-density of some variables, by default all.

    With `sum=False` it returns a list with each variable's elements.
    """
    _check_jacobian(jacobian)
    target = plain_target(model)
    terms = target.terms
    if vars is not None:
        by_name = {term.name: term for term in terms}
        if others := [name for name in _names(model, vars) if name not in by_name]:
            raise ValueError(f"{others[0]!r} has no density. Choose among {list(by_name)}.")
        terms = [by_name[name] for name in _names(model, vars)]
    nodes = [term.total if sum else term.elements for term in terms]

    def logp(point: Point) -> Any:
        values = evaluate(nodes, inputs_at(target, point))
        return np.sum(values) if sum else values

    return logp


def has_gradient(target: Target) -> bool:
    """Return whether every black box in the log-density comes with its derivative."""
    return all(getattr(box.attr, "has_gradient", False) for box in target.boxes)


def compile_dlogp(model: Model, vars: Any = None, jacobian: bool = False) -> Callable[[Point], Any]:
    """Return a function from a point to the gradient by some variables, joined into a vector."""
    _check_jacobian(jacobian)
    target = plain_target(model)
    if not has_gradient(target):
        raise ValueError("A black box hides the gradient. Give it `grad=`.")
    real = {u.name: u.coordinate for u in target.unknowns.values() if u.dist.dtype == FLOAT}
    names = list(real) if vars is None else _names(model, vars)
    if others := [name for name in names if name not in real]:
        raise ValueError(f"There is no gradient by {others[0]!r}. Choose among {list(real)}.")
    total = sum((term.total for term in target.terms), as_node(0.0))
    slopes = m.concatenate([*map(m.ravel, gradient(total, [real[name] for name in names]))])
    return lambda point: evaluate([slopes], inputs_at(target, point))[0]


def point_logps(model: Model, point: Point | None = None, round_vals: int = 2) -> dict[str, float]:
    """Return each variable's and potential's log-density, by default at the initial point."""
    target = plain_target(model)
    totals = evaluate([term.total for term in target.terms], inputs_at(target, point))
    pairs = zip(target.terms, totals, strict=True)
    return {
        term.name: round(float(total), round_vals)
        for term, total in pairs
        if term.name in model or total != 0
    }


def debug(
    model: Model, point: Point | None = None, fn: str = "logp", verbose: bool = False
) -> None:
    """Print why the log-density is not finite at a point, by default the initial one.

    `fn="dlogp"` also checks the gradient, and `verbose` prints every term.
    """
    if fn not in ("logp", "dlogp"):
        raise ValueError(
            f"`fn` is {fn!r}. Give 'logp' or 'dlogp'; to check draws, call "
            "pm.sample_prior_predictive."
        )
    target = plain_target(model)
    inputs = inputs_at(target, point)
    with np.printoptions(threshold=12, precision=6):
        lines = [f"{u.name} = {inputs[u.coordinate]}" for u in target.unknowns.values()]
        if verbose:
            lines += [f"log p({k}) = {v}" for k, v in point_logps(model, point, 6).items()]
        problems = _problems(target, inputs)
        if fn == "dlogp" and not problems:
            for unknown in target.unknowns.values():
                if unknown.dist.dtype == FLOAT:
                    slope = compile_dlogp(model, unknown.name)(point or {})
                    if not np.isfinite(slope).all():
                        problems.append(f"The gradient by {unknown.name!r} is {slope}.")
    print("\n".join([*lines, "", *(problems or ["No problems found."])]))


def _problems(target: Target, inputs: dict[Node, Any]) -> list[str]:
    problems: list[str] = []
    for term in target.terms:
        if problems and any(node.op is CALL for node in toposort([term.elements])):
            continue  # a black box is not called at a point that is already ruled out
        (elements,) = evaluate([term.elements], inputs)
        bad = np.argwhere(~np.isfinite(elements))
        if len(bad):
            first = tuple(bad[0].tolist())
            where = f" at index {list(first)}" * bool(first)
            where += f", and {len(bad) - 1} more are not finite" * (len(bad) > 1)
            problems.append(f"The log-density of {term.name!r} is {elements[first]}{where}.")
            if (variable := target.variables.get(term.name)) is not None:
                value = variable.observed
                value = target.unknowns[variable.node].value if value is None else value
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
