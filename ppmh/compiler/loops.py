"""Emits fused loop nests.

A vector holds one element for every chain of a group. In a widened loop it holds that for
several consecutive rows of the data, so that no lane idles when the chains are few.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from ppmh.compiler import instructions
from ppmh.compiler.frame import Frame, Memory, element_type
from ppmh.compiler.statements import Access, Assign, Buffer, Lookup, Nest
from ppmh.compiler.values import LONG, Value, constant, counting

_LARGEST_WIDE_TOTAL = 128


def _repeat(frame: Frame, count: int, unroll: bool, body: Callable[[Any], None]) -> None:
    if unroll:
        for index in range(count):
            body(index)
    else:
        with counting(frame.builder, 0, count) as counter:
            body(counter)


def for_each(frame: Frame, count: int, body: Callable[[Any], None]) -> None:
    """Emit a one-line loop; constant indices let LLVM keep small buffers in registers."""
    _repeat(frame, count, count <= 16, body)


def _scaled(index: Any, stride: int) -> Any:
    return index if stride == 1 else index * stride


def _plus(a: Any, b: Any) -> Any:
    return b if isinstance(a, int) and not a else a if isinstance(b, int) and not b else a + b


def _follows_row(access: Access) -> bool:
    return bool(access.strides[0]) or any(_follows_row(k.index) for k in access.lookups)


class LoopEmitter:
    def __init__(self, frame: Frame) -> None:
        self.frame = frame
        self.indices: list[Any] = []
        self.registers: dict[Buffer, Value] = {}
        self.rows = 1
        self.fresh_rows: Value | None = None  # lanes whose rows no earlier pass has counted
        self.wide_totals: dict[Buffer, Memory] = {}

    def emit(self, item: Nest | Assign) -> None:
        depth = len(self.indices)
        for statement in item.statements if isinstance(item, Nest) else [item]:
            if statement.combine and statement.write_depth == depth:
                self._clear(statement)
        if isinstance(item, Assign):
            self._assign(item)
        elif item.rows > 1:
            self._widened(item)
        else:
            # Inner loops that are unrolled keep their temporaries in registers.
            flat = all(len(s.extents) == depth + 1 for s in item.statements)
            budget = 64 if depth else 12
            unroll = flat and item.extent <= 8 and item.extent * len(item.statements) <= budget
            with self._inlining(depth > 0 or item.extent >= 8):
                _repeat(self.frame, item.extent, unroll, lambda index: self._body(item, index))

    @contextmanager
    def _inlining(self, wanted: bool) -> Iterator[None]:
        builder = self.frame.builder
        before, builder.inlines = builder.inlines, wanted
        yield
        builder.inlines = before

    def _body(self, nest: Nest, index: Any) -> None:
        self.indices.append(index)
        for item in nest.items:
            assert isinstance(item, Nest | Assign)
            self.emit(item)
        self.indices.pop()

    def _widened(self, nest: Nest) -> None:
        frame, rows = self.frame, nest.rows
        lanes = frame.width * rows
        totals = [
            s
            for s in nest.statements
            if s.combine
            and not _follows_row(s.write)
            and s.write.buffer.size <= _LARGEST_WIDE_TOTAL
        ]
        for total in totals:
            wide = self.wide_totals[total.write.buffer] = frame.on_stack(total.write.buffer, lanes)
            self._fill(wide, 0, total.write.buffer.size, total.neutral)
        self.rows = rows
        with counting(frame.builder, 0, -(-nest.extent // rows)) as counter, self._inlining(True):
            wanted = first = counter * rows
            if nest.extent % rows:  # the last pass steps back, to stay inside the data
                first = (wanted > nest.extent - rows).choose(nest.extent - rows, wanted)
                offsets = ir.VectorType(LONG, lanes)([lane // frame.width for lane in range(lanes)])
                self.fresh_rows = (wanted - first).tiled(lanes) <= first.new(offsets)
            self._body(nest, first)
        self.rows, self.fresh_rows = 1, None
        for total in totals:
            self._gather_total(total, rows)

    def _gather_total(self, total: Assign, rows: int) -> None:
        wide, narrow = (
            self.wide_totals.pop(total.write.buffer),
            self.frame.memory(total.write.buffer),
        )

        def gather(index: Any) -> None:
            result, *others = self._split(wide.load(index), rows)
            for other in others:
                result = instructions.apply(str(total.combine), result, other)
            narrow.store(index, result)

        for_each(self.frame, total.write.buffer.size, gather)

    def _split(self, value: Value, rows: int) -> list[Value]:
        width = self.frame.width
        return [value.pick(range(row * width, (row + 1) * width)) for row in range(rows)]

    def _fill(self, memory: Memory, start: Any, count: int, number: float) -> None:
        value = memory.constant(number)
        for_each(self.frame, count, lambda index: memory.store(_plus(start, index), value))

    def _clear(self, statement: Assign) -> None:
        """Start the block that the statement folds into during the coming loop."""
        write, depth = statement.write, len(self.indices)
        block = write.strides[depth - 1] if depth else write.buffer.size
        start = self._position(Access(write.buffer, 0, write.strides), 0)
        count = block if write.buffer.depth else block * self.rows
        self._fill(self.frame.memory(write.buffer, self.rows), start, count, statement.neutral)

    def _position(self, access: Access, row: int) -> Any:
        """Return the element's index: an int, a scalar, or a vector if chains differ in it."""
        depth = access.buffer.depth
        position: Any = access.offset + (row * access.strides[0] if row and not depth else 0)
        for index, stride in zip(self.indices[depth:], access.strides[depth:], strict=False):
            if stride:
                position = _plus(position, _scaled(index, stride))
        for lookup in access.lookups:
            part = _scaled(self._looked_up(lookup, row), lookup.stride)
            if isinstance(position, Value):
                lanes = max(part.lanes, position.lanes)
                position, part = position.tiled(lanes), part.tiled(lanes)
            position = _plus(position, part)
        return position

    def _looked_up(self, lookup: Lookup, row: int) -> Value:
        index, buffer = self._load_row(lookup.index, row), lookup.index.buffer
        if buffer.slot is not None and not buffer.signed:
            return index  # constant indices were checked when the graph was built
        index = (index < 0).choose(index + lookup.length, index)
        index = (index < 0).choose(0, index)
        return (index < lookup.length).choose(index, lookup.length - 1)

    def _load_row(self, access: Access, row: int) -> Value:
        buffer = access.buffer
        if buffer.literal is not None:
            return constant(self.frame.builder, element_type(buffer.dtype), 0, buffer.literal)
        if buffer.home == "register":
            return self.registers[buffer]
        memory, position = self.frame.memory(buffer, self.rows), self._position(access, row)
        if isinstance(position, int) or not position.lanes:
            return memory.load(position)
        result = constant(memory.builder, memory.element, position.lanes, 0)
        for lane in range(position.lanes):
            scalar = memory.scalars().load(self._lane_position(memory, position, lane))
            result = result.with_lane(lane, scalar)
        return result

    @staticmethod
    def _lane_position(memory: Memory, position: Value, lane: int) -> Value:
        return position.lane(lane) * memory.lanes + lane if memory.lanes else position.lane(lane)

    def _load(self, access: Access, lanes: int) -> Value:
        buffer, width = access.buffer, self.frame.width
        if self.rows == 1 or buffer.depth or buffer.literal is not None or not _follows_row(access):
            return self._load_row(access, 0).tiled(lanes)
        if access.strides[0] == 1 and not access.lookups:
            memory = self.frame.memory(buffer)
            value = memory.load(self._position(access, 0), lanes if buffer.varying else self.rows)
        elif buffer.varying:
            parts = [self._load_row(access, row) for row in range(self.rows)]
            while len(parts) > 1:
                pairs = zip(parts[::2], parts[1::2], strict=True)
                parts = [left.pick(range(2 * left.lanes), right) for left, right in pairs]
            value = parts[0]
        else:
            value = self._load_row(access, 0).tiled(self.rows)
            for row in range(1, self.rows):
                value = value.with_lane(row, self._load_row(access, row))
        return value if buffer.varying else value.pick([lane // width for lane in range(lanes)])

    def _assign(self, statement: Assign) -> None:
        write, buffer = statement.write, statement.write.buffer
        lanes = self.frame.width * self.rows if buffer.varying else 0
        arguments = [self._load(read, lanes) for read in statement.reads]
        if statement.op == "cast":
            value = instructions.cast(arguments[0], element_type(buffer.dtype))
        else:
            value = instructions.apply(statement.op, *arguments) if statement.op else arguments[0]
        if buffer.home == "register":
            self.registers[buffer] = value
            return
        if self.fresh_rows is not None and statement.combine and not statement.write_depth:
            neutral = Memory(value.builder, None, value.element, lanes).constant(statement.neutral)
            value = self.fresh_rows.choose(value, neutral)
        memory = self.wide_totals.get(buffer) or self.frame.memory(buffer, self.rows)
        parts = [value] if memory.lanes == lanes else self._split(value, self.rows)
        for row, part in enumerate(parts):
            position = self._position(write, row)
            if isinstance(position, int) or not position.lanes:
                self._store(statement, memory, position, part)
                continue
            for lane in range(position.lanes):
                at = self._lane_position(memory, position, lane)
                self._store(statement, memory.scalars(), at, part.lane(lane))

    @staticmethod
    def _store(statement: Assign, memory: Memory, position: Any, value: Value) -> None:
        if statement.combine:
            value = instructions.apply(statement.combine, memory.load(position), value)
        memory.store(position, value)
