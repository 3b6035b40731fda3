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
from ppmh.graph.node import INPUT

Values = dict[Node, Array]  # each with a leading axis of rows

_MOST_NUMPY_WORK = 1e7  # additions that NumPy does in about the time of a compilation
_CHUNK_ELEMENTS = 1 << 19  # keeps temporary arrays near the processor
_CALLS_PER_CHUNK = 64  # lets a slow black box show progress


def _cost(node: Node) -> int:
    """Return roughly how many additions NumPy's work on one row is worth."""
    size = max(x.size for x in (node, *node.inputs) if not x.is_constant)
    return size * (6 if node.op.price > 4 else min(node.op.price, 1))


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
        self._rules = {x: x.op.on_rows(x) for x in steps} if work <= _MOST_NUMPY_WORK else None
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
