"""The two passes along a chain of discrete states, as operations of the graph.

A table has the shape (time, K, S). A state is the last few values, as one of S numbers in base K.
Entry [t, a, s] belongs to the step that forgets the value a and arrives in the state s.
"""

from typing import Any

import numpy as np

from ppmh import math as m
from ppmh.compiler.frame import Slab
from ppmh.compiler.instructions import apply
from ppmh.graph import FLOAT, Array, Node, Op, Shape
from ppmh.graph.patterns import numbered


def _origins(shape: Shape) -> Array:
    """Return the state that each entry's step leaves."""
    return numbered(shape[1:]) // shape[1]


class _Forward(Op):
    """The log of the total weight of the paths into each state, before each step and at the end."""

    mixes, price = [(-3, -2, -1)], 36

    def __call__(self, *operands: Any, attr: Any = None) -> Node:
        return self.make(operands, operands[0].shape[1])

    def infer(self, inputs: tuple[Node, ...], attr: Any) -> tuple[Shape, np.dtype]:
        steps, _, states = inputs[0].shape
        return (steps + 1, 1, states), FLOAT

    def compute(self, node: Node, *values: Any) -> Any:
        result, origins = np.zeros(node.shape), _origins(values[0].shape)
        for t, weights in enumerate(values[0]):
            result[t + 1] = np.logaddexp.reduce(result[t, 0, origins] + weights)
        return result

    def pullback(self, node: Node, cotangent: Node, position: int) -> Node:
        chances = backward_chances(node.inputs[0])
        return chances * backward(chances, m.broadcast_to(cotangent, node.shape))[1:]

    def emit(self, shape: Shape, count: int, table: Slab, out: Slab) -> None:
        (rows, _, states), kept, number = shape, out.totals(2), out.memory.constant
        with out.counting(0, states) as s:
            out[0, 0, s] = number(0.0)
        with out.counting(0, rows - 1) as t, out.counting(0, states) as s:
            kept[0], kept[1] = number(np.finfo(FLOAT).min), number(0.0)
            with out.counting(0, count) as a:
                weight = out[t, 0, (a * states + s) / count] + table[t, a, s]
                kept[0] = (weight > kept[0]).choose(weight, kept[0])
            with out.counting(0, count) as a:
                weight = out[t, 0, (a * states + s) / count] + table[t, a, s]
                kept[1] += apply("exp", weight - kept[0])
            out[t + 1, 0, s] = kept[0] + apply("log", kept[1])


class _Backward(Op):
    """Carries mass from each state back to those before it, in given shares, and adds more."""

    mixes = [(-3, -2, -1)] * 2

    def __call__(self, *operands: Any, attr: Any = None) -> Node:
        return self.make(tuple(m.cast(x, FLOAT) for x in operands), operands[0].shape[1])

    def infer(self, inputs: tuple[Node, ...], attr: Any) -> tuple[Shape, np.dtype]:
        return inputs[1].shape, FLOAT

    def compute(self, node: Node, *values: Any) -> Any:
        shares, result = values[0], np.array(values[1])
        for t in reversed(range(len(shares))):
            result[t, 0] += (shares[t] * result[t + 1]).reshape(-1, node.attr).sum(-1)
        return result

    def emit(self, shape: Shape, count: int, shares: Slab, added: Slab, out: Slab) -> None:
        (rows, _, states), total = shape, out.totals(1)
        with out.counting(0, states) as s:
            out[rows - 1, 0, s] = added[rows - 1, 0, s]
        with out.counting(0, rows - 1) as done, out.counting(0, states) as s:
            t, total[0] = rows - 2 - done, out.memory.constant(0.0)
            with out.counting(s * count, s * count + count) as entry:
                total[0] += (
                    shares[t, entry / states, entry % states] * out[t + 1, 0, entry % states]
                )
            out[t, 0, s] = total[0] + added[t, 0, s]


forward, backward = _Forward("chain_forward"), _Backward("chain_backward")


def backward_chances(table: Node) -> Node:
    """Return the chance of the forgotten value, given the state after each step."""
    weights = forward(table)[:-1, 0][:, _origins(table.shape)] + table
    weights = m.exp(weights - m.maximum(weights.max(1, keepdims=True), np.finfo(FLOAT).min))
    return weights / m.maximum(weights.sum(1, keepdims=True), 1.0)
