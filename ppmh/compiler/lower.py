"""From graph nodes to statements: one per node, and none for a view."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ppmh.compiler.statements import (
    Assign,
    Buffer,
    Call,
    Repeat,
    Routine,
    Scan,
    Statement,
    Tensor,
    Transfer,
    dense_strides,
)
from ppmh.graph import INT, Node, Shape, toposort
from ppmh.graph.control import Body
from ppmh.graph.scans import Step
from ppmh.graph.views import common_shape


def fresh(shape: Shape, dtype: np.dtype, varying: bool, pinned: bool = False) -> Tensor:
    return Tensor(Buffer(math.prod(shape), dtype, varying, pinned), shape, dense_strides(shape))


def _literal(number: int) -> Tensor:
    return Tensor(Buffer(1, INT, False, literal=number), (), ())


class Lowering:
    """Collects the statements of one block, which each operation's `lower` writes through it.

    `tensors` says where each known node is stored.
    """

    def __init__(
        self, tensors: dict[Node, Tensor], call_slots: dict[Node, tuple[int, int]]
    ) -> None:
        self.tensors = dict(tensors)
        self.call_slots = call_slots  # a call's number, and the slot of its first transfer
        self.statements: list[Statement] = []

    def lower(self, outputs: Sequence[Node]) -> list[Tensor]:
        for node in toposort(outputs, self.tensors):
            if node not in self.tensors:
                self.tensors[node] = node.op.lower(
                    node, self, *(self.tensors[x] for x in node.inputs)
                )
        return [self.tensors[node] for node in outputs]

    def overwrite(self, targets: Sequence[Tensor], values: Sequence[Tensor]) -> None:
        """Store all values at once: each is read as it was before any target changed."""
        changing = {target.buffer for target in targets}
        pairs = [(t, v) for t, v in zip(targets, values, strict=True) if t != v]
        pairs = [(t, self.copied(v) if v.buffer in changing else v) for t, v in pairs]
        for target, value in pairs:
            if value.buffer.varying and not target.buffer.varying:
                raise TypeError("A value that all chains share cannot depend on one chain.")
            self.assign(target, None, [value])

    def copied(self, tensor: Tensor) -> Tensor:
        buffer = tensor.buffer
        return self.assign(fresh(tensor.shape, buffer.dtype, buffer.varying), None, [tensor])

    def in_memory(self, tensor: Tensor) -> Tensor:
        """Return the tensor as dense, addressable elements."""
        plain = tensor.is_dense and tensor.buffer.slot is None and tensor.buffer.literal is None
        tensor = tensor if plain else self.copied(tensor)
        tensor.buffer.pinned = True
        return tensor

    def result(self, node: Node) -> Tensor:
        """Return new storage for a node."""
        varying = any(self.tensors[source].buffer.varying for source in node.inputs)
        return fresh(node.shape, node.dtype, varying)

    def assign(
        self, out: Tensor, op: str | None, sources: Sequence[Tensor], *folding: Any
    ) -> Tensor:
        """Write `out = op(*sources)`, all broadcast together; `op` None copies.

        `folding` is an operation and its neutral value, by default 0. The whole buffer then starts
        as that value, and results are folded into it.
        """
        shape = common_shape(out.shape, *(source.shape for source in sources))
        if 0 in shape:
            if folding and (size := out.buffer.size):
                neutral = _literal(int(folding[1]) if folding[1:] else 0)
                self.assign(Tensor(out.buffer, (size,), (1,)), "cast", [neutral])
            return out
        write, *reads = (tensor.access(len(shape)) for tensor in (out, *sources))
        axes = [axis for axis, extent in enumerate(shape) if extent != 1]
        if len(axes) > 1:
            # Walk the largest buffer in the order of its memory, so that its users can fuse.
            accesses = [a for a in (write, *reads) if not a.lookups]
            accesses.sort(key=lambda a: (-sum(map(bool, a.strides)), -a.buffer.size))
            main = accesses[0].strides
            if all(main[axis] for axis in axes):
                axes.sort(key=lambda axis: -abs(main[axis]))
        reads, extents = [read.along(axes) for read in reads], tuple(shape[a] for a in axes)
        self.statements.append(Assign(extents, op, reads, write.along(axes), *folding))
        return out

    def routine(self, node: Node, axes: int, attr: Any, sources: Sequence[Tensor]) -> Tensor:
        """Call the operation's `emit` on this many last axes, for each index of the others."""
        out = self.result(node)
        if node.size:
            operands = [self.copied(x) if x.buffer.literal is not None else x for x in sources]
            for tensor in (*operands, out):
                tensor.buffer.pinned = True
            self.statements.append(Routine(operands, [out], node.op, axes, attr))
        return out

    def reshaped(self, source: Tensor, shape: Shape) -> Tensor:
        """Return the same elements in another shape, by a copy only if their order needs one."""
        strides = [s for s, n in zip(source.strides, source.shape, strict=True) if n != 1]
        if [n for n in source.shape if n != 1] == [n for n in shape if n != 1]:
            spaced = tuple(strides.pop(0) if n != 1 else 0 for n in shape)
            return Tensor(source.buffer, shape, spaced, source.offset)
        dense = source if source.is_dense else self.copied(source)
        return Tensor(dense.buffer, shape, dense_strides(shape), dense.offset)

    def loop(self, body: Body, sources: Sequence[Tensor]) -> list[Tensor]:
        """Repeat a body, and return its carried values."""
        split = 1 + len(body.carried)
        if sources[0].buffer.varying:
            raise TypeError("A loop's count must be the same in every chain.")
        count, captured = self.in_memory(sources[0]), sources[split:]
        carried = [fresh(x.shape, x.dtype, varying=True, pinned=True) for x in body.carried]
        index = fresh((), INT, varying=False, pinned=True)
        self.overwrite([index, *carried], [_literal(0), *sources[1:split]])

        nodes = (body.index, *body.carried, *body.captured)
        known = dict(zip(nodes, (index, *carried, *captured), strict=True))
        inner = Lowering(known, self.call_slots)
        following = inner.assign(fresh((), INT, varying=False), "add", [index, _literal(1)])
        inner.overwrite([index, *carried], [following, *inner.lower(body.results)])
        going = carried[0] if body.stops else None
        repeat = Repeat([count, *captured], [index, *carried], inner.statements, going)
        self.statements.append(repeat)
        return carried

    def scan(self, step: Step, sources: Sequence[Tensor]) -> "Steps":
        """Run a step along series, and return what its results are picked from."""
        return Steps(self, step, sources)

    def call(self, node: Node, sources: Sequence[Tensor]) -> Tensor:
        """Call into Python."""
        number, slot = self.call_slots[node]
        arguments = [self.in_memory(source) for source in sources]
        out = fresh(node.shape, node.dtype, varying=True, pinned=True)
        sends = [Transfer([x], [], slot + i, by_row=False) for i, x in enumerate(arguments)]
        receive = Transfer([], [out], slot + len(sends), by_row=False)
        self.statements.append(Call(arguments, [out], number, sends, receive))
        return out


class Steps:
    """A lowered scan. It computes and stores an output only once that is asked for."""

    def __init__(self, outer: Lowering, step: Step, sources: Sequence[Tensor]) -> None:
        starts, series, captured = step.split(sources)
        self.step, self.index = step, fresh((), INT, varying=False)
        self.index.buffer.counter = True
        self.carried = [fresh(x.shape, x.dtype, varying=True) for x in step.carried]
        self.before, self.advance, self.after = (Lowering({}, {}) for _ in range(3))
        self.before.overwrite([self.index, *self.carried], [_literal(0), *starts])

        self.body = body = Lowering({}, outer.call_slots)
        items = [body.copied(x.looked_up([self.index])) for x in series]
        body.tensors.update(zip(step.parameters, (*self.carried, *items, *captured), strict=True))
        following = body.assign(fresh((), INT, varying=False), "add", [self.index, _literal(1)])
        self.advance.overwrite([self.index, *self.carried], [following, *body.lower(step.results)])
        blocks = (x.statements for x in (self.before, body, self.advance, self.after))
        self.statement = Scan(list(sources), [], step.length, *blocks)
        outer.statements.append(self.statement)

    def last(self, number: int) -> Tensor:
        self.statement.writes.append(self.after.copied(self.carried[number]))
        return self.statement.writes[-1]

    def history(self, number: int) -> Tensor:
        (one,) = self.body.lower([self.step.outputs[number]])
        shape, buffer = (self.step.length, *one.shape), one.buffer
        self.statement.writes.append(out := fresh(shape, buffer.dtype, buffer.varying, pinned=True))
        self.body.assign(out.looked_up([self.index]), None, [one])
        return out
