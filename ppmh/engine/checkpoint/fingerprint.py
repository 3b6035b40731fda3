"""Tells whether a checkpoint belongs to this model, data and sampler."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ppmh.black_boxes.box import BoxCall
from ppmh.compiler import Machine
from ppmh.graph import FLOAT, Array, Node
from ppmh.graph.control import CALL, LOOP, all_nodes

_ROUNDING = 1e-11  # constants that were computed differ by less between processors
_ROWS_TO_REPEAT = 2
_REPEATS = 3


class Fingerprint:
    """An exact digest of structure and integers, and sums of reals that allow for rounding."""

    def __init__(self) -> None:
        self._hash = hashlib.sha256()
        self._sums: list[tuple[float, float]] = []

    @property
    def digest(self) -> str:
        return self._hash.hexdigest()

    @property
    def sums(self) -> Array:
        return np.array(self._sums, FLOAT).reshape(-1, 2)

    def matches(self, digest: str, sums: Array) -> bool:
        own = self.sums
        return digest == self.digest and bool((np.abs(own - sums) <= _ROUNDING * own[:, 1:]).all())

    def add_text(self, *parts: Any) -> None:
        self._hash.update(repr(parts).encode())

    def add_exactly(self, value: Any) -> None:
        array = np.asarray(value, order="C")
        self.add_text(array.shape, array.dtype.str)
        self._hash.update(array.reshape(-1).data)

    def add_roughly(self, value: Any) -> None:
        array = np.asarray(value)
        if array.dtype != FLOAT:
            return self.add_exactly(array)
        finite = np.isfinite(array)
        self.add_text(array.shape)
        if not finite.all():
            self.add_exactly(np.nan_to_num(np.where(finite, 0.0, array)))
        # Unequal weights notice a change of order, and scaling keeps the sums finite.
        scaled = np.where(finite, array, 0.0).ravel() / (2 * max(array.size, 1))
        weights = np.arange(1, array.size + 1) * 0.6180339887498949 % 1 + 0.5
        return self._sums.append((float(scaled @ weights), float(np.abs(scaled).sum())))

    def add_graph(self, outputs: Sequence[Node], inputs: Iterable[Node] = ()) -> None:
        nodes = dict.fromkeys([*inputs, *all_nodes(outputs)])
        number = {node: index for index, node in enumerate(nodes)}
        for node in nodes:
            detail = None
            if node.is_constant:
                self.add_roughly(node.attr)
            elif node.op is LOOP:
                detail = [number[x] for x in (*node.attr.carried, *node.attr.results)]
            elif node.op is CALL:
                for value in getattr(node.attr, "constants", {}).values():
                    self.add_roughly(value)
            elif node.inputs and node.name is None:
                detail = node.attr
            sources = [number[source] for source in node.inputs]
            self.add_text(node.op.name, sources, node.shape, node.dtype.kind, detail)
        self.add_text([number[node] for node in outputs])


class Witnesses:
    """A recent call of each Python function in a run. Repeating it shows if the function changed.

    No hash of a function can tell: it may read any object or file.
    """

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.calls: dict[int, Sequence[Array]] = {}  # by callback: the arguments, then the result

    def note(self) -> None:
        """Keep the machine's latest calls, which must all have returned."""
        for number, (needed, *arrays) in enumerate(self.machine.calls.arrays):
            callback = self.machine.program.calls[number].attr
            telling = needed & np.isfinite(arrays[-1]).reshape(len(needed), -1).all(axis=1)
            if telling.any():
                by_row = isinstance(callback, BoxCall) and not callback.vectorized
                rows = np.flatnonzero(telling)[:_ROWS_TO_REPEAT] if by_row else needed
                self.calls[number] = [array[rows] for array in arrays]

    def forget_proposals(self) -> None:
        """Adaptation may change what a proposal in Python returns."""
        nodes = self.machine.program.calls
        self.calls = {
            n: call for n, call in self.calls.items() if isinstance(nodes[n].attr, BoxCall)
        }

    def changed(self) -> str | None:
        """Name a function that now gives another result, and the same one every time."""
        for number, (*arguments, result) in self.calls.items():

            def repeat(number: int = number, arguments: list[Array] = arguments) -> Array:
                return np.array(self.machine.callbacks[number](*(x.copy() for x in arguments)))

            fresh = np.broadcast_to(repeat(), result.shape)
            tolerance = 1e-10 * np.abs(result[np.isfinite(result)]).max(initial=0)
            if np.allclose(fresh, result, rtol=0, atol=tolerance, equal_nan=True):
                continue
            # A noisy likelihood can be zero many times in a row, so only finite results tell.
            if np.isfinite(fresh).any() and all(
                np.array_equal(repeat(), fresh, equal_nan=True) for _ in range(_REPEATS)
            ):
                callback = self.machine.program.calls[number].attr
                return f"the {callback}" if isinstance(callback, BoxCall) else "a proposal"
        return None
