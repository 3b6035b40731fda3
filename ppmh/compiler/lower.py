"""From graph nodes to statements: one per node, and none for a view."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ppmh.compiler.statements import (
    Access,
    Assign,
    Buffer,
    Call,
    Lookup,
    Repeat,
    Routine,
    Statement,
    Tensor,
    Transfer,
    dense_strides,
)
from ppmh.graph import INT, Array, Node, Shape, toposort
from ppmh.graph.control import Body
from ppmh.graph.elementwise import Elementwise
from ppmh.graph.linalg import triangle
from ppmh.graph.recurrences import Recurrence
from ppmh.graph.reductions import Reduction
from ppmh.graph.views import RESHAPE, View, slice_key

ROUTINES = ("cholesky", "cholesky_pullback", "solve_lower", "cumsum")
_SMALLEST_TILED_PRODUCT = 8


def fresh(shape: Shape, dtype: np.dtype, varying: bool, pinned: bool = False) -> Tensor:
    return Tensor(Buffer(math.prod(shape), dtype, varying, pinned), shape, dense_strides(shape))


def _read(tensor: Tensor, ndim: int) -> Access:
    return Access(tensor.buffer, tensor.offset, tensor.spread(ndim))


def _viewed(tensor: Tensor, arrange: Callable[[Array], Array]) -> Tensor:
    """Let NumPy work out a view's strides, on a stand-in of bytes that is never read."""
    stand_in = as_strided(np.empty(1, np.int8), tensor.shape, tensor.strides)
    view = arrange(stand_in)
    shift = view.__array_interface__["data"][0] - stand_in.__array_interface__["data"][0]
    return Tensor(tensor.buffer, view.shape, view.strides, tensor.offset + shift)


class Lowering:
    """Collects the statements of one block. `tensors` says where each known node is stored."""

    def __init__(
        self, tensors: dict[Node, Tensor], call_slots: dict[Node, tuple[int, int]]
    ) -> None:
        self.tensors = dict(tensors)
        self.call_slots = call_slots  # a call's number, and the slot of its first transfer
        self.statements: list[Statement] = []
        self._loops: dict[Node, list[Tensor]] = {}

    def lower(self, outputs: Sequence[Node]) -> list[Tensor]:
        for node in toposort(outputs, self.tensors):
            if node not in self.tensors:
                self.tensors[node] = self._node(node, [self.tensors[x] for x in node.inputs])
        return [self.tensors[node] for node in outputs]

    def overwrite(self, targets: Sequence[Tensor], values: Sequence[Tensor]) -> None:
        """Store all values at once: each is read as it was before any target changed."""
        changing = {target.buffer for target in targets}
        pairs = [(t, v) for t, v in zip(targets, values, strict=True) if t != v]
        pairs = [(t, self.copied(v) if v.buffer in changing else v) for t, v in pairs]
        for target, value in pairs:
            if value.buffer.varying and not target.buffer.varying:
                raise TypeError("A value that all chains share cannot depend on one chain.")
            self._map(None, [value], target)

    def copied(self, tensor: Tensor) -> Tensor:
        buffer = tensor.buffer
        return self._map(None, [tensor], fresh(tensor.shape, buffer.dtype, buffer.varying))

    def in_memory(self, tensor: Tensor) -> Tensor:
        """Return the tensor as dense, addressable elements."""
        plain = tensor.is_dense and tensor.buffer.slot is None and tensor.buffer.literal is None
        tensor = tensor if plain else self.copied(tensor)
        tensor.buffer.pinned = True
        return tensor

    def _assign(
        self, shape: Shape, op: str | None, reads: list[Access], write: Access, *folding: Any
    ) -> None:
        if 0 in shape:
            return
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

    def _map(self, op: str | None, sources: Sequence[Tensor], out: Tensor) -> Tensor:
        ndim = len(out.shape)
        self._assign(out.shape, op, [_read(x, ndim) for x in sources], _read(out, ndim))
        return out

    def _node(self, node: Node, sources: list[Tensor]) -> Tensor:
        op = node.op
        if isinstance(op, View):
            return self._view(node, op, sources[0])
        if op.name == "result":
            return self._loops[node.inputs[0]][node.attr]
        out = fresh(node.shape, node.dtype, any(x.buffer.varying for x in sources))
        if op.name == "loop":
            self._loops[node] = self._loop(node.attr, sources)
        elif op.name == "call":
            out = self._call(node, sources)
        elif not node.size:
            pass
        elif op.name not in ("concatenate", "gather") and not node.inputs[0].size:
            empty = Tensor(Buffer(1, INT, False, literal=int(op.name == "prod")), (), ())
            self._map("cast", [empty], out)
        elif isinstance(op, Elementwise):
            self._map(op.name, sources, out)
        elif isinstance(op, Reduction):
            self._reduce(op, node.attr, sources[0], out)
        elif isinstance(op, Recurrence):
            self._routine("recurrence", op.step, sources, out)
        elif op.name in ROUTINES:
            self._routine(op.name, node.attr, sources, out)
        elif (rule := getattr(self, f"_{op.name}", None)) is not None:
            rule(node, sources, out)
        else:
            raise TypeError(f"Cannot compile {node!r}: `{op.name}` has no value here.")
        return out

    def _routine(self, name: str, attr: Any, sources: list[Tensor], out: Tensor) -> None:
        operands = [self.copied(x) if x.buffer.literal is not None else x for x in sources]
        for tensor in (*operands, out):
            tensor.buffer.pinned = True
        self.statements.append(Routine(operands, [out], name, attr))

    def _view(self, node: Node, op: View, source: Tensor) -> Tensor:
        if op is not RESHAPE:
            return _viewed(source, lambda array: op.arrange(array, node.attr))
        strides = [s for s, n in zip(source.strides, source.shape, strict=True) if n != 1]
        if [n for n in source.shape if n != 1] == [n for n in node.shape if n != 1]:
            spaced = tuple(strides.pop(0) if n != 1 else 0 for n in node.shape)
            return Tensor(source.buffer, node.shape, spaced, source.offset)
        dense = source if source.is_dense else self.copied(source)
        return Tensor(dense.buffer, node.shape, dense_strides(node.shape), dense.offset)

    def _reduce(self, op: Reduction, axes: Shape, source: Tensor, out: Tensor) -> None:
        kept, ndim = iter(out.strides), len(source.shape)
        write = Access(out.buffer, 0, tuple(0 if a in axes else next(kept) for a in range(ndim)))
        self._assign(source.shape, None, [_read(source, ndim)], write, op.combine.name, op.neutral)

    def _embed(self, node: Node, sources: list[Tensor], out: Tensor) -> None:
        window = _viewed(out, lambda array: array[slice_key(node.attr[0])])
        ndim = len(window.shape)
        self._assign(window.shape, None, [_read(sources[0], ndim)], _read(window, ndim), "add")

    def _concatenate(self, node: Node, sources: list[Tensor], out: Tensor) -> None:
        start = 0
        for part in sources:
            self._map(None, [part], Tensor(out.buffer, part.shape, out.strides, start))
            start += part.shape[node.attr] * out.strides[node.attr]

    @staticmethod
    def _indexed(table: Tensor, indices: list[Tensor], ndim: int) -> Access:
        trailing = table.strides[len(indices) :]
        leading = ndim - len(trailing)
        lookups = tuple(
            Lookup(Access(i.buffer, i.offset, i.spread(leading) + (0,) * len(trailing)), stride, n)
            for i, stride, n in zip(indices, table.strides, table.shape, strict=False)
        )
        return Access(table.buffer, table.offset, (0,) * leading + trailing, lookups)

    def _gather(self, node: Node, sources: list[Tensor], out: Tensor) -> None:
        read = self._indexed(sources[0], sources[1:], node.ndim)
        self._assign(node.shape, None, [read], _read(out, node.ndim))

    def _scatter_add(self, node: Node, sources: list[Tensor], out: Tensor) -> None:
        values, ndim = sources[0], len(sources[0].shape)
        write = self._indexed(out, sources[1:], ndim)
        self._assign(values.shape, None, [_read(values, ndim)], write, "add")

    def _matmul(self, node: Node, sources: list[Tensor], out: Tensor) -> None:
        inner = sources[0].shape[-1]
        if min(inner, *node.shape[-2:]) >= _SMALLEST_TILED_PRODUCT:
            self._routine("matmul", (inner, *map(triangle, node.inputs)), sources, out)
            return
        a, b, c = (x.spread(node.ndim) for x in (*sources, out))
        shape = [*node.shape[:-1], inner, node.shape[-1]]  # row, inner, column
        reads = [
            Access(sources[0].buffer, sources[0].offset, (*a, 0)),
            Access(sources[1].buffer, sources[1].offset, (*b[:-2], 0, *b[-2:])),
        ]
        write = Access(out.buffer, 0, (*c[:-1], 0, c[-1]))
        self._assign(tuple(shape), "multiply", reads, write, "add")

    def _loop(self, body: Body, sources: list[Tensor]) -> list[Tensor]:
        split = 1 + len(body.carried)
        if sources[0].buffer.varying:
            raise TypeError("A loop's count must be the same in every chain.")
        count, captured = self.in_memory(sources[0]), sources[split:]
        carried = [fresh(x.shape, x.dtype, varying=True, pinned=True) for x in body.carried]
        index = fresh((), INT, varying=False, pinned=True)
        zero, one = (Tensor(Buffer(1, INT, False, literal=n), (), ()) for n in (0, 1))
        self.overwrite([index, *carried], [zero, *sources[1:split]])

        nodes = (body.index, *body.carried, *body.captured)
        known = dict(zip(nodes, (index, *carried, *captured), strict=True))
        inner = Lowering(known, self.call_slots)
        following = inner._map("add", [index, one], fresh((), INT, varying=False))
        inner.overwrite([index, *carried], [following, *inner.lower(body.results)])
        self.statements.append(Repeat([count, *captured], [index, *carried], inner.statements))
        return carried

    def _call(self, node: Node, sources: list[Tensor]) -> Tensor:
        number, slot = self.call_slots[node]
        arguments = [self.in_memory(source) for source in sources]
        out = fresh(node.shape, node.dtype, varying=True, pinned=True)
        sends = [Transfer([x], [], slot + i, by_row=False) for i, x in enumerate(arguments)]
        receive = Transfer([], [out], slot + len(sends), by_row=False)
        self.statements.append(Call(arguments, [out], number, sends, receive))
        return out
