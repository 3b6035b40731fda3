"""Decides where each buffer lives, and which loops handle several rows per instruction."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ppmh.compiler.host import native_lanes
from ppmh.compiler.statements import (
    Assign,
    Buffer,
    Cycle,
    Item,
    Nest,
    Procedure,
    Stage,
    Statement,
    Sweep,
)

ALIGNMENT = 64
LARGEST_ON_STACK = 16
_MOST_ROWS = 16  # in one pass of a loop
# Overlapping multiplies a loop's code, and so the time to compile it.
_WORK_WORTH_OVERLAPPING, _MOST_OVERLAPPED = 4000, 150
_DIVISIONS_WORTH_PACKING = 200  # one takes as long for a full register as for half of it
SLOW_FUNCTIONS = {"exp", "expm1", "log", "log1p", "log1mexp", "softplus", "sigmoid", "tanh"}
SLOW_FUNCTIONS |= {"power", "constant_power", "gammaln", "psi", "sin", "cos"}


def procedures(stages: Sequence[Stage]) -> Iterator[Procedure]:
    for stage in stages:
        if isinstance(stage, Cycle):
            yield from procedures(stage.stages)
        elif isinstance(stage, Procedure):
            yield stage


def _with_paths(
    items: Sequence[Item], path: tuple[Nest, ...] = ()
) -> Iterator[tuple[Statement, tuple[Nest, ...]]]:
    for item in items:
        if isinstance(item, Nest):
            yield from _with_paths(item.items, (*path, item))
        elif isinstance(item, Sweep):
            yield from _with_paths(item.items)
        else:
            yield item, path


def aligned_bytes(buffer: Buffer, elements: int, width: int) -> int:
    return -(-8 * elements * (width if buffer.varying else 1) // ALIGNMENT) * ALIGNMENT


@dataclass
class _Usage:
    loops: tuple[Nest, ...]  # those that enclose every use, each pass with a block of its own
    procedures: set[Procedure] = field(default_factory=set)
    writers: list[tuple[Statement, Procedure]] = field(default_factory=list)


def _rows_at_once(nest: Nest, width: int) -> int:
    """Return the rows per pass: enough to fill a register, or several if the loop is long.

    Slow functions and long sums of products are chains of dependent steps, and several registers
    let those overlap. Other loops are bound by memory, and gain nothing.
    """
    statements, packed = nest.statements, native_lanes() // width
    if nest.extent < _MOST_ROWS or not _rows_are_independent(statements):
        return 1
    slow = sum(math.prod(s.extents[1:]) for s in statements if s.op in SLOW_FUNCTIONS)
    row_sums = [s for s in statements if s.combine and s.write_depth == 1]
    products = max((math.prod(s.extents[1:]) for s in row_sums), default=0)
    long = nest.extent * (products + 20 * slow) >= _WORK_WORTH_OVERLAPPING
    if not (long and (slow or products >= 16) and len(statements) <= _MOST_OVERLAPPED):
        divisions = sum(math.prod(s.extents) for s in statements if s.op in ("divide", "sqrt"))
        return packed if slow or divisions >= _DIVISIONS_WORTH_PACKING else 1
    rows = min((8 if products >= 48 + slow else 4) * packed, _MOST_ROWS)
    while rows > packed and nest.extent % rows > nest.extent / 16:  # left-over rows go one by one
        rows //= 2
    return rows


def _widen(items: Sequence[Item], width: int) -> None:
    for item in items:
        if isinstance(item, Nest):
            item.rows = _rows_at_once(item, width)
        elif isinstance(item, Sweep) and not item.unrolled:
            _widen(item.items, width)


def _rows_are_independent(statements: Sequence[Assign]) -> bool:
    written = {s.write.buffer for s in statements}
    defined: set[Buffer] = set()
    for statement in statements:
        for access in statement.accesses():
            stale = access is not statement.write and access.buffer in written - defined
            if stale or any(lookup.index.buffer.varying for lookup in access.lookups):
                return False
        defined.add(statement.write.buffer)
    return all(buffer.varying for buffer in written)


def place(stages: Sequence[Stage], width: int, start: int) -> int:
    """Give every buffer a home, from byte `start` of the workspace, and return the end."""
    usages: dict[Buffer, _Usage] = {}
    for procedure in procedures(stages):
        _widen(procedure.items, width)
        for statement, path in _with_paths(procedure.items):
            for buffer, depth, writes in statement.uses:
                usage = usages.setdefault(buffer, _Usage(path))
                pairs = zip(usage.loops, path[:depth], strict=False)
                usage.loops = tuple(nest for nest, other in pairs if nest is other)
                usage.procedures.add(procedure)
                if writes:
                    usage.writers.append((statement, procedure))

    scratch: dict[Procedure, list[tuple[Buffer, int]]] = defaultdict(list)
    for buffer, usage in usages.items():
        if buffer.address is not None or buffer.slot is not None or buffer.literal is not None:
            continue
        buffer.held = buffer.size
        private = len(usage.procedures) == 1 and not buffer.pinned
        writer, home = usage.writers[0] if len(usage.writers) == 1 else (None, None)
        folds = isinstance(writer, Assign) and writer.combine is not None
        if not private:
            buffer.address = start
            start += aligned_bytes(buffer, buffer.size, width)
            if home and folds and buffer.size <= LARGEST_ON_STACK and not buffer.pinned:
                home.spills.append(buffer)  # lets LLVM keep the running totals in registers
            continue
        buffer.depth = len(usage.loops)
        for nest in usage.loops:
            buffer.held //= nest.extent
        if buffer.held == 1 and writer and not folds:
            buffer.home = "register"
        elif buffer.held <= LARGEST_ON_STACK:
            buffer.home = "stack"
        else:
            lanes = width * (usage.loops[0].rows if usage.loops else 1)
            own = scratch[usage.procedures.pop()]
            own.append((buffer, aligned_bytes(buffer, buffer.held, lanes)))
    ends: Counter[Procedure] = Counter()
    for procedure, buffers in scratch.items():  # they run one at a time, so they share this space
        for buffer, size in buffers:
            buffer.address = start + ends[procedure]
            ends[procedure] += size
    return start + max(ends.values(), default=0)
