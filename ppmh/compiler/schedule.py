"""Orders statements, fuses them into shared loops, and cuts them into procedures."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import cast

from ppmh.compiler.memory import LARGEST_ON_STACK, SLOW_FUNCTIONS
from ppmh.compiler.statements import (
    Assign,
    Buffer,
    Call,
    Cycle,
    Item,
    Nest,
    Procedure,
    Repeat,
    Scan,
    Stage,
    Statement,
    Sweep,
    Tensor,
)
from ppmh.compiler.tables import tabulated
from ppmh.graph import INT

# LLVM's time grows faster than a function's length, so long programs become many functions.
LONGEST_PROCEDURE = 300
_LONGEST_STEP = 600  # a scan's step gains more from being one function
# Instructions in a step whose loops are all unrolled, and those that one slow function counts as.
_LONGEST_UNROLLED, _SLOW_LENGTH = 1200, 30

Followers = dict[Statement, dict[Statement, int]]


def _followers(statements: Sequence[Statement]) -> Followers:
    """Map each statement to those that must follow it, with how many loops the two may share."""
    followers: Followers = {statement: {} for statement in statements}
    writer: dict[Buffer, tuple[Statement, int]] = {}
    readers: dict[Buffer, list[tuple[Statement, int]]] = defaultdict(list)
    for statement in statements:
        for buffer, depth, writes in statement.uses:
            earlier = [writer[buffer]] if buffer in writer else []
            if writes:
                earlier += readers.pop(buffer, [])
                writer[buffer] = (statement, depth)
            else:
                readers[buffer].append((statement, depth))
            for other, other_depth in earlier:
                if other is not statement:
                    shared = min(depth, other_depth)
                    followers[other][statement] = min(
                        shared, followers[other].get(statement, shared)
                    )
    return followers


def _fuse(
    statements: Sequence[Statement], followers: Followers, depth: int
) -> list[Nest | Statement]:
    """Schedule the statements of one loop body.

    Short loops go first, so that a long one starts when most of its work can join it.
    """
    position = {statement: index for index, statement in enumerate(statements)}
    waiting = Counter(follower for statement in statements for follower in followers[statement])

    def rank(statement: Statement) -> tuple[int, int]:
        looped = len(statement.extents) > depth
        return statement.extents[depth] if looped else 0, position[statement]

    ready = sorted(rank(statement) for statement in statements if not waiting[statement])
    items: list[Nest | Statement] = []
    while ready:
        extent = ready[0][0]
        members: list[Statement] = []
        blocked: set[Statement] = set()
        later = []
        while ready and ready[0][0] == extent and (len(members) < LONGEST_PROCEDURE or not extent):
            members.append(statements[heapq.heappop(ready)[1]])
            for follower, shared in followers[members[-1]].items():
                if follower not in position:
                    continue
                if extent and shared <= depth:
                    blocked.add(follower)
                waiting[follower] -= 1
                if not waiting[follower]:
                    if follower in blocked or rank(follower)[0] != extent:
                        later.append(rank(follower))
                    else:
                        heapq.heappush(ready, rank(follower))
        for entry in later:
            heapq.heappush(ready, entry)
        if extent:
            body = _fuse(members, followers, depth + 1)
            items.append(Nest(extent, body, cast(list[Assign], members)))
        else:
            items.extend(members if depth else tabulated(members, followers))
    return items


def _length(item: Item) -> int:
    if isinstance(item, Sweep):
        return sum(map(_length, item.items))
    return len(item.statements) if isinstance(item, Nest) else 1


def _ordered(statements: Sequence[Statement]) -> list[Nest | Statement]:
    return _fuse(statements, _followers(statements), 0)


def _inline(scan: Scan) -> list[Item] | None:
    """Return a scan as part of one procedure, unless its step is too long or needs stages."""
    statements = [*scan.body, *scan.advance]
    if len(statements) > _LONGEST_STEP or any(isinstance(x, Call | Repeat) for x in statements):
        return None
    items: list[Item] = []
    for item in _ordered(statements):
        if (inner := _inline(item) if isinstance(item, Scan) else [item]) is None:
            return None
        items += inner
    sizes = [math.prod(x.extents) for x in statements]
    slow = sum(
        n for n, x in zip(sizes, statements, strict=True) if getattr(x, "op", 0) in SLOW_FUNCTIONS
    )
    is_narrow = all(n <= LARGEST_ON_STACK for x in statements for n in x.extents)
    unrolled = is_narrow and sum(sizes) + _SLOW_LENGTH * slow <= _LONGEST_UNROLLED
    # A loop over the state, even outside the steps, would keep it out of registers.
    before, after = (Sweep(1, [*_ordered(x)], unrolled) for x in (scan.before, scan.after))
    return [before, Sweep(scan.count, items, unrolled), after]


def schedule(statements: Sequence[Statement]) -> list[Stage]:
    """Return procedures, loops over them, and calls into Python, in the order that they run."""
    stages: list[Stage] = []
    length = 0

    def add(*items: Item) -> None:
        nonlocal length
        size = sum(map(_length, items))
        if not stages or not isinstance(stages[-1], Procedure) or length + size > LONGEST_PROCEDURE:
            stages.append(Procedure())
            length = 0
        cast(Procedure, stages[-1]).items.extend(items)
        length += size

    for item in _ordered(statements):
        if isinstance(item, Scan) and (inline := _inline(item)):
            add(*inline)
        elif isinstance(item, Scan):
            count = Tensor(Buffer(1, INT, False, pinned=True), (), ())
            add(Assign((), None, [item.reads[0].access(0)], count.access(0)))
            add(*_ordered(item.before))
            stages.append(Cycle(count, schedule([*item.body, *item.advance]), None))
            add(*_ordered(item.after))
        elif isinstance(item, Repeat):
            stages.append(Cycle(item.reads[0], schedule(item.body), item.going))
        elif isinstance(item, Call):
            for send in item.sends:
                add(send)
            stages.append(item.number)
            add(item.receive)
        else:
            add(item)
    return stages
