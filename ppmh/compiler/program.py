"""A set of graphs over common inputs, compiled. Graphs of one structure share their code."""

import threading
from collections import OrderedDict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from ppmh.compiler.host import native_lanes
from ppmh.compiler.lower import Lowering, fresh
from ppmh.compiler.memory import ALIGNMENT, SLOW_FUNCTIONS, aligned_bytes, place
from ppmh.compiler.module import MachineCode
from ppmh.compiler.schedule import schedule
from ppmh.compiler.statements import Buffer, Tensor, Transfer
from ppmh.graph import BOOL, FLOAT, INT, Array, Node
from ppmh.graph.control import CALL, all_nodes
from ppmh.graph.digest import structure
from ppmh.graph.linalg import MATMUL, triangle

_PROGRAMS_KEPT = 32
_ROWS_WORTH_THREADS = 500
_compiled: OrderedDict[Hashable, tuple[MachineCode, int]] = OrderedDict()
_compiled_lock = threading.Lock()


@dataclass
class Entry:
    """One pass: new values for some inputs, and values to write out as a row of each record."""

    updates: Mapping[Node, Node] = field(default_factory=dict)
    records: Sequence[Node] = ()

    @property
    def outputs(self) -> list[Node]:
        return [*self.updates.values(), *self.records]


def lane_width(chains: int) -> int:
    """Return the number of chains that share one vector."""
    return min(native_lanes(), 1 << (chains - 1).bit_length())


def _fills_lanes(nodes: Sequence[Node]) -> bool:
    """Whether most work is in loops that rows of data can fill, so that few chains can split up."""
    slow = [node.size for node in nodes if node.op.name in SLOW_FUNCTIONS]
    products = sum(node.size * node.inputs[0].shape[-1] for node in nodes if node.op is MATMUL)
    rows_dominate = max(slow, default=0) >= _ROWS_WORTH_THREADS and 100 * sum(slow) > products
    return rows_dominate and not any(node.op is CALL for node in nodes)


class Program:
    """Machine code for some entries. `varying` inputs differ by chain; `shared` ones do not.

    The pointer table holds the scalar constants, the array constants, each call's arguments
    and result, and then the records of the entry being run.
    """

    def __init__(
        self, varying: Sequence[Node], shared: Sequence[Node], entries: Sequence[Entry], width: int
    ) -> None:
        self.entries = list(entries)
        outputs = [node for entry in entries for node in entry.outputs]
        nodes = list(dict.fromkeys([*varying, *shared, *all_nodes(outputs)]))
        iterates = any(entry.updates for entry in entries)
        self.width = width = (
            min(width, 2) if iterates and width <= 4 and _fills_lanes(nodes) else width
        )
        self.inputs = {node: fresh(node.shape, node.dtype, True, pinned=True) for node in varying}
        self.inputs |= {node: fresh(node.shape, node.dtype, False, pinned=True) for node in shared}
        self.state_size = ALIGNMENT  # for the status of a call, and the request to halt
        for tensor in self.inputs.values():
            tensor.buffer.address = self.state_size
            self.state_size += aligned_bytes(tensor.buffer, tensor.buffer.size, width)

        self.data: list[Array] = []
        self._constants = self._bind_constants([node for node in nodes if node.is_constant])
        self.calls = [node for node in nodes if node.op is CALL]
        self._call_slots: dict[Node, tuple[int, int]] = {}
        self.first_record = len(self.data)
        for number, node in enumerate(self.calls):
            self._call_slots[node] = (number, self.first_record)
            self.first_record += len(node.inputs) + 1

        key = self._structure(nodes, len(varying))
        with _compiled_lock:
            _compiled[key] = _compiled.pop(key) if key in _compiled else self._compile()
            self.code, self.workspace_size = _compiled[key]
            if len(_compiled) > _PROGRAMS_KEPT:
                _compiled.popitem(last=False)

    def _bind_constants(self, constants: list[Node]) -> dict[Node, Tensor]:
        """Pass data in by pointer, so that neither its size nor its values affect the code."""
        scalars = [node for node in constants if node.size == 1 and node.dtype == FLOAT]
        self.data.append(np.array([node.attr.item() for node in scalars], FLOAT))
        pool = Buffer(len(scalars), FLOAT, False, slot=0)
        tensors = {x: Tensor(pool, x.shape, (0,) * x.ndim, at) for at, x in enumerate(scalars)}
        for node in constants:
            if node.size == 1 and node not in tensors:
                buffer = Buffer(1, node.dtype, False, literal=int(node.attr.item()))
                tensors[node] = Tensor(buffer, node.shape, (0,) * node.ndim)
            elif node.size != 1:
                array = node.attr.astype(INT) if node.dtype == BOOL else node.attr
                signed = node.dtype == INT and bool((array < 0).any())
                buffer = Buffer(node.size, node.dtype, False, slot=len(self.data), signed=signed)
                tensors[node] = Tensor(buffer, node.shape, tuple(s // 8 for s in array.strides))
                self.data.append(array)
        return tensors

    def _structure(self, nodes: list[Node], varying: int) -> Hashable:
        """Describe all that the machine code depends on."""
        number = {node: index for index, node in enumerate(nodes)}

        bound = [(t.strides, t.buffer.literal, t.buffer.signed) for t in self._constants.values()]
        zeros = [triangle(x) for node in nodes if node.op is MATMUL for x in node.inputs]
        ends = [tuple(number[x] for x in xs) for e in self.entries for xs in (e.updates, e.outputs)]
        sizes, ops = (varying, len(self.inputs), self.width), frozenset(x.op for x in nodes)
        return structure(number), ops, sizes, *bound, *zeros, *ends  # a name may be defined anew

    def _compile(self) -> tuple[MachineCode, int]:
        size, plans = self.state_size, []
        for entry in self.entries:
            work = Lowering(self.inputs | self._constants, self._call_slots)
            values = work.lower(list(entry.updates.values()))
            for slot, record in enumerate(work.lower(entry.records), self.first_record):
                work.statements.append(Transfer([work.in_memory(record)], [], slot, by_row=True))
            # The inputs change last, so that a pass that a call abandons leaves them as they were.
            commit = Lowering({}, {})
            commit.overwrite([self.inputs[node] for node in entry.updates], values)
            if self.calls:
                stages = schedule(work.statements) + schedule(commit.statements)
            else:
                stages = schedule(work.statements + commit.statements)
            size = max(size, place(stages, self.width, self.state_size))
            plans.append(stages)
        return MachineCode(plans, self.width, size), size
