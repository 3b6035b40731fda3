"""Emits what no loop nest expresses: matrix algebra, recurrences and transfers."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from llvmlite import ir

from ppmh.compiler import matrices
from ppmh.compiler.frame import Frame, Slab
from ppmh.compiler.statements import Routine, Tensor, Transfer
from ppmh.compiler.values import (
    BYTE,
    FLAG,
    POINTER,
    Value,
    counting,
    offset_pointer,
)


def _cumsum(shape: tuple[int, ...], _: Any, x: Slab, out: Slab) -> None:
    out[0] = x[0]
    with counting(out.memory.builder, 1, shape[0]) as i:
        out[i] = out[i - 1] + x[i]


def _recurrence(shape: tuple[int, ...], step: Callable[..., Value], *slabs: Slab) -> None:
    *inputs, out = slabs
    last = out.totals(1)
    last[0] = out.memory.constant(0.0)
    with counting(out.memory.builder, 0, shape[0]) as t:
        out[t] = last[0] = step(last[0], *(series[t] for series in inputs))


_ROUTINES: dict[str, tuple[Callable[..., None], int]] = {  # and the number of axes it works on
    "cumsum": (_cumsum, 1),
    "recurrence": (_recurrence, 1),
    "matmul": (matrices.matmul, 2),
    "cholesky": (matrices.cholesky, 2),
    "cholesky_pullback": (matrices.cholesky_pullback, 2),
    "solve_lower": (matrices.solve_lower, 2),
}


def emit_routine(frame: Frame, routine: Routine) -> None:
    write, axes = _ROUTINES[routine.name]
    (out,) = routine.writes
    with ExitStack() as loops:
        batch = [loops.enter_context(counting(frame.builder, 0, n)) for n in out.shape[:-axes]]

        def slab(tensor: Tensor) -> Slab:
            strides = tensor.spread(len(out.shape))
            start = sum((i * s for i, s in zip(batch, strides, strict=False)), tensor.offset)
            lanes = frame.lanes(out.buffer)
            return Slab(frame.memory(tensor.buffer), start, strides[-axes:], lanes)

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
