"""First-order recurrences along the last axis. Each starts from zero."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ppmh.graph.data import FLOAT, Shape
from ppmh.graph.elementwise import cast, square
from ppmh.graph.indexing import concatenate
from ppmh.graph.node import Node, Op
from ppmh.graph.views import broadcast_to, common_shape


class Recurrence(Op):
    """`y[t] = step(y[t-1], *inputs[t])`. The compiler runs the same `step` on its own values.

    `slopes(y[t-1], *inputs)` gives the step's derivatives by y[t-1] and by each input.
    """

    def __init__(self, name: str, step: Callable[..., Any], slopes: Callable[..., Any]) -> None:
        super().__init__(name)
        self.step, self.slopes = step, slopes
        self.mixes = [(-1,)] * (step.__code__.co_argcount - 1)

    def __call__(self, *operands: Any, attr: Any = None) -> Node:
        nodes = [cast(operand, FLOAT) for operand in operands]
        shape = common_shape(*(node.shape for node in nodes))
        return self.make(tuple(broadcast_to(node, shape) for node in nodes), None)

    def compute(self, node: Node, *values: Any) -> Any:
        result, last = np.empty(node.shape[-1:] + node.shape[:-1]), np.zeros(node.shape[:-1])
        for t, now in enumerate(zip(*(np.moveaxis(x, -1, 0) for x in values), strict=True)):
            result[t] = last = self.step(last, *now)
        return np.moveaxis(result, 0, -1)

    def pullback(self, node: Node, cotangent: Node, position: int) -> Node:
        by_last, *by_inputs = self.slopes(delayed(node), *node.inputs)
        total = linear_recurrence(delayed(by_last[..., ::-1]), cotangent[..., ::-1])[..., ::-1]
        return total * by_inputs[position]

    def emit(self, shape: Shape, _: Any, *slabs: Any) -> None:
        *inputs, out = slabs
        last = out.totals(1)
        last[0] = out.memory.constant(0.0)
        with out.counting(0, shape[0]) as t:
            out[t] = last[0] = self.step(last[0], *(series[t] for series in inputs))


def delayed(series: Node) -> Node:
    """Shift one step along the last axis, starting from zero."""
    return concatenate([np.zeros((*series.shape[:-1], 1)), series[..., :-1]], axis=-1)


def _damped_slopes(last: Node, _: Node, gain: Node, damping: Node) -> tuple[Any, ...]:
    shrinkage = 1 / (1 + damping * last)
    return gain * square(shrinkage), 1.0, last * shrinkage, -gain * square(last * shrinkage)


linear_recurrence = Recurrence(
    "linear_recurrence",
    lambda last, weight, term: term + weight * last,
    lambda last, weight, _: (weight, last, 1.0),
)
damped_recurrence = Recurrence(
    "damped_recurrence",
    lambda last, term, gain, damping: term + gain * last / (1.0 + damping * last),
    _damped_slopes,
)
