"""An expression as a linear combination of simpler ones."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ppmh.graph import elementwise as ew
from ppmh.graph.data import FLOAT, Array
from ppmh.graph.node import Node, as_node
from ppmh.graph.traverse import toposort
from ppmh.graph.views import BROADCAST, reshape

_LINEAR = {ew.add, ew.subtract, ew.negative, ew.multiply, ew.divide, ew.where, ew.guard, BROADCAST}
_MOST_USES = 4  # a node that is used in more ways stays whole, so the work stays linear
_SAFE_RANGE = 1e100  # weights within this factor of 1 can be squared and added
ONE, EVERYWHERE = np.ones(()), np.ones((), bool)


class Summand(NamedTuple):
    """`weight * core` where `live` is true, and exactly zero elsewhere. All three broadcast."""

    core: Node
    weight: Array = ONE
    live: Array = EVERYWHERE


@dataclass(eq=False)
class Bracket:
    """`factor * (terms + inner brackets)`, or -inf where one of the conditions fails.

    The factor is an unknown scalar. It is not multiplied out, since it may be infinite.
    """

    factor: Node
    outer: "Bracket | None" = None
    terms: list[Summand] = field(default_factory=list)
    conditions: list[Summand] = field(default_factory=list)


def is_moderate(weight: Array) -> bool:
    """Return whether every weight is zero or far from overflow and underflow."""
    size = np.abs(weight)
    return bool(np.all((size < _SAFE_RANGE) & ((size > 1 / _SAFE_RANGE) | (size == 0))))


class _Leaves:
    def __contains__(self, node: object) -> bool:
        assert isinstance(node, Node)
        return node.op not in _LINEAR or node.size == 1 or node.dtype != FLOAT


def expand(term: Summand) -> list[Bracket]:
    """Multiply out sums and constant factors. Each bracket comes after the one that holds it."""
    brackets = [Bracket(as_node(1.0))]
    inner: dict[tuple[Bracket, Node], Bracket] = {}
    uses: dict[Node, dict[tuple[Bracket, int], Summand]] = {term.core: {(brackets[0], 0): term}}
    leaves = _Leaves()
    for node in reversed(toposort([term.core], leaves)):
        found = uses.pop(node, {})
        for (bracket, _), use in found.items():
            stays = node in leaves or len(found) > _MOST_USES
            parts = [] if stays else list(_parts(use))
            if not parts:
                bracket.terms.append(use)
            elif node.op is ew.guard:
                bracket.conditions.append(Summand(node.inputs[0], ONE, use.live))
            for part, factor in parts:
                home = bracket
                if factor is not None:
                    if (bracket, factor) not in inner:
                        brackets.append(inner.setdefault((bracket, factor), Bracket(factor, home)))
                    home = inner[bracket, factor]
                others, key = uses.setdefault(part.core, {}), (home, id(part.live))
                if key in others:
                    part = part._replace(weight=part.weight + others[key].weight)
                others[key] = part
    return brackets


def _parts(term: Summand) -> Iterator[tuple[Summand, Node | None]]:
    """Yield the terms that add up to this one, each with its unknown factor; or nothing."""
    node, weight, live = term
    op, first, last = node.op, node.inputs[0], node.inputs[-1]
    if op is BROADCAST:
        yield Summand(first, weight, live), None
    elif op in (ew.add, ew.subtract):
        yield Summand(first, weight, live), None
        yield Summand(last, weight if op is ew.add else -weight, live), None
    elif op is ew.negative:
        yield Summand(first, -weight, live), None
    elif op is ew.guard:
        if np.all((weight > 0) | ~live):
            yield Summand(last, weight, live), None
    elif op is ew.where:
        if first.is_constant:
            for branch, taken in ((node.inputs[1], live & first.attr), (last, live & ~first.attr)):
                if taken.any():
                    yield Summand(branch, weight, taken), None
    else:
        pairs = [(first, last), (last, first)] if op is ew.multiply else [(first, last)]
        for rest, factor in pairs:
            if factor.is_constant:
                scaled = weight * factor.attr if op is ew.multiply else weight / factor.attr
                if not is_moderate(scaled):
                    scaled = np.where(live, scaled, 0.0)
                if is_moderate(scaled):
                    yield Summand(rest, scaled, live), None
                return
        for rest, factor in pairs:
            if factor.size == 1:
                scalar = reshape(factor, ())
                yield Summand(rest, weight, live), scalar if op is ew.multiply else 1 / scalar
                return
