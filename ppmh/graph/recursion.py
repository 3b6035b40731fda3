"""`scan` as users call it, on arrays or tuples of them."""

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np

from ppmh.graph.control import calls_in
from ppmh.graph.data import BOOL, FLOAT, INT
from ppmh.graph.lengths import unwatched
from ppmh.graph.node import DECIDER, Node, as_node
from ppmh.graph.replay import present_shape
from ppmh.graph.scans import HISTORY, LAST, scan_of, stand_in, widened

IN_STEP: ContextVar[bool] = ContextVar("in_step", default=False)  # while a step is traced
_KINDS = {FLOAT: "real", INT: "integer", BOOL: "boolean"}


def _leaves(tree: Any) -> list[Any]:
    if isinstance(tree, tuple):
        return [leaf for part in tree for leaf in _leaves(part)]
    return [] if tree is None else [tree]


def _shaped_like(tree: Any, leaves: Iterator[Node]) -> Any:
    if not isinstance(tree, tuple):
        return None if tree is None else next(leaves)
    parts = [_shaped_like(part, leaves) for part in tree]
    return type(tree)(*parts) if hasattr(tree, "_fields") else tuple(parts)


def _next_state(start: Any, returned: Any) -> list[Node]:
    """Return the arrays of a step's state, which must be arranged as those of the start are."""
    if not isinstance(start, tuple) and (start is None) == (returned is None):
        return [] if start is None else [as_node(returned)]
    are_tuples = isinstance(start, tuple) and isinstance(returned, tuple | list)
    if are_tuples and len(start) == len(returned):
        return [x for pair in zip(start, returned, strict=True) for x in _next_state(*pair)]
    raise ValueError(
        f"The state of a scan starts as {_arrangement(start)}, but the step returns it as "
        f"{_arrangement(returned)}. Return (state, output), with the state arranged like `start`."
    )


def _arrangement(tree: Any) -> str:
    if isinstance(tree, tuple):
        return f"a tuple of {len(tree)}"
    return "None" if tree is None else "one array"


def _count(series: list[Node], length: Any) -> Node:
    for x in series:
        if not x.ndim:
            raise ValueError(
                f"The series {x!r:.40} is a scalar, but a scan runs along a first axis. The step "
                "can use it directly. A tuple holds several series; for one, use a list or array."
            )
    if length is None and not series:
        raise TypeError("A scan needs `series` to run along, or a `length`.")
    count = as_node(series[0].shape[0] if length is None else length)
    if count.dtype != INT or count.shape or present_shape(count)[0] < 0:
        raise ValueError(f"The length of a scan is {length!r:.40}. Give an integer, 0 or more.")
    return count


def _traced(step: Callable[[Any, Any], Any], state: Any, x: Any) -> tuple[Any, Any]:
    inside, undecided = IN_STEP.set(True), DECIDER.set(None)
    try:
        returned = step(state, x)
    finally:
        IN_STEP.reset(inside)
        DECIDER.reset(undecided)
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        raise TypeError(
            f"The step of a scan returned {returned!r:.80}. Return the pair (state, output); "
            "either may be a tuple, and the output may be None."
        )
    return returned[0], returned[1]


def scan(
    step: Callable[[Any, Any], Any], start: Any, series: Any = None, length: Any = None
) -> tuple[Any, Any]:
    """Run a recursion in compiled code, and return its last state and all its outputs.

    Args:
        step: `step(state, x)` returns `(state, output)`. It is called once, with expressions, and
            may use `pm.math`, `pm.logp` and the model's variables. Each of the three is an array
            or a tuple of arrays. The state keeps its shape, and is real if it starts so.
        start: The first state.
        series: What `x` runs through, along the first axis. Without it, `x` is None.
        length: The number of steps, if there is no series. Either may follow `pm.set_data`.

    Examples:
        >>> import ppmh as pm
        >>> last, before = pm.scan(lambda total, x: (0.5 * total + x, total), 0.0, [4, 2, 1])
        >>> float(last.eval()), before.eval().tolist()
        (3.0, [0.0, 4.0, 4.0])
    """
    if not callable(step):
        raise TypeError(f"`step` is {step!r:.60}. Write pm.scan(step, start, series).")
    starts, wholes = ([as_node(x) for x in _leaves(tree)] for tree in (start, series))
    count = _count(wholes, length)
    carried, items = [stand_in(x, 0) for x in starts], [stand_in(x, 1) for x in wholes]
    state, x = _shaped_like(start, iter(carried)), _shaped_like(series, iter(items))
    state, output = _traced(step, state, x)
    results, outputs = _next_state(start, state), [as_node(x) for x in _leaves(output)]
    for old, new in zip(starts, results, strict=True):
        if widened(old, new.dtype) is not old:
            example = "0.0" if new.dtype == FLOAT else "0"
            raise TypeError(
                f"The state of a scan starts as {_KINDS[old.dtype]} ({old!r:.40}), but the step "
                f"returns it as {_KINDS[new.dtype]}. Give `start` that type, as in {example} or "
                f"start.astype({np.dtype(new.dtype).name[:-2]}), or convert the step's result."
            )
    with unwatched():
        states = list(zip(carried, starts, results, strict=True))
        node = scan_of(count, states, dict(zip(items, wholes, strict=True)), outputs)
    _refuse_black_boxes(node)
    lasts = (LAST(node, attr=i) for i in range(len(starts)))
    histories = (HISTORY(node, attr=i) for i in range(len(outputs)))
    return _shaped_like(start, lasts), _shaped_like(output, histories)


def _refuse_black_boxes(node: Node) -> None:
    """A box's value is part of a chain's state, which has no place for one value per step."""
    for box in set(calls_in([node])).difference(calls_in(node.inputs)):
        if hasattr(box.attr, "has_gradient"):
            raise TypeError(
                f"The step of a scan calls the {box.attr} on its state or series. Write the step "
                "with pm.math, or put the whole recursion in one pm.BlackBox."
            )
