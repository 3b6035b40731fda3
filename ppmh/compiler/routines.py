"""Emits what no loop nest expresses: matrix algebra, recurrences and transfers."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from llvmlite import ir

from ppmh.compiler.frame import Frame, Memory
from ppmh.compiler.host import native_lanes
from ppmh.compiler.statements import Routine, Tensor, Transfer
from ppmh.compiler.values import (
    BYTE,
    FLAG,
    POINTER,
    Value,
    counting,
    offset_pointer,
    stack_slot,
    vector_of,
)

_COLUMNS_AT_ONCE = 8  # independent running totals hide the latency of each product


@dataclass
class _Slab:
    """The last axes of a tensor, at one index of its leading axes."""

    memory: Memory
    start: Any
    strides: tuple[int, ...]
    lanes: int

    def _position(self, index: Any) -> Any:
        indices = index if isinstance(index, tuple) else (index,)
        return sum((i * s for i, s in zip(indices, self.strides, strict=True)), self.start)

    def __getitem__(self, index: Any) -> Value:
        return self.memory.load(self._position(index)).tiled(self.lanes)

    def __setitem__(self, index: Any, value: Value) -> None:
        self.memory.store(self._position(index), value)


def _totals(like: _Slab, count: int) -> _Slab:
    memory = like.memory
    slot = stack_slot(memory.builder, vector_of(memory.element, like.lanes), count)
    return _Slab(Memory(memory.builder, slot, memory.element, like.lanes), 0, (1,), like.lanes)


def _cumsum(shape: tuple[int, ...], _: Any, x: _Slab, out: _Slab) -> None:
    out[0] = x[0]
    with counting(out.memory.builder, 1, shape[0]) as i:
        out[i] = out[i - 1] + x[i]


def _cholesky(shape: tuple[int, ...], _: Any, a: _Slab, out: _Slab) -> None:
    builder, size, total = out.memory.builder, shape[0], _totals(out, 4)

    def remainders(rows: list[Value], j: Value) -> list[Value]:
        for n, i in enumerate(rows):
            total[n] = a[i, j]
        with counting(builder, 0, j) as k:
            for n, i in enumerate(rows):
                total[n] -= out[i, k] * out[j, k]
        return [total[n] for n in range(len(rows))]

    with counting(builder, 0, size) as j:
        out[j, j] = pivot = remainders([j], j)[0].intrinsic("sqrt")
        inverse = 1.0 / pivot
        with counting(builder, 0, (size + 2 - j) >> 2) as block:
            # Rows past the end repeat the last one, which writes the same value again.
            rows = [j + 1 + block * 4 + n for n in range(4)]
            rows = [(i < size).choose(i, size - 1) for i in rows]
            for i, remainder in zip(rows, remainders(rows, j), strict=True):
                out[i, j], out[j, i] = remainder * inverse, pivot.like(0.0)


def _solve_lower(shape: tuple[int, ...], transposed: bool, a: _Slab, b: _Slab, out: _Slab) -> None:
    builder, (size, columns) = out.memory.builder, shape
    total = _totals(out, _COLUMNS_AT_ONCE)

    def solve(chosen: list[Any]) -> None:
        with counting(builder, 0, size) as step:
            i = size - 1 - step if transposed else step
            for n, column in enumerate(chosen):
                total[n] = b[i, column]
            with counting(builder, *((i + 1, size) if transposed else (0, i))) as k:
                factor = a[k, i] if transposed else a[i, k]
                for n, column in enumerate(chosen):
                    total[n] -= factor * out[k, column]
            inverse = 1.0 / a[i, i]
            for n, column in enumerate(chosen):
                out[i, column] = total[n] * inverse

    blocks, rest = divmod(columns, _COLUMNS_AT_ONCE)
    if blocks:
        with counting(builder, 0, blocks) as block:
            solve([block * _COLUMNS_AT_ONCE + n for n in range(_COLUMNS_AT_ONCE)])
    if rest:
        solve(list(range(columns - rest, columns)))


def _recurrence(shape: tuple[int, ...], step: Callable[..., Value], *slabs: _Slab) -> None:
    *inputs, out = slabs
    last = _totals(out, 1)
    last[0] = out.memory.constant(0.0)
    with counting(out.memory.builder, 0, shape[0]) as t:
        out[t] = last[0] = step(last[0], *(series[t] for series in inputs))


def _matmul(shape: tuple[int, ...], attr: Any, a: _Slab, b: _Slab, out: _Slab) -> None:
    """Multiply tile by tile, skipping the zeros of triangular factors."""
    builder, (inner, a_triangle, b_triangle) = out.memory.builder, attr
    height, width = 4, 4 if native_lanes() == 8 else 3  # the totals must fit in registers
    total = _totals(out, height * width)
    cells = [(row, column) for row in range(height) for column in range(width)]

    def at_most(x: Value, limit: Any) -> Value:
        return (x < limit).choose(x, limit)

    with (
        counting(builder, 0, -(-shape[1] // width)) as across,
        counting(builder, 0, -(-shape[0] // height)) as down,
    ):
        # The last tiles step back, and write some values again.
        i, j = at_most(down * height, shape[0] - height), at_most(across * width, shape[1] - width)
        start, stop = i if a_triangle == "upper" else i.like(0), i.like(inner)
        start = (start < j).choose(j, start) if b_triangle == "lower" else start
        stop = at_most(stop, i + height) if a_triangle == "lower" else stop
        stop = at_most(stop, j + width) if b_triangle == "upper" else stop
        for cell in range(len(cells)):
            total[cell] = out.memory.constant(0)
        with counting(builder, start, stop) as k:
            left = [a[i + row, k] for row in range(height)]
            right = [b[k, j + column] for column in range(width)]
            for cell, (row, column) in enumerate(cells):
                total[cell] += left[row] * right[column]
        for cell, (row, column) in enumerate(cells):
            out[i + row, j + column] = total[cell]


_ROUTINES: dict[str, tuple[Callable[..., None], int]] = {  # and the number of axes it works on
    "cumsum": (_cumsum, 1),
    "recurrence": (_recurrence, 1),
    "matmul": (_matmul, 2),
    "cholesky": (_cholesky, 2),
    "solve_lower": (_solve_lower, 2),
}


def emit_routine(frame: Frame, routine: Routine) -> None:
    write, axes = _ROUTINES[routine.name]
    (out,) = routine.writes
    with ExitStack() as loops:
        batch = [loops.enter_context(counting(frame.builder, 0, n)) for n in out.shape[:-axes]]

        def slab(tensor: Tensor) -> _Slab:
            strides = tensor.spread(len(out.shape))
            start = sum((i * s for i, s in zip(batch, strides, strict=False)), tensor.offset)
            lanes = frame.lanes(out.buffer)
            return _Slab(frame.memory(tensor.buffer), start, strides[-axes:], lanes)

        write(out.shape[-axes:], routine.attr, *map(slab, routine.reads), slab(out))


def emit_transfer(frame: Frame, transfer: Transfer, array: ir.Value) -> None:
    builder, width = frame.builder, frame.width
    (tensor,) = transfer.reads or transfer.writes
    inside = frame.memory(tensor.buffer)
    kind = BYTE if inside.element == FLAG else inside.element
    size = math.prod(tensor.shape)
    with (
        builder.if_then(builder.icmp_unsigned("!=", array, POINTER(None))),
        counting(builder, 0, width) as lane,
    ):
        chain = frame.group * width + lane
        chain = (chain < frame.chains).choose(chain, frame.chains - 1)  # spare lanes mirror it
        row = chain * frame.rows + frame.row if transfer.by_row else chain
        with counting(builder, 0, size) as element:
            outside = offset_pointer(builder, array, kind, row * size + element)
            position = element + tensor.offset
            position = position * width + lane if inside.lanes else position
            if transfer.reads:
                value = inside.scalars().load(position)
                builder.store((value.convert("zext", BYTE) if kind is BYTE else value).raw, outside)
            else:
                value = Value(builder, builder.load(outside, typ=kind))
                inside.scalars().store(position, value.differs(0) if kind is BYTE else value)
