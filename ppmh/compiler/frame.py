"""Reading and writing buffers inside one procedure."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from llvmlite import ir

from ppmh.compiler.statements import Buffer
from ppmh.compiler.values import (
    BYTE,
    DOUBLE,
    FLAG,
    LONG,
    POINTER,
    Value,
    constant,
    counting,
    offset_pointer,
    stack_slot,
    vector_of,
)
from ppmh.graph import BOOL, FLOAT

PROCEDURE_TYPE = ir.FunctionType(ir.VoidType(), [POINTER, POINTER, LONG, LONG, LONG, LONG])


def element_type(dtype: np.dtype) -> ir.Type:
    return DOUBLE if dtype == FLOAT else FLAG if dtype == BOOL else LONG


@dataclass
class Memory:
    """Elements at a pointer, each a scalar or a vector of `lanes`. A flag takes 64 bits."""

    builder: ir.IRBuilder
    pointer: ir.Value
    element: ir.Type
    lanes: int

    def _stored(self, lanes: int) -> ir.Type:
        return vector_of(LONG if self.element == FLAG else self.element, lanes)

    def _at(self, index: Any) -> ir.Value:
        return offset_pointer(self.builder, self.pointer, self._stored(self.lanes), index)

    def load(self, index: Any, lanes: int | None = None) -> Value:
        """Read one element, or as many in a row as fill `lanes`."""
        kind = self._stored(self.lanes if lanes is None else lanes)
        value = Value(self.builder, self.builder.load(self._at(index), typ=kind, align=8))
        return value.differs(0) if self.element == FLAG else value

    def store(self, index: Any, value: Value) -> None:
        value = value.convert("zext", LONG) if self.element == FLAG else value
        self.builder.store(value.raw, self._at(index), align=8)

    def constant(self, number: float) -> Value:
        if self.element == LONG and number == -np.inf:
            number = -(2**63)
        return constant(self.builder, self.element, self.lanes, number)

    def scalars(self) -> "Memory":
        """Return the same memory with each lane as an element of its own."""
        return Memory(self.builder, self.pointer, self.element, 0)


@dataclass
class Slab:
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

    def counting(self, start: Any, stop: Any) -> Any:
        """Return a context whose body compiles to a loop, and whose value is the loop's index."""
        return counting(self.memory.builder, start, stop)

    def transposed(self) -> "Slab":
        return replace(self, strides=self.strides[::-1])

    def totals(self, count: int) -> "Slab":
        """Return that many values of this type, which LLVM keeps in registers."""
        builder, element, lanes = self.memory.builder, self.memory.element, self.lanes
        slot = stack_slot(builder, vector_of(element, lanes), count)
        return Slab(Memory(builder, slot, element, lanes), 0, (1,), lanes)


class Frame:
    """One procedure under construction: its arguments, and the memory of its buffers."""

    def __init__(self, function: ir.Function, width: int) -> None:
        self.width = width
        self._entry = ir.IRBuilder(function.append_basic_block())
        self.builder = ir.IRBuilder(function.append_basic_block())
        self._first_block = self.builder.block
        self.workspace, self.table, *numbers = function.args
        for pointer in (self.workspace, self.table):
            pointer.add_attribute("noalias")
        self.group, self.chains, self.row, self.rows = (Value(self.builder, n) for n in numbers)
        self.memories: dict[Buffer, Memory] = {}

    def finish(self) -> None:
        self.builder.ret_void()
        self._entry.position_at_end(self._entry.block)
        self._entry.branch(self._first_block)

    def table_entry(self, slot: int) -> ir.Value:
        self._entry.position_at_end(self._entry.block)
        return self._entry.load(offset_pointer(self._entry, self.table, POINTER, slot), typ=POINTER)

    def lanes(self, buffer: Buffer, rows: int = 1) -> int:
        return self.width * (rows if buffer.depth else 1) if buffer.varying else 0

    def on_stack(self, buffer: Buffer, lanes: int) -> Memory:
        element = element_type(buffer.dtype)
        slot = stack_slot(
            self.builder,
            vector_of(LONG if element == FLAG else element, lanes),
            max(buffer.held, 1),
        )
        return Memory(self.builder, slot, element, lanes)

    def in_workspace(self, buffer: Buffer, lanes: int) -> Memory:
        self._entry.position_at_end(self._entry.block)
        pointer = offset_pointer(self._entry, self.workspace, BYTE, buffer.address)
        return Memory(self.builder, pointer, element_type(buffer.dtype), lanes)

    def memory(self, buffer: Buffer, rows: int = 1) -> Memory:
        """Return a buffer's memory. `rows` matters to those that are local to a widened loop."""
        if buffer not in self.memories:
            lanes = self.lanes(buffer, rows)
            if buffer.slot is not None:
                pointer, element = self.table_entry(buffer.slot), element_type(buffer.dtype)
                self.memories[buffer] = Memory(self.builder, pointer, element, 0)
            else:
                make = self.on_stack if buffer.home == "stack" else self.in_workspace
                self.memories[buffer] = make(buffer, lanes)
        return self.memories[buffer]
