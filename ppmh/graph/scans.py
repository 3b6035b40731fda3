"""The scan: one step applied along series, with a state.

A scan's node has the inputs (count, *starts, *series, *captured). `LAST` and `HISTORY` pick its
results, and the compiler stores only those that are picked.
"""

import weakref
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ppmh.graph import elementwise as ew
from ppmh.graph.data import FLOAT, Shape
from ppmh.graph.lengths import can_change, plain_shape
from ppmh.graph.node import Node, Op, as_node, placeholder
from ppmh.graph.patterns import Pattern, TooDense, numbered
from ppmh.graph.registry import FUNCTIONS
from ppmh.graph.replay import present_shape
from ppmh.graph.sparsity import carry_through
from ppmh.graph.traverse import descendants, evaluate, substitute, toposort
from ppmh.graph.views import SLICE, broadcast_to, expand_dims

_SLOW = ew.exp.price  # from this price on, storing a value is cheaper than computing it again
_LEAST_ROOM = 64  # elements per step that an intermediate value may take, however small the state
_MOST_INTERPRETED = 5000  # operations that NumPy does in about the time of a compilation
_MOST_SPREADS = 64  # steps for which a pattern of dependence is followed through the state
_SLOTS: weakref.WeakValueDictionary[Hashable, Node] = weakref.WeakValueDictionary()


@dataclass(frozen=True, eq=False)
class Step:
    """What a scan repeats. `carried`, `items` and `captured` stand for its inputs, in order.

    Once no shape can change they are shared placeholders, or constants, so that equal steps are
    equal graphs and a scan moves to other inputs without being built again.
    """

    length: int
    carried: tuple[Node, ...]
    items: tuple[Node, ...]
    captured: tuple[Node, ...]
    results: tuple[Node, ...]  # the next state
    outputs: tuple[Node, ...]  # the caller's, and then what a gradient would read

    @property
    def variables(self) -> tuple[Node, ...]:
        return (*self.carried, *self.items)

    @property
    def parameters(self) -> tuple[Node, ...]:
        return (*self.variables, *self.captured)

    @property
    def roots(self) -> tuple[Node, ...]:
        return (*self.results, *self.outputs)

    def order(self) -> list[Node]:
        """List the nodes that each step computes, inputs first."""
        given = set(self.parameters)
        return [node for node in toposort(self.roots, given) if node not in given]

    def split(self, inputs: Sequence[Any]) -> tuple[Sequence[Any], ...]:
        """Return the starts, the series and the captured values among a scan's inputs."""
        first, second = 1 + len(self.carried), 1 + len(self.variables)
        return inputs[1:first], inputs[first:second], inputs[second:]

    def described(self, name: Any) -> Hashable:
        """Return the step with each node replaced by `name(node)`."""
        groups = (self.carried, self.items, self.captured, self.results, self.outputs)
        return self.length, *(tuple(map(name, group)) for group in groups)

    def __hash__(self) -> int:
        return hash(self.described(id))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Step) and self.described(id) == other.described(id)


class _StandIn(Op):
    """A step's argument, whose shape follows that of changeable data."""

    def make(self, inputs: tuple[Node, ...], attr: Any) -> Node:
        return Node(self, inputs, attr, inputs[0].shape[attr:], inputs[0].dtype, resizable=True)

    def compute(self, node: Node, *values: Any) -> Any:
        raise ValueError("The arguments of a scan's step have no value outside it.")

    def rebuild(self, node: Node, inputs: tuple[Node, ...]) -> Node:
        return stand_in(inputs[0], node.attr)


_STAND_IN = _StandIn("step")


def stand_in(source: Node, axes: int) -> Node:
    """Return a new argument for a step: like a start, or with `axes` 1 like a series' item."""
    if can_change(source):
        return _STAND_IN(source, attr=axes)
    name = "the item of a scan's series" if axes else "the state of a scan"
    return placeholder(name, source.shape[axes:], source.dtype)


class _Scan(Op):
    folds, bundles = False, True

    def infer(self, inputs: tuple[Node, ...], attr: Any) -> tuple[Shape, np.dtype]:
        return (), FLOAT

    def compute(self, node: Node, *values: Any) -> Any:
        if node.resizable:  # its step may have been written for other shapes and dtypes
            return evaluate([self.rebuild(node, tuple(map(as_node, values)))], {})[0]
        step: Step = node.attr
        state, series, captured = step.split(values)
        known, order = dict(zip(step.captured, captured, strict=True)), step.order()
        if step.length * len(order) > _MOST_INTERPRETED:
            return self._compiled(node, values)
        histories: list[list[Any]] = [[] for _ in step.outputs]
        for t in range(values[0]):
            known.update(zip(step.variables, [*state, *(x[t] for x in series)], strict=True))
            for x in order:
                known[x] = x.op.value(x, *(known[source] for source in x.inputs))
            for history, output in zip(histories, step.outputs, strict=True):
                history.append(known[output])
            state = [known[result] for result in step.results]
        return {LAST: state, HISTORY: histories}

    def _compiled(self, node: Node, values: Sequence[Any]) -> Any:
        step: Step = node.attr
        inputs = [x if x.is_constant else placeholder("", x.shape, x.dtype) for x in node.inputs]
        own, split = self.make(tuple(inputs), step), len(step.carried)
        picks = [LAST(own, attr=i) for i in range(split)]
        picks += [HISTORY(own, attr=i) for i in range(len(step.outputs))]
        given = {x: value for x, value in zip(inputs, values, strict=True) if not x.is_constant}
        results = FUNCTIONS["evaluate_compiled"](picks, given)
        return {LAST: results[:split], HISTORY: results[split:]}

    def cost(self, node: Node) -> int:
        return node.attr.length * sum(x.op.cost(x) for x in node.attr.order())

    def lower(self, node: Node, code: Any, *sources: Any) -> Any:
        return code.scan(node.attr, sources)

    def rebuild(self, node: Node, inputs: tuple[Node, ...]) -> Node:
        step: Step = node.attr
        if not node.resizable and all(map(_alike, node.inputs, inputs)):
            return self.make(inputs, step)
        starts, series, captured = step.split(inputs)
        while True:
            variables = [stand_in(x, 0) for x in starts] + [stand_in(x, 1) for x in series]
            new = dict(zip(step.parameters, [*variables, *captured], strict=True))
            roots = substitute(step.roots, new)
            # New data may hold fractions where the old held whole numbers.
            wide = [widened(x, result.dtype) for x, result in zip(starts, roots, strict=False)]
            if all(x is y for x, y in zip(starts, wide, strict=True)):
                break
            starts = wide
        split = len(starts)
        states = list(zip(variables, starts, roots[:split], strict=False))
        items = dict(zip(variables[split:], series, strict=True))
        return scan_of(inputs[0], states, items, roots[split:])

    def depends(self, node: Node, patterns: dict[int, Pattern]) -> Pattern:
        """Return the rows of every state and output, each joined over all steps."""
        from scipy import sparse

        step: Step = node.attr
        some, items = next(iter(patterns.values())), set(step.items)
        found = {}
        for position, pattern in patterns.items():
            x, shape = step.parameters[position - 1], node.inputs[position].shape
            found[x] = pattern.fold(shape, (0,)).rows if x in items else pattern.rows

        def rows(x: Node) -> Any:
            empty = sparse.csr_array((x.size, some.rows.shape[1]), dtype=bool)
            if (known := found.get(x, empty)) is None:
                raise TooDense
            return known

        for _ in range(_MOST_SPREADS):
            carry_through(step.order(), found, some.most)
            pairs = zip(step.carried, step.results, strict=True)
            grown = {old: rows(old) + rows(new) for old, new in pairs}
            if all(grown[x].nnz == rows(x).nnz for x in grown):
                every = [rows(x) for x in (*step.carried, *step.outputs)]
                return replace(some, rows=sparse.vstack(every, format="csr"))
            found |= grown
        raise TooDense


class _Pick(Op):
    """One result of a scan."""

    price = 0

    def place(self, step: Step, attr: int) -> int:
        """Return the number of the picked value among the step's states and outputs."""
        return attr + len(step.carried) * (self is HISTORY)

    def infer(self, inputs: tuple[Node, ...], attr: Any) -> tuple[Shape, np.dtype]:
        step: Step = inputs[0].attr
        one = step.roots[self.place(step, attr)]
        return (step.length,) * (self is HISTORY) + plain_shape(one.shape), one.dtype

    def compute(self, node: Node, *values: Any) -> Any:
        value = values[0][self][node.attr]
        return value if self is LAST or len(value) else np.zeros((0, *plain_shape(node.shape[1:])))

    def simplify(self, node: Node) -> Node | None:
        step: Step = node.inputs[0].attr
        sources = dict(zip(step.parameters, node.inputs[0].inputs[1:], strict=True))
        if self is LAST:
            return None if step.length else sources[step.carried[node.attr]]
        if not node.size:
            return as_node(np.zeros(node.shape, node.dtype))
        one = step.outputs[node.attr]
        is_given = one in sources and one not in set(step.carried)
        return broadcast_to(sources[one], node.shape) if is_given else None

    def lower(self, node: Node, code: Any, *sources: Any) -> Any:
        return getattr(sources[0], self.name)(node.attr)

    def carry(self, node: Node, position: int, pattern: Pattern) -> Pattern:
        step: Step = node.inputs[0].attr
        *before, one = step.roots[: self.place(step, node.attr) + 1]
        places = sum(x.size for x in before) + numbered(one.shape)
        return pattern.read(np.broadcast_to(places, node.shape))


SCAN, LAST, HISTORY = _Scan("scan"), _Pick("last"), _Pick("history")


def _alike(old: Node, new: Node) -> bool:
    if old is new or old.is_constant or new.is_constant or new.resizable:
        return old is new
    return (old.shape, old.dtype) == (new.shape, new.dtype)


def widened(x: Node, dtype: np.dtype) -> Node:
    """Return `x` in a dtype that also holds values of this one."""
    return ew.cast(x, np.result_type(x.dtype, dtype))


def scan_of(
    count: Node,
    states: Sequence[tuple[Node, Node, Node]],
    series: Mapping[Node, Node],
    outputs: Sequence[Node],
) -> Node:
    """Return a scan's node. A state is (stand-in, start, next value); `series` is by stand-in."""
    (length,) = present_shape(count)
    if {x.shape[0] for x in series.values()} - {length}:
        lengths = ", ".join(dict.fromkeys(str(x.shape[0]) for x in series.values()))
        raise ValueError(
            f"A scan of {length} steps has series of length {lengths}. It runs along their first "
            "axes, so give them all one length."
        )
    for old, _, new in states:
        if plain_shape(old.shape) != plain_shape(new.shape):
            raise ValueError(
                f"The state of a scan starts with shape {old.shape}, but the step returns it with "
                f"shape {new.shape}. Give `start` the shape that the state keeps."
            )
    carried, starts = tuple(x[0] for x in states), [x[1] for x in states]
    results = tuple(ew.cast(new, old.dtype) for old, _, new in states)
    outputs = _extended(outputs, carried)
    step = _with_captured(Step(length, carried, tuple(series), (), results, outputs))
    inputs = (count, *starts, *series.values(), *step.captured)
    if any(x.resizable for x in inputs):
        return SCAN.make(inputs, step)
    room = max(_LEAST_ROOM, sum(x.size for x in step.variables))
    series = _hoisted(step, series, room)
    step = _with_captured(replace(step, items=tuple(series)))
    closed = _closed(step, room)
    constants = closed.captured[len(step.captured) :]
    return SCAN.make((count, *starts, *series.values(), *step.captured, *constants), closed)


def _with_captured(step: Step) -> Step:
    """Find what the step uses that is the same in every pass."""
    order = toposort(step.roots, set(step.variables))
    inside = descendants(order, step.variables)
    computed = inside.difference(step.variables)
    used = [source for node in order if node in computed for source in node.inputs]
    outside = (node for node in (*used, *step.roots) if node not in inside)
    return replace(step, captured=tuple(dict.fromkeys(outside)))


def _hoisted(step: Step, series: Mapping[Node, Node], room: int) -> dict[Node, Node]:
    """Return the series that the step reads, once slow work on them alone is done beforehand.

    There it fills idle lanes, and what only data goes into is done once and for all.
    """
    whole, captured, worthwhile = dict(series), set(step.captured), set(series)
    for node in step.order():
        if node.size > room or not all(x in whole or x in captured for x in node.inputs):
            continue
        if node.op is SLICE:
            whole[node] = SLICE(whole[node.inputs[0]], attr=((None, None, None), *node.attr))
        elif isinstance(node.op, ew.Elementwise):
            inputs = (_aligned(whole[x], node.ndim) if x in whole else x for x in node.inputs)
            whole[node] = node.op.rebuild(node, tuple(inputs))
        if node in whole and (node.op.price >= _SLOW or whole[node].is_constant):
            worthwhile.add(node)
    return {x: whole[x] for x in toposort(step.roots, worthwhile | captured) if x in worthwhile}


def _aligned(series: Node, ndim: int) -> Node:
    """Give each item of a series this many axes, as broadcasting would."""
    return expand_dims(series, tuple(range(1, 2 + ndim - series.ndim)))


def _slot(number: int, like: Node) -> Node:
    key = number, like.shape, like.dtype
    return _SLOTS.setdefault(key, placeholder("", like.shape, like.dtype))


def _closed(step: Step, room: int) -> Step:
    """Return the step on shared placeholders, with its slow values as further outputs."""
    slots = {x: x if x.is_constant else _slot(i, x) for i, x in enumerate(step.parameters)}
    roots = substitute(step.roots, slots)
    carried, items, captured = map(tuple, step.split([None, *slots.values()]))
    order, given = toposort(roots), set(slots.values())
    constants = [x for x in order if x.is_constant and x not in given]
    slow = [x for x in order if not x.op.bundles and _is_slow(x) and x.size <= room]
    results, outputs = tuple(roots[: len(carried)]), _extended(roots[len(carried) :], slow)
    return Step(step.length, carried, items, (*captured, *constants), results, outputs)


def _extended(outputs: Sequence[Node], more: Sequence[Node]) -> tuple[Node, ...]:
    present = set(outputs)
    return (*outputs, *(x for x in more if x not in present))


def _is_slow(node: Node) -> bool:
    return node.op.price >= _SLOW or any(x.op.bundles for x in node.inputs)


def along(
    node: Node,
    outputs: Sequence[Node],
    states: Sequence[tuple[Node, Node, Node]] = (),
    series: Mapping[Node, Node] | None = None,
    direction: int = 1,
) -> tuple[list[Node], list[Node]]:
    """Scan again, with expressions of a scan's step and of further states and series.

    Return the last states and the outputs' histories. The first scan's own states are not computed
    again, but read as it stored them.
    """
    step: Step = node.attr
    _, own, captured = step.split(node.inputs)
    inner = step.order()
    stored = {*step.carried, *filter(_is_slow, inner)}
    read = {x: HISTORY(node, attr=i) for i, x in enumerate(step.outputs) if x in stored}
    read |= dict(zip(step.items, own, strict=True)) | dict(series or {})
    items = {x: stand_in(whole, 1) for x, whole in read.items()}
    outer = dict(zip(step.captured, captured, strict=True))
    roots = substitute([*(new for *_, new in states), *outputs], outer | items)
    again = scan_of(
        node.inputs[0],
        [(old, start, new) for (old, start, _), new in zip(states, roots, strict=False)],
        {items[x]: whole[::direction] for x, whole in read.items()},
        roots[len(states) :],
    )
    lasts = [LAST(again, attr=i) for i in range(len(states))]
    return lasts, [HISTORY(again, attr=i)[::direction] for i in range(len(outputs))]
