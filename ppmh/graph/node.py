"""The one node type of an expression graph, and the operations that make nodes."""

from __future__ import annotations

import functools
import math
import operator
import weakref
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppmh.graph.data import FLOAT, Array, Shape, as_array
from ppmh.graph.folds import FOLDS
from ppmh.graph.lengths import Length, Lengths, plain_shape, unwatched
from ppmh.graph.patterns import Pattern, TooDense, without
from ppmh.graph.registry import FUNCTIONS
from ppmh.graph.registry import numpy_name as numpy_name

OPS: dict[str, Op] = {}
_INTERNED: weakref.WeakValueDictionary[Hashable, Node] = weakref.WeakValueDictionary()
_LARGEST_INTERNED_ARRAY = 4096
# While a proposal is traced path by path, this answers `if` on an expression.
DECIDER: ContextVar[Callable[[Node], bool] | None] = ContextVar("decider", default=None)


class Op:
    """An operation, with all its rules. A new one needs `compute`, and `infer` unless its result is
    like its first input. To compile it needs `mixes` and `emit`, or else `lower`.
    """

    folds = True  # whether constant inputs give a constant
    bundles = False  # whether it has several results, which the nodes that use it pick
    price = 1  # the cost of one element, counted in additions
    # For each input, the last axes along which its elements mix; its others broadcast into the
    # result. None means that any element may reach any other.
    mixes: Sequence[Shape] | None = None
    stacks = False  # whether `compute` takes values with one more leading axis
    # emit(shape, attr, *inputs, out) writes compiled code for the mixing axes, on the compiler's
    # `Slab`s. None leaves it to the function of this name in `compiler/matrices.py`.
    emit: Callable[..., None] | None = None

    def __init__(self, name: str) -> None:
        self.name = name
        OPS[name] = self

    def infer(self, inputs: tuple[Node, ...], attr: Any) -> tuple[Shape, np.dtype]:
        """Return the result's shape and dtype, or raise if the inputs do not fit."""
        return inputs[0].shape, inputs[0].dtype

    def compute(self, node: Node, *values: Any) -> Any:
        """Return the result for NumPy values of the inputs."""
        raise NotImplementedError

    def value(self, node: Node, *values: Any) -> Any:
        result = self.compute(node, *values)
        return result if self.bundles else np.asarray(result, node.dtype)

    def pullback(self, node: Node, cotangent: Node, position: int) -> Node | None:
        """Return the cotangent of one input; None where the derivative is zero."""
        raise NotImplementedError(f"`{self.name}` has no derivative.")

    def pullbacks(
        self, node: Node, picked: Mapping[Node, Node], wanted: Collection[int], in_branch: set[Node]
    ) -> dict[int, Node]:
        """Return the cotangents of a bundle's `wanted` inputs, from those of its picks."""
        raise NotImplementedError(f"`{self.name}` has no derivative.")

    def simplify(self, node: Node) -> Node | None:
        """Return a cheaper node of the same value, shape and dtype, if there is one."""
        return None

    def cost(self, node: Node) -> int:
        """Return about how many additions take as long."""
        return self.price * max(x.size for x in (node, *node.inputs)) if node.inputs else 0

    def lower(self, node: Node, code: Any, *sources: Any) -> Any:
        """Write statements through the compiler's `Lowering`, and return the result's `Tensor`."""
        if self.mixes is None:
            raise TypeError(f"Cannot compile {node!r}: `{self.name}` has no value here.")
        return code.routine(node, len(self.mixes[0]), node.attr, sources)

    def on_rows(self, node: Node) -> Callable[..., Array] | None:
        """Return `compute` for inputs that have a leading axis of rows, if NumPy can do that."""

        def aligned(value: Array) -> Array:
            return value[(slice(None), *[None] * (node.ndim + 1 - value.ndim))]

        return (lambda *values: self.compute(node, *map(aligned, values))) if self.stacks else None

    def depends(self, node: Node, patterns: dict[int, Pattern]) -> Pattern:
        """Return the result's pattern of dependence, given some inputs', by their positions."""
        return functools.reduce(operator.or_, (self.carry(node, *x) for x in patterns.items()))

    def carry(self, node: Node, position: int, pattern: Pattern) -> Pattern:
        """Return the pattern that the result has from one input."""
        if self.mixes is None:
            raise TooDense
        shape, axes = node.inputs[position].shape, self.mixes[position]
        return pattern.fold(shape, axes).spread(without(shape, axes), node.shape)

    def takes(self, node: Node, position: int) -> Node | None:
        """Return where the result takes an input, if that is a branch that it may pass over."""
        return None

    def uses(self, node: Node, mask: Node, position: int) -> Node:
        """Return, up to broadcasting, nonzero where an input goes into the result's `mask`."""
        if self.mixes is None:
            return mask.any()
        return mask.any(self.mixes[position], keepdims=True) if self.mixes[position] else mask

    def rebuild(self, node: Node, inputs: tuple[Node, ...]) -> Node:
        """Return the same operation on other inputs, whose shapes may differ."""
        return self(*inputs, attr=node.attr)

    def __call__(self, *operands: Any, attr: Any = None) -> Node:
        return self.make(tuple(map(as_node, operands)), attr)

    def make(self, inputs: tuple[Node, ...], attr: Any) -> Node:
        key = (self.name, attr, *map(id, inputs))
        if (known := _INTERNED.get(key)) is not None:
            return known
        resizable = any(node.resizable for node in inputs)
        if resizable:
            with unwatched():
                node = Node(self, inputs, attr, *self.infer(inputs, attr), resizable)
        else:
            node = Node(self, inputs, attr, *self.infer(inputs, attr))
        if self.folds and all(source.op is CONSTANT for source in inputs):
            with np.errstate(all="ignore"):
                value = self.compute(node, *(source.attr for source in inputs))
            constant = trusted_constant(np.asarray(value, node.dtype))
            if (folds := FOLDS.get()) is not None:
                folds.note(constant, node)
            return constant
        if not resizable and (simpler := self.simplify(node)) is not None:
            return simpler
        _INTERNED[key] = node
        return node

    def __reduce__(self) -> tuple[Any, ...]:
        return _op_named, (self.name,)

    def __repr__(self) -> str:
        return self.name


class Moving(Op):
    """An operation that only moves and adds elements, so that its pullback shows what it uses."""

    def uses(self, node: Node, mask: Node, position: int) -> Node:
        return as_node(self.pullback(node, mask.astype(FLOAT), position))


def _op_named(name: str) -> Op:
    return OPS[name]


CONSTANT = Op("constant")
INPUT = Op("input")


@dataclass(eq=False)
class Symbol:
    """The identity of an input. `default` is the value that evaluation falls back on."""

    name: str
    default: Array | None = None


def _forward(name: str) -> Callable[..., Node]:
    return lambda self, *arguments, **options: FUNCTIONS[name](self, *arguments, **options)


def _reflected(name: str) -> Callable[..., Node]:
    return lambda self, other: FUNCTIONS[name](other, self)


class Node:
    """An immutable array expression with NumPy's operators, broadcasting and indexing.

    Equal expressions are one object. `==` compares elements, so keep nodes in sets and
    dicts, which go by identity. A `resizable` node descends from an input whose shape may yet
    change; it stays exactly as written until `substitute` replaces that input. If that
    input is changeable data, `shape` is a `Lengths`, whose items remember their source, and
    `set_data` keeps its shape and dtype those of the present data. Nothing else ever changes.
    """

    __slots__ = ("__weakref__", "attr", "dtype", "inputs", "op", "resizable", "shape")
    __pandas_priority__ = 5000  # makes `series * node` defer to the node

    def __init__(
        self,
        op: Op,
        inputs: tuple[Node, ...],
        attr: Any,
        shape: Shape,
        dtype: np.dtype,
        resizable: bool = False,
    ) -> None:
        self.op, self.inputs, self.attr = op, inputs, attr
        self.shape, self.dtype, self.resizable = shape, dtype, resizable
        if resizable and any(type(source.shape) is Lengths for source in inputs):
            self.resize(shape)

    def resize(self, shape: Shape) -> None:
        """Record the present shape of a node that follows changeable data."""
        self.shape = Lengths.of(self, shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def name(self) -> str | None:
        return self.attr.name if isinstance(self.attr, Symbol) else None

    @property
    def is_constant(self) -> bool:
        return self.op is CONSTANT

    @property
    def T(self) -> Node:
        return self.transpose()

    def eval(self, values: dict[Node, Any] | None = None) -> Array:
        """Compute the expression with NumPy, given values for the unknowns in it."""
        with unwatched():
            return FUNCTIONS["evaluate"]([self], values or {})[0]

    def get_value(self) -> Array:
        """Return a copy of the present value of some `Data`."""
        return self.eval().copy()

    def reshape(self, *shape: Any) -> Node:
        return FUNCTIONS["reshape"](self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Node:
        return FUNCTIONS["transpose"](self, axes[0] if len(axes) == 1 else axes or None)

    __add__, __radd__ = _forward("add"), _reflected("add")
    __sub__, __rsub__ = _forward("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _forward("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _forward("divide"), _reflected("divide")
    __floordiv__, __rfloordiv__ = _forward("floor_divide"), _reflected("floor_divide")
    __mod__, __rmod__ = _forward("remainder"), _reflected("remainder")
    __pow__, __rpow__ = _forward("power"), _reflected("power")
    __matmul__, __rmatmul__ = _forward("matmul"), _reflected("matmul")
    __and__, __rand__ = _forward("bitwise_and"), _reflected("bitwise_and")
    __or__, __ror__ = _forward("bitwise_or"), _reflected("bitwise_or")
    __xor__, __rxor__ = _forward("bitwise_xor"), _reflected("bitwise_xor")
    __lt__, __le__ = _forward("less"), _forward("less_equal")
    __gt__, __ge__ = _forward("greater"), _forward("greater_equal")
    __eq__, __ne__ = _forward("equal"), _forward("not_equal")  # type: ignore[assignment]
    __neg__, __pos__ = _forward("negative"), _forward("positive")
    __abs__, __invert__ = _forward("absolute"), _forward("invert")
    __getitem__ = _forward("getitem")
    __hash__ = object.__hash__

    sum, prod, mean = _forward("sum"), _forward("prod"), _forward("mean")
    max, min, cumsum = _forward("max"), _forward("min"), _forward("cumsum")
    var, std, dot = _forward("var"), _forward("std"), _forward("dot")
    all, any, clip = _forward("all"), _forward("any"), _forward("clip_method")
    ravel = flatten = _forward("ravel")
    astype, squeeze = _forward("astype"), _forward("squeeze")
    argmax, argmin, cumprod = _forward("argmax"), _forward("argmin"), _forward("cumprod")
    repeat, take, swapaxes = _forward("repeat"), _forward("take"), _forward("swapaxes")
    round, mT = _forward("round"), property(_forward("matrix_transpose"))

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError(f"{self!r} is a scalar and has no length.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Node]:
        return (self[index] for index in range(len(self)))

    def _known(self, use: str, fix: str) -> Array:
        if self.op is not CONSTANT:
            if type(self.shape) is Lengths:
                fix += " For a range or ones as long as some Data, use pm.math.arange or ones."
            raise TypeError(f"{self!r} has no value until sampling, so {use}. {fix}")
        return self.attr

    def __bool__(self) -> bool:
        if self.op is not CONSTANT and (decide := DECIDER.get()) is not None:
            return decide(self)
        use = "`if`, `and`, `or`, `min` and `max` cannot decide on it"
        return bool(self._known(use, "Use pm.math.switch(condition, if_true, if_false)."))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        fix = (
            "Use the functions of pm.math, or wrap your function in pm.BlackBox. To index an "
            "array with it, use pm.math.take(array, index, axis=0). For `frame @ x`, write "
            "frame.to_numpy() @ x; for `masked * x`, write x * masked."
        )
        return np.array(self._known("it cannot become a number", fix), dtype, copy=copy)

    def __float__(self) -> float:
        return float(self.__array__())

    def __int__(self) -> int:
        return int(self.__array__())

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if "out" in options:
            raise TypeError("An array cannot hold an expression. Write `a = a + x`, not `a += x`.")
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        return _call_numpy(name, getattr(ufunc, method), inputs, options)

    def __array_function__(self, function: Any, _: Any, arguments: Any, options: Any) -> Any:
        return _call_numpy(function.__name__, function, arguments, options)

    def __repr__(self) -> str:
        if self.op is CONSTANT:
            return str(self.attr)
        return self.name or f"<{self.op.name} expression of shape {self.shape}>"


def _call_numpy(name: str, original: Any, arguments: Any, options: dict[str, Any]) -> Any:
    if name in FUNCTIONS:
        return FUNCTIONS[name](*arguments, **options)
    listed = [
        x for value in arguments for x in (value if type(value) in (list, tuple) else [value])
    ]
    if any(isinstance(value, Node) and not value.is_constant for value in listed):
        raise TypeError(
            f"`{name}` does not work on expressions. Build it from the functions of pm.math, "
            "or wrap it in pm.BlackBox."
        )

    def plain(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return type(value)(map(plain, value))
        return value.__array__() if isinstance(value, Node) else value

    return original(*plain(arguments), **{key: plain(value) for key, value in options.items()})


def trusted_constant(value: Array) -> Node:
    """Wrap an array that nothing else will change, without a copy."""
    if value.size > 1 and any(value.strides):
        first = value.flat[0]
        if first == value.flat[-1] and (value == first).all():
            value = np.broadcast_to(first, value.shape)  # zero strides let later passes see it
    value.flags.writeable = False
    if value.size > _LARGEST_INTERNED_ARRAY:
        return Node(CONSTANT, (), value, value.shape, value.dtype)
    key = (value.dtype.kind, value.shape, value.strides, value.tobytes())
    if (node := _INTERNED.get(key)) is None:
        node = _INTERNED[key] = Node(CONSTANT, (), value, value.shape, value.dtype)
    return node


def _holds_node(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(isinstance(item, Node | Length) or _holds_node(item) for item in value)
    is_objects = isinstance(value, np.ndarray) and value.dtype == object
    return is_objects and any(isinstance(item, Node) for item in value.flat)


def as_node(value: Any) -> Node:
    """Return a node as it is, stack a list of nodes, and copy anything else into a constant."""
    if isinstance(value, Node):
        return value
    if isinstance(value, Length):
        return value.expression()
    if hasattr(value, "dims") and isinstance(getattr(value, "data", None), Node):
        return value.data  # xarray wraps the result of `labelled_array * node`
    if _holds_node(value):
        return FUNCTIONS["stack"](list(value))
    return trusted_constant(as_array(value))


def placeholder(
    name: str, shape: Shape = (), dtype: np.dtype = FLOAT, *, resizable: bool = False
) -> Node:
    """Return a new input, distinct from all others whatever its name."""
    return Node(INPUT, (), Symbol(name), plain_shape(shape), dtype, resizable)


def changeable(name: str, value: Array) -> Node:
    """Return an input that holds data, whose values and lengths may be replaced."""
    node = Node(INPUT, (), Symbol(name, value), (), value.dtype, resizable=True)
    node.resize(value.shape)
    return node
