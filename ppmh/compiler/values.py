"""LLVM values with Python's operators, and the few control structures that procedures need."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

DOUBLE, LONG, INDEX, FLAG = ir.DoubleType(), ir.IntType(64), ir.IntType(32), ir.IntType(1)
BYTE, POINTER = ir.IntType(8), ir.PointerType()
# Fusing a product into a sum is the only liberty taken: infinities and NaN keep their meaning.
_FLAGS = ("contract",)


def vector_of(element: ir.Type, lanes: int) -> ir.Type:
    return ir.VectorType(element, lanes) if lanes else element


def _arithmetic(real: str, integer: str, reflected: bool = False) -> Callable[..., Value]:
    def apply(self: Value, other: Any) -> Value:
        pair = (self.like(other).raw, self.raw) if reflected else (self.raw, self.like(other).raw)
        if self.is_real:
            return self.new(getattr(self.builder, real)(*pair, flags=_FLAGS))
        return self.new(getattr(self.builder, integer)(*pair))

    return apply


def _comparison(symbol: str) -> Callable[..., Value]:
    def apply(self: Value, other: Any) -> Value:
        builder = self.builder
        real = builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered
        compare = real if self.is_real else builder.icmp_signed
        return self.new(compare(symbol, self.raw, self.like(other).raw))

    return apply


class Value:
    """A scalar or vector in the function under construction. Python numbers mix with it."""

    __slots__ = ("builder", "raw")

    def __init__(self, builder: ir.IRBuilder, raw: ir.Value) -> None:
        self.builder, self.raw = builder, raw

    @property
    def lanes(self) -> int:
        """The vector's length, or 0 for a scalar."""
        return self.raw.type.count if isinstance(self.raw.type, ir.VectorType) else 0

    @property
    def element(self) -> ir.Type:
        return self.raw.type.element if self.lanes else self.raw.type

    @property
    def is_real(self) -> bool:
        return isinstance(self.element, ir.DoubleType)

    def new(self, raw: ir.Value) -> Value:
        return Value(self.builder, raw)

    def like(self, other: Any) -> Value:
        """Return a number as a constant of this value's type."""
        if isinstance(other, Value):
            return other
        return constant(self.builder, self.element, self.lanes, other)

    def convert(self, instruction: str, element: ir.Type) -> Value:
        return self.new(
            getattr(self.builder, instruction)(self.raw, vector_of(element, self.lanes))
        )

    def choose(self, if_true: Any, if_false: Any) -> Value:
        typed = if_true if isinstance(if_true, Value) else if_false
        if not isinstance(typed, Value):
            typed = constant(self.builder, DOUBLE, self.lanes, 0.0)
        choices = typed.like(if_true).raw, typed.like(if_false).raw
        return self.new(self.builder.select(self.raw, *choices))

    def intrinsic(self, name: str, *others: Value) -> Value:
        """Call an LLVM intrinsic whose arguments and result all have this value's type."""
        kind = self.raw.type
        suffix = f"v{self.lanes}f64" if self.lanes else "f64"
        function = declare(
            self.builder.module, f"llvm.{name}.{suffix}", kind, [kind] * (1 + len(others))
        )
        return self.new(self.builder.call(function, [self.raw, *(other.raw for other in others)]))

    def pick(self, lanes: Sequence[int], other: Value | None = None) -> Value:
        """Return the vector of these lanes, counted through this value and then `other`."""
        source = self.raw
        if not self.lanes:
            source = self.builder.insert_element(
                ir.VectorType(source.type, 1)(ir.Undefined), source, INDEX(0)
            )
        second = other.raw if other is not None else source.type(ir.Undefined)
        mask = ir.Constant(ir.VectorType(INDEX, len(lanes)), list(lanes))
        return self.new(self.builder.shuffle_vector(source, second, mask))

    def tiled(self, lanes: int) -> Value:
        """Repeat this value until it has that many lanes."""
        if self.lanes == lanes:
            return self
        return self.pick([lane % max(self.lanes, 1) for lane in range(lanes)])

    def lane(self, index: Any) -> Value:
        index = index.raw if isinstance(index, Value) else INDEX(index)
        return self.new(self.builder.extract_element(self.raw, index))

    def with_lane(self, index: Any, scalar: Value) -> Value:
        index = index.raw if isinstance(index, Value) else INDEX(index)
        return self.new(self.builder.insert_element(self.raw, scalar.raw, index))

    def logical_shift(self, bits: int) -> Value:
        return self.new(self.builder.lshr(self.raw, self.like(bits).raw))

    __add__ = __radd__ = _arithmetic("fadd", "add")
    __mul__ = __rmul__ = _arithmetic("fmul", "mul")
    __sub__, __rsub__ = _arithmetic("fsub", "sub"), _arithmetic("fsub", "sub", True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv", "sdiv"), _arithmetic("fdiv", "sdiv", True)
    __mod__ = _arithmetic("frem", "srem")
    __and__, __or__, __xor__ = (_arithmetic("", name) for name in ("and_", "or_", "xor"))
    __lshift__, __rshift__ = _arithmetic("", "shl"), _arithmetic("", "ashr")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    equals, differs = _comparison("=="), _comparison("!=")

    def __neg__(self) -> Value:
        return self.new(self.builder.fneg(self.raw)) if self.is_real else 0 - self

    def __invert__(self) -> Value:
        return self ^ -1

    def __abs__(self) -> Value:
        return self.intrinsic("fabs") if self.is_real else (self < 0).choose(-self, self)


def constant(builder: ir.IRBuilder, element: ir.Type, lanes: int, number: Any) -> Value:
    scalar = ir.Constant(element, float(number) if element == DOUBLE else int(number))
    if not lanes:
        return Value(builder, scalar)
    splat = ir.FormattedConstant(element, f"splat ({scalar})")  # shorter than listing each lane
    splat.type = ir.VectorType(element, lanes)
    return Value(builder, splat)


def declare(module: ir.Module, name: str, result: ir.Type, arguments: list[ir.Type]) -> ir.Function:
    known = module.globals.get(name)
    return known or ir.Function(module, ir.FunctionType(result, arguments), name)


def offset_pointer(builder: ir.IRBuilder, base: ir.Value, kind: ir.Type, index: Any) -> ir.Value:
    if isinstance(index, int) and not index:
        return base
    index = index.raw if isinstance(index, Value) else LONG(index)
    pointer = builder.gep(base, [index], inbounds=True, source_etype=kind)
    pointer.type = POINTER
    return pointer


def stack_slot(builder: ir.IRBuilder, kind: ir.Type, count: int = 1) -> ir.Value:
    """Reserve stack space in the entry block, where LLVM can turn it into registers."""
    entry = ir.IRBuilder(builder.function.entry_basic_block)
    entry.position_at_start(entry.block)
    slot = entry.alloca(ir.ArrayType(kind, count))
    slot.type, slot.align = POINTER, 64
    builder.position_at_end(builder.block)
    return slot


@contextmanager
def counting(builder: ir.IRBuilder, start: Any, stop: Any) -> Iterator[Value]:
    """Emit a loop over `range(start, stop)` around the instructions of the `with` block."""
    start, stop = (x if isinstance(x, Value) else Value(builder, LONG(x)) for x in (start, stop))
    before, body, after = builder.block, builder.append_basic_block(), builder.append_basic_block()
    builder.cbranch((start < stop).raw, body, after)
    builder.position_at_end(body)
    index = builder.phi(LONG)
    index.add_incoming(start.raw, before)
    yield Value(builder, index)
    following = Value(builder, index) + 1
    index.add_incoming(following.raw, builder.block)
    builder.cbranch((following < stop).raw, body, after)
    builder.position_at_end(after)
