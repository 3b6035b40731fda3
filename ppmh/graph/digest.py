"""What makes two graphs the same: their structure alone, or with every constant and all data."""

import dataclasses
import hashlib
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ppmh.graph.control import CALL, LOOP, all_nodes
from ppmh.graph.node import Node, Symbol


def structure(number: Mapping[Node, int]) -> tuple[Hashable, ...]:
    """Describe numbered nodes, without the values of constants or the functions that they call."""

    def detail(node: Node) -> Hashable:
        if node.op is LOOP:
            body = node.attr
            parts = tuple(number[x] for x in (body.index, *body.carried, *body.results))
            return (*parts, "stops") if body.stops else parts
        if node.op.bundles:
            return node.attr.described(number.get)
        return None if node.op is CALL or not node.inputs else node.attr

    return tuple(
        (x.op.name, tuple(number[y] for y in x.inputs), x.shape, x.dtype.kind, detail(x))
        for x in number
    )


def digest(
    outputs: Iterable[Node], *extras: Any, stand_ins: Mapping[Node, str] | None = None
) -> str:
    """Return a SHA-256 of graphs, with their names, constants, data and callbacks' `constants`.

    `extras` are nested lists and dicts of arrays, numbers and text. Every process and machine
    gets the same result from the same values. A function counts by its name alone, and a
    constant in `stand_ins` by that text.
    """
    outputs = list(outputs)
    number = {node: i for i, node in enumerate(dict.fromkeys(all_nodes(outputs)))}
    leaves = [(stand_ins or {}).get(x, x.attr) for x in number if not x.inputs]
    constants = [getattr(x.attr, "constants", None) for x in number if x.op is CALL]
    total = hashlib.sha256()
    for part in _bytes([structure(number), leaves, constants, outputs, extras], number):
        total.update(part)
    return total.hexdigest()


def _bytes(value: Any, number: Mapping[Node, int]) -> Iterator[Any]:
    if isinstance(value, Mapping):
        value = list(value.items())
    elif isinstance(value, Symbol):
        value = [value.name, value.default]
    elif dataclasses.is_dataclass(value):
        value = list(vars(value).values())
    if isinstance(value, list | tuple):
        yield b"[%d" % len(value)
        for item in value:
            yield from _bytes(item, number)
    elif isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        yield repr((value.shape, value.dtype.str)).encode()
        # Processors differ in the sign of the NaN that they make.
        same = np.where(value == value, value, np.nan) if value.dtype.kind == "f" else value
        yield np.ravel(same).data
    elif isinstance(value, np.ndarray | np.generic):
        yield from _bytes(value.tolist(), number)
    else:
        plain = number[value] if isinstance(value, Node) else getattr(value, "__name__", value)
        yield f"{plain!r},".encode()
