"""Passes over whole graphs. None recurses, so a sum of 10,000 terms is no deeper than one."""

from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ppmh.graph.data import Array
from ppmh.graph.node import CONSTANT, INPUT, Node, numpy_name


def toposort(outputs: Iterable[Node], stop: Container[Node] = frozenset()) -> list[Node]:
    """List the outputs' ancestors, inputs first. Nodes in `stop` are listed as leaves."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack = [(node, False) for node in reversed(list(outputs))]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            if node not in stop:
                stack.extend((source, False) for source in reversed(node.inputs))
    return order


def inputs_of(outputs: Iterable[Node]) -> list[Node]:
    """List the placeholders that the outputs depend on."""
    return [node for node in toposort(outputs) if node.op is INPUT]


def descendants(order: Iterable[Node], sources: Iterable[Node]) -> set[Node]:
    """Return the sources, and the nodes of a sorted graph that depend on any of them."""
    found = set(sources)
    for node in order:
        if not found.isdisjoint(node.inputs):
            found.add(node)
    return found


def substitute_into(outputs: Iterable[Node], memo: dict[Node, Node]) -> list[Node]:
    """Rebuild the outputs with the replacements in `memo`, adding every rebuilt node to it."""
    outputs = list(outputs)
    for node in toposort(outputs, memo):
        if node not in memo:
            inputs = tuple(memo[source] for source in node.inputs)
            same = all(new is old for new, old in zip(inputs, node.inputs, strict=True))
            stays = not inputs or (same and not node.resizable)
            memo[node] = node if stays else node.op.rebuild(node, inputs)
    return [memo[node] for node in outputs]


def substitute(outputs: Iterable[Node], replacements: Mapping[Node, Node]) -> list[Node]:
    """Rebuild the outputs with some nodes replaced. Shapes are inferred afresh."""
    return substitute_into(outputs, dict(replacements))


def cost(*outputs: Node) -> int:
    """Return about how many additions take as long as computing the outputs."""
    return sum(node.op.cost(node) for node in toposort(outputs))


@numpy_name("evaluate")
def evaluate(outputs: Sequence[Node], given: Mapping[Node, Any]) -> list[Array]:
    """Compute the outputs with NumPy, for one value of each input."""
    order = toposort(outputs, given)
    uses = Counter(source for node in order if node not in given for source in node.inputs)
    uses.update(outputs)
    values: dict[Node, Any] = {}
    with np.errstate(all="ignore"):
        for node in order:
            if node in given:
                value = np.asarray(given[node], node.dtype)
            elif node.op is CONSTANT:
                value = node.attr
            elif node.op is INPUT:
                if (value := node.attr.default) is None:
                    raise ValueError(f"{node!r} has no value. Give one: eval({{{node!r}: ...}}).")
            else:
                value = node.op.value(node, *(values[source] for source in node.inputs))
                for source in node.inputs:
                    uses[source] -= 1
                    if not uses[source]:
                        del values[source]
            values[node] = value
    return [values[node] for node in outputs]


def evaluate_rows(outputs: Sequence[Node], given: Mapping[Node, Array]) -> list[Array]:
    """Compute the outputs with NumPy, for inputs that have a leading axis of rows.

    An input or a result that is the same in all rows may have just one.
    """
    values: dict[Node, Any] = {}
    with np.errstate(all="ignore"):
        for node in toposort(outputs, given):
            if node in given:
                values[node] = given[node]
            elif not node.inputs:
                values[node] = evaluate([node], {})[0][None]
            elif (rule := node.op.on_rows(node)) is not None:
                values[node] = np.asarray(rule(*map(values.get, node.inputs)), node.dtype)
            else:
                sources = [values[source] for source in node.inputs]
                rows = range(max(map(len, sources)))
                results = [node.op.compute(node, *(x[i % len(x)] for x in sources)) for i in rows]
                values[node] = results if node.op.bundles else np.array(results, node.dtype)
    return [values[node] for node in outputs]
