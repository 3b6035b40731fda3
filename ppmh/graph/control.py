"""Loops, and calls back into Python."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppmh.graph.data import BOOL, FLOAT, INT, Array, Shape
from ppmh.graph.elementwise import cast, where
from ppmh.graph.node import INPUT, Node, Op, Symbol, as_node, placeholder
from ppmh.graph.traverse import descendants, evaluate, substitute, toposort
from ppmh.graph.views import broadcast_to


@dataclass(frozen=True, eq=False)
class Body:
    """One pass of a loop, whose node has the inputs (count, *starts, *captured)."""

    index: Node
    carried: tuple[Node, ...]
    results: tuple[Node, ...]
    captured: tuple[Node, ...]  # what the results use that no pass changes
    stops: bool  # whether the loop ends once the first carried value is false in every chain

    @property
    def variables(self) -> tuple[Node, ...]:
        return (self.index, *self.carried)

    @property
    def roots(self) -> tuple[Node, ...]:
        return self.results


class _Loop(Op):
    folds, bundles = False, True

    def infer(self, inputs: tuple[Node, ...], attr: Any) -> tuple[Shape, np.dtype]:
        return (), FLOAT

    def compute(self, node: Node, *values: Any) -> Any:
        body: Body = node.attr
        split = 1 + len(body.carried)
        state = list(values[1:split])
        given = dict(zip(body.captured, values[split:], strict=True))
        for index in range(values[0]):
            if body.stops and not state[0]:
                break
            given |= {body.index: index, **dict(zip(body.carried, state, strict=True))}
            state = evaluate(body.results, given)
        return state

    def lower(self, node: Node, code: Any, *sources: Any) -> Any:
        return code.loop(node.attr, sources)

    def rebuild(self, node: Node, inputs: tuple[Node, ...]) -> Node:
        body: Body = node.attr
        split = 1 + len(body.carried)
        results = substitute(body.results, dict(zip(body.captured, inputs[split:], strict=True)))
        return _close(inputs[0], inputs[1:split], body.index, body.carried, results, body.stops)


class _Result(Op):
    """One carried value after a loop's last pass."""

    def infer(self, inputs: tuple[Node, ...], attr: Any) -> tuple[Shape, np.dtype]:
        carried = inputs[0].attr.carried[attr]
        return carried.shape, carried.dtype

    def compute(self, node: Node, *values: Any) -> Any:
        return values[0][node.attr]

    def lower(self, node: Node, code: Any, *sources: Any) -> Any:
        return sources[0][node.attr]


LOOP = _Loop("loop")
RESULT = _Result("result")


def _close(
    count: Node,
    starts: Sequence[Node],
    index: Node,
    carried: Sequence[Node],
    results: Sequence[Node],
    stops: bool,
) -> Node:
    order = toposort(results)
    inside = descendants(order, [index, *carried])
    used = [source for node in order if node in inside for source in node.inputs]
    captured = tuple(dict.fromkeys(node for node in [*used, *results] if node not in inside))
    body = Body(index, tuple(carried), tuple(results), captured, stops)
    return LOOP(count, *starts, *captured, attr=body)


Step = Callable[[Node, list[Node]], Sequence[Any]]


def loop(count: Any, starts: Sequence[Any], step: Step) -> list[Node]:
    """Apply `step(index, values) -> values` `count` times, and return the last values.

    `count` must be the same in every chain. A count of 0 or 1 makes this a conditional.
    Loops have no derivative.
    """
    return _loop(count, starts, step, False)


def loop_while(most: Any, starts: Sequence[Any], step: Step) -> list[Node]:
    """Apply `step` as long as the first value is true, and at `most` so many times.

    Each chain stops by itself. One that has stopped keeps its values while it waits for the others
    that share its vector, so a call into Python must be told that it is not needed.
    """

    def masked(index: Node, values: list[Node]) -> list[Node]:
        pairs = zip(step(index, list(values)), values, strict=True)
        return [where(values[0], cast(new, old.dtype), old) for new, old in pairs]

    return _loop(most, [cast(starts[0], BOOL), *starts[1:]], masked, True)


def _loop(count: Any, starts: Sequence[Any], step: Step, stops: bool) -> list[Node]:
    count, values = cast(count, INT), [as_node(start) for start in starts]
    index = placeholder("index", (), INT)
    carried = [placeholder("carried", value.shape, value.dtype) for value in values]
    results = [
        broadcast_to(cast(result, old.dtype), old.shape)
        for result, old in zip(step(index, list(carried)), carried, strict=True)
    ]
    if count.is_constant and count.attr == 1:
        return substitute(results, {index: as_node(0), **dict(zip(carried, values, strict=True))})
    moving = [i for i, result in enumerate(results) if result is not carried[i]]
    still = {old: values[i] for i, old in enumerate(carried) if results[i] is old}
    node = _close(
        count,
        [values[i] for i in moving],
        index,
        [carried[i] for i in moving],
        substitute([results[i] for i in moving], still),
        stops and 0 in moving,
    )
    for position, i in enumerate(moving):
        values[i] = RESULT(node, attr=position)
    return values


class Callback:
    """A Python function inside a graph. It is called once for all chains.

    Every argument arrives with one row per chain that needs the call, and is the callee's to keep.
    """

    shape: Shape = ()
    dtype: np.dtype = FLOAT

    def __call__(self, *rows: Array) -> Any:
        """Return one result per row."""
        raise NotImplementedError

    def pullback(self, node: Node, cotangent: Node, position: int) -> Node | None:
        """Return the cotangent of argument `position`, if the derivative is known."""
        return None

    def simplify(self, node: Node) -> Node | None:
        """Return a cheaper call with the same result, if there is one."""
        return None

    def rebuild(self, inputs: tuple[Node, ...]) -> Node:
        """Return the call on other inputs: whether it is needed, and its arguments."""
        return CALL(*inputs, attr=self)


class _Call(Op):
    """Inputs are (needed, *arguments). Where `needed` is false, the result is zero."""

    folds = False

    def infer(self, inputs: tuple[Node, ...], attr: Any) -> tuple[Shape, np.dtype]:
        return attr.shape, attr.dtype

    def compute(self, node: Node, *values: Any) -> Any:
        needed, *arguments = values
        if not needed:
            return np.zeros(node.shape, node.dtype)
        return node.attr(*(np.array([argument]) for argument in arguments))[0]

    def pullback(self, node: Node, cotangent: Node, position: int) -> Node | None:
        if (part := node.attr.pullback(node, cotangent, position - 1)) is None:
            raise NotImplementedError(f"The {node.attr} has no derivative. Give it `grad=`.")
        return part

    def lower(self, node: Node, code: Any, *sources: Any) -> Any:
        return code.call(node, sources)

    def simplify(self, node: Node) -> Node | None:
        return node.attr.simplify(node)

    def rebuild(self, node: Node, inputs: tuple[Node, ...]) -> Node:
        return node.attr.rebuild(inputs)


CALL = _Call("call")


def call(callback: Callback, *arguments: Any, needed: Any = True) -> Node:
    """Return the callback's result as an expression."""
    return CALL(cast(needed, BOOL), *arguments, attr=callback)


def all_nodes(outputs: Iterable[Node], outside: Sequence[Node] = ()) -> Iterator[Node]:
    """Yield every node, inputs first, including those in the bodies of loops."""
    known = set(outside)
    for node in toposort(outputs, known):
        if node.op.bundles and node not in known:
            yield from node.attr.variables
            yield from all_nodes(node.attr.roots, node.attr.captured)
        yield node


def calls_in(nodes: Iterable[Node]) -> list[Node]:
    """List the calls into Python that these nodes need, inputs first, those in loops too."""
    return list(dict.fromkeys(node for node in all_nodes(nodes) if node.op is CALL))


class Key(Node):
    """The one key that all models' noisy boxes use. A copy of a model uses it too."""

    __slots__ = ()

    def __reduce__(self) -> str:
        return "KEY"


# Inputs that every point binds for itself.
LIVE = placeholder("live", (), BOOL)  # whether this chain needs its black boxes called
KEY = Key(INPUT, (), Symbol("key"), (), INT)  # fresh noise for this point
