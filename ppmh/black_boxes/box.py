"""Expressions that any Python function computes."""

import copy
import math
import re
from collections.abc import Callable, Sequence
from typing import Any, Literal, Self

import numpy as np

from ppmh import math as m
from ppmh.compiler.machine import Borrower, each_row
from ppmh.graph import (
    FLOAT,
    Array,
    Node,
    Shape,
    as_array,
    call,
)
from ppmh.graph.noise import keyed_generator

_STEP = 1e-7  # relative: a little above the root of the rounding error


def numbers_from(result: Any, source: str) -> Array:
    """Copy what a user's function returned into an array; raise unless it is real numbers."""
    try:
        if not (isinstance(result, list | tuple) and any(item is None for item in result)):
            return as_array(result)
    except (TypeError, ValueError):
        pass
    fix = "Check that every branch has a `return`." if result is None else "Return real numbers."
    raise TypeError(f"{source} returned {result!r:.80}. {fix}")


def fits(shape: Shape, wanted: Shape) -> bool:
    """Return whether two shapes differ only by axes of length 1."""
    return shape == wanted or [n for n in shape if n != 1] == [n for n in wanted if n != 1]


class BoxCall(Borrower):
    """Calls a user's function chain by chain, or once with a row per chain.

    Its arguments are the inputs that are not in `constants`, and then a key if it is noisy.
    """

    has_gradient = False
    is_users_gradient = False
    by_row = False

    def __init__(
        self, function: Callable[..., Any], names: Sequence[str], vectorized: bool, noisy: bool
    ) -> None:
        self.function, self.names = function, list(names)
        self.vectorized, self.noisy = vectorized, noisy
        self.constants: dict[int, Any] = {}  # by the position of the input
        self._bound: dict[int, Node] = {}
        self._origin = object()
        self._copies_constants = False

    # Binding the same constants twice must give the same node, or the box would run twice.
    def __hash__(self) -> int:
        return hash(self._identity())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, BoxCall) and self._identity() == other._identity()

    def _identity(self) -> tuple[Any, ...]:
        bound = sorted((at, id(x)) for at, x in self._bound.items())
        return type(self), self._origin, self.shape, *bound

    def __str__(self) -> str:
        return f"black box `{getattr(self.function, '__name__', type(self.function).__name__)}`"

    @property
    def varying(self) -> list[int]:
        """The positions of the inputs that arrive as arguments."""
        return [at for at in range(len(self.names)) if at not in self.constants]

    def simplify(self, node: Node) -> Node | None:
        """Take constant inputs out of the graph, so that no call copies them."""
        needed, *arguments = node.inputs
        found = {at: x for at, x in zip(self.varying, arguments, strict=False) if x.is_constant}
        if len(found) == len(arguments):
            found.popitem()  # one argument must remain, to give the number of rows
        if not found:
            return None
        rest = [x for at, x in zip(self.varying, arguments, strict=False) if at not in found]
        rest += arguments[len(self.varying) :]
        return call(self.with_constants(found), *rest, needed=needed)

    def with_constants(self, found: dict[int, Node]) -> Self:
        bound = copy.copy(self)
        bound._bound, bound.constants = self._bound | found, dict(self.constants)
        for at, node in found.items():
            value = np.asarray(node.attr, order="C")  # foreign code expects plain memory
            value.flags.writeable = False
            bound.constants[at] = value if value.ndim else value[()]
        return bound

    def with_shape(self, shape: Shape) -> Self:
        sized = copy.copy(self)
        sized.shape = shape
        return sized

    def __call__(self, *rows: Array) -> Any:
        function, results, scalar = self.function, [], not self.shape
        try:  # the function gets copies, so that an error can report the original point
            if self.vectorized:
                return self.checked(self._apply([x.copy() for x in rows]), (len(rows[0]),))
            if len(rows) == 1 and not (self.constants or self.noisy):
                calls = map(function, each_row(rows[0]))
            else:
                calls = map(self._apply, zip(*map(each_row, rows), strict=False))
            for result in calls:
                plain = scalar and isinstance(result, float)
                results.append(result if plain else self.checked(result, ()))
            if len(results) < len(rows[0]):  # `map` ends quietly if the function raises this
                raise RuntimeError(f"The {self} raised StopIteration.")
            return results
        except Exception as error:
            if (
                self.constants
                and not self._copies_constants
                and re.search("read-?only", f"{error}")
            ):
                self._copies_constants = True  # it writes to its data: call it again with copies
            else:
                place = rows if self.vectorized else [array[len(results)] for array in rows]
                error.add_note(f"This happened in the {self} at {self.describe(place)}")
                raise
        return [*results, *self(*(array[len(results) :] for array in rows))]

    def _apply(self, arguments: Sequence[Any]) -> Any:
        if not (self.constants or self.noisy):
            return self.function(*arguments)
        inputs = list(arguments)
        options = {"rng": keyed_generator(inputs.pop().flat[0])} if self.noisy else {}
        for at in sorted(self.constants):
            value = self.constants[at]
            if self.vectorized:
                value = np.broadcast_to(value, (len(arguments[0]), *value.shape))
            inputs.insert(at, value.copy() if self._copies_constants else value)
        return self.function(*inputs, **options)

    def describe(self, arguments: Sequence[Any]) -> str:
        """Return a point in words, with every digit that is needed to call the function again."""
        with np.printoptions(floatmode="unique", threshold=100, linewidth=1000):
            return ", ".join(
                f"{self.names[at]} = {np.array2string(np.asarray(value), separator=', ')}"
                for at, value in zip(self.varying, arguments, strict=False)
            )

    def checked(self, result: Any, batch: Shape) -> Array:
        """Return a copy of a result, in the shape `batch + self.shape`."""
        raise NotImplementedError


class BoxFunction(BoxCall):
    """The value of a black box."""

    grad: Callable[..., Any] | Literal["finite"] | None = None

    def checked(self, result: Any, batch: Shape) -> Array:
        wanted = batch + self.shape
        if type(result) is np.ndarray and result.shape == wanted and result.dtype == FLOAT:
            return result.copy()  # the function may fill the same array again
        values = numbers_from(result, f"The {self}")
        if not fits(values.shape, wanted):
            fix = (
                "With vectorized=True, return one result per row."
                if batch
                else "Sum a log-density's elements, or declare the shape with BlackBox(shape=...)."
            )
            raise ValueError(f"The {self} returned shape {values.shape}, not {wanted}. {fix}")
        return values.reshape(wanted).astype(FLOAT)

    def gradient(self, shapes: dict[int, Shape]) -> "BoxGradient":
        """Return the Jacobian by the inputs that have these positions and shapes."""
        return (BoxGradient if callable(self.grad) else FiniteDifferences)(self, shapes)

    def pullback(self, node: Node, cotangent: Node, position: int) -> Node | None:
        if self.grad is None:
            return None
        needed, *arguments = node.inputs
        inputs = zip(self.varying, arguments, strict=False)
        gradient = self.gradient({at: x.shape for at, x in inputs if x.dtype == FLOAT})
        jacobian = call(gradient, *arguments, needed=needed & m.isfinite(node).all())
        part = jacobian[:, gradient.columns[self.varying[position]]]
        return m.reshape(m.ravel(cotangent) @ part, arguments[position].shape)


class BoxGradient(BoxCall):
    """A black box's Jacobian: a row per element of its result, a column per real element given."""

    is_users_gradient = True

    def __init__(self, box: BoxFunction, shapes: dict[int, Shape]) -> None:
        function = box.grad if callable(box.grad) else box.function
        super().__init__(function, box.names, box.vectorized, box.noisy)
        self.box, self.constants = box, box.constants
        self._bound, self._origin = box._bound, box._origin
        self.shapes = shapes
        self.columns: dict[int, slice] = {}
        end = 0
        for at, shape in self.shapes.items():
            self.columns[at] = slice(end, end := end + math.prod(shape))
        self.shape = (math.prod(box.shape), end)

    def with_constants(self, found: dict[int, Node]) -> Self:
        bound = super().with_constants(found)
        bound.box = self.box.with_constants(found)
        return bound

    def __str__(self) -> str:
        return f"gradient of the {self.box}"

    def checked(self, result: Any, batch: Shape) -> Array:
        wanted = [batch + self.box.shape + shape for shape in self.shapes.values()]
        if type(result) is np.ndarray and [result.shape] == wanted and result.dtype == FLOAT:
            return result.reshape(batch + self.shape).copy()
        if result is None:
            numbers_from(result, f"The {self}")
        for parts in self._readings(result):
            if any(part is None for part in parts):
                continue
            arrays = [numbers_from(part, f"The {self}") for part in parts]
            if all(fits(x.shape, shape) for x, shape in zip(arrays, wanted, strict=True)):
                blocks = [x.reshape(*batch, self.shape[0], -1) for x in arrays]
                return np.concatenate(blocks, axis=-1, dtype=FLOAT)
        each = (
            f"{shape} for {self.names[at]}" for at, shape in zip(self.shapes, wanted, strict=True)
        )
        got = f"shape {result.shape}" if isinstance(result, np.ndarray) else f"{result!r:.80}"
        raise ValueError(
            f"The {self} returned {got}. Return one derivative per input, in a tuple if there "
            f"are several, of shape {' and '.join(each)}."
        )

    def _readings(self, result: Any) -> list[Sequence[Any]]:
        """Return the ways to split a result by input. It may leave out data and integers."""
        readings: list[Sequence[Any]] = []
        # A vectorized array's first axis could be the chains or the inputs, so it is not split.
        splits = isinstance(result, list | tuple) or (not self.vectorized and np.ndim(result) > 0)
        if splits and len(result) == len(self.names):
            readings.append([result[at] for at in self.shapes])
        elif splits and len(result) == len(self.shapes):
            readings.append(list(result))
        return [*readings, [result]] if len(self.shapes) == 1 else readings


class FiniteDifferences(BoxGradient):
    """One-sided differences. Their error costs speed alone: the accept rule uses the box itself."""

    is_users_gradient = False

    def __call__(self, *rows: Array) -> Any:
        values = np.reshape(self.box(*rows), (len(rows[0]), -1))
        jacobians = np.zeros((len(values), *self.shape))
        for argument, at in enumerate(self.varying):
            for offset in range(math.prod(self.shapes[at]) if at in self.shapes else 0):
                # Towards zero, a value stays positive, or below 1. At a wall, turn round.
                slopes = self._slopes(rows, values, argument, offset, -_STEP)
                if (walled := ~np.isfinite(slopes).all(axis=1)).any():
                    others = [x[walled] for x in rows]
                    slopes[walled] = self._slopes(others, values[walled], argument, offset, _STEP)
                jacobians[..., self.columns[at].start + offset] = slopes
        return list(jacobians)

    def _slopes(
        self, rows: Sequence[Array], values: Array, argument: int, offset: int, step: float
    ) -> Array:
        moved = [x.copy() if number == argument else x for number, x in enumerate(rows)]
        column = moved[argument].reshape(len(values), -1)[:, offset]
        before = column.copy()
        column += step * np.where(before == 0, -1.0, before)
        changed = np.reshape(self.box(*moved), values.shape)
        with np.errstate(all="ignore"):
            return (changed - values) / (column - before)[:, None]
