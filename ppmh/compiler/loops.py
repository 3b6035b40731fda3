"""Emits fused loop nests.

A vector holds one element for every chain of a group. In a widened loop it holds that for
several consecutive rows of the data, so that no lane idles when the chains are few. It may then
span a few registers, whose instructions overlap because none waits for another.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ppmh.compiler import instructions
from ppmh.compiler.frame import Frame, Memory, element_type
from ppmh.compiler.host import native_lanes
from ppmh.compiler.statements import Access, Assign, Buffer, Item, Lookup, Nest, Sweep
from ppmh.compiler.values import Value, constant, counting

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


def _split(value: Value, lanes: int) -> list[Value]:
    if value.lanes == lanes:
        return [value]
    return [value.pick(range(start, start + lanes)) for start in range(0, value.lanes, lanes)]


def _joined(parts: list[Value]) -> Value:
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [left.pick(range(2 * left.lanes), right) for left, right in pairs]
    return parts[0]


class LoopEmitter:
    def __init__(self, frame: Frame) -> None:
        self.frame = frame
        self.indices: list[Any] = []
        self.registers: dict[Buffer, Value] = {}
        self.rows = 1
        self.unrolled = False  # whether every loop is, as in a scan's small step
        self.rows_per_register = max(1, native_lanes() // frame.width)
        self.wide_totals: dict[Buffer, Memory] = {}

    def emit(self, item: Nest | Assign) -> None:
        depth = len(self.indices)
        for statement in item.statements if isinstance(item, Nest) else [item]:
            if statement.combine and statement.write_depth == depth:
                self._clear(statement)
        if isinstance(item, Assign):
            self._assign(item)
        elif self.unrolled:
            _repeat(self.frame, item.extent, True, lambda index: self._body(item, index))
        elif item.rows > 1:
            self._widened(item)
        else:
            # Inner loops that are unrolled keep their temporaries in registers.
            flat = all(len(s.extents) == depth + 1 for s in item.statements)
            budget = 64 if depth else 12
            unroll = flat and item.extent <= 8 and item.extent * len(item.statements) <= budget
            with self._inlining(depth > 0 or item.extent >= 8 or self.frame.builder.inlines):
                _repeat(self.frame, item.extent, unroll, lambda index: self._body(item, index))

    def sweep(self, sweep: Sweep, emit: Callable[[Item], None]) -> None:
        """Emit a scan's loop, with a function that emits any of its items."""

        def step(_: Any) -> None:
            for item in sweep.items:
                emit(item)

        before, self.unrolled = self.unrolled, sweep.unrolled
        with self._inlining(True):
            _repeat(self.frame, sweep.count, sweep.count == 1, step)
        self.unrolled = before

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
        frame, rows, packed = self.frame, nest.rows, self.rows_per_register
        totals = [
            s
            for s in nest.statements
            if s.combine
            and packed > 1
            and not _follows_row(s.write)
            and s.write.buffer.size <= _LARGEST_WIDE_TOTAL
        ]
        for total in totals:
            buffer = total.write.buffer
            wide = self.wide_totals[buffer] = frame.on_stack(buffer, frame.width * packed)
            self._fill(wide, 0, buffer.size, total.neutral)
        passes, self.rows = nest.extent // rows, rows
        with counting(frame.builder, 0, passes) as counter, self._inlining(True):
            self._body(nest, counter * rows)
        self.rows = 1
        for total in totals:
            self._gather_total(total)
        if nest.extent % rows:
            for statement in nest.statements:  # what is local to the loop is now narrower
                if statement.write.buffer.depth:
                    frame.memories.pop(statement.write.buffer, None)
            with counting(frame.builder, passes * rows, nest.extent) as row, self._inlining(False):
                self._body(nest, row)

    def _gather_total(self, total: Assign) -> None:
        buffer = total.write.buffer
        wide, narrow = self.wide_totals.pop(buffer), self.frame.memory(buffer)

        def gather(index: Any) -> None:
            result, *others = _split(wide.load(index), narrow.lanes)
            for other in others:
                result = instructions.apply(str(total.combine), result, other)
            narrow.store(index, result)

        for_each(self.frame, buffer.size, gather)

    def _fill(self, memory: Memory, start: Any, count: int, number: float) -> None:
        value = memory.constant(number)
        for_each(self.frame, count, lambda index: memory.store(_plus(start, index), value))

    def _clear(self, statement: Assign) -> None:
        """Start the block that the statement folds into during the coming loop."""
        write, depth = statement.write, len(self.indices)
        block = write.strides[depth - 1] if depth else write.buffer.size
        memory = self.frame.memory(write.buffer, self.rows)
        # LLVM drops an addition of -0, but not of 0, and each would delay a scan's next step.
        is_sum = self.unrolled and statement.combine == "add" and not write.lookups
        for row in range(1 if write.buffer.depth else self.rows):
            start = self._position(Access(write.buffer, 0, write.strides), row)
            self._fill(memory, start, block, -0.0 if is_sum else statement.neutral)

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
        if buffer.counter or (buffer.slot is not None and not buffer.signed):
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
        buffer = access.buffer
        if self.rows == 1 or buffer.depth or buffer.literal is not None or not _follows_row(access):
            return self._load_row(access, 0).tiled(lanes)
        if not buffer.varying:
            firsts = range(0, self.rows, self.rows_per_register)
            return _joined([self._load_shared(access, first) for first in firsts])
        if access.strides[0] == 1 and not access.lookups:
            return self.frame.memory(buffer).load(self._position(access, 0), lanes)
        return _joined([self._load_row(access, row) for row in range(self.rows)])

    def _load_shared(self, access: Access, first: int) -> Value:
        """Fill one register with rows of what all chains share, each repeated for every chain."""
        rows, width = self.rows_per_register, self.frame.width
        if rows > 1 and access.strides[0] == 1 and not access.lookups:
            value = self.frame.memory(access.buffer).load(self._position(access, first), rows)
        else:
            value = self._load_row(access, first).tiled(rows)
            for row in range(1, rows):
                value = value.with_lane(row, self._load_row(access, first + row))
        return value.pick([lane // width for lane in range(rows * width)])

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
        memory = self.wide_totals.get(buffer) or self.frame.memory(buffer, self.rows)
        for row, part in enumerate(_split(value, memory.lanes)):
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
