"""The form between a graph and machine code: statements over strided buffers."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ppmh.graph import Array, Op, Shape


@dataclass(eq=False)
class Buffer:
    """Elements that are vectors across chains if `varying`, and scalars otherwise."""

    size: int
    dtype: np.dtype
    varying: bool
    pinned: bool = False  # must live whole in the workspace
    slot: int | None = None  # constant data, found at this index of the pointer table
    signed: bool = False  # constant data that has negative integers
    counter: bool = False  # a scan's step number, which is in range as an index
    literal: int | None = None  # a constant written into the code
    # Set by `memory.place`:
    home: str = "workspace"  # or "register" or "stack"
    depth: int = 0  # it holds only the current pass of this many enclosing loops
    held: int = 0  # the number of elements that it holds at once
    address: int | None = None  # in bytes from the start of a group's workspace


def dense_strides(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@dataclass(frozen=True)
class Tensor:
    """A strided view of a buffer."""

    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: int = 0
    indices: tuple[tuple[Tensor, int, int], ...] = ()  # each with its axis's stride and length

    def viewed(self, arrange: Callable[[Array], Array]) -> Tensor:
        """Let NumPy work out a view's strides, on a stand-in of bytes that is never read."""
        stand_in = as_strided(np.empty(1, np.int8), self.shape, self.strides)
        view = arrange(stand_in)
        shift = view.__array_interface__["data"][0] - stand_in.__array_interface__["data"][0]
        return Tensor(self.buffer, view.shape, view.strides, self.offset + shift)

    def __getitem__(self, key: Any) -> Tensor:
        return self.viewed(lambda array: array[key])

    def looked_up(self, indices: Sequence[Tensor]) -> Tensor:
        """Return the elements at these indices of the leading axes, to be read or written."""
        leading, count = np.broadcast_shapes(*(index.shape for index in indices)), len(indices)
        padded = (index[(..., *[None] * (len(self.shape) - count))] for index in indices)
        shape, strides = leading + self.shape[count:], (0,) * len(leading) + self.strides[count:]
        return Tensor(
            self.buffer,
            shape,
            strides,
            self.offset,
            (*zip(padded, self.strides, self.shape, strict=False),),
        )

    def access(self, ndim: int) -> Access:
        """Return its element for each pass of that many loops."""
        lookups = tuple(Lookup(index.access(ndim), *axis) for index, *axis in self.indices)
        return Access(self.buffer, self.offset, self.spread(ndim), lookups)

    def spread(self, ndim: int) -> Shape:
        """Return the strides with which it broadcasts into `ndim` axes."""
        own = (stride * (n != 1) for stride, n in zip(self.strides, self.shape, strict=True))
        return (0,) * (ndim - len(self.shape)) + tuple(own)

    @property
    def is_dense(self) -> bool:
        wanted = zip(self.shape, self.strides, dense_strides(self.shape), strict=True)
        return all(n == 1 or stride == dense for n, stride, dense in wanted)


@dataclass(frozen=True)
class Lookup:
    """An index that is itself read from memory, along an axis of this stride and length."""

    index: Access
    stride: int
    length: int


@dataclass(frozen=True)
class Access:
    """The element at `offset + strides · loop indices + lookups`."""

    buffer: Buffer
    offset: int
    strides: Shape
    lookups: tuple[Lookup, ...] = ()

    def along(self, axes: list[int]) -> Access:
        """Return the same access for a nest that has only these loops, in this order."""
        lookups = tuple(Lookup(k.index.along(axes), k.stride, k.length) for k in self.lookups)
        return Access(self.buffer, self.offset, tuple(self.strides[a] for a in axes), lookups)

    def aligned_depth(self, extents: Shape) -> int:
        """Count the leading loops whose i-th pass stays inside the buffer's i-th block."""
        if self.lookups or min(self.strides, default=0) < 0:
            return 0
        reach = self.offset + sum((n - 1) * s for n, s in zip(extents, self.strides, strict=True))
        block = self.buffer.size
        for depth, (extent, stride) in enumerate(zip(extents, self.strides, strict=True)):
            reach -= (extent - 1) * stride
            if extent * stride != block or reach >= stride:
                return depth
            block = stride
        return len(extents)


Use = tuple[Buffer, int, bool]  # a buffer, the access's aligned depth, and whether it is written


@dataclass(eq=False)
class Assign:
    """`write = op(*reads)` for every index of a loop nest; `op` None copies.

    With `combine`, the buffer starts as `neutral` and results are folded into it.
    """

    extents: Shape
    op: str | None
    reads: list[Access]
    write: Access
    combine: str | None = None
    neutral: float = 0.0

    def accesses(self) -> Iterator[Access]:
        for access in (*self.reads, self.write):
            yield from (lookup.index for lookup in access.lookups)
            yield access

    @cached_property
    def uses(self) -> list[Use]:
        return [(a.buffer, a.aligned_depth(self.extents), a is self.write) for a in self.accesses()]

    @property
    def write_depth(self) -> int:
        return self.uses[-1][1]


@dataclass(eq=False)
class Opaque:
    """A statement that is never fused with others."""

    reads: list[Tensor]
    writes: list[Tensor]
    extents = ()

    @cached_property
    def uses(self) -> list[Use]:
        reads = [(tensor.buffer, 0, False) for tensor in self.reads]
        return reads + [(tensor.buffer, 0, True) for tensor in self.writes]


@dataclass(eq=False)
class Routine(Opaque):
    """An operation whose elements depend on one another, such as a Cholesky factor."""

    op: Op
    axes: int  # the number of last axes that it works on
    attr: object


@dataclass(eq=False)
class Transfer(Opaque):
    """A copy to or from a NumPy array laid out (chain, row, element). Null arrays are skipped."""

    slot: int
    by_row: bool


@dataclass(eq=False)
class Call(Opaque):
    """A call into Python, which sees the arguments and sets the result through transfers."""

    number: int
    sends: list[Transfer]
    receive: Transfer


@dataclass(eq=False)
class Repeat(Opaque):
    """Runs `body` as many times as `reads[0]` says, or until no chain is `going`."""

    body: list[Statement]
    going: Tensor | None


@dataclass(eq=False)
class Scan(Opaque):
    """Runs `before`, then `body` and `advance` `count` times, and then `after`."""

    count: int
    before: list[Statement]
    body: list[Statement]
    advance: list[Statement]
    after: list[Statement]


@dataclass(eq=False)
class AddressTable:
    """Scalar statements that differ only in their addresses, and run in this order."""

    rows: list[Any]  # all `Assign`, or all `Transfer`
    extents = ()

    @property
    def uses(self) -> list[Use]:
        return [use for row in self.rows for use in row.uses]


Statement = Assign | Opaque | AddressTable


@dataclass(eq=False)
class Nest:
    """One loop that several statements share."""

    extent: int
    items: list[Nest | Statement]
    statements: list[Assign]  # all of them, at any depth
    rows: int = 1  # passes that one vector instruction serves


@dataclass(eq=False)
class Sweep:
    """A scan's steps as one loop inside a procedure, where a small state stays in registers."""

    count: int
    items: list[Item]
    unrolled: bool  # whether a step is small enough to have no loops of its own


Item = Nest | Sweep | Statement


@dataclass(eq=False)
class Procedure:
    """Statements that compile to one function, which serves one group of chains."""

    items: list[Item] = field(default_factory=list)
    spills: list[Buffer] = field(default_factory=list)  # built on the stack, then copied out


@dataclass(eq=False)
class Cycle:
    """A `Repeat` whose body has been scheduled."""

    count: Tensor
    stages: list[Stage]
    going: Tensor | None


Stage = Procedure | Cycle | int  # an int is the number of a call into Python
