"""Functions that write their arguments' lengths into the graph, called again when those change."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from ppmh.graph.data import FLOAT, INT, Shape, as_array
from ppmh.graph.lengths import Length, can_change, plain_shape
from ppmh.graph.node import INPUT, Node, Op, as_node, placeholder
from ppmh.graph.registry import F
from ppmh.graph.traverse import inputs_of, substitute


def _filled(template: Any, fill: Callable[[Any], Any]) -> Any:
    """Return nested arguments with `fill` applied to every node and length in them."""
    if isinstance(template, slice):
        return slice(*_filled((template.start, template.stop, template.step), fill))
    if isinstance(template, tuple | list):
        items = [_filled(item, fill) for item in template]
        return items if isinstance(template, list) else tuple(items)
    if isinstance(template, dict):
        return {key: _filled(item, fill) for key, item in template.items()}
    if isinstance(template, Node | Length):
        return fill(template)
    is_array = hasattr(template, "__array__") and np.ndim(template)
    return as_array(template) if is_array else template  # a copy, which later edits cannot reach


@dataclass(eq=False)
class _Recipe:
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    options: dict[str, Any]
    numbers: list[bool]  # which inputs are integers known before sampling, such as lengths

    def call(self, values: Sequence[Any]) -> Node:
        pairs: Iterator[tuple[Any, bool]] = zip(values, self.numbers, strict=True)

        def fill(_: Any) -> Any:
            value, is_number = next(pairs)
            return int(value) if is_number and as_node(value).is_constant else value

        arguments, options = _filled((self.arguments, self.options), fill)
        return as_node(self.function(*arguments, **options))


class _Replay(Op):
    """A call whose result is built once its inputs are substituted."""

    def infer(self, inputs: tuple[Node, ...], attr: Any) -> tuple[Shape, np.dtype]:
        result = attr.call([_stand_in(x) for x in inputs])
        return result.shape, result.dtype

    def compute(self, node: Node, *values: Any) -> Any:
        return node.attr.call([as_node(value) for value in values]).eval()

    def rebuild(self, node: Node, inputs: tuple[Node, ...]) -> Node:
        return node.attr.call(inputs)


REPLAY = _Replay("replay")


def _number(node: Node) -> int | None:
    """Return the present value of an integer that only data and lengths go into."""
    value = present_value(node) if not node.shape and node.dtype == INT else None
    return None if value is None else int(value)


def present_value(node: Node) -> Node | None:
    """Return, as a constant, an expression that only data and lengths go into."""
    if node.op is INPUT or node.is_constant:
        return as_node(node.eval()) if node.is_constant or node.attr.default is not None else None
    inputs = inputs_of([node])
    blanks = {x: placeholder("", x.shape, x.dtype) for x in inputs if x.attr.default is None}
    known = {x: as_node(x.attr.default) for x in inputs if x not in blanks}
    (value,) = substitute([node], blanks | known)
    return value if value.is_constant else None


def _stand_in(node: Node) -> Any:
    """Return something of the same present shape that cannot change."""
    if (number := _number(node)) is not None:
        return number
    if node.dtype != FLOAT and (value := present_value(node)) is not None:
        return value  # a mask or some counts, which the result's shape depends on
    return placeholder(repr(node), node.shape, node.dtype, resizable=True)


def present_shape(shape: Any) -> Shape:
    """Return a length or a sequence of lengths, numbers or expressions, as a tuple of ints."""
    return tuple(map(_length, lengths_in(shape)))


def lengths_in(shape: Any) -> tuple[Any, ...]:
    """Return a length or a sequence of lengths as a tuple."""
    if isinstance(shape, int | Length):
        return (shape,)
    return tuple(shape) if isinstance(shape, Sequence) or np.ndim(shape) else (shape,)


def _length(value: Any) -> int:
    if not isinstance(value, Node):
        return plain_shape([value])[0]
    if (number := _number(value)) is None:
        raise TypeError(f"A length must be an integer that is known before sampling: {value!r}.")
    return number


def follows_lengths(function: F) -> F:
    """Make a function's result follow the lengths of changeable data in its arguments."""

    @functools.wraps(function)
    def following(*arguments: Any, **options: Any) -> Any:
        if not can_change(arguments) and not (options and can_change(list(options.values()))):
            return function(*arguments, **options)
        inputs: list[Node] = []

        def collect(value: Any) -> Node:
            inputs.append(as_node(value))
            return inputs[-1]

        own = _filled((arguments, options), collect)
        numbers = [_number(x) is not None for x in inputs]
        return REPLAY(*inputs, attr=_Recipe(following, own[0], own[1], numbers))

    return cast(F, following)
