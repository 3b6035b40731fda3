"""Long runs of scalar statements, as loops over tables of addresses.

A model built in a Python loop has thousands of scalar statements of a few kinds. Code for each
would take LLVM longer than the whole run, so those of one kind share a loop.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from llvmlite import ir

from ppmh.compiler.frame import Frame, Memory, element_type
from ppmh.compiler.loops import LoopEmitter
from ppmh.compiler.routines import emit_transfer
from ppmh.compiler.statements import (
    Access,
    AddressTable,
    Assign,
    Buffer,
    Statement,
    Tensor,
    Transfer,
)
from ppmh.compiler.values import BYTE, LONG, POINTER, counting, offset_pointer

SHORTEST_RUN = 1000  # below this, code of their own is quick enough to compile, and runs faster
_SHORTEST_TABLE = 8


def _places(statement: Any) -> Sequence[Any]:
    own = [statement.write] if isinstance(statement, Assign) else statement.writes
    return [*statement.reads, *own]


def _kind(statement: Statement) -> Hashable:
    """Describe all but a statement's addresses. One that cannot share a loop has no kind."""
    if isinstance(statement, Transfer):
        detail: Hashable = statement.by_row, len(statement.reads), _places(statement)[0].shape
    elif isinstance(statement, Assign) and not statement.combine:
        if any(access.lookups for access in statement.accesses()):
            return None
        detail = statement.op
    else:
        return None
    buffers = [place.buffer for place in _places(statement)]
    return detail, *((b.dtype.kind, b.varying, b.slot, b.literal is None) for b in buffers)


def tabulated(
    run: Sequence[Statement], followers: Mapping[Statement, Mapping[Statement, int]]
) -> Iterator[Statement]:
    """Reorder scalar statements so that many of a kind come together, and make those tables."""
    if len(run) < SHORTEST_RUN:
        yield from run
        return
    waiting, members = Counter(later for each in run for later in followers[each]), set(run)
    ready: dict[Hashable, deque[Statement]] = defaultdict(deque)
    for statement in run:
        if not waiting[statement]:
            ready[_kind(statement)].append(statement)
    while ready:
        kind = max(ready, key=lambda kind: len(ready[kind]))
        queue, rows = ready[kind], list[Any]()
        while queue:
            rows.append(queue.popleft())
            for follower in followers[rows[-1]]:
                if follower in members:
                    waiting[follower] -= 1
                    if not waiting[follower]:
                        ready[_kind(follower)].append(follower)
        del ready[kind]
        if kind is None or len(rows) < _SHORTEST_TABLE:
            yield from rows
            continue
        for row in rows:
            for place in _places(row):
                place.buffer.pinned = True
        yield AddressTable(rows)


def _entry(place: Access | Tensor, width: int) -> int:
    """Return a literal itself, and for anything else its distance in bytes from its base."""
    buffer = place.buffer
    if buffer.literal is not None:
        return buffer.literal
    return (buffer.address or 0) + 8 * place.offset * (width if buffer.varying else 1)


def _constant(module: ir.Module, entries: list[list[int]]) -> ir.Value:
    data = bytearray(np.array(entries, np.int64).tobytes())
    kind = ir.ArrayType(BYTE, len(data))
    variable = ir.GlobalVariable(module, kind, module.get_unique_name("table"))
    variable.initializer, variable.global_constant = ir.Constant(kind, data), True
    variable.linkage, variable.align, variable.type = "private", 8, POINTER
    return variable


def emit_table(frame: Frame, table: AddressTable) -> None:
    builder, first = frame.builder, table.rows[0]
    entries = [[_entry(place, frame.width) for place in _places(row)] for row in table.rows]
    if isinstance(first, Transfer):
        entries = [[*own, row.slot] for own, row in zip(entries, table.rows, strict=True)]
    start = _constant(builder.module, entries)
    with counting(builder, 0, len(entries)) as number:
        row = Memory(
            builder, offset_pointer(builder, start, LONG, number * len(entries[0])), LONG, 0
        )
        stand_ins: list[Any] = []
        for column, place in enumerate(_places(first)):
            buffer = place.buffer
            if buffer.literal is not None:
                pointer = offset_pointer(builder, row.pointer, LONG, column)
            else:
                base = frame.workspace if buffer.slot is None else frame.table_entry(buffer.slot)
                pointer = offset_pointer(builder, base, BYTE, row.load(column))
            own = Buffer(1, buffer.dtype, buffer.varying)
            frame.memories[own] = Memory(
                builder, pointer, element_type(own.dtype), frame.lanes(own)
            )
            stand_ins.append(replace(place, buffer=own, offset=0))
        if isinstance(first, Assign):
            LoopEmitter(frame).emit(Assign((), first.op, stand_ins[:-1], stand_ins[-1]))
        else:
            slot = offset_pointer(builder, frame.table, POINTER, row.load(1))
            reads, writes = (stand_ins, []) if first.reads else ([], stand_ins)
            emit_transfer(
                frame, replace(first, reads=reads, writes=writes), builder.load(slot, typ=POINTER)
            )
