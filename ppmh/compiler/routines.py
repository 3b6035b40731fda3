"""Emits what no loop nest expresses: matrix algebra, recurrences and transfers."""

import math
from contextlib import ExitStack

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


def emit_routine(frame: Frame, routine: Routine) -> None:
    write, axes = routine.op.emit or getattr(matrices, routine.op.name), routine.axes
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
