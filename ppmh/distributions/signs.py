"""What an expression's form proves about its values, so that checks can be left out."""

from enum import Flag, auto

from ppmh import math as m
from ppmh.graph import BOOL, FLOAT, Node


class Known(Flag):
    """Facts that hold for every element, in exact arithmetic."""

    NOTHING = 0
    NONNEGATIVE = auto()
    POSITIVE = auto()
    UNIT = auto()  # between 0 and 1
    SIGN = NONNEGATIVE | POSITIVE
    ALL = SIGN | UNIT


_DEPTH = 8
_ALWAYS = {
    **dict.fromkeys(["exp", "softplus", "cosh", "constant_power"], Known.SIGN),
    **dict.fromkeys(["sigmoid", "ndtr"], Known.ALL),
    **dict.fromkeys(["square", "absolute"], Known.NONNEGATIVE),
}
_VIEWS = ["broadcast_to", "reshape", "transpose", "slice", "gather", "named"]
# The operation's inputs that matter, and the facts that pass on if they hold for all of those.
_INHERITED = {
    **dict.fromkeys([*_VIEWS, "sqrt", "square", "absolute", "cast"], (slice(1), Known.ALL)),
    **dict.fromkeys(["multiply", "concatenate", "minimum", "maximum"], (slice(None), Known.ALL)),
    **dict.fromkeys(["divide", "add", "cumsum"], (slice(None), Known.SIGN)),
    "power": (slice(1), Known.SIGN),
    "where": (slice(1, None), Known.ALL),
}


def known(node: Node, depth: int = _DEPTH) -> Known:
    """Return the facts that follow from the last few operations."""
    if node.is_constant:
        if not (node.attr >= 0).all():
            return Known.NOTHING
        facts = Known.SIGN if (node.attr > 0).all() else Known.NONNEGATIVE
        return facts | Known.UNIT if (node.attr <= 1).all() else facts
    if node.dtype == BOOL:
        return Known.NONNEGATIVE | Known.UNIT
    name = node.op.name
    if not depth or name not in _INHERITED or (name == "cast" and node.dtype != FLOAT):
        return _ALWAYS.get(name, Known.NOTHING)
    sources, facts = _INHERITED[name]
    for source in node.inputs[sources]:
        if facts:
            facts &= known(source, depth - 1)
    return facts | _ALWAYS.get(name, Known.NOTHING)


def is_positive(node: Node) -> bool:
    """Return whether every element is sure to be above zero."""
    return Known.POSITIVE in known(node)


def is_softmax(node: Node) -> bool:
    """Return whether the last axis sums to 1 because `softmax` made it."""
    if node.op is not m.exp or node.inputs[0].op.name != "subtract":
        return False
    logits = node.inputs[0].inputs[0]
    return logits.ndim > 0 and m.softmax(logits, -1) is node
