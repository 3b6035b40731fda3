"""Expressions over many rows: by NumPy while that is quicker than compiling, then compiled."""

import os
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np

from ppmh._progress import Progress
from ppmh.compiler import Function
from ppmh.graph import Array, Node, placeholder, substitute, toposort
from ppmh.graph.control import CALL
from ppmh.graph.elementwise import Elementwise
from ppmh.graph.indexing import CONCATENATE
from ppmh.graph.linalg import CHOLESKY, MATMUL
from ppmh.graph.node import INPUT
from ppmh.graph.reductions import CUMSUM, Reduction
from ppmh.graph.rewrites.rows import as_product, origins
from ppmh.graph.views import BROADCAST, RESHAPE, SLICE, TRANSPOSE, slice_key

Values = dict[Node, Array]  # each with a leading axis of rows
Rule = Callable[..., Array]

_MOST_NUMPY_WORK = 1e7  # additions that NumPy does in about the time of a compilation
_CHUNK_ELEMENTS = 1 << 19  # keeps temporary arrays near the processor
_CALLS_PER_CHUNK = 64  # lets a slow black box show progress


def _rule(node: Node) -> Rule | None:
    """Return the NumPy function of a node's inputs, all with a leading axis, if there is one."""
    op, shape = node.op, node.shape

    def aligned(value: Array) -> Array:
        return value[(slice(None), *[None] * (node.ndim + 1 - value.ndim))]

    if op is MATMUL and (product := as_product(node)) is not None:
        which = int(node.inputs[0].is_constant)
        return lambda *x: (x[which].reshape(len(x[which]), -1) @ product[0].T).reshape(
            len(x[which]), *shape
        )
    if isinstance(op, Elementwise) or op in (MATMUL, CUMSUM, CHOLESKY):
        return lambda *values: op.compute(node, *map(aligned, values))
    if isinstance(op, Reduction):
        return lambda x: op.combine.function.reduce(x, tuple(axis + 1 for axis in node.attr))
    if op is SLICE:
        return lambda x: x[(slice(None), *slice_key(node.attr))]
    if op is RESHAPE:
        return lambda x: x.reshape(len(x), *shape)
    if op is TRANSPOSE:
        return lambda x: x.transpose(0, *(axis + 1 for axis in node.attr))
    if op is BROADCAST:
        return lambda x: np.broadcast_to(aligned(x), (len(x), *shape))
    if op is CONCATENATE:
        return lambda *parts: np.concatenate(
            [np.broadcast_to(x, (max(map(len, parts)), *x.shape[1:])) for x in parts], node.attr + 1
        )
    if node.inputs and node.size and (places := origins(node)) is not None:
        return lambda x, *_: np.take(x.reshape(len(x), -1), places.reshape(shape), axis=1)
    return None


def _cost(node: Node) -> int:
    """Return roughly how many additions NumPy's work on one row is worth."""
    if node.op in (SLICE, RESHAPE, TRANSPOSE, BROADCAST):
        return 0
    size = max(x.size for x in (node, *node.inputs) if not x.is_constant)
    is_special = isinstance(node.op, Elementwise) and node.op.rule == "real"
    return size * (6 if is_special and node.op.name != "divide" else 1)


class Evaluator:
    """Adds some nodes' values to those of the `known` nodes."""

    def __init__(self, nodes: Iterable[Node], known: Collection[Node], rows: int) -> None:
        self.outputs = [x for x in dict.fromkeys(nodes) if x not in known and not x.is_constant]
        order = toposort(self.outputs, known)
        self.inputs = [node for node in order if node in known]
        steps = [node for node in order if node not in known and not node.is_constant]
        for node in steps:
            if node.op is INPUT:
                raise ValueError(f"{node!r} is not a variable of this model, and has no value.")
        self.widest = max((node.size for node in (*steps, *self.inputs)), default=1)
        self.calls_python = any(node.op is CALL for node in steps)
        work = rows * sum(map(_cost, steps))
        self._rules = {x: _rule(x) for x in steps} if work <= _MOST_NUMPY_WORK else None
        if self._rules is None or None in self._rules.values():
            stand_ins = {x: placeholder("known", x.shape, x.dtype) for x in self.inputs}
            outputs = substitute(self.outputs, stand_ins)
            self._rules, self._function = None, Function(list(stand_ins.values()), outputs)

    def __call__(self, values: Values, rows: int) -> None:
        if self._rules is None:
            results = self._function(*(values[node] for node in self.inputs), count=rows)
            values.update(zip(self.outputs, results, strict=True))
            return
        own = {x: values[x] for x in self.inputs}
        with np.errstate(all="ignore"):
            for node, rule in self._rules.items():
                arguments = (x.attr[None] if x.is_constant else own[x] for x in node.inputs)
                own[node] = np.asarray(rule(*arguments), node.dtype)  # type: ignore[misc]
        values.update({node: own[node] for node in self.outputs})


def in_chunks(
    work: Callable[[int, slice], Values],
    outputs: Sequence[Node],
    rows: int,
    widest: int,
    calls_python: bool,
    progressbar: bool,
) -> list[Array]:
    """Collect the outputs from `work(chunk number, rows)`. Chunks do not depend on the machine."""
    results = [np.empty((rows, *node.shape), node.dtype) for node in outputs]
    step = 8 * max(1, _CHUNK_ELEMENTS // (8 * max(widest, 1)))
    step = min(step, _CALLS_PER_CHUNK) if calls_python else step
    chunks = [slice(start, min(start + step, rows)) for start in range(0, rows, step)]

    def fill(number: int, chunk: slice) -> int:
        values = work(number, chunk)
        for node, result in zip(outputs, results, strict=True):
            result[chunk] = node.attr if node.is_constant else values[node]
        return chunk.stop

    pool = ThreadPoolExecutor(os.cpu_count())
    spread = map if calls_python or len(chunks) < 2 else pool.map
    try:
        with closing(Progress(progressbar)) as bar:
            for done in spread(fill, range(len(chunks)), chunks):
                bar.show("Computing", done, rows)
    finally:
        pool.shutdown(cancel_futures=True)
    return results
