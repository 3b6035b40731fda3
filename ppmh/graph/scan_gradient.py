"""The gradient of a scan: a second scan, backwards over the states that the first one stored."""

import functools
from collections.abc import Collection, Iterable, Mapping

import numpy as np

from ppmh.graph import elementwise as ew
from ppmh.graph.data import FLOAT
from ppmh.graph.gradient import Parts, pulled_back, total
from ppmh.graph.indexing import SCATTER_ADD
from ppmh.graph.node import Node, as_node, placeholder
from ppmh.graph.scans import LAST, SCAN, Step, along, stand_in
from ppmh.graph.traverse import toposort
from ppmh.graph.views import broadcast_to, reshape


def _has_gaps(series: Iterable[Node]) -> bool:
    data = (x for x in toposort(series) if x.is_constant and x.size > 1)
    return any(not np.isfinite(x.attr).all() for x in data)


def _backwards(
    node: Node, picked: Mapping[Node, Node], wanted: Collection[int], in_branch: set[Node]
) -> dict[int, Node]:
    """Return the cotangents of a scan's inputs, from one scan that starts at the end."""
    step: Step = node.attr
    series, seeds, ends, masked = {}, [], {}, set()
    for pick, cotangent in picked.items():
        one = step.roots[pick.op.place(step, pick.attr)]  # type: ignore[attr-defined]
        cotangent = broadcast_to(cotangent, pick.shape)
        if pick.op is LAST:
            ends[pick.attr] = cotangent
        else:
            series[item := stand_in(cotangent, 1)] = cotangent
            seeds.append((one, item))
        if pick in in_branch:
            masked.add(one)
    if _has_gaps(step.split(node.inputs)[1]):  # a gap may reach a state that nothing reads
        masked.update(step.roots)

    # A state has a cotangent if a result that has one depends on it.
    real = {i: x for i, x in enumerate(step.carried) if x.dtype == FLOAT}
    others = {i: step.parameters[i - 1] for i in wanted if i > len(step.carried)}
    later = {i: placeholder("cotangent", x.shape) for i, x in real.items()}
    live, settled = set(ends), None
    while settled != (settled := (len(live), len(masked))):
        flowing = [(step.results[i], later[i]) for i in sorted(live)]
        parts = pulled_back([*seeds, *flowing], [*real.values(), *others.values()], masked)
        live.update(i for i, x in real.items() if x in parts)
        masked.update([step.results[i] for i, x in real.items() if x in masked])
    in_branch.update(
        x for x, y in zip(node.inputs[1:], step.parameters, strict=True) if y in masked
    )

    def state(old: Node, start: Node | None, added: Parts) -> tuple[Node, Node, Node]:
        zero = as_node(np.zeros(old.shape))
        return old, zero if start is None else start, total(added) if added else zero

    states = {i + 1: state(later[i], ends.get(i), parts.get(real[i], [])) for i in sorted(live)}
    outputs: list[Node] = []
    stacked: list[tuple[int, int, Node | None]] = []  # (input, its first output, a scatter)
    for position, x in others.items():
        own = parts.get(x, [])
        if own and position <= len(step.variables):
            stacked.append((position, len(outputs), None))
            outputs.append(total(own))
            continue
        # A lookup in a long table is undone afterwards, or each step would add a whole table.
        lookups = [y for y in own if y.op is SCATTER_ADD and y.inputs[0].size < y.size]
        for part in lookups:
            stacked.append((position, len(outputs), part))
            outputs += [part.inputs[0], *_spread_indices(part)]
        if rest := [y for y in own if y not in set(lookups)]:
            so_far = placeholder("total", x.shape)
            states[position] = state(so_far, None, [so_far + total(rest)])

    lasts, histories = along(node, outputs, list(states.values()), series, -1)
    found = {position: [last] for position, last in zip(states, lasts, strict=True)}
    for position, first, scatter in stacked:
        whole = histories[first]
        if scatter is not None:
            whole = SCATTER_ADD(*histories[first:][: len(scatter.inputs)], attr=scatter.shape)
        found.setdefault(position, []).append(whole)
    return {i: functools.reduce(ew.add, found[i]) for i in wanted if i in found}


def _spread_indices(scatter: Node) -> list[Node]:
    """Return a scatter's indices in range, and with equally many axes for their histories."""
    ndim = max(index.ndim for index in scatter.inputs[1:])
    pairs = zip(scatter.inputs[1:], scatter.shape, strict=False)
    inside = (ew.minimum(ew.maximum(index, -length), length - 1) for index, length in pairs)
    return [reshape(x, (1,) * (ndim - x.ndim) + x.shape) for x in inside]


SCAN.pullbacks = _backwards  # type: ignore[method-assign]
