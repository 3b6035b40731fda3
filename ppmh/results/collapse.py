"""Finds unknowns whose chains run into an end of their range, as an improper posterior makes them.

Chains settle where floating point ends, and there R-hat and ESS can look perfect. Being that far
out is no proof, since a vague prior such as Gamma(0.001, 0.001) has most of its mass there. What
tells is whether the mass per decade of distance still fails to fall on the way to the end.

If a location has to close in as well, floating point ends sooner: where the model fits the data
to its last digits.
"""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ppmh.distributions import transforms
from ppmh.graph import FLOAT, Array, Node, as_node, calls_in, evaluate, inputs_of
from ppmh.model.joint import Joint, Role, Unknown
from ppmh.model.points import inputs_at, plain_joint

HUGE = 1e100  # beyond any units, but its square is still a number
_ROUNDING = 1e-13  # a few hundred times the spacing of floats
_LAST_DIGITS = 1e-14  # a narrower density, relative to its data, describes only their rounding
_LOOKS = 16  # draws per chain that are examined
_STRIDE = 1e4  # the ratio of the two distances whose masses are compared
_LEVEL = 1e-5  # a smaller change of log-mass is rounding
_NO_MASS = -25.0  # a prior's log-mass per e-fold, below which it cannot be what put a chain there


def collapsed(target: Joint, draws: Mapping[str, Array]) -> dict[str, float]:
    """Return, by name, the end of its range at which an unknown's posterior has infinite mass."""
    names = [unknown.name for unknown in target.unknowns.values() if unknown.name in draws]
    looks = {name: draws[name][:, :: -max(1, draws[name].shape[1] // _LOOKS)] for name in names}
    looks = {name: x.reshape(len(x) * x.shape[1], *x.shape[2:]) for name, x in looks.items()}
    plain = functools.cache(lambda: plain_joint(target.model))  # most runs never need it

    def inputs(row: int) -> dict[Node, Any]:
        return inputs_at(plain(), {name: x[row] for name, x in looks.items()})

    widths = {
        name: _rounding_of(variable.observed.attr)
        for name, variable in target.variables.items()
        if variable.observed is not None and variable.observed.is_constant
        if not variable.dist.has_atoms and not variable.dist.event_shape
    }
    widest = max((np.max(width, initial=0) for width in widths.values()), default=0)
    found = {}
    for node, unknown in target.unknowns.items():
        if unknown.name not in looks or unknown.value.dtype != FLOAT or not unknown.value.size:
            continue
        values = looks[unknown.name]
        for side, (inwards, end) in enumerate(zip((1, -1), _ends(unknown), strict=True)):
            if end.is_constant:
                ends = end.attr
            elif calls_in([end]):
                continue
            else:
                bound = _ends(plain().unknowns[node])[side]
                each = [evaluate([bound], inputs(row))[0] for row in range(len(values))]
                ends = np.array([np.broadcast_to(x, values.shape[1:]) for x in each])
            with np.errstate(all="ignore"):
                near = inwards * values <= inwards * _inside(ends, inwards, 1.0)
                if not near.any():
                    continue
                row = int(near.reshape(len(near), -1).sum(axis=1).argmax())
                ends, own = np.broadcast_to(ends, near.shape)[row], plain().unknowns[node]
                if _diverges(plain(), own, inputs(row), near[row], ends, inwards):
                    found[unknown.name] = float(ends[near[row]][0])
        if unknown.name not in found and widest and (values > 0).all():
            last = len(values) - 1  # a precision grows as a scale shrinks
            for limit, near in (0.0, values[last] < widest), (np.inf, values[last] > 1 / widest):
                if near.any() and _fits_exactly(plain(), node, inputs(last), limit, widths):
                    found[unknown.name] = limit
    return found


def _rounding_of(data: Array) -> Array:
    """Return the widths that are too small for each observation. Zero has no size of its own."""
    size = np.abs(np.nan_to_num(data, posinf=0, neginf=0))
    return _LAST_DIGITS * np.where(size > 0, size, np.max(size, initial=0) or 1.0)


def _fits_exactly(
    plain: Joint, node: Node, inputs: dict[Node, Any], end: float, widths: Mapping[str, Array]
) -> bool:
    """Return whether an unknown makes some observation's density as narrow as its rounding."""
    x = plain.unknowns[node].coordinate
    wider = inputs | {x: inputs[x] * (1 / _STRIDE if end else _STRIDE)}
    for term in plain.terms:
        if term.role is Role.LIKELIHOOD and term.name in widths and not calls_in([term.elements]):
            (now,), (then,) = (evaluate([term.elements], each) for each in (inputs, wider))
            if ((now > -np.log(widths[term.name])) & (now > then + 1)).any():
                return True
    return False


def _ends(unknown: Unknown) -> tuple[Node, Node]:
    for transform in unknown.variable.transform_for(unknown.dist), unknown.dist.support.transform():
        if isinstance(transform, transforms.Interval):
            return transform.ends()
    return as_node(0.0 if transform is transforms.simplex else -np.inf), as_node(np.inf)


def _inside(ends: Array, inwards: int, stride: float) -> Array:
    """Return the values that count as at the ends, or that many times further in."""
    gap = np.maximum(1 / HUGE, _ROUNDING * np.abs(ends))
    return np.where(np.isinf(ends), -inwards * HUGE / stride, ends + inwards * gap * stride)


def _diverges(
    plain: Joint, unknown: Unknown, inputs: dict[Node, Any], near: Array, ends: Array, inwards: int
) -> bool:
    """Compare the mass at the end with that further in, for the elements that are `near` it.

    The priors of other unknowns are left out, since each has a total of 1 whatever this one is.
    """
    x = unknown.coordinate
    terms = [term for term in plain.terms if x in set(inputs_of([term.elements]))]
    places = [np.where(near, _inside(ends, inwards, k), inputs[x]) for k in (1.0, _STRIDE)]
    widths = [np.log(np.abs(each - np.where(np.isinf(ends), 0, ends))[near]) for each in places]

    def rises(nodes: list[Node]) -> Iterator[float]:
        outer, inner = (evaluate(nodes, inputs | {x: each}) for each in places)
        return (np.nansum(a - b) for a, b in zip(outer, inner, strict=True))

    prior = [t.elements for t in terms if t.role is Role.PRIOR and t.name == unknown.name]
    data = [t.elements for t in terms if t.role is Role.LIKELIHOOD]
    if calls_in(prior):
        return False
    rise = np.sum(widths[0] - widths[1]) + sum(rises(prior))
    if rise > _LEVEL and prior and not unknown.dist.has_user_code:
        return False  # a proper prior whose own scale lies further out still
    if calls_in(data):  # a black box may be slow, or run only on a cluster
        densities = evaluate(prior, inputs | {x: places[0]})
        own = sum(
            each[near].max() if each.shape == near.shape else each.max() for each in densities
        )
        return bool(own + widths[0].max() < _NO_MASS)
    return bool(rise + sum(rises(data)) > -_LEVEL)
