"""Reads the points and starts that users give: the variables' own values, by name."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ppmh import math as m
from ppmh.graph import FLOAT, Array, Node, as_array, evaluate
from ppmh.graph.control import KEY, LIVE
from ppmh.model.base import BaseModel
from ppmh.model.joint import Joint, Unknown
from ppmh.model.reduction import reduce
from ppmh.model.reuse import reused

Values = Mapping[Any, Any]  # by variable, or by its name


def plain_joint(model: BaseModel) -> Joint:
    """Return the joint density whose coordinates are the variables' own values."""
    return reused(model, Joint, None, lambda: reduce(Joint.of(model)))


def by_name(model: BaseModel, values: Values | None) -> dict[str, Any]:
    """Return the values under their variables' names, and in the order of their labels."""
    named = {str(getattr(key, "name", key)): value for key, value in (values or {}).items()}
    return {name: model.by_labels(name, value) for name, value in named.items()}


def in_shape(unknown: Unknown, value: Any, verb: str) -> Array:
    """Return a value in a variable's shape. An error says that it cannot `verb` this value."""
    like = unknown.value
    try:
        array = np.broadcast_to(as_array(value), like.shape)
        if like.dtype == FLOAT or (array == np.rint(array)).all():
            return array
    except (TypeError, ValueError):
        pass
    kind = "numbers" if like.dtype == FLOAT else "integers"
    raise ValueError(
        f"{unknown.name!r} cannot {verb} {value!r:.80}. Give {kind} of shape {like.shape}."
    )


def inputs_at(joint: Joint, point: Values | None) -> dict[Node, Any]:
    """Return the joint's inputs. Variables that the point leaves out get their typical values."""
    given = by_name(joint.model, point)
    for name in given:
        if name not in joint.model:
            raise ValueError(
                f"The point names {name!r}. It takes the variables' own values, not transformed "
                f"ones: {[unknown.name for unknown in joint.unknowns.values()]}."
            )
    inputs: dict[Node, Any] = {LIVE: True, KEY: 0}
    for unknown in joint.unknowns.values():
        value = given.get(unknown.name, unknown.variable.initval)
        if value is None or isinstance(value, str):  # such as initval="prior"
            value = _typical(unknown, inputs)
        elif isinstance(value, Node):
            (value,) = evaluate([joint.resolve(value)], inputs)
        inputs[unknown.coordinate] = in_shape(unknown, value, "be").astype(unknown.value.dtype)
    return inputs


def _typical(unknown: Unknown, inputs: dict[Node, Any]) -> Array:
    dist = unknown.dist
    value = m.broadcast_to(m.cast(dist.typical(), dist.dtype), dist.shape)
    if unknown.variable.has_own_transform:  # equal values are not in order
        transform = unknown.variable.transform_for(dist)
        free = transform.forward(value)
        value = transform.backward(m.where(m.isfinite(free), free, 0.0))
    return evaluate([value], inputs)[0]
